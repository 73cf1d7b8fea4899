"""backfill_health."""

from datetime import datetime, timedelta, timezone

import pytest
from pipeline_support import (
    STEP,
    call,
    define,
    emptied_db,
    finish,
    finish_all,
    make_role,
    refused,
    run,
)
from shop_support import DAILY, RANGE, WRONG_DAYS, correct, open_shop

db = emptied_db

# A zone where it is about noon, so that no interval falls due during a test.
OFFSET = 12 - datetime.now(timezone.utc).hour
ZONE = f"Etc/GMT{-OFFSET:+d}"
TODAY = datetime.now(timezone(timedelta(hours=OFFSET))).replace(
    hour=0, minute=0, second=0, microsecond=0)
CHAIN = {"a": {}, "b": {"depends_on": ["a"]}}


def ago(days):
    return TODAY - timedelta(days=days)


def health(db, columns="status, waiting_on", pipeline="p"):
    return db.row(f"SELECT {columns} FROM backfill_health WHERE pipeline = %s", pipeline)


def schedule(db, days, assets=CHAIN, **options):
    define(db, "p", assets, timezone=ZONE, **options)
    call(db, "schedule", "p", ago(days))


def tick(db):
    call(db, "tick")
    finish_all(db)


def follow(db, pipeline="p"):
    """Execute the call that waiting_on advises."""
    db.run("SELECT " + health(db, pipeline=pipeline)[1].rsplit(": ", 1)[0])
    finish_all(db)


def latest(db):
    return db.value("SELECT max(backfill_id) FROM backfill_status")


def test_a_pipeline_from_its_definition_to_its_last_tick(db):
    call(db, "define_pipeline", "p")
    assert health(db, "*") == ("p", "off", None, None, None, 0, 0, None, None)
    schedule(db, 3)
    assert health(db) == ("late", "backfill_tick()")

    before = db.value("SELECT clock_timestamp()")
    tick(db)
    now, _, status, success, covered, lag, failed, stale, ticked, waiting_on = health(
        db, "now(), *")
    assert (status, failed, stale, waiting_on) == ("ok", 0, 0, None)
    assert covered == db.value("SELECT max(stop) FROM trace") == TODAY
    assert abs(now - TODAY - lag) < timedelta(seconds=2)
    assert before < ticked < success == db.value("SELECT finished_at FROM backfill_status")

    call(db, "unschedule", "p")
    assert health(db, "status, covered_until, last_tick_at") == ("off", TODAY, None)


def test_a_tick_that_has_stopped_is_late_before_anything_is_due(db):
    schedule(db, 0)
    assert health(db) == ("ok", None)
    impatient = db.connect()
    impatient.run("SET backfill.late_after = '0'")
    assert health(impatient) == ("late", "backfill_tick(): nothing has called it")

    db.run("UPDATE backfill_catalog.pipeline SET scheduled_at = scheduled_at - interval '1 hour'")
    tick(db)
    assert health(db) == ("ok", None)
    assert health(impatient) == ("late", "backfill_tick(): it is no longer being called")
    with refused("22023", "backfill.late_after"):
        impatient.run("SET backfill.late_after = 'soon'")


def test_only_a_tick_that_could_queue_a_pipeline_counts_for_it(db):
    schedule(db, 0)
    make_role(db, "stranger").run("SELECT backfill_tick()")
    assert health(db, "last_tick_at") == (None,)

    # Ticks neither wait for each other nor fail to serialize.
    first, second = db.connect(), db.connect()
    second.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    first.run("BEGIN; SELECT backfill_tick()")
    second.run("SELECT backfill_tick()")
    first.run("COMMIT")
    second.run("SELECT backfill_tick(); COMMIT")
    assert health(db, "last_tick_at IS NOT NULL") == (True,)


def test_a_failure_counts_until_any_backfill_has_mended_it(db):
    schedule(db, 4)
    db.run("INSERT INTO broken VALUES ('a', %s), ('b', %s), ('b', %s)", ago(4), ago(3), ago(1))
    tick(db)
    first = latest(db)
    assert health(db, "status, failed_intervals, covered_until, last_success_at") == (
        "failing", 3, ago(1), None)
    assert health(db)[1].endswith(f"the last to fail was backfill {first}")

    # Hours that fail count as the day that they are in.
    db.run("DELETE FROM broken")
    db.run("INSERT INTO broken VALUES ('a', %s), ('a', %s)", ago(1), ago(1) + timedelta(hours=12))
    run(db, "p", ago(1), TODAY, step="6 hours")
    run(db, "p", ago(4), ago(3))
    assert health(db, "status, failed_intervals") == ("failing", 2)

    db.run("DELETE FROM broken")
    run(db, "p", ago(4), TODAY, reprocess="failed")
    assert health(db, "status, failed_intervals, covered_until") == ("ok", 0, TODAY)
    assert db.value("SELECT status FROM backfill_status WHERE backfill_id = %s", first) == "failed"


@pytest.mark.parametrize("mend", ["backfill_retry(%s)", "backfill_mark(%s, 'success')"])
def test_a_failure_is_mended_even_before_its_interval_has_ended(db, mend):
    schedule(db, 0)
    morning = TODAY + timedelta(hours=6)
    run(db, "p", TODAY, morning, step="6 hours")
    db.run("INSERT INTO broken VALUES ('a')")
    id = run(db, "p", TODAY, ago(-1))
    assert health(db, "status, failed_intervals, covered_until") == ("failing", 1, None)
    db.run("DELETE FROM broken")
    db.run(f"SELECT {mend}", id)
    finish_all(db)
    assert health(db, "status, failed_intervals, covered_until") == ("ok", 0, morning)


def test_the_intervals_that_a_stopped_tick_never_reached_are_late(db):
    schedule(db, 4, max_failures=1, parallelism=1)
    db.run("INSERT INTO broken VALUES ('a')")
    tick(db)
    db.run("DELETE FROM broken")
    run(db, "p", ago(4), TODAY, reprocess="failed")
    run(db, "p", ago(1), TODAY)
    assert health(db, "status, covered_until") == ("late", TODAY)

    call(db, "schedule", "p", ago(1))
    assert health(db) == ("ok", None)
    call(db, "schedule", "p", ago(4))
    follow(db)
    assert health(db) == ("ok", None)
    assert db.column("SELECT start FROM trace WHERE asset = 'b' ORDER BY 1") == [
        ago(days) for days in (4, 3, 2, 1)]


def test_the_advice_loads_nothing_twice_after_a_change_of_schedule(db):
    schedule(db, 1, {"a": {}})
    tick(db)
    define(db, "p", {}, schedule="0 6 * * *")
    db.run("BEGIN; SELECT backfill_tick(); SELECT backfill_cancel(max(backfill_id))"
           " FROM backfill_status; COMMIT")
    follow(db)
    assert db.rows("SELECT start, stop FROM trace ORDER BY 1") == [
        (ago(1), TODAY), (TODAY, TODAY + timedelta(hours=6))]


def test_a_run_that_a_restart_has_cut_off_is_not_loading(make_server, slow):
    db = make_server().create_database()
    schedule(db, 1)
    db.run("INSERT INTO held VALUES ('a')")
    call(db, "tick")
    db.wait_until("SELECT running_runs = 1 FROM backfill_status")
    db.server.restart("immediate")
    assert db.row("SELECT status, running_runs FROM backfill_status") == ("unknown", 1)
    assert health(db, "status") == ("late",)


def test_a_huge_or_broken_pipeline_hides_no_other(db):
    define(db, "huge", {"a": {"uri": "x://a"}}, schedule="* * * * *")
    call(db, "publish", "x://a", "2020-01-01", "2020-03-31")
    call(db, "define_asset", "huge", "a", STEP + ", 1", uri="x://a")
    schedule(db, 0)
    db.run("UPDATE backfill_catalog.pipeline SET timezone = 'Gone/Zone' WHERE name = 'p'")
    huge, broken = db.rows(
        "SELECT status, stale_intervals, waiting_on FROM backfill_health ORDER BY pipeline")
    assert huge[:2] == ("stale", 100000)
    assert broken[:2] == ("failing", None) and "Gone/Zone" in broken[2]


def test_on_success_that_fails_is_a_failure(db):
    define(db, "p", {})
    db.run("INSERT INTO broken VALUES ('closing')")
    schedule(db, 1, on_success="SELECT step('closing', now(), now())")
    tick(db)
    assert health(db, "status, failed_intervals, waiting_on") == (
        "failing", 0, f"backfill_retry({latest(db)}): on_success failed")
    db.run("DELETE FROM broken")
    run(db, "p", ago(1), TODAY)
    assert health(db) == ("ok", None)


def test_a_blocked_pipeline_is_late_and_says_what_it_waits_for(db):
    schedule(db, 1, {"a": {"depends_on_uri": ["x://up"]}})
    db.run("INSERT INTO held VALUES ('a')")
    call(db, "tick")
    db.wait_until("SELECT status = 'late' AND waiting_on LIKE '%x://up%' FROM backfill_health")

    # Loading the latest interval is not late, however long it takes.
    call(db, "publish", "x://up", ago(1), TODAY)
    db.wait_until("SELECT running_runs = 1 FROM backfill_status")
    assert health(db) == ("ok", None)
    db.run("DELETE FROM held")


def test_a_pipeline_that_is_catching_up_is_late(db):
    schedule(db, 2)
    db.run("INSERT INTO held VALUES ('b')")
    call(db, "tick")
    db.wait_until("SELECT running_runs > 0 FROM backfill_status")
    assert health(db, "status, covered_until") == ("late", None)
    db.run("DELETE FROM held")
    finish_all(db)
    assert health(db) == ("ok", None)


def test_a_tick_that_was_paused_or_cancelled_is_late_until_the_advice_is_followed(db):
    schedule(db, 1)
    db.run("BEGIN; SELECT backfill_tick();"
           " SELECT backfill_pause(backfill_id) FROM backfill_status; COMMIT")
    assert health(db) == ("late", f"backfill_resume({latest(db)})")
    call(db, "cancel", latest(db))
    assert health(db, "status") == ("late",)
    follow(db)
    assert health(db) == ("ok", None)
    assert db.rows("SELECT asset, start FROM trace ORDER BY 1") == [("a", ago(1)), ("b", ago(1))]


def test_no_call_is_advised_that_would_run_an_asset_twice(db):
    schedule(db, 1)
    run(db, "p", ago(2), ago(1))
    db.run("INSERT INTO held VALUES ('b')")
    call(db, "tick")
    db.wait_until("SELECT count(*) = 3 FROM trace")
    call(db, "cancel", latest(db))
    finish_all(db)
    status, waiting_on = health(db)
    assert status == "late" and waiting_on.startswith("its gaps in")


def test_a_new_asset_a_delay_and_a_backfill_of_the_past_are_not_late(db):
    schedule(db, 2, start_delay="20 hours")
    tick(db)
    assert health(db, "status, covered_until") == ("ok", ago(1))
    define(db, "p", {"c": {}}, start_delay="20 hours")
    assert health(db, "status, covered_until, lag") == ("ok", None, None)
    id = call(db, "create", "p", ago(30), ago(28), paused=True)
    assert health(db) == ("ok", f"backfill_resume({id})")


def test_stale_intervals_are_counted_once_for_all_assets(db):
    open_shop(db, {"other": {"statement": DAILY.replace("daily", "other")}}, heal="100 years")
    correct(db, 9)
    correct(db, 15)
    listed = db.row("SELECT count(*), count(DISTINCT interval_start) FROM backfill_stale")
    assert listed[0] > listed[1] > 0
    assert health(db, "status, stale_intervals, waiting_on", "shop") == (
        "stale", listed[1], "backfill_schedule('shop'): only a scheduled pipeline heals")
    run(db, "shop", *RANGE, reprocess="stale")
    assert health(db, "status, stale_intervals", "shop") == ("off", 0)


def test_a_broken_watch_is_stale_until_it_is_mended_and_the_advice_is_followed(db):
    open_shop(db)
    db.run("ALTER TABLE sales DISABLE TRIGGER USER")
    status, waiting_on = health(db, pipeline="shop")
    assert status == "stale" and waiting_on.endswith("is not enabled: call backfill_watch again")
    call(db, "watch", "shop", "sales", "sold_at")
    correct(db, 9)
    follow(db, "shop")
    assert health(db, pipeline="shop") == ("off", None)
    assert db.value(WRONG_DAYS) == 0


def test_the_last_success_outlives_its_backfill(db):
    define(db, "p", CHAIN)
    older = run(db, "p", "2025-03-01", "2025-03-01")
    id = run(db, "p", "2025-03-02", "2025-03-02")
    ended = db.row("SELECT finished_at FROM backfill_status WHERE backfill_id = %s", id)
    assert finish(db, call(db, "create", "p", "2025-03-01", "2025-03-02",
                           reprocess="missing")) == "success"
    assert health(db, "last_success_at") == ended
    for removed in (id, older):
        call(db, "delete", removed)
        assert health(db, "last_success_at") == ended


def test_a_restored_schedule_is_off_and_says_so(db):
    schedule(db, 1)
    db.run("DELETE FROM backfill_catalog.schedule_activation")
    assert health(db) == ("off", "backfill_schedule('p'): it was restored, copied or upgraded")


def test_who_sees_it_and_a_dropped_owner(db):
    define(db, "mine", {})
    ann, bob = make_role(db, "ann"), make_role(db, "bob")
    monitor = make_role(db, "monitor", "IN ROLE pg_monitor")
    schedule(ann, 1)
    ann.close()
    seen = "SELECT pipeline FROM backfill_health ORDER BY 1"
    assert (bob.column(seen), monitor.column(seen)) == ([], ["mine", "p"])
    assert bob.rows("SELECT * FROM backfill_catalog.backfill_health_of('p')") == []

    db.run("DROP OWNED BY ann; DROP ROLE ann")
    call(db, "tick")
    status, waiting_on = health(monitor)
    assert status == "late" and "ann" in waiting_on
