"""What `gentle` spares other connections, and what it costs when there are none."""

import time
from collections.abc import Iterator
from statistics import median, quantiles

from bench.keys import TURNS, by_key, fill, load_orders, start_filling
from bench.measure import alternate, expect, wait_until_idle
from bench.neighbours import pgbench_latencies, prepare_pgbench
from bench.results import Result, Verdict, at_most, compared, durations, number, speed_at_least
from bench.rig import Rig
from tools.cluster import Database

ROUNDS = 9
FILLED = "SELECT coalesce(rows_updated, 0)::bigint FROM backfill_status WHERE backfill_id = %s"


def _p95(db: Database, seconds: int) -> float:
    return quantiles(pgbench_latencies(db, seconds), n=20)[-1]


def _beside_pgbench(db: Database, id: int, seconds: int) -> tuple[float, float]:
    """pgbench's 95th percentile, and the rows that the paused backfill fills in a second."""
    before = db.value(FILLED, id)
    start = time.perf_counter()
    db.run("SELECT backfill_resume(%s)", id)
    latency = _p95(db, seconds)
    db.run("SELECT backfill_pause(%s)", id)
    elapsed = time.perf_counter() - start
    wait_until_idle(db)
    status = db.value("SELECT status FROM backfill_status WHERE backfill_id = %s", id)
    expect(status, "paused", "the backfill's status after pgbench")
    return latency, (db.value(FILLED, id) - before) / elapsed


def idle(rig: Rig) -> Iterator[Result]:
    rows = rig.sizes.keyed_rows
    with rig.scratch_database() as db:
        full, gentle = (fill(db, rows, by_key(db, gentle=gentle)) for gentle in (False, True))
        alternate(rig.repeat or TURNS, full, gentle)
    yield compared(f"filling a column of {rows:,} rows with `gentle`, on an idle server", gentle,
                   "without it", full, speed_at_least(0.8, gentle, full))


def beside_pgbench(rig: Rig) -> Iterator[Result]:
    rows, seconds = rig.sizes.keyed_rows, rig.sizes.gentle_seconds
    alone, beside, speeds = [], [], []
    with rig.scratch_database() as db:
        prepare_pgbench(db)
        load_orders(db, rows)
        db.run("CHECKPOINT")
        id = start_filling(db, gentle=True, paused=True)
        for _ in range(rig.repeat or ROUNDS):
            alone.append(_p95(db, seconds))
            latency, speed = _beside_pgbench(db, id, seconds)
            beside.append(latency)
            speeds.append(speed)
        expect(db.value("SELECT count(cents) FROM orders"), db.value(FILLED, id), "filled")
        db.run("SELECT backfill_cancel(%s)", id)
        full = fill(db, rows, by_key(db))
        alternate(1, full)

    share = median(speeds) / (rows / full.seconds)
    yield Result(
        f"pgbench's 95th percentile beside filling a column of {rows:,} rows with `gentle`",
        f"{durations(beside)}, at {number(median(speeds))} rows a second",
        "pgbench alone", durations(alone),
        [at_most(1.5, "latency", median(beside), median(alone)),
         Verdict(f"{number(share)} of full speed", "≥ 0.1", share >= 0.1)],
    )
