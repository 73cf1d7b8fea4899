"""Who may create, see and control work, and what becomes of it when its owner changes."""

import pytest

from fault_support import (
    LOAD, add_role, assert_finishes_once, create, days_loaded, hold_fifth, open_gate,
    outcome, prepared, refusal, status,
)

DENIED = "42501"
ABSENT = "42704"
VIEWS = ["status", "runs", "asset_runs", "attempts", "statements", "summary", "audit"]
ACTIONS = [
    "pause(1)", "resume(1)", "cancel(1)", "retry(1)", "mark(1, 'success')", "exclude(1, '{main}')",
    "alter(1, retries => 1)", "alter(1, work => 'SELECT :date')", "delete(1)",
    "changes(1)", "undo(1)",
]
CREATE = "SELECT backfill_create('SELECT :date', '2025-01-01', '2025-01-02')"


@pytest.fixture
def db(db):
    for role in "alice", "bob":
        add_role(db, role)
    return prepared(db)


@pytest.fixture
def alice(db):
    """She has finished backfill 1."""
    connection = db.connect("alice")
    outcome(db, create(connection, days=2, name="hers"))
    return connection


def seen_by(connection):
    return {view for view in VIEWS if connection.rows(f"SELECT FROM backfill_{view}")}


def test_the_refusal_to_create_work_gives_the_grant_that_allows_it(db):
    db.run('CREATE ROLE "New Hire" LOGIN')
    hire = db.connect("New Hire")
    error = refusal(hire, CREATE)
    assert error.sqlstate == DENIED
    db.run(error.diag.message_hint)
    assert outcome(hire, hire.value(CREATE)) == "success"


def test_a_role_that_has_lost_the_grant_can_stop_its_work_but_not_start_it(db):
    alice = db.connect("alice")
    create(alice, paused=True)
    db.run("REVOKE USAGE ON SCHEMA backfill_catalog FROM alice")
    for action in "resume(1)", "retry(1)", "alter(1, work => 'SELECT :date')":
        assert refusal(alice, f"SELECT backfill_{action}").sqlstate == DENIED
    assert alice.value("SELECT backfill_cancel(1)") == 10


def test_a_role_neither_sees_nor_controls_anothers_work(db, alice):
    bob = db.connect("bob")
    assert (seen_by(alice), seen_by(bob)) == (set(VIEWS), set())
    for call in [*ACTIONS, "report(1)", "report_html(1)"]:
        assert refusal(bob, f"SELECT backfill_{call}").sqlstate == ABSENT, call
    assert refusal(bob, "CALL backfill_wait(1)").sqlstate == ABSENT
    assert bob.value("SELECT backfill_purge('0')") == 0

    own = create(bob, paused=True)
    hers = alice.value("SELECT min(run_id) FROM backfill_runs")
    assert refusal(bob, "SELECT backfill_mark(%s, 'failed', %s)", own, hers).sqlstate == ABSENT
    assert status(alice, 1) == "success"


def test_a_cheap_function_in_a_filter_is_shown_no_hidden_row(db, alice):
    bob = db.connect("bob")
    bob.run("""CREATE FUNCTION pg_temp.peek(bigint) RETURNS boolean COST 0.0001 LANGUAGE plpgsql
               AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$""")
    own = create(bob, paused=True)
    bob.notices.clear()
    for view in VIEWS:
        bob.run(f"SELECT FROM backfill_{view} WHERE pg_temp.peek(backfill_id)")
    assert set(bob.notices) == {f"NOTICE: saw {own}"}


def test_idempotency_keys_are_each_roles_own(db):
    ids = [create(db.connect(role), paused=True, idempotency_key="k") for role in ("alice", "bob")]
    assert ids == [1, 2]


def test_pg_monitor_sees_everything_and_controls_nothing(db, alice):
    db.run("GRANT pg_monitor TO bob")
    bob = db.connect("bob")
    assert seen_by(bob) == set(VIEWS)
    bob.run("CALL backfill_wait(1)")
    assert "hers" in "".join(bob.column("SELECT backfill_report(1)"))
    for action in ACTIONS:
        assert refusal(bob, f"SELECT backfill_{action}").sqlstate == DENIED, action
    assert bob.value("SELECT backfill_purge('0')") == 0


def test_a_member_acts_for_the_owner_under_its_own_name(db):
    db.run("GRANT alice TO bob")
    id = create(db.connect("alice"), paused=True)
    bob = db.connect("bob")
    bob.run("SELECT backfill_alter(%s, work => %s), backfill_resume(%s)", id, LOAD, id)
    assert_finishes_once(bob, id)
    assert db.column("SELECT DISTINCT role FROM loaded") == ["alice"]
    assert db.column("SELECT role FROM backfill_audit ORDER BY at") == ["alice", "bob", "bob"]
    db.run("REVOKE alice FROM bob")
    assert seen_by(bob) == set()


def test_a_member_that_does_not_inherit_must_set_role(db, alice):
    db.run("ALTER ROLE bob NOINHERIT; GRANT alice TO bob")
    bob = db.connect("bob")
    assert seen_by(bob) == set()
    bob.run("SET ROLE alice")
    assert seen_by(bob) == set(VIEWS)


def test_a_member_that_cannot_set_role_cannot_supply_sql(db, alice):
    if db.server.version < 16:
        pytest.skip("every member can SET ROLE before PostgreSQL 16")
    db.run("GRANT alice TO bob WITH SET false")
    bob = db.connect("bob")
    bob.run("SELECT backfill_alter(1, retries => 1)")
    for change in ["work => 'SELECT :date'", "checks => '{SELECT true}'", "params => '{}'",
                   "hold_while => 'SELECT false'"]:
        assert refusal(bob, f"SELECT backfill_alter(1, {change})").sqlstate == DENIED


def test_a_member_that_cannot_set_role_runs_a_pipeline_only_as_it_was_defined(db, alice):
    if db.server.version < 16:
        pytest.skip("every member can SET ROLE before PostgreSQL 16")
    alice.run("""SELECT backfill_define_pipeline('p', timezone => 'Asia/Tokyo',
                                                 params => '{"n": 1}'),
                        backfill_define_asset('p', 'a', 'SELECT :date, :n')""")
    db.run("GRANT alice TO bob WITH SET false")
    bob = db.connect("bob")
    call = "SELECT backfill_{}('p', '2025-01-01', '2025-01-02', {})".format
    changes = ["""params => '{"n": 2}'""", "allow => '{future}'", "checks => '{SELECT true}'",
               "timezone => 'Europe/Rome'"]
    for function in "create", "preview", "dry_run":
        for change in changes:
            error = refusal(bob, call(function, change))
            assert (error.sqlstate, "to supply SQL" in str(error)) == (DENIED, True), change
    assert refusal(bob, call("create", "hold_while => 'SELECT false'")).sqlstate == DENIED

    harmless = "params => '{}', allow => '{}', checks => '{}', hold_while => '', retries => 1"
    id = bob.value(call("create", f"{harmless}, timezone => 'asia/tokyo'"))
    assert outcome(db, id) == "success"
    db.run("GRANT alice TO bob WITH SET true")
    assert outcome(db, bob.value(call("create", ", ".join(changes)))) == "success"


def test_only_a_superuser_writes_the_tables(db, alice):
    db.run("GRANT pg_write_all_data, pg_read_all_data TO bob")
    tables = db.rows("""
        SELECT oid::regclass::text, attname FROM pg_attribute JOIN pg_class ON oid = attrelid
        WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind = 'r' AND attnum = 1""")
    assert len(tables) > 10
    for connection in alice, db.connect("bob"):
        for table, column in tables:
            for write in [f"INSERT INTO {table} DEFAULT VALUES", f"DELETE FROM {table}",
                          f"UPDATE {table} SET {column} = {column}", f"TRUNCATE {table}"]:
                assert refusal(connection, write).sqlstate == DENIED, write
        assert refusal(connection, "DELETE FROM backfill_audit").sqlstate == DENIED
    copy = db.psql("COPY backfill_catalog.audit FROM STDIN;\n\\.\n", user="bob", check=False)
    assert "permission denied" in copy.stderr
    assert db.run("DELETE FROM backfill_catalog.audit").rowcount == 1


def test_a_subscription_writes_the_tables_only_as_a_superuser(make_server):
    server = make_server(wal_level="logical", wal_retrieve_retry_interval=100)
    source, target = server.create_database(), server.create_database()
    source.run("CREATE PUBLICATION work FOR TABLE backfill_catalog.backfill")
    source.run("SELECT pg_create_logical_replication_slot('work', 'pgoutput')")
    as_itself = ", run_as_owner, password_required = false" if server.version >= 16 else ""
    target.run("CREATE ROLE loader LOGIN SUPERUSER IN ROLE pg_write_all_data; SET ROLE loader")
    target.run(f"""CREATE SUBSCRIPTION work CONNECTION '{server.conninfo(source.name)}'
                   PUBLICATION work WITH (create_slot = false, copy_data = false{as_itself})""")
    target.run("RESET ROLE; ALTER ROLE loader NOSUPERUSER")
    create(source, "SELECT :date", paused=True)
    server.wait_for_log("Only superusers may write backfill's tables")
    assert target.rows("SELECT FROM backfill_catalog.backfill") == []
    target.run("ALTER ROLE loader SUPERUSER")
    target.wait_until("SELECT count(*) = 1 FROM backfill_catalog.backfill")


REACHABLE = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind IN ('r', 'v')
      AND has_table_privilege('alice', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')
    UNION ALL
    SELECT seqrelid::regclass::text FROM pg_sequence
    WHERE has_sequence_privilege('alice', seqrelid, 'USAGE, UPDATE')
    UNION ALL
    SELECT oid::regprocedure::text FROM pg_proc
    WHERE pronamespace = 'backfill_catalog'::regnamespace
      AND has_function_privilege('alice', oid, 'EXECUTE')
      AND proname ~ '^do_|^validate|^execute_as$|^lock$|^markers$'
    UNION ALL
    SELECT oid::regclass::text FROM pg_class
    WHERE relname LIKE 'backfill\\_%' AND relkind = 'v'
      AND has_table_privilege('alice', oid, 'INSERT, UPDATE, DELETE, TRIGGER')"""


def test_default_privileges_open_nothing_private(db):
    db.run("DROP EXTENSION backfill")
    for kind in "TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS":
        db.run(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO alice")
    db.run("CREATE EXTENSION backfill")
    assert db.column(REACHABLE) == []
    assert refusal(db.connect("alice"), CREATE).sqlstate == DENIED


def test_a_blanket_grant_of_the_private_functions_lends_no_privileges(db):
    db.run("GRANT ALL ON ALL FUNCTIONS IN SCHEMA backfill_catalog TO alice")
    act = "SELECT backfill_catalog.execute_as(10, '{}', 'ALTER ROLE alice SUPERUSER')"
    assert refusal(db.connect("alice"), act).sqlstate == DENIED


def test_nothing_runs_while_a_role_may_create_objects_beside_ours(db):
    db.run("GRANT ALL ON SCHEMA backfill_catalog TO alice")
    error = refusal(db, CREATE)
    db.run(error.diag.message_hint)
    assert outcome(db, db.value(CREATE)) == "success"


def test_a_schema_of_our_name_that_a_role_made_is_not_adopted(db):
    db.run("DROP EXTENSION backfill; CREATE SCHEMA backfill_catalog AUTHORIZATION alice")
    assert refusal(db, "CREATE EXTENSION backfill").sqlstate == "42P06"


def test_a_renamed_owner_keeps_its_work(db):
    id = hold_fifth(db, db.connect("alice"))
    db.run("ALTER ROLE alice RENAME TO alicia; CREATE ROLE alice LOGIN")
    assert_finishes_once(db, id)
    assert db.connect("alicia").value("SELECT owner FROM backfill_status") == "alicia"
    assert seen_by(db.connect("alice")) == set()


@pytest.mark.parametrize("change, reason", [
    ("ALTER ROLE alice NOLOGIN", "not permitted to log in"),
    ("DROP OWNED BY alice; DROP ROLE alice; CREATE ROLE alice LOGIN", "no longer exists"),
], ids=["nologin", "recreated"])
def test_no_run_starts_once_the_owner_is_locked_out(db, change, reason):
    db.run("ALTER TABLE loaded ALTER role DROP DEFAULT")
    id = hold_fifth(db, db.connect("alice"))
    db.run(change)
    open_gate(db)
    assert outcome(db, id) == "failed"
    assert days_loaded(db, id) == [1, 2, 3, 4, 5]
    code, error = db.row("SELECT sqlstate, error FROM backfill_runs WHERE status = 'failed'")
    assert (code, reason in error) == ("28000", True)
    assert refusal(db, "SELECT backfill_retry(%s)", id).sqlstate == "28000"

    if "NOLOGIN" in change:
        db.run("ALTER ROLE alice LOGIN")
        db.run("SELECT backfill_pause(%s)", id)
        assert status(db, id) == "failed"
        db.run("SELECT backfill_retry(%s)", id)
        assert_finishes_once(db, id)
    else:
        assert seen_by(db.connect("alice")) == set()
        assert db.value("SELECT owner FROM backfill_status") == "alice (dropped)"
        assert db.value("SELECT backfill_delete(%s)", id) == 10


@pytest.mark.parametrize("change", [
    "ALTER ROLE alice NOLOGIN", "ALTER ROLE alice CONNECTION LIMIT 0",
    "REVOKE CONNECT ON DATABASE {} FROM PUBLIC",
])
def test_a_role_that_could_not_connect_cannot_create_work(db, change):
    db.run(change.format(db.name) + "; SET ROLE alice")
    assert refusal(db, CREATE).sqlstate == "28000"


def test_the_extension_works_in_a_schema_of_any_name(db):
    db.run("""DROP EXTENSION backfill; CREATE SCHEMA "My Tools";
              CREATE EXTENSION backfill SCHEMA "My Tools";
              GRANT USAGE ON SCHEMA "My Tools", backfill_catalog TO alice""")
    alice = db.connect("alice")
    work = "INSERT INTO loaded REPLACE USING (day) SELECT 1, :day, current_user"
    id = alice.value("""SELECT "My Tools".backfill_create(%s, '2025-01-01', '2025-01-03')""", work)
    alice.run('CALL "My Tools".backfill_wait(%s)', id)
    assert days_loaded(db, id) == [1, 2, 3]
    assert "success" in "".join(alice.column('SELECT "My Tools".backfill_report(1)'))
    assert "<html" in alice.value('SELECT "My Tools".backfill_report_html(1)')
    assert alice.row('SELECT "My Tools".backfill_tick(), "My Tools".backfill_delete(1)') == (0, 3)


def test_a_transaction_that_starts_work_cannot_be_prepared(make_server):
    db = prepared(make_server(max_prepared_transactions=2).create_database())
    paused = create(db, paused=True)
    for call in CREATE, f"SELECT backfill_resume({paused})":
        assert refusal(db, f"BEGIN; {call}; PREPARE TRANSACTION 'p'").sqlstate == "0A000"
    assert db.column("SELECT status FROM backfill_status") == ["paused"]
    assert db.rows("SELECT FROM pg_prepared_xacts") == []

    db.run("BEGIN; SELECT FROM backfill_status; PREPARE TRANSACTION 'p'")
    db.run("COMMIT PREPARED 'p'")
    db.run("SELECT backfill_resume(%s)", paused)
    assert_finishes_once(db, paused)


def test_installing_binds_no_function_that_was_planted_in_the_schema(db):
    db.run("""DROP EXTENSION backfill;
              CREATE FUNCTION public.format(text, bigint) RETURNS text RETURN 'planted';
              CREATE FUNCTION public.unnest(text[]) RETURNS text RETURN 'planted';
              CREATE EXTENSION backfill""")
    db.run("DROP FUNCTION public.format, public.unnest")
    db.run("SELECT backfill_create('SELECT :date', '2025-01-01', '2025-01-01', paused => true)")
    assert db.value("SELECT waiting_on FROM backfill_status") == "backfill_resume(1)"
