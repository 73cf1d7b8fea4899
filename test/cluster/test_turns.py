"""Runs that meet take turns, in one backfill and between backfills."""

import pytest
from control_support import (
    STEP, Gate, await_reason, break_days, create, done, most_at_once, run_of, runs, status, workers,
)
from pipeline_support import call, emptied_db, finish
from turns_support import DAILY, LATEST, MONTH_TO_DATE, await_turns, load

pytestmark = pytest.mark.usefixtures("slow")

db = emptied_db


def created(db):
    return [notice for notice in db.notices if " created: " in notice][-1]


def warnings(db):
    return [notice for notice in db.notices if notice.startswith("WARNING")]


@pytest.mark.parametrize("newest_first", [False, True])
def test_runs_that_all_meet_go_one_at_a_time_in_the_backfills_order(db, newest_first):
    load(db, 40, ["latest"])
    id = create(db, 40, LATEST, newest_first=newest_first)
    assert "1 at a time; each run meets the one before it in table scratch.latest" in created(db)
    assert finish(db, id) == "success"
    assert done(db) == sorted(range(1, 41), reverse=newest_first)
    assert most_at_once(db) == 1
    assert db.column("SELECT amount FROM latest") == [1 if newest_first else 40] * 2


def test_runs_that_cannot_meet_stay_parallel_and_the_notice_is_as_before(db):
    load(db, 8, ["daily"])
    gate = Gate(db, range(1, 9))
    id = create(db, 8, DAILY)
    assert created(db).endswith("4 at a time")
    assert gate.await_runs(4) == [1, 2, 3, 4]
    gate.open()
    assert finish(db, id) == "success"


def test_months_go_side_by_side_and_a_waiting_run_says_for_which(db):
    load(db, 70, ["monthly"])
    gate = Gate(db, range(1, 71))
    id = create(db, 70, MONTH_TO_DATE)
    assert "4 at a time; runs that meet in table scratch.monthly go in order" in created(db)
    assert gate.await_runs(3) == [1, 32, 60]
    await_turns(db, id, 67)
    assert runs(db, id, "waiting_on")[1] == (
        f"its turn after run {run_of(db, id, 1)} (2025-01-01 00:00 to 2025-01-02 00:00),"
        " which it meets in table scratch.monthly")
    assert runs(db, id, "next_attempt_at") == [None] * 70
    await_reason(db, id, "its turn after")

    gate.open()
    assert finish(db, id) == "success"
    assert db.rows("SELECT month, amount FROM monthly ORDER BY 1") == db.rows(
        "SELECT date_trunc('month', day)::date, sum(amount) FROM src GROUP BY 1 ORDER BY 1")


def test_unordered_lets_them_go_and_can_be_given_later(db):
    load(db, 4, ["latest"])
    gate = Gate(db, range(1, 5))
    id = create(db, 4, LATEST)
    await_turns(db, id, 3)
    call(db, "alter", id, allow=["unordered"])
    assert gate.await_runs(4) == [1, 2, 3, 4]
    gate.open()
    assert finish(db, id) == "success"


def test_a_run_that_waits_for_a_retry_keeps_its_turn_and_those_behind_it_hold_no_worker(db):
    load(db, 1100, ["latest"])
    break_days(db, 2)
    id = create(db, 1100, LATEST, retries=1, retry_delay="1 hour", allow=["future"])
    await_reason(db, id, "retry 1 of 1")
    db.wait_until(lambda: workers(db) == {})
    assert done(db) == [1]
    reasons = runs(db, id, "waiting_on")
    assert reasons[2].startswith(f"its turn after run {run_of(db, id, 2)} ")
    assert reasons[-1] == "its turn, behind runs that are waiting"

    db.run("DELETE FROM broken")
    call(db, "alter", id, retry_delay="0")
    assert finish(db, id) == "success"
    assert done(db) == list(range(1, 1101))


def test_a_run_whose_worker_is_lost_keeps_its_turn(db):
    load(db, 5, ["latest"])
    gate = Gate(db, [2])
    id = create(db, 5, LATEST)
    gate.await_runs(1)
    db.run("SELECT pg_terminate_backend(%s, 60000)", runs(db, id, "pid")[1])
    db.wait_until(lambda: runs(db, id, "attempts")[1] == 2)
    gate.open()
    assert finish(db, id) == "success"
    assert done(db) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("end", ["failure", "cancel", "mark"])
def test_any_final_status_frees_the_runs_behind(db, end):
    load(db, 4, ["latest"])
    break_days(db, 2)
    gate = Gate(db, [2])
    id = create(db, 4, LATEST)
    gate.await_runs(1)
    await_turns(db, id, 2)
    if end == "failure":
        gate.open()
    elif end == "cancel":
        call(db, "cancel", id, run_of(db, id, 2))
    else:
        call(db, "mark", id, run_id=run_of(db, id, 2), status="success")
    finish(db, id)
    assert done(db) == [1, 3, 4]


def test_a_retried_run_waits_for_a_later_one_in_flight_and_goes_before_the_rest(db):
    load(db, 5, ["latest"])
    break_days(db, 1)
    gate = Gate(db, [3])
    id = create(db, 5, LATEST)
    gate.await_runs(1)
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert "is retried out of order" in warnings(db)[-1]
    assert "in table scratch.latest" in warnings(db)[-1]
    db.wait_until(lambda: f"after run {run_of(db, id, 3)} " in runs(db, id, "waiting_on")[0])
    gate.open()
    assert finish(db, id) == "success"
    assert done(db) == [2, 3, 1, 4, 5]


def test_a_retried_run_and_a_later_one_that_fails_do_not_wait_for_each_other(db):
    load(db, 3, ["latest"])
    break_days(db, 2, code="40001")
    gate = Gate(db, [2])
    id = create(db, 3, LATEST, paused=True)
    call(db, "cancel", id, run_of(db, id, 1))
    call(db, "resume", id)
    gate.await_runs(1)
    call(db, "retry", id)
    assert warnings(db) == []
    await_turns(db, id, 2)
    gate.open()
    assert finish(db, id) == "failed"
    assert done(db) == [1, 3]


def test_a_retry_warns_only_of_later_runs_that_it_meets(db):
    load(db, 40, ["monthly"])
    break_days(db, 31)
    id = create(db, 40, MONTH_TO_DATE)
    assert finish(db, id) == "failed"
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert warnings(db) == []

    call(db, "retry", id, run_of(db, id, 30))
    assert f"it meets run {run_of(db, id, 31)} (2025-01-31" in warnings(db)[-1]
    db.notices.clear()
    db.run("CALL backfill_wait(%s)", id)
    assert "retried out of order" in warnings(db)[-1]
    assert "retried out of order" in db.value("SELECT warnings[1] FROM backfill_status")


def test_backfills_that_write_the_same_rows_take_turns_though_their_intervals_are_apart(db):
    load(db, 40, ["monthly"])
    gate = Gate(db, [1, 20, 35])
    first = call(db, "create", MONTH_TO_DATE, "2025-01-01", "2025-01-01")
    gate.await_runs(1)
    same_month = call(db, "create", MONTH_TO_DATE, "2025-01-20", "2025-01-20", allow=["unordered"])
    next_month = call(db, "create", MONTH_TO_DATE, "2025-02-04", "2025-02-04")
    await_reason(db, same_month, f"an overlapping run of backfill {first}")
    assert gate.await_runs(2) == [1, 35]
    gate.open()
    assert [finish(db, id) for id in (first, same_month, next_month)] == ["success"] * 3
    assert db.column("SELECT amount FROM monthly ORDER BY month") == [420, 268]


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_run_blocked_by_a_table_lock_is_running_and_the_order_holds(db, is_stored):
    load(db, 40, ["monthly"])
    id = create(db, 40, MONTH_TO_DATE, paused=True)
    if not is_stored:
        db.run("UPDATE backfill_catalog.activation SET reach = NULL")
    gate = Gate(db, [2, 32])
    with db.connect() as loader, loader.transaction():
        loader.run("LOCK TABLE monthly")
        call(db, "resume", id)
        await_turns(db, id, 38 if is_stored else 39)
        assert status(db, id, "running_runs") == (2 if is_stored else 1)
    assert gate.await_runs(2) == [2, 32]
    gate.open()
    assert finish(db, id) == "success"
    assert [day for day in done(db) if day <= 31] == list(range(1, 32))


def test_a_view_that_has_changed_since_creation_is_seen_through_as_it_is_now(db):
    load(db, 6, ["daily"])
    db.run("CREATE VIEW carried AS SELECT day, 0::bigint AS amount FROM src WHERE id = 1")
    id = create(db, 6, """
        INSERT INTO daily REPLACE WHERE day = :date
        SELECT :date, 1 + coalesce(sum(amount), 0), :date FROM carried WHERE day = :date - 1""",
                paused=True)
    db.run("CREATE OR REPLACE VIEW carried AS SELECT day, amount FROM daily")
    gate = Gate(db, [1])
    call(db, "resume", id)
    await_turns(db, id, 5)
    gate.open()
    assert finish(db, id) == "success"
    assert db.column("SELECT amount FROM daily ORDER BY day") == [1, 2, 3, 4, 5, 6]


def test_a_literal_that_differs_at_each_reading_does_not_keep_runs_from_starting(db):
    load(db, 5)
    id = create(db, 5, DAILY.replace("GROUP", "AND day < least(:interval_end, 'now') GROUP"))
    assert finish(db, id) == "success"
    assert db.rows("SELECT day, amount FROM daily ORDER BY 1") == db.rows(
        "SELECT day, sum(amount) FROM src GROUP BY 1 ORDER BY 1")


def test_a_backfill_that_always_has_a_run_in_flight_lets_one_that_waits_go_between(db):
    load(db, 40, ["latest"])
    gate = Gate(db, range(1, 4))
    long = create(db, 3, LATEST, allow=["unordered"], parallelism=1)
    gate.await_runs(1)
    short = call(db, "create", LATEST, "2025-02-09", "2025-02-09")
    await_reason(db, short, f"an overlapping run of backfill {long}")
    db.wait_until("""SELECT clock_timestamp() - backend_start > '1 s' FROM pg_stat_activity
                     WHERE application_name = %s AND datname = current_database()""",
                  f"backfill {short}")
    gate.open()
    assert [finish(db, id) for id in (long, short)] == ["success"] * 2
    assert done(db) == [1, 40, 2, 3]


def test_a_script_of_many_writes_holds_back_only_those_that_write_its_tables(db):
    load(db, 40, ["latest"])
    db.run("CREATE VIEW newest AS SELECT * FROM latest")
    many = "; ".join(f"UPDATE newest SET amount = 0 WHERE id = {id} AND loaded <= :date"
                     for id in range(10, 30))
    gate = Gate(db, [1])
    first = create(db, 1, f"{many}; {STEP}")
    gate.await_runs(1)
    same_table = call(db, "create", LATEST, "2025-02-09", "2025-02-09")
    await_reason(db, same_table, f"an overlapping run of backfill {first}")
    assert finish(db, create(db, 2, DAILY)) == "success"
    gate.open()
    assert finish(db, same_table) == "success"
    assert done(db) == [1, 40]


def test_with_depends_on_past_a_retry_warns_of_any_later_success(db):
    id = create(db, 3, depends_on_past=True)
    assert finish(db, id) == "success"
    call(db, "retry", id, run_of(db, id, 3))
    assert (finish(db, id), warnings(db)) == ("success", [])
    call(db, "retry", id, run_of(db, id, 1))
    assert f"it meets run {run_of(db, id, 2)} " in warnings(db)[-1]
    finish(db, id)
