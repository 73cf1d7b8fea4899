"""Pause, resume, cancel, retry, mark and alter, on backfills that are really running."""

import pytest

from control_support import (
    STEP, Gate, attempts, await_quiet, await_reason, await_status, break_days, create, done,
    miscounted, most_at_once, run_of, runs, status, workers,
)
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")

SWALLOWS_CANCELS = """
    DO $$ BEGIN
        LOOP
            BEGIN
                PERFORM step('2025-01-01');
            EXCEPTION WHEN query_canceled THEN
            END;
        END LOOP;
    END $$"""


def test_pause_lets_running_runs_finish_and_resume_carries_on(db):
    gate = Gate(db, [1, 2])
    id = create(db, 6, parallelism=2)
    gate.await_runs(2)
    assert call(db, "pause", id) == 4
    assert (status(db, id), status(db, id, "running_runs")) == ("paused", 2)

    gate.open()
    await_quiet(db)
    assert runs(db, id) == ["success"] * 2 + ["queued"] * 4
    assert runs(db, id, "waiting_on") == [None] * 2 + [f"backfill_resume({id})"] * 4

    assert call(db, "resume", id) == 4
    assert finish(db, id) == "success"
    assert sorted(done(db)) == [1, 2, 3, 4, 5, 6]


def test_a_paused_backfill_whose_last_runs_finish_has_succeeded(db):
    gate = Gate(db, [1])
    id = create(db, 1)
    gate.await_runs(1)
    call(db, "pause", id)
    gate.open()
    assert finish(db, id) == "success"


def test_a_backfill_created_paused_waits_while_others_run(db):
    paused = create(db, 3, paused=True)
    finish(db, create(db, 1))
    await_quiet(db)
    assert (status(db, paused), done(db)) == ("paused", [1])
    call(db, "resume", paused)
    assert finish(db, paused) == "success"


def test_cancel_stops_a_hundred_sleeping_runs(db):
    id = create(db, 100, STEP + "; SELECT pg_sleep(600)", parallelism=2)
    db.wait_until("SELECT count(*) = 2 FROM pg_stat_activity"
                  " WHERE wait_event = 'PgSleep' AND datname = current_database()")
    assert call(db, "cancel", id) == 100
    assert status(db, id) == "cancelled"

    await_quiet(db)
    assert runs(db, id) == ["cancelled"] * 100
    assert attempts(db, id, "status") == ["cancelled"] * 2
    assert (done(db), db.value("SELECT last_value FROM done_n_seq")) == ([], 2)


def test_cancel_of_one_run_spares_the_others(db):
    gate = Gate(db, [1, 2, 3])
    id = create(db, 4, parallelism=2)
    gate.await_runs(2)
    assert call(db, "cancel", id, run_of(db, id, 4)) == 1
    assert call(db, "cancel", id, run_of(db, id, 1)) == 1
    db.wait_until(lambda: gate.await_runs(2) == [2, 3])

    gate.open()
    assert finish(db, id) == "cancelled"
    assert runs(db, id) == ["cancelled", "success", "success", "cancelled"]
    assert call(db, "retry", id) == 2
    assert finish(db, id) == "success"
    assert (sorted(done(db)), runs(db, id, "attempts")) == ([1, 2, 3, 4], [2, 1, 1, 1])


def test_cancel_stops_sql_that_catches_it(db):
    gate = Gate(db, [1])
    id = create(db, 1, SWALLOWS_CANCELS)
    gate.await_runs(1)
    call(db, "cancel", id)
    await_quiet(db)
    assert (attempts(db, id, "status"), done(db)) == (["cancelled"], [])


def test_cancel_stops_sql_that_never_waits(db):
    id = create(db, 1, "SELECT count(*) FROM (SELECT generate_series(1, 1e15), :date) endless")
    await_status(db, id, "running_runs = 1")
    call(db, "cancel", id)
    await_quiet(db)
    assert attempts(db, id, "status") == ["cancelled"]


def test_a_run_that_cancels_itself_fails_instead_of_hanging(db):
    id = create(db, 1, STEP + "; SELECT backfill_cancel(:backfill_id)")
    assert finish(db, id) == "failed"
    assert (runs(db, id, "sqlstate"), done(db)) == (["55000"], [])


def test_a_run_can_pause_its_own_backfill(db):
    id = create(db, 3, STEP + "; SELECT backfill_pause(:backfill_id)", parallelism=1)
    await_status(db, id, "status = 'paused'")
    await_quiet(db)
    assert runs(db, id) == ["success", "queued", "queued"]


@pytest.mark.parametrize("mark, code", [("success", None), ("failed", "BF022")])
def test_mark_rolls_back_running_runs_and_executes_no_more(db, mark, code):
    gate = Gate(db, [1, 2])
    id = create(db, 5, parallelism=2)
    gate.await_runs(2)
    assert call(db, "mark", id, mark) == 5
    await_quiet(db)
    assert (status(db, id), runs(db, id), done(db)) == (mark, [mark] * 5, [])
    assert runs(db, id, "sqlstate") == [code] * 5
    assert db.column("SELECT DISTINCT status FROM backfill_asset_runs") == [mark]


def test_marking_the_failure_lets_a_halted_backfill_go_on(db):
    break_days(db, 2)
    id = create(db, 4, parallelism=1, max_failures=1)
    assert finish(db, id) == "failed"
    assert call(db, "mark", id, "success", run_of(db, id, 2)) == 1
    assert finish(db, id) == "success"
    assert (done(db), runs(db, id, "error")) == ([1, 3, 4], [None] * 4)


def test_a_pause_outlasts_max_failures(db):
    id = create(db, 3, max_failures=1, paused=True)
    call(db, "mark", id, "failed", run_of(db, id, 1))
    call(db, "mark", id, "success", run_of(db, id, 1))
    await_quiet(db)
    assert (status(db, id), done(db)) == ("paused", [])


def test_retry_says_when_its_runs_cannot_start(db):
    id = create(db, 3, max_failures=1, paused=True)
    call(db, "mark", id, "failed")
    db.notices.clear()
    assert call(db, "retry", id, run_of(db, id, 1)) == 1
    assert db.notices == [f"NOTICE: backfill {id} is still stopped by max_failures"]
    assert status(db, id, "waiting_on") == f"backfill_retry({id}): it has reached max_failures"


def test_a_success_runs_again_only_when_it_is_named_or_marked_failed(db):
    id = create(db, 3, "INSERT INTO done (day) VALUES (:date - date '2024-12-31')", parallelism=1)
    finish(db, id)
    assert call(db, "retry", id) == 0
    assert call(db, "retry", id, run_of(db, id, 2)) == 1
    finish(db, id)
    call(db, "mark", id, "failed", run_of(db, id, 3))
    assert call(db, "retry", id) == 1
    assert finish(db, id) == "success"
    assert (done(db), runs(db, id, "attempts")) == ([1, 2, 3, 2, 3], [1, 2, 2])
    assert (status(db, id, "rows_inserted"), miscounted(db)) == (3, [])


def test_alter_changes_parallelism_both_ways(db):
    gate = Gate(db, range(1, 9))
    id = create(db, 8, parallelism=1)
    gate.await_runs(1)
    call(db, "alter", id, parallelism=3)
    assert gate.await_runs(3) == [1, 2, 3]

    call(db, "alter", id, parallelism=1)
    lowered_at = db.value("SELECT clock_timestamp()")
    gate.let_through(1, 2, 3)
    db.wait_until(lambda: workers(db) == {id: 1})
    gate.open()
    assert finish(db, id) == "success"
    assert most_at_once(db, lowered_at) == 1


def test_mended_sql_is_used_by_the_retry(db):
    id = create(db, 3, "INSERT INTO done (day) SELECT :day / (SELECT :by)", params='{"by": 0}')
    assert finish(db, id) == "failed"
    call(db, "alter", id, params='{"by": 1}', checks=["SELECT :day < 3"])
    assert status(db, id) == "failed"
    call(db, "retry", id)
    assert (finish(db, id), runs(db, id, "sqlstate")) == ("failed", [None, None, "23514"])

    call(db, "alter", id, work="INSERT INTO done (day) VALUES (:day * 10)", checks=[])
    call(db, "retry", id)
    assert (finish(db, id), sorted(done(db))) == ("success", [1, 2, 30])


def test_mending_a_running_backfill_changes_the_runs_that_start_later(db):
    gate = Gate(db, [2])
    id = create(db, 4, parallelism=1)
    gate.await_runs(1)
    call(db, "alter", id, work="SELECT step(:date + 100)")
    gate.open()
    assert (finish(db, id), done(db)) == ("success", [1, 2, 103, 104])


def test_mending_reaches_a_run_that_waits_for_its_retry(db):
    break_days(db, 1)
    id = create(db, 1, retries=1, retry_delay="1 hour")
    await_reason(db, id, "retry 1 of 1")
    call(db, "alter", id, work="SELECT step(:date + 100)", retry_delay="0")
    assert (finish(db, id), done(db)) == ("success", [101])


def test_delete_right_after_cancel_still_stops_the_workers(db):
    gate = Gate(db, [1, 2])
    id = create(db, 5, parallelism=2)
    gate.await_runs(2)
    assert db.row("SELECT backfill_cancel(%s), backfill_delete(%s)", id, id) == (5, 5)
    await_quiet(db)
    assert (done(db), db.value("SELECT count(*) FROM backfill_catalog.tally")) == ([], 0)
