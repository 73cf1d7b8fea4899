"""Runs the cases, printing each result as a row of a Markdown table as soon as it is known."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator

from bench import (
    gentle, healing, history, keys, monitoring, neighbours, rollups, sales, scaling, tracking,
    turns, waiting, writers,
)
from bench.results import HEADER, Result
from bench.rig import QUICK, Rig, Sizes, Unavailable
from tools.cluster import exit_on_signals

CASES: dict[str, Callable[[Rig], Iterator[Result]]] = {
    "native": sales.native,
    "merge": sales.merge,
    "replace": sales.replace_using,
    "keyless": sales.keyless,
    "unchanged": sales.unchanged,
    "empty": sales.empty_target,
    "changed": sales.all_changed,
    "undo": sales.keeping_undo,
    "rollups": rollups.one_at_a_time,
    "parallel": rollups.two_at_a_time,
    "targets": rollups.awkward_targets,
    "four": turns.four_at_a_time,
    "create": turns.creating,
    "keys": keys.filling,
    "keyed": keys.creating,
    "gentle": gentle.idle,
    "beside": gentle.beside_pgbench,
    "idle": tracking.idle_runs,
    "start": tracking.first_run,
    "status": tracking.status,
    "pipeline": history.small_pipeline,
    "assets": history.many_assets,
    "history": history.finished_backfills,
    "health": monitoring.many_pipelines,
    "coverage": history.coverage_in_pieces,
    "heal": healing.corrected_days,
    "tick": healing.idle_tick,
    "held": waiting.held,
    "polled": waiting.polled,
    "pgbench": neighbours.pgbench,
    "writers": writers.one_row_transactions,
    "copy": writers.copying,
    "log": writers.log_size,
    "large": scaling.many_rows,
    "wide": scaling.wide_rows,
    "million": tracking.many_runs,
    "snapshot": tracking.many_runs_under_snapshot,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run", description="See docs/performance.md.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument("--repeat", type=int, metavar="N", help="measure each side N times")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; the cases are {', '.join(CASES)}")
    if arguments.repeat is not None and arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    return arguments


def run_case(rig: Rig, name: str) -> bool:
    """One case's failure does not cost the figures of the others."""
    try:
        for result in CASES[name](rig):
            print(result)
    except Unavailable as reason:
        print(Result(name, f"skipped: {reason}"))
    except Exception as error:
        traceback.print_exc()
        print(Result(name, f"**failed**: {type(error).__name__}"))
        return False
    return True


def main() -> int:
    """Fails if a case did. A missed target is a figure, not a failure."""
    arguments = parse_arguments()
    start = time.monotonic()
    sizes = QUICK if arguments.quick else Sizes()
    with Rig(sizes, arguments.repeat or (1 if arguments.quick else None)) as rig:
        version, fsync = (rig.server.value(f"SHOW {name}") for name in ("server_version", "fsync"))
        print(
            f"PostgreSQL {version.split()[0]}, fsync {fsync}, {len(os.sched_getaffinity(0))} cores,"
            f" load average {os.getloadavg()[0]:.1f} at the start.\n\n{HEADER}"
        )
        passed = [run_case(rig, name) for name in arguments.cases or CASES]
    print(f"\nMeasured in {time.monotonic() - start:.0f} s.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    exit_on_signals()
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
