"""Timing several ways to do one piece of work, in turn, and checking what each one did."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from statistics import median
from threading import Event

from tools.client import Row
from tools.cluster import Database, Server

Action = Callable[[], object]

# Unless a number of repetitions is asked for, a side that has taken this long is not repeated.
ENOUGH_SECONDS = 12
USUAL_REPETITIONS = 3

# The most that anything may take, as a multiple of what it took in the last release.
SLOWDOWN = 1.1
# A side and its twin take no more turns once they have used this long, even if it is close.
PATIENCE_SECONDS = 45


class WrongResult(Exception):
    """The work was not done as it should be, so its time means nothing."""


@dataclass
class Side:
    """One way to do the work. Only `run` is timed."""

    db: Database
    run: Action
    verify: Action
    reset: Action = lambda: None
    twin: "Side | None" = None  # the same work by the last release
    spent: float = 0  # seconds, with resetting and verifying
    times: list[float] = field(default_factory=list)
    wal_sizes: list[int] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return median(self.times)

    @property
    def wal(self) -> float:
        return median(self.wal_sizes)

    @property
    def slowdowns(self) -> list[float]:
        """Turn by turn, since the machine's speed drifts little between neighbours."""
        assert self.twin
        return [ours / theirs for ours, theirs in zip(self.times, self.twin.times)]

    def needs_a_turn(self, repeat: int | None) -> bool:
        if repeat:
            return len(self.times) < repeat
        if not self.twin:
            return len(self.times) < USUAL_REPETITIONS and self.spent < ENOUGH_SECONDS
        if len(self.times) < USUAL_REPETITIONS:
            return True
        # A sequential sign test: go on until the turns on one side of the limit clearly outnumber
        # those on the other. Short turns are noisier, and cheaper, so they need a greater lead.
        lead = abs(sum(1 if ratio <= SLOWDOWN else -1 for ratio in self.slowdowns))
        needed = 5 if self.spent / len(self.times) < 2 else 3
        return lead < needed and self.spent + self.twin.spent < PATIENCE_SECONDS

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


def twinned(sides: Iterable[Side]) -> Side:
    """One side for each of Rig.servers: ours, and the last release's if there is that."""
    ours, *released = sides
    ours.twin = released[0] if released else None
    return ours


def alternate(repeat: int | None, *sides: Side) -> None:
    """Measure each side in turn, next to its twin, in reverse order every other time."""
    for repetition in count():
        due = [side for side in sides if side.needs_a_turn(repeat)]
        if not due:
            return
        turns = [each for side in due for each in (side, side.twin) if each]
        for side in turns[::-1] if repetition % 2 else turns:
            side.spent += seconds_of(side.measure)


def sample(times: int, *measures: Callable[[], float]) -> Sequence[list[float]]:
    """Like alternate, for what takes milliseconds. Returns the figures of each."""
    figures: list[list[float]] = [[] for _ in measures]
    turns = list(zip(measures, figures))
    for repetition in range(times):
        for measure, own in turns[::-1] if repetition % 2 else turns:
            own.append(measure())
    return figures


def timer(db: Database, query: str) -> Callable[[], float]:
    return lambda: seconds_of(lambda: db.rows(query))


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
