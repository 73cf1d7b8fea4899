"""What docs/drivers.md says of psycopg and SQLAlchemy, and of dates and waiting in general."""

from datetime import date, datetime, timedelta

import psycopg
import pytest

from driver_support import WORK, edited, examples, take_last_day

psycopg2 = pytest.importorskip("psycopg2")
sqlalchemy = pytest.importorskip("sqlalchemy")

FAILING = "SELECT 1 / (:day - 9)"
# Its one parameter is the last day.
WRITTEN_IN = f"CALL backfill_wait(backfill_create($${WORK}$$, '2025-03-08', %s))"


@pytest.fixture
def engine(db):
    dsn = db.server.conninfo(db.name)
    return sqlalchemy.create_engine(
        "postgresql://", creator=lambda: psycopg2.connect(dsn), poolclass=sqlalchemy.pool.NullPool)


@pytest.fixture
def execute(db, engine):
    names = {
        "psycopg": psycopg, "psycopg2": psycopg2, "dsn": db.server.conninfo(db.name),
        "engine": engine, "text": sqlalchemy.text,
        "date": date, "datetime": datetime, "timedelta": timedelta,
    }
    return lambda example, work=WORK: exec(example, names | {"work": work})


@pytest.mark.parametrize("heading", ["psycopg 3", "psycopg 2", "SQLAlchemy"])
def test_a_date_ends_with_its_day_and_a_datetime_before_it(db, execute, heading):
    (example,) = examples(heading)
    for end, last in [("date(2025, 3, 16)", 16), ('"2025-03-16"', 16),
                      ("datetime(2025, 3, 16)", 15)]:
        execute(edited(example, "date(2025, 3, 16)", end))
        assert take_last_day(db) == last


@pytest.mark.parametrize("heading, code", [("psycopg 3", "sqlstate"), ("psycopg 2", "pgcode")])
def test_psycopg_gives_notices_and_the_sqlstate(execute, capsys, heading, code):
    (example,) = examples(heading)
    execute(example)
    assert "created: 9 runs of 1 day" in capsys.readouterr().out
    with pytest.raises(Exception, match="division by zero") as raised:
        execute(example, FAILING)
    assert getattr(raised.value, code) == "BF001"


@pytest.mark.parametrize("driver", [psycopg, psycopg2], ids=["3", "2"])
def test_psycopg_needs_percent_doubled_only_beside_parameters(db, driver):
    db.run(f"ALTER DATABASE {db.name} SET TimeZone = 'Asia/Tokyo'")
    connection = driver.connect(db.server.conninfo(db.name))
    connection.autocommit = True
    cursor = connection.cursor()
    with pytest.raises((IndexError, psycopg.ProgrammingError)) as raised:
        cursor.execute(WRITTEN_IN, ["2025-03-16"])
    assert getattr(raised.value, "sqlstate", None) is None
    cursor.execute(edited(WRITTEN_IN, "H%", "H%%"), ["2025-03-16"])
    assert take_last_day(db) == 16
    cursor.execute(edited(WRITTEN_IN, "%s", "'2025-03-12'"))
    assert take_last_day(db) == 12
    assert db.column("SELECT DISTINCT timezone FROM backfill_status") == ["Asia/Tokyo"]


def test_format_spoils_braces(db):
    with pytest.raises(psycopg.errors.SyntaxError, match="{"):
        db.run("SELECT backfill_create(%s, '2025-03-08', '2025-03-16')", WORK.format())


def test_sqlalchemy_takes_a_colon_for_its_own(db, engine):
    statement = edited(WRITTEN_IN, "%s", ":last")
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        def send(sql, **more):
            connection.execute(sqlalchemy.text(sql), {"last": date(2025, 3, 16)} | more)

        with pytest.raises(Exception, match="A value is required for bind parameter 'date'"):
            send(statement)
        for spelling in ("{{ date }}", r"\:date"):
            send(edited(statement, ":date", spelling))
            assert take_last_day(db) == 16
        send(edited(statement, "{{ date }}", ":date"), date=date(2025, 3, 8))
        assert take_last_day(db) == 8


def test_sqlalchemy_rolls_back_what_is_not_committed(db, execute):
    example = edited(examples("SQLAlchemy")[0], "engine.begin()", "engine.connect()")
    with pytest.raises(Exception, match="backfill 1 does not exist"):
        execute(example)
    assert db.rows("TABLE backfill_status") == []


@pytest.mark.parametrize("heading, old, new", [
    ("psycopg 3", "autocommit=True", "autocommit=False"),
    ("psycopg 2", "with conn.cursor()", "with conn, conn.cursor()"),
])
def test_a_wait_in_the_creating_transaction_is_refused(db, execute, heading, old, new):
    with pytest.raises(Exception, match="cannot wait in a transaction that has written"):
        execute(edited(examples(heading)[0], old, new))
    assert db.rows("TABLE backfill_status") == []


def test_statements_in_one_string_share_a_transaction(db):
    with pytest.raises(psycopg.errors.ActiveSqlTransaction) as raised:
        db.run(f"SELECT backfill_create($${WORK}$$, '2025-03-08', '2025-03-16');"
               "CALL backfill_wait(1)")
    assert "in one string" in raised.value.diag.message_detail


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_wait_holds_back_vacuum_only_in_a_transaction(db, held, pool, autocommit):
    with db.connect(autocommit=autocommit) as waiter:
        pid = waiter.info.backend_pid
        waited = pool.submit(waiter.run, "CALL backfill_wait(%s)", held.id)
        naps = """SELECT ARRAY[backend_xmin IS NULL] FROM pg_stat_activity
                  WHERE pid = %s AND wait_event_type = 'Extension'"""
        # The view reads those two columns at different moments, so one sample can mislead.
        samples = [db.wait_until(naps, pid) for _ in range(20)]
        assert ([True] in samples) == autocommit
        held.release()
        waited.result()
    assert take_last_day(db) == 16


def test_the_backfill_outlives_a_wait_that_times_out_or_loses_its_connection(db, held, pool):
    waiter = db.connect(options="-c statement_timeout=50ms")
    with pytest.raises(psycopg.errors.QueryCanceled):
        waiter.run("CALL backfill_wait(%s)", held.id)
    waiter = db.connect()
    pid = waiter.info.backend_pid
    waited = pool.submit(waiter.run, "CALL backfill_wait(%s)", held.id)
    db.wait_until("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                     WHERE pid = %s AND wait_event_type = 'Extension'""", pid)
    assert isinstance(waited.exception(), psycopg.OperationalError)
    held.release()
    db.run("CALL backfill_wait(%s)", held.id)
    assert take_last_day(db) == 16


@pytest.mark.parametrize("newest, end, align, left_out", [
    ("00:00", "max(sold_at::date)", True, 0),
    ("00:00", "max(sold_at)", True, 1),
    ("09:30", "max(sold_at)", True, 0),
    ("09:30", "max(sold_at)", False, 1),
    ("00:00", "max(sold_at) + interval '1 microsecond'", True, 0),
    ("09:30", "max(sold_at) + interval '1 microsecond'", False, 0),
])
def test_max_of_a_time_leaves_out_the_rows_on_the_end(db, newest, end, align, left_out):
    db.run(f"""CREATE TABLE receipts AS
                   SELECT unnest('{{2025-03-14, 2025-03-16 {newest}}}'::timestamptz[]) AS sold_at;
               CREATE TABLE copied (LIKE receipts)""")
    id = db.value(f"""
        SELECT backfill_create($$INSERT INTO copied SELECT * FROM receipts
                                 WHERE sold_at >= :interval_start AND sold_at < :interval_end$$,
                               min(sold_at), {end}, align => {align}) FROM receipts""")
    db.run("CALL backfill_wait(%s)", id)
    assert len(db.rows("TABLE receipts EXCEPT TABLE copied")) == left_out
