"""Assets that wait: for another pipeline's URI, for backfill_publish, and for a query."""

import pytest

from pipeline_support import (
    PROCESSES, await_waiting, call, define, emptied_db, executions, finish, gaps, run, run_id,
    statuses,
)

pytestmark = pytest.mark.usefixtures("slowest")

db = emptied_db

D1, D2, D3 = "2024-01-01", "2024-01-02", "2024-01-03"
WORKERS = PROCESSES + " AND backend_type = 'backfill worker'"


def define_pair(db, upstream_schedule="daily", **options):
    define(db, "up", {"load": {"uri": "u"}}, schedule=upstream_schedule, **options)
    define(db, "down", {"read": {"depends_on_uri": ["u"]}}, **options)


@pytest.mark.parametrize("day, hours", [("2024-03-09", 24), ("2024-03-10", 23), ("2024-11-03", 25)])
def test_a_day_starts_only_once_all_its_hours_are_covered(db, day, hours):
    define_pair(db, "hourly", timezone="America/New_York")
    run(db, "up", day, f"{day} 23:00")
    id = call(db, "create", "down", day, day)
    await_waiting(db, id, "the upstream u")
    assert executions(db) == {"load": hours - 1}

    run(db, "up", f"{day} 23:00", day)
    assert finish(db, id) == "success"
    assert db.column("SELECT asset FROM trace ORDER BY n") == ["load"] * hours + ["read"]


def test_a_wait_ends_when_the_upstream_asset_commits_though_its_run_goes_on(db):
    # A run that waits for a URI has no timer but its 12 hours, so only the commit can wake it.
    define_pair(db)
    define(db, "up", {"after": {"depends_on": ["load"]}})
    db.run("INSERT INTO held VALUES ('after')")
    id = call(db, "create", "down", D1, D1)
    await_waiting(db, id, "the upstream u")
    upstream = call(db, "create", "up", D1, D1)
    assert finish(db, id) == "success"
    assert statuses(db, upstream, D1)["after"] != "success"


def test_a_covered_upstream_that_is_about_to_be_redone_is_waited_for_unless_paused(db):
    define_pair(db, parallelism=1)
    run(db, "up", D1, D2)
    db.run("INSERT INTO held VALUES ('load')")
    redo = call(db, "create", "up", D1, D2)
    db.wait_until(lambda: statuses(db, redo, D1)["load"] == "running")
    id = call(db, "create", "down", D1, D2)
    await_waiting(db, id, "the upstream u", 2)

    call(db, "pause", redo)
    db.wait_until(lambda: statuses(db, id, D2)["read"] == "success")
    assert statuses(db, id, D1)["read"] == "queued"
    db.run("DELETE FROM held")
    assert finish(db, id) == "success"


def test_a_failed_upstream_holds_its_waiters_until_it_is_marked_or_skipped(db):
    define_pair(db)
    db.run("INSERT INTO broken VALUES ('load')")
    upstream = run(db, "up", D1, D2)
    id = call(db, "create", "down", D1, D2)
    await_waiting(db, id, "the upstream u", 2)

    call(db, "mark", upstream, "success", run_id(db, upstream, D1))
    db.wait_until(lambda: statuses(db, id, D1)["read"] == "success")
    assert statuses(db, id, D2)["read"] == "queued"
    run(db, "up", D2, D2, exclude=["load"])
    assert finish(db, id) == "success"


def test_publishing_releases_the_runs_whose_every_uri_is_covered(db):
    define(db, "p", {"free": {}, "read": {"depends_on_uri": ["s3://a", "s3://b"]}})
    assert sum("s3://a" in notice for notice in db.notices) == 1
    id = call(db, "create", "p", D1, D2)
    assert "s3://a" in db.value("SELECT warnings[1] FROM backfill_status")
    await_waiting(db, id, "s3://a", 2)
    assert executions(db) == {"free": 2}

    call(db, "publish", "s3://a", D1, D2)
    await_waiting(db, id, "s3://b", 2)
    call(db, "publish", "s3://b", D1, f"{D2} 12:00")
    db.wait_until(lambda: statuses(db, id, D1)["read"] == "success")
    assert statuses(db, id, D2)["read"] == "queued"
    call(db, "publish", "s3://b", f"{D2} 21:00", "2024-01-03 09:00", "Asia/Tokyo")
    assert finish(db, id) == "success"


def test_an_asset_may_wait_for_a_uri_of_its_own_pipeline(db):
    define(db, "p", {"read": {"depends_on_uri": ["u"]}, "load": {"uri": "u"}})
    assert finish(db, run(db, "p", D1, D3)) == "success"
    assert db.column("SELECT seen FROM trace WHERE asset = 'read'") == [["load"]] * 3


def test_wait_for_is_polled_until_it_is_true_and_uses_no_attempt(db):
    db.run("CREATE TABLE arrived (date date)")
    define(db, "p", {"a": {"wait_for": "SELECT EXISTS (SELECT FROM arrived WHERE date = :date)"}})
    id = call(db, "create", "p", D1, D2)
    await_waiting(db, id, "wait_for", 2)
    assert db.row("SELECT status, queued_runs FROM backfill_status") == ("queued", 2)

    db.run("INSERT INTO arrived VALUES (%s)", D2)
    db.wait_until(lambda: statuses(db, id, D2)["a"] == "success")
    assert executions(db) == {"a": 1}
    db.run("INSERT INTO arrived VALUES (%s)", D1)
    assert finish(db, id) == "success"
    assert db.column("SELECT attempts FROM backfill_runs") == [1, 1]


def test_only_runs_near_the_head_of_the_queue_are_polled(db):
    define(db, "p", {"a": {"wait_for": "SELECT NOT EXISTS (SELECT FROM held)"}}, parallelism=2)
    db.run("INSERT INTO held VALUES ('other')")
    id = call(db, "create", "p", D1, "2024-02-09")
    await_waiting(db, id, "wait_for", 8)
    db.wait_until(f"SELECT ({WORKERS}) = 0")
    await_waiting(db, id, "its turn", 25)
    assert db.value("SELECT count(*) FROM backfill_asset_runs WHERE waiting_on IS NOT NULL") < 15

    db.run("DELETE FROM held")
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 40}


def test_an_error_in_wait_for_fails_the_asset(db):
    define(db, "p", {"a": {"wait_for": "SELECT 1 / (SELECT count(*) FROM held) > 0"}})
    run(db, "p", D1, D1)
    assert db.row("SELECT status, sqlstate FROM backfill_asset_runs") == ("failed", "22012")


@pytest.mark.parametrize("wait, words", [
    ({"depends_on_uri": ["u"]}, "the upstream u"),
    ({"wait_for": "SELECT false"}, "wait_for query")])
def test_wait_timeout_fails_the_asset_and_names_what_it_waited_for(db, wait, words):
    define(db, "p", {"a": wait | {"wait_timeout": "50 ms"}, "b": {"depends_on": ["a"]}, "c": {}})
    id = run(db, "p", D1, D1)
    assert statuses(db, id, D1) == {"a": "failed", "b": "upstream_failed", "c": "success"}
    sqlstate, error = db.row("SELECT sqlstate, error FROM backfill_runs")
    assert sqlstate == "BF021" and words in error
    assert gaps(db, "p", D1, D1)[0] == ("a", "01-01", "01-02", "failed")


def test_wait_timeout_counts_from_when_the_asset_could_otherwise_start(db):
    define(db, "p", {
        "a": {"statement": "SELECT pg_sleep(0.3), :date"},
        "b": {"depends_on": ["a"], "depends_on_uri": ["u"], "wait_timeout": "200 ms"}})
    run(db, "p", D1, D1)
    assert db.value("""SELECT r.finished_at >= a.finished_at + '200 ms' AND r.sqlstate = 'BF021'
                       FROM backfill_runs r JOIN backfill_asset_runs a USING (run_id)
                       WHERE asset = 'a'""")


def test_a_waiting_run_does_not_keep_its_upstream_from_a_table_they_both_write(db):
    db.run("CREATE TABLE t (date date, n int)")
    define(db, "up", {"load": {"statement": "INSERT INTO t VALUES (:date, 1)", "uri": "u"}})
    define(db, "down", {"double": {"statement": "UPDATE t SET n = 2 * n WHERE date = :date",
                                   "depends_on_uri": ["u"]}})
    id = call(db, "create", "down", D1, D3)
    await_waiting(db, id, "the upstream u", 3)
    run(db, "up", D1, D3)
    assert finish(db, id) == "success"
    assert db.column("SELECT n FROM t") == [2, 2, 2]


def test_two_pipelines_may_wait_for_each_other_without_a_cycle(db):
    define(db, "p", {"a": {"uri": "a"}, "c": {"depends_on": ["a"], "depends_on_uri": ["b"]}},
           parallelism=1)
    define(db, "q", {"b": {"uri": "b", "depends_on_uri": ["a"]}}, schedule="weekly")
    ids = [call(db, "create", pipeline, "2024-01-07", "2024-01-13") for pipeline in "qp"]
    assert [finish(db, id) for id in ids] == ["success", "success"]
    assert db.value("SELECT string_agg(asset, '' ORDER BY n) FROM trace") == "aaaaaaabccccccc"


def test_a_paused_backfill_starts_no_run_whose_wait_ends(db):
    define_pair(db)
    id = call(db, "create", "down", D1, D1)
    await_waiting(db, id, "the upstream u")
    call(db, "pause", id)
    run(db, "up", D1, D1)
    db.wait_until(f"SELECT ({WORKERS}) = 0")
    assert executions(db) == {"load": 1}
    call(db, "resume", id)
    assert finish(db, id) == "success"


def test_a_wait_for_query_that_hangs_is_ended_by_the_timeout(db):
    define(db, "p", {"a": {"wait_for": "SELECT pg_sleep(600) IS NULL"}}, timeout="100 ms")
    run(db, "p", D1, D1)
    assert db.value("SELECT sqlstate FROM backfill_runs") == "57014"


def test_excluding_or_cancelling_ends_a_wait(db):
    define(db, "p", {"a": {"depends_on_uri": ["u"]}, "b": {"depends_on": ["a"]}})
    id = call(db, "create", "p", D1, D2)
    await_waiting(db, id, "the upstream u", 2)
    call(db, "cancel", id, run_id(db, id, D2))
    call(db, "exclude", id, ["a"])
    assert finish(db, id) == "cancelled"
    assert executions(db) == {"b": 1}


def test_a_thousand_waiting_runs_hold_no_worker_and_their_upstream_gets_the_only_one(make_server):
    db = make_server(backfill__max_workers=1).create_database()
    define(db, "up", {"load": {"uri": "u"}}, schedule="monthly")
    define(db, "down", {"read": {"depends_on_uri": ["u"], "statement": "SELECT :interval_start"}},
           schedule="hourly")
    id = call(db, "create", "down", D1, "2024-02-11 16:00")
    await_waiting(db, id, "the upstream u", 1000)
    db.wait_until(f"SELECT ({WORKERS}) = 0")

    versions = """SELECT array_agg(xmin::text ORDER BY run_id) FROM backfill_catalog.run
                  WHERE backfill_id = %s"""
    before = db.value(versions, id)
    assert finish(db, run(db, "SELECT :date", D1, "2024-01-31")) == "success"
    assert db.value(versions, id) == before

    assert finish(db, run(db, "up", D1, "2024-02-29")) == "success"
    assert finish(db, id) == "success"


def test_a_retry_moves_waiting_runs_to_the_mended_uri(db):
    define(db, "p", {"a": {"depends_on_uri": ["tpyo"]}})
    call(db, "publish", "typo", D1, D3)
    id = call(db, "create", "p", D1, D2)
    await_waiting(db, id, "tpyo", runs=2)
    define(db, "p", {"a": {"depends_on_uri": ["typo"]}})
    call(db, "retry", id)
    assert finish(db, id) == "success"
