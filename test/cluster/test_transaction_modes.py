"""Commands about a run's transaction work as on a client's connection, or are refused at once."""

import pytest

from fault_support import (
    LOAD, add_role, assert_finishes_once, create, days_loaded, errors, outcome, prepared, refusal,
)

DRY_RUN = "SELECT error FROM backfill_dry_run(%s, '2025-01-01', '2025-01-02')"
EXPLAIN = "SELECT backfill_explain(%s, '2025-01-01')"


@pytest.fixture
def db(db):
    return prepared(db)


@pytest.mark.parametrize("commands, level", [
    ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "repeatable read"),
    ("SET LOCAL work_mem = '8MB'; LOCK gate IN SHARE MODE; NOTIFY x; UNLISTEN *; "
     "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ WRITE, NOT DEFERRABLE", "serializable"),
    ("SET LOCAL transaction_isolation = 'serializable'", "serializable"),
    ("SET transaction_isolation = 'repeatable read'", "repeatable read"),
    ("SELECT 1; SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "read committed"),
], ids=["alone", "after others", "set local", "set", "late, to the same"])
def test_a_run_may_choose_its_isolation_level(db, commands, level):
    work = f"{commands}; {LOAD}"
    check = f"SELECT current_setting('transaction_isolation') = '{level}'"
    assert_finishes_once(db, create(db, work, parallelism=3, checks=[check]))
    assert db.column(DRY_RUN, work) == [None, None]
    assert "Insert on loaded" in "".join(db.column(EXPLAIN, work))


def test_a_run_may_be_read_only_and_deferrable(db):
    modes = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY, DEFERRABLE"
    check = "SELECT current_setting('transaction_deferrable')::boolean"
    reader = create(db, f"{modes}; SELECT count(*), :date FROM loaded", days=3, checks=[check])
    writer = create(db, f"{modes}; {LOAD}", days=1)
    assert (outcome(db, reader), outcome(db, writer)) == ("success", "failed")
    assert errors(db, writer) == ["25006"]
    assert "read-only" in db.column(DRY_RUN, f"{modes}; {LOAD}")[0]


def test_an_owner_who_defaults_to_read_only_may_begin_with_read_write(db):
    add_role(db, "alice")
    alice = db.connect("alice")
    db.run("ALTER ROLE alice SET default_transaction_read_only = on")
    assert_finishes_once(db, create(alice, f"SET TRANSACTION READ WRITE; {LOAD}"))


def test_a_leading_lock_comes_before_the_transactions_snapshot(db):
    add_role(db, "alice")
    db.run("ALTER ROLE alice SET default_transaction_isolation = 'repeatable read'")
    work = "LOCK gate IN SHARE MODE; INSERT INTO loaded SELECT :backfill_id, day FROM gate"
    id = create(db.connect("alice"), work, days=1, paused=True)
    writer = db.connect()
    with writer.transaction():
        writer.run("INSERT INTO gate VALUES (7)")
        db.run("SELECT backfill_resume(%s)", id)
        db.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE relation = 'gate'::regclass "
                      "AND NOT granted")
    assert (outcome(db, id), days_loaded(db, id), errors(db, id)) == ("success", [7], [])


@pytest.mark.parametrize("work, sqlstate", [
    ("LISTEN x", "0A000"),
    ("SET TRANSACTION SNAPSHOT '00000003-0000001B-1'", "0A000"),
    ("RESET transaction_isolation", "0A000"),
    ("SELECT :date; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "25001"),
    ("SELECT :date; SET LOCAL transaction_isolation = 'repeatable read'", "25001"),
    ("SELECT :date; SET TRANSACTION DEFERRABLE", "25001"),
    ("DISCARD ALL", "25001"),
    ("REINDEX TABLE CONCURRENTLY loaded", "25001"),
    ("REINDEX SCHEMA public", "25001"),
    ("ALTER TABLE loaded DETACH PARTITION gate CONCURRENTLY", "25001"),
])
def test_a_command_that_no_run_could_execute_is_refused_at_creation(db, work, sqlstate):
    call = "SELECT backfill_create(%s, '2025-01-01', '2025-01-02')"
    assert refusal(db, call, work).sqlstate == sqlstate


@pytest.mark.parametrize("command", [
    "SET transaction_timeout = 1",
    "SET transaction_timeout = 0; SET LOCAL transaction_timeout = 1",
    "SELECT set_config('transaction_timeout', '1', true), pg_sleep(0.02)",
    "DO $$ BEGIN SET LOCAL transaction_timeout = 1; PERFORM pg_sleep(0.02); END $$",
], ids=["set", "twice", "set_config", "do"])
def test_transaction_timeout_ends_neither_a_worker_nor_a_dry_runs_connection(db, command):
    if db.server.version < 17:
        pytest.skip("transaction_timeout came with PostgreSQL 17")
    work = f"{command}; SELECT pg_sleep(0.02); {LOAD}"
    id = create(db, work, days=2)
    assert (outcome(db, id), days_loaded(db, id), errors(db, id)) == ("success", [1, 2], [])

    caller = db.connect()
    assert caller.column(DRY_RUN, work) == [None, None]
    caller.run(EXPLAIN, work)
    own_timeout = "SET LOCAL transaction_timeout = 1; SELECT pg_sleep(30)"
    assert "due to transaction timeout" in str(refusal(caller, own_timeout))
