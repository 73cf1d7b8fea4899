"""The data of backfill_overview_html(): its grids, its size, and what each role gets."""

import random
import re
from datetime import datetime, timezone

import pytest
from pipeline_support import call, define, make_role, run
from report_support import page_data

LIMIT = 2_000_000
STATES = ("failed", "stale", "missing", "pending", "skipped", "covered")

RECORD = """SELECT backfill_catalog.record_coverage(dataset_id, {spans}, %s)
            FROM backfill_catalog.asset WHERE name LIKE %s"""

# What each asset is in each column, by the public functions and views.
EXPECTED = """
    SELECT ARRAY(
        SELECT array_remove(ARRAY[
            (SELECT DISTINCT 'failed' FROM gaps WHERE asset = c.asset AND reason = 'failed'
                                                  AND span && tstzrange(first, last)),
            (SELECT DISTINCT 'missing' FROM gaps WHERE asset = c.asset AND reason = 'missing'
                                                   AND span && tstzrange(first, last)),
            CASE WHEN skipped && tstzrange(first, last) THEN 'skipped' END,
            CASE WHEN covered && tstzrange(first, last) THEN 'covered' END], NULL)::text
        FROM unnest(%s::timestamptz[], %s::timestamptz[]) columns (first, last) ORDER BY first)
    FROM backfill_coverage c ORDER BY asset"""


def overview(db):
    return db.value("SELECT backfill_overview_html()")


def edges_of(grid):
    """Pairs of an instant and the zone's offset then, in seconds."""
    at = offset = 0
    edges = []
    for seconds, shift, count in grid["edges"]:
        for _ in range(count):
            at, offset = at + seconds, offset + shift
            edges.append((datetime.fromtimestamp(at, timezone.utc), offset))
    return edges


def cells_of(row):
    return [[state for bit, state in enumerate(STATES) if (ord(letter) - 63) >> bit & 1]
            for letter, count in re.findall(r"(\D)(\d*)", row) for _ in range(int(count or 1))]


@pytest.mark.parametrize("schedule, zone, start, end, unit", [
    ("hourly", "America/New_York", "2024-10-01", "2024-11-04", "day"),
    ("* * * * *", "Asia/Kathmandu", "2024-02-01", "2024-02-02", "hour"),
    ("daily", "America/Santiago", "2019-01-01", "2022-10-01", "month"),
    ("30 2 * * mon-fri", "Europe/Berlin", "2014-01-01", "2024-04-30", "quarter"),
    ("*/15 9-17 * * mon-fri", "CET", "2024-01-01", "2024-04-05", "week"),
    ("monthly", "Australia/Lord_Howe", "1980-01-01", "2024-12-31", "year"),
])
def test_the_grids_agree_with_the_schedule_and_the_gaps(db, schedule, zone, start, end, unit):
    define(db, "p", {"a": {}, "b": {}}, schedule=schedule, timezone=zone)
    starts, ends = db.row(
        "SELECT array_agg(interval_start), array_agg(interval_end)"
        " FROM backfill_intervals(%s, %s, schedule => %s, timezone => %s)",
        start, end, schedule, zone)
    bounds = [bound.astimezone(timezone.utc) for bound in starts + ends[-1:]]
    record = RECORD.format(spans="multirange(tstzrange(%s, %s))")
    db.run(record, bounds[0], bounds[-1], "covered", "a")
    chance = random.Random(schedule)
    for _ in range(30):
        # Half of them are among the latest intervals, and some cover only a part of one.
        n = chance.randrange(chance.choice([0, len(bounds) - 400]), len(bounds) - 3)
        db.run(record, bounds[n], bounds[n] + (bounds[n + 3] - bounds[n]) * chance.choice([1, 0.5]),
               chance.choice(["covered", "failed", "skipped"]), chance.choice("ab"))
    db.run("CREATE TEMPORARY TABLE gaps AS SELECT *, tstzrange(gap_start, gap_end) AS span"
           f" FROM backfill_gaps('p', '{bounds[0]}', '{bounds[-1]}')")

    latest, whole = page_data(overview(db))["details"][0]["grids"]

    assert [at for at, _ in edges_of(latest)] == bounds[-401:]
    coarse = [at for at, _ in edges_of(whole)]
    assert (whole["unit"], coarse[0], coarse[-1]) == (unit, bounds[0], bounds[-1])
    assert set(coarse) < set(bounds) and 12 < len(coarse) < 64
    db.run("SELECT set_config('TimeZone', %s, false)", zone)
    for grid in latest, whole:
        edges, offsets = map(list, zip(*edges_of(grid)))
        assert offsets == db.column(
            "SELECT extract(timezone FROM unnest(%s::timestamptz[]))::int", edges)
        assert [["{" + ",".join(cell) + "}" for cell in cells_of(row)] for row in grid["rows"]] \
            == db.column(EXPECTED, edges[:-1], edges[1:])


@pytest.mark.parametrize("hours", [3, 2400])
def test_what_an_unfinished_backfill_has_yet_to_run_is_in_progress(db, hours):
    define(db, "p", {"a": {}, "b": {}}, schedule="hourly")
    id = db.value("SELECT backfill_create('p', '2024-01-01', timestamp '2024-01-01' + %s * interval"
                  " '1 hour', assets => '{b}', paused => true)", hours)
    last = db.value("SELECT max(run_id) FROM backfill_runs")
    db.run("SELECT backfill_mark(%s, 'success', %s)", id, last)

    a, b = page_data(overview(db))["details"][0]["grids"][0]["rows"]

    assert cells_of(a)[-3:] == [["missing"]] * 3
    assert cells_of(b)[-3:] == [["pending"], ["pending"], ["covered"]]


def test_a_schedule_misses_what_is_due_and_not_what_waits_for_its_start_delay(db):
    define(db, "p", {"a": {}}, schedule="yearly", start_delay="2 years")
    db.run("SELECT backfill_schedule('p', date_trunc('year', now()) - interval '4 years')")
    db.run(RECORD.format(spans="multirange(tstzrange(date_trunc('year', now()), '9000-01-01'))"),
           "covered", "a")

    (grid,) = page_data(overview(db))["details"][0]["grids"]

    assert cells_of(grid["rows"][0]) == [["missing"], ["missing"], [], [], ["covered"]]


def test_a_role_gets_its_own_work_and_a_monitor_gets_all(db):
    define(db, "secret", {"hidden": {"uri": "u://shared"}})
    run(db, "secret", "2024-01-01", "2024-01-01", name="classified")
    with make_role(db, "ann") as ann:
        define(ann, "mine", {"a": {"depends_on_uri": ["u://shared"]}})
        own = run(ann, "mine", "2024-01-01", "2024-01-01")
        page = overview(ann)
    data = page_data(page)
    assert [p["name"] for p in data["pipelines"]] == ["mine"]
    assert [b["id"] for b in data["backfills"]] == [own] and not data["moreBackfills"]
    assert not re.search("secret|hidden|classified", str(data))

    db.run("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")
    with db.connect(user="watcher") as watcher:
        watcher.run("SET default_transaction_read_only = on; SET search_path = ''")
        data = page_data(watcher.value("SELECT public.backfill_overview_html()"))
    assert [p["name"] for p in data["pipelines"]] == ["mine", "secret"]
    assert data["about"]["prefix"] == "public." and len(data["backfills"]) == 2
    assert data["details"][0]["assets"][0]["inputs"] \
        == [{"uri": "u://shared", "source": ["secret", "hidden"]}]


def test_older_backfills_are_listed_if_they_failed_or_are_unfinished(db):
    failed = run(db, "SELECT 1 / (:day - 1)", "2024-01-01", "2024-01-01")
    paused, old = (call(db, "create", "SELECT :date", "2024-01-01", "2024-01-01", paused=True)
                   for _ in range(2))
    db.run("SELECT backfill_cancel(%s)", old)
    latest = db.column("SELECT backfill_create('SELECT :date', allow => '{empty}', dates => '{}')"
                       " FROM generate_series(1, 50)")

    data = page_data(overview(db))

    assert {b["id"] for b in data["backfills"]} == {failed, paused, *latest}
    assert data["moreBackfills"]


def test_fragmented_coverage_costs_a_character_for_each_cell_at_most(db):
    define(db, "p", {f"a{n}": {} for n in range(10)}, schedule="hourly")
    db.run(RECORD.format(spans="'{[2020-01-01, 2020-07-01)}'"), "covered", "%")
    before = len(overview(db))
    every_other_hour = """(SELECT range_agg(tstzrange(at, at + '1 hour'))
        FROM generate_series(timestamptz '2020-01-01', '2020-06-30 23:00', '2 hours') at)"""
    db.run(RECORD.format(spans=every_other_hour), "failed", "%")

    page = overview(db)

    grids = page_data(page)["details"][0]["grids"]
    assert cells_of(grids[0]["rows"][9]) == [["failed"], ["covered"]] * 200
    assert len(page) - before < 10 * (400 + 64)


def test_long_names_and_errors_leave_the_page_under_its_limit_and_the_urgent_in_it(db, slow):
    # Each of these characters takes twelve bytes in the page.
    long = "\N{BUG}" * 240
    for n in range(12):
        define(db, f"p{n:02}", {long: {"depends_on_uri": [f"{i}{long}" for i in range(60)]}})
    define(db, "urgent", {"a": {"statement": "SELECT (:date || repeat('<', 100000))::int"}})
    run(db, "urgent", "2024-01-01", "2024-01-01", name="<" * 1000)

    page = overview(db)

    data = page_data(page)
    assert 0.8 * LIMIT < len(page.encode()) < LIMIT
    assert len(data["pipelines"]) == 13 > len(data["details"])
    assert data["pipelines"][0]["name"] == "urgent"
    assert len(data["details"][0]["errors"][0]["error"]) == 303
