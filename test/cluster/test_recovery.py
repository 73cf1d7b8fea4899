"""Each run happens once through terminations, crashes, restarts and failovers."""

import psycopg
import pytest

from fault_support import (
    LOAD, OURS, TEN_DAYS, add_role, assert_finishes_once, create, days_loaded, errors,
    held_workers, hold_fifth, open_gate, outcome, prepared, refusal, scheduler_pid, status,
    wait_until_idle,
)
from tools.client import wait_until

pytestmark = pytest.mark.usefixtures("slow")

PRELOADED = {"shared_preload_libraries": "backfill"}
LOST = "BF020"


@pytest.fixture
def db(db):
    return prepared(db)


def test_a_terminated_worker_costs_its_run_no_retry(db):
    id = hold_fifth(db)
    db.run("SELECT pg_terminate_backend(%s, 60000)", *held_workers(db))
    assert_finishes_once(db, id)
    assert errors(db, id) == [LOST]


def test_a_cancelled_statement_is_an_error_like_any_other(db):
    id = hold_fifth(db)
    db.run("SELECT pg_cancel_backend(%s)", *held_workers(db))
    assert outcome(db, id) == "failed"
    assert (len(days_loaded(db, id)), errors(db, id)) == (9, ["57014"])


@pytest.mark.parametrize("signal", ["pg_terminate_backend", "pg_cancel_backend"])
def test_runs_do_not_notice_the_loss_of_their_scheduler(db, signal):
    id = hold_fifth(db)
    workers = held_workers(db)
    db.run(f"SELECT {signal}(%s)", scheduler_pid(db))
    assert status(db, id) == "running"
    assert held_workers(db) == workers
    assert_finishes_once(db, id)
    assert errors(db, id) == []


def test_a_worker_lost_while_there_is_no_scheduler_is_found_by_the_next(db):
    id = hold_fifth(db)
    for pid in scheduler_pid(db), *held_workers(db):
        db.run("SELECT pg_terminate_backend(%s, 60000)", pid)
    assert_finishes_once(db, id)
    assert errors(db, id) == [LOST]


def test_a_scheduler_that_is_terminated_as_it_connects_keeps_coming_back(db):
    id = hold_fifth(db)
    connecting = "SELECT pid FROM pg_locks WHERE NOT granted AND database = 0"
    with db.server.connect() as blocker, blocker.transaction(force_rollback=True):
        blocker.run("LOCK pg_db_role_setting")  # which every new connection reads
        db.run("SELECT pg_terminate_backend(%s, 60000)", scheduler_pid(db))
        for _ in range(2):
            db.run("SELECT pg_terminate_backend(%s, 60000)", db.wait_until(connecting))
    assert_finishes_once(db, id)


@pytest.mark.parametrize("settings", [{}, PRELOADED], ids=["plain", "preloaded"])
def test_work_resumes_unaided_after_a_backend_crashes(make_server, settings):
    server = make_server(**settings)
    db = prepared(server.create_database())
    id = hold_fifth(db)
    server.crash()
    assert_finishes_once(db, id)
    assert errors(db, id) == [LOST]


def test_a_termination_that_is_noticed_late_is_not_taken_for_a_timeout(db):
    id = hold_fifth(db)
    with db.connect() as controller, controller.transaction():
        controller.run("SELECT backfill_alter(%s, timeout => '1 hour')", id)
        db.run("SELECT pg_terminate_backend(%s, 60000)", held_workers(db)[0])
        # As if the hour ran out only now, while this transaction holds up the recovery.
        controller.run("UPDATE backfill_catalog.run SET attempt_started_at = clock_timestamp()")
        controller.run("SELECT backfill_alter(%s, timeout => '1 microsecond')", id)
        controller.run("SELECT backfill_pause(%s)", id)
    db.wait_until(lambda: errors(db, id))
    assert errors(db, id) == [LOST]


def test_a_crash_is_not_taken_for_a_timeout(make_server):
    server = make_server()
    db = prepared(server.create_database())
    id = hold_fifth(db)
    # As if crash recovery had taken two hours.
    db.run("SELECT backfill_alter(%s, timeout => '1 hour')", id)
    db.run("UPDATE backfill_catalog.run SET attempt_started_at = now() - interval '2 hours'")
    server.crash()
    assert_finishes_once(db, id)


@pytest.mark.parametrize("mode", ["immediate", "fast"])
def test_with_preloading_every_database_resumes_after_a_restart(make_server, mode):
    server = make_server(**PRELOADED)
    databases = [prepared(server.create_database()) for _ in range(3)]
    ids = [hold_fifth(db) for db in databases]
    server.restart(mode)
    for db, id in zip(databases, ids):
        assert status(db, id) == "running"
        assert_finishes_once(db, id)
        assert errors(db, id) == []
    wait_until(lambda: server.value(f"SELECT count(*) = 0 {OURS}"))


@pytest.mark.parametrize("remedy", ["backfill_resume(1)", "backfill_tick()"])
def test_without_preloading_work_is_unknown_after_a_restart_until_revived(make_server, remedy):
    server = make_server()
    db = prepared(server.create_database())
    id = hold_fifth(db)
    server.restart("immediate")
    open_gate(db)
    assert status(db, id) == "unknown"
    assert remedy in db.value("SELECT waiting_on FROM backfill_status")
    assert db.value("SELECT waiting_code FROM backfill_status") == "restarted"
    assert refusal(db, "CALL backfill_wait(1)").sqlstate == "BF004"
    assert days_loaded(db, id) == [1, 2, 3, 4]

    db.run(f"SELECT {remedy}")
    assert_finishes_once(db, id)
    assert errors(db, id) == []
    wait_until_idle(db)


def test_shutdowns_count_for_nothing_however_many(make_server):
    server = make_server(**PRELOADED)
    db = prepared(server.create_database())
    id = hold_fifth(db)
    for mode in ["fast", "immediate", "smart"] * 2:
        db.close()
        server.restart(mode)
        held_workers(db)
    assert_finishes_once(db, id)
    assert db.column("SELECT DISTINCT attempts FROM backfill_runs") == [1]


def test_a_paused_backfill_stays_paused_and_loses_its_claims_in_a_restart(make_server):
    server = make_server(**PRELOADED)
    db = prepared(server.create_database())
    id = hold_fifth(db)
    db.run("SELECT backfill_pause(%s)", id)
    server.restart("immediate")
    db.wait_until("SELECT running_runs = 0 FROM backfill_status")
    wait_until_idle(db)
    assert status(db, id) == "paused"
    db.run("SELECT backfill_resume(%s)", id)
    assert_finishes_once(db, id)


@pytest.mark.parametrize("settings", [{}, PRELOADED], ids=["plain", "preloaded"])
def test_a_promoted_standby_finishes_the_work(make_server, settings):
    primary = make_server(**settings)
    db = prepared(primary.create_database())
    standby = primary.standby()
    id = hold_fifth(db)
    standby.catch_up(primary)
    copy = standby.database(db.name)
    assert copy.row("SELECT status, success_runs FROM backfill_status") == ("running", 4)
    assert copy.value("SELECT backfill_tick()") == 0
    assert refusal(copy, "SELECT backfill_resume(1)").sqlstate == "25006"
    assert copy.value(f"SELECT count(*) {OURS}") == 0

    primary.stop("immediate")
    standby.promote()
    if not settings:
        assert status(copy, id) == "unknown"
        copy.run("SELECT backfill_resume(%s)", id)
    assert_finishes_once(copy, id)
    assert errors(copy, id) == []


def test_a_missing_synchronous_standby_does_not_hold_up_a_fast_shutdown(make_server):
    server = make_server(**PRELOADED)
    db = prepared(server.create_database())
    server.reload(synchronous_standby_names="absent")
    db.run("SET synchronous_commit = local")
    id = create(db, parallelism=4)
    db.wait_until(f"SELECT count(*) > 0 {OURS} AND wait_event = 'SyncRep'")
    server.stop("fast")
    server.start(synchronous_standby_names=None)
    assert_finishes_once(db, id)
    assert errors(db, id) == []


@pytest.mark.parametrize("asked_by", ["role", "statement"])
def test_a_run_waits_for_the_standby_if_its_owner_would(make_server, asked_by):
    server = make_server(synchronous_commit="local", synchronous_standby_names="standby")
    db = prepared(server.create_database())
    add_role(db, "careful")
    work = "SET LOCAL synchronous_commit = on; " + LOAD
    if asked_by == "role":
        db.run("ALTER ROLE careful SET synchronous_commit = on")
        work = LOAD
    standby = server.standby()

    db.run("INSERT INTO gate VALUES (9)")
    id = create(db.connect(user="careful"), work)
    held_workers(db)
    standby.stop()
    open_gate(db)
    waiting = f"SELECT pid {OURS} AND wait_event = 'SyncRep'"

    # A worker waits now and then in any case, so what counts is the commit right after a wait.
    db.run("SELECT pg_cancel_backend(%s)", db.wait_until(waiting))
    db.wait_until(lambda: len(days_loaded(db, id)) > 8)
    db.wait_until(lambda: db.rows(waiting) or status(db, id) == "success")
    assert (status(db, id), days_loaded(db, id)) == ("running", TEN_DAYS[:9])

    standby.start()
    assert outcome(db, id) == "success"
    server.stop("immediate")
    standby.promote()
    assert days_loaded(standby.database(db.name), id) == TEN_DAYS


def test_a_raised_synchronous_commit_ends_with_its_run(make_server):
    server = make_server(synchronous_commit="local", synchronous_standby_names="standby")
    db = server.create_database()
    server.standby()
    db.run("CREATE TABLE seen (day int, level text)")
    id = create(db, """SELECT set_config('synchronous_commit', 'on', true) WHERE :day = 1;
                       INSERT INTO seen VALUES (:day, current_setting('synchronous_commit'))""", 3)
    assert outcome(db, id) == "success"
    assert db.column("SELECT level FROM seen ORDER BY day") == ["on", "local", "local"]


def test_a_statement_that_keeps_terminating_its_worker_fails_alone(db):
    work = f"{LOAD}; SELECT pg_terminate_backend(pg_backend_pid()) WHERE :day = 5"
    id = create(db, work, parallelism=4)
    assert outcome(db, id) == "failed"
    assert days_loaded(db, id) == [day for day in TEN_DAYS if day != 5]
    assert errors(db, id) == [LOST] * 6


def through_crashes(db, sql):
    def ask():
        try:
            return db.value(sql)
        except psycopg.OperationalError:
            return False

    wait_until(ask, what=sql)


def test_a_statement_that_keeps_crashing_the_server_fails_and_spares_its_neighbours(make_server):
    # Even so, the claim must reach the disk, or no crash would ever be counted.
    server = make_server(synchronous_commit="off")
    db, other = (prepared(server.create_database()) for _ in range(2))
    db.run("""
        CREATE FUNCTION crash() RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            EXECUTE format('COPY (SELECT WHERE false) TO PROGRAM ''kill -9 %s''', pg_backend_pid());
        END $$""")
    far = hold_fifth(other)
    near = create(db, f"{LOAD}; SELECT pg_sleep(0.3) WHERE :day = 4; SELECT crash() WHERE :day = 5",
                  parallelism=2)

    # The held run would be in flight at every crash, unless the culprit had to take turns with it.
    through_crashes(db, "SELECT status = 'failed' OR waiting_on ~ 'crashes' FROM backfill_status")
    through_crashes(other, "WITH opened AS (DELETE FROM gate) SELECT true")
    for each in db, other:
        through_crashes(each, "SELECT finished_at IS NOT NULL FROM backfill_status")
    assert days_loaded(db, near) == [day for day in TEN_DAYS if day != 5]
    assert db.rows(
        "SELECT extract(day FROM interval_start), error FROM backfill_runs WHERE status = 'failed'"
    ) == [(5, "the worker was lost: the server crashed")]
    assert_finishes_once(other, far)
