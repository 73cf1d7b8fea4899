"""Server trees without the extension, and a repository that holds this checkout's files."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tools.installation import TOP, Installation


@pytest.fixture
def bare():
    """A private copy of Debian's server, in which the extension is not installed."""
    # The servers' user cannot enter pytest's own temporary directories.
    with tempfile.TemporaryDirectory(prefix="backfill-tree-") as directory:
        root = Path(directory)
        root.chmod(0o755)
        staged = Installation.staged().root
        ours = shutil.ignore_patterns("backfill*", "bitcode", "man")
        shutil.copytree(staged / "usr", root / "usr", symlinks=True, ignore=ours)
        shutil.copy(staged / "bin", root / "bin", follow_symlinks=False)
        installation = Installation(root)
        assert installation.extension_dir.is_relative_to(installation.root)
        assert not installation.has_extension("backfill")
        yield installation


@pytest.fixture
def repository(tmp_path):
    """The files as they are now, committed in a repository outside the checkout."""
    copy = tmp_path / "repository"
    shutil.copytree(TOP, copy, ignore=shutil.ignore_patterns(".git", "build", "__pycache__"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-q", "-m", "Test"]):
        subprocess.run(git + command, cwd=copy, check=True, capture_output=True)
    return copy


@pytest.fixture
def version(server):
    """The version in backfill.control, as PostgreSQL reads it."""
    return server.value(
        "SELECT default_version FROM pg_available_extensions WHERE name = 'backfill'"
    )
