"""A small pipeline over a watched table, for the tests of staleness."""

from pipeline_support import call, finish_all, run

TABLES = """
    CREATE TABLE sales (sold_at timestamptz, amount int, note text);
    INSERT INTO sales SELECT day + '12 hours', 10, ''
    FROM generate_series(timestamptz '2025-03-01', '2025-03-20', '1 day') day;
    CREATE TABLE daily (day date PRIMARY KEY, total int CHECK (total < 1000));
    CREATE TABLE roll3 (day date PRIMARY KEY, total int);
    CREATE TABLE other (day date, total int);
"""
DAILY = """INSERT INTO daily REPLACE WHERE day = :date SELECT :date, sum(amount) FROM sales
           WHERE sold_at >= :interval_start AND sold_at < :interval_end"""
ROLL3 = """INSERT INTO roll3 REPLACE WHERE day = :date
           SELECT :date, sum(total) FROM daily WHERE day BETWEEN :date - 2 AND :date"""
RANGE = ("2025-03-01", "2025-03-20")

WRONG_DAYS = """
    SELECT count(*) FROM roll3 WHERE total IS DISTINCT FROM (
        SELECT sum(amount) FROM sales WHERE sold_at::date BETWEEN day - 2 AND day)"""


def open_shop(db, assets=None, **options):
    """Define, watch and load it. More assets map a name to its named arguments."""
    db.run(TABLES)
    call(db, "define_pipeline", "shop", **options)
    call(db, "define_asset", "shop", "daily", DAILY, uri="shop://daily")
    call(db, "define_asset", "shop", "roll3", ROLL3, depends_on=["daily"])
    for name, arguments in (assets or {}).items():
        call(db, "define_asset", "shop", name, **arguments)
    call(db, "watch", "shop", "sales", "sold_at")
    call(db, "create", "shop", *RANGE)
    finish_all(db)
    ends = db.rows("SELECT DISTINCT status, error FROM backfill_runs")
    assert (ends, stale(db)) == ([("success", None)], {}), (ends, stale(db))


def correct(db, day, amount=20):
    db.run("UPDATE sales SET amount = %s WHERE extract(day FROM sold_at) = %s", amount, day)


def stale(db, cause=None):
    """The days of the month that are stale, by asset."""
    return dict(db.rows(
        "SELECT asset, array_agg(extract(day FROM interval_start)::int ORDER BY interval_start)"
        " FROM backfill_stale WHERE cause = coalesce(%s, cause) GROUP BY asset", cause))


def attempted(db, id):
    """The same for a backfill's attempts."""
    return dict(db.rows(
        "SELECT t.asset, array_agg(extract(day FROM interval_start)::int ORDER BY interval_start)"
        " FROM backfill_attempts t JOIN backfill_runs USING (backfill_id, run_id)"
        " WHERE backfill_id = %s GROUP BY t.asset", id))


def redo(db, *args, pipeline="shop", **named):
    """Reprocess what is stale, and return what was attempted."""
    return attempted(db, run(db, pipeline, *args, reprocess="stale", **named))


def days(first, last):
    return list(range(first, last + 1))
