"""Sharing a server: backfill.max_workers, fairness, full worker slots, and overlapping runs."""

from contextlib import ExitStack, contextmanager

import pytest

from control_support import (
    STEP, Gate, await_quiet, await_reason, await_status, create, done, in_background, prepare,
    runs, status, workers,
)
from pipeline_support import call, finish

pytestmark = pytest.mark.usefixtures("slow")

ENDLESS = 3000
BRIEF = "SELECT pg_sleep(0.1), :date"

REPLACE = f"""
    INSERT INTO TABLE target REPLACE USING (date) SELECT * FROM source WHERE date = :date;
    {STEP}"""
KEYLESS = """
    CREATE TABLE source AS
    SELECT date '2025-01-01' + day AS date, n
    FROM generate_series(0, 1) day, generate_series(1, 100) n;
    CREATE TABLE target (LIKE source)"""


@contextmanager
def slots_taken(db, count):
    """Occupy background worker slots with parallel queries that wait for a lock."""
    db.run("""
        CREATE TABLE obstacle ();
        CREATE FUNCTION stall() RETURNS bigint LANGUAGE plpgsql PARALLEL SAFE
        AS 'BEGIN RETURN (SELECT count(*) FROM obstacle); END'""")
    force = "force_parallel_mode" if db.server.version < 16 else "debug_parallel_query"
    with ExitStack() as stack:
        holder = db.connect()
        holder.run("BEGIN; LOCK obstacle")
        connections = [db.connect(options=f"-c {force}=on") for _ in range(count)]
        queries = [stack.enter_context(in_background(c, "SELECT stall()")) for c in connections]
        db.wait_until(
            "SELECT count(*) = %s FROM pg_stat_activity WHERE backend_type = 'parallel worker'",
            count)
        yield
        holder.run("COMMIT")
        for query in queries:
            query.result()


def test_max_workers_bounds_the_cluster_and_follows_a_reload(make_server):
    server = make_server(backfill__max_workers=2)
    db, other = server.create_database(), server.create_database()
    gate = Gate(db, range(1, 11))
    id = create(db, 10)
    assert "WARNING: parallelism is 4, but backfill.max_workers allows 2 at a time" in db.notices
    gate.await_runs(2)
    waiting = create(other, 1)
    await_reason(other, waiting, "a free worker (backfill.max_workers)")
    assert (status(other, waiting), runs(other, waiting, "attempts")) == ("queued", [0])

    db.psql("LOAD 'backfill'; ALTER SYSTEM SET backfill.max_workers = 3; SELECT pg_reload_conf()")
    assert finish(other, waiting) == "success"
    assert gate.await_runs(3) == [1, 2, 3]

    db.run("ALTER SYSTEM RESET ALL")
    server.reload(backfill__max_workers=1)
    gate.let_through(1, 2, 3)
    await_status(db, id, "success_runs = 3 AND running_runs > 0")
    assert status(db, id, "running_runs") == 1
    db.wait_until(lambda: workers(db) == {id: 1})
    gate.open()
    assert finish(db, id) == "success"


def test_backfills_and_databases_get_equal_shares(make_server):
    server = make_server()
    db, other = server.create_database(), server.create_database()
    first = create(db, ENDLESS, BRIEF, allow=["future"])
    db.wait_until(lambda: workers(db) == {first: 4})
    second = create(db, ENDLESS, BRIEF, allow=["future"])
    db.wait_until(lambda: workers(db) == {first: 2, second: 2})

    call(db, "cancel", second)
    db.wait_until(lambda: workers(db) == {first: 4})
    third = create(other, ENDLESS, BRIEF, allow=["future"])
    db.wait_until(lambda: (workers(db), workers(other)) == ({first: 2}, {third: 2}))


def test_backfills_take_turns_at_one_worker(make_server):
    server = make_server(backfill__max_workers=1)
    db, other = server.create_database(), server.create_database()
    backfills = [(home, create(home, ENDLESS, BRIEF, allow=["future"])) for home in (db, db, other)]
    reasons = set()

    def all_have_had_a_turn():
        reasons.update(status(*backfill, "waiting_on") for backfill in backfills)
        return all(status(*backfill, "success_runs") > 0 for backfill in backfills)

    db.wait_until(all_have_had_a_turn)
    so_far = status(*backfills[0], "success_runs")
    db.wait_until(lambda: all_have_had_a_turn() and status(*backfills[0], "success_runs") > so_far)
    assert reasons == {None, "a free worker (backfill.max_workers)"}


@pytest.mark.parametrize("limit", [{"sleep": "1 hour"}, {"hold_while": "SELECT true"}])
def test_an_idle_worker_makes_room(make_server, limit):
    db = make_server(backfill__max_workers=1).create_database()
    idle = create(db, 5, **limit)
    await_reason(db, idle, next(iter(limit)))
    assert finish(db, create(db, 3, "SELECT :date")) == "success"
    assert len(done(db)) == ("sleep" in limit)

    call(db, "alter", idle, sleep="0", hold_while="")
    assert finish(db, idle) == "success"


@pytest.mark.parametrize("taken, preload", [(2, ""), (3, ""), (2, "backfill")])
def test_runs_wait_quietly_while_every_slot_is_taken(make_server, taken, preload):
    server = make_server(max_worker_processes=3, max_logical_replication_workers=0,
                         shared_preload_libraries=preload)
    db = server.create_database()
    await_quiet(server.database("postgres"))
    with slots_taken(db, taken):
        id = create(db, 3)
        await_reason(db, id, "a free worker slot (max_worker_processes)")
        logged = server.log_size()
        db.wait_until("SELECT clock_timestamp() > created_at + '1 s' FROM backfill_status")
        assert (status(db, id), runs(db, id, "attempts")) == ("queued", [0, 0, 0])
        assert "max_worker_processes" in runs(db, id, "waiting_on")[0]
        assert server.log(logged) == ""
    assert (finish(db, id), runs(db, id, "attempts")) == ("success", [1, 1, 1])


@pytest.mark.parametrize("by_creator", [True, False])
def test_a_later_commit_starts_the_scheduler_that_found_no_slot(make_server, by_creator):
    db = make_server(max_worker_processes=2, max_logical_replication_workers=0).create_database()
    create(db, 1, paused=True)
    creator = db.connect()
    with slots_taken(db, 2):
        create(creator, 3)
    assert "no background worker slot is free" in creator.notices[-1]
    connection, sql = (creator, "SELECT") if by_creator else (db, "SELECT backfill_pause(1)")
    db.wait_until(lambda: connection.run(sql) and len(done(db)) == 3)


def test_two_slots_are_enough_for_four_backfills_in_two_databases(make_server):
    server = make_server(max_worker_processes=2, max_logical_replication_workers=0)
    databases = [server.create_database(), server.create_database()]
    for db in databases:
        for _ in range(2):
            create(db, 5, paused=True)
    for db in databases:
        db.run("SELECT backfill_resume(backfill_id) FROM backfill_status")

    # Reading backfill_status would help them along, by asking for a scheduler.
    for db in databases:
        db.wait_until("SELECT count(*) = 10 FROM done")
    assert [finish(db, id) for db in databases for id in (1, 2)] == ["success"] * 4


def test_two_backfills_do_not_replace_the_same_day_at_once(db):
    db.run(KEYLESS)
    gate = Gate(db, [1])
    first = create(db, 1, REPLACE)
    gate.await_runs(1)
    second = create(db, 2, REPLACE.replace("target", "public.TARGET"))
    await_status(db, second, "success_runs = 1")
    await_reason(db, second, f"an overlapping run of backfill {first}")
    assert runs(db, second) == ["queued", "success"]

    gate.open()
    assert (finish(db, first), finish(db, second)) == ("success", "success")
    assert db.column("SELECT count(*) FROM target GROUP BY date") == [100, 100]


def test_a_month_waits_for_its_day_but_another_table_does_not(db):
    db.run(KEYLESS + "; CREATE TABLE elsewhere (LIKE source)")
    gate = Gate(db, [2])
    days = create(db, 2, REPLACE)
    gate.await_runs(1)
    clear = "DELETE FROM {} WHERE date >= :interval_start AND date < :interval_end"
    month = create(db, 31, clear.format("target"), step="1 month")
    assert finish(db, create(db, 31, clear.format("elsewhere"), step="1 month")) == "success"
    await_reason(db, month, f"an overlapping run of backfill {days}")

    call(db, "cancel", days)
    assert (finish(db, month), db.value("SELECT count(*) FROM target")) == ("success", 0)


def test_the_queue_moves_on_past_a_run_that_overlaps(db):
    db.run(KEYLESS)
    gate = Gate(db, [1])
    create(db, 1, REPLACE)
    gate.await_runs(1)
    id = create(db, 30, "DELETE FROM target WHERE date = :date", parallelism=2)
    await_status(db, id, "success_runs = 29")
    # Were it to stay at the first run, each claim would walk over all the others.
    db.wait_until("SELECT head_run_id = %s FROM backfill_catalog.backfill WHERE backfill_id = %s",
                  runs(db, id, "run_id")[-1], id)
    gate.open()
    assert finish(db, id) == "success"


def test_the_overlap_rule_follows_mended_sql(db):
    db.run(KEYLESS)
    gate = Gate(db, [2, 101])
    first = create(db, 2, REPLACE)
    mended = create(db, 2, "SELECT step(:date + 100)", parallelism=1)
    gate.await_runs(2)
    call(db, "alter", mended, work=REPLACE)
    gate.let_through(101)
    await_reason(db, mended, f"an overlapping run of backfill {first}")


def test_backfills_that_race_over_the_same_days_leave_no_duplicates(db):
    db.run(KEYLESS.replace("(0, 1)", "(0, 39)"))
    work = REPLACE + "; SELECT pg_sleep(0.005)"
    with db.connection.transaction():
        ids = [create(db, 40, work, parallelism=2, skip_unchanged=False) for _ in range(2)]
    assert [finish(db, id) for id in ids] == ["success"] * 2
    assert db.column("SELECT count(*) FROM target GROUP BY date") == [100] * 40


def test_the_overlap_rule_follows_an_asset_that_a_retry_brings_in(db):
    db.run(KEYLESS)
    prepare(db)
    gate = Gate(db, [1, 101])
    first = create(db, 1, REPLACE)
    call(db, "define_pipeline", "p")
    for name, offset in [("early", 100), ("late", 200)]:
        call(db, "define_asset", "p", name, f"SELECT step(:date + {offset})")
    second = call(db, "create", "p", "2025-01-01", "2025-01-01")
    gate.await_runs(2)

    call(db, "define_asset", "p", "late", REPLACE.replace(STEP, ""))
    call(db, "retry", second)
    gate.let_through(101)
    await_reason(db, second, f"an overlapping run of backfill {first}")
    gate.open()
    assert (finish(db, first), finish(db, second)) == ("success", "success")
    assert db.value("SELECT count(*) FROM target") == 100


def busy_beside_pg_cron(make_server, databases, backfills):
    server = make_server(start=False)
    if not server.has_extension("pg_cron"):
        pytest.skip("this server has no pg_cron")
    server.start(shared_preload_libraries="backfill, pg_cron", cron__use_background_workers=True)
    busy = [(db, create(db, 10 * ENDLESS, BRIEF, allow=["future"]))
            for db in [server.create_database() for _ in range(databases)]
            for _ in range(backfills)]
    for db, id in busy:
        await_status(db, id, "success_runs > 0")
    return server.database("postgres")


def test_a_job_of_pg_cron_finds_a_slot_beside_a_backfill(make_server):
    cron = busy_beside_pg_cron(make_server, 1, 1)
    cron.run("CREATE EXTENSION pg_cron; SELECT cron.schedule('* * * * *', 'SELECT 1')")
    ended = "SELECT status FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')"
    assert cron.wait_until(ended, timeout=90) == "succeeded"


@pytest.mark.parametrize("databases, backfills", [(1, 5), (5, 1)])
def test_many_backfills_leave_pg_cron_a_slot_and_all_have_turns(make_server, databases, backfills):
    db = busy_beside_pg_cron(make_server, databases, backfills)
    db.run("SET force_parallel_mode = on")
    # A process that has just exited keeps its slot for a moment, so one look could be unlucky.
    launched = [db.value("EXPLAIN (ANALYZE, FORMAT JSON) SELECT pg_sleep(0.02)")[0]["Plan"]
                ["Workers Launched"] for _ in range(20)]
    assert sum(launched) >= 15


def test_only_a_first_worker_takes_the_last_slot(make_server):
    db = make_server(max_worker_processes=4, max_logical_replication_workers=0,
                     backfill__max_workers=4).create_database()
    gate = Gate(db, range(1, 5))
    first = create(db, 4)
    gate.await_runs(2)
    assert finish(db, create(db, 3, "SELECT :date")) == "success"
    assert workers(db) == {first: 2}
