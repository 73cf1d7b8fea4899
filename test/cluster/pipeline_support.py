"""What the tests of pipelines share: assets that leave a trace, and short ways to look at it."""

from contextlib import contextmanager

import psycopg
import pytest

# An asset fails where "broken" has a row for it, and holds on while "held" has.
TABLES = """
    CREATE TABLE trace (n serial, asset text, start timestamptz, stop timestamptz, seen text[]);
    CREATE TABLE broken (asset text, start timestamptz);
    CREATE TABLE held (asset text);
    CREATE FUNCTION step(name text, first timestamptz, last timestamptz) RETURNS void
    LANGUAGE plpgsql AS $$
    BEGIN
        WHILE EXISTS (SELECT FROM held WHERE asset = name) LOOP
            PERFORM pg_sleep(0.02);
        END LOOP;
        IF EXISTS (SELECT FROM broken WHERE asset = name AND coalesce(start = first, true)) THEN
            RAISE '% is broken', name;
        END IF;
        INSERT INTO trace (asset, start, stop, seen)
        SELECT name, first, last, ARRAY(SELECT asset FROM trace WHERE start = first ORDER BY 1);
    END $$;
    GRANT ALL ON trace, trace_n_seq, broken, held TO PUBLIC;
"""
STEP = "SELECT step(:asset, :interval_start, :interval_end)"

PROCESSES = """SELECT count(*) FROM pg_stat_activity
               WHERE datname = current_database() AND backend_type LIKE 'backfill%'"""

EMPTY_DATABASE = """DO $$
    DECLARE
        command text;
    BEGIN
        FOR command IN
            SELECT 'DELETE FROM ' || oid::regclass FROM pg_class
            WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind = 'r'
            UNION ALL
            SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace
            WHERE nspname !~ '^(pg_.*|public|information_schema|backfill_catalog)$'
            UNION ALL
            SELECT 'REVOKE ALL ON SCHEMA backfill_catalog FROM ' || grantee::regrole
            FROM pg_namespace, aclexplode(nspacl)
            WHERE nspname = 'backfill_catalog' AND grantee <> nspowner
        LOOP
            EXECUTE command;
        END LOOP;
    END $$"""


@pytest.fixture
def emptied_db(server):
    """Stands in for "db". Making a database costs more than most of these tests do."""
    if not server.value("SELECT count(*) FROM pg_database WHERE datname = 'pipelines'"):
        server.create_database("pipelines")
        server.execute("ALTER DATABASE pipelines SET search_path = scratch, public")
    db = server.database("pipelines")
    db.run("CREATE SCHEMA scratch; GRANT USAGE ON SCHEMA scratch TO PUBLIC")
    yield db

    db.close()
    db.run("SELECT backfill_cancel(backfill_id) FROM backfill_status WHERE finished_at IS NULL")
    db.wait_until(f"SELECT ({PROCESSES}) = 0")
    db.run(EMPTY_DATABASE)
    db.close()


def call(db, function, *args, **named):
    """backfill_<function>(...), with lists as arrays and strings untyped."""
    places = ["%s"] * len(args) + [f"{name} => %s" for name in named]
    return db.value(f"SELECT backfill_{function}({', '.join(places)})", *args, *named.values())


def define(db, pipeline, assets, **options):
    """Assets map a name to its named arguments."""
    if db.value("SELECT to_regclass('trace') IS NULL"):
        db.run(TABLES)
    call(db, "define_pipeline", pipeline, **options)
    for name, arguments in assets.items():
        call(db, "define_asset", pipeline, name, **({"statement": STEP} | arguments))


def finish(db, id):
    """Wait for the end of a backfill, and return its status."""
    return db.wait_until(
        "SELECT status FROM backfill_status WHERE backfill_id = %s AND finished_at IS NOT NULL", id)


def finish_all(db):
    db.wait_until("SELECT count(*) = 0 FROM backfill_status WHERE finished_at IS NULL")


def run(db, *args, **named):
    """Create a backfill, wait for its end, and return its id."""
    id = call(db, "create", *args, **named)
    finish(db, id)
    return id


def run_id(db, id, start):
    return db.value(
        "SELECT run_id FROM backfill_runs WHERE backfill_id = %s AND interval_start = %s",
        id, start)


def statuses(db, id, start):
    return dict(db.rows(
        "SELECT asset, status FROM backfill_asset_runs"
        " WHERE backfill_id = %s AND interval_start = %s", id, start))


def executions(db):
    return dict(db.rows("SELECT asset, count(*) FROM trace GROUP BY asset"))


def gaps(db, pipeline, start, end):
    return db.rows(
        "SELECT asset, to_char(gap_start, 'MM-DD'), to_char(gap_end, 'MM-DD'), reason"
        " FROM backfill_gaps(%s, %s, %s)", pipeline, start, end)


def await_waiting(db, id, words, runs=1):
    db.wait_until(
        "SELECT count(*) >= %s FROM backfill_runs WHERE backfill_id = %s AND waiting_on LIKE %s",
        runs, id, f"%{words}%")


def make_role(db, name, options=""):
    """A connection as a new role that may create work."""
    db.run(f"CREATE ROLE {name} LOGIN {options}; GRANT USAGE ON SCHEMA backfill_catalog TO {name}")
    return db.connect(user=name)


@contextmanager
def refused(sqlstate, words):
    with pytest.raises(psycopg.Error, match=words) as caught:
        yield
    assert caught.value.sqlstate == sqlstate
