"""A backfill carries on, exactly once, through pg_repack and through a full disk."""

import pytest

from fault_support import outcome
from maintenance_support import CannotMount, SmallDisk, repack

HOURS = 17544  # in 2023 and 2024
TABLE = "CREATE TABLE loaded (hour timestamptz, mark text)"
LOAD = "INSERT INTO loaded VALUES (:interval_start, 'loaded')"


def assert_each_hour_is_loaded_once(db):
    assert db.rows("""
        SELECT hour, count(mark) FROM loaded
        FULL JOIN generate_series(timestamptz '2023-01-01', '2024-12-31 23:00', '1 hour') hour
            USING (hour)
        GROUP BY hour HAVING count(mark) <> 1 ORDER BY hour LIMIT 10""") == []
    assert db.rows("SELECT status, count(*) FROM backfill_runs GROUP BY 1") == [("success", HOURS)]
    assert db.row("""
        SELECT sum(abs(queued_runs)), sum(abs(running_runs)), sum(abs(failed_runs)),
               sum(abs(cancelled_runs)), sum(success_runs), sum(rows_inserted)
        FROM backfill_status""") == (0, 0, 0, 0, HOURS, HOURS)


def test_repacking_the_whole_database_loses_no_record_of_a_run(make_server):
    server = make_server()
    if not server.has_extension("pg_repack"):
        pytest.skip(f"pg_repack is not installed for PostgreSQL {server.version}")
    db = server.create_database()
    # While this is true the runs are slow enough to outlast pg_repack, however busy the machine.
    db.run("CREATE TABLE pace AS SELECT true AS slow")
    db.run(TABLE)
    id = db.value(
        "SELECT backfill_create(%s, '2023-01-01', '2024-12-31', '1 hour')",
        f"{LOAD}; SELECT pg_sleep(0.01) FROM pace WHERE slow",
    )
    db.wait_until("SELECT count(*) >= 100 FROM loaded")

    assert "backfill_catalog.run" in repack(db)
    assert db.value("SELECT count(*) FROM loaded") < HOURS
    db.run("UPDATE pace SET slow = false")
    assert outcome(db, id) == "success"
    # Any run whose success went unrecorded is done again here.
    db.run("SELECT backfill_retry(%s)", id)

    assert outcome(db, id) == "success"
    assert_each_hour_is_loaded_once(db)


@pytest.fixture
def disk():
    try:
        small = SmallDisk()
    except CannotMount as reason:
        pytest.skip(str(reason))
    yield small
    small.remove()


def test_backfills_carry_on_after_the_disk_was_full_for_two_seconds(disk, make_server):
    server = make_server()
    db = disk.create_database(server)
    db.run(TABLE)
    # More backfills than workers, so that some are in mid-run and others try to start.
    ids = db.column("""
        SELECT backfill_create(%s, first::date, (first + '3 months - 1 day')::date, '1 hour',
                               retries => 3, retry_delay => '1 s')
        FROM generate_series(timestamp '2023-01-01', '2024-12-31', '3 months') first""", LOAD)
    db.wait_until("SELECT count(*) >= 100 FROM loaded")

    # Filling the disk takes a while, in which the runs must not come to their end.
    holder = db.connect(autocommit=False)
    holder.run("LOCK loaded IN SHARE MODE")
    disk.be_full(db, seconds=2, meanwhile=holder.commit)
    assert db.value("SELECT count(*) FROM loaded") < HOURS

    assert {outcome(db, id) for id in ids} == {"success"}
    assert_each_hour_is_loaded_once(db)
    assert server.crashes() == []


def test_a_backfill_starts_after_the_disk_was_too_full_to_claim_a_run(disk, make_server):
    server = make_server()
    db = disk.create_database(server)
    db.run(TABLE)
    for _ in range(10):
        outcome(db, db.value("SELECT backfill_create('SELECT :date', '2023-01-01', '2023-01-01')"))
    db.run("VACUUM FULL")
    creator = db.connect(autocommit=False)
    id = creator.value(
        "SELECT backfill_create(%s, '2023-01-01', '2023-01-10', '1 hour', 1, retries => 3)", LOAD
    )
    # With that history our pages count as full, so the next row of each table needs a new one.
    for table in db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'backfill_catalog'"):
        creator.run(f"ALTER TABLE backfill_catalog.{table} SET (fillfactor = 10)")

    disk.be_full(db, seconds=2, meanwhile=creator.commit)
    assert "No space left on device" in server.log()

    assert outcome(db, id) == "success"
    assert db.row("SELECT count(*), count(DISTINCT hour) FROM loaded") == (240, 240)
