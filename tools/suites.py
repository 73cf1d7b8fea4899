"""Runs the test suites against a staged server. tools/test is the way in."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tools import alarms
from tools.cluster import Server, exit_on_signals
from tools.installation import TOP, Installation, target

# Ends a suite of SQL files that hangs. Python tests have a limit each, in test/conftest.py.
SUITE_SECONDS = 600


class Failed(Exception):
    pass


class LeftOut(Exception):
    pass


def select(directory: str, suffix: str, names: list[str]) -> list[Path]:
    files = [TOP / directory / (Path(name).stem + suffix) for name in names]
    for file in files:
        if not file.exists():
            raise Failed(f"there is no {file.relative_to(TOP)}")
    files = files or sorted((TOP / directory).glob("*" + suffix))
    if not files:
        raise LeftOut(f"{directory} has no tests")
    return files


@contextmanager
def watched_server() -> Iterator[Server]:
    """A server whose crash is a failure, and whose log is shown after any failure."""
    with Server() as server:
        try:
            yield server
            if server.crashes():
                raise Failed("the server crashed")
        except Failed:
            print("The server's log ends:", *server.log().splitlines()[-30:], sep="\n")
            print(*server.crashes(), sep="\n")
            raise


def succeeds(server: Server, *command: str | Path, dbname: str = "postgres") -> bool:
    try:
        environment = server.environment(dbname)
        return subprocess.call(command, env=environment, timeout=SUITE_SECONDS) == 0
    except subprocess.TimeoutExpired:
        raise Failed(f"no result after {SUITE_SECONDS} s") from None


def compare_output(driver: str, root: str, inputs: str, suffix: str, args: list[str]) -> None:
    """Run pg_regress or its kin. With --accept, their output becomes the expected output."""
    accept = "--accept" in args
    names = [f.stem for f in select(f"{root}/{inputs}", suffix, sorted(set(args) - {"--accept"}))]
    expected = TOP / root / "expected"
    with watched_server() as server:
        output = TOP / "build" / f"pg{target()}" / Path(driver).parent
        shutil.rmtree(output, ignore_errors=True)
        (output / "expected").mkdir(parents=True)
        for file in expected.glob("*.out"):
            shutil.copy(file, output / "expected")
        for name in names:
            # The driver stops at a missing file; against an empty one it shows the whole output.
            (output / "expected" / f"{name}.out").touch()
        drivers = Path(server.installation.config("pgxs")).parent.parent / "test"
        passed = succeeds(
            server, drivers / driver, f"--bindir={server.bindir}", f"--inputdir={TOP / root}",
            f"--outputdir={output}", "--load-extension=backfill", "--encoding=UTF8",
            *([f"--expecteddir={output}"] if server.version >= 16 else []), *names,
        )
        if not passed and (output / "regression.diffs").exists():
            print((output / "regression.diffs").read_text(errors="replace"))
        if accept:
            shutil.copytree(output / "results", expected, dirs_exist_ok=True)
            print(f"Saved the output in {expected.relative_to(TOP)}/")
        elif not passed:
            raise Failed(f"see {output.relative_to(TOP)}/")


def pgtap(args: list[str]) -> None:
    options = [arg for arg in args if arg.startswith("-")]
    files = select("test/pgtap", ".sql", [arg for arg in args if arg not in options])
    with watched_server() as server:
        server.create_database("pgtap").psql("CREATE EXTENSION pgtap")
        failed = []
        for file in files:
            server.execute("CREATE DATABASE test TEMPLATE pgtap")
            if not succeeds(server, "pg_prove", *options, file.relative_to(TOP), dbname="test"):
                failed.append(file.name)
            if server.crashes():
                raise Failed(f"the server crashed in {file.name}")
            server.database("test").drop()
        if failed:
            raise Failed(", ".join(failed))


def pytest(suite: str, args: list[str]) -> None:
    directory = Path("test", suite)
    if not any((TOP / directory).glob("test_*.py")):
        raise LeftOut(f"{directory} has no tests")
    args = [as_test_path(directory, arg, before) for before, arg in zip(["", *args], args)]
    if not any(Path(arg.partition("::")[0]).is_relative_to("test") for arg in args):
        args.append(str(directory))
    # Most tests wait most of the time, so more of them than cores can run at once.
    command = [sys.executable, "-m", "pytest", "-n", os.environ.get("BACKFILL_TEST_JOBS", "4")]
    with subprocess.Popen(command + args) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            process.terminate()
            process.wait()
            raise
    if process.returncode != 0:
        raise Failed(f"pytest exited with status {process.returncode}")


def as_test_path(directory: Path, arg: str, before: str) -> str:
    """Let "faults" or "test_faults::test_x" stand for the file's path, except after -k or -m."""
    name, colons, test = arg.partition("::")
    for file in (name, f"{name}.py", f"test_{name}.py"):
        if before not in ("-k", "-m") and (directory / file).is_file():
            return f"{directory / file}{colons}{test}"
    return arg


def browser(args: list[str]) -> None:
    if Installation.staged().version != 15:
        raise LeftOut("the page is the same on every version, so it runs on 15 only")
    if not shutil.which("chromedriver"):
        raise LeftOut("it needs the packages chromium and chromium-driver")
    # One process, since each would start a browser of its own.
    pytest("browser", ["-n0", *args])


def package(args: list[str]) -> None:
    if target() != "15":
        raise LeftOut("the demo and the Debian package use Debian's server, so it runs on 15 only")
    pytest("package", args)


SUITES: dict[str, Callable[[list[str]], None]] = {
    "regress": partial(compare_output, "regress/pg_regress", ".", "sql", ".sql"),
    "pgtap": pgtap,
    "isolation": partial(
        compare_output, "isolation/pg_isolation_regress", "test/isolation", "specs", ".spec"
    ),
    "cluster": partial(pytest, "cluster"),
    "browser": browser,
    "package": package,
}


def run_suite(name: str, args: list[str]) -> None:
    """An alarm fails the suite, and says more than any failure that it caused."""
    try:
        SUITES[name](args)
    finally:
        if raised := alarms.take():
            print(raised)
            raise Failed("a server logged an assertion, a sanitizer's report or a leak")


def main(version: str, suite: str = "", *args: str) -> int:
    if suite and suite not in SUITES:
        sys.exit(f"test: there is no suite \"{suite}\"; choose from {', '.join(SUITES)}")
    os.environ["BACKFILL_PG"] = version
    outcomes = []
    status = 0
    for name in [suite] if suite else SUITES:
        print(f"=== PostgreSQL {version}: {name}")
        start = time.monotonic()
        try:
            run_suite(name, list(args))
            outcome = f"passed in {time.monotonic() - start:.0f} s"
        except LeftOut as reason:
            outcome = f"left out: {reason}"
        except Failed as reason:
            outcome = f"FAILED: {reason}"
            status = 1
        outcomes.append(f"PostgreSQL {version} {name:<10} {outcome}")
    for name in [] if suite else ["pg_cron", "pg_repack"]:
        if not Installation.staged().has_extension(name):
            outcomes.append(f"PostgreSQL {version} {name:<10} left out: no package for this server")
    print(*outcomes, sep="\n")
    return status


if __name__ == "__main__":
    exit_on_signals()
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
