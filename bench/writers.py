"""What a watch costs those who write its table, and how large its log grows."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from bench.measure import Action, Side, alternate, expect, wait_until_idle
from bench.results import Result, Verdict, at_most, compared
from bench.rig import Rig
from tools.cluster import Database

CLIENTS = 4
TICKS = 20
TABLES = ("watched", "unwatched")
SIZE = "SELECT pg_total_relation_size('backfill_catalog.source_change')"
TAKE = """SELECT count(*) > 0
          FROM backfill_catalog.source s, backfill_catalog.take_source_changes(s.source_id, true)"""


def prepare(db: Database) -> None:
    for table in TABLES:
        db.run(f"CREATE TABLE {table} (sold_at timestamptz, shop int, amount numeric)")
        (db.server.directory / f"{table}.sql").write_text(
            f"INSERT INTO {table} VALUES (now(), :client_id, 9.99)"
        )
    db.run("""
        CREATE TABLE daily (day date, amount numeric);
        SELECT backfill_define_pipeline('shop', 'daily', heal => '7 days');
        SELECT backfill_define_asset('shop', 'daily', 'INSERT INTO daily REPLACE USING (day)
            SELECT :date, sum(amount) FROM watched
            WHERE sold_at >= :interval_start AND sold_at < :interval_end');
        SELECT backfill_watch('shop', 'watched', 'sold_at')""")


def commit_rows(db: Database, table: str, rows: int) -> None:
    db.server.run(
        "pgbench", "--no-vacuum", "--protocol=prepared", f"--client={CLIENTS}",
        f"--transactions={rows // CLIENTS}", f"--file={table}.sql", dbname=db.name,
    )


def stop_waiting_for_disk(db: Database) -> None:
    db.run(f"ALTER DATABASE {db.name} SET synchronous_commit = off")


def writing(db: Database, table: str, rows: int, run: Action) -> Side:
    def verify() -> None:
        expect(db.value(f"SELECT count(*) FROM {table}"), rows, f"the rows of {table}")
        expect(db.value(TAKE), table == "watched", "whether a change was logged")

    def reset() -> None:
        db.run(f"TRUNCATE {table}")
        db.run(TAKE)

    return Side(db, run, verify, reset)


def turn_by_turn(factor: float, ours: Side, plain: Side) -> Verdict:
    """The margin is narrower than the machine's drift, which neighbouring turns share."""
    return at_most(factor, "time", median(a / b for a, b in zip(ours.times, plain.times)), 1)


def one_row_transactions(rig: Rig) -> Iterator[Result]:
    with rig.scratch_database() as db:
        prepare(db)
        for share, how in (500, ""), (100, "asynchronous "):
            rows = rig.sizes.commits // share
            if how:
                stop_waiting_for_disk(db)
            ours, plain = (
                writing(db, table, rows, partial(commit_rows, db, table, rows)) for table in TABLES
            )
            alternate(rig.repeat or 21, ours, plain)
            yield compared(
                f"{rows:,} {how}one-row transactions on a watched table, {CLIENTS} clients", ours,
                "unwatched", plain, turn_by_turn(1.15, ours, plain),
            )


def copying(rig: Rig) -> Iterator[Result]:
    rows = rig.sizes.commits
    with rig.scratch_database() as db:
        prepare(db)
        file = db.server.directory / "year.copy"
        db.run(f"""COPY (SELECT timestamptz '2025-01-01' + random() * interval '365 days', n % 100,
                                n % 10000 * 0.01 FROM generate_series(1, {rows}) n) TO '{file}'""")
        ours, plain = (
            writing(db, table, rows, partial(db.run, f"COPY {table} FROM '{file}'"))
            for table in TABLES
        )
        alternate(rig.repeat or 7, ours, plain)
        file.unlink()
    yield compared(
        f"`COPY` of {rows:,} rows of a year, in random order, into a watched table", ours,
        "unwatched", plain, turn_by_turn(1.5, ours, plain),
    )


def log_size(rig: Rig) -> Iterator[Result]:
    rows = rig.sizes.commits
    sizes = []
    with rig.scratch_database() as db:
        prepare(db)
        stop_waiting_for_disk(db)
        db.run("SELECT backfill_schedule('shop', (current_date - 1)::text)")
        for _ in range(TICKS):
            commit_rows(db, "watched", rows // TICKS)
            db.run("SELECT backfill_tick()")
            sizes.append(db.value(SIZE))
        wait_until_idle(db)
        expect(db.value("SELECT count(*) FROM watched"), rows, "the rows")
        expect(db.value(TAKE), False, "whether the last tick left a change in the log")
    early, late = sizes[TICKS // 10 - 1], sizes[-1]
    yield Result(
        f"the log's size after {rows:,} one-row transactions, with {TICKS} ticks",
        f"{late // 1024} kB", f"after {rows // 10:,}", f"{early // 1024} kB",
        [at_most(1, "size", late, early)],
    )
