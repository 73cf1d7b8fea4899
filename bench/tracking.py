"""What the tracking itself costs: runs that do nothing, very many of them, and the first one."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from statistics import median

from bench.measure import (
    MemoryWatch, Side, alternate, backfill, create, expect, psql_scripts, seconds_of,
    wait_until_idle,
)
from bench.results import (
    MB, Result, Verdict, at_most, compared, duration, memory_within, speed_at_least, time_at_most,
)
from bench.rig import Rig
from tools.cluster import Database

START = datetime(2020, 1, 1)
STEP = timedelta(minutes=1)
NOTHING = "SELECT 1"
START_TARGET = 0.05


def doing_nothing(db: Database, runs: int) -> Side:
    def reset() -> None:
        db.run("DROP EXTENSION backfill; CREATE EXTENSION backfill")

    def verify() -> None:
        done = db.value("SELECT count(*) FROM backfill_runs WHERE status = 'success'")
        expect(done, runs, "runs that succeeded")

    run = backfill(db, NOTHING, START, START + STEP * runs, step=STEP, parallelism=2)
    return Side(db, run, verify, reset)


def idle_runs(rig: Rig) -> Iterator[Result]:
    runs = rig.sizes.idle_runs
    with rig.scratch_database() as db:
        script = f"{NOTHING};\n" * (runs // 2)
        ours = doing_nothing(db, runs)
        theirs = Side(db, psql_scripts(db, script, script), verify=lambda: None)
        alternate(rig.repeat, ours, theirs)
    yield compared(
        f"{runs:,} runs that do nothing, two at a time", ours, "two psql scripts of `SELECT 1`",
        theirs, speed_at_least(0.5, ours, theirs),
    )


def _hold_snapshot(db: Database) -> None:
    db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")


def _tenfold(rig: Rig, old_snapshot: bool) -> Iterator[Result]:
    runs = rig.sizes.many_runs
    watches = MemoryWatch(rig.server), MemoryWatch(rig.server)
    with rig.scratch_database() as db, rig.scratch_database() as few_db:
        many, few = doing_nothing(db, runs), doing_nothing(few_db, runs // 10)
        for side, watch in zip((many, few), watches):
            side.run = watch.during(side.run)
            if old_snapshot:
                _hold_snapshot(side.db)
        alternate(rig.repeat, few, many)
    yield compared(
        f"{runs:,} runs that do nothing" + (", under an old snapshot" if old_snapshot else ""),
        many, f"{runs // 10:,} runs", few, time_at_most(12, many, few),
        memory_within(MB, watches[0].peak, watches[1].peak, ceiling=64 * MB),
    )


def many_runs(rig: Rig) -> Iterator[Result]:
    return _tenfold(rig, old_snapshot=False)


def many_runs_under_snapshot(rig: Rig) -> Iterator[Result]:
    return _tenfold(rig, old_snapshot=True)


def status(rig: Rig) -> Iterator[Result]:
    counts = rig.sizes.many_runs, 1_000
    times: dict[Database, list[float]] = {}
    with ExitStack() as stack:
        for runs in counts:
            db = stack.enter_context(rig.scratch_database())
            create(db, "SELECT pg_sleep(0.1)", START, START + STEP * runs, step=STEP, parallelism=1)
            db.wait_until("SELECT success_runs > 0 FROM backfill_status")
            times[db] = []
        for _ in range(rig.repeat or 200):
            for db in times:
                times[db].append(seconds_of(partial(db.row, "SELECT * FROM backfill_status")))
        for db in times:
            expect(db.value("SELECT status FROM backfill_status"), "running", "the status")
    many, few = (median(samples) for samples in times.values())
    yield Result(
        f"`backfill_status` while {counts[0]:,} runs are under way", duration(many),
        f"{counts[1]:,} runs", duration(few), [at_most(5, "time", many, few)],
    )


def _seconds_to_start(db: Database) -> float:
    wait_until_idle(db)
    with db.connection.transaction():
        id = create(db, "UPDATE clock SET started = clock_timestamp()", START.date(), START.date())
        committing = db.value("SELECT clock_timestamp()")
    db.run("CALL backfill_wait(%s)", id)
    return float((db.value("SELECT started FROM clock") - committing).total_seconds())


def first_run(rig: Rig) -> Iterator[Result]:
    with rig.scratch_database() as db:
        db.run("CREATE TABLE clock AS SELECT NULL::timestamptz AS started")
        times = [_seconds_to_start(db) for _ in range(rig.repeat or 15)]
    usual = median(times)
    yield Result(
        "from `COMMIT` to the first run's SQL",
        f"{duration(usual)} ({duration(min(times))} to {duration(max(times))})",
        verdicts=[Verdict("", f"≤ {duration(START_TARGET)}", usual <= START_TARGET)],
    )
