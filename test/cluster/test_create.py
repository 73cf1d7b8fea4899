"""From backfill_create to mended rows, through real workers."""

import threading

import psycopg
import pytest

pytestmark = pytest.mark.usefixtures("slow")

MERGE = """
    MERGE INTO sales AS t
    USING (SELECT * FROM source WHERE date = :date) AS s
    ON  t.business_key = s.business_key
    AND t.date = s.date
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND t.date = :date THEN DELETE;
"""
REPLACE = """
    INSERT INTO TABLE sales
    REPLACE USING (date)
    SELECT * FROM source WHERE date = :date;
"""
LOG_DATE = "INSERT INTO log VALUES (:date)"
NINE_DAYS = "SELECT backfill_create(%s, '2025-03-08', '2025-03-16')"
STATUS_IS = "SELECT status = %s FROM backfill_status WHERE backfill_id = %s"
OUR_PROCESSES = """
    SELECT count(*) FROM pg_stat_activity
    WHERE backend_type LIKE 'backfill%' AND datname = current_database()
"""


@pytest.fixture
def log(db):
    db.run("CREATE TABLE log (date date, at timestamptz DEFAULT clock_timestamp())")


@pytest.mark.parametrize("statement", [MERGE, REPLACE], ids=["merge", "replace"])
def test_nine_days_are_mended_and_no_other_is_touched(db, statement):
    db.run("""
        CREATE TABLE source AS
            SELECT date '2025-03-01' + day AS date, business_key, business_key AS amount
            FROM generate_series(0, 30) day, generate_series(1, 20) business_key;
        CREATE TABLE sales AS SELECT date, business_key + 1 business_key, 0 amount FROM source;
        CREATE TABLE before AS SELECT ctid AS place, * FROM sales
    """)
    db.run("CALL backfill_wait(%s)", db.value(NINE_DAYS, statement))

    inside = "WHERE date BETWEEN '2025-03-08' AND '2025-03-16' ORDER BY date, business_key"
    assert db.rows(f"SELECT * FROM sales {inside}") == db.rows(f"SELECT * FROM source {inside}")
    outside = inside.replace("BETWEEN", "NOT BETWEEN")
    assert db.rows(f"SELECT ctid, * FROM sales {outside}") == db.rows(
        f"SELECT * FROM before {outside}"
    )
    assert db.notices[0] == (
        "NOTICE: backfill 1 created: 9 runs of 1 day, 2025-03-08 to 2025-03-16 (UTC), 4 at a time"
    )
    assert db.rows("SELECT status, runs, percent FROM backfill_summary") == [("success", 9, 100)]


def test_four_runs_are_in_flight_together_and_never_five(db):
    db.run("CREATE TABLE spans (start timestamptz, stop timestamptz)")
    with db.connect() as gate:
        gate.run("SELECT pg_advisory_lock(1)")
        backfill = db.value(
            "SELECT backfill_create(%s, '2025-01-01', '2025-02-09')",
            """SELECT pg_advisory_xact_lock_shared(1), pg_sleep(0.01), :date;
               INSERT INTO spans VALUES (now(), clock_timestamp())""",
        )
        db.wait_until(lambda: db.value(OUR_PROCESSES + "AND wait_event = 'advisory'") == 4)
        assert db.row("SELECT running_runs, queued_runs FROM backfill_status") == (4, 36)
    db.run("CALL backfill_wait(%s)", backfill)

    most = """SELECT max((SELECT count(*) FROM spans b WHERE a.start BETWEEN b.start AND b.stop))
              FROM spans a"""
    assert db.value(most) == 4


def test_parallelism_binds_where_more_workers_could_be_had(db):
    db.run("CALL backfill_wait(backfill_create('SELECT pg_sleep(0.02), :date', "
           "'2025-03-01', '2025-03-20', parallelism => 2))")
    assert db.value("""
        SELECT max((SELECT count(*) FROM backfill_runs b
                    WHERE a.started_at >= b.started_at AND a.started_at < b.finished_at))
        FROM backfill_runs a""") <= 2


def test_a_worker_lasts_across_runs(db):
    db.run("CALL backfill_wait(backfill_create('SELECT :date', '2025-01-01', '2025-12-31', "
           "parallelism => 1))")
    assert db.value("SELECT count(DISTINCT pid) FROM backfill_runs") < 10


def test_a_rollback_starts_nothing(db, log):
    with db.connect() as caller, caller.transaction(force_rollback=True):
        caller.run(NINE_DAYS, LOG_DATE)
        assert caller.value("SELECT status FROM backfill_status") == "queued"
        assert db.value(OUR_PROCESSES) == 0
    assert db.value(OUR_PROCESSES) == 0

    # Had the first been left anywhere, the scheduler that this one starts would have run it.
    db.run("CALL backfill_wait(backfill_create('SELECT :date', '2025-03-08', '2025-03-08'))")
    assert db.column("SELECT backfill_id FROM backfill_status") == [2]
    assert db.value("SELECT count(*) FROM log") == 0


def test_a_caller_who_disconnects_at_once_loses_nothing(db, log):
    with db.connect() as caller:
        caller.run(NINE_DAYS, LOG_DATE)
    db.wait_until("SELECT count(*) = 9 FROM log")
    db.wait_until(STATUS_IS, "success", 1)
    assert db.row("SELECT count(*), count(DISTINCT date) FROM log") == (9, 9)


def test_no_process_remains_afterwards(db):
    db.run("CALL backfill_wait(%s)", db.value(NINE_DAYS, "SELECT :date"))
    db.wait_until(lambda: db.value(OUR_PROCESSES) == 0)


def test_a_failing_run_changes_nothing_and_the_others_go_on(db, log):
    backfill = db.value(NINE_DAYS, f"{LOG_DATE}; SELECT 1 / (:day - 10)")
    db.wait_until(STATUS_IS, "failed", backfill)

    assert db.column("SELECT extract(day FROM date) FROM log ORDER BY 1") == [8, 9, *range(11, 17)]
    assert db.row(
        "SELECT interval_start::date::text, sqlstate, error, rows_inserted FROM backfill_runs "
        "WHERE status = 'failed'"
    ) == ("2025-03-10", "22012", "division by zero", None)
    counts = db.row("SELECT success_runs, failed_runs, rows_inserted FROM backfill_status")
    assert counts == (8, 1, 8)


def test_an_error_in_a_deferred_constraint_fails_the_run(db):
    db.run("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    backfill = db.value(NINE_DAYS, "INSERT INTO once VALUES (:day), (:day)")
    db.wait_until(STATUS_IS, "failed", backfill)
    assert db.rows("SELECT DISTINCT status, sqlstate FROM backfill_runs") == [("failed", "23505")]
    assert db.value("SELECT count(*) FROM once") == 0


@pytest.mark.parametrize("newest_first", [False, True])
def test_runs_go_in_order(db, log, newest_first):
    db.run(
        "CALL backfill_wait(backfill_create(%s, '2025-03-08', '2025-03-16', parallelism => 1, "
        "newest_first => %s))",
        LOG_DATE,
        newest_first,
    )
    days = db.column("SELECT extract(day FROM date) FROM log ORDER BY at")
    assert days == sorted(range(8, 17), reverse=newest_first)


def test_runs_have_the_settings_that_the_sql_was_written_under(db):
    db.run("""
        CREATE SCHEMA shop;
        CREATE TABLE shop.seen (zone text, start timestamptz, literal date);
        SET search_path = shop, public;
        SET DateStyle = 'ISO, DMY'
    """)
    db.run(
        "CALL backfill_wait(backfill_create(%s, '2025-03-08', '2025-03-08', timezone => %s))",
        "INSERT INTO seen VALUES (current_setting('TimeZone'), :interval_start, '01/02/2025')",
        "Asia/Tokyo",
    )
    assert db.row("SELECT zone, start::text, literal::text FROM seen") == (
        "Asia/Tokyo",
        "2025-03-07 15:00:00+00",
        "2025-02-01",
    )


def test_concurrent_requests_with_one_idempotency_key_make_one_backfill(db, log):
    request = "SELECT backfill_create(%s, '2025-03-08', '2025-03-16', idempotency_key => 'k')"
    ids = []
    with db.connect() as first, db.connect() as second:
        rival = threading.Thread(target=lambda: ids.append(second.value(request, LOG_DATE)))
        with first.transaction():
            ids.append(first.value(request, LOG_DATE))
            rival.start()
            db.wait_until("SELECT pg_blocking_pids(%s) <> '{}'", second.info.backend_pid)
        rival.join()
    assert ids == [1, 1]
    db.run("CALL backfill_wait(1)")
    assert db.value("SELECT count(*) FROM log") == 9


def test_a_read_only_transaction_can_preview_but_not_create(db):
    with db.connect() as reader:
        reader.run("SET default_transaction_read_only = on")
        assert reader.value(
            "SELECT count(*) FROM backfill_preview('SELECT :date', '2025-03-08', '2025-03-16')"
        ) == 9
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            reader.run(NINE_DAYS, "SELECT :date")


def test_a_run_that_cancels_itself_fails_and_changes_nothing(db, log):
    backfill = db.value(NINE_DAYS, f"{LOG_DATE}; SELECT backfill_cancel(:backfill_id, :run_id)")
    db.wait_until(STATUS_IS, "failed", backfill)
    assert db.rows("SELECT DISTINCT status, sqlstate FROM backfill_runs") == [("failed", "55000")]
    assert db.value("SELECT count(*) FROM log") == 0
