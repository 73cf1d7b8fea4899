"""Filling a new column of a large table, in batches by key."""

from collections.abc import Iterator
from statistics import median

from bench.measure import (
    Action, Side, alternate, expect, psql_scripts, sample, seconds_of, wait_until_idle,
)
from bench.results import (
    Result, Verdict, at_most, compared, durations, speed_at_least, time_at_most,
)
from bench.rig import Rig
from tools.cluster import Database

FILL = "UPDATE orders SET cents = amount * 100 WHERE cents IS NULL"
TURNS = 3
CREATIONS = 41
BATCH_SECONDS = 0.2
SETTLING_BATCHES = 10

KEYSET_LOOP = f"""DO $$
    DECLARE
        low bigint := 0;
        high bigint;
    BEGIN
        LOOP
            SELECT max(id) INTO high
            FROM (SELECT id FROM orders WHERE id > low ORDER BY id LIMIT 10000) batch;
            EXIT WHEN high IS NULL;
            {FILL} AND id > low AND id <= high;
            COMMIT;
            low := high;
        END LOOP;
    END $$"""


def load_orders(db: Database, rows: int, spacing: int = 1) -> None:
    db.run(f"""
        DROP TABLE IF EXISTS orders;
        CREATE TABLE orders (id bigint NOT NULL, customer int, amount numeric(10, 2), cents bigint);
        INSERT INTO orders SELECT i * {spacing}::bigint, i % 9973, i % 50000 / 100.0
        FROM generate_series(1, {rows}) i;
        ALTER TABLE orders ADD PRIMARY KEY (id)""")
    db.run("VACUUM ANALYZE orders")


def fill(db: Database, rows: int, run: Action, spacing: int = 1) -> Side:
    def verify() -> None:
        expect(db.value("SELECT count(*) FROM orders WHERE cents = amount * 100"), rows, "filled")

    return Side(db, run, verify, lambda: load_orders(db, rows, spacing))


def start_filling(db: Database, **options: object) -> int:
    named = "".join(f", {name} => %s" for name in options)
    call = f"SELECT backfill_create(%s, over => 'orders'{named})"
    return int(db.value(call, FILL, *map(str, options.values())))


def by_key(db: Database, **options: object) -> Action:
    return lambda: db.run("CALL backfill_wait(%s)", start_filling(db, **options))


def _sizing(db: Database) -> Result:
    """Of every backfill so far. Its last batch has only the keys that are left."""
    times = db.column("""
        SELECT extract(epoch FROM duration)::float8
        FROM (SELECT duration, row_number() OVER (PARTITION BY backfill_id ORDER BY run_id) AS n
              FROM backfill_runs) runs WHERE n > %s""", SETTLING_BATCHES)
    work, aim = "batches that size themselves, after the first ten", "`batch_time`"
    if not times:
        return Result(work, "skipped: there are too few")
    share = sum(BATCH_SECONDS / 2 <= time <= BATCH_SECONDS * 2 for time in times) / len(times)
    verdict = Verdict(f"{share:.1%} of {len(times)} within 2×", "≥ 90%", share >= 0.9)
    return Result(work, durations(times), aim, "200 ms", [verdict])


def filling(rig: Rig) -> Iterator[Result]:
    rows = rig.sizes.keyed_rows
    work = f"filling a column of {rows:,} rows"
    with rig.scratch_database() as db:
        one, two = (fill(db, rows, by_key(db, parallelism=width)) for width in (1, 2))
        sparse = fill(db, rows, by_key(db, parallelism=2), spacing=1000)
        loop, whole = (fill(db, rows, psql_scripts(db, sql)) for sql in (KEYSET_LOOP, FILL))
        alternate(rig.repeat or TURNS, loop, one, whole, two, sparse)
        yield compared(f"{work}, one at a time", one, "a PL/pgSQL keyset loop with `COMMIT`", loop,
                       speed_at_least(1, one, loop))
        yield compared(f"{work}, two at a time", two, "one `UPDATE`", whole,
                       speed_at_least(1.5, two, whole))
        yield compared("the same with ids a thousand apart", sparse, "dense ids", two,
                       time_at_most(1.1, sparse, two))
        yield _sizing(db)


def _creation_time(db: Database) -> float:
    seconds = seconds_of(lambda: start_filling(db, paused=True))
    wait_until_idle(db)
    return seconds


def creating(rig: Rig) -> Iterator[Result]:
    rows = rig.sizes.keyed_rows
    with rig.scratch_database() as large, rig.scratch_database() as small:
        load_orders(large, rows)
        load_orders(small, rows // 100)
        ours, baseline = sample(rig.repeat or CREATIONS, lambda: _creation_time(large),
                                lambda: _creation_time(small))
    yield Result(f"`backfill_create` over {rows:,} rows", durations(ours), f"{rows // 100:,} rows",
                 durations(baseline), [at_most(2, "time", median(ours), median(baseline))])
