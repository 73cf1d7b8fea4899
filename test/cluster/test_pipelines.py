"""Backfills of pipelines: the order of assets, failures, exclusion, reruns and coverage."""

import random
import re
from pathlib import Path

import pytest

from pipeline_support import (
    STEP, call, define, emptied_db, executions, finish, gaps, refused, run, run_id, statuses,
)

pytestmark = pytest.mark.usefixtures("slow")

db = emptied_db

TOP = Path(__file__).parents[2]
EXAMPLE = TOP / "examples" / "shop_pipeline.sql"
D1, D2, D3 = "2024-01-01", "2024-01-02", "2024-01-03"

CHAIN = {"a": {}, "b": {"depends_on": ["a"]}, "c": {"depends_on": ["b"]}}
DIAMOND = {
    "top": {}, "left": {"depends_on": ["top"]}, "right": {"depends_on": ["top"]},
    "bottom": {"depends_on": ["left", "right"]},
}


def test_23_days_give_23_runs_whose_assets_commit_in_order(db):
    # Defined against their order, so that the order of definition cannot pass for it.
    define(db, "p", {name: {} for name in reversed(DIAMOND)})
    define(db, "p", DIAMOND)
    db.run("ALTER TABLE trace ADD xid xid8 DEFAULT pg_current_xact_id()")
    id = run(db, "p", D1, "2024-01-23")

    assert db.row("SELECT status, pipeline, kind, total_runs, success_runs FROM backfill_status") \
        == ("success", "p", "manual", 23, 23)
    assert executions(db) == dict.fromkeys(DIAMOND, 23)
    assert db.value("SELECT count(DISTINCT xid) FROM trace") == 4 * 23
    assert db.row("""SELECT count(*), bool_and(seen @> depends_on)
                     FROM trace JOIN backfill_assets USING (asset)""") == (4 * 23, True)
    assert db.row("""
        SELECT count(*), bool_and(up.finished_at <= down.started_at)
        FROM backfill_asset_runs down JOIN backfill_assets d USING (asset)
        JOIN backfill_asset_runs up ON up.run_id = down.run_id AND up.asset = ANY (d.depends_on)
        WHERE down.backfill_id = %s""", id) == (4 * 23, True)
    assert gaps(db, "p", D1, "2024-01-23") == []


def test_arguments_override_the_pipelines_options_and_params(db):
    db.run("CREATE TABLE seen (start timestamptz, value text)")
    sql = """INSERT INTO seen SELECT :interval_start,
             concat_ws(' ', :pipeline, :shop, :kind, current_setting('TimeZone'))"""
    define(db, "p", {"a": {"statement": sql}}, timezone="Asia/Tokyo", parallelism=2, retries=3,
           params='{"shop": 1, "kind": "x"}')
    first = run(db, "p", D1, D1)
    second = run(db, "p", D2, D2, step="12 hours", params='{"shop": 2}', retries=0)

    assert db.rows("SELECT to_char(start, 'DD HH24'), value FROM seen ORDER BY start") == [
        ("31 15", "p 1 x Asia/Tokyo"), ("01 15", "p 2 x Asia/Tokyo"), ("02 03", "p 2 x Asia/Tokyo")]
    assert db.rows("SELECT backfill_id, parallelism, retries FROM backfill_status ORDER BY 1") \
        == [(first, 2, 3), (second, 2, 0)]


def test_a_failed_asset_stops_only_its_dependants_and_a_retry_repeats_nothing(db):
    define(db, "p", DIAMOND)
    db.run("INSERT INTO broken VALUES ('left', %s)", D2)
    id = run(db, "p", D1, D3)

    assert finish(db, id) == "failed"
    assert statuses(db, id, D2) == {
        "top": "success", "left": "failed", "right": "success", "bottom": "upstream_failed"}
    assert db.value("SELECT error FROM backfill_runs WHERE status = 'failed'") == "left is broken"
    assert gaps(db, "p", D1, D3) == [
        ("left", "01-02", "01-03", "failed"), ("bottom", "01-02", "01-03", "missing")]

    db.run("DELETE FROM broken")
    assert call(db, "retry", id) == 1
    assert finish(db, id) == "success"
    assert executions(db) == dict.fromkeys(DIAMOND, 3)
    assert db.rows("SELECT asset, attempts FROM backfill_asset_runs WHERE attempts <> 1") \
        == [("left", 2)]
    assert gaps(db, "p", D1, D3) == []


def test_a_retry_warns_only_of_a_failed_asset_that_has_been_loaded_since(db):
    define(db, "p", {"a": {}, "b": {}})
    db.run("INSERT INTO broken VALUES ('a'), ('b')")
    id = run(db, "p", D1, D2)
    db.run("DELETE FROM broken")
    run(db, "p", D2, D2, assets=["b"])

    for day, asset, warned in (D1, None, []), (D2, "b", ["b"]):
        db.notices.clear()
        call(db, "retry", id, run_id(db, id, day), asset)
        assert [text.split('"')[1] for text in db.notices if "loaded since" in text] == warned
        finish(db, id)


def test_a_retry_that_only_brings_a_new_definition_says_so(db):
    define(db, "p", {"a": {"depends_on_uri": ["x://mistyped"]}})
    id = call(db, "create", "p", D1, D1)
    define(db, "p", {"a": {}})
    assert call(db, "retry", id) == 0
    assert "goes on with the current definition" in db.notices[-1]
    assert (finish(db, id), executions(db)) == ("success", {"a": 1})


def test_retries_count_for_each_asset_and_others_go_on_during_the_delay(db):
    define(db, "p", {"a": {}, "b": {}}, retries=1, retry_delay="1 hour")
    db.run("INSERT INTO broken VALUES ('a')")
    id = call(db, "create", "p", D1, D1)
    db.wait_until(lambda: statuses(db, id, D1) == {"a": "queued", "b": "success"})
    db.wait_until("SELECT waiting_on LIKE 'retry 1 of 1%' FROM backfill_runs")

    db.run("DELETE FROM broken")
    call(db, "alter", id, retry_delay="0")
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 1, "b": 1}


def test_a_failed_check_rolls_back_only_its_asset(db):
    define(db, "p", CHAIN | {"b": {"depends_on": ["a"], "checks": ["SELECT :day <> 2"]}})
    id = run(db, "p", D1, D2)
    assert executions(db) == {"a": 2, "b": 1, "c": 1}
    assert db.rows("SELECT asset, sqlstate FROM backfill_asset_runs"
                   " WHERE backfill_id = %s AND status = 'failed'", id) == [("b", "23514")]


def test_a_run_adds_up_the_rows_of_its_assets(db):
    db.run("CREATE TABLE t (date date, n int)")
    define(db, "p", {
        "a": {"statement": "INSERT INTO t SELECT :date, generate_series(1, 3)"},
        "b": {"statement": "DELETE FROM t WHERE date = :date AND n = 1", "depends_on": ["a"]}})
    id = run(db, "p", D1, D2)
    counts = "SELECT rows_inserted, rows_deleted FROM "
    assert db.rows(counts + "backfill_runs") == [(3, 1), (3, 1)]
    assert db.row(counts + "backfill_status") == (6, 2)

    call(db, "retry", id, run_id(db, id, D1), "b")
    finish(db, id)
    assert db.row(counts + "backfill_status") == (6, 1)


def test_an_excluded_asset_never_executes_and_its_dependants_do(db):
    define(db, "p", CHAIN)
    run(db, "p", D1, D1)
    id = run(db, "p", D1, D3, exclude=["b"])

    assert finish(db, id) == "success"
    assert statuses(db, id, D2) == {"a": "success", "b": "skipped", "c": "success"}
    assert executions(db) == {"a": 4, "b": 1, "c": 4}
    assert gaps(db, "p", D1, D3) == [("b", "01-02", "01-04", "skipped")]
    with refused("42704", 'asset "x" does not exist'):
        call(db, "create", "p", D1, D3, exclude=["x"])


def test_excluding_the_last_or_every_asset_still_ends_the_runs(db):
    define(db, "p", CHAIN)
    assert finish(db, run(db, "p", D1, D1, exclude=["c"])) == "success"
    assert gaps(db, "p", D1, D1) == [("c", "01-01", "01-02", "skipped")]
    assert finish(db, run(db, "p", D2, D2, exclude=list(CHAIN))) == "success"
    assert executions(db) == {"a": 1, "b": 1}


def test_excluding_while_it_runs_applies_to_every_run_that_has_not_done_the_asset(db):
    define(db, "p", CHAIN, parallelism=1)
    db.run("INSERT INTO held VALUES ('a')")
    id = call(db, "create", "p", D1, D3)
    db.wait_until(lambda: statuses(db, id, D1)["a"] == "running")
    assert call(db, "exclude", id, ["b"]) == 3
    db.run("DELETE FROM held")
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 3, "c": 3}


def test_excluding_a_failed_asset_lets_a_retry_run_its_dependants(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO broken VALUES ('b', %s)", D2)
    id = run(db, "p", D1, D2)
    assert call(db, "exclude", id, ["b"]) == 1
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 2, "b": 1, "c": 2}
    assert [statuses(db, id, day)["b"] for day in (D1, D2)] == ["success", "skipped"]


def test_one_asset_of_one_run_reruns_with_or_without_its_dependants(db):
    define(db, "p", CHAIN)
    id = run(db, "p", D1, D2)
    second = run_id(db, id, D2)
    assert call(db, "retry", id, asset="b") == 0

    assert call(db, "retry", id, second, "b") == 1
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 2, "b": 3, "c": 2}

    call(db, "retry", id, second, "b", True)
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 2, "b": 4, "c": 3}
    assert db.column("SELECT asset FROM trace ORDER BY n")[-2:] == ["b", "c"]


def test_a_retry_of_one_failed_asset_leaves_its_dependants_unless_asked(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO broken VALUES ('b')")
    id = run(db, "p", D1, D1)
    db.run("DELETE FROM broken")

    call(db, "retry", id, asset="b")
    assert finish(db, id) == "failed"
    assert statuses(db, id, D1) == {"a": "success", "b": "success", "c": "upstream_failed"}
    call(db, "retry", id, asset="b", downstream=True)
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 1, "b": 1, "c": 1}


def test_a_cancelled_run_keeps_the_assets_it_has_done(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO held VALUES ('b')")
    id = call(db, "create", "p", D1, D1)
    db.wait_until(lambda: statuses(db, id, D1)["b"] == "running")
    call(db, "cancel", id)
    assert statuses(db, id, D1) == {"a": "success", "b": "cancelled", "c": "cancelled"}

    db.run("DELETE FROM held")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 1, "b": 1, "c": 1}


def test_a_lost_worker_or_a_timeout_costs_only_the_asset_it_was_on(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO held VALUES ('b')")
    id = call(db, "create", "p", D1, D1)
    db.wait_until(lambda: statuses(db, id, D1)["b"] == "running")
    call(db, "alter", id, timeout="100 ms")
    db.run("SELECT pg_terminate_backend(pid) FROM backfill_runs")
    assert finish(db, id) == "failed"
    assert db.rows("SELECT asset, status FROM backfill_attempts WHERE asset <> 'b'") \
        == [("a", "success")]
    assert db.value("SELECT sqlstate FROM backfill_runs") == "57014"

    db.run("DELETE FROM held")
    call(db, "alter", id, timeout="0")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 1, "b": 1, "c": 1}


def test_marking_a_failed_run_settles_all_its_assets(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO broken VALUES ('b')")
    id = run(db, "p", D1, D1)
    call(db, "mark", id, "success")
    assert (finish(db, id), gaps(db, "p", D1, D1)) == ("success", [])
    assert statuses(db, id, D1) == dict.fromkeys(CHAIN, "success")

    call(db, "mark", id, "failed")
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 2, "b": 1, "c": 1}


def test_a_retry_passes_over_a_failed_asset_that_has_been_dropped(db):
    define(db, "p", CHAIN)
    db.run("INSERT INTO broken VALUES ('c')")
    id = run(db, "p", D1, D1)
    call(db, "drop_asset", "p", "c")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert statuses(db, id, D1) == {"a": "success", "b": "success"}


def test_a_backfill_keeps_its_definition_until_it_is_retried(db):
    define(db, "p", {"a": {"statement": "SELECT 1 / (:day - 2)"}})
    id = call(db, "create", "p", D1, D2, paused=True)
    define(db, "p", {"a": {}, "new": {"depends_on": ["a"]}})
    call(db, "resume", id)
    assert finish(db, id) == "failed"
    assert executions(db) == {}

    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 1, "new": 1}
    assert db.column("SELECT statement FROM backfill_statements") == [STEP, STEP]
    assert gaps(db, "p", D1, D2) == [("new", "01-01", "01-02", "missing")]


def test_reprocess_picks_what_is_missing_or_has_failed(db):
    define(db, "p", {"a": {}})
    db.run("INSERT INTO broken VALUES ('a', %s)", D2)
    run(db, "p", D1, D3)
    db.run("DELETE FROM broken")
    call(db, "purge", "0")
    preview = "SELECT will_run FROM backfill_preview('p', %s, '2024-01-04', reprocess => %s)"
    assert db.column(preview, D1, "missing") == [False, True, False, True]
    assert db.column(preview, D1, "failed") == [False, True, False, False]

    days = "SELECT extract(day FROM interval_start) FROM backfill_runs WHERE backfill_id = %s"
    assert db.column(days, run(db, "p", D1, "2024-01-04", reprocess="failed")) == [2]
    assert db.column(days, run(db, "p", D1, "2024-01-04", reprocess="missing")) == [4]

    nothing = run(db, "p", D1, "2024-01-04", reprocess="missing")
    assert (finish(db, nothing), db.column(days, nothing)) == ("success", [])
    assert "nothing is missing" in db.notices[-1]
    db.run("CALL backfill_wait(%s)", nothing)


def test_coverage_follows_marks_and_later_failures(db):
    define(db, "p", {"a": {"uri": "u"}})
    id = call(db, "create", "p", D1, D3, paused=True)
    call(db, "mark", id, "success")
    assert (gaps(db, "p", D1, D3), executions(db)) == ([], {})

    call(db, "mark", id, "failed", run_id(db, id, D2))
    assert gaps(db, "p", D1, D3) == [("a", "01-02", "01-03", "failed")]
    db.run("INSERT INTO broken VALUES ('a', %s)", D3)
    run(db, "p", D2, D3)
    assert gaps(db, "p", D1, "2024-01-05") == [
        ("a", "01-03", "01-04", "failed"), ("a", "01-04", "01-06", "missing")]
    assert db.row("SELECT pipeline, asset, uri, covered::text FROM backfill_coverage") == (
        "p", "a", "u", '{["2024-01-01 00:00:00+00","2024-01-03 00:00:00+00")}')


def test_coverage_agrees_with_a_model_whenever_it_is_compacted(db):
    define(db, "p", {"a": {}})
    chance = random.Random(1)
    day = "timestamptz '2024-01-01' + %s * interval '1 day'"
    model = ["missing"] * 120
    for _ in range(60):
        for _ in range(chance.randint(1, 12)):
            first = chance.randrange(118)
            last = first + chance.randint(1, 2)
            outcome = chance.choice(["covered", "covered", "failed", "skipped"])
            db.run(f"""SELECT backfill_catalog.record_coverage(
                           dataset_id, multirange(tstzrange({day}, {day})), %s)
                       FROM backfill_catalog.dataset""", first, last, outcome)
            model[first:last] = ["covered" if (old, outcome) == ("covered", "skipped") else outcome
                                 for old in model[first:last]]
        assert model == db.column("""
            SELECT coalesce(reason, 'covered') FROM backfill_intervals('2024-01-01', '2024-04-29')
            LEFT JOIN backfill_gaps('p', '2024-01-01', '2024-04-29')
                ON interval_start >= gap_start AND interval_end <= gap_end ORDER BY n""")
        db.run("SELECT backfill_catalog.compact_coverage()")


def test_the_latest_outcome_counts_however_many_ranges_were_compacted(db):
    # Compacted rows all have the event id 0, and a sort may put such ties in any order.
    assert db.rows("""
        SELECT ranges, failures
        FROM generate_series(1, 50) ranges, generate_series(1, 8) failures,
             backfill_catalog.replay_coverage(ARRAY(
                 SELECT ROW(1, event, to_timestamp(at), to_timestamp(at + 1), outcome)
                        ::backfill_catalog.coverage
                 FROM (SELECT 0, 2 * n, 'covered' FROM generate_series(1, ranges) n
                       UNION ALL SELECT n, 0, 'failed' FROM generate_series(1, failures) n
                       UNION ALL SELECT failures + 1, 0, 'covered') events (event, at, outcome)))
        WHERE NOT isempty(failed)""") == []


def test_an_interval_that_has_not_ended_is_not_covered(db):
    define(db, "p", {"a": {}}, schedule="yearly")
    id = run(db, "p", "today", "today")
    assert executions(db) == {"a": 1}
    call(db, "mark", id, "success")
    assert db.value("SELECT isempty(covered) FROM backfill_coverage")


def test_dry_run_shows_each_asset_the_writes_of_its_upstreams_and_keeps_none(db):
    db.run("CREATE TABLE staged (date date, n int); CREATE TABLE final (LIKE staged)")
    define(db, "p", {
        "a": {"statement": "INSERT INTO staged SELECT :date, generate_series(1, 6 / (2 - :day))"},
        "b": {"statement": "INSERT INTO final SELECT * FROM staged WHERE date = :date",
              "depends_on": ["a"]}})
    rows = db.rows(
        "SELECT asset, rows_inserted, sqlstate FROM backfill_dry_run('p', %s, %s)", D1, D2)
    assert rows[:3] == [("a", 6, None), ("b", 6, None), ("a", None, "22012")]
    assert [row[:2] for row in rows[3:]] == [("b", None)]
    assert db.row("SELECT (SELECT count(*) FROM staged), (SELECT count(*) FROM backfill_status),"
                  " (SELECT bool_and(isempty(covered)) FROM backfill_coverage)") == (0, 0, True)

    plans = "\n".join(db.column("SELECT backfill_explain('p', %s)", D1))
    assert plans.index("Insert on staged") < plans.index("Insert on final")


def test_the_shop_example_loads_its_report_and_can_be_run_again(db):
    for _ in range(2):
        assert "WARNING" not in db.psql(EXAMPLE.read_text()).stderr
        assert db.rows("SELECT week::text, shop, receipts, revenue FROM shop.weekly_report"
                       " ORDER BY 1, 2") == db.rows("""
            SELECT (date_trunc('week', sold_at + '1 day')::date - 1)::text, shop,
                   count(*), sum(amount)
            FROM shop.till_log l
            WHERE NOT EXISTS (SELECT FROM shop.till_log WHERE receipt = l.receipt AND copy > l.copy)
            GROUP BY 1, 2 ORDER BY 1, 2""")
    assert db.row("SELECT count(*), sum(receipts) FROM shop.weekly_report") == (6, 14 * 144)


def test_the_sql_in_the_manual_runs(db):
    page = (TOP / "docs" / "pipelines.md").read_text()
    db.psql("".join(re.findall(r"```sql\n(.*?)```", page, re.S)))
    assert db.row("SELECT status, total_runs FROM backfill_status") == ("success", 23)
    assert gaps(db, "daily_sales", "2025-03-01", "2025-03-31") == [
        ("clean", "03-24", "03-31", "missing"), ("rollup", "03-24", "03-31", "missing")]
