"""What the tracking itself costs: runs that do nothing, very many of them, and the first one."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from statistics import median

from bench.measure import (
    MemoryWatch, Side, alternate, backfill, create, expect, psql_scripts, sample, timer, twinned,
    wait_until_idle,
)
from bench.results import (
    MB, Result, Verdict, against_release, at_most, compared, duration, durations, memory_within,
    samples_against_release, speed_at_least, time_at_most, with_release,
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
    with rig.scratch_databases() as dbs:
        script = f"{NOTHING};\n" * (runs // 2)
        ours = twinned(doing_nothing(db, runs) for db in dbs)
        theirs = Side(dbs[0], psql_scripts(dbs[0], script, script), verify=lambda: None)
        alternate(rig.repeat, ours, theirs)
    yield from with_release(
        f"{runs:,} runs that do nothing, two at a time", ours, "two psql scripts of `SELECT 1`",
        theirs, speed_at_least(0.5, ours, theirs),
    )


def _hold_snapshot(db: Database) -> None:
    db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")


def _tenfold(rig: Rig, old_snapshot: bool) -> Iterator[Result]:
    runs = rig.sizes.many_runs
    what = "runs that do nothing" + (", under an old snapshot" if old_snapshot else "")
    with rig.scratch_database() as db, rig.scratch_databases() as few_dbs:
        sides = [doing_nothing(db, runs), *(doing_nothing(each, runs // 10) for each in few_dbs)]
        watches = [MemoryWatch(side.db.server) for side in sides]
        for side, watch in zip(sides, watches):
            side.run = watch.during(side.run)
            if old_snapshot:
                _hold_snapshot(side.db)
        many, few = sides[0], twinned(sides[1:])
        alternate(rig.repeat, few, many)
    yield compared(
        f"{runs:,} {what}", many, f"{runs // 10:,} runs", few, time_at_most(12, many, few),
        memory_within(MB, watches[0].peak, watches[1].peak, ceiling=64 * MB),
    )
    yield against_release(f"{runs // 10:,} {what}", few)


def many_runs(rig: Rig) -> Iterator[Result]:
    return _tenfold(rig, old_snapshot=False)


def many_runs_under_snapshot(rig: Rig) -> Iterator[Result]:
    return _tenfold(rig, old_snapshot=True)


def status(rig: Rig) -> Iterator[Result]:
    many_runs, few_runs = rig.sizes.many_runs, 1_000
    with rig.scratch_database() as large_db, rig.scratch_databases() as few_dbs:
        dbs = [large_db, *few_dbs]
        for db in dbs:
            end = START + STEP * (many_runs if db is large_db else few_runs)
            create(db, "SELECT pg_sleep(0.1)", START, end, step=STEP, parallelism=1)
            db.wait_until("SELECT success_runs > 0 FROM backfill_status")
        timers = [timer(db, "SELECT * FROM backfill_status") for db in dbs]
        many, few, *released = sample(rig.repeat or 200, *timers)
        for db in dbs:
            expect(db.value("SELECT status FROM backfill_status"), "running", "the status")
    yield Result(
        f"`backfill_status` while {many_runs:,} runs are under way", duration(median(many)),
        f"{few_runs:,} runs", duration(median(few)),
        [at_most(5, "time", median(many), median(few))],
    )
    yield samples_against_release(
        f"`backfill_status` while {few_runs:,} runs are under way", few, *released
    )


def _seconds_to_start(db: Database) -> float:
    with db.connection.transaction():
        id = create(db, "UPDATE clock SET started = clock_timestamp()", START.date(), START.date())
        committing = db.value("SELECT clock_timestamp()")
    db.run("CALL backfill_wait(%s)", id)
    wait_until_idle(db)
    return float((db.value("SELECT started FROM clock") - committing).total_seconds())


def first_run(rig: Rig) -> Iterator[Result]:
    with rig.scratch_databases() as dbs:
        for db in dbs:
            db.run("CREATE TABLE clock AS SELECT NULL::timestamptz AS started")
        ours, *released = sample(rig.repeat or 41, *(partial(_seconds_to_start, db) for db in dbs))
    work = "from `COMMIT` to the first run's SQL"
    verdict = Verdict("", f"≤ {duration(START_TARGET)}", median(ours) <= START_TARGET)
    yield Result(work, durations(ours), verdicts=[verdict])
    yield samples_against_release(work, ours, *released)
