"""The log of watched tables, where a test needs settings, or a writer stopped in its commit."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

TAKE = """SELECT low FROM backfill_catalog.source s,
          backfill_catalog.take_source_changes(s.source_id, true) ORDER BY low"""
LOGGED = "SELECT low FROM backfill_catalog.source_change ORDER BY low"


def watch(db):
    db.run("""CREATE TABLE t (at int);
              SELECT backfill_define_pipeline('p');
              SELECT backfill_define_asset('p', 'a', 'SELECT :date FROM t');
              SELECT backfill_watch('p', 't', 'at')""")
    return db


def wait_for_event(db, connection, event):
    db.wait_until("SELECT wait_event = %s FROM pg_stat_activity WHERE pid = %s",
                  event, connection.info.backend_pid)


def test_a_taker_waits_for_the_commit_of_a_writer_that_relies_on_its_row(make_server):
    # No such standby comes, so a commit that asks for it stops before it is visible.
    db = watch(make_server(synchronous_standby_names="absent", synchronous_commit="local")
               .create_database())
    db.run("INSERT INTO t VALUES (1)")
    writer, taker = db.connect(), db.connect()
    writer.run("SET synchronous_commit = on")
    with ThreadPoolExecutor(2) as pool:
        try:
            written = pool.submit(writer.run, "INSERT INTO t VALUES (1)")
            wait_for_event(db, writer, "SyncRep")

            with pytest.raises(psycopg.errors.LockNotAvailable):
                taker.run(f"SET LOCAL lock_timeout = '10 ms'; {TAKE}")
            assert db.column(LOGGED) == [1]

            taken = pool.submit(taker.column, TAKE)
            wait_for_event(db, taker, "object")
            db.run("INSERT INTO t VALUES (1), (3)")  # waits for neither of them
            assert db.value("SELECT count(*) FROM t") == 3
        finally:
            db.run("SELECT pg_cancel_backend(%s)", writer.info.backend_pid)
        written.result()
        assert taken.result() == [1]
    assert db.value("SELECT count(*) FROM t") == 4
    assert db.column(LOGGED) == [1, 3]


def test_a_prepared_writer_holds_nobody_up_and_is_logged_through_a_crash(make_server):
    db = watch(make_server(max_prepared_transactions=2).create_database())
    db.run("INSERT INTO t VALUES (1)")
    db.run("BEGIN; INSERT INTO t VALUES (1), (3); PREPARE TRANSACTION 'kept'")
    db.run("BEGIN; INSERT INTO t VALUES (5), (7); PREPARE TRANSACTION 'undone'")
    db.run("INSERT INTO t VALUES (5)")
    assert db.column(TAKE) == [1, 5]
    db.server.restart("immediate")
    db.run("ROLLBACK PREPARED 'undone'")
    db.run("COMMIT PREPARED 'kept'")
    assert db.column(TAKE) == [1, 3]


def test_an_open_writer_locks_none_of_our_tables_and_outlasts_their_rewriting(db):
    watch(db)
    writer, other = db.connect(), db.connect()
    writer.run("SET lock_timeout = '1 ms'; BEGIN; INSERT INTO t VALUES (1)")
    db.run("VACUUM FULL backfill_catalog.source, backfill_catalog.source_change")
    with ThreadPoolExecutor(1) as pool:
        with other.transaction():
            other.run("CLUSTER backfill_catalog.source_change USING source_change_in_order")
            committed = pool.submit(writer.run, "COMMIT")
            db.wait_until("SELECT clock_timestamp() - waitstart > '20 ms' FROM pg_locks"
                          " WHERE pid = %s AND NOT granted", writer.info.backend_pid)
        committed.result()
    assert db.column(LOGGED) == [1]


def test_a_library_that_does_not_fit_the_schema_still_logs(db):
    watch(db)
    db.run("""ALTER TABLE backfill_catalog.source_change ADD later int;
              UPDATE pg_extension SET extversion = '9.0.0' WHERE extname = 'backfill'""")
    writer = db.connect()
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        writer.run("SELECT backfill_tick()")
    writer.run("INSERT INTO t VALUES (1)")
    assert db.column(LOGGED) == [1]


def test_the_log_can_be_compacted_and_taken_while_it_is_published(db):
    watch(db).run("CREATE PUBLICATION everything FOR ALL TABLES")
    for batch in range(5):
        db.run("INSERT INTO t SELECT 10000 * %s + 2 * generate_series(1, 1024)", batch)
    assert db.column(TAKE) == [2, 10002, 20002, 30002, 40002]


def test_rows_that_runs_wrote_are_compacted_too(db):
    watch(db).run("""INSERT INTO backfill_catalog.source_change
                     SELECT source_id, 2 * n, 2 * n, now(),
                            CASE WHEN n = 0 THEN 9 ELSE 1 + n % 5 END
                     FROM backfill_catalog.source, generate_series(0, 5000) n""")
    db.run("INSERT INTO t SELECT -2 * generate_series(1, 1024)")
    assert db.value("SELECT count(*) FROM backfill_catalog.source_change") <= 3072
    assert db.column("SELECT high FROM backfill_catalog.source_change WHERE changed_by = 9") == [0]
    assert db.column("""SELECT generate_series(-2048, 10000, 2) EXCEPT
                        SELECT generate_series(low, high)
                        FROM backfill_catalog.source_change""") == []


def test_deleted_rows_that_equal_live_ones_do_not_stop_compacting(db):
    watch(db).run("""ALTER TABLE backfill_catalog.source_change SET (autovacuum_enabled = off);
                     INSERT INTO backfill_catalog.source_change
                     SELECT source_id, n, n, now(), writer
                     FROM backfill_catalog.source, generate_series(1, 20) writer,
                          generate_series(1, 1000) n""")
    db.run("DELETE FROM backfill_catalog.source_change WHERE changed_by > 1")
    for batch in range(8):
        db.run("INSERT INTO t SELECT -10000 * %s - 2 * generate_series(1, 1024)", batch)
    assert db.value("SELECT count(*) FROM backfill_catalog.source_change") <= 4096


def test_steady_writes_add_one_row_between_takes_even_under_an_old_snapshot(db):
    watch(db).connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for _ in range(50):
        for _ in range(3):
            db.run("INSERT INTO t VALUES (1)")
        assert db.column(TAKE) == [1]
