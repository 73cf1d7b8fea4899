"""backfill_intervals as a driver calls it, and on ranges too long to hold or to finish."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import psycopg
import pytest

TOKYO = ZoneInfo("Asia/Tokyo")
DENVER = timezone(timedelta(hours=-7))

# Each pair is the 8th to the 16th of March in Tokyo.
NINE_DAYS = [
    ("2025-03-08", "2025-03-16"),
    ("2025-03-08 00:00", "2025-03-17T00:00:00"),
    ("2025-03-07T15:00:00Z", "2025-03-17 00:00+09"),
    (date(2025, 3, 8), date(2025, 3, 16)),
    (datetime(2025, 3, 8), datetime(2025, 3, 17)),
    (datetime(2025, 3, 8, tzinfo=TOKYO), datetime(2025, 3, 16, 8, tzinfo=DENVER)),
]

# Counted steps, a step on the grid, and a schedule that does not follow real time.
SPLITS = ["step => '7 seconds'", "step => '1 day 1 second'", "step => '1 second'",
          "schedule => '* 1-23 * * *'"]
ENDLESS = "backfill_intervals('2000-01-01', '280000-12-31', {}, timezone => 'Europe/Berlin')"


@pytest.mark.parametrize("placeholder, cursor_type, prepare", [
    ("%s", psycopg.Cursor, False),
    ("%s", psycopg.Cursor, True),
    ("%t", psycopg.Cursor, False),
    ("%b", psycopg.Cursor, False),
    ("%s", psycopg.ClientCursor, False),
], ids=["default", "prepared", "text", "binary", "client-side"])
def test_strings_dates_and_datetimes_are_bounds_as_they_are(db, placeholder, cursor_type, prepare):
    connection = db.connect(prepare_threshold=5, options="-c TimeZone=America/Lima")
    query = f"""SELECT count(*), min(interval_start), max(interval_end)
                FROM backfill_intervals({placeholder}, {placeholder}, timezone => 'Asia/Tokyo')"""
    expected = (9, datetime(2025, 3, 8, tzinfo=TOKYO), datetime(2025, 3, 17, tzinfo=TOKYO))
    for start_at, _ in NINE_DAYS:
        for _, end_at in NINE_DAYS:
            cursor = cursor_type(connection).execute(query, (start_at, end_at), prepare=prepare)
            assert cursor.fetchone() == expected, (start_at, end_at)
    assert connection.notices == []


def test_a_timedelta_is_a_step_and_none_is_the_default(db):
    query = "SELECT count(*) FROM backfill_intervals(%s, %s, %s, %s, %s, %s)"
    day = date(2025, 3, 8)
    assert db.value(query, day, day, timedelta(hours=6), None, None, None) == 4
    assert db.value(query, day, day, None, None, None, None) == 1
    with pytest.raises(psycopg.errors.NullValueNotAllowed, match="the range has no end"):
        db.value(query, day, None, None, None, None, None)


def test_memory_does_not_grow_with_the_number_of_intervals(db):
    used = "SELECT sum(total_bytes) FROM pg_backend_memory_contexts"
    connection = db.connect()
    for split in SPLITS:
        with connection.transaction():
            connection.run(f"DECLARE intervals NO SCROLL CURSOR FOR SELECT {ENDLESS.format(split)}")
            connection.run("MOVE 1000 IN intervals")
            connection.value(used)
            before = connection.value(used)
            assert connection.run("MOVE 200000 IN intervals").statusmessage == "MOVE 200000"
            assert connection.value(used) - before < 100_000, split


def test_endless_generation_can_be_cancelled(db):
    # A survey never returns to the executor, so only the calendar's own checks can stop it.
    survey = "SELECT backfill_catalog.survey('2000-01-01', '280000-12-31', step => '{}')"
    queries = [
        f"SELECT count(*) FROM {ENDLESS.format(SPLITS[0])}",
        survey.format("1 microsecond"),
        survey.format("1 second"),
        "SELECT backfill_catalog.interval_at(now(), '* * * * *', 'UTC', -2000000000)",
    ]
    connection = db.connect()
    busy = """SELECT true FROM pg_stat_activity WHERE pid = %s AND query = %s AND state = 'active'
              AND clock_timestamp() > query_start + '50 ms'"""
    pid = connection.info.backend_pid
    pool = ThreadPoolExecutor(1)
    for query in queries:
        running = pool.submit(connection.run, query)
        db.wait_until(busy, pid, query)
        db.execute("SELECT pg_cancel_backend(%s)", pid)
        assert isinstance(running.exception(timeout=60), psycopg.errors.QueryCanceled), query
    pool.shutdown()
