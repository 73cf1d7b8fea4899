"""What backfills that only wait cost: the speed of one that can run, and the processor's time."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

from bench.measure import create, expect, wait_until_idle
from bench.results import Result, Verdict, number
from bench.rig import Rig
from tools.cluster import Database

LEAST_SPEED = 0.9
MOST_OF_A_CORE = 0.03

PROCESSES = "SELECT pid FROM pg_stat_activity WHERE backend_type LIKE 'backfill%'"
DAYS = "FROM generate_series(1, %s::int) n, LATERAL (SELECT (date '2000-01-01' + n)::text) d (day)"


def _ticks(pid: int) -> tuple[int, int]:
    """The processor's time in a process, and in those of its children that have exited."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, children_user, children_system = map(int, fields[11:15])
    return user + system, children_user + children_system


def cpu_seconds(db: Database) -> float:
    """Of the extension's processes, of the postmaster, and of every process that it has reaped."""
    while True:
        with suppress(FileNotFoundError, ProcessLookupError):
            own, exited = _ticks(db.server.pid)
            living = sum(_ticks(pid)[0] for pid in db.column(PROCESSES))
            # A process that exited meanwhile would have been counted twice, or not at all.
            if _ticks(db.server.pid)[1] == exited:
                return (own + exited + living) / os.sysconf("SC_CLK_TCK")


def _share_of_a_core(db: Database, seconds: float) -> float:
    before, start = cpu_seconds(db), time.monotonic()
    time.sleep(seconds)
    return (cpu_seconds(db) - before) / (time.monotonic() - start)


def _runs_a_second(db: Database, seconds: float) -> float:
    """Over a fixed time, since a backfill that is starved could take minutes for a fixed number."""
    id = create(db, "SELECT pg_sleep(0.1), :date", "2010-01-01", "2014-12-31")
    start = time.monotonic()
    time.sleep(seconds)
    runs = db.value("SELECT success_runs FROM backfill_status WHERE backfill_id = %s", id)
    rate = float(runs / (time.monotonic() - start))
    db.run("SELECT backfill_cancel(%s)", id)
    return rate


def _until_all_wait(db: Database, backfills: int, option: str) -> None:
    """One that is being polled may show nothing at that moment, so once is enough for each."""
    seen: set[int] = set()

    def all_seen() -> bool:
        shown = "SELECT backfill_id FROM backfill_status WHERE waiting_on LIKE %s"
        seen.update(db.column(shown, f"%{option}%"))
        return len(seen) == backfills

    db.wait_until(all_seen, timeout=180)


def _beside(rig: Rig, db: Database, creation: str, backfills: int, option: str) -> Iterator[Result]:
    seconds, turns = rig.sizes.waiting_seconds, range(rig.repeat or 2)
    alone = median(_runs_a_second(db, seconds) for _ in turns)
    wait_until_idle(db)

    ids = db.column(f"SELECT {creation} {DAYS}", backfills)
    _until_all_wait(db, backfills, option)
    share = _share_of_a_core(db, 2 * seconds)
    beside = median(_runs_a_second(db, seconds) for _ in turns)
    waiting = db.value(
        "SELECT sum(queued_runs) FROM backfill_status WHERE backfill_id = ANY (%s::bigint[])", ids
    )
    expect(waiting, backfills, "runs that still wait")

    speed = beside / alone
    what = f"{backfills} backfills that wait on `{option}`"
    yield Result(
        f"runs of 100 ms beside {what}", f"{number(beside)} a second", "the same alone",
        f"{number(alone)} a second",
        [Verdict(f"speed {number(speed)}×", f"≥ {LEAST_SPEED}×", speed >= LEAST_SPEED)],
    )
    yield Result(
        f"{what}, and nothing else", f"{share:.1%} of a core",
        verdicts=[Verdict("", f"< {MOST_OF_A_CORE:.0%}", share < MOST_OF_A_CORE)],
    )


def held(rig: Rig) -> Iterator[Result]:
    with rig.scratch_database() as db:
        db.run("CREATE TABLE gate AS SELECT false AS open")
        creation = """backfill_create('SELECT :date', day, day,
                                      hold_while => 'SELECT NOT open FROM gate')"""
        yield from _beside(rig, db, creation, rig.sizes.held, "hold_while")


def polled(rig: Rig) -> Iterator[Result]:
    with rig.scratch_database() as db:
        db.run("""CREATE TABLE arrived (day date PRIMARY KEY);
                  SELECT backfill_define_pipeline('late');
                  SELECT backfill_define_asset('late', 'a', 'SELECT :date',
                      wait_for => 'SELECT EXISTS (SELECT FROM arrived WHERE day = :date)')""")
        creation = "backfill_create('late', day, day)"
        yield from _beside(rig, db, creation, rig.sizes.polled, "wait_for")
