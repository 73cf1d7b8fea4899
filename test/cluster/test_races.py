"""Control against workers: in open transactions, at every isolation level, and at random."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from control_support import (
    STEP, Gate, attempts, await_quiet, await_status, create, done, miscounted, most_at_once, run_of,
    runs, status,
)
from pipeline_support import call, finish, refused

pytestmark = pytest.mark.usefixtures("slow")

CASES = int(os.environ.get("BACKFILL_TEST_CASES", 40))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", 1))


def begin(db, level="READ COMMITTED"):
    connection = db.connect()
    connection.run(f"BEGIN ISOLATION LEVEL {level}")
    return connection


def let_statement_end(db, gate):
    """Open the gate, and wait until the one run has only its success left to record."""
    gate.open()
    db.wait_until("SELECT is_called FROM ended")


def create_ending(db, days, work=STEP):
    db.run("CREATE SEQUENCE ended")
    return create(db, days, work + "; SELECT nextval('ended')", parallelism=1)


@pytest.mark.parametrize("action, outcome", [
    ("backfill_cancel(%s)", "cancelled"), ("backfill_mark(%s, 'failed')", "failed")])
def test_a_run_that_ends_during_control_does_not_commit(db, action, outcome):
    gate = Gate(db, [1])
    id = create_ending(db, 3)
    gate.await_runs(1)
    user = begin(db)
    assert user.value(f"SELECT {action}", id) == 3
    let_statement_end(db, gate)
    assert runs(db, id) == ["running", "queued", "queued"]

    user.run("COMMIT")
    await_quiet(db)
    assert (runs(db, id), done(db), miscounted(db)) == ([outcome] * 3, [], [])


@pytest.mark.parametrize("undo", ["ROLLBACK", "ROLLBACK TO before"])
def test_a_rollback_undoes_control(db, undo):
    gate = Gate(db, [1])
    id = create_ending(db, 3)
    gate.await_runs(1)
    user = begin(db)
    user.run("SAVEPOINT before")
    call(user, "pause", id)
    call(user, "cancel", id)
    let_statement_end(db, gate)

    user.run(undo)
    assert (finish(db, id), done(db), runs(db, id, "attempts")) == ("success", [1, 2, 3], [1, 1, 1])
    assert db.column("SELECT action FROM backfill_audit") == ["create"]


def test_an_open_transaction_holds_up_no_other_backfill(db):
    gate = Gate(db, [1])
    held = create(db, 2, parallelism=1)
    gate.await_runs(1)
    user = begin(db)
    call(user, "cancel", held)
    assert finish(db, create(db, 20, "SELECT :date")) == "success"
    assert gate.await_runs(1) == [1]


def test_the_worker_gives_way_when_the_controller_wants_its_rows(db):
    db.run("CREATE TABLE counter AS SELECT 0 AS n")
    gate = Gate(db, [1])
    id = create_ending(db, 2, "UPDATE counter SET n = n + 1; " + STEP)
    gate.await_runs(1)
    user = begin(db)
    call(user, "pause", id)
    let_statement_end(db, gate)

    assert user.value("UPDATE counter SET n = n + 100 RETURNING n") == 100
    user.run("COMMIT")
    await_quiet(db)
    assert (runs(db, id), attempts(db, id, "status, sqlstate")) == (
        ["queued", "queued"], [("cancelled", "55P03")])
    call(db, "resume", id)
    assert (finish(db, id), db.value("SELECT n FROM counter")) == ("success", 102)


def test_a_run_in_mid_statement_yields_to_the_controller_before_they_deadlock(db):
    db.run("CREATE TABLE pair AS SELECT generate_series(1, 2) AS n")
    gate = Gate(db, [1])
    id = create(db, 1, f"""
        SET LOCAL deadlock_timeout = '1h';
        SELECT FROM pair WHERE n = 1 FOR UPDATE; {STEP}; SELECT FROM pair WHERE n = 2 FOR UPDATE""")
    gate.await_runs(1)
    user = begin(db)
    user.run("SET LOCAL deadlock_timeout = '30s'")
    call(user, "alter", id, retries=0)
    user.run("SELECT FROM pair WHERE n = 2 FOR UPDATE")
    gate.open()
    db.wait_until("SELECT wait_event = 'transactionid'"
                  " FROM backfill_runs JOIN pg_stat_activity USING (pid)")

    user.run("SELECT FROM pair WHERE n = 1 FOR UPDATE; COMMIT")
    assert (finish(db, id), attempts(db, id), done(db)) == ("success", ["55P03", None], [1])


def test_a_run_that_is_cancelled_and_retried_at_once_commits_once(db):
    gate = Gate(db, [1])
    id = create_ending(db, 1)
    gate.await_runs(1)
    user = begin(db)
    call(user, "cancel", id)
    call(user, "retry", id)
    let_statement_end(db, gate)
    user.run("COMMIT")
    assert (finish(db, id), done(db)) == ("success", [1])
    assert attempts(db, id, "attempt, status") == [(1, "cancelled"), (2, "success")]


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_control_sees_the_latest_runs_and_leaves_the_snapshot_alone(db, level):
    gate = Gate(db, [2, 5, 8])
    id = create(db, 10, parallelism=1)
    gate.await_runs(1)
    user = begin(db, level)
    assert done(user) == [1]

    gate.let_through(2)
    await_status(db, id, "success_runs = 4")
    user.run("SAVEPOINT before")
    with refused("42704", "has no run"):
        call(user, "cancel", id, 999)
    user.run("ROLLBACK TO before")
    assert done(user) == [1]

    gate.let_through(5)
    await_status(db, id, "success_runs = 7")
    assert call(user, "pause", id) == 2
    assert call(user, "alter", id, retries=1) == 2
    assert call(user, "cancel", id) == 3
    user.run("INSERT INTO done (day) VALUES (0)")
    assert done(user) == [1, 0]
    assert user.value("SHOW transaction_isolation") == level.lower()

    user.run("COMMIT")
    assert done(user) == [1, 2, 3, 4, 5, 6, 7, 0]
    assert (status(db, id), miscounted(db)) == ("cancelled", [])


def test_ticks_and_resumes_in_a_loop_neither_add_workers_nor_stop_them(db):
    id = create(db, 60, STEP + "; SELECT pg_sleep(0.005)", parallelism=2)
    stop = threading.Event()

    def pester(connection):
        while not stop.is_set():
            connection.run("SELECT backfill_tick(), backfill_resume(%s)", id)

    with ThreadPoolExecutor(4) as pool:
        loops = [pool.submit(pester, db.connect()) for _ in range(4)]
        try:
            assert finish(db, id) == "success"
        finally:
            stop.set()
        for loop in loops:
            loop.result()
    assert (sorted(done(db)), runs(db, id, "attempts")) == (list(range(1, 61)), [1] * 60)
    assert most_at_once(db) <= 2


def test_random_control_keeps_rows_statuses_and_counts_in_step(db):
    """A day has a row for each successful attempt, whatever is done to it meanwhile."""
    days = 12
    id = create(db, days, STEP + "; SELECT pg_sleep(random() / 20)")
    ids = [run_of(db, id, day) for day in range(1, days + 1)]

    def act(seed, strictest):
        chance = random.Random(seed)
        connection = db.connect()
        for _ in range(CASES):
            one = chance.choice(ids)
            level = chance.choice(["READ COMMITTED", strictest])
            connection.run(f"BEGIN ISOLATION LEVEL {level}")
            connection.run("SELECT pg_sleep(%s)", chance.random() / 40)
            call(connection, *chance.choice([
                ("cancel", id), ("cancel", id, one), ("retry", id), ("retry", id),
                ("retry", id, one), ("mark", id, "failed", one), ("mark", id, "success", one),
                ("mark", id, "failed"), ("pause", id), ("resume", id), ("resume", id),
                ("alter", id, chance.randint(1, 4))]))
            connection.run(chance.choice(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]))
            assert miscounted(connection) == []

    # Two serializable transactions could fail each other, over these tables as over any.
    # It goes on until some action has met a run in flight, which is a matter of timing.
    seed = SEED
    with ThreadPoolExecutor(2) as pool:
        while "cancelled" not in attempts(db, id, "status"):
            list(pool.map(act, [seed, -seed - 1], ["REPEATABLE READ", "SERIALIZABLE"]))
            seed += 1
    call(db, "retry", id)
    call(db, "resume", id)
    assert (finish(db, id), miscounted(db)) == ("success", [])
    await_quiet(db)
    succeeded = [ids.index(run) + 1 for run, word in attempts(db, id, "run_id, status")
                 if word == "success"]
    assert sorted(done(db)) == succeeded
    assert set(attempts(db, id, "status")) == {"success", "cancelled"}
