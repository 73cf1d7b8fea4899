"""Pipelines, and what a long past costs them: each case beside the same with a tenth of it."""

from collections.abc import Iterator
from itertools import count
from statistics import median

from bench import past
from bench.measure import (
    Side, alternate, backfill, expect, sample, timer, twinned, wait_until_idle,
)
from bench.past import HOUR, START
from bench.results import (
    Result, against_release, at_most, compared, duration, time_at_most, wal_at_most,
)
from bench.rig import Rig
from tools.cluster import Database

GROWTH = 2
LATEST_TEN = "SELECT * FROM backfill_status ORDER BY backfill_id DESC LIMIT 10"
SINGLE_RUNS = 10


def _hours_of(db: Database, pipeline: str, hours: int, assets: int) -> Side:
    def reset() -> None:
        db.run("SELECT backfill_purge('0')")
        db.run("VACUUM")

    def verify() -> None:
        done = db.value("SELECT count(*) FROM backfill_asset_runs WHERE status = 'success'")
        expect(done, hours * assets, "assets that succeeded")

    run = backfill(db, pipeline, START, START + hours * HOUR, parallelism=1)
    return Side(db, run, verify, reset)


def _chain(db: Database, assets: int, hours: int) -> Side:
    past.chain_of_assets(db, "chain", assets)
    return _hours_of(db, "chain", hours, assets)


def small_pipeline(rig: Rig) -> Iterator[Result]:
    runs = rig.sizes.pipeline_runs
    with rig.scratch_databases() as dbs:
        ours = twinned(_chain(db, 3, runs) for db in dbs)
        alternate(rig.repeat, ours)
    yield against_release(f"{runs:,} runs of a chain of three assets that do nothing", ours)


def many_assets(rig: Rig) -> Iterator[Result]:
    assets = rig.sizes.assets
    with rig.scratch_database() as db, rig.scratch_database() as few_db:
        many, few = _chain(db, assets, 10), _chain(few_db, assets // 10, 100)
        alternate(rig.repeat, many, few)
    yield compared(
        f"10 runs of a chain of {assets} assets", many, f"100 runs of {assets // 10}", few,
        time_at_most(GROWTH, many, few),
    )


def finished_backfills(rig: Rig) -> Iterator[Result]:
    counts = rig.sizes.finished, rig.sizes.finished // 10
    queries = {
        "the latest ten of `backfill_status`": LATEST_TEN,
        "an idle `backfill_tick()`": "SELECT backfill_tick()",
    }
    with rig.scratch_database() as many_db, rig.scratch_database() as few_db:
        dbs = many_db, few_db
        for db, backfills in zip(dbs, counts):
            past.schedule(db)
            past.repeat_backfills(db, backfills)
            db.run("VACUUM ANALYZE")
            latest = [row[0] for row in db.rows(LATEST_TEN)]
            expect(latest, [backfills - n for n in range(10)], "the latest ten")
        for work, query in queries.items():
            samples = sample(rig.repeat or 100, *(timer(db, query) for db in dbs))
            many, few = (median(times) for times in samples)
            yield Result(
                f"{work}, after {counts[0]:,} backfills", duration(many),
                f"{counts[1]:,} backfills", duration(few), [at_most(GROWTH, "time", many, few)],
            )


def _upstream(db: Database, pieces: int) -> Side:
    """Runs that come one at a time, as from a schedule, so that each is compacted by itself."""
    starts = (START + n * HOUR for n in count())

    def run() -> None:
        for _, start in zip(range(SINGLE_RUNS), starts):
            backfill(db, "up", start, start + HOUR)()
            wait_until_idle(db)

    def verify() -> None:
        found = db.value("SELECT count(*) FROM backfill_coverage, unnest(covered)")
        expect(found, pieces + 1, "pieces of coverage")

    return Side(db, run, verify)


def coverage_in_pieces(rig: Rig) -> Iterator[Result]:
    counts, runs = (rig.sizes.pieces, rig.sizes.pieces // 10), rig.sizes.pipeline_runs
    beside, baseline = f"with coverage in {counts[0]:,} pieces", f"{counts[1]:,} pieces"
    with rig.scratch_database() as many_db, rig.scratch_database() as few_db:
        dbs = many_db, few_db
        for db, pieces in zip(dbs, counts):
            past.pieces_of_coverage(db, pieces)
        many, few = map(_upstream, dbs, counts)
        alternate(rig.repeat, many, few)
        yield compared(
            f"{SINGLE_RUNS} upstream backfills of one run, {beside}", many, baseline, few,
            wal_at_most(GROWTH, many, few),
        )

        for db in dbs:
            backfill(db, "up", START, START + runs * HOUR)()
        many, few = (_hours_of(db, "down", runs, 1) for db in dbs)
        alternate(rig.repeat, many, few)
        yield compared(
            f"{runs:,} downstream runs, {beside}", many, baseline, few,
            time_at_most(GROWTH, many, few),
        )
