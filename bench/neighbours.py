"""What a backfill does to the latency of other work on the server."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import quantiles

from bench.measure import create, expect, wait_until_idle
from bench.results import Result, Verdict, duration, number
from bench.rig import Rig
from tools.cluster import Database

CLIENTS = 4
RATE = 200


@dataclass
class Load:
    name: str
    options: dict[str, str] | None  # of the backfill, if there is one
    latencies: list[float] = field(default_factory=list)
    runs: int = 0
    seconds: int = 0

    @property
    def p99(self) -> float:
        return quantiles(self.latencies, n=100)[-1]

    def measure(self, db: Database, seconds: int, rows_a_day: int) -> None:
        db.run("TRUNCATE loaded; CHECKPOINT")
        self.seconds += seconds
        if self.options is None:
            self.latencies += pgbench_latencies(db, seconds)
            return
        work = f"""INSERT INTO loaded REPLACE USING (date)
            SELECT :date, n, 'receipt ' || n FROM generate_series(1, {rows_a_day}) n"""
        id = create(db, work, "1990-01-01", "2019-12-31", **self.options)
        self.latencies += pgbench_latencies(db, seconds)
        status, runs = db.row(
            "SELECT status, success_runs FROM backfill_status WHERE backfill_id = %s", id
        )
        expect(status, "running", "the backfill's status when pgbench ended")
        self.runs += runs
        db.run("SELECT backfill_cancel(%s)", id)
        wait_until_idle(db)


def prepare_pgbench(db: Database) -> None:
    db.server.run("pgbench", "--initialize", f"--scale={CLIENTS}", dbname=db.name)


def pgbench_latencies(db: Database, seconds: int) -> list[float]:
    """Latencies count from when a transaction was due, so that a stall hides none."""
    db.server.run(
        "pgbench", "--no-vacuum", f"--client={CLIENTS}", f"--rate={RATE}", f"--time={seconds}",
        "--log", "--log-prefix=latencies", dbname=db.name,
    )
    (log,) = db.server.directory.glob("latencies.*")
    latencies = [int(line.split()[2]) / 1e6 for line in log.read_text().splitlines()]
    log.unlink()
    return latencies


def pgbench(rig: Rig) -> Iterator[Result]:
    alone = Load("alone", None)
    loads = [Load("at full speed", {}), Load("with `sleep => '1 s'`", {"sleep": "1 s"})]
    with rig.scratch_database() as db:
        prepare_pgbench(db)
        db.run("CREATE TABLE loaded (date date, n int, note text, PRIMARY KEY (date, n))")
        for _ in range(rig.repeat or 2):
            for load in alone, *loads:
                load.measure(db, rig.sizes.pgbench_seconds, rig.sizes.rows_a_day)
    for load in loads:
        yield Result(
            f"pgbench's 99th percentile beside a backfill {load.name}",
            f"{duration(load.p99)}, at {number(load.runs / load.seconds)} runs a second",
            "pgbench alone", duration(alone.p99),
            [Verdict(f"latency {number(load.p99 / alone.p99)}×")],
        )
