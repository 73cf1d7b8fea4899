"""What slows a gentle backfill down, what does not, and what can be done to it while it rests."""

from contextlib import ExitStack, contextmanager

import pytest
from control_support import (
    STEP, Gate, attempts, await_quiet, await_reason, await_status, create, done, in_background,
    most_at_once, runs, status, workers,
)
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")

REASON = "(gentle)"
SPIN = "DO $$ BEGIN LOOP END LOOP; END $$"


def await_lock_wait(db, age):
    db.wait_until("SELECT bool_or(clock_timestamp() > waitstart + %s::interval) FROM pg_locks"
                  " JOIN pg_stat_activity USING (pid) WHERE backend_type = 'client backend'", age)


@contextmanager
def busy(db):
    """Endless short transactions in another database. A client that sent them could be held up."""
    with db.server.connect() as connection:
        with in_background(connection, "DO $$ BEGIN LOOP COMMIT; END LOOP; END $$"):
            db.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE pid = %s",
                          connection.info.backend_pid)
            yield


def test_under_load_it_makes_one_run_at_a_time_with_rests_and_still_ends(make_server):
    db = make_server(track_activities=False, track_counts=False).create_database()
    db.run("CREATE ROLE ann LOGIN; GRANT USAGE ON SCHEMA backfill_catalog TO ann"
           "; GRANT CREATE ON SCHEMA public TO ann")
    ann = db.connect(user="ann")
    ann.run("SET backfill.gentle = on")
    gate = Gate(db, [1])
    with busy(db):
        id = create(ann, 5, STEP + "; SELECT pg_sleep(0.005)")
        await_reason(ann, id, REASON)
        gate.open()
        assert finish(ann, id) == "success"
    assert (done(db), most_at_once(db)) == ([1, 2, 3, 4, 5], 1)
    times = attempts(db, id, "started_at, finished_at")
    for (start, end), (next_start, _) in zip(times, times[1:]):
        assert next_start - end >= end - start
    assert status(db, id, "waiting_on") is None


def test_the_same_workers_stand_aside_for_a_load_and_go_on_after_it(db):
    gate = Gate(db, range(1, 7))
    id = create(db, 6, parallelism=3, gentle=True)
    assert gate.await_runs(3) == [1, 2, 3]
    with busy(db):
        await_reason(db, id, REASON)
        gate.let_through(1, 2, 3)
        await_status(db, id, "success_runs = 3 AND running_runs <= 1")
    assert gate.await_runs(3) == [4, 5, 6]
    await_status(db, id, "waiting_on IS NULL")
    gate.open()
    assert (finish(db, id), sorted(done(db))) == ("success", [1, 2, 3, 4, 5, 6])
    assert len(set(runs(db, id, "pid"))) == 3


def test_connections_that_only_wait_and_other_gentle_backfills_do_not_slow_it(db):
    gate = Gate(db, [1, 2, 3, 99])
    other = create(db, 1, SPIN, gentle=True)
    await_status(db, other, "running_runs = 1")
    db.connect().run("BEGIN; SELECT pg_current_xact_id()")
    with ExitStack() as stack:
        for waiting in (
            "SELECT pg_sleep(600)", "SELECT pg_advisory_lock(99)", f"CALL backfill_wait({other})"
        ):
            stack.enter_context(in_background(db.connect(), waiting))
        await_lock_wait(db, "0.3 s")
        id = create(db, 3, parallelism=3, gentle=True)
        await_status(db, id, "running_runs = 3 AND waiting_on IS NULL")

        # A backfill that is not gentle is work like any other.
        call(db, "cancel", other)
        create(db, 1, SPIN)
        await_reason(db, id, REASON)
    gate.open()
    assert (finish(db, id), sorted(done(db))) == ("success", [1, 2, 3])


def test_a_connection_that_waits_for_its_rows_is_working(db):
    db.run("CREATE TABLE counter AS SELECT 0 AS n")
    gate = Gate(db, [1])
    id = create(db, 1, "UPDATE counter SET n = n + 1; " + STEP, gentle=True)
    gate.await_runs(1)
    with in_background(db.connect(), "UPDATE counter SET n = n + 100") as update:
        # By then the start of the wait, which counts whoever holds the lock, has been forgotten.
        await_lock_wait(db, "1.7 s")
        await_reason(db, id, REASON)
        gate.open()
        update.result()
    assert (finish(db, id), db.value("SELECT n FROM counter")) == ("success", 101)


@contextmanager
def resting(db):
    """A backfill of four days, which has done the first and is kept from the others by a load."""
    gate = Gate(db, [1, 2, 3, 4])
    with busy(db):
        id = create(db, 4, parallelism=3, gentle=True)
        gate.await_runs(1)
        await_reason(db, id, REASON)
        gate.let_through(1)
        await_status(db, id, "success_runs = 1")
        yield id, gate


def test_gentle_can_be_lifted_during_a_rest_and_set_again(db):
    with resting(db) as (id, gate):
        call(db, "alter", id, gentle=False)
        assert gate.await_runs(3) == [2, 3, 4]
        await_status(db, id, "waiting_on IS NULL")
        call(db, "alter", id, gentle=True)
        await_reason(db, id, REASON)
        gate.open()
        assert (finish(db, id), sorted(done(db))) == ("success", [1, 2, 3, 4])
        await_quiet(db)


@pytest.mark.parametrize("action", ["SELECT backfill_pause({id})", "DROP EXTENSION backfill"])
def test_a_resting_worker_leaves_when_its_work_is_stopped(db, action):
    with resting(db) as (id, gate):
        db.run(action.format(id=id))
        gate.open()
        await_quiet(db)
    assert done(db) in ([1], [1, 2])


def test_workers_that_stand_aside_give_their_slots_to_another_backfill(db):
    gate = Gate(db, [*range(1, 10), 99])
    id = create(db, 9, gentle=True)
    gate.await_runs(4)
    with busy(db):
        await_reason(db, id, REASON)
        gate.let_through(1, 2, 3, 4)
        other = create(db, 3, "SELECT pg_advisory_xact_lock_shared(99), :date", parallelism=3)
        await_status(db, other, "running_runs = 3")
        assert workers(db).get(id, 0) <= 1
    gate.open()
    assert (finish(db, other), finish(db, id)) == ("success", "success")
    assert sorted(done(db)) == list(range(1, 10))
