"""Schedules: what a tick queues, once, and how pg_cron comes to call it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pipeline_support import (
    PROCESSES, await_waiting, call, define, emptied_db, executions, finish, finish_all, gaps,
    make_role, run, statuses,
)

pytestmark = pytest.mark.usefixtures("slow")

db = emptied_db


@pytest.fixture
def noon(db):
    """A zone in which it is about noon, so that no day ends during a test."""
    return zone_at_noon(db)


def zone_at_noon(db):
    zone = db.value("SELECT 'Etc/GMT' || to_char(extract(hour FROM now()) - 12, 'FMS90')")
    db.run("SELECT set_config('TimeZone', %s, false)", zone)
    return zone


def days_ago(db, days):
    return db.value("SELECT current_date - %s", days)


def schedule_daily(db, days, pipeline="p", **options):
    define(db, pipeline, {"a": {}}, **options)
    call(db, "schedule", pipeline, days_ago(db, days))


def tick_at(db, now):
    """What backfill_tick() does for the only pipeline, at another time."""
    return db.value("""SELECT backfill_catalog.tick_pipeline(owner::oid, pipeline_id, %s)
                       FROM backfill_catalog.pipeline""", now)


def last_queued(db, pattern="DD"):
    return db.column("""
        SELECT to_char(interval_start, %s) FROM backfill_runs
        WHERE backfill_id = (SELECT max(backfill_id) FROM backfill_status) ORDER BY interval_start
        """, pattern)


def test_a_pipeline_last_covered_four_days_ago_gets_four_runs_and_then_none(db, noon):
    schedule_daily(db, 10)
    run(db, "p", days_ago(db, 10), days_ago(db, 5))
    assert [call(db, "tick"), call(db, "tick")] == [4, 0]
    finish_all(db)
    assert db.rows("SELECT status, total_runs FROM backfill_status WHERE kind = 'scheduled'") \
        == [("success", 4)]
    assert db.row("SELECT count(*), count(DISTINCT start) FROM trace") == (10, 10)
    assert db.row("""SELECT scheduled, current_date - last_interval_start::date,
                            current_date - next_interval_start::date, waiting_on
                     FROM backfill_pipelines""") == (True, 1, 0, None)


def test_an_interval_loaded_by_hand_before_it_was_due_is_still_queued(db, noon):
    schedule_daily(db, 1, start_delay="1 day")
    run(db, "p", days_ago(db, 1), days_ago(db, 1))
    assert call(db, "tick") == 0
    assert tick_at(db, db.value("SELECT now() + interval '1 day'")) == 1


def test_a_schedule_starts_with_the_interval_now_open(db, noon):
    define(db, "p", {"a": {}})
    call(db, "schedule", "p")
    assert call(db, "tick") == 0
    assert db.row("SELECT last_interval_start, next_interval_start = current_date,"
                  " next_interval_end = current_date + 1 FROM backfill_pipelines") \
        == (None, True, True)
    assert db.value(PROCESSES) == 0


def test_an_hour_is_queued_only_at_ten_past_with_the_two_before_it(db):
    define(db, "p", {"a": {}}, schedule="hourly", start_delay="10 minutes", lookback=2)
    call(db, "schedule", "p", "2024-01-01 05:00")
    for now, hours in [
        ("06:09:59.999", []), ("06:10", ["05"]), ("07:09", []), ("07:10", ["05", "06"]),
        ("08:10", ["05", "06", "07"]), ("08:59", []), ("09:10", ["06", "07", "08"]),
    ]:
        assert tick_at(db, f"2024-01-01 {now}") == len(hours)
        assert not hours or last_queued(db, "HH24") == hours
    finish_all(db)
    assert db.column("SELECT count(*) FROM trace GROUP BY start ORDER BY start") == [3, 3, 2, 1]


def test_backfill_tick_holds_an_interval_back_for_start_delay(db, noon):
    schedule_daily(db, 2, start_delay="20 hours")
    assert call(db, "tick") == 1
    call(db, "define_pipeline", "p", start_delay="10 minutes")
    assert call(db, "tick") == 1


def test_lookback_redoes_covered_intervals_before_each_one_that_is_missing(db):
    define(db, "p", {"a": {}}, lookback=1)
    run(db, "p", "2024-01-01", "2024-01-05")
    call(db, "schedule", "p", "2024-01-01")
    assert tick_at(db, "2024-01-03") == 0
    tick_at(db, "2024-01-08")
    assert last_queued(db) == ["02", "05", "06", "07"]


def test_purged_history_is_not_redone_and_leaves_the_gaps_as_they_were(db, noon):
    schedule_daily(db, 4)
    db.run("INSERT INTO broken VALUES ('a', current_date - 2)")
    call(db, "tick")
    finish_all(db)
    before = gaps(db, "p", days_ago(db, 5), "yesterday")
    assert [gap[3] for gap in before] == ["missing", "failed"]

    assert call(db, "purge", "0") == 4
    assert call(db, "tick") == 0
    assert gaps(db, "p", days_ago(db, 5), "yesterday") == before
    assert db.value("SELECT count(*) FROM backfill_status") == 0


def test_retention_drops_only_old_scheduled_successes(db, noon):
    schedule_daily(db, 1, "good")
    schedule_daily(db, 2, "bad")
    db.run("INSERT INTO broken VALUES ('a', current_date - 2)")
    assert call(db, "tick") == 3
    run(db, "good", "2024-01-01", "2024-01-01")
    finish_all(db)
    history = "SELECT pipeline, kind FROM backfill_status ORDER BY backfill_id"

    db.run("UPDATE backfill_catalog.backfill SET finished_at = now() - interval '29 days'")
    call(db, "tick")
    assert len(db.rows(history)) == 3
    db.run("UPDATE backfill_catalog.backfill SET finished_at = now() - interval '31 days'")
    call(db, "tick")
    assert db.rows(history) == [("bad", "scheduled"), ("good", "manual")]
    assert gaps(db, "good", "yesterday", "yesterday") == []


def test_ticks_from_many_connections_queue_each_interval_once(db, noon):
    for number in range(5):
        schedule_daily(db, 3, f"p{number}")
    connections = [db.connect() for _ in range(4)]
    connections[0].run("SET default_transaction_isolation = 'serializable'")
    with ThreadPoolExecutor(4) as pool:
        queued = pool.map(lambda c: sum(call(c, "tick") for _ in range(10)), connections)
    assert sum(queued) == 15
    finish_all(db)
    assert executions(db) == {"a": 15}
    assert [c.notices for c in connections] == [[]] * 4


def test_a_tick_passes_over_one_in_progress_whose_rollback_loses_nothing(db, noon):
    schedule_daily(db, 3)
    other = db.connect(autocommit=False)
    assert call(other, "tick") == 3
    assert call(db, "tick") == 0
    other.rollback()
    assert call(db, "tick") == 3


def test_a_catch_up_beyond_max_runs_is_spread_over_ticks(db):
    define(db, "p", {"a": {}}, lookback=1)
    call(db, "schedule", "p", "2024-01-01")
    db.run("SET backfill.max_runs = 3")
    for days in (["01", "02", "03"], ["03", "04", "05"], ["05", "06"]):
        tick_at(db, "2024-01-07")
        assert last_queued(db) == days
    assert tick_at(db, "2024-01-07") == 0


def test_defining_and_scheduling_again_keep_the_position(db, noon):
    schedule_daily(db, 3)
    db.run("INSERT INTO broken VALUES ('a')")
    assert call(db, "tick") == 3
    for days in (3, 5, 1, -2):
        schedule_daily(db, days)
        assert call(db, "tick") == 0
        assert db.value("SELECT next_interval_start = current_date FROM backfill_pipelines")


def test_an_unscheduled_pipeline_catches_up_or_skips_ahead(db):
    define(db, "p", {"a": {}})
    call(db, "schedule", "p", "2024-01-05")
    call(db, "schedule", "p", "2024-01-01")
    assert tick_at(db, "2024-01-02") == 1
    call(db, "unschedule", "p")
    assert call(db, "tick") == 0

    call(db, "schedule", "p")
    tick_at(db, "2024-01-04")
    assert last_queued(db) == ["02", "03"]
    call(db, "unschedule", "p")
    call(db, "schedule", "p", "2024-01-10")
    tick_at(db, "2024-01-11")
    assert last_queued(db) == ["10"]


def test_a_new_schedule_carries_on_without_gap_or_overlap(db):
    define(db, "p", {"a": {}}, schedule="hourly")
    call(db, "schedule", "p", "2024-01-01")
    tick_at(db, "2024-01-01 02:00")
    call(db, "define_pipeline", "p", "daily")
    assert "cut short: 2024-01-01 02:00 to 2024-01-02 00:00" in db.notices[-1]
    tick_at(db, "2024-01-03")
    assert last_queued(db, "DD HH24") == ["01 02", "02 00"]


def test_depends_on_past_holds_across_ticks(db):
    define(db, "p", {"a": {}}, depends_on_past=True)
    call(db, "schedule", "p", "2024-01-01")
    db.run("INSERT INTO held VALUES ('a'); INSERT INTO broken VALUES ('a', '2024-01-01')")
    for day in (2, 3, 5):
        tick_at(db, f"2024-01-0{day}")
    first, second, third = db.column("SELECT backfill_id FROM backfill_status ORDER BY 1")
    await_waiting(db, second, "depends_on_past")
    await_waiting(db, third, "depends_on_past")

    db.run("DELETE FROM held")
    assert finish(db, first) == "failed"
    assert finish(db, run(db, "SELECT :date", "2024-01-01", "2024-01-01")) == "success"
    assert executions(db) == {}

    db.run("DELETE FROM broken")
    call(db, "retry", first)
    finish_all(db)
    assert db.column("SELECT extract(day FROM start) FROM trace ORDER BY n") == [1, 2, 3, 4]


def test_a_manual_backfill_mends_the_past_for_later_ticks(db):
    define(db, "p", {"a": {}}, depends_on_past=True)
    call(db, "schedule", "p", "2024-01-01")
    db.run("INSERT INTO broken VALUES ('a', '2024-01-01')")
    tick_at(db, "2024-01-02")
    finish_all(db)
    call(db, "purge", "0")
    tick_at(db, "2024-01-03")
    id = db.value("SELECT backfill_id FROM backfill_status")
    await_waiting(db, id, "depends_on_past")

    db.run("DELETE FROM broken")
    run(db, "p", "2024-01-01", "2024-01-01")
    assert finish(db, id) == "success"


def test_ticks_pile_up_only_so_many_backfills_behind_a_failed_past(db):
    define(db, "p", {"a": {}}, depends_on_past=True, schedule="monthly")
    call(db, "schedule", "p", "2020-01-01")
    db.run("INSERT INTO broken VALUES ('a')")
    tick_at(db, "2020-02-01")
    finish_all(db)
    with db.connection.transaction():
        for month in range(2, 34):
            assert tick_at(db, f"{2020 + month // 12}-{month % 12 + 1}-01") == 1
    assert call(db, "tick") == 0
    assert "32 of its backfills" in db.value("SELECT waiting_on FROM backfill_pipelines")

    db.run("SELECT backfill_mark(backfill_id, 'success') FROM backfill_status")
    assert tick_at(db, "2023-01-01") == 3
    assert last_queued(db, "YYYY-MM") == ["2022-10", "2022-11", "2022-12"]


def test_one_broken_pipeline_stops_no_other_and_catches_up_later(db, noon):
    define(db, "empty", {})
    call(db, "schedule", "empty", "yesterday")
    schedule_daily(make_role(db, "ann"), 2, "anns", timezone=noon)
    schedule_daily(db, 3)
    db.run("ALTER ROLE ann NOLOGIN")
    problems = "SELECT waiting_on FROM backfill_pipelines ORDER BY name"

    assert call(db, "tick") == 3
    assert db.notices[-2] == \
        'WARNING: could not queue pipeline "empty": pipeline "empty" has no assets'
    ann, empty, good = db.column(problems)
    assert "not permitted to log in" in ann and "no assets" in empty and good is None

    db.run("ALTER ROLE ann LOGIN")
    define(db, "empty", {"a": {}})
    assert call(db, "tick") >= 2
    assert db.column(problems) == [None] * 3


def test_a_tick_plans_no_sql_so_a_missing_table_fails_the_run(db, noon):
    db.run("CREATE TABLE t (date date)")
    define(db, "p", {"a": {"statement": "INSERT INTO t VALUES (:date)"}})
    call(db, "schedule", "p", "yesterday")
    db.run("DROP TABLE t")
    assert call(db, "tick") == 1
    finish_all(db)
    assert db.value("SELECT sqlstate FROM backfill_runs") == "42P01"


def test_a_role_ticks_only_its_own_pipelines_and_they_run_as_it(db, noon):
    db.run("CREATE TABLE who (name text); GRANT INSERT ON who TO PUBLIC")
    define(db, "tables", {})
    ann, bob = make_role(db, "ann"), make_role(db, "bob")
    define(ann, "p", {"a": {"statement": "INSERT INTO who SELECT session_user WHERE :day > 0"}},
           timezone=noon)
    call(ann, "schedule", "p", "yesterday")
    assert [call(bob, "tick"), call(db, "tick")] == [0, 1]
    finish_all(db)
    assert db.value("SELECT name FROM who") == "ann"


def test_a_copied_database_queues_nothing_until_it_is_scheduled_again(db, noon):
    schedule_daily(db, 2)
    dump = db.server.run("pg_dump", dbname=db.name).stdout
    db.close()
    copy, restored = db.server.database("copy"), db.server.create_database("restored", False)
    try:
        db.server.execute(f"CREATE DATABASE copy TEMPLATE {db.name}")
        restored.psql(dump)
        for moved in (copy, restored):
            assert call(moved, "tick") == 0
            remedy = moved.value("SELECT waiting_on FROM backfill_pipelines")
            assert "backfill_schedule('p')" in remedy
            call(moved, "schedule", "p")
            assert call(moved, "tick") == 2
            define(moved, "q", {"a": {}})
    finally:
        copy.drop()
        restored.drop()


def test_a_tick_does_nothing_on_a_standby_or_in_a_read_only_transaction(make_server):
    primary = make_server()
    db = primary.create_database()
    zone_at_noon(db)
    schedule_daily(db, 2)
    standby = primary.standby()
    replica = standby.database(db.name)
    assert call(replica, "tick") == 0
    assert gaps(replica, "p", "2024-01-01", "2024-01-01")[0][3] == "missing"
    db.run("SET default_transaction_read_only = on")
    assert call(db, "tick") == 0

    standby.promote()
    assert call(replica, "tick") == 2


def cron_server(make_server):
    server = make_server(start=False, cron__database_name="shop")
    if not server.has_extension("pg_cron"):
        pytest.skip(f"pg_cron is not installed for PostgreSQL {server.version}")
    # Its launcher needs the database, so that is made first.
    db = server.start().create_database("shop")
    server.restart(shared_preload_libraries="pg_cron")
    return db


def schedule_and_get_hint(connection, pipeline="p"):
    warnings = []
    connection.add_notice_handler(lambda n: warnings.append((n.message_primary, n.message_hint))
                                  if n.severity == "WARNING" else None)
    call(connection, "schedule", pipeline)
    (warning,) = warnings
    return warning[0], warning[1].split("as a superuser: ")[1]


def test_without_pg_cron_scheduling_warns_with_the_command(db):
    define(db, "p", {"a": {}})
    problem, command = schedule_and_get_hint(db.connect())
    assert "not in shared_preload_libraries" in problem
    assert "'* * * * *', 'SELECT public.backfill_tick()'" in command
    assert db.value("SELECT scheduled FROM backfill_pipelines")


@pytest.mark.timeout(180)
def test_pg_cron_fires_the_tick_which_loads_missed_intervals_and_heals_stale_ones(make_server):
    db = cron_server(make_server)
    db.run("CREATE EXTENSION pg_cron")
    zone_at_noon(db)
    db.run("""CREATE TABLE receipts AS SELECT current_date - n AS day, n AS amount
                                       FROM generate_series(1, 5) n;
              CREATE TABLE takings (day date, amount bigint)""")
    define(db, "shop", {"takings": {"statement": """
        INSERT INTO takings REPLACE WHERE day = :date
        SELECT day, sum(amount) FROM receipts WHERE day = :date GROUP BY day"""}}, heal="30 days")
    call(db, "watch", "shop", "receipts", "day")
    run(db, "shop", days_ago(db, 5), days_ago(db, 1))
    db.run("INSERT INTO receipts VALUES (current_date - 3, 100)")
    call(db, "schedule", "shop")
    schedule_daily(db, 4)
    schedule_daily(db, 4)
    assert not any("WARNING" in notice for notice in db.notices)
    assert db.rows("SELECT schedule, command FROM cron.job") \
        == [("* * * * *", "SELECT public.backfill_tick()")]

    db.wait_until("SELECT count(*) = 3 FROM backfill_status WHERE status = 'success'", timeout=130)
    assert executions(db) == {"a": 4}
    assert db.rows("SELECT kind, total_runs FROM backfill_status ORDER BY kind") \
        == [("heal", 1), ("manual", 5), ("scheduled", 4)]
    assert db.column("SELECT amount FROM takings ORDER BY day DESC") == [1, 2, 103, 4, 5]
    assert db.rows("TABLE backfill_stale") == []


def test_pg_cron_revives_a_backfill_after_a_restart_without_preloading(make_server):
    db = cron_server(make_server)
    db.run("CREATE EXTENSION pg_cron")
    define(db, "p", {"a": {}}, parallelism=1)
    call(db, "schedule", "p")
    call(db, "unschedule", "p")
    db.run("SELECT cron.alter_job(jobid, active => false) FROM cron.job")
    db.run("INSERT INTO held VALUES ('a')")
    id = call(db, "create", "p", "2024-01-01", "2024-01-03")
    db.wait_until(lambda: statuses(db, id, "2024-01-01")["a"] == "running")

    db.server.restart()
    db.run("DELETE FROM held")
    assert db.value("SELECT status FROM backfill_status") == "unknown"
    # The job fires at the next start, which saves waiting for a whole minute again.
    db.run("SELECT cron.alter_job(jobid, '@reboot', active => true) FROM cron.job")
    db.server.restart("immediate")
    assert finish(db, id) == "success"
    assert executions(db) == {"a": 3}


def test_the_command_in_each_warning_makes_a_job_that_works(make_server):
    home = cron_server(make_server)
    define(home, "p", {"a": {}})
    problem, command = schedule_and_get_hint(home.connect())
    assert "has not been created" in problem
    home.run(command)
    call(home, "schedule", "p")
    assert not any("WARNING" in notice for notice in home.notices)

    ann = make_role(home, "ann")
    define(ann, "anns", {"a": {}})
    home.run("SELECT cron.unschedule(jobid) FROM cron.job")
    problem, _ = schedule_and_get_hint(ann, "anns")
    assert "permission denied for schema cron" in problem
    home.run("GRANT USAGE ON SCHEMA cron TO ann")
    call(ann, "schedule", "anns")
    assert home.column("SELECT username FROM cron.job") == ["ann"]
    with pytest.raises(psycopg.Error, match="could not find valid entry"):
        home.run("SELECT cron.unschedule(jobname) FROM cron.job")
    assert home.value("SELECT cron.unschedule(jobid) FROM cron.job")

    other = home.server.create_database("it's elsewhere")
    zone_at_noon(other)
    schedule_daily(other, 2)
    problem, command = schedule_and_get_hint(other.connect())
    assert 'lives in database "shop"' in problem
    home.run(command)
    home.run("SELECT cron.alter_job(jobid, '@reboot') FROM cron.job")
    home.server.restart()
    other.wait_until("SELECT success_runs = 2 FROM backfill_status")
