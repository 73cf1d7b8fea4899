"""Throwaway PostgreSQL servers and their databases.

    with Server(work_mem="64MB") as server:
        db = server.create_database()
        db.value("SELECT count(*) FROM backfill_status")

A server lives in a temporary directory that only its user can enter, and listens on a socket
there. Nothing here can reach a server that it did not start.
"""

import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import psycopg

from tools import alarms
from tools.client import Connection, Queries, Row, wait_until
from tools.installation import (
    SUPERUSER, Installation, as_server_user, clean_environment, give_to_server_user,
)

Setting = str | int | float | bool | None

STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
CRASH = re.compile(r"^.*(?:was terminated by signal|TRAP: |PANIC: |reinitializing).*$", re.M)

# These write or check a data directory, so they have to run as its owner.
SERVER_PROGRAMS = {"initdb", "pg_basebackup", "pg_ctl", "pg_rewind", "pg_upgrade", "postgres"}

# A server quits when the thread that started it ends, so one lasting thread starts them all.
_starter = ThreadPoolExecutor(1)

# libpq would take a host address, a service or options from these.
for _name in set(os.environ) - set(clean_environment()):
    del os.environ[_name]


def exit_on_signals() -> None:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C, so that servers are removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server:
    """Keyword arguments are settings; write backfill__max_workers for backfill.max_workers."""

    def __init__(self, installation: Installation | None = None, **settings: Setting) -> None:
        self.installation = installation or Installation.staged()
        self.version = self.installation.version
        self.bindir = self.installation.bindir
        self.directory = Path(tempfile.mkdtemp(prefix="backfill-"))
        give_to_server_user(self.directory)
        self.datadir = self.directory / "data"
        self.logfile = self.directory / "server.log"
        self.logfile.touch()
        alarms.watch(self.logfile)
        self.host = str(self.directory)
        self.port = free_port()
        self.starts = 0
        self.settings: dict[str, Setting] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._standbys: list[Server] = []
        self._numbers = itertools.count(1)
        self.configure(
            listen_addresses="", unix_socket_directories=self.host, port=self.port,
            cron__host=self.host, fsync=False, timezone="UTC", log_timezone="UTC",
            log_line_prefix="%m [%p] %b %q%u@%d ", log_checkpoints=False,
        )
        self.configure(**settings)

    def __enter__(self) -> "Server":
        try:
            return self.start()
        except BaseException:
            self.destroy()
            raise

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def configure(self, **settings: Setting) -> None:
        """Change settings for the next start or reload. None restores PostgreSQL's default."""
        self.settings |= {name.replace("__", "."): value for name, value in settings.items()}

    def init(self) -> "Server":
        """Make the data directory without starting, as pg_upgrade needs."""
        subprocess.run(["cp", "-a", self.installation.template(), self.datadir], check=True)
        self._write_settings()
        return self

    def _write_settings(self) -> None:
        with open(self.datadir / "postgresql.conf", "w") as file:
            for name, value in self.settings.items():
                if value is not None:
                    text = str(value).replace("\\", "\\\\").replace("'", "''")
                    file.write(f"{name} = '{text}'\n")

    def start(self, **settings: Setting) -> "Server":
        if self.running:
            raise RuntimeError("the server is already running")
        self.configure(**settings)
        if not self.datadir.exists():
            self.init()
        self._write_settings()
        with open(self.logfile, "ab") as log:
            self._process = _starter.submit(
                lambda: subprocess.Popen(
                    as_server_user(self.bindir / "postgres", "-D", self.datadir),
                    stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.directory,
                    env=clean_environment(), start_new_session=True,
                )
            ).result()
        self.wait_until_ready()
        return self

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def stop(self, mode: str = "fast", timeout: float = 60) -> None:
        if self._process:
            self._process.send_signal(STOP_SIGNALS[mode])
            self._process.wait(timeout)

    def restart(self, mode: str = "fast", **settings: Setting) -> None:
        self.stop(mode)
        self.start(**settings)

    def reload(self, **settings: Setting) -> None:
        """Reread the settings, and return once new connections have them."""
        self.configure(**settings)
        self._write_settings()
        before = self.value("SELECT pg_conf_load_time()")
        os.kill(self.pid, signal.SIGHUP)
        wait_until(lambda: self.value("SELECT pg_conf_load_time()") > before, what="a reload")

    def destroy(self) -> None:
        for standby in self._standbys:
            standby.destroy()
        self.stop("immediate")
        alarms.unwatch(self.logfile)
        shutil.rmtree(self.directory, ignore_errors=True)

    def wait_until_ready(self) -> None:
        """Wait until connections are accepted. Each Database then opens a new one."""
        wait_until(self._accepts_connections, what="the server accepts connections")
        self.starts += 1

    def _accepts_connections(self) -> bool:
        if not self.running:
            raise RuntimeError(f"the server is not running:\n{self.log()[-4000:]}")
        try:
            return bool(self.value("SELECT true"))
        except psycopg.OperationalError:
            return False

    def crash(self, pid: int | None = None) -> None:
        """Kill one of this server's processes (by default a new backend) and await recovery."""
        offset = self.log_size()
        with self.connect() as connection:
            pid = pid or connection.info.backend_pid
            if not connection.rows("SELECT FROM pg_stat_activity WHERE pid = %s", pid):
                raise ProcessLookupError(f"{pid} is not a process of this server")
            os.kill(pid, signal.SIGKILL)
            # Until the postmaster has noticed, it still accepts connections.
            self.wait_for_log("reinitializing", offset)
        self.wait_until_ready()

    def log(self, offset: int = 0) -> str:
        with open(self.logfile, "rb") as file:
            file.seek(offset)
            return file.read().decode(errors="replace")

    def log_size(self) -> int:
        return self.logfile.stat().st_size

    def wait_for_log(self, pattern: str, offset: int = 0) -> None:
        wait_until(lambda: re.search(pattern, self.log(offset)), what=f"{pattern!r} in the log")

    def crashes(self, offset: int = 0) -> list[str]:
        return CRASH.findall(self.log(offset))

    def has_extension(self, name: str) -> bool:
        return self.installation.has_extension(name)

    def conninfo(self, dbname: str = "postgres", user: str = SUPERUSER) -> str:
        return psycopg.conninfo.make_conninfo(
            host=self.host, port=self.port, dbname=dbname, user=user
        )

    def connect(
        self, dbname: str = "postgres", user: str = SUPERUSER, **options: Any
    ) -> Connection:
        options = {"autocommit": True, "prepare_threshold": None} | options
        return cast(Connection, Connection.connect(self.conninfo(dbname, user), **options))

    def execute(self, sql: str, *params: Any) -> None:
        """Run a statement in the database postgres, on a connection of its own."""
        with self.connect() as connection:
            connection.run(sql, *params)

    def value(self, sql: str, *params: Any) -> Any:
        with self.connect() as connection:
            return connection.value(sql, *params)

    def database(self, name: str) -> "Database":
        return Database(self, name)

    def create_database(
        self, name: str = "", extension: bool = True, template: str = ""
    ) -> "Database":
        """A copy of "template" has whatever that has, so the extension is not created in it."""
        database = self.database(name or f"db{next(self._numbers)}")
        source = f"TEMPLATE {template} STRATEGY file_copy" if template else ""
        self.execute(f"CREATE DATABASE {database.quoted_name} {source}")
        if extension and not template:
            with self.connect(database.name) as connection:
                connection.run("CREATE EXTENSION backfill")
        return database

    def environment(self, dbname: str = "postgres", user: str = SUPERUSER) -> dict[str, str]:
        """Leads any libpq program to this server, and puts the server's programs first."""
        return clean_environment() | {
            "PGHOST": self.host, "PGPORT": str(self.port), "PGDATABASE": dbname, "PGUSER": user,
            "PATH": f"{self.bindir}{os.pathsep}{os.environ['PATH']}",
        }

    def run(
        self, program: str, *args: str | Path, dbname: str = "postgres", user: str = SUPERUSER,
        input: str = "", check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Run one of the server's programs in self.directory, capturing what it prints."""
        command = [str(word) for word in (self.bindir / program, *args)]
        result = subprocess.run(
            as_server_user(*command) if program in SERVER_PROGRAMS else command, input=input,
            cwd=self.directory, env=self.environment(dbname, user), capture_output=True,
            encoding="utf-8",
        )
        if program in SERVER_PROGRAMS:
            alarms.scan(result.stderr, program)
        if check and result.returncode != 0:
            raise RuntimeError(f"{program} failed:\n{result.stdout[-4000:]}{result.stderr}")
        return result

    def psql(
        self, script: str, *args: str | Path, dbname: str = "postgres", user: str = SUPERUSER,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Feed a script to psql, which stops at the first error."""
        return self.run(
            "psql", "-X", "-q", "-v", "ON_ERROR_STOP=1", *args,
            input=script, dbname=dbname, user=user, check=check,
        )

    def standby(self, name: str = "standby", **settings: Setting) -> "Server":
        """Start a streaming standby with this server's settings; it is destroyed with it."""
        own = ("port", "unix_socket_directories", "cron.host", "synchronous_standby_names")
        standby = Server(self.installation)
        self._standbys.append(standby)
        standby.configure(**{key: value for key, value in self.settings.items() if key not in own})
        standby.configure(cluster_name=name, primary_conninfo=self.conninfo())
        self.run("pg_basebackup", "--pgdata", standby.datadir, "--checkpoint=fast", "--no-sync")
        (standby.datadir / "standby.signal").touch()
        give_to_server_user(standby.datadir / "standby.signal")
        standby.start(**settings)
        wait_until(lambda: standby.value(
            "SELECT count(*) FROM pg_stat_wal_receiver WHERE status = 'streaming'"
        ), what="the standby streams")
        return standby

    def catch_up(self, primary: "Server") -> None:
        """Wait until this standby has replayed what the primary has flushed so far."""
        lsn = primary.value("SELECT pg_current_wal_flush_lsn()::text")
        wait_until(
            lambda: self.value("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", lsn),
            what=f"the standby replays {lsn}",
        )

    def promote(self) -> None:
        if not self.value("SELECT pg_promote()"):
            raise TimeoutError("the standby was not promoted")


class Database(Queries):
    """A database, and a superuser's connection to it that opens on demand."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self.quoted_name = '"' + name.replace('"', '""') + '"'
        self._own: Connection | None = None
        self._opened_at = 0
        self._connections: list[Connection] = []

    def connect(self, user: str = SUPERUSER, **options: Any) -> Connection:
        self._connections.append(self.server.connect(self.name, user, **options))
        return self._connections[-1]

    @property
    def connection(self) -> Connection:
        if not self._own or self._own.closed or self._opened_at != self.server.starts:
            self._own = self.connect()
            self._opened_at = self.server.starts
        return self._own

    @property
    def notices(self) -> list[str]:
        return self.connection.notices

    def run(self, sql: str, *params: Any) -> psycopg.Cursor[Row]:
        return self.connection.run(sql, *params)

    execute = run

    def psql(
        self, script: str, *args: str | Path, user: str = SUPERUSER, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self.server.psql(script, *args, dbname=self.name, user=user, check=check)

    def close(self) -> None:
        """Close every connection that was opened through this object."""
        while self._connections:
            self._connections.pop().close()

    def drop(self) -> None:
        # The server ends the connections first: a thread may still be blocked on one.
        self.server.execute(f"DROP DATABASE IF EXISTS {self.quoted_name} WITH (FORCE)")
        self.close()
