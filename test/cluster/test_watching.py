"""What the views, NOTIFY and pg_stat_activity show while a backfill runs."""

import json
from datetime import timedelta

import pytest

from control_support import (
    STEP, Gate, attempts, await_quiet, await_status, break_days, create, miscounted, run_of, runs,
    status,
)
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")

ROUNDING = timedelta(seconds=0.05)


def test_a_backfill_is_never_finished_before_its_runs(db):
    id = call(db, "create", "SELECT :date", "2022-01-01", "2024-12-31")
    word = None
    while word != "success":
        word, unfinished, counted = db.row("""
            SELECT status, (SELECT count(*) FROM backfill_runs WHERE status <> 'success'),
                   queued_runs + running_runs
            FROM backfill_status""")
        assert word in ("queued", "running", "success")
        assert unfinished == counted
        assert miscounted(db) == []
    assert (unfinished, runs(db, id, "attempts")) == (0, [1] * 1096)
    await_quiet(db)


def test_the_views_in_mid_flight(db):
    break_days(db, 2)
    gate = Gate(db, [3])
    id = create(db, 5, parallelism=1)
    gate.await_runs(1)

    assert db.row("""
        SELECT status, waiting_on, total_runs, queued_runs, running_runs, success_runs, failed_runs,
               percent_done, eta >= now() + time_left, started_at >= created_at,
               finished_at
        FROM backfill_status""") == ("running", None, 5, 2, 1, 1, 1, 40, True, True, None)
    assert db.rows("SELECT status, runs, percent FROM backfill_summary ORDER BY 1") == [
        ("failed", 1, 20), ("queued", 2, 40), ("running", 1, 20), ("success", 1, 20)]
    assert db.rows("""
        SELECT status, waiting_on, attempts, duration >= '0', finished_at IS NOT NULL, sqlstate
        FROM backfill_runs ORDER BY run_id LIMIT 4""") == [
        ("success", None, 1, True, True, None),
        ("failed", None, 1, True, True, "22012"),
        ("running", None, 1, True, False, None),
        ("queued", "a free worker", 0, None, False, None)]
    assert attempts(db, id, "asset, attempt, status") == [
        ("main", 1, "success"), ("main", 1, "failed"), ("main", 1, "running")]
    assert db.column("SELECT status FROM backfill_asset_runs ORDER BY run_id") == runs(db, id)

    gate.open()
    finish(db, id)
    assert db.row("SELECT percent_done, eta FROM backfill_status") == (100, None)


def test_eta_follows_the_runs_that_were_executed(db):
    gate = Gate(db, [1, 2])
    id = create(db, 5, parallelism=1)
    gate.await_runs(1)
    assert status(db, id, "eta") is None
    call(db, "cancel", id, run_of(db, id, 5))
    assert status(db, id, "eta") is None

    since = db.value("SELECT clock_timestamp()")
    at_least = db.wait_until("SELECT clock_timestamp() - %s WHERE now() > %s + interval '0.3 s'",
                             since, since)
    gate.let_through(1)
    await_status(db, id, "success_runs = 1")
    left, at_most = db.row("SELECT time_left, eta - time_left - started_at FROM backfill_status")
    assert 3 * at_least - ROUNDING <= left <= 3 * at_most + ROUNDING

    call(db, "pause", id)
    assert status(db, id, "eta") is None


def test_pg_stat_activity_shows_the_backfill_the_interval_and_the_statement(db):
    gate = Gate(db, [1])
    id = create(db, 1)
    gate.await_runs(1)
    assert db.row("""
        SELECT backend_type, application_name, state, query
        FROM backfill_runs JOIN pg_stat_activity USING (pid)""") == (
        "backfill worker", f"backfill {id}", "active",
        f"/* backfill {id}, run {run_of(db, id, 1)}, "
        f"2025-01-01 00:00:00+00 to 2025-01-02 00:00:00+00, main */ {STEP}")
    assert db.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
                    " AND backend_type = 'backfill scheduler'") == 1


def test_notify_tells_of_the_creation_and_of_each_end(db):
    listener = db.connect()
    heard = []
    listener.add_notify_handler(lambda message: heard.append(json.loads(message.payload)))
    listener.run("LISTEN backfill")

    break_days(db, 2)
    with db.connection.transaction(force_rollback=True):
        create(db, 1)
    id = create(db, 3)
    finish(db, id)
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    listener.wait_until(lambda: listener.run("SELECT") and len(heard) >= 3)

    def message(event, word, **counts):
        return {"backfill_id": id, "event": event, "status": word, "total_runs": 3} | {
            f"{name}_runs": counts.get(name, 0)
            for name in ("queued", "running", "success", "failed", "cancelled")}

    assert heard == [message("created", "queued", queued=3),
                     message("finished", "failed", success=2, failed=1),
                     message("finished", "success", success=3)]
