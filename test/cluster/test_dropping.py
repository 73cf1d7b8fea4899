"""Dropping, renaming and copying databases, and dropping the extension, with work about."""

import pytest

from fault_support import (
    OURS, assert_finishes_once, create, days_loaded, errors, held_workers, hold_fifth,
    open_gate, outcome, prepared, refusal, scheduler_pid, status, wait_until_idle,
)
from tools.client import wait_until

pytestmark = pytest.mark.usefixtures("slowest")


@pytest.fixture
def db(db):
    return prepared(db)


def test_another_database_can_be_dropped_while_a_run_sleeps(db):
    id = hold_fifth(db)
    other = db.server.create_database()
    db.run(f"DROP DATABASE {other.name}")
    assert_finishes_once(db, id)
    assert errors(db, id) == []


@pytest.mark.parametrize("preloaded", ["", "backfill"])
def test_an_idle_database_can_be_renamed_copied_and_dropped(make_server, preloaded):
    server = make_server(shared_preload_libraries=preloaded)
    db = prepared(server.create_database())
    create(db, paused=True)
    assert_finishes_once(db, create(db))
    db.close()
    server.execute(f"ALTER DATABASE {db.name} RENAME TO renamed")
    server.execute("CREATE DATABASE copied TEMPLATE renamed")
    server.execute("DROP DATABASE renamed")
    assert status(server.database("copied"), 2) == "success"
    assert "exit code 1" not in server.log()


def test_a_database_with_a_run_is_in_use_until_it_is_cancelled(db):
    id = hold_fifth(db)
    db.run("SELECT backfill_cancel(%s)", id)
    db.close()
    db.server.execute(f"DROP DATABASE {db.name}")
    assert db.server.value(f"SELECT count(*) {OURS} AND datname = %s", db.name) == 0


def test_a_forced_drop_leaves_no_process_restarting_and_frees_every_slot(make_server):
    server = make_server(log_min_messages="debug1", backfill__max_workers=1)
    doomed, survivor = (prepared(server.create_database()) for _ in range(2))
    hold_fifth(doomed)
    offset = server.log_size()
    server.execute(f"DROP DATABASE {doomed.name} WITH (FORCE)")
    server.wait_for_log('unregistering background worker "backfill scheduler"', offset)
    assert_finishes_once(survivor, create(survivor))
    wait_until(lambda: server.value(f"SELECT count(*) = 0 {OURS}"))


def test_dropping_the_extension_rolls_back_the_run_and_ends_our_processes(db):
    id = hold_fifth(db)
    offset = db.server.log_size()
    db.run("DROP EXTENSION backfill")
    wait_until_idle(db)
    assert days_loaded(db, id) == [1, 2, 3, 4]
    assert db.value("SELECT to_regnamespace('backfill_catalog')") is None
    assert "exit code 1" not in db.server.log(offset)


def test_a_drop_that_is_rolled_back_harms_nothing(db):
    id = hold_fifth(db)
    with db.connect() as dropper, dropper.transaction(force_rollback=True):
        dropper.run("DROP EXTENSION backfill")
        open_gate(db)
        held_workers(db, 0)
    assert_finishes_once(db, id)


def test_the_extension_can_be_dropped_under_busy_workers(db):
    for _ in range(3):
        db.run("SELECT backfill_create('SELECT :hour', '2024-01-01', '2024-12-31', '1 hour')")
        db.wait_until("SELECT success_runs > 0 FROM backfill_status")
        db.run("DROP EXTENSION backfill")
        db.run("CREATE EXTENSION backfill")
    assert_finishes_once(db, create(db))


@pytest.mark.parametrize("scheduler_survives", [True, False])
def test_an_old_worker_is_not_taken_for_one_of_a_recreated_extension(db, scheduler_survives):
    db.run("INSERT INTO gate VALUES (1)")
    old = create(db)
    held_workers(db)
    if not scheduler_survives:
        db.run("SELECT pg_terminate_backend(%s, 60000)", scheduler_pid(db))
    with db.connection.transaction():
        db.run("DROP EXTENSION backfill; CREATE EXTENSION backfill")
        new = create(db, "INSERT INTO loaded VALUES (0, :day)", days=3)
    assert new == old
    assert outcome(db, new) == "success"
    wait_until_idle(db)
    assert db.rows("SELECT backfill_id, day FROM loaded ORDER BY day") == [(0, 1), (0, 2), (0, 3)]


def test_a_database_that_refuses_connections_fails_the_backfill_with_the_reason(db):
    id = hold_fifth(db)
    db.server.execute(f"ALTER DATABASE {db.name} ALLOW_CONNECTIONS false")
    db.run("SELECT pg_terminate_backend(%s)", *held_workers(db))
    assert outcome(db, id) == "failed"
    assert "accepting connections" in refusal(db, "CALL backfill_wait(1)").diag.message_primary
    db.server.execute(f"ALTER DATABASE {db.name} ALLOW_CONNECTIONS true")
    db.run("SELECT backfill_retry(%s)", id)
    assert_finishes_once(db, id)
