"""Each piece of SQL that the overview offers runs just what it is shown for."""

import pytest
from cluster.pipeline_support import call, define, refused, run
from overview_page import OverviewPage
from overview_scenes import SALES, cover, sales, save_overview

MARKUP = "<img src=x onerror=alert(1)></script>'\\\"{a,b}+"
DAYS = "SELECT asset, extract(day FROM start AT TIME ZONE 'America/New_York')::int FROM trace"
HOURS = "SELECT asset, to_char(start, 'YYYY-MM-DD HH24') FROM trace"


@pytest.fixture
def look(db, show, tmp_path):
    """look(fragment) saves the overview as it is now, and opens it."""
    return lambda fragment="": show(
        save_overview(db, tmp_path / "overview.html"), fragment, kind=OverviewPage)


def executed(db, sql, trace):
    """What some SQL makes the assets do, in a session with other habits than the page's."""
    db.run("TRUNCATE trace")
    with db.connect() as session:
        session.run("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY';"
                    " SET standard_conforming_strings = off")
        session.run(sql)
    db.wait_until("SELECT count(*) = 0 FROM backfill_status WHERE status IN ('queued', 'running')")
    return sorted(db.rows(trace))


def test_with_nothing_selected_every_gap_and_all_that_is_stale_is_mended(db, look):
    sales(db)
    page = look("#pipeline=sales")
    assert page.grid == SALES
    mends = page.mends
    assert list(mends) == ["Load failed and missing", "Redo all stale"]

    assert executed(db, mends["Load failed and missing"], DAYS) == [
        ("audit", 5), ("audit", 6), ("merge", 2), ("merge", 7), ("merge", 8),
        ("rollup", 2), ("rollup", 7), ("rollup", 8)]
    assert db.column("SELECT 'merge' = ANY (seen) FROM trace WHERE asset = 'rollup'") == [True] * 3
    assert executed(db, mends["Load failed and missing"], DAYS) == []
    assert executed(db, mends["Redo all stale"], DAYS) \
        == [("merge", 4), ("rollup", 4), ("stage", 4)]
    assert look("#pipeline=sales").grid == [
        "############", "#########>##", "#########>##", "###########-"]


def test_a_selection_is_mended_and_nothing_beside_it(db, look):
    sales(db)
    call(db, "invalidate", "sales", "2025-03-11", "2025-03-12", assets=["stage", "merge"])
    page = look("#pipeline=sales")

    page.select((2, 6))
    assert "The upstream merge has gaps here too." in page.text("#mends")
    page.select((1, 4), (3, 6))
    assert "upstream" not in page.text("#mends")
    assert page.selected == "3 assets · 2025-03-05 to 2025-03-07"
    assert executed(db, page.mends["Load failed and missing"], DAYS) \
        == [("audit", 5), ("audit", 6), ("merge", 7), ("rollup", 7)]
    page.select((1, 1))
    assert executed(db, page.mends["Load failed"], DAYS) == [("merge", 2)]
    page.select((0, 10), (0, 4))
    assert executed(db, page.mends["Redo stale"], DAYS) == [("stage", 11)]
    page.select((3, 10), (3, 11))
    assert executed(db, page.mends["Run again"], DAYS) == [("audit", 11), ("audit", 12)]
    page.select((1, 9))
    assert page.mends == {}


def test_an_asset_that_has_loaded_since_the_page_was_saved_is_left_out(db, look):
    define(db, "p", {"a": {}, "b": {"depends_on": ["a"]}}, timezone="America/New_York")
    cover(db, "p", "2025-03-01 05:00Z", "2025-03-03 05:00Z", "failed")
    # New sessions have to name the extension's schema.
    db.run(f"ALTER DATABASE {db.name} SET search_path = ''")
    page = look("#pipeline=p")
    both = page.mends["Load failed"]
    page.select((0, 1))
    assert executed(db, page.mends["Load failed"], DAYS) == [("a", 2)]
    assert executed(db, both, DAYS) == [("a", 1), ("b", 1), ("b", 2)]


def test_an_asset_is_not_loaded_from_a_staging_table_that_another_day_has_filled(db, look):
    db.run("CREATE TABLE staging (day date);"
           " CREATE TABLE days (day date CHECK (day <> '2025-03-01'))")
    define(db, "p", {
        "fill": {"statement": "TRUNCATE staging; INSERT INTO staging VALUES (:date)"},
        "load": {"statement": "INSERT INTO days SELECT day FROM staging WHERE day = :date",
                 "depends_on": ["fill"]}})
    run(db, "p", "2025-03-01", "2025-03-02")
    db.run("ALTER TABLE days DROP CONSTRAINT days_day_check")
    page = look("#pipeline=p")
    alone = page.mends["Load failed"]
    page.select((1, 1))
    for sql in alone, page.mends["Run again"]:
        with refused("BF010", 'asset "fill", which fills it, is left out'):
            db.run(sql)

    page.select((0, 0), (1, 0))
    assert executed(db, page.mends["Run all selected"], "SELECT extract(day FROM day) FROM days") \
        == [(1,), (2,)]


def test_what_a_tick_will_queue_is_left_to_it(db, look):
    define(db, "p", {"a": {}}, schedule="yearly")
    first, second, third = db.column(
        "SELECT date_trunc('year', now()) - n * interval '1 year' FROM generate_series(3, 1, -1) n")
    cover(db, "p", first, second, "failed")
    db.run("SELECT backfill_schedule('p', %s)", second)
    page = look("#pipeline=p")
    assert page.grid == ["X.."] and "the gaps of 2 intervals" in page.text("#mends")

    assert executed(db, page.mends["Load failed"] + "SELECT backfill_tick()",
                    "SELECT start FROM trace") == [(first,), (second,), (third,)]


def test_the_second_pass_of_a_repeated_hour_is_told_from_the_first(db, look):
    define(db, "p", {"a": {}}, schedule="hourly", timezone="America/New_York")
    cover(db, "p", "2024-11-03 03:00Z", "2024-11-03 10:00Z")
    cover(db, "p", "2024-11-03 06:00Z", "2024-11-03 07:00Z", "failed")
    cover(db, "p", "2024-11-03 08:00Z", "2024-11-03 09:00Z", "failed")
    page = look("#pipeline=p")
    assert page.grid == ["###X#X#"] and "partly loaded" not in page.text("#mends")
    assert page.point_at((0, 2)) == "2024-11-03 01:00 (UTC-4) → 2024-11-03 01:00 (UTC-5) a covered"

    assert executed(db, page.mends["Load failed"], HOURS) \
        == [("a", "2024-11-03 06"), ("a", "2024-11-03 08")]
    page.select((0, 2))
    assert executed(db, page.mends["Run again"], HOURS) == [("a", "2024-11-03 05")]

    cover(db, "p", "2024-11-03 04:30Z", "2024-11-03 05:00Z", "failed")
    assert "partly loaded" in look("#pipeline=p").text("#mends")


def test_years_of_hours_are_mended_by_month_and_work_in_progress_is_left_alone(db, look):
    define(db, "p", {"a": {}, "b": {}, "c": {}}, schedule="hourly", timezone="Asia/Kathmandu")
    cover(db, "p", "2021-12-31 18:15Z", "2024-12-31 18:15Z")
    for asset, hour in [("a", "2022-02-01 05"), ("b", "2022-02-01 05"), ("b", "2022-02-20 07"),
                        ("c", "2022-02-20 08"), ("a", "2022-04-10 00"), ("a", "2022-06-10 00"),
                        ("a", "2023-01-10 00")]:
        cover(db, "p", f"{hour}:15Z", f"{hour}:45Z", "failed", asset)
    call(db, "create", "p", "2022-04-20 00:15Z", "2022-04-20 01:15Z", paused=True)
    page = look("#pipeline=p")
    assert page.mends == {}
    assert page.text("#older").endswith("goes back to 2022-01-01, and has failed ones.")

    page.click("#unit-1")
    assert page.text("#unit-1") == "All history, by month"
    assert [row[:7] for row in page.grid] == ["#X#X#X#", "#X#>###", "#X#>###"]
    page.select((0, 0), (1, 6))
    assert "No SQL is offered for the gaps of 1 column" in page.text("#mends")
    assert executed(db, page.mends["Load failed"], HOURS) == [
        ("a", "2022-02-01 05"), ("a", "2022-06-10 00"),
        ("b", "2022-02-01 05"), ("b", "2022-02-20 07")]


def test_a_backfill_is_retried_or_resumed_unless_it_has_been_mended(db, look):
    sales(db)
    run(db, "sales", "2025-03-02", "2025-03-02", assets=["merge+"])
    page = look("#backfill=1")
    assert list(page.offered(".inside")) == ["Report"]
    assert db.column(page.offered(".inside")["Report"])[0].startswith("Backfill 1")

    page.visit("#backfill=3")
    assert executed(db, page.offered(".inside")["Retry"], DAYS) \
        == [("merge", 7), ("merge", 8), ("rollup", 7), ("rollup", 8)]
    page.visit("#backfill=5")
    assert executed(db, page.offered(".inside")["Resume"], DAYS) == [("merge", 10), ("rollup", 10)]


def test_markup_in_names_uris_and_errors_stays_text_and_is_quoted_in_sql(db, look):
    define(db, "p", {MARKUP: {"uri": MARKUP}, "b": {"depends_on_uri": [MARKUP + "2"]}})
    db.run("INSERT INTO broken VALUES (%s)", MARKUP)
    run(db, "p", "2025-03-01", "2025-03-01", assets=[MARKUP], name=MARKUP)
    call(db, "create", "p", "2025-03-02", "2025-03-02", assets=["b"])
    db.wait_until("SELECT waiting_on LIKE '%<img%' FROM backfill_health")
    page = look("#pipeline=p&backfill=1")

    page.click(".names button")
    page.browser.refresh()
    assert page.selected.startswith(MARKUP) and MARKUP in page.point_at((0, 0))
    for part in (".names", ".graph", "#mends", ".failure", "#pipelines .waiting",
                 "#backfills .error"):
        assert MARKUP in page.text(part)
    assert page.texts("#backfills .lead")[0] == f"1 · {MARKUP}" and page.all("img") == []

    db.run("TRUNCATE broken; SELECT backfill_cancel(2)")
    assert executed(db, page.mends["Load failed and missing"], HOURS) \
        == [(MARKUP, "2025-03-01 00"), (MARKUP, "2025-03-02 00")]


def test_an_empty_database_gets_an_example_that_works(db, look):
    page = look()
    assert page.texts("h2") == ["No pipelines or backfills yet"]
    id = db.value(page.text("#welcome code"))
    db.run("CALL backfill_wait(%s)", id)

    page = look()
    assert page.texts("h2") == ["Latest backfills"]
    assert page.text("#title").endswith("Nothing needs attention")
    assert page.text(".item").endswith(" 7 100%")


def test_what_is_too_large_or_too_late_for_the_page_is_left_out(db, look):
    define(db, "large", {"a": {"depends_on_uri": ["<" * 300_000]}})
    define(db, "small", {"a": {}})
    define(db, "far", {"a": {}})
    cover(db, "far", "2025-01-01", "290000-01-01")
    page = look("#pipeline=large")

    assert "The assets of 1 pipeline are left out" in page.text("#notices")
    listed = db.psql(page.text("#notices code"), "-At").stdout.splitlines()
    assert sorted(line.partition("|")[0] for line in listed) == ["far", "large", "small"]
    assert [row[:2] for row in db.rows(page.text(".inside code"))] == [("large", "a")]
    page.click("#pipelines-2")
    assert page.grid == ["." * 14]
