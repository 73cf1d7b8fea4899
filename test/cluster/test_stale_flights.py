"""A year of flights out of New York: a correction redoes the intervals that it reaches, no more.

The flights are generated, unless BACKFILL_TEST_FLIGHTS names a .csv.gz of real ones with a header.
"""

import gzip
import os

import pytest

from pipeline_support import call, finish

FLIGHTS = os.environ.get("BACKFILL_TEST_FLIGHTS")
ZONE = "America/New_York"
YEAR = "2013-01-01", "2013-12-31"

TABLES = """
    CREATE TABLE flights (time_hour timestamptz, date date, origin text, carrier text, flight int,
                          dest text, dep_delay int);
    CREATE INDEX ON flights (date);
    CREATE INDEX ON flights (time_hour);
    CREATE TABLE daily (date date, origin text, departures bigint, delay bigint,
                        PRIMARY KEY (date, origin));
    CREATE TABLE means (date date, origin text, delay numeric, PRIMARY KEY (date, origin));
    CREATE TABLE report (month date, origin text, mean numeric, worst numeric,
                         PRIMARY KEY (month, origin))"""
# The last of a day's flights leave on the next day in UTC. Some are cancelled, and have no delay.
GENERATED = f"""
    INSERT INTO flights
    SELECT (date + make_time(hour, 0, 0)) AT TIME ZONE '{ZONE}', date,
           (ARRAY['EWR', 'JFK', 'LGA'])[1 + hour % 3], 'UA', hour, 'IAH',
           nullif((day * 31 + hour * 17) % 90 - 10, 0)
    FROM generate_series(0, 364) day, LATERAL (SELECT date '2013-01-01' + day) d (date),
         generate_series(5, 23) hour"""

THE_DAY = {"date": "date = :date",
           "time_hour": "time_hour >= :interval_start AND time_hour < :interval_end"}
ROLLUP = """INSERT INTO daily REPLACE WHERE date = :date
            SELECT :date, origin, count(dep_delay), sum(dep_delay) FROM flights
            WHERE {} GROUP BY origin"""
MEAN = """INSERT INTO means REPLACE WHERE date = :date
          SELECT :date, origin, sum(delay) / sum(departures) FROM daily
          WHERE date BETWEEN :date - 6 AND :date GROUP BY origin"""
REPORT = """INSERT INTO report REPLACE WHERE month = :interval_start::date
            SELECT :interval_start::date, origin, avg(delay), max(delay) FROM means
            WHERE date >= :interval_start::date AND date < :interval_end::date GROUP BY origin"""

# Each table from the one before it, in one go.
RECOMPUTED = {
    "daily": "SELECT date, origin, count(dep_delay) AS departures, sum(dep_delay) AS delay"
             " FROM flights GROUP BY 1, 2",
    "means": "SELECT date, origin, sum(delay) OVER week / sum(departures) OVER week AS delay"
             " FROM daily WINDOW week AS (PARTITION BY origin ORDER BY date ROWS 6 PRECEDING)",
    "report": "SELECT date_trunc('month', date)::date, origin, avg(delay), max(delay)"
              " FROM means GROUP BY 1, 2",
}

DELAYS, UNREAD = "dep_delay = dep_delay + 5", "dest = lower(dest)"
CORRECTIONS = [
    (DELAYS, "2013-06-12", {"rollup": 1, "mean": 7, "report": 1}),
    (DELAYS, "2013-06-28", {"rollup": 1, "mean": 7, "report": 2}),
    # The clocks change on these two days.
    (DELAYS, "2013-03-10", {"rollup": 1, "mean": 7, "report": 1}),
    (DELAYS, "2013-11-03", {"rollup": 1, "mean": 7, "report": 1}),
    (UNREAD, "2013-09-30", {"rollup": 1}),
]

pytestmark = pytest.mark.usefixtures("slow")


def load_flights(db):
    db.run(TABLES)
    if FLIGHTS:
        copying = db.connection.cursor().copy("COPY flights FROM STDIN (FORMAT csv, HEADER)")
        with gzip.open(FLIGHTS) as file, copying as copy:
            copy.write(file.read())
    else:
        db.run(GENERATED)
    db.run("ANALYZE flights")


def run_both(db, *range, **options):
    """Returns how many attempts each asset made."""
    ids = []
    for pipeline in "days", "months":
        ids.append(call(db, "create", pipeline, *range, **options))
        assert finish(db, ids[-1]) == "success"
    return dict(db.rows("""SELECT asset, count(*) FROM backfill_attempts
                           WHERE backfill_id = ANY (%s) GROUP BY 1""", ids))


def assert_recomputed(db):
    assert db.rows("TABLE backfill_stale") == []
    steps = ", ".join(f"{table} AS ({query})" for table, query in RECOMPUTED.items())
    for table in RECOMPUTED:
        assert db.rows(f"TABLE {table} ORDER BY 1, 2") \
            == db.rows(f"WITH {steps} TABLE {table} ORDER BY 1, 2")


@pytest.mark.parametrize("column", THE_DAY)
def test_a_corrected_day_redoes_itself_its_seven_means_and_their_months(db, column):
    load_flights(db)
    call(db, "define_pipeline", "days", timezone=ZONE)
    call(db, "define_asset", "days", "rollup", ROLLUP.format(THE_DAY[column]))
    call(db, "define_asset", "days", "mean", MEAN, depends_on=["rollup"], uri="flights://means")
    call(db, "define_pipeline", "months", schedule="monthly", timezone=ZONE)
    call(db, "define_asset", "months", "report", REPORT, depends_on_uri=["flights://means"])
    call(db, "watch", "days", "flights", column)
    assert run_both(db, *YEAR) == {"rollup": 365, "mean": 365, "report": 12}
    assert_recomputed(db)

    for change, day, attempts in CORRECTIONS:
        db.run(f"UPDATE flights SET {change} WHERE date = %s", day)
        assert run_both(db, reprocess="stale") == attempts, day
        assert_recomputed(db)
