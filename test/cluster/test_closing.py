"""on_success and on_failure, and ranges that are lists of dates or empty."""

import pytest

from pipeline_support import (  # noqa: F401
    STEP, TABLES, call, define, emptied_db, finish, make_role, refused, run)

pytestmark = pytest.mark.usefixtures("slow")

RANGE = ("2025-03-01", "2025-03-04")
COUNT = "INSERT INTO told SELECT 'success', count(*) FROM trace"
TELL = """INSERT INTO told SELECT concat_ws(' ', :backfill_id, :pipeline, :error), count(*)
          FROM trace"""
COUNTS = "SELECT status, total_runs, success_runs, failed_runs, queued_runs FROM backfill_status"


@pytest.fixture
def db(emptied_db):  # noqa: F811
    emptied_db.run(TABLES + "CREATE TABLE told (what text, runs int)")
    return emptied_db


def test_on_success_runs_once_after_the_last_run_has_succeeded(db):
    db.run("INSERT INTO broken VALUES ('main', '2025-03-02')")
    id = run(db, STEP, *RANGE, on_success=COUNT, newest_first=True)
    assert db.row(COUNTS) == ("failed", 4, 3, 1, 0) and db.rows("TABLE told") == []
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert db.rows("TABLE told") == [("success", 4)]
    assert db.row("SELECT label, rows_inserted FROM backfill_runs ORDER BY run_id DESC"
                  " LIMIT 1") == ("on_success", None)

    call(db, "retry", id, db.value("SELECT min(run_id) FROM backfill_runs"))
    assert finish(db, id) == "success"
    assert db.rows("TABLE told") == [("success", 4)]


def test_the_backfill_fails_with_on_success_and_a_retry_tries_only_that(db):
    db.run("INSERT INTO broken VALUES ('on_success')")
    id = run(db, STEP, *RANGE, on_success=COUNT + "; SELECT step(:asset, NULL, NULL)",
             on_failure=TELL, retries=1, retry_delay="0")
    assert db.row(COUNTS) == ("failed", 5, 4, 1, 0)
    assert db.value("SELECT attempts FROM backfill_runs WHERE label = 'on_success'") == 2
    assert "on_success is broken" in db.value("DELETE FROM told RETURNING what")
    call(db, "alter", id, on_success=COUNT)
    assert call(db, "retry", id) == 1
    assert finish(db, id) == "success"
    assert db.rows("TABLE told") == [("success", 4)]


def test_on_success_waits_again_for_a_run_that_is_retried_with_it(db):
    db.run("INSERT INTO broken VALUES ('on_success')")
    id = run(db, STEP, *RANGE, on_success=COUNT + "; SELECT step(:asset, NULL, NULL)")
    db.run("DELETE FROM broken; INSERT INTO held VALUES ('main')")
    db.run("SELECT backfill_retry(backfill_id, run_id) FROM backfill_runs"
           " WHERE label IN ('2025-03-01', 'on_success') ORDER BY run_id DESC")
    db.wait_until("SELECT running_runs = 1 AND queued_runs = 0 FROM backfill_status")
    db.run("DELETE FROM held")
    assert finish(db, id) == "success"
    assert db.rows("TABLE told") == [("success", 5)]


def test_on_success_survives_the_loss_of_its_worker_and_a_pause_holds_it(db):
    db.run("INSERT INTO held VALUES ('on_success')")
    id = call(db, "create", STEP, *RANGE, paused=True,
              on_success=COUNT + "; SELECT step(:asset, NULL, NULL)")
    call(db, "mark", id, "success")
    assert db.row(COUNTS) == ("paused", 5, 4, 0, 1)
    call(db, "resume", id)
    pid = db.wait_until("SELECT pid FROM backfill_runs WHERE status = 'running'")
    db.run("SELECT pg_terminate_backend(%s, 10000)", pid)
    db.run("DELETE FROM held")
    assert finish(db, id) == "success"
    assert db.rows("TABLE told") == [("success", 0)]


@pytest.mark.parametrize("named, counts", [
    ({}, (4, 3, 1, 0)),
    ({"max_failures": 1, "parallelism": 1}, (4, 1, 1, 2)),
    ({"depends_on_past": True}, (4, 1, 1, 2)),
    ({"hold_while": "SELECT failed_runs > 0 FROM backfill_status", "parallelism": 1}, (4, 3, 1, 0)),
])
def test_on_failure_runs_once_each_time_and_is_not_among_the_runs(db, named, counts):
    db.run("INSERT INTO broken VALUES ('main', %s)", RANGE[1] if counts[1] == 3 else "2025-03-02")
    id = run(db, STEP, *RANGE, on_failure=TELL, **named)
    assert db.row(COUNTS) == ("failed", *counts)
    [(what, runs)] = db.rows("TABLE told")
    assert what.startswith(f"{id} run ") and "main is broken" in what and runs == counts[1]
    call(db, "alter", id, retries=0)
    call(db, "retry", id)
    assert finish(db, id) == "failed"
    assert db.rows("TABLE told") == [(what, runs)] * 2
    assert db.value("SELECT count(*) FROM backfill_runs") == 4


def test_marking_every_run_neither_repeats_on_success_nor_drops_on_failure(db):
    id = run(db, STEP, *RANGE, on_success=COUNT, on_failure=TELL)
    with db.connect() as other, other.transaction():
        assert [call(other, "mark", id, "failed") for _ in range(2)] == [4, 0]
    assert finish(db, id) == "failed"
    assert call(db, "retry", id) == 4
    assert finish(db, id) == "success"
    assert db.column("SELECT what = 'success' FROM told ORDER BY 1") == [False, True]


def test_a_pipelines_on_success_runs_again_if_it_is_marked_failed_itself(db):
    define(db, "p", {"a": {}}, on_success=COUNT)
    id = run(db, "p", *RANGE)
    call(db, "mark", id, "failed", db.value("SELECT max(run_id) FROM backfill_runs"))
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert db.rows("TABLE told") == [("success", 4)] * 2


def test_on_failure_does_not_wait_for_the_end_of_a_sleep(db):
    db.run("INSERT INTO broken VALUES ('main')")
    run(db, STEP, RANGE[0], RANGE[0], on_failure=TELL, sleep="1 h")
    assert len(db.rows("TABLE told")) == 1


def test_a_failure_of_on_failure_is_a_warning_that_outlasts_an_alter(db):
    db.run("INSERT INTO broken VALUES ('main')")
    id = run(db, STEP, *RANGE, on_failure="SELECT :error::int", retries=1, retry_delay="0")
    with refused("BF001", "main is broken"):
        db.run("CALL backfill_wait(%s)", id)
    assert db.row(COUNTS) == ("failed", 4, 0, 4, 0)
    [warning] = db.value("SELECT warnings FROM backfill_status")
    assert warning.startswith("on_failure failed: invalid input syntax")
    assert f"WARNING: backfill {id}: {warning}" in db.notices
    assert db.column("SELECT detail ->> 'sqlstate' FROM backfill_audit"
                     " WHERE action = 'on_failure'") == ["22P02"]
    db.run("SELECT backfill_alter(%s, parallelism => 1)", id)
    assert db.value("SELECT warnings FROM backfill_status") == [warning]


def test_a_pipeline_gives_its_own_to_each_backfill_and_they_cover_no_time(db):
    define(db, "p", {"on_success": {}}, on_success="SELECT 1 / (count(*) - 4) FROM trace",
           on_failure=TELL, gentle=True)
    id = run(db, "p", *RANGE)
    assert db.value("DELETE FROM told RETURNING what").startswith(f"{id} p run ")
    assert db.row("SELECT isempty(failed), upper(covered) - lower(covered) = '4 days'"
                  " FROM backfill_coverage") == (True, True)
    call(db, "define_pipeline", "p", on_success=COUNT)
    assert call(db, "retry", id) == 1
    assert finish(db, id) == "success"
    assert db.rows("TABLE told") == [("success", 4)]
    assert db.row("SELECT gentle, (SELECT count(*) FROM backfill_asset_runs) FROM backfill_status"
                  ) == (True, 4)


def test_they_are_checked_at_creation_and_run_as_the_owner(db):
    for named, sqlstate, words in [
        ({"on_success": "ANALYSE ("}, "42601", "syntax error"),
        ({"on_success": "VACUUM trace"}, "25001", "VACUUM"),
        ({"on_success": "SELECT :error"}, "42P02", "unknown marker"),
        ({"on_failure": "SELECT :date"}, "42P02", "no value in this run"),
    ]:
        with refused(sqlstate, words):
            call(db, "create", STEP, *RANGE, **named)
    with make_role(db, "closer") as owner:
        with refused("42501", "permission denied for table told"):
            call(owner, "create", STEP, *RANGE, on_failure=TELL)
        db.run("GRANT INSERT ON told TO closer")
        run(owner, STEP, *RANGE, on_success="INSERT INTO told SELECT session_user")
    assert db.column("SELECT what FROM told") == ["closer"]


def test_keys_values_and_what_is_due_go_on_after_a_crash_and_in_a_restored_dump(make_server):
    server = make_server(backfill__max_workers=6, max_worker_processes=12)
    db = server.create_database()
    db.run(TABLES + """CREATE TABLE told (what text, runs int); CREATE TYPE mood AS ENUM ('a', 'b');
        CREATE TABLE t (m mood, i int, n int DEFAULT 0, PRIMARY KEY (m, i));
        INSERT INTO t SELECT m, i FROM unnest(enum_range(NULL::mood)) m, generate_series(1, 5) i;
        INSERT INTO held VALUES ('on_success'), ('on_failure')""")
    tell = "INSERT INTO told VALUES (:asset); SELECT step(:asset, NULL, NULL)"
    slowly = {"parallelism": 1, "sleep": "1 h"}
    call(db, "create", "UPDATE t SET n = n + 1", over="t", batch_size=3, **slowly)
    call(db, "create", "UPDATE t SET n = n + 10 WHERE m = :m", for_each="SELECT DISTINCT m FROM t",
         **slowly)
    call(db, "create", "SELECT :date", *RANGE, parallelism=1, on_success=tell)
    call(db, "create", "SELECT step(:asset, NULL, NULL), 1 / (:day - 2)", *RANGE, parallelism=1,
         on_failure=tell)
    db.wait_until("SELECT count(*) FILTER (WHERE status = 'running' AND label ^@ 'on_') = 2"
                  " AND count(DISTINCT backfill_id) FILTER (WHERE status = 'success') = 4"
                  " FROM backfill_runs")
    restored = server.create_database(extension=False)
    restored.psql(server.run("pg_dump", dbname=db.name).stdout)
    server.restart("immediate")
    for each in db, restored:
        each.run("DELETE FROM held")
        each.run("SELECT backfill_alter(backfill_id, sleep => '0'), backfill_resume(backfill_id)"
                 " FROM backfill_status")
        assert [finish(each, id) for id in (1, 2, 3, 4)] == ["success"] * 3 + ["failed"]
        assert each.column("SELECT what FROM told ORDER BY 1") == ["on_failure", "on_success"]
        assert each.column("SELECT DISTINCT n FROM t") == [11]


def test_dates_are_days_in_the_zone(db):
    db.run("SET DateStyle = 'SQL, DMY'")
    run(db, STEP, dates="{2025-03-31, 2025-03-02, 2025-03-30, 2025-03-02}",
        timezone="Europe/Berlin")
    db.run("RESET DateStyle")
    assert db.rows("SELECT (start AT TIME ZONE 'Europe/Berlin')::text, (stop - start)::text"
                   " FROM trace ORDER BY 1") == [
        ("2025-03-02 00:00:00", "1 day"), ("2025-03-30 00:00:00", "23:00:00"),
        ("2025-03-31 00:00:00", "1 day")]
    assert db.column("SELECT label FROM backfill_preview(%s, dates => '{2025-03-02}',"
                     " step => '12 hours')", STEP) == [
        "2025-03-02 00:00:00 to 2025-03-02 12:00:00", "2025-03-02 12:00:00 to 2025-03-03 00:00:00"]
    for named, words in [({"dates": "{}"}, "the range is empty"), ({"dates": "{NULL}"}, "nulls"),
                         ({"dates": "{infinity}"}, "infinite"),
                         ({"dates": "{2025-03-02}", "end_at": "2025-03-03"}, "cannot be combined")]:
        with refused("22023", words):
            call(db, "create", STEP, **named)


def test_an_empty_range_succeeds_with_no_runs_where_that_is_allowed(db):
    empty = [{}, {"end_at": "2025-03-01"}, {"ranges": "{}"}, {"dates": "{}"},
             {"start_at": "2025-03-02", "end_at": "2025-03-01"},
             {"start_at": "2025-03-01 10:00", "end_at": "2025-03-01 10:00", "step": "1 s"}]
    for named in empty:
        id = call(db, "create", STEP, allow=["empty"], idempotency_key=str(named), **named)
        assert call(db, "create", STEP, allow=["empty"], idempotency_key=str(named), **named) == id
        assert db.row(COUNTS + " LIMIT 1") == ("success", 0, 0, 0, 0)
    assert db.rows("SELECT FROM backfill_preview(%s, allow => '{empty}')", STEP) == []
    assert db.rows("SELECT FROM backfill_dry_run(%s, allow => '{empty}')", STEP) == []
    with refused("22023", "reversed"):
        call(db, "create", STEP, "2025-03-09", "2025-03-01", allow=["empty"])
    with refused("42P01", "nowhere"):
        call(db, "create", "DELETE FROM nowhere WHERE day = :date", allow=["empty"])
    run(db, STEP, allow=["empty"], on_success=COUNT)
    assert db.rows("TABLE told") == [("success", 0)]
