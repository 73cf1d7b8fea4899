"""What administrators and bad luck do to a database: pg_repack, and a disk that fills up."""

import errno
import subprocess
import tempfile
import time
from pathlib import Path

from tools.installation import give_to_server_user

FULL = "No space left on device"


def repack(db):
    """Repack every table that has a key, ours too. Returns the names of those that were."""
    db.run("CREATE EXTENSION IF NOT EXISTS pg_repack")
    files = "SELECT oid::regclass::text, relfilenode FROM pg_class WHERE relkind = 'r'"
    before = set(db.rows(files))
    db.server.run("pg_repack", "--no-kill-backend", dbname=db.name)
    return {name for name, _ in set(db.rows(files)) - before}


class CannotMount(Exception):
    pass


class SmallDisk:
    """A file system of its own, for one database. The WAL stays elsewhere, so nothing PANICs."""

    def __init__(self, megabytes=128):
        self.directory = Path(tempfile.mkdtemp(prefix="backfill-disk-"))
        mount = subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", self.directory],
            capture_output=True, text=True,
        )
        if mount.returncode != 0:
            self.directory.rmdir()
            raise CannotMount(f"a full disk needs a tmpfs: {mount.stderr.splitlines()[0]}")
        give_to_server_user(self.directory)

    def remove(self):
        # Lazily, since the server may still have files open.
        subprocess.run(["umount", "--lazy", self.directory], check=True)
        self.directory.rmdir()

    def create_database(self, server):
        server.execute(f"CREATE TABLESPACE small LOCATION '{self.directory}'")
        server.execute("CREATE DATABASE cramped TABLESPACE small")
        db = server.database("cramped")
        db.run("CREATE EXTENSION backfill")
        return db

    def be_full(self, db, seconds, meanwhile=lambda: None):
        """Leave no block free, from now until so long after that has hit the work."""
        offset = db.server.log_size()
        with tempfile.TemporaryFile(dir=self.directory, buffering=0) as ballast:
            def fill():
                """Again and again, to take what the server frees."""
                try:
                    while True:
                        ballast.write(bytes(1 << 20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

            fill()
            meanwhile()
            # Workers may wait for room without a word, so the sign is that no more runs succeed.
            counts = []

            def has_stopped_the_work():
                fill()
                counts.append(db.value("SELECT sum(success_runs) FROM backfill_status"))
                return counts[-10:] == counts[-1:] * 10

            db.wait_until(lambda: has_stopped_the_work() or FULL in db.server.log(offset))
            until = time.monotonic() + seconds
            db.wait_until(lambda: fill() or time.monotonic() > until)
