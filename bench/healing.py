"""Pipelines that mend themselves: what a few corrected days cost, and a tick that finds none."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from statistics import median

from bench import sales
from bench.measure import (
    Side, alternate, backfill, digest, expect, sample, seconds_of, wait_until_idle,
)
from bench.results import Result, at_most, compared, duration, speed_at_least
from bench.rig import Rig
from tools.cluster import Database

CORRECTED_DAYS = 3
WRITES_A_TICK = 10

TARGETS = """
    CREATE TABLE sales (LIKE source INCLUDING ALL) WITH (autovacuum_enabled = false);
    CREATE TABLE totals (date date, shop int, revenue numeric, PRIMARY KEY (date, shop));
    CREATE TABLE means (date date, shop int, revenue numeric, PRIMARY KEY (date, shop))"""
ASSETS = {
    "sales": sales.MERGE,
    "totals": """INSERT INTO totals REPLACE WHERE date = :date
                 SELECT date, shop, sum(quantity * amount) FROM sales
                 WHERE date = :date GROUP BY date, shop""",
    "means": """INSERT INTO means REPLACE WHERE date = :date
                SELECT :date, shop, avg(revenue) FROM totals
                WHERE date BETWEEN :date - 6 AND :date GROUP BY shop""",
}
MEANS_IN_ONE_GO = """
    SELECT date, shop, avg(sum(quantity * amount))
                       OVER (PARTITION BY shop ORDER BY date ROWS 6 PRECEDING)
    FROM source GROUP BY date, shop"""


def _load(db: Database, first: date, days: int, rows_a_day: int) -> Callable[[], object]:
    """The pipeline "shop", which watches its source and heals. Returns a way to load it again."""
    sales.create_table(db, "source", sales.generated(first, days, rows_a_day))
    db.run(f"ANALYZE source; {TARGETS}")
    db.run("SELECT backfill_define_pipeline('shop', heal => '100 years')")
    for upstream, (name, sql) in zip([None, *ASSETS], ASSETS.items()):
        db.run("SELECT backfill_define_asset('shop', %s, %s, depends_on => %s)",
               name, sql, upstream and [upstream])
    db.run("SELECT backfill_watch('shop', 'source', 'date')")
    load = backfill(db, "shop", first, first + timedelta(days - 1))
    load()
    db.run("SELECT backfill_schedule('shop')")
    wait_until_idle(db)
    db.run("VACUUM ANALYZE")
    return load


def corrected_days(rig: Rig) -> Iterator[Result]:
    days, rows = rig.sizes.days, rig.sizes.rows_a_day
    # Far apart, so that each has seven means of its own.
    corrected = [sales.FIRST_DAY + timedelta(days * (n + 1) // (CORRECTED_DAYS + 1))
                 for n in range(CORRECTED_DAYS)]
    with rig.scratch_database() as db:

        def correct() -> None:
            db.run("UPDATE source SET quantity = quantity + 1"
                   " WHERE date = ANY (%s) AND business_key %% 100 = 0", corrected)

        def heal() -> None:
            db.run("CALL backfill_wait(%s)",
                   db.value("SELECT backfill_create('shop', reprocess => 'stale')"))

        def verify() -> None:
            expect(digest(db, "TABLE means"), digest(db, MEANS_IN_ONE_GO), "the means")
            expect(db.value("SELECT count(*) FROM backfill_stale"), 0, "stale intervals")

        redo = _load(db, sales.FIRST_DAY, days, rows)
        healing, redoing = Side(db, heal, verify, correct), Side(db, redo, verify, correct)
        alternate(rig.repeat, healing, redoing)
    yield compared(
        f"healing {CORRECTED_DAYS} corrected days of {days} × {rows:,} rows, three assets", healing,
        "redoing them all", redoing, speed_at_least(25, healing, redoing),
    )


def _tick_after_writes(db: Database) -> Callable[[], float]:
    def measure() -> float:
        for _ in range(WRITES_A_TICK):
            db.run("""INSERT INTO source SELECT current_date, coalesce(max(business_key), 0) + 1
                      FROM source WHERE date = current_date""")
        return seconds_of(lambda: expect(db.value("SELECT backfill_tick()"), 0, "runs queued"))

    return measure


def idle_tick(rig: Rig) -> Iterator[Result]:
    counts = 10 * rig.sizes.days, rig.sizes.days
    with rig.scratch_database() as long_db, rig.scratch_database() as short_db:
        dbs = long_db, short_db
        for db, days in zip(dbs, counts):
            _load(db, db.value("SELECT current_date") - timedelta(days), days, 10)
            db.run("SELECT backfill_tick()")
        samples = sample(rig.repeat or 100, *map(_tick_after_writes, dbs))
        long, short = (median(times) for times in samples)
        # The ticks were idle since nothing was stale, and not since they do not look.
        for db in dbs:
            db.run("DELETE FROM source WHERE date = current_date - 1")
            expect(db.value("SELECT backfill_tick()"), 1, "runs queued for a correction")
    yield Result(
        f"a tick with nothing stale, {counts[0]:,} days loaded and today's rows being written",
        duration(long), f"{counts[1]:,} days", duration(short), [at_most(2, "time", long, short)],
    )
