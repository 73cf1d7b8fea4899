"""Everyday SQL whose runs touch each other's rows, with the default options.

Each either leaves the rows that one query over the whole source gives, or its user is told.
"""

import psycopg
import pytest

from control_support import Gate
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")

# A row for each of 60 days, from 2025-01-01 to 2025-03-01. No two sums of a week are equal.
SOURCE = """
    CREATE TABLE src AS SELECT n AS id, date '2024-12-31' + n AS day, n * n AS amount
                        FROM generate_series(1, 60) n;
"""
RANGE = ("2025-01-01", "2025-03-01")


def backfill(db, *args, **options):
    """It must succeed with no warning about wrong rows, which "strict" would make a refusal."""
    db.run("SET backfill.strict = on")
    id = call(db, "create", *args, **options)
    assert finish(db, id) == "success", db.rows("SELECT DISTINCT error FROM backfill_runs")


def assert_rows(db, table, query):
    expected = sorted(db.rows(query), key=str)
    assert expected and sorted(db.rows(f"TABLE {table}"), key=str) == expected


def told(db, strict, *args, **options):
    """The SQL must be refused by a guard, or, unless "strict", warned of. Returns the advice."""
    hints = []
    with db.connect() as connection:
        connection.add_notice_handler(
            lambda notice: notice.severity == "WARNING" and hints.append(notice.message_primary))
        connection.run(f"SET backfill.strict = {strict}")
        try:
            call(connection, "create", *args, **options, paused=True)
        except psycopg.Error as error:
            assert error.sqlstate == "BF010"
            return error.diag.message_hint
    assert not strict and hints
    assert db.value("SELECT cardinality(warnings) > 0 FROM backfill_status")
    return " ".join(hints)


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_look_back_leaves_each_row_once(db, key):
    db.run(f"{SOURCE} CREATE TABLE dst (id int, day date {key}, amount int)")
    backfill(db, """INSERT INTO dst REPLACE WHERE day BETWEEN :date - 3 AND :date
                    SELECT * FROM src WHERE day BETWEEN :date - 3 AND :date""", *RANGE)
    assert_rows(db, "dst", "TABLE src")


def test_a_merge_on_ids_that_every_day_has_leaves_the_last_days_values(db):
    db.run("""CREATE TABLE src AS SELECT id, date '2025-01-01' + n AS day, id + n AS amount
                                  FROM generate_series(0, 7) n, generate_series(1, 2000) id;
              CREATE TABLE dst (LIKE src)""")
    backfill(db, """MERGE INTO dst t USING (SELECT * FROM src WHERE day = :date) s ON t.id = s.id
                    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
             "2025-01-01", "2025-01-08")
    assert_rows(db, "dst", "SELECT * FROM src WHERE day = '2025-01-08'")


def test_backfills_of_one_date_take_turns_though_their_intervals_do_not_overlap(db):
    db.run("""CREATE TABLE src AS SELECT id, date '2025-01-08' AS day
                                  FROM generate_series(1, 100) id;
              CREATE TABLE dst (LIKE src)""")
    work = """INSERT INTO dst REPLACE WHERE day = :date SELECT * FROM src WHERE day = :date;
              SELECT pg_advisory_xact_lock_shared(1)"""
    gate = Gate(db, [1])
    east = call(db, "create", work, "2025-01-08", "2025-01-08", timezone="Pacific/Kiritimati")
    gate.await_runs(1)
    west = call(db, "create", work, "2025-01-08", "2025-01-08", timezone="Pacific/Pago_Pago")
    # It is held back, or else it too has written its rows and stands at the gate.
    db.wait_until("""SELECT waiting_on LIKE %s OR (SELECT count(*) = 2 FROM pg_locks
                                                   WHERE locktype = 'advisory' AND NOT granted)
                     FROM backfill_runs WHERE backfill_id = %s""", f"%backfill {east}%", west)
    gate.open()
    assert (finish(db, east), finish(db, west)) == ("success", "success")
    assert_rows(db, "dst", "TABLE src")


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_seven_day_sum_waits_for_the_seven_days_of_its_upstream(db, newest_first):
    db.run(f"""{SOURCE} CREATE TABLE daily (day date, amount bigint);
               CREATE TABLE roll7 (LIKE daily); SET backfill.strict = on""")
    call(db, "define_pipeline", "sums")
    call(db, "define_asset", "sums", "daily", """
        INSERT INTO daily REPLACE WHERE day = :date
        SELECT day, sum(amount) FROM src WHERE day = :date GROUP BY day""")
    call(db, "define_asset", "sums", "roll7", """
        INSERT INTO roll7 REPLACE WHERE day = :date
        SELECT :date, sum(amount) FROM daily WHERE day BETWEEN :date - 6 AND :date""",
         depends_on=["daily"])
    backfill(db, "sums", *RANGE, newest_first=newest_first)
    assert_rows(db, "roll7",
                "SELECT day, sum(amount) OVER (ORDER BY day ROWS 6 PRECEDING) FROM src")


MONTH_OF_A_DAY = """SELECT date_trunc('month', day)::date AS month, sum(amount) AS amount
                    FROM src WHERE day = :date GROUP BY 1"""
WRONG = {
    "a month replaced by each of its days": (
        "year int, month int, amount bigint", {},
        """INSERT INTO dst REPLACE USING (year, month)
           SELECT :year, :month, sum(amount) FROM src WHERE day = :date"""),
    "a monthly sum merged from each day": (
        "month date, amount bigint", {},
        f"""MERGE INTO dst t USING ({MONTH_OF_A_DAY}) s ON t.month = s.month
            WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""),
    "a monthly sum upserted from each day": (
        "month date PRIMARY KEY, amount bigint", {},
        f"""INSERT INTO dst {MONTH_OF_A_DAY}
            ON CONFLICT (month) DO UPDATE SET amount = excluded.amount"""),
    "only the last day of each week": (
        "LIKE src", {"step": "7 days"},
        "INSERT INTO dst SELECT * FROM src WHERE day = :end_date"),
    "an append of all from the start on": (
        "day date", {},
        "INSERT INTO dst SELECT day FROM src WHERE day >= :start_date"),
    "a merge that has the day only in ON": (
        "LIKE src", {},
        """MERGE INTO dst t USING src s ON t.id = s.id AND t.day = :date
           WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""),
}


@pytest.mark.parametrize("name", WRONG)
def test_sql_that_is_wrong_in_any_order_is_told(db, name):
    columns, options, work = WRONG[name]
    db.run(f"{SOURCE} CREATE TABLE dst ({columns})")
    for strict in True, False:
        told(db, strict, work, "2025-01-01", "2025-01-28", **options)


def test_weeks_from_sunday_that_replace_weeks_from_monday_get_a_hint_that_works(db):
    db.run(f"{SOURCE} CREATE TABLE dst (week date, amount bigint)")
    weeks = "SELECT date_trunc('week', day)::date, sum(amount) FROM src {} GROUP BY 1"
    work = "INSERT INTO dst REPLACE USING (week) " + weeks.format(
        "WHERE day >= :interval_start AND day < :interval_end")
    for strict in True, False:
        assert "0 0 * * mon" in told(db, strict, work, *RANGE, schedule="weekly")
    backfill(db, work, *RANGE, schedule="0 0 * * mon")
    assert_rows(db, "dst", weeks.format(""))


def test_days_that_each_rebuild_their_month_go_in_order_within_it(db):
    db.run(f"{SOURCE} CREATE TABLE dst (m date, amount bigint)")
    months = "SELECT date_trunc('month', day)::date, sum(amount) FROM src {} GROUP BY 1"
    backfill(db, "INSERT INTO dst REPLACE WHERE m = date_trunc('month', :date) " + months.format(
        "WHERE date_trunc('month', day) = date_trunc('month', :date)"), *RANGE)
    assert_rows(db, "dst", months.format(""))
    assert db.value("""
        SELECT bool_and(started_at >= previous_end)
        FROM (SELECT started_at, lag(finished_at) OVER (
                  PARTITION BY date_trunc('month', interval_start) ORDER BY interval_start)
              FROM backfill_runs) runs (started_at, previous_end)""")


def test_hours_rebuild_the_days_of_the_rows_that_arrived_in_them(db):
    db.run("""CREATE TABLE src AS
                  SELECT timestamptz '2025-01-08' + n * interval '20 minutes' AS arrived_at,
                         date '2025-01-08' - n % 5 AS day, n AS amount
                  FROM generate_series(0, 71) n;
              CREATE TABLE dst (day date, amount bigint)""")
    backfill(db, """
        INSERT INTO dst REPLACE USING (day)
        SELECT day, sum(amount) FROM src
        WHERE day IN (SELECT day FROM src
                      WHERE arrived_at >= :interval_start AND arrived_at < :interval_end)
        GROUP BY day""", "2025-01-08", "2025-01-08", step="1 hour")
    assert_rows(db, "dst", "SELECT day, sum(amount) FROM src GROUP BY day")


def test_a_slowly_changing_dimension_closes_the_versions_that_a_day_lacks(db):
    # Customer 1 changes, 2 leaves and comes back, 3 stays, and 4 comes late and leaves.
    db.run("""CREATE TABLE versions (id int, tier text, valid_from date, valid_to date);
              INSERT INTO versions VALUES
                  (1, 'tin', '2025-01-01', '2025-01-04'), (1, 'gold', '2025-01-04', NULL),
                  (2, 'tin', '2025-01-01', '2025-01-03'), (2, 'tin', '2025-01-07', NULL),
                  (3, 'gold', '2025-01-01', NULL), (4, 'tin', '2025-01-05', '2025-01-10');
              CREATE TABLE src AS
                  SELECT day::date, id, tier
                  FROM generate_series(date '2025-01-01', '2025-01-10', '1 day') day
                  JOIN versions ON daterange(valid_from, valid_to) @> day::date;
              CREATE TABLE dst (LIKE versions)""")
    backfill(db, """
        MERGE INTO dst t USING (SELECT * FROM src WHERE day = :date) s
        ON t.id = s.id AND t.tier = s.tier AND t.valid_to IS NULL
        WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.tier, :date, NULL)
        WHEN NOT MATCHED BY SOURCE AND t.valid_to IS NULL THEN UPDATE SET valid_to = :date""",
             "2025-01-01", "2025-01-10", depends_on_past=True)
    assert_rows(db, "dst", "TABLE versions")


def test_steps_of_28_days_look_up_their_fiscal_period(db):
    db.run(f"""{SOURCE} CREATE TABLE dst (period int, amount bigint);
               CREATE TABLE calendar AS SELECT date '2025-01-01' + n AS day, 1 + n / 28 AS period
                                        FROM generate_series(0, 83) n""")
    backfill(db, """
        INSERT INTO dst REPLACE WHERE period = (SELECT period FROM calendar WHERE day = :date)
        SELECT period, sum(amount) FROM src JOIN calendar USING (day)
        WHERE period = (SELECT period FROM calendar WHERE day = :date) GROUP BY period""",
             "2025-01-01", "2025-03-25", step="28 days")
    assert_rows(db, "dst", "SELECT 1 + (id - 1) / 28, sum(amount) FROM src GROUP BY 1")


def test_weeks_from_sunday_that_are_filed_under_the_monday_before_are_told(db):
    db.run(f"{SOURCE} CREATE TABLE dst (week date, amount bigint)")
    work = """INSERT INTO dst REPLACE WHERE week = {0}
              SELECT {0}, sum(amount) FROM src WHERE day BETWEEN :start_date AND :end_date"""
    truncated = work.format("date_trunc('week', :date)")
    assert "0 0 * * mon" in told(db, True, truncated, *RANGE, schedule="weekly")
    backfill(db, truncated, *RANGE, schedule="0 0 * * mon")
    assert_rows(db, "dst", "SELECT date_trunc('week', day)::date, sum(amount) FROM src GROUP BY 1")
    backfill(db, work.format(":date"), *RANGE, schedule="weekly")


def test_a_total_by_day_alone_may_be_narrowed_by_a_parameter(db):
    db.run(f"{SOURCE} CREATE TABLE dst (day date, amount bigint)")
    totals = "SELECT day, sum(amount) FROM src WHERE {} GROUP BY 1"
    work = "INSERT INTO dst REPLACE WHERE day = :date " + totals.format("day = :date AND id > :n")
    backfill(db, work, *RANGE, params='{"n": 9}')
    assert_rows(db, "dst", totals.format("id > 9"))


TO_DATE = """SELECT 1, date_trunc('month', day), sum(amount) FROM src
             WHERE day BETWEEN date_trunc('month', :date) AND :date GROUP BY 2"""
BY_ID = """INSERT INTO dst SELECT 1, day, amount FROM src WHERE day = :date
           ON CONFLICT (id) DO UPDATE SET """


@pytest.mark.parametrize("key, work", [
    ("day", """INSERT INTO dst REPLACE WHERE day = :date
               SELECT 1, day, amount + coalesce((SELECT amount FROM dst WHERE day = :date - 1), 0)
               FROM src WHERE day = :date"""),
    ("day", f"INSERT INTO dst REPLACE WHERE day = date_trunc('month', :date) {TO_DATE}"),
    ("day", f"INSERT INTO dst REPLACE USING (day) {TO_DATE}"),
    ("day", "INSERT INTO dst REPLACE USING (day) " + TO_DATE.replace(
        "day BETWEEN date_trunc('month', :date) AND :date",
        "date_trunc('month', day) = date_trunc('month', :date)")),
    ("day", """INSERT INTO dst REPLACE WHERE day BETWEEN :date - 3 AND :date
               SELECT * FROM src WHERE day BETWEEN :date - 3 AND :date"""),
    ("id", BY_ID + "amount = excluded.amount"),
    ("id", BY_ID + "day = excluded.day, amount = excluded.amount WHERE excluded.day > dst.day"),
    ("id", BY_ID + "day = greatest(dst.day, excluded.day), amount = dst.amount + excluded.amount"),
])
def test_newest_first_is_told_just_where_it_changes_the_rows(db, key, work):
    db.run(f"{SOURCE} CREATE TABLE dst (id int, day date, amount bigint, PRIMARY KEY ({key}))")
    backfill(db, work, "2025-01-01", "2025-01-06")
    oldest_first = sorted(db.rows("TABLE dst"))
    db.run("TRUNCATE dst; RESET backfill.strict")
    id = call(db, "create", work, "2025-01-01", "2025-01-06", newest_first=True)
    assert finish(db, id) == "success"
    warnings = db.value("SELECT warnings FROM backfill_status WHERE backfill_id = %s", id)
    assert ("newest_first" in str(warnings)) == (sorted(db.rows("TABLE dst")) != oldest_first)
