"""Timing several ways to do one piece of work, in turn, and checking what each one did."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from threading import Event

from tools.client import Row
from tools.cluster import Database, Server

Action = Callable[[], object]

# Unless a number of repetitions is asked for, a side that has taken this long is not repeated.
ENOUGH_SECONDS = 12
USUAL_REPETITIONS = 3


class WrongResult(Exception):
    """The work was not done as it should be, so its time means nothing."""


@dataclass
class Side:
    """One way to do the work. Only `run` is timed."""

    db: Database
    run: Action
    verify: Action
    reset: Action = lambda: None
    spent: float = 0  # seconds, with resetting and verifying
    times: list[float] = field(default_factory=list)
    wal_sizes: list[int] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return median(self.times)

    @property
    def wal(self) -> float:
        return median(self.wal_sizes)

    def measure(self) -> None:
        self.reset()
        # Every side then pays for the first write to each page, as when old data is mended.
        self.db.run("CHECKPOINT")
        lsn = self.db.value("SELECT pg_current_wal_insert_lsn()::text")
        self.times.append(seconds_of(self.run))
        self.wal_sizes.append(
            self.db.value("SELECT (pg_current_wal_insert_lsn() - %s::pg_lsn)::bigint", lsn)
        )
        self.verify()
        wait_until_idle(self.db)


def seconds_of(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def alternate(repeat: int | None, *sides: Side) -> None:
    """Measure each side in turn, in reverse order every other time."""
    for repetition in range(repeat or USUAL_REPETITIONS):
        for side in sides[::-1] if repetition % 2 else sides:
            if repeat or side.spent < ENOUGH_SECONDS:
                side.spent += seconds_of(side.measure)


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise WrongResult(f"{what}: {actual} instead of {expected}")


def digest(db: Database, query: str) -> Row:
    """The number of rows and the sum of their hashes, which no order of rows changes."""
    return db.row(f"SELECT count(*), sum(hash_record_extended(r, 0)) FROM ({query}) r")


def rows_check(db: Database, query: str, expected_query: str) -> Action:
    """A check that a query gives the rows that another gives now."""
    expected = digest(db, expected_query)
    return lambda: expect(digest(db, query), expected, f"the count and hash of {query}")


def create(db: Database, work: str, start: object, end: object, **options: object) -> int:
    named = "".join(f", {name} => %s" for name in options)
    call = f"SELECT backfill_create(%s, %s, %s{named})"
    return int(db.value(call, work, str(start), str(end), *map(str, options.values())))


def backfill(db: Database, work: str, start: object, end: object, **options: object) -> Action:
    """From before backfill_create to the return of backfill_wait."""
    return lambda: db.run("CALL backfill_wait(%s)", create(db, work, start, end, **options))


def psql_scripts(db: Database, *scripts: str) -> Action:
    """Each script in a psql of its own, all at once."""

    def run() -> None:
        with ThreadPoolExecutor(len(scripts)) as pool:
            list(pool.map(lambda script: db.psql(script, "--output=/dev/null"), scripts))

    return run


def wait_until_idle(db: Database) -> None:
    """No backfill gets a scheduler or a worker that the one before it has started."""
    db.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type LIKE 'backfill%'")


def _private_bytes(pid: int) -> int:
    with suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


@contextmanager
def _in_background(task: Callable[[Event], None]) -> Iterator[None]:
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(task, stop)
        try:
            yield
        finally:
            stop.set()
        future.result()


class MemoryWatch:
    """The most private memory that any worker was seen with, looking every 20 ms."""

    WORKERS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'backfill worker'"

    def __init__(self, server: Server) -> None:
        self.server = server
        self.peak = 0

    def during(self, action: Action) -> Action:
        def run() -> None:
            with _in_background(self._watch):
                action()

        return run

    def _watch(self, stop: Event) -> None:
        sizes: dict[int, int] = {}
        asked = 0.0
        with self.server.connect() as connection:
            while not stop.wait(0.02):
                if not sizes or time.monotonic() - asked > 0.5:
                    sizes = dict.fromkeys(connection.column(self.WORKERS), 0)
                    asked = time.monotonic()
                sizes = {pid: size for pid in sizes if (size := _private_bytes(pid))}
                self.peak = max([self.peak, *sizes.values()])
