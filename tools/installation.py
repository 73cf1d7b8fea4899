"""A server tree made by tools/stage, and how to run its programs."""

import fcntl
import os
import pwd
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
SUPERUSER = "postgres"
ASSERT_VERSION = 15

# PostgreSQL refuses to run as root.
SERVER_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None


class NotStaged(Exception):
    pass


def target() -> str:
    """What tools/test was asked to test: a major version, or "assert"."""
    return os.environ.get("BACKFILL_PG", "15")


def give_to_server_user(path: Path) -> None:
    if SERVER_USER:
        os.chown(path, SERVER_USER.pw_uid, SERVER_USER.pw_gid)


def as_server_user(*command: str | Path) -> list[str]:
    """Wrap a command so that it runs as the servers' user, and quits if its parent is killed."""
    wrapper = ["setpriv", "--pdeathsig=QUIT"]
    if SERVER_USER:
        wrapper += [f"--reuid={SERVER_USER.pw_uid}", f"--regid={SERVER_USER.pw_gid}"]
        wrapper += ["--clear-groups"]
    return wrapper + [str(word) for word in command]


def clean_environment() -> dict[str, str]:
    """The environment less whatever could lead a client to another server or change its output."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    return kept | {"LC_ALL": "C.UTF-8"}


class Installation:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.bindir = (root / "bin").resolve()

    @classmethod
    def staged(cls, version: int | None = None) -> "Installation":
        """The tree of a major version: by default the one under test, or else 15."""
        name = str(version or target())
        if version == ASSERT_VERSION and target() == "assert":
            name = "assert"
        root = TOP / "build" / f"pg{name}" / "server"
        if not root.exists():
            raise NotStaged(f"PostgreSQL {name} is not staged: run tools/stage {name}")
        return cls(root)

    def config(self, name: str) -> str:
        return subprocess.check_output([self.bindir / "pg_config", f"--{name}"], text=True).strip()

    @cached_property
    def version(self) -> int:
        return int(self.config("version").split()[1].split(".")[0])

    @cached_property
    def has_assertions(self) -> bool:
        return "--enable-cassert" in self.config("configure")

    @cached_property
    def extension_dir(self) -> Path:
        return Path(self.config("sharedir")) / "extension"

    def has_extension(self, name: str) -> bool:
        return (self.extension_dir / f"{name}.control").exists()

    def template(self) -> Path:
        """A data directory to copy, which is far quicker than initdb."""
        template = self.root / "template"
        with open(self.root / "template.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not template.exists():
                self._initdb(template.with_suffix(".new")).rename(template)
        return template

    def _initdb(self, directory: Path) -> Path:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        give_to_server_user(directory)
        options = ["--no-sync", "--auth=trust", "--encoding=UTF8", f"--username={SUPERUSER}"]
        subprocess.run(
            as_server_user(self.bindir / "initdb", *options, directory),
            check=True, cwd="/", env=clean_environment(), stdout=subprocess.DEVNULL,
        )
        return directory
