"""A load that shows any run done twice or not at all, and can be held in the middle of a run."""

import psycopg
import pytest

from tools.client import wait_until

# The gate is a table, so it outlives restarts and travels with dumps.
SCHEMA = """
    CREATE TABLE loaded (backfill_id bigint, day int, role name DEFAULT current_user);
    CREATE TABLE gate (day int);
    CREATE FUNCTION pass_gate(wanted int) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        WHILE EXISTS (SELECT FROM public.gate WHERE day = wanted) LOOP
            PERFORM pg_sleep(0.02);
        END LOOP;
    END $$;
    GRANT ALL ON loaded, gate TO PUBLIC"""
LOAD = "INSERT INTO loaded VALUES (:backfill_id, :day); SELECT pass_gate(:day)"
TEN_DAYS = list(range(1, 11))
OURS = "FROM pg_stat_activity WHERE backend_type LIKE 'backfill%%'"


def prepared(db):
    db.run(SCHEMA)
    return db


def add_role(db, name, attributes="LOGIN"):
    """A role that may create work."""
    db.run(f"CREATE ROLE {name} {attributes}; GRANT USAGE ON SCHEMA backfill_catalog TO {name}")


def create(connection, work=LOAD, days=10, parallelism=1, **options):
    named = "".join(f", {name} => %s" for name in options)
    return connection.value(
        f"SELECT backfill_create(%s, '2025-01-01', %s, parallelism => %s{named})",
        work, f"2025-01-{days:02}", parallelism, *options.values(),
    )


def held_workers(db, count=1):
    """Wait until so many workers of this database sleep in a run, and return their pids."""
    sleeping = f"SELECT pid {OURS} AND datname = %s AND wait_event = 'PgSleep'"
    found = wait_until(
        lambda: len(pids := db.column(sleeping, db.name)) == count and [pids], what="held workers"
    )
    return found[0]


def hold_fifth(db, creator=None):
    """Start ten runs. Returns the id once the fifth has inserted its row and is held."""
    db.run("INSERT INTO gate VALUES (5)")
    id = create(creator or db)
    held_workers(db)
    # A commit that waits for the disk takes the workers' earlier ones with it.
    db.run("UPDATE gate SET day = day")
    return id


def open_gate(db):
    db.run("DELETE FROM gate")


def status(db, id):
    return db.value("SELECT status FROM backfill_status WHERE backfill_id = %s", id)


def outcome(db, id):
    """Wait until the backfill has finished, and return its status."""
    return db.wait_until(
        "SELECT status FROM backfill_status WHERE backfill_id = %s AND finished_at IS NOT NULL", id
    )


def days_loaded(db, id):
    return db.column("SELECT day FROM loaded WHERE backfill_id = %s ORDER BY day", id)


def assert_finishes_once(db, id):
    open_gate(db)
    assert outcome(db, id) == "success"
    assert days_loaded(db, id) == TEN_DAYS


def errors(db, id):
    """The SQLSTATE of every attempt that failed."""
    return db.column(
        "SELECT sqlstate FROM backfill_attempts WHERE backfill_id = %s AND status = 'failed' "
        "ORDER BY run_id, attempt", id,
    )


def scheduler_pid(db):
    return db.wait_until(f"SELECT pid {OURS} AND datname = %s AND backend_type ~ 'sched'", db.name)


def wait_until_idle(db):
    db.wait_until(f"SELECT count(*) = 0 {OURS} AND datname = %s", db.name)


def refusal(connection, sql, *params):
    with pytest.raises(psycopg.Error) as raised:
        connection.run(sql, *params)
    return raised.value
