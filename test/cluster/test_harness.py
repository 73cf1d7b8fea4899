"""The parts of the harness that other tests rely on without checking them."""

from concurrent.futures import ThreadPoolExecutor

import pytest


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
