"""The guards see a fault that shows only in a run far from the first."""

import psycopg
import pytest

from pipeline_support import call

pytestmark = pytest.mark.usefixtures("slow")

TABLES = """CREATE TABLE source (ts timestamptz, day date, hour int, minute int);
            CREATE TABLE sales (LIKE source)"""
IN_INTERVAL = "SELECT * FROM source WHERE ts >= :interval_start AND ts < :interval_end"
DAY = "day = :date"
HOUR = "day = :date AND hour = :hour"


def is_told(db, function, *args, **named):
    """Whether a guard refuses the call or warns."""
    db.notices.clear()
    try:
        call(db, function, *args, **named)
    except psycopg.Error as error:
        assert error.sqlstate == "BF010"
        return True
    return any(notice.startswith("WARNING") and "guard" in notice for notice in db.notices)


@pytest.mark.parametrize("schedule, condition, unit", [
    ("0 0 * * *", DAY, "25 hours"),
    ("0 0 * * mon-fri", DAY, "25 hours"),
    ("0 0 1,15 * *", DAY, "25 hours"),
    ("0 0 * 1-7,9-12 *", DAY, "25 hours"),
    ("0 * * * *", HOUR, "1 hour"),
    ("0 * * * mon-fri", HOUR, "1 hour"),
    ("0 * 1-28 * *", HOUR, "1 hour"),
    ("* 9-17 * * *", HOUR + " AND minute = :minute", "1 minute"),
])
def test_rows_that_only_the_longest_interval_leaves_out_are_told(db, schedule, condition, unit):
    db.run(TABLES)
    split = {"start_at": "2024-01-01 09:00", "schedule": schedule, "timezone": "Asia/Tokyo",
             "end_at": "2024-01-03" if unit == "1 minute" else "2024-09-30"}
    leaves_rows_out = db.value(
        "SELECT max(interval_end - interval_start) > %s FROM backfill_intervals(%s, %s, "
        "schedule => %s)", unit, split["start_at"], split["end_at"], schedule)
    narrow = f"INSERT INTO sales SELECT * FROM source WHERE {condition}"
    whole = f"INSERT INTO sales {IN_INTERVAL}"

    assert is_told(db, "create", narrow, **split, paused=True) == leaves_rows_out
    assert not is_told(db, "create", whole, **split, paused=True)
    id = db.value("SELECT max(backfill_id) FROM backfill_status")
    assert is_told(db, "alter", id, work=narrow) == leaves_rows_out

    call(db, "define_pipeline", "p", schedule=schedule, timezone="Asia/Tokyo")
    assert not is_told(db, "define_asset", "p", "a", whole)
    assert is_told(db, "define_asset", "p", "a", narrow) == leaves_rows_out


def test_a_time_of_day_comes_round_again(db):
    db.run(TABLES)
    for step, condition in [("1 hour", "hour = :hour"),
                            ("1 minute", "hour = :hour AND minute = :minute")]:
        for end in "2024-03-30 08:00", "2024-04-02":
            for day, is_wrong in ("true", True), (DAY, False):
                work = f"INSERT INTO sales REPLACE WHERE {condition} AND {day} {IN_INTERVAL}"
                assert is_told(db, "create", work, "2024-03-30 06:00", end, step=step,
                               timezone="Europe/Paris", paused=True) == is_wrong, (work, end)
