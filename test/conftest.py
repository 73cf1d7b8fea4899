"""Fixtures for every Python test, and the watch kept on each: time, crashes, the servers' logs."""

import os
import signal
from contextlib import suppress

import psycopg
import pytest

from tools import alarms
from tools.cluster import Server, exit_on_signals
from tools.installation import Installation, NotStaged

# So that a failed assertion there shows its values, as one in a test does.
pytest.register_assert_rewrite("fault_support", "storm_faults", "storm_keys", "storm_loads")

TEST_SECONDS = 120
LOG_LINES = 40

# The servers that a test uses, each with the size of its log when the test began.
LOGS = pytest.StashKey[list]()


def pytest_configure():
    exit_on_signals()


def _only_on(*versions):
    if Installation.staged().version not in versions and not os.environ.get("BACKFILL_TEST_SLOW"):
        pytest.skip(f"slow, so it runs on {' and '.join(map(str, versions))} only")


@pytest.fixture
def slow():
    """For a long test that depends little on the server's version."""
    _only_on(15, 18)


@pytest.fixture
def slowest():
    """For one that is too long to run twice."""
    _only_on(18)


@pytest.fixture
def icu(server):
    """For a test that needs an ICU collation."""
    if not server.value("SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'"):
        pytest.skip("this server was built without ICU")


@pytest.fixture(scope="session")
def server():
    """One server for each pytest process, not preloaded. Leave it as you found it."""
    with Server() as shared:
        yield shared


@pytest.fixture(scope="session")
def _template(server):
    """Copying a database costs a quarter of what creating the extension does."""
    return server.create_database()


@pytest.fixture
def db(server, _template):
    """A fresh database with the extension, on the shared server."""
    database = server.create_database(template=_template.name)
    yield database
    server.wait_until_ready()
    database.drop()


@pytest.fixture
def make_server(request):
    """make_server(version=None, start=True, **settings) gives a server for this test alone."""

    def make(version=None, start=True, **settings):
        try:
            own = Server(Installation.staged(version), **settings)
        except NotStaged as reason:
            pytest.skip(str(reason))
        request.addfinalizer(own.destroy)
        request.node.stash.setdefault(LOGS, []).append((own, 0))
        return own.start() if start else own.init()

    return make


@pytest.fixture(autouse=True)
def _watch_shared_server(request):
    """Fail a test that crashed the shared server, and drop the roles that it made there."""
    if {"server", "db"}.isdisjoint(request.fixturenames):
        yield
        return
    shared = request.getfixturevalue("server")
    if not shared.running:
        shared.start()
    offset = shared.log_size()
    request.node.stash.setdefault(LOGS, []).append((shared, offset))
    roles = shared.value("SELECT array_agg(oid) FROM pg_roles")

    yield

    shared.wait_until_ready()
    with shared.connect() as connection:
        made = "SELECT oid::regrole::text FROM pg_roles WHERE oid <> ALL (%s::oid[])"
        for role in connection.column(made, roles):
            # It may own something in a database that outlives the test.
            with suppress(psycopg.errors.DependentObjectsStillExist):
                connection.run(f"DROP OWNED BY {role}; DROP ROLE {role}")
    if crashes := shared.crashes(offset):
        pytest.fail("the server crashed:\n" + "\n".join(crashes), pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def _limit_time(item):
    marker = item.get_closest_marker("timeout")
    seconds = float(
        os.environ.get("BACKFILL_TEST_TIMEOUT", marker.args[0] if marker else TEST_SECONDS)
    )
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"not finished after {seconds:g} s"))
    # It repeats, because unwinding can block again, in joining a thread for one.
    signal.setitimer(signal.ITIMER_REAL, seconds, 5)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = _limit_time


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if raised := alarms.take():
        if report.failed:
            report.sections.append(("alarms", raised))
        else:
            report.outcome, report.longrepr = "failed", f"a server raised an alarm. {raised}"
            vars(report).pop("wasxfail", None)
    if report.failed:
        for used, offset in item.stash.get(LOGS, []):
            if used.logfile.exists():
                tail = used.log(offset).splitlines()[-LOG_LINES:]
                report.sections.append((f"log of {used.directory}", "\n".join(tail)))
