"""What the cases share: servers, tables that are built once, and the sizes of the work."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tools.cluster import Database, Server
from tools.installation import TOP, Installation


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
    pgbench_seconds: int = 4


QUICK = Sizes(
    days=40, rows_a_day=1_000, hours=96, partitions=12, idle_runs=200, many_runs=2_000,
    large_interval=20_000, pgbench_seconds=1,
)


class Rig(ExitStack):
    def __init__(self, sizes: Sizes, repeat: int | None) -> None:
        super().__init__()
        self.sizes = sizes
        self.repeat = repeat
        self._databases: dict[tuple[Server, str], Database] = {}
        self._newer: Server | None = None
        self.server = self._start(Installation.staged())

    def _start(self, installation: Installation) -> Server:
        # Tests turn fsync off. Here every setting that bears on speed is PostgreSQL's default.
        return self.enter_context(Server(installation, fsync=None))

    def server_of_at_least(self, version: int) -> Server:
        if self.server.version >= version:
            return self.server
        if not self._newer or self._newer.version < version:
            staging = subprocess.run([TOP / "tools/stage", str(version)], stdout=subprocess.DEVNULL)
            if staging.returncode != 0:
                raise Unavailable(f"PostgreSQL {version} could not be staged")
            self._newer = self._start(Installation.staged(version))
        return self._newer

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
    def scratch_database(self) -> Iterator[Database]:
        db = self.server.create_database()
        try:
            yield db
        finally:
            db.drop()
