"""Errors: retries and their delays, timeouts, max_failures, and the order of the runs."""

from datetime import timedelta

import pytest

from control_support import (
    STEP, Gate, attempts, await_quiet, await_reason, await_status, break_days, create, done,
    most_at_once, run_of, runs, status,
)
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")


def test_retry_repeats_only_the_run_that_failed(db):
    break_days(db, 3)
    id = create(db, 4)
    assert finish(db, id) == "failed"
    assert call(db, "retry", id) == 1
    assert finish(db, id) == "failed"
    db.run("DELETE FROM broken")
    assert call(db, "retry", id) == 1
    assert finish(db, id) == "success"

    assert (runs(db, id, "attempts"), sorted(done(db))) == ([1, 1, 3, 1], [1, 2, 3, 4])
    failure = ("failed", "22012", "day 3 is broken", "It is in the list.", True)
    assert attempts(db, id, "attempt, status, sqlstate, error, detail, context ~ 'step'")[2:5] == [
        (1, *failure), (2, *failure), (3, "success", None, None, None, None)]


def test_the_delay_doubles_up_to_its_cap(db):
    def cut_delay_short():
        with db.connection.transaction():
            call(db, "alter", id, retry_delay="0")
            call(db, "alter", id, retry_delay="2 min")

    break_days(db, 1)
    id = create(db, 2, parallelism=1, retries=4, retry_delay="2 min")
    await_status(db, id, "success_runs = 1")
    for number, minutes in enumerate([2, 4, 8, 10], 1):
        await_reason(db, id, f"retry {number} of 4, after: day 1 is broken")
        failed_at = attempts(db, id, "finished_at")[number - 1]
        assert runs(db, id, "next_attempt_at") == [failed_at + timedelta(minutes=minutes), None]
        cut_delay_short()
    assert (finish(db, id), runs(db, id, "attempts")) == ("failed", [5, 1])


def test_no_attempt_starts_before_its_delay_and_a_retry_brings_new_retries(db):
    break_days(db, 1)
    id = create(db, 1, retries=2, retry_delay="0.1 s")
    finish(db, id)
    (_, first_end), (second, second_end), (third, _) = attempts(db, id, "started_at, finished_at")
    assert second >= first_end + timedelta(seconds=0.1)
    assert third >= second_end + timedelta(seconds=0.2)

    call(db, "retry", id)
    assert (finish(db, id), runs(db, id, "attempts")) == ("failed", [6])


@pytest.mark.parametrize("retries", [0, 2])
def test_each_attempt_has_the_timeout(db, retries):
    id = create(db, 1, STEP + "; SELECT pg_sleep(600)", timeout="0.2 s", retries=retries,
                retry_delay="0")
    assert (finish(db, id), done(db)) == ("failed", [])
    assert attempts(db, id) == ["57014"] * (retries + 1)
    assert runs(db, id, "error") == ["canceling attempt due to its timeout of 0.2 s"]


@pytest.mark.parametrize("after_catching", ["EXIT;", ""], ids=["once", "for ever"])
def test_catching_the_timeout_does_not_save_the_attempt(db, after_catching):
    id = create(db, 1, STEP + f"""; DO $$ BEGIN LOOP
        BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN {after_catching} END;
        END LOOP; END $$""", timeout="0.2 s")
    assert (finish(db, id), attempts(db, id), done(db)) == ("failed", ["57014"], [])


def test_a_timeout_does_not_reach_the_next_run(db):
    Gate(db, [1])
    id = create(db, 3, parallelism=1, timeout="1 s")
    assert (finish(db, id), runs(db, id)) == ("failed", ["failed", "success", "success"])


def test_max_failures_stops_the_queue_until_a_retry(db):
    break_days(db, 4)
    id = create(db, 10, parallelism=1, max_failures=1)
    assert finish(db, id) == "failed"
    await_quiet(db)
    assert runs(db, id) == ["success"] * 3 + ["failed"] + ["queued"] * 6
    assert runs(db, id, "waiting_on")[-1] == f"backfill_retry({id})"

    db.run("DELETE FROM broken")
    assert call(db, "retry", id) == 1
    assert (finish(db, id), done(db)) == ("success", list(range(1, 11)))


def test_max_failures_lets_running_runs_finish_and_can_be_raised(db):
    break_days(db, 1, 3)
    gate = Gate(db, [1, 2])
    id = create(db, 6, parallelism=2, max_failures=1)
    gate.await_runs(2)
    gate.let_through(1)
    await_reason(db, id, "max_failures")
    gate.open()
    assert (finish(db, id), runs(db, id)) == ("failed", ["failed", "success"] + ["queued"] * 4)

    call(db, "alter", id, max_failures=2, parallelism=1)
    assert (finish(db, id), runs(db, id)[2:]) == ("failed", ["failed"] + ["queued"] * 3)
    call(db, "alter", id, max_failures=0)
    assert (finish(db, id), done(db)) == ("failed", [2, 4, 5, 6])


def test_a_deadlock_uses_no_retry(db):
    db.run("CREATE TABLE pair AS SELECT generate_series(1, 2) AS n")
    gate = Gate(db, [1, 2])
    id = create(db, 2, f"""
        SET LOCAL deadlock_timeout = '20ms';
        SELECT FROM pair WHERE n = :day FOR UPDATE; {STEP};
        SELECT FROM pair WHERE n = 3 - :day FOR UPDATE""")
    gate.await_runs(2)
    gate.open()
    assert (finish(db, id), sorted(done(db))) == ("success", [1, 2])
    assert set(attempts(db, id)) == {"40P01", None}


def test_a_serialization_failure_uses_no_retry(db):
    db.run("CREATE TABLE counter AS SELECT 0 AS n")
    db.run(f"ALTER DATABASE {db.quoted_name} SET default_transaction_isolation = serializable")
    gate = Gate(db, [1, 2])
    id = create(db, 2, STEP + "; UPDATE counter SET n = n + 1", allow=["unordered"])
    gate.await_runs(2)
    gate.open()
    assert (finish(db, id), db.value("SELECT n FROM counter")) == ("success", 2)
    assert set(attempts(db, id)) == {"40001", None}


def test_a_run_is_requeued_five_times_and_then_uses_its_retries(db):
    break_days(db, 1, code="40001")
    id = create(db, 1, retries=1, retry_delay="0")
    assert (finish(db, id), attempts(db, id)) == ("failed", ["40001"] * 7)


def test_depends_on_past_goes_one_by_one_and_stops_at_a_failure(db):
    break_days(db, 3)
    gate = Gate(db, [1])
    id = create(db, 6, depends_on_past=True, retries=1, retry_delay="0.05 s")
    gate.await_runs(1)
    assert runs(db, id, "waiting_on") == [None] + ["the run before it"] * 5
    gate.open()
    assert (finish(db, id), runs(db, id)[2:]) == ("failed", ["failed"] + ["queued"] * 3)

    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert (finish(db, id), done(db), most_at_once(db)) == ("success", [1, 2, 3, 4, 5, 6], 1)


def test_depends_on_past_stops_at_a_cancelled_run_until_it_is_marked(db):
    id = create(db, 4, depends_on_past=True, paused=True)
    call(db, "cancel", id, run_of(db, id, 2))
    call(db, "resume", id)
    assert (finish(db, id), done(db)) == ("cancelled", [1])
    call(db, "mark", id, "success", run_of(db, id, 2))
    assert (finish(db, id), done(db)) == ("success", [1, 3, 4])


def test_newest_first_holds_for_retries_too(db):
    break_days(db, 2, 4)
    id = create(db, 5, newest_first=True, parallelism=1)
    assert (finish(db, id), done(db)) == ("failed", [5, 3, 1])
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert (finish(db, id), done(db)) == ("success", [5, 3, 1, 4, 2])
    assert status(db, id, "failed_runs") == 0
