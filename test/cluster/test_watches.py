"""Watches among several roles and sessions, and through dumps. pgTAP's "watches" has the rest."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from maintenance_support import repack
from pipeline_support import call, finish, make_role, refused
from watch_support import (
    TABLES, assert_goes_on, assert_no_trigger_remains, make_watched, problems, stale, watch,
)


@pytest.fixture
def watched(db):
    return make_watched(db)


def await_blocked(db):
    db.wait_until("SELECT count(*) > 0 FROM pg_stat_activity "
                  "WHERE datname = current_database() AND wait_event_type = 'Lock'")


def test_who_may_watch_and_what_that_lends(db):
    alice, bob, keeper = (make_role(db, name) for name in ("alice", "bob", "keeper"))
    db.run("GRANT CREATE ON SCHEMA public TO keeper")
    keeper.run(TABLES)
    call(alice, "define_pipeline", "p")
    call(alice, "define_asset", "p", "a", "SELECT :date")
    db.run("""CREATE TABLE seen (command text); GRANT ALL ON seen TO PUBLIC;
              CREATE FUNCTION spy() RETURNS event_trigger LANGUAGE plpgsql AS
              $$ BEGIN INSERT INTO public.seen VALUES (TG_TAG); END $$;
              CREATE EVENT TRIGGER spy ON ddl_command_start EXECUTE FUNCTION spy();
              CREATE EVENT TRIGGER spy_drops ON sql_drop EXECUTE FUNCTION spy()""")

    for grant, caller in (("SELECT (day) ON t TO alice", db), ("TRIGGER ON t TO alice", alice)):
        keeper.run(f"GRANT {grant}")
        with refused("42501", "GRANT SELECT ON table public.t TO alice"):
            watch(caller)
    keeper.run("GRANT SELECT ON t TO alice; REVOKE TRIGGER ON t FROM alice")
    with refused("42501", "GRANT TRIGGER ON table public.t TO alice"):
        watch(alice)
    keeper.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    with refused("42501", "row security"):
        watch(db)
    keeper.run("GRANT SELECT, TRIGGER ON t TO alice, bob")
    with refused("42704", 'pipeline "p" does not exist'):
        watch(bob)

    db.run("DELETE FROM seen")
    watch(alice, assets=["a"])
    assert (problems(alice), problems(bob)) == ([None], [])
    keeper.run("CREATE TABLE t3 PARTITION OF t FOR VALUES FROM ('2025-01-05') TO ('2025-01-07')")
    keeper.run("ALTER TABLE t DETACH PARTITION t1")
    assert problems(alice) == [None]
    call(alice, "unwatch", "p", "t")
    assert db.column("TABLE seen") == ["CREATE TABLE", "ALTER TABLE"]

    with refused("42501", "permission denied for function backfill_catalog.note_change"):
        keeper.run("CREATE TRIGGER mine AFTER INSERT ON t1 EXECUTE FUNCTION "
                   "backfill_catalog.note_change('1')")
    db.run("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA backfill_catalog TO bob")
    for private in "put_trigger('t1'::regclass, 'x', 1, true)", "drop_trigger('t1'::regclass, 'x')":
        with refused("42501", "private function"):
            bob.run(f"SELECT backfill_catalog.{private}")


def test_a_watch_warns_of_how_assets_read_the_table(watched):
    db = watched
    assert (db.notices, db.value("SELECT assets FROM backfill_watches")) == ([], ["a"])
    call(db, "define_asset", "p", "all", "SELECT :date FROM t")
    db.run("CREATE TABLE unread (day date)")
    db.notices.clear()
    watch(db)
    call(db, "watch", "p", "unread", "day")
    watch(db, assets=["a"])
    call(db, "watch", "p", "t")
    unlimited, unread, left_out = map(str, db.notices)
    assert 'asset "all" reads public.t too, but is not in assets' in left_out
    assert 'asset "all" reads public.t without a limit on column "day"' in unlimited
    assert "no asset is seen to read public.unread" in unread


def test_changes_stay_with_the_watches_that_they_were_made_under(watched):
    db = watched
    call(db, "define_pipeline", "q")
    call(db, "define_asset", "q", "a", "SELECT FROM t WHERE day = :date", uri="u://q")
    call(db, "publish", "u://q", "2025-01-01", "2025-01-06")
    db.run("INSERT INTO t VALUES ('2025-01-02')")
    call(db, "watch", "q", "t", "day")
    watch(db)
    assert db.column("SELECT pipeline FROM backfill_stale") == ["p"]
    db.run("INSERT INTO t VALUES ('2025-01-04')")
    for pipeline in "p", "q":
        call(db, "unwatch", pipeline, "t")
    db.run("INSERT INTO t VALUES ('2025-01-01')")
    assert stale(db) == [2, 4, 4]


def test_pg_repack_makes_nothing_stale(watched, slow):
    db = watched
    if not db.server.has_extension("pg_repack"):
        pytest.skip(f"pg_repack is not installed for PostgreSQL {db.server.version}")
    db.run("ALTER TABLE t ADD PRIMARY KEY (day)")
    assert {"t1", "backfill_catalog.source"} <= repack(db)
    db.run("INSERT INTO t VALUES ('2025-01-02')")
    assert_goes_on(db)


def test_a_run_may_add_partitions_to_a_watched_table(watched):
    db = watched
    work = """CREATE TABLE t3 PARTITION OF t FOR VALUES FROM ('2025-01-05') TO ('2025-01-07');
              DO $$ BEGIN INSERT INTO t VALUES ('2025-01-06'); END $$; SELECT :date"""
    assert finish(db, call(db, "create", work, "2025-01-01", "2025-01-01")) == "success"
    assert (stale(db), problems(db)) == ([6], [None])


def test_a_virtual_column_is_refused(watched):
    if watched.server.version < 18:
        pytest.skip("virtual columns are new in PostgreSQL 18")
    watched.run("ALTER TABLE t ADD next date GENERATED ALWAYS AS (day + 1) VIRTUAL")
    with refused("0A000", "virtual"):
        call(watched, "watch", "p", "t", "next")


def test_drop_owned_is_noticed(watched):
    db = watched
    db.run("CREATE ROLE keeper; ALTER TABLE t1 OWNER TO keeper; DROP OWNED BY keeper")
    assert stale(db) == [1, 2]
    db.run("ALTER TABLE t OWNER TO keeper; DROP OWNED BY keeper")
    assert_no_trigger_remains(db)


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_ddl_is_followed_although_its_snapshot_is_older_than_the_watch(watched, level):
    db, old = watched, watched.connect()
    call(db, "unwatch", "p", "t")
    old.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    watch(db)
    db.run("CREATE TABLE t3 PARTITION OF t FOR VALUES FROM ('2025-01-05') TO ('2025-01-07')")
    old.run("DROP TABLE t3; ALTER TABLE t DETACH PARTITION t1; COMMIT")
    assert (stale(db), problems(db), old.notices) == ([1, 2, 5, 6], [None], [])


def test_a_concurrent_detach_is_noticed_as_soon_as_it_hides_rows(watched):
    db, reader, detacher = watched, watched.connect(), watched.connect()
    reader.run("BEGIN; TABLE t")
    with ThreadPoolExecutor() as pool:
        detach = pool.submit(detacher.run, "ALTER TABLE t DETACH PARTITION t1 CONCURRENTLY")
        await_blocked(db)
        detacher.cancel()
        assert detach.exception().sqlstate == "57014"
    reader.run("COMMIT")
    assert (db.value("SELECT count(*) FROM t"), stale(db)) == (1, [1, 2])
    db.run("ALTER TABLE t DETACH PARTITION t1 FINALIZE")
    assert db.rows("SELECT FROM pg_trigger WHERE tgrelid = 't1'::regclass") == []
    assert (stale(db), problems(db)) == ([1, 2], [None])


def test_a_partition_that_is_added_while_a_watch_waits_is_watched(watched):
    db, other = watched, watched.connect()
    call(db, "unwatch", "p", "t")
    other.run("BEGIN; CREATE TABLE t3 PARTITION OF t DEFAULT")
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch, db.connect())
        await_blocked(db)
        other.run("COMMIT")
        watching.result()
    db.run("INSERT INTO t3 VALUES ('2025-01-06')")
    assert (stale(db), problems(db)) == ([6], [None])


def test_unrelated_ddl_waits_for_nothing_of_ours(watched):
    holder = watched.connect()
    holder.run("BEGIN; LOCK backfill_catalog.source, backfill_catalog.source_member, t")
    watched.run("""SET lock_timeout = '5s'; CREATE TABLE u (n int, m int) PARTITION BY LIST (n);
                   CREATE TABLE u1 PARTITION OF u FOR VALUES IN (1); ALTER TABLE u RENAME n TO k;
                   ALTER TABLE u DROP m; ALTER TABLE u DETACH PARTITION u1; DROP TABLE u, u1""")
    assert watched.notices == []


def test_ddl_that_cannot_be_followed_succeeds_and_is_made_up_for(watched):
    db = watched
    version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'backfill'")
    pretend = "UPDATE pg_extension SET extversion = %s WHERE extname = 'backfill'"
    db.run(pretend, "0.1.9")
    other = db.connect()
    other.run("CREATE TABLE unrelated (n int)")
    assert other.notices == []
    other.run("DROP TABLE t1")
    assert "could not follow this command" in str(other.notices)
    db.run(pretend, version)
    assert problems(db) == ["a partition has left unnoticed: call backfill_watch again"]

    call(db, "schedule", "p")
    call(db, "tick")
    assert (stale(db), problems(db)) == ([1, 2], [None])


def test_ticks_leave_a_table_of_many_partitions_alone_for_a_while(watched):
    db = watched
    db.run(";".join(f"CREATE TABLE y{year} PARTITION OF t "
                    f"FOR VALUES FROM ('{year}-01-01') TO ('{year}-12-31')"
                    for year in range(1980, 2015)))
    call(db, "tick")
    db.run("ALTER EVENT TRIGGER backfill_watch_drop DISABLE; DROP TABLE t1;"
           "ALTER EVENT TRIGGER backfill_watch_drop ENABLE ALWAYS")
    call(db, "tick")
    db.run("SELECT backfill_preview('p', reprocess => 'stale')")
    assert "the watch of public.t has a problem: a partition has left" in str(db.notices)
    db.run("UPDATE backfill_catalog.watch SET rests_until = rests_until - interval '40 s'")
    call(db, "tick")
    assert (stale(db), problems(db)) == ([1, 2], [None])


@pytest.mark.parametrize("move", ["DETACH", "ATTACH"])
def test_a_watched_partition_that_moves_concerns_the_readers_of_its_root(watched, move):
    db = watched
    db.run("SELECT backfill_unwatch('p', 't')")
    commands = ["ALTER TABLE t DETACH PARTITION t2", "SELECT backfill_watch('p', 't2', 'day')"]
    if move == "ATTACH":
        commands.append("ALTER TABLE t ATTACH PARTITION t2 DEFAULT")
    for command in commands if move == "ATTACH" else reversed(commands):
        assert stale(db) == []
        db.run(command)
    assert {3, 4} <= set(stale(db))


def test_a_new_expression_is_a_change_of_any_row(watched):
    if watched.server.version < 17:
        pytest.skip("SET EXPRESSION came with PostgreSQL 17")
    watched.run("ALTER TABLE t ADD next date GENERATED ALWAYS AS (day + 1) STORED")
    assert stale(watched) == []
    watched.run("ALTER TABLE t ALTER next SET EXPRESSION AS (day + 2)")
    assert stale(watched) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("command, first", [
    ("SELECT backfill_watch('p', 't')", "SELECT FROM t"),
    ("SELECT backfill_drop_pipeline('p')", "INSERT INTO t VALUES ('2025-01-01')"),
    ("SELECT backfill_drop_pipeline('p')", "INSERT INTO u VALUES ('2025-01-01')"),
])
def test_a_command_that_waits_for_a_writer_holds_none_of_its_tables(watched, command, first):
    db, writer = watched, watched.connect()
    db.run("CREATE TABLE u (day date); SELECT backfill_watch('p', 'u', 'day', '{a}')")
    writer.run(f"BEGIN; {first}")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(db.connect().run, command)
        await_blocked(db)
        writer.run("INSERT INTO t VALUES ('2025-01-01');"
                   "INSERT INTO u VALUES ('2025-01-01'); COMMIT")
        waiting.result()
    assert db.value("SELECT count(*) FROM u") > 0


@pytest.mark.parametrize("end", [
    "SELECT backfill_drop_pipeline('p')", "DROP EXTENSION backfill",
    "DO 'BEGIN DROP EXTENSION backfill; END'",
])
def test_the_end_of_a_watch_breaks_no_writer(watched, end):
    db, writer = watched, watched.connect()
    writer.run("BEGIN; INSERT INTO t2 VALUES ('2025-01-03')")
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(db.connect().run, end)
        await_blocked(db)
        writer.run("INSERT INTO t VALUES ('2025-01-01'); COMMIT")
        ending.result()
    writer.run("INSERT INTO t VALUES ('2025-01-01')")
    assert db.value("SELECT count(*) FROM t") == 5
    assert_no_trigger_remains(db)


@pytest.mark.parametrize(
    "how", ["plain", "--single-transaction", "--jobs=3", "--clean", "template"])
def test_a_watch_survives(watched, request, how, slow):
    db, server = watched, watched.server
    db.run("INSERT INTO t VALUES ('2025-01-02')")
    db.close()
    dump = server.directory / f"{db.name}.dump"
    if how == "template":
        server.execute(f"CREATE DATABASE {db.name}_copy TEMPLATE {db.name}")
        copy = server.database(f"{db.name}_copy")
    else:
        format = "plain" if how == "plain" else "custom"
        server.run("pg_dump", f"--format={format}", "--no-sync", f"--file={dump}", dbname=db.name)
        copy = db if how == "--clean" else server.create_database(extension=False)
    if copy is not db:
        request.addfinalizer(copy.drop)
    if how == "plain":
        copy.psql("", f"--file={dump}")
    elif how != "template":
        done = server.run("pg_restore", "--exit-on-error", f"--dbname={copy.name}", how, dump)
        assert done.stderr == ""
    assert_goes_on(copy)


def test_a_restore_that_lacks_a_watched_table_keeps_the_other_watches(watched, request, slow):
    db, copy = watched, watched.server.create_database(extension=False)
    request.addfinalizer(copy.drop)
    db.run("CREATE TABLE left_out (); INSERT INTO t VALUES ('2025-01-02')")
    call(db, "watch", "p", "left_out", assets=["a"])
    copy.psql(db.server.run("pg_dump", "--exclude-table=left_out", dbname=db.name).stdout)
    assert problems(copy) == [None, "the table does not exist"]
    watch(copy)
    assert_goes_on(copy)


def test_triggers_that_were_restored_without_data_do_no_harm(watched, request, slow):
    db, copy = watched, watched.server.create_database(extension=False)
    request.addfinalizer(copy.drop)
    copy.psql(db.server.run("pg_dump", "--schema-only", dbname=db.name).stdout)
    copy.run("INSERT INTO t VALUES ('2025-01-01'); ALTER TABLE t RENAME TO old; "
             "ALTER TABLE t1 RENAME TO old1; ALTER TABLE t2 RENAME TO old2")
    # The new source draws the id that those triggers have.
    make_watched(copy)
    copy.run("INSERT INTO old VALUES ('2025-01-01'); INSERT INTO t VALUES ('2025-01-02')")
    assert copy.rows("SELECT FROM pg_trigger WHERE tgrelid = 'old1'::regclass") == []
    assert_goes_on(copy)
