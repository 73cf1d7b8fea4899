"""Logical replication: of the extension's tables, and into tables that a pipeline watches."""

import pytest

from fault_support import assert_finishes_once, create, prepared, status, wait_until_idle
from pipeline_support import call, finish, gaps
from saved_support import keep, undo

pytestmark = pytest.mark.usefixtures("slow")

DAYS = "2025-01-01", "2025-01-02"
WARNING = 'publication "changes" includes tables in backfill_catalog'
LOGICAL = {"wal_level": "logical", "wal_retrieve_retry_interval": 100}


def publish(source, what="ALL TABLES"):
    source.run("ALTER TABLE gate REPLICA IDENTITY FULL")
    source.run(f"CREATE PUBLICATION changes FOR {what}")
    source.run("SELECT pg_create_logical_replication_slot('changes', 'pgoutput')")


def subscribe(target, source, copy_data=True):
    target.run(f"""CREATE SUBSCRIPTION changes CONNECTION '{source.server.conninfo(source.name)}'
                   PUBLICATION changes WITH (create_slot = false, copy_data = {copy_data})""")
    target.wait_until("SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel")


def catch_up(target, source):
    """Everything that the source has committed so far arrives before this row."""
    mark = source.value("INSERT INTO gate SELECT -count(*) - 1 FROM gate RETURNING day")
    target.wait_until("SELECT count(*) FROM gate WHERE day = %s", mark)


def warned(db):
    found = [notice for notice in db.notices if WARNING in notice]
    db.notices.clear()
    return len(found)


@pytest.mark.parametrize("what", [
    "ALL TABLES", "TABLES IN SCHEMA backfill_catalog", "TABLE backfill_catalog.run"])
def test_a_publication_of_our_tables_is_warned_of(db, what):
    db.run(f"CREATE PUBLICATION changes FOR {what}")
    db.run("SELECT backfill_preview('SELECT :date', %s, %s)", *DAYS)
    assert warned(db) == 1
    id = create(db, "SELECT :date", paused=True)
    assert warned(db) == 1
    call(db, "alter", id, parallelism=2)
    db.notices.clear()
    (stored,) = db.value("SELECT warnings FROM backfill_status")
    assert WARNING in stored and "CREATE EXTENSION backfill" in stored

    for function, *arguments in [("define_pipeline", "p"),
                                 ("define_asset", "p", "a", "SELECT :date"),
                                 ("schedule", "p"), ("publish", "s3://a", *DAYS)]:
        call(db, function, *arguments)
        assert warned(db) == 1, function


def test_installing_beside_a_publication_of_all_tables_is_warned_of(db):
    db.run("DROP EXTENSION backfill; CREATE PUBLICATION changes FOR ALL TABLES")
    db.run("CREATE EXTENSION backfill")
    assert warned(db) == 1


def test_creating_the_extension_on_a_stopped_subscriber_sets_it_going(make_server):
    server = make_server(**LOGICAL)
    source, target = (prepared(server.create_database(extension=False)) for _ in range(2))
    publish(source)
    subscribe(target, source)
    source.run("CREATE EXTENSION backfill")
    assert_finishes_once(source, create(source))
    server.wait_for_log("ERROR: .*backfill_catalog.* does not exist")

    target.run("CREATE EXTENSION backfill")
    catch_up(target, source)
    assert target.value("SELECT count(*) FROM loaded") == 10


def test_a_publication_of_other_schemas_needs_no_warning(make_server):
    server = make_server(**LOGICAL)
    source = prepared(server.create_database())
    target = prepared(server.create_database(extension=False))
    publish(source, "TABLES IN SCHEMA public")
    subscribe(target, source)
    source.run("CALL backfill_wait(%s)", create(source))
    assert source.value("SELECT warnings FROM backfill_status") == []
    catch_up(target, source)
    assert target.value("SELECT count(*) FROM loaded") == 10


def test_a_subscriber_that_takes_over_passes_over_the_ids_in_use(make_server):
    server = make_server(**LOGICAL)
    source, target = (prepared(server.create_database()) for _ in range(2))
    source.run("""SELECT setval(oid, 5e9::bigint) FROM pg_class
                  WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind = 'S'""")
    publish(source)
    subscribe(target, source)
    call(source, "define_pipeline", "old")
    call(source, "define_asset", "old", "a", "SELECT :date")
    call(source, "publish", "s3://old", *DAYS)
    paused = create(source, paused=True)
    loaded = call(source, "create", "old", *DAYS)
    finish(source, loaded)
    wait_until_idle(source)
    # As it is between a commit and the compaction that follows.
    source.run("""UPDATE backfill_catalog.coverage SET event_id = 6e9::bigint""")
    catch_up(target, source)
    target.run("ALTER SUBSCRIPTION changes DISABLE")
    last_run = target.value("SELECT max(run_id) FROM backfill_runs")

    with target.connection.transaction():
        call(target, "mark", loaded, "failed")
        assert gaps(target, "old", *DAYS) == [("a", "01-01", "01-03", "failed")]
    call(target, "publish", "s3://new", *DAYS)
    call(target, "define_pipeline", "new")
    call(target, "define_asset", "new", "a", "SELECT :date")
    id = create(target)
    assert id == loaded + 1
    assert target.column(
        "SELECT run_id FROM backfill_runs WHERE backfill_id = %s ORDER BY interval_start", id
    ) == list(range(last_run + 1, last_run + 11))
    assert_finishes_once(target, id)
    assert target.value("SELECT min(audit_id) > 5e9 FROM backfill_catalog.audit")
    assert target.value("SELECT min(dataset_id) > 5e9 FROM backfill_catalog.dataset")
    assert target.value("SELECT min(pipeline_id) > 5e9 FROM backfill_catalog.pipeline")
    call(target, "resume", paused)
    assert_finishes_once(target, paused)


@pytest.mark.parametrize("table", ["backfill", "run", "audit"])
def test_ids_pass_over_those_in_any_one_table_that_is_published(make_server, table):
    server = make_server(**LOGICAL)
    source, target = (prepared(server.create_database()) for _ in range(2))
    create(source, paused=True)
    publish(source, f"TABLE backfill_catalog.{table}")
    subscribe(target, source)
    assert create(target) == 2
    assert_finishes_once(target, 2)
    assert any('subscription "changes" writes' in notice for notice in target.notices)


def test_replicated_work_does_not_start_even_on_a_physical_copy(make_server):
    """A promoted standby has its primary's system identifier and database OIDs."""
    server = make_server(**LOGICAL)
    source = prepared(server.create_database("shop"))
    copy = server.standby()
    copy.catch_up(server)
    copy.promote()
    target = copy.database("shop")
    publish(source)
    subscribe(target, source, copy_data=False)
    call(source, "define_pipeline", "p")
    call(source, "define_asset", "p", "a", "SELECT :date")
    call(source, "schedule", "p", "2025-01-01")
    id = create(source, hold_while="SELECT true")
    catch_up(target, source)

    assert call(target, "tick") == 0
    assert target.value("SELECT scheduled FROM backfill_pipelines") is False
    assert status(target, id) == "unknown"
    assert "restored, copied" in target.value("SELECT waiting_on FROM backfill_status")


def test_a_session_in_the_replica_role_can_still_start_work(db):
    prepared(db).run("SET session_replication_role = replica")
    assert_finishes_once(db, create(db))


def test_a_binary_subscriber_gets_the_saved_rows_and_can_undo_them(make_server):
    server = make_server(**LOGICAL)
    source, target = (prepared(server.create_database()) for _ in range(2))
    for db in source, target:
        db.run("CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, m mood[])")
    source.run("INSERT INTO t VALUES (1, '{sad}')")
    publish(source)
    subscribe(target, source)
    target.run("ALTER SUBSCRIPTION changes SET (binary = true)")
    catch_up(target, source)
    id = keep(source, "DELETE FROM t WHERE :date IS NOT NULL", days=1)
    catch_up(target, source)

    target.run("DROP SUBSCRIPTION changes")
    assert target.rows("TABLE t") == []
    undo(target, id)
    assert target.rows("SELECT id, m::text FROM t") == [(1, "{sad}")]


def test_what_a_subscription_writes_to_a_watched_table_is_noticed(make_server):
    server = make_server(**LOGICAL)
    source = prepared(server.create_database(extension=False))
    target = prepared(server.create_database())
    # 15.18 and 18.6 warn of a leak of their own when a subscription fires a partition's AFTER
    # trigger, whoever made it. 15.20 does not.
    is_quiet = 150020 <= target.connection.info.server_version < 160000
    tables = ["plain", "parted"] if is_quiet else ["plain"]
    columns = "(day date, id int, amount int, PRIMARY KEY (day, id))"
    source.run(f"CREATE TABLE plain {columns}; CREATE TABLE parted {columns}")
    target.run(f"""
        CREATE TABLE plain {columns};
        CREATE TABLE parted {columns} PARTITION BY RANGE (day);
        CREATE TABLE early PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2025-01-04');
        CREATE TABLE late PARTITION OF parted DEFAULT""")
    call(target, "define_pipeline", "p")
    for table in tables:
        target.run(f"CREATE TABLE {table}_totals (day date, amount bigint)")
        call(target, "define_asset", "p", table, f"""
            INSERT INTO {table}_totals REPLACE WHERE day = :date
            SELECT day, sum(amount) FROM {table} WHERE day = :date GROUP BY day""")
        call(target, "watch", "p", table, "day")
    finish(target, call(target, "create", "p", "2025-01-01", "2025-01-06"))

    def write(sql):
        for table in tables:
            source.run(sql.format(table))

    def assert_heals(*days):
        catch_up(target, source)
        assert target.rows("""SELECT asset, extract(day FROM interval_start), cause
                              FROM backfill_stale ORDER BY 1, 2""") \
            == [(table, day, "source") for table in sorted(tables) for day in days]
        assert finish(target, call(target, "create", "p", reprocess="stale")) == "success"
        for table in tables:
            assert target.rows(f"TABLE {table}_totals ORDER BY 1") \
                == source.rows(f"SELECT day, sum(amount) FROM {table} GROUP BY 1 ORDER BY 1")

    write("INSERT INTO {} VALUES ('2025-01-01', 1, 10), ('2025-01-02', 2, 20)")
    publish(source)
    subscribe(target, source)
    assert_heals(1, 2)
    write("INSERT INTO {} VALUES ('2025-01-05', 3, 30)")
    assert_heals(5)
    write("UPDATE {} SET amount = 11 WHERE id = 1")
    assert_heals(1)
    write("UPDATE {} SET day = '2025-01-06' WHERE id = 2")
    assert_heals(2, 6)
    write("DELETE FROM {} WHERE id = 3")
    assert_heals(5)
    write("TRUNCATE {}")
    assert_heals(1, 2, 3, 4, 5, 6)
