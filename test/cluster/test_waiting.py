"""Work that only waits: the watcher asks its queries, and it takes no turn from work that runs."""

import pytest

from control_support import (
    STEP, Gate, attempts, await_reason, await_status, create, done, runs, status, workers,
)
from pipeline_support import call, define, finish, make_role

pytestmark = pytest.mark.usefixtures("slowest")

D1 = "2024-01-01"
HOLD = "SELECT EXISTS (SELECT FROM busy)"
ARRIVED = "SELECT EXISTS (SELECT FROM arrived WHERE date = :date)"
WATCHER = """SELECT pid FROM pg_stat_activity
             WHERE backend_type = 'backfill watcher' AND datname = current_database()"""
ASLEEP = """SELECT true FROM pg_stat_activity
            WHERE wait_event = 'PgSleep' AND datname = current_database()"""


def hold(db, count, creator=None, query=HOLD):
    """So many backfills of one day, all held until "busy" is emptied."""
    db.run("CREATE TABLE IF NOT EXISTS busy AS SELECT; GRANT SELECT ON busy TO PUBLIC")
    ids = [call(creator or db, "create", "SELECT :date", D1, D1, hold_while=query)
           for _ in range(count)]
    await_all(db, ids, "hold_while")
    return ids


def poll(db, count, query=ARRIVED, **options):
    db.run("CREATE TABLE arrived (date date)")
    define(db, "p", {"a": {"wait_for": query}}, **options)
    ids = [call(db, "create", "p", D1, D1) for _ in range(count)]
    await_all(db, ids, "wait_for")
    return ids


def await_all(db, ids, words):
    db.wait_until("SELECT bool_and(coalesce(waiting_on ~ %s, false)) FROM backfill_status"
                  " WHERE backfill_id = ANY (%s)", words, ids)
    db.wait_until(lambda: workers(db) == {})


def count_askings(db):
    """A query that is never true, and leaves a count behind although it is rolled back."""
    db.run("CREATE SEQUENCE askings; GRANT ALL ON askings TO PUBLIC")
    return "SELECT nextval('askings') < 0"


def await_askings(db, more):
    goal = db.value("SELECT last_value FROM askings") + more
    db.wait_until("SELECT last_value >= %s FROM askings", goal)


@pytest.mark.parametrize("kind", ["hold_while", "wait_for"])
def test_waiting_backfills_take_no_turn_from_one_that_runs(make_server, kind):
    db = make_server().create_database()
    never = count_askings(db)
    if kind == "hold_while":
        hold(db, 20, query=never.replace("<", ">"))
    else:
        poll(db, 20, never)

    id = call(db, "create", "SELECT pg_sleep(0.02), :date", "2000-01-01", D1)
    db.wait_until(lambda: workers(db) == {id: 4})
    await_askings(db, 80)
    assert workers(db) == {id: 4}
    assert db.value("SELECT count(DISTINCT pid) FROM backfill_runs WHERE backfill_id = %s", id) == 4


def test_waiting_writes_nothing(db):
    never = count_askings(db)
    poll(db, 3, never)
    hold(db, 3, query=never.replace("<", ">"))
    versions = """SELECT array_agg(xmin::text ORDER BY xmin::text)
                  FROM (SELECT xmin FROM backfill_catalog.run
                        UNION ALL SELECT xmin FROM backfill_catalog.asset_run) rows"""
    before = db.value(versions)
    await_askings(db, 30)
    assert db.value(versions) == before


def test_every_wait_ends_when_its_query_changes(db):
    held, polled = hold(db, 10), poll(db, 10)
    db.run("DELETE FROM busy")
    assert [finish(db, id) for id in held] == ["success"] * 10
    assert {status(db, id) for id in polled} == {"queued"}
    db.run("INSERT INTO arrived VALUES (%s)", D1)
    assert [finish(db, id) for id in polled] == ["success"] * 10
    assert db.value("SELECT count(*) FROM trace") == 10
    db.wait_until(f"SELECT NOT EXISTS ({WATCHER})")


def test_each_owners_queries_are_asked_as_that_owner(db):
    db.run("CREATE TABLE held_for (role name); GRANT SELECT ON held_for TO PUBLIC")
    query = "SELECT EXISTS (SELECT FROM held_for WHERE role = session_user)"
    ids = {}
    for role in ["ann", "bob", "cy"]:
        db.run("INSERT INTO held_for VALUES (%s)", role)
        ids[role], = hold(db, 1, make_role(db, role), query)

    for role in ["bob", "cy", "ann"]:
        db.run("DELETE FROM held_for WHERE role = %s", role)
        assert finish(db, ids.pop(role)) == "success"
        assert all(runs(db, id, "attempts") == [0] for id in ids.values())


def test_a_wait_for_that_starts_to_fail_is_retried_after_its_delay(db):
    id, = poll(db, 1, retries=1, retry_delay="1 hour")
    db.run("DROP TABLE arrived")
    await_reason(db, id, "retry 1 of 1")
    hold(db, 1, query=count_askings(db).replace("<", ">"))
    await_askings(db, 5)
    assert attempts(db, id) == ["42P01"]


def test_a_query_that_hangs_holds_up_no_other(db):
    db.run("CREATE TABLE naps AS SELECT 0 AS seconds")
    stuck, = hold(db, 1, query="SELECT true FROM naps, pg_sleep(seconds)")
    other, = hold(db, 1)
    db.run("UPDATE naps SET seconds = 600")
    db.wait_until(ASLEEP)
    db.run("DELETE FROM busy")
    assert finish(db, other) == "success"
    call(db, "alter", stuck, hold_while="")
    assert finish(db, stuck) == "success"


def test_queries_on_a_locked_table_tie_up_no_worker(db):
    held, polled = hold(db, 5), poll(db, 5)
    locker = db.connect()
    with locker.transaction():
        locker.run(f"TRUNCATE busy, arrived; INSERT INTO arrived VALUES ('{D1}')")
        await_all(db, held, "needs a lock")
        assert finish(db, call(db, "create", "SELECT :date", D1, D1)) == "success"
        assert {status(db, id) for id in held + polled} == {"queued"}
    assert [finish(db, id) for id in held + polled] == ["success"] * 10
    assert db.value("SELECT count(*) FROM backfill_attempts WHERE status <> 'success'") == 0


def test_a_wait_for_can_be_taken_away_while_it_is_being_asked(db):
    db.run("CREATE SEQUENCE released")
    define(db, "p", {"a": {"wait_for": """
        SELECT false FROM generate_series(1, 10000) n
        WHERE CASE WHEN pg_sequence_last_value('released') IS NULL THEN pg_sleep(0.01) IS NULL
                   ELSE false END LIMIT 1"""}})
    id = call(db, "create", "p", D1, D1)
    db.wait_until(ASLEEP)
    call(db, "define_asset", "p", "a", "SELECT :date")
    call(db, "retry", id)
    db.run("SELECT nextval('released')")
    assert finish(db, id) == "success"


def test_a_slow_wait_for_is_still_polled(db):
    id, = poll(db, 1, "SELECT EXISTS (SELECT FROM arrived) FROM pg_sleep(0.6)")
    db.run("INSERT INTO arrived VALUES (%s)", D1)
    assert finish(db, id) == "success"


def test_waits_outlive_their_watcher(db):
    ids = hold(db, 2) + poll(db, 2)
    first = db.wait_until(WATCHER)
    db.run("SELECT pg_terminate_backend(%s)", first)
    db.wait_until(f"{WATCHER} AND pid <> %s", first)
    db.run(f"DELETE FROM busy; INSERT INTO arrived VALUES ('{D1}')")
    assert [finish(db, id) for id in ids] == ["success"] * 4


def test_a_wait_for_that_kills_its_process_fails_its_run(db):
    id, = poll(db, 1, "SELECT EXISTS (SELECT FROM arrived"
                      " WHERE pg_terminate_backend(pg_backend_pid() + 0 * (date - date)))")
    db.run("INSERT INTO arrived VALUES (%s)", D1)
    assert (finish(db, id), runs(db, id, "sqlstate")) == ("failed", ["BF020"])


def test_a_held_backfill_fails_once_its_owner_cannot_log_in(db):
    id, = hold(db, 1, make_role(db, "ann"))
    db.run("ALTER ROLE ann NOLOGIN")
    assert (finish(db, id), runs(db, id, "sqlstate")) == ("failed", ["28000"])


def test_a_watcher_and_a_worker_share_the_only_slot(make_server):
    db = make_server(max_worker_processes=2, max_logical_replication_workers=0).create_database()
    held, = hold(db, 1)
    db.wait_until(WATCHER)
    busy = create(db, 3000, "SELECT pg_sleep(0.02), :date", allow=["future"])
    await_status(db, busy, "success_runs > 0")
    db.run("DELETE FROM busy")
    assert finish(db, held) == "success"


def test_databases_that_only_wait_give_their_slots_to_one_that_runs(make_server):
    server = make_server()
    waiting = [server.create_database() for _ in range(3)]
    held = [hold(db, 1)[0] for db in waiting]
    db = server.create_database()
    gate = Gate(db, [1, 2, 3, 4])
    id = create(db, 4)
    gate.await_runs(4)
    gate.open()
    assert finish(db, id) == "success"

    for other, id in zip(waiting, held):
        other.run("DELETE FROM busy")
        assert finish(other, id) == "success"


def test_backfills_behind_an_overlapping_run_all_go_once_it_ends(db):
    db.run("CREATE TABLE target (date date)")
    work = f"DELETE FROM target WHERE date = :date; {STEP}"
    gate = Gate(db, [1])
    first = create(db, 1, work)
    gate.await_runs(1)
    behind = [create(db, 1, work) for _ in range(8)]
    db.wait_until("SELECT count(*) = 8 FROM backfill_status WHERE waiting_on ~ 'overlapping'")
    assert finish(db, create(db, 20, "SELECT :date")) == "success"
    gate.open()
    assert [finish(db, id) for id in [first, *behind]] == ["success"] * 9
    assert done(db) == [1] * 9
