"""What the tests of control share: work that can be held or broken day by day, and ways to look."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from pipeline_support import call

# A run writes its day to "done", waits at the gate, and then fails if "broken" names the day.
TABLES = """
    CREATE TABLE done (n serial, day int);
    CREATE TABLE broken (day int, code text DEFAULT '22012');
    CREATE FUNCTION step(date date) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        today int := date - '2024-12-31';
        fault text;
    BEGIN
        INSERT INTO done (day) VALUES (today);
        PERFORM pg_advisory_xact_lock_shared(today);
        SELECT code INTO fault FROM broken WHERE day = today;
        IF FOUND THEN
            RAISE 'day % is broken', today USING ERRCODE = fault, DETAIL = 'It is in the list.';
        END IF;
    END $$;
"""
STEP = "SELECT step(:date)"

# What waiting_on says with each waiting_code.
REASONS = {
    "paused": r"backfill_resume\(\d+\)",
    "max_failures": r"backfill_retry\(\d+\): it has reached max_failures",
    "stopped": r"backfill_retry\(\d+\)",
    "restored": r"backfill_resume\(\d+\): it was restored, copied or upgraded",
    "restarted": r"backfill_resume\(\d+\) or backfill_tick\(\): the server restarted",
    "owner_login": r"its owner to be able to connect, and then backfill_(resume|retry)\(\d+\): .+",
    "owner_dropped": r"backfill_cancel\(\d+\), by a superuser: role .+ no longer exists",
    "workers_off": r"backfill.max_workers to be raised from 0",
    "max_workers": r"a free worker \(backfill.max_workers\)",
    "max_worker_processes": r"a free worker slot \(max_worker_processes\)",
    "resources": r"disk space or memory; .+",
    "crashes": r"its turn: runs that were in flight at repeated crashes .+",
    "lock": r"a lock on a table of asset .+",
    "overlap": r"an overlapping run of backfill \d+",
    "gentle": r"other connections to be idle \(gentle\)",
    "sleep": r"the end of its sleep",
    "hold_while": r"hold_while.+",
    "replica_lag": r"replica lag .+",
    "retry": r"(retry \d+ of \d+|a retry|another try at half its size), after: .+",
    "yield": r"a delay, after it yielded .+",
    "turn": r"its turn after .+\)(, which it meets in table .+)?",
    "depends_on_past": r"its turn after .+, for depends_on_past|the interval before it, .+",
    "upstream": r"the upstream .+",
    "wait_for": r"the wait_for query of .+",
}


def prepare(db):
    if db.value("SELECT to_regclass('done') IS NULL"):
        db.run(TABLES)


def create(db, days, work=STEP, **options):
    """A backfill of the days 1 to "days", counted from 2025-01-01."""
    prepare(db)
    last = db.value("SELECT date '2024-12-31' + %s", days)
    return call(db, "create", work, "2025-01-01", last, **options)


def break_days(db, *days, code="22012"):
    prepare(db)
    db.run("INSERT INTO broken SELECT unnest(%s::int[]), %s", list(days), code)


class Gate:
    """Runs of STEP for these days wait, with their row written, until they are let through."""

    def __init__(self, db, days):
        self.connection = db.connect()
        self.connection.run("SELECT pg_advisory_lock(unnest(%s::int[]))", list(days))

    def await_runs(self, count):
        """Wait until exactly so many stand here, and return their days."""
        def waiting():
            days = self.connection.column(
                "SELECT objid::int FROM pg_locks JOIN pg_database d ON d.oid = database"
                " WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()")
            return [sorted(days)] if len(days) == count else None

        return self.connection.wait_until(waiting)[0]

    def let_through(self, *days):
        self.connection.run("SELECT pg_advisory_unlock(unnest(%s::int[]))", list(days))

    def open(self):
        self.connection.run("SELECT pg_advisory_unlock_all()")


def runs(db, id, column="status"):
    return db.column(
        f"SELECT {column} FROM backfill_runs WHERE backfill_id = %s ORDER BY interval_start", id)


def run_of(db, id, day):
    return runs(db, id, "run_id")[day - 1]


def attempts(db, id, columns="sqlstate"):
    found = db.rows(
        f"SELECT {columns} FROM backfill_attempts WHERE backfill_id = %s ORDER BY run_id, attempt",
        id)
    return [row if len(row) > 1 else row[0] for row in found]


def status(db, id, column="status"):
    return db.value(f"SELECT {column} FROM backfill_status WHERE backfill_id = %s", id)


def await_status(db, id, condition):
    db.wait_until(f"SELECT {condition} FROM backfill_status WHERE backfill_id = %s", id)


def waiting_code(db, id, words=""):
    """The code, if waiting_on has these words. It is checked against waiting_on either way."""
    code, reason = db.row(
        "SELECT waiting_code, waiting_on FROM backfill_status WHERE backfill_id = %s", id)
    assert (code is None) == (reason is None), (code, reason)
    assert code is None or re.fullmatch(REASONS[code], reason, re.S), (code, reason)
    return code if words in (reason or "") else None


def await_reason(db, id, words):
    db.wait_until(lambda: waiting_code(db, id, words))


def await_code(db, id, code):
    db.wait_until(lambda: waiting_code(db, id) == code)


def done(db):
    """The days that have committed, in the order in which they began."""
    return db.column("SELECT day FROM done ORDER BY n")


def workers(db):
    """How many workers each backfill of this database has."""
    return dict(db.rows(
        "SELECT split_part(application_name, ' ', 2)::int, count(*) FROM pg_stat_activity"
        " WHERE backend_type = 'backfill worker' AND datname = current_database()"
        " AND application_name <> '' GROUP BY 1"))


def await_quiet(db):
    """Wait until no process of ours is left in this database: then nothing more can happen."""
    db.wait_until(
        "SELECT count(*) = 0 FROM pg_stat_activity"
        " WHERE backend_type LIKE 'backfill%' AND datname = current_database()")


def most_at_once(db, since="-infinity"):
    """The most attempts that were in progress together, of those that began after "since"."""
    return db.value("""
        SELECT max(at_once) FROM (
            SELECT sum(change) OVER (ORDER BY at, change) AS at_once
            FROM backfill_attempts,
                 LATERAL (VALUES (started_at, 1), (finished_at, -1)) e (at, change)
            WHERE started_at > %s) moments""", since)


def miscounted(db):
    """Where backfill_summary differs from a count of the runs, in one snapshot."""
    return db.rows("""
        SELECT * FROM backfill_summary s
        FULL JOIN (SELECT backfill_id, status, count(*) FROM backfill_runs GROUP BY 1, 2) r
            USING (backfill_id, status)
        WHERE s.runs IS DISTINCT FROM r.count""")


@contextmanager
def in_background(connection, sql):
    """Run a statement on another thread. It is cancelled if it outlasts the block."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(connection.run, sql)
        try:
            yield future
        finally:
            if not future.done():
                connection.cancel()
