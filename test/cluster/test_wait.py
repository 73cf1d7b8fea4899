"""backfill_wait: its outcomes, its progress bar, and where it refuses to wait."""

import re
import threading
import time

import psycopg
import pytest
from pipeline_support import call, make_role
from report_scenes import create_split, finish, play_by_value, stop_by_key

pytestmark = pytest.mark.usefixtures("slow")

GATED = "SELECT pg_advisory_xact_lock_shared(1), :date"
CREATE = "SELECT backfill_create(%s, '2025-03-08', '2025-03-16')"


@pytest.fixture
def gate(db):
    """Runs of GATED cannot finish until this connection closes."""
    with db.connect() as connection:
        connection.run("SELECT pg_advisory_lock(1)")
        yield connection


class Waiter(threading.Thread):
    def __init__(self, connection):
        super().__init__()
        self.connection = connection
        self.pid = connection.info.backend_pid
        self.outcome = None
        self.start()

    def run(self):
        try:
            self.connection.run("CALL backfill_wait(1)")
            self.outcome = "returned"
        except psycopg.Error as error:
            self.outcome = error.sqlstate

    def is_napping(self, db):
        event = db.value("SELECT wait_event FROM pg_stat_activity WHERE pid = %s", self.pid)
        return event == "Extension"

    def result(self):
        self.join()
        return self.outcome


def refusal(connection, sql, *params):
    with pytest.raises(psycopg.Error) as raised:
        connection.run(sql, *params)
    return raised.value


def test_a_failure_is_raised_with_the_first_failed_run(db):
    db.run(CREATE, "SELECT 1 / (:day / 10 - 1)")
    error = refusal(db, "CALL backfill_wait(1)")
    assert error.sqlstate == "BF001"
    assert error.diag.message_primary == (
        "backfill 1 failed: run 3 (2025-03-10 00:00:00): division by zero (SQLSTATE 22012)"
    )
    assert error.diag.message_detail == "7 of 9 runs failed."


@pytest.mark.parametrize("action, sqlstate", [("cancel", "BF002"), ("pause", "BF003")])
def test_stopping_the_backfill_ends_the_wait(db, gate, action, sqlstate):
    db.run(CREATE, GATED)
    with db.connect() as connection:
        waiter = Waiter(connection)
        db.wait_until(lambda: waiter.is_napping(db))
        db.run(f"SELECT backfill_{action}(1)")
        assert waiter.result() == sqlstate


def test_an_unknown_backfill_names_the_remedy(make_server):
    server = make_server()
    db = server.create_database()
    db.run(CREATE, "SELECT pg_sleep(600), :date")
    server.restart()
    error = refusal(db, "CALL backfill_wait(1)")
    assert error.sqlstate == "BF004"
    assert "backfill_resume(1)" in error.diag.message_hint


@pytest.mark.parametrize(
    "arguments, sqlstate",
    [("7", "42704"), ("NULL", "22004"), ("7, '-1 s'", "22023"), ("", "22004"),
     ("idempotency_key => 'k'", "42704"), ("7, idempotency_key => 'k'", "22023")],
)
def test_bad_arguments_are_refused(db, arguments, sqlstate):
    assert refusal(db, f"CALL backfill_wait({arguments})").sqlstate == sqlstate


def test_it_commits_first_so_its_timeout_leaves_the_backfill_running(db, gate):
    call = "CALL backfill_wait(backfill_create(%s, '2025-03-08', '2025-03-16'), '50 ms')"
    assert refusal(db, call, GATED).sqlstate == "BF005"
    gate.close()
    db.wait_until("SELECT status = 'success' FROM backfill_status")


def test_it_holds_no_snapshot_and_an_interrupt_leaves_the_backfill_running(db, gate):
    db.run(CREATE, GATED)
    with db.connect() as connection:
        waiter = Waiter(connection)
        db.wait_until(
            "SELECT wait_event = 'Extension' AND backend_xmin IS NULL FROM pg_stat_activity "
            "WHERE pid = %s",
            waiter.pid,
        )
        connection.cancel()
        assert waiter.result() == "57014"
    gate.close()
    db.wait_until("SELECT status = 'success' FROM backfill_status")


def test_progress_is_a_bar_with_counts_at_most_once_a_second(db):
    db.run("SELECT backfill_create('SELECT pg_sleep(0.1), :date', '2025-03-01', '2025-03-25', "
           "parallelism => 1)")
    db.notices.clear()
    start = time.monotonic()
    db.run("CALL backfill_wait(1)")
    assert 1 <= len(db.notices) <= time.monotonic() - start + 1
    bar = r"NOTICE: backfill 1 \[[#-]{20}\] \d+% \d+/25 done"
    assert all(re.match(bar, notice) for notice in db.notices)
    assert re.search(r", [1-9]\d* s left$", db.notices[0])


def test_progress_by_key_goes_by_rows_and_names_no_key(db):
    stop_by_key(db)
    db.notices.clear()
    error = refusal(db, "CALL backfill_wait(1)")
    assert error.diag.message_primary == (
        "backfill 1 failed: run 3: division by zero (SQLSTATE 22012)")
    assert db.notices[0].startswith(
        "NOTICE: backfill 1 [######--------------] 30% of about 100 rows, 3 runs done, 1 failed")

    db.run("UPDATE orders SET sound = 1; SELECT backfill_alter(1, hold_while => 'SELECT true');"
           "SELECT backfill_retry(1)")
    error = refusal(db, "CALL backfill_wait(1, '0')")
    assert re.fullmatch(r"It is still \w+, and about 20% done\.", error.diag.message_detail)
    db.run("SELECT backfill_alter(1, hold_while => 'SELECT false')")
    db.wait_until("SELECT status = 'success' FROM backfill_status")
    db.run("CALL backfill_wait(1)")
    assert db.notices[-1] == "NOTICE: backfill 1 [####################] 100% 10/10 done"


def test_a_failure_names_on_success_but_no_value(db):
    play_by_value(db, ["acme", "globex"], ["globex"], on_success="SELECT count(*) / 0 FROM served")
    assert "failed: run 2: division by zero" in str(refusal(db, "CALL backfill_wait(1)"))
    assert db.notices[-1].endswith("100% 2/2 done, 1 failed")
    db.run("SELECT backfill_mark(1, 'success')")
    assert "run 3 (on_success): division by zero" in str(refusal(db, "CALL backfill_wait(1)"))


def test_it_says_that_there_were_no_runs(db):
    db.run("CREATE TABLE nothing (id int PRIMARY KEY)")
    for work, options in [("DELETE FROM nothing", {"over": "nothing"}),
                          ("SELECT :id", {"for_each": "TABLE nothing"}),
                          ("SELECT :date", {"allow": "{empty}"})]:
        id = finish(db, create_split(db, work, **options))
        db.run("CALL backfill_wait(%s)", id)
        assert db.notices[-1] == f"NOTICE: backfill {id} [####################] 100%, no runs"


def test_it_waits_inside_a_transaction_block_that_has_only_read(db, gate):
    db.run(CREATE, GATED)
    with db.connect() as connection, connection.transaction():
        connection.run("SELECT count(*) FROM backfill_runs")
        waiter = Waiter(connection)
        db.wait_until(lambda: waiter.is_napping(db))
        gate.close()
        assert waiter.result() == "returned"


@pytest.mark.parametrize(
    "first, reason",
    [
        ("CREATE TABLE written ()", "has written"),
        ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "keeps one snapshot"),
        ("SELECT pg_advisory_xact_lock(1)", "holds a lock that a run needs"),
    ],
)
def test_it_says_why_a_transaction_block_cannot_wait(db, first, reason):
    with db.connect() as connection:
        connection.run("BEGIN")
        connection.run(first)
        db.run(CREATE, f"{GATED}, pg_sleep(600)")
        error = refusal(connection, "CALL backfill_wait(1)")
    assert error.sqlstate == "25001"
    assert error.diag.message_primary.endswith(reason)


def test_second_in_a_string_it_gives_advice_that_works(db, gate):
    create = f"SELECT backfill_create('{GATED}', '2025-03-08', '2025-03-16')"
    error = refusal(db, f"{create}; CALL backfill_wait(1)")
    assert error.sqlstate == "25001" and "in one string" in error.diag.message_detail
    assert error.diag.message_hint == "Commit first, and then send the CALL on its own."
    gate.close()
    db.run("CALL backfill_wait(%s)", db.value(create))


def test_a_key_is_the_callers_own_or_else_the_only_one_that_it_can_see(db):
    def found_by(connection, key="k"):
        error = refusal(connection, "CALL backfill_wait(idempotency_key => %s)", key)
        return error.diag.message_primary if error.sqlstate == "BF003" else error.sqlstate

    def create(connection, key):
        return call(connection, "create", "SELECT :date", "2025-03-08", "2025-03-08",
                    idempotency_key=key, paused=True)

    ann, bob, eve = (make_role(db, name) for name in ("ann", "bob", "eve"))
    monitor = make_role(db, "monitor", "IN ROLE pg_monitor")
    deputy = make_role(db, "deputy", "IN ROLE pg_monitor, bob")
    assert [create(ann, "k"), create(bob, "k"), create(ann, "only")] == [1, 2, 3]
    assert [found_by(each) for each in (ann, bob, deputy, monitor, db, eve)] == [
        "backfill 1 is paused", "backfill 2 is paused", "backfill 2 is paused", "21000", "21000",
        "42704"]
    assert [found_by(each, "only") for each in (monitor, bob)] == ["backfill 3 is paused", "42704"]
    assert create(deputy, "k") == 4 and found_by(deputy) == "backfill 4 is paused"

    db.run("SELECT backfill_resume(3)")
    db.run("CALL backfill_wait(idempotency_key => 'only', timeout => '1 min')")
    assert db.value("SELECT status FROM backfill_status WHERE backfill_id = 3") == "success"


def test_it_works_in_a_do_block(db):
    db.run("""
        DO $$ BEGIN
            CALL backfill_wait(backfill_create('SELECT :date', '2025-03-08', '2025-03-16'));
            ASSERT (SELECT status FROM backfill_status) = 'success';
        END $$
    """)
    assert db.value("SELECT success_runs FROM backfill_status") == 9
