"""Thousands of small runs: a year of events, summed by the hour."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from bench.measure import Action, Side, alternate, backfill, psql_scripts, rows_check, twinned
from bench.results import Result, against_release, speed_at_least, time_at_most, with_release
from bench.rig import Rig, Sizes
from tools.cluster import Database, Server

START = datetime(2024, 1, 1)
HOUR = timedelta(hours=1)
EVENTS_AN_HOUR = 100

COLUMNS = "(hour timestamptz, kind int, events bigint, amount bigint, PRIMARY KEY (hour, kind))"
QUERY = """SELECT :interval_start, kind, count(*), sum(amount) FROM events
    WHERE at >= :interval_start AND at < :interval_end GROUP BY kind"""
DELETE_AND_INSERT = f"DELETE FROM hourly WHERE hour = :interval_start; INSERT INTO hourly {QUERY};"
REPLACE = f"INSERT INTO hourly REPLACE USING (hour) {QUERY}"

FRESH_TARGET = f"CREATE TABLE hourly {COLUMNS}"

# Autovacuum would end the difficulty at some moment or other.
ANALYSED_WHILE_EMPTY = f"{FRESH_TARGET} WITH (autovacuum_enabled = false); ANALYZE hourly"


def year_of_events(db: Database, sizes: Sizes) -> None:
    db.run(f"""
        CREATE TABLE events AS
        SELECT timestamptz '{START}' + n * (interval '1 hour' / {EVENTS_AN_HOUR}) AS at,
               n % 4 AS kind, n % 997 AS amount
        FROM generate_series(0, {sizes.hours * EVENTS_AN_HOUR - 1}) n;
        CREATE INDEX ON events (at)""")


def partitioned_target(sizes: Sizes) -> str:
    bounds = [
        START + HOUR * (sizes.hours * n // sizes.partitions) for n in range(sizes.partitions + 1)
    ]
    return f"{FRESH_TARGET} PARTITION BY RANGE (hour);" + "".join(
        f"CREATE TABLE hourly_{n} PARTITION OF hourly FOR VALUES FROM ('{low}') TO ('{high}');"
        for n, (low, high) in enumerate(zip(bounds, bounds[1:]))
    )


def with_bounds(start: str, end: str) -> str:
    return DELETE_AND_INSERT.replace(":interval_start", start).replace(":interval_end", end)


class Rollups:
    def __init__(self, rig: Rig, server: Server) -> None:
        self.db = rig.database(year_of_events, server)
        self.hours = [START + HOUR * n for n in range(rig.sizes.hours)]
        self.name = f"{len(self.hours):,} hourly rollups"
        self.verify = rows_check(
            self.db, "TABLE hourly",
            "SELECT date_trunc('hour', at), kind, count(*), sum(amount) FROM events GROUP BY 1, 2",
        )

    def side(self, run: Action, target: str = FRESH_TARGET) -> Side:
        def reset() -> None:
            self.db.run("DROP TABLE IF EXISTS hourly; SELECT backfill_purge('0')")
            # Before the target exists: a vacuum too would tell the planner that it is empty.
            self.db.run("VACUUM")
            self.db.run(target)

        return Side(self.db, run, self.verify, reset)

    def by_backfill(self, work: str, parallelism: int, target: str = FRESH_TARGET) -> Side:
        end = self.hours[-1] + HOUR
        run = backfill(self.db, work, START, end, step="1 hour", parallelism=parallelism)
        return self.side(run, target)

    def by_loop(self) -> Side:
        loop = f"""DO $$
            DECLARE start timestamptz := '{START}'; finish timestamptz;
            BEGIN
                FOR n IN 1..{len(self.hours)} LOOP
                    finish := start + interval '1 hour';
                    {with_bounds("start", "finish")}
                    COMMIT;
                    start := finish;
                END LOOP;
            END $$"""
        return self.side(lambda: self.db.run(loop))

    def by_two_scripts(self) -> Side:
        # With \; psql sends both statements as one request, which is one transaction.
        lines = [
            with_bounds(f"timestamptz '{hour}'", f"timestamptz '{hour + HOUR}'")
            .replace(";", r"\;", 1)
            for hour in self.hours
        ]
        return self.side(psql_scripts(self.db, "\n".join(lines[::2]), "\n".join(lines[1::2])))


def by_backfill(rig: Rig, work: str, parallelism: int, target: str = FRESH_TARGET) -> Side:
    return twinned(Rollups(rig, s).by_backfill(work, parallelism, target) for s in rig.servers())


def one_at_a_time(rig: Rig) -> Iterator[Result]:
    rollups = Rollups(rig, rig.server)
    ours, theirs = by_backfill(rig, DELETE_AND_INSERT, 1), rollups.by_loop()
    alternate(rig.repeat, ours, theirs)
    yield from with_release(
        f"{rollups.name}, one at a time", ours, "a PL/pgSQL loop with `COMMIT`", theirs,
        speed_at_least(1, ours, theirs),
    )


def two_at_a_time(rig: Rig) -> Iterator[Result]:
    rollups = Rollups(rig, rig.server)
    ours, theirs = by_backfill(rig, DELETE_AND_INSERT, 2), rollups.by_two_scripts()
    alternate(rig.repeat, ours, theirs)
    yield from with_release(
        f"{rollups.name}, two at a time", ours, "two psql scripts", theirs,
        speed_at_least(1.5, ours, theirs),
    )


def awkward_targets(rig: Rig) -> Iterator[Result]:
    rollups = Rollups(rig, rig.server)
    plain = by_backfill(rig, REPLACE, 1)
    awkward = {
        name: by_backfill(rig, REPLACE, 1, target)
        for name, target in [
            ("analysed while empty", ANALYSED_WHILE_EMPTY),
            (f"with {rig.sizes.partitions:,} partitions", partitioned_target(rig.sizes)),
        ]
    }
    alternate(rig.repeat, plain, *awkward.values())
    yield against_release(f"{rollups.name} by `REPLACE USING`, into a plain target", plain)
    for name, side in awkward.items():
        yield from with_release(
            f"{rollups.name} by `REPLACE USING`, into a target {name}", side, "a plain target",
            plain, time_at_most(2, side, plain),
        )
