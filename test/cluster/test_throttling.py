"""sleep, hold_while, max_replica_lag and yield_after, and altering them while a backfill runs."""

import os
import signal
from datetime import timedelta

import pytest

from control_support import (
    STEP, Gate, attempts, await_quiet, await_reason, await_status, create, done, in_background,
    runs, workers,
)
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")

BUSY = "SELECT EXISTS (SELECT FROM busy)"
COUNTS = "UPDATE counter SET n = n + 1; " + STEP


def test_a_worker_sleeps_between_runs(db):
    id = create(db, 4, parallelism=1, sleep="0.1 s")
    assert finish(db, id) == "success"
    times = attempts(db, id, "started_at, finished_at")
    for (_, end), (start, _) in zip(times, times[1:]):
        assert start >= end + timedelta(seconds=0.1)


def test_sleep_can_be_set_and_lifted_and_does_not_follow_the_last_run(db):
    gate = Gate(db, [1, 3])
    id = create(db, 3, parallelism=1)
    gate.await_runs(1)
    call(db, "alter", id, sleep="1 hour")
    gate.let_through(1)
    await_reason(db, id, "sleep")
    db.wait_until("SELECT state = 'idle' FROM pg_stat_activity WHERE pid = %s",
                  runs(db, id, "pid")[0])
    assert done(db) == [1]

    call(db, "alter", id, sleep="0")
    gate.await_runs(1)
    call(db, "alter", id, sleep="1 hour")
    gate.open()
    assert finish(db, id) == "success"
    await_quiet(db)


def test_hold_while_starts_no_run_and_keeps_no_worker(db):
    db.run("CREATE TABLE busy ()")
    gate = Gate(db, [1, 2, 3])
    id = create(db, 9, parallelism=3, hold_while=BUSY)
    gate.await_runs(3)
    db.run("INSERT INTO busy DEFAULT VALUES")
    gate.open()
    await_reason(db, id, "hold_while to return false")
    db.wait_until(lambda: workers(db) == {})
    assert runs(db, id, "attempts") == [1] * 3 + [0] * 6

    gate = Gate(db, [4, 5, 6])
    db.run("DELETE FROM busy")
    gate.await_runs(3)
    await_status(db, id, "waiting_on IS NULL")
    gate.open()
    assert finish(db, id) == "success"


def test_hold_while_can_be_added_and_holds_when_it_fails(db):
    db.run("CREATE TABLE busy AS SELECT")
    gate = Gate(db, [1])
    id = create(db, 3, parallelism=1)
    gate.await_runs(1)
    call(db, "alter", id, hold_while=BUSY)
    gate.open()
    await_reason(db, id, "hold_while to return false")
    db.run("DROP TABLE busy")
    await_reason(db, id, 'hold_while, which fails: relation "busy" does not exist')
    assert done(db) == [1]

    call(db, "alter", id, hold_while="")
    assert finish(db, id) == "success"


def test_control_interrupts_a_slow_hold_while(db):
    slow = "SELECT pg_sleep(600) IS NULL"
    asking = "SELECT true FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query ~ 'hold_'"
    id = create(db, 1, hold_while=slow, timeout="1 hour")
    db.wait_until(asking)
    call(db, "pause", id)
    await_quiet(db)

    call(db, "resume", id)
    db.wait_until(asking)
    call(db, "alter", id, hold_while="SELECT false")
    assert finish(db, id) == "success"


def test_max_replica_lag_holds_runs_while_a_standby_is_behind(make_server):
    primary = make_server()
    db = primary.create_database()
    standby = primary.standby()
    standby.execute("SELECT pg_wal_replay_pause()")
    id = create(db, 3000, STEP + "; SELECT pg_sleep(0.05)", parallelism=2, allow=["future"],
                max_replica_lag="0.2 s")

    def await_hold():
        await_status(db, id, """
            waiting_code = 'replica_lag' AND waiting_on ~ 'replica lag' AND running_runs = 0
            AND NOT EXISTS (
                SELECT FROM backfill_attempts WHERE finished_at > now() - interval '0.5 s')""")
        # That time is left out of the pace.
        db.wait_until("SELECT held_since IS NOT NULL FROM backfill_catalog.activation")
        return len(done(db))

    so_far = await_hold()
    call(db, "alter", id, max_replica_lag="1 hour")
    await_status(db, id, f"success_runs > {so_far}")
    call(db, "alter", id, max_replica_lag="0.2 s")
    so_far = await_hold()

    standby.execute("SELECT pg_wal_replay_resume()")
    await_status(db, id, f"success_runs > {so_far}")

    # A standby that has frozen reports no lag at all. A new worker must know of it too.
    receiver = standby.value("SELECT pid FROM pg_stat_wal_receiver")
    os.kill(receiver, signal.SIGSTOP)
    try:
        so_far = await_hold()
        call(db, "pause", id)
        await_quiet(db)
        call(db, "resume", id)
        assert await_hold() == so_far
    finally:
        os.kill(receiver, signal.SIGCONT)

    standby.stop()
    await_status(db, id, f"success_runs > {so_far}")


def test_a_run_yields_to_a_blocked_connection_with_a_growing_delay(db):
    db.run("CREATE TABLE counter AS SELECT 0 AS n")
    gate = Gate(db, [1])
    id = create(db, 1, COUNTS, yield_after="0.05 s")
    blocked = ["UPDATE counter SET n = n + 100", "ALTER TABLE counter ADD m int"]
    for number, statement in enumerate(blocked):
        gate.await_runs(1)
        db.run(statement)
        due, yielded_at = db.wait_until(lambda: db.rows("""
            SELECT next_attempt_at, a.finished_at
            FROM backfill_runs JOIN backfill_attempts a USING (run_id)
            WHERE attempt = %s AND a.finished_at IS NOT NULL""", number + 1))[0]
        # On a slow machine the next attempt may have begun already.
        assert due in (yielded_at + timedelta(seconds=2 ** number), None)

    gate.open()
    assert (finish(db, id), db.value("SELECT n FROM counter")) == ("success", 101)
    assert attempts(db, id, "status, sqlstate") == [
        ("cancelled", "55P03"), ("cancelled", "55P03"), ("success", None)]


def test_yield_after_reaches_a_run_that_is_already_blocking(db):
    db.run("CREATE TABLE counter AS SELECT 0 AS n")
    gate = Gate(db, [1])
    id = create(db, 1, COUNTS, yield_after="1 hour")
    gate.await_runs(1)
    with in_background(db.connect(), "UPDATE counter SET n = 100") as update:
        db.wait_until("SELECT bool_or(clock_timestamp() > waitstart + '0.6 s') FROM pg_locks"
                      " WHERE locktype = 'transactionid'")
        assert attempts(db, id, "status") == ["running"]
        call(db, "alter", id, yield_after="0.5 s")
        update.result()
    gate.open()
    assert (finish(db, id), db.value("SELECT n FROM counter")) == ("success", 101)


def test_runs_do_not_yield_to_each_other(db):
    db.run("CREATE TABLE counter AS SELECT 0 AS n")
    id = create(db, 3, COUNTS + "; SELECT pg_sleep(0.2)", yield_after="0.01 s")
    assert (finish(db, id), runs(db, id, "attempts")) == ("success", [1, 1, 1])
