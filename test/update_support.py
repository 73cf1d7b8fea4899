"""A database of a past release that holds work in every state, and what must become of it."""

import pytest

from cluster.fault_support import LOAD, SCHEMA, TEN_DAYS, create, days_loaded, held_workers, outcome
from cluster.pipeline_support import call
from tools.release import ReleaseMissing, installation_of

# Building a release takes a while, once.
BUILDS_A_RELEASE = pytest.mark.timeout(600)

UPDATE = "ALTER EXTENSION backfill UPDATE"
ROLES = "CREATE ROLE alice LOGIN; CREATE ROLE deputy; CREATE ROLE viewer LOGIN IN ROLE pg_monitor"
USERS_OBJECTS = SCHEMA + """;
    CREATE TABLE staged (LIKE loaded);
    CREATE TABLE switches (name text);
    CREATE FUNCTION is_on(wanted text) RETURNS boolean
        RETURN EXISTS (SELECT FROM switches WHERE name = wanted);
    GRANT SELECT, INSERT ON staged, switches TO PUBLIC;

    GRANT USAGE ON SCHEMA backfill_catalog TO alice;
    GRANT SELECT ON backfill_catalog.audit TO deputy;
    REVOKE SELECT ON backfill_statements FROM PUBLIC;
    GRANT SELECT (backfill_id, asset) ON backfill_statements TO viewer;
    REVOKE EXECUTE ON FUNCTION backfill_cancel, backfill_report_html FROM PUBLIC;
    GRANT EXECUTE ON FUNCTION backfill_cancel TO deputy WITH GRANT OPTION;
    SET ROLE deputy; GRANT EXECUTE ON FUNCTION backfill_cancel TO alice; RESET ROLE;

    CREATE VIEW progress AS
        SELECT name, s.status, count(*) AS runs
        FROM backfill_status s JOIN backfill_runs USING (backfill_id) GROUP BY 1, 2;
    CREATE VIEW first_report AS SELECT backfill_report(1);
    CREATE FUNCTION failures() RETURNS SETOF backfill_attempts
        BEGIN ATOMIC SELECT * FROM backfill_attempts WHERE status = 'failed'; END"""

BREAKS = f"{LOAD}; SELECT 1 / (:day <> 3 OR NOT is_on('broken'))::int"
VIEWS = """
    SELECT relname, array_agg(attname::text ORDER BY attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relname LIKE 'backfill\\_%' AND relnamespace = 'public'::regnamespace GROUP BY 1"""

# These move with the clock, so only whether there is a value can be compared.
TICKING = {
    "eta": "eta IS NULL",
    "time_left": "time_left IS NULL",
    "lag": "lag IS NULL",
    "duration": "CASE status WHEN 'running' THEN duration * 0 ELSE duration END",
}


def release(name, pg_version=15):
    try:
        return installation_of(name, pg_version)
    except ReleaseMissing as reason:
        pytest.skip(str(reason))


def schema_version(db):
    return db.value("SELECT extversion FROM pg_extension WHERE extname = 'backfill'")


def named(db, name):
    return db.value("SELECT backfill_id FROM backfill_status WHERE name = %s", name)


def define(connection, pipeline, **asset):
    """The options are those of its second asset, so a run that waits is half done."""
    call(connection, "define_pipeline", pipeline)
    call(connection, "define_asset", pipeline, "stage",
         "INSERT INTO staged VALUES (:backfill_id, :day)")
    call(connection, "define_asset", pipeline, "load", LOAD, depends_on=["stage"], **asset)


def await_waiting(db, id, words):
    db.wait_until(
        "SELECT count(*) > 0 FROM backfill_runs WHERE backfill_id = %s AND waiting_on ~ %s",
        id, words,
    )


def fill(db):
    """Returns with two runs in flight, and everything else at rest."""
    db.run(USERS_OBJECTS)
    db.run("INSERT INTO switches VALUES ('broken'), ('hold')")
    alice = db.connect("alice")
    assert outcome(db, create(alice, name="finished", idempotency_key="first")) == "success"
    assert outcome(db, create(alice, BREAKS, name="failed")) == "failed"

    for pipeline, days in ("ticked", 2), ("due", 3):
        define(alice, pipeline)
        call(alice, "schedule", pipeline, db.value("SELECT current_date - %s", days))
        if pipeline == "ticked":
            assert call(alice, "tick") == days
            db.wait_until("SELECT status = 'success' FROM backfill_status WHERE kind = 'scheduled'")

    delayed = create(alice, BREAKS, name="delayed", retries=1, retry_delay="1 hour")
    db.wait_until("SELECT success_runs = 9 FROM backfill_status WHERE backfill_id = %s", delayed)
    define(alice, "polled", wait_for="SELECT is_on('arrived')")
    await_waiting(db, create(alice, "polled", name="polled"), "wait_for")
    define(alice, "fed", depends_on_uri=["s3://lake/orders"])
    call(alice, "publish", "s3://lake/orders", "2025-01-01", "2025-01-04")
    fed = create(alice, "fed", name="fed")
    await_waiting(db, fed, "s3://lake/orders")
    db.wait_until("SELECT success_runs = 4 FROM backfill_status WHERE backfill_id = %s", fed)
    await_waiting(db, create(alice, name="held", hold_while="SELECT is_on('hold')"), "hold_while")

    db.run("INSERT INTO gate VALUES (5)")
    paused = create(alice, name="paused", depends_on_past=True)
    held_workers(db)
    call(alice, "pause", paused)
    db.run("DELETE FROM gate")
    db.wait_until("SELECT running_runs = 0 FROM backfill_status WHERE backfill_id = %s", paused)

    db.run("INSERT INTO gate VALUES (5), (7)")
    create(alice, name="half done")
    create(alice, name="newest first", newest_first=True)
    held_workers(db, 2)
    db.run("UPDATE gate SET day = day")


def view_columns(db):
    return dict(db.rows(VIEWS))


def read_views(connection, columns):
    """Those columns of each view, as text."""
    return {
        view: connection.column(
            f"SELECT ROW({', '.join(TICKING.get(name, name) for name in names)})::text "
            f"FROM {view} ORDER BY 1")
        for view, names in columns.items()
    }


def assert_in_flight_goes_on(db):
    """What was running needs nothing but its gate opened, and keeps to its order."""
    db.run("DELETE FROM gate")
    for name, newest_first in ("half done", False), ("newest first", True):
        id = named(db, name)
        assert outcome(db, id) == "success"
        # A run whose worker was terminated waits a moment, and so may be overtaken.
        starts = db.column("SELECT interval_start FROM backfill_runs "
                           "WHERE backfill_id = %s AND attempts = 1 ORDER BY finished_at", id)
        assert len(starts) >= 9 and starts == sorted(starts, reverse=newest_first)


def assert_the_rest_goes_on(db):
    """What was waiting still is, and ends exactly once when it has what it waits for."""
    alice = db.connect("alice")
    waiting = {"failed": 9, "delayed": 9, "polled": 0, "fed": 4, "held": 0, "paused": 5}
    assert {name: len(days_loaded(db, named(db, name))) for name in waiting} == waiting

    db.run("DELETE FROM switches; INSERT INTO switches VALUES ('arrived')")
    call(alice, "publish", "s3://lake/orders", "2025-01-05", "2025-01-10")
    call(alice, "retry", named(db, "failed"))
    call(alice, "alter", named(db, "delayed"), retry_delay="0")
    call(alice, "resume", named(db, "paused"))
    call(alice, "tick")
    db.wait_until("SELECT bool_and(finished_at IS NOT NULL) FROM backfill_status")

    assert set(db.column("SELECT status FROM progress")) == {"success"}
    for id in db.column("SELECT backfill_id FROM backfill_status WHERE kind = 'manual'"):
        assert days_loaded(db, id) == TEN_DAYS
    for pipeline, start, end in db.rows(
        "SELECT name, scheduled_from, last_interval_end FROM backfill_pipelines WHERE scheduled"
    ):
        assert db.value(
            "SELECT count(*) FROM loaded JOIN backfill_status USING (backfill_id) "
            "WHERE pipeline = %s", pipeline) == (end - start).days >= 2
    assert db.rows("SELECT backfill_id, day FROM staged ORDER BY 1, 2") == db.rows(
        "SELECT backfill_id, day FROM loaded JOIN backfill_status USING (backfill_id) "
        "WHERE pipeline IS NOT NULL ORDER BY 1, 2")
    assert db.value("SELECT count(last_interval_end) FROM backfill_pipelines") == 2
    assert db.column("SELECT DISTINCT role FROM loaded") == ["alice"]
    assert create(alice, name="finished", idempotency_key="first") == named(db, "finished")
    assert db.value("SELECT count(*) FROM first_report") > 10
    assert db.value("SELECT count(*) FROM failures() WHERE sqlstate = '22012'") == 2
