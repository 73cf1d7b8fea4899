"""What becomes stale, and what reprocess => 'stale' does about it."""

import pytest
from pipeline_support import call, emptied_db, finish, gaps, make_role, refused, run, run_id
from shop_support import (DAILY, RANGE, WRONG_DAYS, attempted, correct, days, open_shop, redo,
                          stale)

db = emptied_db


def other(select, **arguments):
    statement = f"INSERT INTO other REPLACE WHERE day = :date {select}"
    return {"other": {"statement": statement} | arguments}


def test_a_correction_redoes_what_reads_it_and_stops_where_nothing_changes(db):
    open_shop(db)
    correct(db, 5)
    db.run("UPDATE sales SET note = 'seen' WHERE extract(day FROM sold_at) = 15")
    assert stale(db, "source") == stale(db) == {"daily": [5, 15]}
    assert db.rows("SELECT extract(day FROM interval_start)::int, note"
                   " FROM backfill_preview('shop', '2025-03-04', '2025-03-06',"
                   "                       reprocess => 'stale')") == [
        (4, "nothing to redo"), (5, "stale: daily; if rows change: roll3"),
        (6, "if rows change: roll3")]
    assert db.value("SELECT count(*) FROM backfill_dry_run('shop', reprocess => 'stale')") == 8

    assert redo(db) == {"daily": [5, 15], "roll3": [5, 6, 7]}
    assert (stale(db), db.value(WRONG_DAYS), gaps(db, "shop", *RANGE)) == ({}, 0, [])
    assert redo(db) == {}
    assert "nothing is stale" in db.notices[-1]


def test_a_range_limits_what_is_redone(db):
    open_shop(db)
    correct(db, 5)
    correct(db, 15)
    assert redo(db, "2025-03-01", "2025-03-06") == {"daily": [5], "roll3": [5, 6]}
    assert (stale(db, "source"), stale(db, "upstream")) == ({"daily": [15]}, {"roll3": [7]})


def test_a_change_that_a_run_cannot_have_seen_stays_stale(db):
    open_shop(db)
    correct(db, 5)
    with db.connect() as writer, db.connect() as blocker:
        writer.run("BEGIN; INSERT INTO sales VALUES ('2025-03-05 18:00', 1)")
        blocker.run("BEGIN; SELECT FROM daily WHERE day = '2025-03-05' FOR UPDATE")
        id = call(db, "create", "shop", reprocess="stale")
        db.wait_until("SELECT count(*) > 0 FROM pg_locks"
                      " WHERE locktype = 'transactionid' AND NOT granted")
        writer.run("COMMIT")
        call(db, "tick")
    assert (finish(db, id), stale(db)) == ("success", {"daily": [5]})
    redo(db)
    assert db.value(WRONG_DAYS) == 0


@pytest.mark.parametrize("select, arguments, expected", [
    ("SELECT :date, sum(total) FROM daily WHERE day <= :date", {}, days(5, 20)),
    ("SELECT :date, sum(total) FROM daily WHERE day = :date - 7", {}, [12]),
    ("SELECT :date, sum(total) FROM daily WHERE day = :date - 7", {"depends_on": ["daily"]},
     [5, 12]),
    ("SELECT :date, sum(total) FROM daily WHERE day BETWEEN :date AND :date + 2", {}, [3, 4, 5]),
    ("SELECT :date, sum(total) FROM daily WHERE date_trunc('week', day) ="
     " date_trunc('week', :date)", {}, days(3, 9)),
    ("SELECT :date, sum(total) FROM daily WHERE day = mirror(:date)", {}, [16]),
    ("SELECT :date, max(total) FROM daily", {}, days(1, 20)),
    ("SELECT :date, max(total) FROM daily", {"reads_back": "1 day"}, days(1, 20)),
    ("SELECT :date, 1", {"depends_on": ["daily"], "reads_ahead": "1 day"}, [4, 5]),
    ("SELECT :date, 1", {}, None)])
def test_a_redone_upstream_makes_stale_what_is_within_reach(db, select, arguments, expected):
    db.run("""CREATE FUNCTION mirror(day date) RETURNS date LANGUAGE plpgsql IMMUTABLE
              AS $$ BEGIN RETURN date '2025-03-20' - (day - '2025-03-01'); END $$""")
    open_shop(db, other(select, **arguments))
    correct(db, 5)
    run(db, "shop", "2025-03-05", "2025-03-05", assets=["daily"])
    assert stale(db, "upstream").get("other") == expected


def test_a_hidden_reader_may_keep_its_timestamps_in_utc_or_in_the_pipelines_zone(db):
    db.run("CREATE TABLE sales (sold_at timestamp); SET TimeZone = 'Asia/Tokyo'")
    call(db, "define_pipeline", "shop")
    call(db, "define_asset", "shop", "hidden", "SELECT :date")
    call(db, "watch", "shop", "sales", "sold_at", assets=["hidden"])
    run(db, "shop", "2025-03-01", "2025-03-09")
    db.run("INSERT INTO sales VALUES ('2025-03-02 10:00'), ('2025-03-05 20:00')")
    assert stale(db) == {"hidden": [2, 5, 6]}


def test_a_running_balance_is_redone_from_the_change_on(db):
    open_shop(db, other("SELECT :date, total + coalesce("
                        "(SELECT total FROM other WHERE day = :date - 1), 0)"
                        " FROM daily WHERE day = :date", depends_on=["daily"]))
    db.run("UPDATE sales SET sold_at = '2025-03-04' WHERE extract(day FROM sold_at) = 2")
    db.run("INSERT INTO sales VALUES ('2025-03-02', 0)")
    assert redo(db)["other"] == [2, 3, 4]
    correct(db, 1)
    assert redo(db)["other"] == days(1, 20)
    assert db.value("SELECT total FROM other WHERE day = '2025-03-20'") == 210
    assert stale(db) == {}


def test_another_pipeline_follows_by_uri_and_a_publication(db):
    open_shop(db)
    call(db, "publish", "rates", *RANGE)
    call(db, "define_pipeline", "report", schedule="0 0 * * mon")
    call(db, "define_asset", "report", "week", """
         INSERT INTO other REPLACE WHERE day = :start_date
         SELECT :start_date, sum(total) FROM daily WHERE day BETWEEN :start_date AND :end_date""",
         depends_on_uri=["shop://daily", "rates"])
    run(db, "report", "2025-03-03", "2025-03-16")
    correct(db, 5)
    redo(db)
    assert stale(db) == {"week": [3]}
    assert redo(db, pipeline="report") == {"week": [3]}
    assert db.column("SELECT total FROM other ORDER BY day") == [80, 70]
    call(db, "publish", "rates", "2025-03-12", "2025-03-12")
    assert stale(db, "upstream") == {"week": [10]}


def test_an_undo_makes_its_readers_stale(db):
    open_shop(db)
    correct(db, 5)
    id = run(db, "shop", reprocess="stale", assets=["daily"], keep_undo="1 day")
    redo(db)
    finish(db, call(db, "undo", id))
    assert stale(db) == {"roll3": [5, 6, 7]}


def test_a_run_of_an_older_definition_leaves_its_interval_stale(db):
    open_shop(db)
    id = call(db, "create", "shop", "2025-03-19", "2025-03-21", paused=True)
    call(db, "define_asset", "shop", "daily", DAILY.replace("sum(", "2 * sum("), uri="shop://daily")
    assert redo(db)["daily"] == days(1, 20)
    call(db, "resume", id)
    finish(db, id)
    assert stale(db) == stale(db, "definition") == {"daily": [19, 20, 21]}


def test_invalidating_and_marking_by_hand(db):
    open_shop(db)
    assert call(db, "invalidate", "shop", "2025-03-19 13:00", "2025-04-01", ["daily"],
                reason="why") == 2
    assert stale(db, "manual") == {"daily": [19, 20]}
    assert db.value("SELECT reason FROM backfill_audit WHERE action = 'invalidate'") == "why"
    with refused("42704", '"nope" does not exist'):
        call(db, "invalidate", "shop", *RANGE, ["nope"])

    id = call(db, "create", "shop", reprocess="stale", paused=True)
    db.run("SELECT backfill_mark(%s, 'success')", id)
    assert (stale(db), attempted(db, id)) == ({}, {})


def test_a_failed_redo_stays_listed_and_a_retry_goes_on_from_it(db):
    open_shop(db)
    correct(db, 5, 5000)
    id = run(db, "shop", reprocess="stale")
    assert stale(db) == {"daily": [5]}
    assert gaps(db, "shop", *RANGE) == [("daily", "03-05", "03-06", "failed")]
    correct(db, 5)
    call(db, "retry", id)
    assert (finish(db, id), stale(db), db.value(WRONG_DAYS)) == ("success", {}, 0)
    assert attempted(db, id) == {"daily": [5, 5], "roll3": [5, 6, 7]}


def test_an_append_is_never_doubled(db):
    open_shop(db, {"other": {"statement": "INSERT INTO other SELECT * FROM daily WHERE day = :date",
                             "depends_on": ["daily"]}})
    correct(db, 5)
    id = run(db, "shop", reprocess="stale")
    assert "repeatable => true" in db.value(
        "SELECT warnings[1] FROM backfill_status WHERE backfill_id = %s", id)
    for named in {}, {"asset": "daily", "downstream": True}:
        call(db, "retry", id, run_id(db, id, "2025-03-05"), **named)
        finish(db, id)
    assert (stale(db), redo(db), db.value("SELECT count(*) FROM other")) == ({"other": [5]}, {}, 20)


@pytest.mark.parametrize("repeatable", [True, None])
def test_a_staging_table_is_refilled_for_its_reader(db, repeatable):
    db.run("CREATE TABLE staging (total int)")
    open_shop(db, {"stage": {"statement": "DELETE FROM staging; INSERT INTO staging"
                                          " SELECT total FROM daily WHERE day = :date",
                             "depends_on": ["daily"], "repeatable": repeatable}}
              | other("SELECT :date, total FROM staging", depends_on=["stage"]))
    correct(db, 5)
    redo(db)
    call(db, "invalidate", "shop", "2025-03-08", "2025-03-08", ["other"])
    assert redo(db) == ({"stage": [8, 20], "other": [8, 20]} if repeatable else {})
    assert stale(db) == ({} if repeatable else {"stage": [5], "other": [8]})
    assert db.rows("SELECT day::text, total FROM other WHERE total <> 10") == (
        [("2025-03-05", 20)] if repeatable else [])


def test_a_chain_of_staging_tables_is_redone_whole_or_not_at_all_also_by_a_retry(db):
    db.run("CREATE TABLE first (total int); CREATE TABLE second (total int)")
    fill = "DELETE FROM first; INSERT INTO first SELECT extract(day FROM :date)"
    open_shop(db, {"one": {"statement": fill},
                   "two": {"statement": "DELETE FROM second; INSERT INTO second TABLE first",
                           "repeatable": True, "depends_on": ["one"]}}
              | other("SELECT :date, total FROM second", depends_on=["two"], repeatable=True))
    call(db, "invalidate", "shop", "2025-03-08", "2025-03-08", ["other"])
    assert redo(db) == {}

    call(db, "define_asset", "shop", "one", fill, repeatable=True)
    db.run("ALTER TABLE other ADD CONSTRAINT no CHECK (total <> 8) NOT VALID")
    id = run(db, "shop", reprocess="stale")
    db.run("ALTER TABLE other DROP CONSTRAINT no")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert db.column("SELECT total FROM other ORDER BY day") == days(1, 20)


def test_a_retry_leaves_out_what_is_no_longer_repeatable(db):
    open_shop(db, other("SELECT * FROM daily WHERE day = :date", depends_on=["daily"]))
    correct(db, 5, 5000)
    id = run(db, "shop", reprocess="stale")
    correct(db, 5)
    call(db, "define_asset", "shop", "other", "INSERT INTO other SELECT :date, 1")
    call(db, "retry", id)
    assert (finish(db, id), db.value("SELECT count(*) FROM other")) == ("success", 20)


@pytest.mark.parametrize("away, back", [
    ("ALTER TABLE sales RENAME TO old", "ALTER TABLE old RENAME TO sales"),
    ("CREATE TABLE new AS TABLE sales; DROP TABLE sales; ALTER TABLE new RENAME TO sales", "")])
def test_a_change_outlasts_a_migration_of_its_table(db, away, back):
    open_shop(db)
    correct(db, 5)
    db.run(away)
    call(db, "tick")
    db.run(back)
    assert stale(db) == {"daily": days(1, 20) if back else [5]}


def test_a_window_over_a_materialized_view_and_a_summary_of_all_history(db):
    open_shop(db)
    db.run("CREATE MATERIALIZED VIEW copy AS TABLE daily; CREATE TABLE summary (total int)")
    call(db, "define_asset", "shop", "refresh", "REFRESH MATERIALIZED VIEW copy",
         depends_on=["daily"], repeatable=True)
    call(db, "define_asset", "shop", "other", depends_on=["refresh"], **other(
        "SELECT :date, sum(total) FROM copy WHERE day BETWEEN :date - 2 AND :date")["other"])
    call(db, "define_pipeline", "all")
    call(db, "define_asset", "all", "summary", "DELETE FROM summary; INSERT INTO summary"
         " SELECT sum(total) FROM daily", depends_on_uri=["shop://daily"])
    run(db, "shop", *RANGE)
    run(db, "all", *RANGE)
    redo(db)
    correct(db, 5)
    redo(db)
    assert db.rows("TABLE other ORDER BY 1") == db.rows("TABLE roll3 ORDER BY 1")
    assert stale(db) == {"summary": days(1, 20)}
    run(db, "all", "2025-03-20", "2025-03-20")
    assert stale(db) == {}


def test_an_asset_that_reads_the_day_before_of_a_later_one_follows_it(db):
    db.run("CREATE TABLE closing (day date, total int)")
    open_shop(db, other("SELECT :date, total FROM closing WHERE day = :date - 1") | {"closing": {
        "statement": "INSERT INTO closing REPLACE WHERE day = :date"
                     " SELECT * FROM daily WHERE day = :date"}}, depends_on_past=True)
    call(db, "define_pipeline", "shop")
    correct(db, 5)
    redo(db)
    redo(db)
    assert (stale(db), db.column("SELECT day::text FROM other WHERE total = 20")) == (
        {}, ["2025-03-06"])


def test_a_pipeline_that_writes_the_watched_table_comes_to_rest(db):
    open_shop(db, {"other": {"statement": "UPDATE sales SET note = 'clean'"
                                          " WHERE sold_at::date = :date"}},
              on_success="UPDATE sales SET note = 'done'")
    correct(db, 5)
    assert redo(db)["other"] == [5]
    assert stale(db) == {}


def test_the_view_shows_what_a_role_may_see_and_does_not_wait_for_a_locked_table(db):
    open_shop(db)
    correct(db, 5)
    with (make_role(db, "stranger") as stranger,
          make_role(db, "monitor", "IN ROLE pg_monitor") as monitor):
        assert stale(stranger) == {}
        assert stranger.rows("SELECT * FROM backfill_catalog.backfill_stale_of('shop')") == []
        db.run("BEGIN; LOCK sales")
        monitor.run("SET default_transaction_read_only = on")
        assert "roll3" not in stale(monitor)
        db.run("COMMIT")
        assert stale(monitor) == {"daily": [5]}
        with refused("42501", "permission denied"):
            call(monitor, "invalidate", "shop", *RANGE)
