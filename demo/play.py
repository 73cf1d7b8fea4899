"""Plays story.sql in psql, on a server that is gone afterwards. tools/demo is the way in."""

import re
import subprocess
import sys
from pathlib import Path

from tools.cluster import Server, exit_on_signals

STORY = Path(__file__).with_name("story.sql")

# psql puts a script's name and line before each notice, which it would not at a prompt.
PLACE_OF_NOTICE = re.compile(r"^psql:.*?:\d+: (?=NOTICE)")


def play(page: Path) -> int:
    page.parent.mkdir(parents=True, exist_ok=True)
    with Server() as server:
        print(f"Started a private PostgreSQL {server.version} in {server.directory}")
        database = server.create_database("shop", extension=False)
        with subprocess.Popen(
            ["psql", "-X", "-q", "-v", "ON_ERROR_STOP=1", "-v", f"page={page}",
             "-v", f"overview={page.with_name('overview.html')}", "-f", STORY],
            env=server.environment(database.name), encoding="utf-8",
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        ) as psql:
            for line in psql.stdout or ():
                print(PLACE_OF_NOTICE.sub("", line), end="")
    print("Stopped the server and removed its files.")
    return psql.returncode


if __name__ == "__main__":
    exit_on_signals()
    try:
        sys.exit(play(Path(sys.argv[1])))
    except KeyboardInterrupt:
        sys.exit(130)
