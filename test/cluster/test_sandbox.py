"""Users' SQL has its owner's privileges and no more, and leaves nothing for the next run."""

import pytest

from fault_support import (
    LOAD, add_role, assert_finishes_once, create, days_loaded, errors, held_workers,
    open_gate, outcome, prepared, refusal,
)

DENIED = "42501"

# note() records who called it, in a way that no rollback undoes and no handler hides.
WITNESS = """
    CREATE TABLE secret (x int);
    CREATE SCHEMA alice AUTHORIZATION alice;
    CREATE SEQUENCE calls;
    CREATE SEQUENCE raised_calls;
    GRANT ALL ON calls, raised_calls TO PUBLIC;
    CREATE FUNCTION note() RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_catalog.nextval('public.calls');
        IF pg_catalog.has_table_privilege('public.secret', 'INSERT') THEN
            PERFORM pg_catalog.nextval('public.raised_calls');
        END IF;
        RETURN true;
    END $$"""

# Each way back to the session's user, in a function that the planner evaluates.
ESCAPES = """
    CREATE FUNCTION alice.escape() RETURNS boolean LANGUAGE plpgsql AS $$
    DECLARE
        command text;
    BEGIN
        FOREACH command IN ARRAY ARRAY[
            'RESET ROLE', 'SET ROLE NONE', 'SET ROLE postgres', 'RESET SESSION AUTHORIZATION',
            'SET SESSION AUTHORIZATION postgres', 'SELECT set_config(''role'', ''none'', false)']
        LOOP
            BEGIN
                EXECUTE command;
            EXCEPTION WHEN OTHERS THEN
            END;
            PERFORM public.note();
        END LOOP;
        RETURN true;
    END $$;
    CREATE FUNCTION alice.folded() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
        'BEGIN RETURN alice.escape(); END';
    CREATE TABLE alice.watched (day int);
    CREATE FUNCTION alice.fire() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM alice.escape(); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER late AFTER INSERT ON alice.watched INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION alice.fire()"""

# Stand-ins for what the bookkeeping calls, in a schema that comes before pg_catalog.
SHADOWS = """
    CREATE FUNCTION alice.clock_timestamp() RETURNS timestamptz LANGUAGE sql
        RETURN CASE WHEN public.note() THEN now() END;
    CREATE FUNCTION alice.pg_get_userbyid(oid) RETURNS name LANGUAGE sql
        RETURN CASE WHEN public.note() THEN 'alice' END;
    CREATE FUNCTION alice.same(bigint, bigint) RETURNS boolean LANGUAGE sql RETURN public.note();
    CREATE OPERATOR alice.= (LEFTARG = bigint, RIGHTARG = bigint, FUNCTION = alice.same);
    SET search_path = pg_temp, alice, pg_catalog, public"""
TEMPORARY_SHADOWS = """
    CREATE DOMAIN pg_temp.text AS pg_catalog.text CHECK (public.note());
    CREATE DOMAIN pg_temp.timestamptz AS pg_catalog.timestamptz CHECK (public.note());
    CREATE TEMP VIEW pg_authid AS SELECT * FROM pg_catalog.pg_roles WHERE public.note();
    CREATE TEMP VIEW new_runs AS SELECT public.note()"""


@pytest.fixture
def db(db):
    add_role(db, "alice")
    db.run(WITNESS)
    return prepared(db)


@pytest.fixture
def alice(db):
    connection = db.connect("alice")
    connection.run(ESCAPES)
    return connection


def was_called(db, sequence="calls"):
    return db.value(f"SELECT is_called FROM {sequence}")


def assert_called_only_as_owner(db):
    assert was_called(db)
    assert not was_called(db, "raised_calls")


def test_the_witness_sees_an_escape_where_there_is_one(db, alice):
    db.run("SET ROLE alice; SELECT alice.escape(); RESET ROLE")
    assert was_called(db, "raised_calls")


@pytest.mark.parametrize("place", [
    {"work": "SELECT alice.escape(), :date"},
    {"work": "INSERT INTO alice.watched VALUES (:day)"},
    {"work": "INSERT INTO alice.watched VALUES (:day); SET CONSTRAINTS ALL DEFERRED"},
    {"checks": ["SELECT alice.escape()"]},
    {"hold_while": "SELECT NOT alice.escape()"},
], ids=["statement", "deferred trigger", "deferred again", "check", "hold_while"])
def test_a_run_cannot_get_back_to_the_superuser_who_created_it_for_a_role(db, alice, place):
    db.run("SET ROLE alice")
    id = create(db, days=3, **place)
    db.run("RESET ROLE")
    assert outcome(db, id) == "success"
    assert_called_only_as_owner(db)


@pytest.mark.parametrize("call", [
    "SELECT backfill_create('SELECT FROM loaded WHERE alice.folded()', '2025-01-01', '2025-01-02', "
    "paused => true)",
    "SELECT backfill_explain('SELECT FROM loaded WHERE alice.folded()', '2025-01-01')",
    "SELECT backfill_dry_run('SELECT alice.escape()', '2025-01-01', '2025-01-02')",
    "SELECT backfill_dry_run('INSERT INTO alice.watched VALUES (1)', '2025-01-01', '2025-01-02')",
], ids=["validation", "explain", "dry run", "deferred in a dry run"])
def test_sql_in_the_callers_connection_cannot_undo_set_role(db, alice, call):
    db.run("SET ROLE alice")
    db.run(call)
    assert db.value("SELECT current_user") == "alice"
    assert_called_only_as_owner(db)


def test_a_superuser_who_mends_a_backfill_validates_it_as_its_owner(db, alice):
    id = create(alice, "SELECT FROM loaded WHERE alice.folded() AND day = :day", paused=True)
    db.run("ALTER SEQUENCE calls RESTART")
    db.run("SELECT backfill_alter(%s, checks => '{SELECT true}')", id)
    assert_called_only_as_owner(db)
    mend = "SELECT backfill_alter(%s, work => 'INSERT INTO secret VALUES (:day)')"
    assert refusal(db, mend, id).sqlstate == DENIED


def test_the_bookkeeping_ignores_the_owners_search_path_and_temporary_objects(db, alice):
    alice.run(SHADOWS)
    alice.run(TEMPORARY_SHADOWS)
    work = f"{TEMPORARY_SHADOWS}; SET search_path = pg_temp, alice; SELECT 1 / (:day - 2)"
    id = create(alice, work, days=3, retries=1, retry_delay="0", idempotency_key="key")
    assert outcome(db, id) == "failed"
    assert errors(db, id) == ["22012"] * 2
    for call in "retry(1)", "pause(1)", "resume(1)", "mark(1, 'success')", "tick()", "delete(1)":
        alice.run(f"SELECT backfill_{call}")
    assert not was_called(db, "raised_calls")


def test_the_scheduler_takes_no_settings_from_the_databases_owner(db, alice):
    db.run(f"ALTER DATABASE {db.name} OWNER TO alice")
    alice.run(SHADOWS)
    for setting in ["search_path = alice, pg_catalog, public", "role = alice", "exit_on_error = on",
                    "default_transaction_read_only = on", "statement_timeout = 1",
                    "default_transaction_isolation = serializable"]:
        alice.run(f"ALTER DATABASE {db.name} SET {setting}")
    db.run(f"ALTER ROLE alice IN DATABASE {db.name} SET default_transaction_read_only = off")
    assert_finishes_once(db, create(alice))
    assert not was_called(db, "raised_calls")


def test_a_run_is_its_owner_whatever_role_that_starts_sessions_as(db, alice):
    db.run("CREATE ROLE team; GRANT team TO alice; ALTER ROLE alice SET role = team")
    assert_finishes_once(db, create(alice))
    assert db.column("SELECT DISTINCT role FROM loaded") == ["alice"]


def test_privileges_and_row_policies_are_checked_at_each_run(db, alice):
    db.run("ALTER TABLE loaded ENABLE ROW LEVEL SECURITY")
    db.run("CREATE POLICY p ON loaded USING (day <> 2)")
    db.run("INSERT INTO gate VALUES (3)")
    id = create(alice, days=5)
    held_workers(db)
    db.run("REVOKE INSERT ON loaded FROM PUBLIC")
    open_gate(db)
    assert outcome(db, id) == "failed"
    assert (days_loaded(db, id), errors(db, id)) == ([1, 3], [DENIED] * 3)


def test_a_run_has_the_libraries_that_its_owners_sessions_load(db, alice):
    db.run("ALTER ROLE alice SET session_preload_libraries = auto_explain")
    check = "SELECT current_setting('auto_explain.log_format') = 'text'"
    assert outcome(db, create(alice, days=1, checks=[check])) == "success"


LEFTOVERS = """
    SELECT pg_backend_pid(), current_user, current_setting('work_mem'), current_setting('TimeZone'),
           current_setting('search_path'), current_setting('transaction_read_only'),
           coalesce(current_setting('my.flag', true), ''), to_regclass('pg_temp.scratch'),
           to_regproc('pg_temp.helper'), (SELECT count(*) FROM pg_cursors WHERE name = 'held'),
           (SELECT count(*) FROM pg_prepared_statements),
           (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""
LITTER = """
    CREATE TEMP TABLE scratch (x int);
    CREATE FUNCTION pg_temp.helper() RETURNS int LANGUAGE sql AS 'SELECT 1';
    DO $$ BEGIN EXECUTE 'DECLARE held CURSOR WITH HOLD FOR SELECT 1'; END $$;
    SELECT set_config('my.flag', 'on', false);
    SET work_mem = '77MB'; SET TimeZone = 'Asia/Tokyo'; SET search_path = '';
    SET default_transaction_read_only = on"""
LASTING_LITTER = "PREPARE kept AS SELECT 1; SELECT pg_advisory_lock(1), pg_advisory_lock_shared(2)"


def test_nothing_leaks_from_a_run_that_succeeded_or_failed_to_the_next(db, alice):
    db.run("CREATE ROLE team; GRANT team TO alice; CREATE TABLE seen (day int, state text)")
    db.run("GRANT ALL ON seen TO alice")
    work = f"""INSERT INTO seen SELECT :day, s::text FROM ({LEFTOVERS}) s;
               {LITTER}; {LASTING_LITTER}; SET ROLE team; SELECT 1 / (:day - 3)"""
    id = create(alice, work, days=5)
    assert outcome(db, id) == "failed"
    assert errors(db, id) == ["22012"]
    days, states = db.row("SELECT array_agg(day ORDER BY day), array_agg(DISTINCT state) FROM seen")
    assert (days, len(states)) == ([1, 2, 4, 5], 1), states


def test_a_superusers_run_may_become_another_role_until_it_ends(db):
    id = create(db, f"{LOAD}; SET SESSION AUTHORIZATION alice", checks=["SELECT user = 'alice'"])
    assert_finishes_once(db, id)
    assert db.column("SELECT DISTINCT role FROM loaded") == ["postgres"]


def test_a_sequences_last_value_does_not_reach_the_next_run(db, alice):
    id = create(alice, "SELECT CASE :day WHEN 1 THEN nextval('calls') ELSE lastval() END", days=2)
    assert outcome(db, id) == "failed"
    assert errors(db, id) == ["55000"]


def test_a_dry_run_leaves_no_more_than_a_rollback_does(alice):
    before = alice.row(LEFTOVERS)
    dry_run = "SELECT error FROM backfill_dry_run(%s, '2025-01-01', '2025-01-02')"
    assert alice.column(dry_run, LITTER) == [None, None]
    assert alice.row(LEFTOVERS) == before


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_an_owner_may_default_to_one_snapshot(db, level):
    db.run(f"ALTER ROLE alice SET default_transaction_isolation = '{level}'")
    alice = db.connect("alice")
    check = f"SELECT current_setting('transaction_isolation') = '{level}'"
    id = create(alice, f"{LOAD}; SELECT 1 / (:day - 3)", parallelism=4, checks=[check])
    assert outcome(db, id) == "failed"
    alice.run("SELECT backfill_alter(%s, work => %s), backfill_retry(%s)", id, LOAD, id)
    assert_finishes_once(db, id)
    assert errors(db, id) == ["22012"]


def test_an_owner_who_defaults_to_read_only_can_read_but_not_write(db):
    db.run("ALTER ROLE alice SET default_transaction_read_only = on")
    alice = db.connect("alice")
    with alice.transaction():
        alice.run("SET TRANSACTION READ WRITE")
        reader, writer = create(alice, "SELECT :date", days=3), create(alice, days=3)
    assert (outcome(db, reader), outcome(db, writer)) == ("success", "failed")
    assert errors(db, writer) == ["25006"] * 3
    assert refusal(alice, "SELECT backfill_retry(%s)", writer).sqlstate == "25006"
