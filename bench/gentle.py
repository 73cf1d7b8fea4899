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

ROUNDS = 7


def _p95(db: Database, seconds: int) -> float:
    return quantiles(pgbench_latencies(db, seconds), n=20)[-1]


def _beside_pgbench(db: Database, seconds: int) -> tuple[float, float]:
    """pgbench's 95th percentile, and the rows that the backfill fills in a second meanwhile."""
    start = time.perf_counter()
    id = start_filling(db, gentle=True)
    latency = _p95(db, seconds)
    status = db.value("SELECT status FROM backfill_status WHERE backfill_id = %s", id)
    expect(status, "running", "the backfill's status when pgbench ended")
    db.run("SELECT backfill_cancel(%s)", id)
    elapsed = time.perf_counter() - start
    wait_until_idle(db)
    return latency, db.value("SELECT count(cents) FROM orders") / elapsed


def gently(rig: Rig) -> Iterator[Result]:
    rows, seconds = rig.sizes.keyed_rows, rig.sizes.gentle_seconds
    with rig.scratch_database() as db:
        full, idle = (fill(db, rows, by_key(db, gentle=gentle)) for gentle in (False, True))
        alternate(rig.repeat or TURNS, full, idle)
        yield compared(f"filling a column of {rows:,} rows with `gentle`, on an idle server", idle,
                       "without it", full, speed_at_least(0.8, idle, full))

        prepare_pgbench(db)
        alone, beside, speeds = [], [], []
        for _ in range(rig.repeat or ROUNDS):
            load_orders(db, rows)
            db.run("CHECKPOINT")
            alone.append(_p95(db, seconds))
            db.run("CHECKPOINT")
            latency, speed = _beside_pgbench(db, seconds)
            beside.append(latency)
            speeds.append(speed)

    share = median(speeds) / (rows / full.seconds)
    yield Result(
        "pgbench's 95th percentile beside the same",
        f"{durations(beside)}, at {number(median(speeds))} rows a second",
        "pgbench alone", durations(alone),
        [at_most(1.5, "latency", median(beside), median(alone)),
         Verdict(f"{number(share)} of full speed", "≥ 0.1", share >= 0.1)],
    )
