"""What the cases share: servers, tables that are built once, and the sizes of the work."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tools.cluster import Database, Server
from tools.installation import TOP, Installation
from tools.release import ReleaseMissing, installation_of, past_releases

RELEASE = past_releases()[-1]


class Unavailable(Exception):
    """This machine lacks something that a case needs."""


@dataclass(frozen=True)
class Sizes:
    days: int = 365
    rows_a_day: int = 10_000
    hours: int = 8_760
    partitions: int = 1_000
    idle_runs: int = 20_000
    many_runs: int = 1_000_000
    large_interval: int = 5_000_000
    wide_rows: int = 20_000
    pgbench_seconds: int = 4
    pipeline_runs: int = 500
    held: int = 480
    polled: int = 200
    waiting_seconds: int = 4
    finished: int = 43_200
    pipelines: int = 200
    monitored: int = 50_000
    pieces: int = 10_000
    assets: int = 200
    keyed_rows: int = 5_000_000
    commits: int = 1_000_000
    gentle_seconds: int = 6


QUICK = Sizes(
    days=40, rows_a_day=1_000, hours=96, partitions=12, idle_runs=200, many_runs=2_000,
    large_interval=20_000, pgbench_seconds=1, pipeline_runs=20, held=12, polled=6,
    waiting_seconds=1, finished=200, pieces=100, assets=20, keyed_rows=300_000,
    gentle_seconds=1, wide_rows=1_000, commits=4_000, pipelines=5, monitored=100,
)


class Rig(ExitStack):
    def __init__(self, sizes: Sizes, repeat: int | None) -> None:
        super().__init__()
        self.sizes = sizes
        self.repeat = repeat
        self._databases: dict[tuple[Server, str], Database] = {}
        self._pairs: dict[int, list[Server]] = {}
        self.server = self._start(Installation.staged())

    def _start(self, installation: Installation) -> Server:
        # Tests turn fsync off. Here every setting that bears on speed is PostgreSQL's default.
        return self.enter_context(Server(installation, fsync=None))

    def _stage(self, version: int) -> Server:
        staging = subprocess.run([TOP / "tools/stage", str(version)], stdout=subprocess.DEVNULL)
        if staging.returncode != 0:
            raise Unavailable(f"PostgreSQL {version} could not be staged")
        return self._start(Installation.staged(version))

    def servers(self, at_least: int = 0) -> list[Server]:
        """One with this checkout, and one with the last release if that can be built."""
        version = max(at_least, self.server.version)
        if version not in self._pairs:
            ours = self.server if version == self.server.version else self._stage(version)
            try:
                self._pairs[version] = [ours, self._start(installation_of(RELEASE, version))]
            except ReleaseMissing:
                self._pairs[version] = [ours]
        return self._pairs[version]

    def database(
        self, build: Callable[[Database, Sizes], None], server: Server | None = None
    ) -> Database:
        """The database that this function fills, which it does the first time only."""
        key = (server or self.server, build.__name__)
        if key not in self._databases:
            self._databases[key] = db = key[0].create_database()
            build(db, self.sizes)
            db.run("VACUUM ANALYZE")
        return self._databases[key]

    @contextmanager
    def scratch_database(self, server: Server | None = None) -> Iterator[Database]:
        db = (server or self.server).create_database()
        try:
            yield db
        finally:
            db.drop()

    @contextmanager
    def scratch_databases(self) -> Iterator[list[Database]]:
        """One on each of the servers."""
        with ExitStack() as stack:
            yield [stack.enter_context(self.scratch_database(server)) for server in self.servers()]
