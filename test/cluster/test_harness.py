"""The parts of the harness that other tests rely on without checking them."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from c_modules import built_module
from tools import alarms
from tools.installation import TOP, Installation

pytestmark = pytest.mark.usefixtures("slow")

with_assertions = pytest.mark.skipif(
    not Installation.staged().has_assertions, reason="it needs tools/test assert"
)


def test_a_crash_is_seen_and_recovered_from(make_server):
    server = make_server()
    db = server.create_database()
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    assert not server.crashes()
    server.crash()
    assert server.crashes()
    assert db.value("SELECT n FROM t") == 1


def test_a_server_outlives_the_thread_that_restarted_it(make_server):
    server = make_server()
    with ThreadPoolExecutor() as pool:
        pool.submit(server.restart, "immediate", work_mem="5MB").result()
    assert server.value("SHOW work_mem") == "5MB"
    server.reload(work_mem="6MB")
    assert server.value("SHOW work_mem") == "6MB"


def test_a_standby_follows_and_can_be_promoted(make_server):
    primary = make_server()
    standby = primary.standby()
    primary.execute("CREATE TABLE t AS SELECT 1 AS n")
    standby.catch_up(primary)
    standby.promote()
    assert standby.value("UPDATE t SET n = n + 1 RETURNING n") == 2


def test_waiting_for_what_never_happens_fails(db):
    with pytest.raises(TimeoutError):
        db.wait_until("SELECT true WHERE false", timeout=0.05)


@pytest.fixture(scope="session")
def faulty_library():
    with built_module("deliberate_faults") as path:
        yield path


@pytest.mark.parametrize("fault, alarm", [
    ("relation left open", "relcache reference leak|resource was not closed"),
    ("snapshot left registered", "Snapshot reference leak|resource was not closed"),
    *(pytest.param(*case, marks=with_assertions) for case in [
        ("assertion", "TRAP: FailedAssertion"),
        ("read past a chunk", "AddressSanitizer: use-after-poison"),
        ("use after pfree", "AddressSanitizer: use-after-poison"),
        ("signed overflow", "runtime error: signed integer overflow"),
        ("write past a chunk by the server", "detected write past chunk end"),
    ]),
])
def test_a_bug_in_c_raises_an_alarm(make_server, faulty_library, fault, alarm):
    server = make_server()
    server.execute(
        f"CREATE FUNCTION misbehave(text, int) RETURNS int LANGUAGE c AS '{faulty_library}'"
    )
    server.execute("SELECT misbehave('not at all', 10)")
    assert alarms.take() == ""
    with suppress(psycopg.OperationalError):
        server.execute("SELECT misbehave(%s, 10)", fault)
    server.destroy()
    assert re.search(alarm, alarms.take().splitlines()[1])


LEAKING_TESTS = """
LEAK = "DO $$ BEGIN RAISE WARNING 'snapshot 0x1 still active'; END $$"

def test_shared(db):
    db.run(LEAK)

def test_crashed_on_purpose(make_server):
    server = make_server()
    server.execute(LEAK)
    server.crash()

def test_standby_that_is_gone(make_server):
    primary = make_server()
    primary.standby().execute(LEAK)
    primary.destroy()

def test_innocent(db):
    db.run("SELECT 'snapshot 0x1 still active'")
"""


def test_an_alarm_of_any_server_fails_the_test_that_caused_it(tmp_path):
    (tmp_path / "test_leaks.py").write_text(LEAKING_TESTS)
    (tmp_path / "conftest.py").write_text((TOP / "test/conftest.py").read_text())
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-rfp", "-p", "no:cacheprovider", tmp_path],
        cwd=TOP, capture_output=True, text=True,
    )
    assert dict(re.findall(r"^(?=(?:FAILED|PASSED) \S+::(\w+))(\w+)", result.stdout, re.M)) == {
        "test_shared": "FAILED", "test_crashed_on_purpose": "FAILED",
        "test_standby_that_is_gone": "FAILED", "test_innocent": "PASSED",
    }, result.stdout
