"""Building a test's own C module for the staged server."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tools.installation import Installation


@contextmanager
def built_module(name):
    """The path to load, of NAME.c built with the flags that the extension was built with."""
    installation = Installation.staged()
    pgxs = installation.config("pgxs")
    # The servers' user cannot enter pytest's own temporary directories.
    with tempfile.TemporaryDirectory(prefix="backfill-") as directory:
        Path(directory).chmod(0o755)
        subprocess.run([
            "make", "-s", "-f", pgxs, f"PGXS={pgxs}", f"MODULES={name}",
            f"PG_CONFIG={installation.bindir}/pg_config", f"VPATH={Path(__file__).parent}",
            "with_llvm=no", f"COPT={(installation.root / 'flags').read_text().strip()}",
        ], cwd=directory, check=True)
        yield f"{directory}/{name}"
