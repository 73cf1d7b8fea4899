"""TRUNCATE and its kin are not MVCC-safe: no run may read their table with an older snapshot."""

import pytest

from control_support import in_background
from fault_support import add_role, create, errors, outcome
from tools.client import wait_until

SERIALIZATION_FAILURE = "40001"

TABLES = """
    CREATE TABLE src (day date, id int, v int) PARTITION BY RANGE (day);
    CREATE TABLE src_1 PARTITION OF src FOR VALUES FROM ('2025-01-01') TO ('2025-02-01');
    CREATE TABLE src_2 PARTITION OF src FOR VALUES FROM ('2025-02-01') TO ('2025-03-01');
    CREATE TABLE dst (LIKE src) PARTITION BY RANGE (day);
    CREATE TABLE dst_1 PARTITION OF dst FOR VALUES FROM ('2025-01-01') TO ('2025-02-01');
    CREATE TABLE dst_2 PARTITION OF dst FOR VALUES FROM ('2025-02-01') TO ('2025-03-01');
    CREATE TABLE parent (LIKE src);
    CREATE TABLE child () INHERITS (parent);
    CREATE TABLE wanted (LIKE src);
    CREATE VIEW src_view AS SELECT * FROM src;
    CREATE VIEW fresh AS
        SELECT date '2025-01-01' AS day, id, 1 AS v FROM generate_series(1, 100) id;
    CREATE FUNCTION src_of(d date) RETURNS SETOF src STABLE LANGUAGE plpgsql AS
        'BEGIN RETURN QUERY SELECT * FROM src WHERE day = d; END';
    CREATE FUNCTION volatile_src_of(d date) RETURNS SETOF src LANGUAGE plpgsql AS
        'BEGIN RETURN QUERY SELECT * FROM src WHERE day = d; END';
    CREATE FUNCTION v_of(i int) RETURNS int STABLE LANGUAGE plpgsql AS
        'BEGIN RETURN (SELECT v FROM wanted WHERE id = i); END';
    CREATE FUNCTION v_or_null(i int) RETURNS int STABLE LANGUAGE plpgsql AS
        'DECLARE r int; BEGIN SELECT v INTO STRICT r FROM wanted WHERE id = i; RETURN r;
         EXCEPTION WHEN OTHERS THEN RETURN NULL; END';
    CREATE FUNCTION inlined_v_of(i int) RETURNS int LANGUAGE sql AS 'SELECT v_of(i)';
    CREATE FUNCTION folded_v() RETURNS int IMMUTABLE LANGUAGE plpgsql AS
        'BEGIN RETURN (SELECT max(v) FROM wanted); END';
    CREATE FUNCTION parent_v() RETURNS int STABLE LANGUAGE plpgsql AS
        'BEGIN RETURN (SELECT max(v) FROM parent); END';
    CREATE FUNCTION if_wanted() RETURNS trigger STABLE LANGUAGE plpgsql AS
        'BEGIN IF EXISTS (TABLE wanted) THEN RETURN NEW; END IF; RETURN NULL; END';
    CREATE PROCEDURE load(n int) LANGUAGE sql AS
        'DELETE FROM dst; INSERT INTO dst SELECT * FROM src WHERE v = n';
    INSERT INTO src TABLE fresh;
    INSERT INTO child TABLE fresh;
    INSERT INTO wanted TABLE fresh;
    INSERT INTO dst SELECT day, id, 0 FROM fresh;
    GRANT ALL ON ALL TABLES IN SCHEMA public TO PUBLIC"""

DAY = "SELECT * FROM src WHERE day = :date"
REPLACE = "INSERT INTO dst REPLACE WHERE day = :date "
REPLACE_USING = "INSERT INTO dst REPLACE USING (day) "
CLEAR = "DELETE FROM dst WHERE day = :date; "
NEW_CHILD = """DROP TABLE child; CREATE TABLE child () INHERITS (parent);
               INSERT INTO child TABLE fresh"""


def merge(source=DAY, matched="true", unmatched="true", by_source="true"):
    return f"""MERGE INTO dst t USING ({source}) s ON t.id = s.id AND t.day = s.day
               WHEN MATCHED AND {matched} THEN UPDATE SET *
               WHEN NOT MATCHED AND {unmatched} THEN INSERT *
               WHEN NOT MATCHED BY SOURCE AND t.day = :date AND {by_source} THEN DELETE"""


def reload(table):
    return f"TRUNCATE {table}; INSERT INTO {table} TABLE fresh"


def rewrite(table):
    return f"ALTER TABLE {table} SET UNLOGGED"


def swap(table):
    return f"""CREATE TABLE new AS TABLE fresh; GRANT ALL ON new TO PUBLIC;
               DROP TABLE {table}; ALTER TABLE new RENAME TO {table}"""


@pytest.fixture
def db(db):
    db.run(TABLES)
    return db


def await_blocked_by(db, loader, is_claimed=True):
    """Before it claims a run, a worker is blocked for a moment as it reads the SQL's reach."""
    db.wait_until(
        """SELECT count(*) > 0 FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))
           AND NOT (%s AND EXISTS (SELECT FROM backfill_runs WHERE status = 'queued'))""",
        loader.info.backend_pid, is_claimed)


def run_behind(db, load, work, owner=None, is_claimed=True, **options):
    """Run the first day, which has to wait for the loader's transaction to commit."""
    id = create(owner or db, work, days=1, paused=True, **options)
    loader = db.connect()
    with loader.transaction():
        loader.run(load)
        db.run("SELECT backfill_resume(%s)", id)
        await_blocked_by(db, loader, is_claimed)
    return id


def assert_loaded(db, id):
    assert outcome(db, id) == "success", errors(db, id)
    assert db.rows("TABLE dst ORDER BY id") == db.rows("TABLE fresh ORDER BY id")


# Planning takes the lock, before anything has been written.
AT_ONCE = {
    "replace, source partition": (reload("src_1"), REPLACE + DAY),
    "merge, source partition": (reload("src_1"), merge()),
    "merge, rewritten source": (rewrite("src_1"), merge()),
    "merge, source not stored": (reload("src_1"), """
        MERGE INTO dst t USING src s ON t.id = s.id AND t.day = s.day AND s.day = :date
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED BY SOURCE AND t.day = :date THEN DELETE"""),
    "replace, view": (reload("src_1"), REPLACE + DAY.replace("src", "src_view")),
    "replace, inheritance child": (reload("child"), REPLACE + DAY.replace("src", "parent")),
    "replace, target partition": (reload("dst_1"), REPLACE + DAY),
    "replace using, target partition": (reload("dst_1"), REPLACE_USING + DAY),
    "replace using, rewritten target": (rewrite("dst_1"), REPLACE_USING + DAY),
    "replace, locked target": (
        "LOCK dst_1; DELETE FROM dst_1; INSERT INTO dst_1 TABLE fresh", REPLACE + DAY),
    "merge, target partition": (reload("dst_1"), merge()),
    "replace, table in the condition": (
        reload("wanted"),
        f"INSERT INTO dst REPLACE WHERE day = :date AND id IN (SELECT id FROM wanted) {DAY}"),
    "merge, table in a clause": (
        reload("wanted"), merge(matched="s.id IN (SELECT id FROM wanted)")),
    "merge, inheritance child in BY SOURCE": (
        reload("child"), merge(by_source="t.id NOT IN (SELECT id FROM parent)")),
    "plain statements": (reload("src_1"), f"{CLEAR} INSERT INTO dst {DAY}"),
    "plain, replaced inheritance child": (NEW_CHILD, f"{CLEAR} INSERT INTO dst TABLE parent"),
    "replace, replaced inheritance child": (NEW_CHILD, REPLACE + "SELECT * FROM parent"),
    "do": (reload("src_1"), f"{CLEAR} DO $$ BEGIN INSERT INTO dst TABLE src; END $$"),
    "procedure": (reload("src_1"), "CALL load(1)"),
    "do that reloads a table itself": (reload("src_1"), """
        DO $$ BEGIN LOCK src; TRUNCATE wanted; INSERT INTO wanted TABLE src;
                    CREATE TEMP TABLE s AS SELECT * FROM wanted WHERE v = v_of(id);
                    DELETE FROM dst; INSERT INTO dst TABLE s; END $$"""),
    "volatile function": (reload("src_1"), REPLACE + "SELECT * FROM volatile_src_of(:date)"),
}

# The lock is taken when something may have been written, or by a query that we do not plan.
ON_THE_NEXT_ATTEMPT = {
    "merge, inheritance child in a later clause": (
        reload("child"), merge(unmatched="s.id IN (SELECT id FROM parent)")),
    "volatile source, target partition": (
        reload("dst_1"), REPLACE + DAY + " AND random() < 2"),
    "replace, stable function": (reload("src_1"), REPLACE + "SELECT * FROM src_of(:date)"),
    "plain, stable function": (
        reload("src_1"), f"{CLEAR} INSERT INTO dst SELECT * FROM src_of(:date)"),
    "create table as": (
        reload("src_1"), f"CREATE TEMP TABLE s AS {DAY}; {CLEAR} INSERT INTO dst TABLE s"),
    "create table as within do": (
        reload("src_1"),
        f"DO $$ BEGIN CREATE TEMP TABLE s AS TABLE src; END $$; {REPLACE} SELECT * FROM s"),
    "function that catches errors": (reload("wanted"), REPLACE + DAY + " AND v = v_or_null(id)"),
    "inlined wrapper": (reload("wanted"), REPLACE + DAY + " AND v = inlined_v_of(id)"),
    "function folded by the planner": (
        reload("wanted"), f"{CLEAR} INSERT INTO dst {DAY} AND v = (SELECT folded_v())"),
    "cursor of an earlier statement": (f"LOCK dst; {reload('src_1')}", f"""
        DECLARE c CURSOR FOR SELECT * FROM src_of(:date); {CLEAR}
        DO $$ DECLARE c refcursor := 'c'; r src; BEGIN
            LOOP FETCH c INTO r; EXIT WHEN NOT FOUND; INSERT INTO dst SELECT r.*; END LOOP;
        END $$"""),
    "argument of call": (reload("wanted"), "CALL load(v_of(1))"),
    "stable function, replaced inheritance child": (
        NEW_CHILD, REPLACE + DAY + " AND v = parent_v()"),
}


@pytest.mark.parametrize("case", AT_ONCE)
def test_a_run_that_waits_for_a_loader_sees_what_it_loaded(db, case):
    id = run_behind(db, *AT_ONCE[case])
    assert_loaded(db, id)
    assert errors(db, id) == []


@pytest.mark.parametrize("case", ON_THE_NEXT_ATTEMPT)
def test_a_run_that_locks_a_reloaded_table_too_late_is_requeued(db, case):
    id = run_behind(db, *ON_THE_NEXT_ATTEMPT[case])
    assert_loaded(db, id)
    assert errors(db, id) == [SERIALIZATION_FAILURE]


@pytest.mark.parametrize("level, load, work", [
    ("repeatable read", reload("src_1"), REPLACE + DAY),
    ("serializable", reload("src_1"), merge()),
    ("repeatable read", rewrite("dst_1"), REPLACE_USING + DAY),
    ("repeatable read", reload("src_1"), REPLACE + "SELECT * FROM volatile_src_of(:date)"),
    ("serializable", reload("wanted"), f"{CLEAR} INSERT INTO dst TABLE wanted"),
    ("repeatable read", swap("wanted"), f"{CLEAR} INSERT INTO dst TABLE wanted"),
    ("repeatable read", reload("wanted"),
     f"{CLEAR} DO $$ BEGIN INSERT INTO dst TABLE wanted; END $$"),
    ("repeatable read", reload("wanted"), REPLACE + DAY + " AND v = v_or_null(id)"),
    ("repeatable read", NEW_CHILD, f"{CLEAR} INSERT INTO dst TABLE parent"),
], ids=["replace", "merge", "rewritten target", "function", "plain", "swapped table", "do",
        "function that catches errors", "replaced inheritance child"])
def test_a_run_with_one_snapshot_is_requeued(db, level, load, work):
    add_role(db, "alice")
    db.run(f"ALTER ROLE alice SET default_transaction_isolation = '{level}'")
    id = run_behind(db, load, work, db.connect("alice"))
    assert_loaded(db, id)
    assert errors(db, id) == [SERIALIZATION_FAILURE]


@pytest.mark.parametrize("trigger", [
    "TRIGGER t BEFORE INSERT ON dst",
    "CONSTRAINT TRIGGER t AFTER INSERT ON dst INITIALLY DEFERRED",
], ids=["before", "deferred"])
def test_a_run_whose_stable_trigger_reads_a_reloaded_table_is_requeued(db, trigger):
    db.run(f"CREATE {trigger} FOR EACH ROW EXECUTE FUNCTION if_wanted()")
    id = run_behind(db, reload("wanted"), REPLACE + DAY)
    assert_loaded(db, id)
    assert errors(db, id) == [SERIALIZATION_FAILURE]


def test_a_run_that_copies_a_reloaded_table_to_a_file_is_requeued(db):
    file = db.value("SELECT current_setting('data_directory') || '/' || current_database()")
    work = f"COPY wanted TO '{file}'; {CLEAR} COPY dst FROM '{file}'"
    id = run_behind(db, reload("wanted"), work)
    assert_loaded(db, id)
    assert errors(db, id) == [SERIALIZATION_FAILURE]


def test_a_reload_that_commits_while_the_source_is_read_is_seen(db):
    db.run("""CREATE FUNCTION gate() RETURNS boolean STABLE LANGUAGE plpgsql AS
              'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END'""")
    id = create(db, f"{REPLACE_USING} {DAY} AND (SELECT gate())", days=1, paused=True)
    loader = db.connect()
    loader.run("SELECT pg_advisory_lock(1), backfill_resume(%s)", id)
    await_blocked_by(db, loader)
    loader.run(reload("dst_1"))
    loader.run("SELECT pg_advisory_unlock(1)")
    assert_loaded(db, id)


def test_kept_plans_see_every_reload(db):
    db.run("CREATE TABLE out (at timestamptz, id int); CREATE INDEX ON out (at)")
    db.run("DELETE FROM wanted WHERE id > 3")
    work = """INSERT INTO out REPLACE WHERE at = :interval_start AND EXISTS (SELECT FROM wanted)
              SELECT :interval_start, generate_series(1, 3)"""
    id = db.value("SELECT backfill_create(%s, '2025-01-01', '2025-01-10', '10 minutes')", work)

    def reload_until_finished():
        db.run("TRUNCATE wanted; INSERT INTO wanted TABLE fresh LIMIT 3")
        return db.value(
            "SELECT finished_at IS NOT NULL FROM backfill_status WHERE backfill_id = %s", id)

    wait_until(reload_until_finished)
    assert (outcome(db, id), errors(db, id)) == ("success", [])
    assert db.value("SELECT count(*) FROM out") == 3 * 1440


def test_a_run_locks_no_partition_that_planning_prunes(db):
    id = create(db, merge(), days=1, paused=True)
    with db.connect() as other, other.transaction():
        other.run("LOCK src_2, dst_2")
        db.run("SELECT backfill_resume(%s)", id)
        outcome(db, id)
    assert_loaded(db, id)


def test_a_run_may_reload_a_table_itself(db):
    work = f"""SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
               TRUNCATE wanted; INSERT INTO wanted {DAY}; {REPLACE} SELECT * FROM wanted"""
    id = create(db, work, days=1)
    assert_loaded(db, id)
    assert errors(db, id) == []


def test_a_dry_run_with_an_older_snapshot_says_so(db):
    caller = db.connect()
    caller.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run(reload("src_1"))
    dry_run = "SELECT sqlstate FROM backfill_dry_run(%s, '2025-01-01', '2025-01-01')"
    assert caller.value(dry_run, REPLACE + DAY) == SERIALIZATION_FAILURE


def test_a_check_sees_what_a_loader_loaded(db):
    check = "SELECT count(*) = 100 FROM src WHERE day = :date"
    assert_loaded(db, run_behind(db, reload("src_1"), REPLACE + "TABLE fresh", checks=[check]))


@pytest.mark.parametrize("table", ["src_1", "wanted"])
def test_hold_while_does_not_take_a_reloaded_table_for_empty(db, table):
    id = run_behind(db, reload(table), REPLACE + "TABLE fresh", is_claimed=False,
                    hold_while="SELECT EXISTS (TABLE src) AND EXISTS (TABLE wanted)")
    seen = db.wait_until(
        "SELECT CASE WHEN status = 'success' THEN status WHEN waiting_on ~ 'hold_while' "
        "AND waiting_on !~ 'needs a lock' THEN waiting_on END "
        "FROM backfill_status WHERE backfill_id = %s", id)
    assert seen == "hold_while to return false"
    assert db.value("SELECT sum(v) FROM dst") == 0


def test_wait_for_does_not_take_a_reloaded_table_for_empty(db):
    db.run("CREATE SEQUENCE seen MINVALUE 0; SELECT backfill_define_pipeline('p')")
    db.run("SELECT backfill_define_asset('p', 'a', %s, wait_for => %s)", REPLACE + "TABLE fresh",
           "SELECT setval('seen', count(*)) >= 0 FROM src WHERE day = :date")
    assert_loaded(db, run_behind(db, reload("src_1"), "p", is_claimed=False))
    assert db.value("SELECT last_value FROM seen") == 100


@pytest.mark.parametrize("table, source", [
    ("src_1", DAY), ("dst_1", DAY), ("src_1", "SELECT * FROM src_of(:date)"),
], ids=["source", "target", "stable function"])
def test_a_dry_run_sees_what_a_loader_loaded(db, table, source):
    loader, caller = db.connect(), db.connect()
    dry_run = f"""CREATE TABLE result AS SELECT * FROM backfill_dry_run(
        $${REPLACE + source}$$, '2025-01-01', '2025-01-01', skip_unchanged => false)"""
    loader.run(f"BEGIN; {reload(table)}")
    with in_background(caller, dry_run) as call:
        await_blocked_by(db, loader)
        loader.run("COMMIT")
        call.result()
    assert db.row("SELECT rows_deleted, rows_inserted, error FROM result") == (100, 100, None)
