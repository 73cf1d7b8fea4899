"""Past releases of the extension, each in a server tree of its own. tools/release builds them."""

import subprocess
from functools import cache
from pathlib import Path

from tools.installation import TOP, Installation

COMMIT_MISSING = 77


class ReleaseMissing(Exception):
    """The release's commit is not in this copy of the source."""


def past_releases() -> list[str]:
    lines = (TOP / "tools" / "releases").read_text().splitlines()
    return [line.split()[0] for line in lines if not line.startswith("#")]


@cache
def installation_of(release: str, pg_version: int = 15) -> Installation:
    """The tree is shared by every checkout, so a test that changes its files must copy it."""
    result = subprocess.run(
        [str(TOP / "tools" / "release"), release, str(pg_version)], capture_output=True, text=True
    )
    if result.returncode == COMMIT_MISSING:
        raise ReleaseMissing(result.stderr.strip())
    if result.returncode != 0:
        raise RuntimeError(f"could not build backfill {release}:\n{result.stderr}")
    return Installation(Path(result.stdout.strip()))
