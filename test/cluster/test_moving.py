"""Dumps, template copies and upgrades keep all history, and start nothing until resumed."""

import pytest

from fault_support import (
    LOAD, add_role, assert_finishes_once, create, days_loaded, errors, hold_fifth,
    open_gate, outcome, prepared, refusal, status, wait_until_idle,
)
from saved_support import keep, undo
from watch_support import assert_goes_on, make_watched

FINISHED, FAILED, ORPHANED, PAUSED, RUNNING = range(1, 6)
HISTORY = [
    "SELECT backfill_id, owner, ranges, success_runs, failed_runs, rows_inserted, created_at, "
    "idempotency_key FROM backfill_status",
    "SELECT run_id, interval_start, attempts, finished_at, error FROM backfill_runs",
    "SELECT run_id, attempt, started_at, sqlstate FROM backfill_attempts WHERE status <> 'running'",
    "SELECT backfill_id, statement, search_path FROM backfill_statements",
    "SELECT at, role, action, backfill_id FROM backfill_audit",
]


def history(db):
    return [db.rows(f"{query} ORDER BY 1, 2") for query in HISTORY]


def make_history(server):
    db = prepared(server.create_database("shop"))
    for role in "alice", "gone":
        add_role(db, role)
    alice = db.connect("alice")
    outcome(db, create(alice, idempotency_key="first"))
    outcome(db, create(alice, f"{LOAD}; SELECT 1 / (:day - 3)"))
    create(db.connect("gone"), paused=True)
    db.run("DROP OWNED BY gone; DROP ROLE gone; CREATE ROLE gone LOGIN")
    create(alice, paused=True)
    hold_fifth(db, alice)
    return db


def assert_moved_whole(db, expected):
    assert history(db) == expected
    assert db.connect("gone").rows("SELECT FROM backfill_status") == []
    open_gate(db)

    # Neither a tick nor a scheduler that runs other work may start it.
    alice = db.connect("alice")
    db.run("SELECT backfill_tick()")
    new = create(alice)
    assert new == RUNNING + 1
    assert_finishes_once(db, new)
    wait_until_idle(db)
    assert db.column("SELECT status FROM backfill_status ORDER BY backfill_id") == [
        "success", "failed", "paused", "paused", "unknown", "success",
    ]
    assert days_loaded(db, RUNNING) == [1, 2, 3, 4]
    assert create(alice, idempotency_key="first") == FINISHED

    for id in RUNNING, PAUSED:
        alice.run("SELECT backfill_resume(%s)", id)
        assert_finishes_once(db, id)
        assert errors(db, id) == []
    alice.run("SELECT backfill_alter(%s, work => %s), backfill_retry(%s)", FAILED, LOAD, FAILED)
    assert_finishes_once(db, FAILED)
    assert db.column("SELECT DISTINCT role FROM loaded") == ["alice"]
    assert refusal(db, "SELECT backfill_resume(%s)", ORPHANED).sqlstate == "28000"


@pytest.mark.parametrize(
    "format, options", [("plain", []), ("custom", []), ("custom", ["--jobs=3"])],
    ids=["plain", "custom", "parallel"],
)
def test_a_dump_restored_into_a_new_cluster(server, make_server, request, format, options):
    db = make_history(server)
    request.addfinalizer(db.drop)
    target = make_server(shared_preload_libraries="backfill")
    # Another role now has the OID that alice might have had.
    target.execute("CREATE ROLE stranger LOGIN; CREATE ROLE gone LOGIN; CREATE ROLE alice LOGIN")
    restored = target.create_database("shop", extension=False)
    dump = target.directory / "dump"
    server.run("pg_dump", f"--format={format}", "--no-sync", f"--file={dump}", dbname=db.name)
    if format == "plain":
        restored.psql("", f"--file={dump}")
    else:
        target.run("pg_restore", "--exit-on-error", "--dbname=shop", *options, dump)
    target.restart()
    assert_moved_whole(restored, history(db))


def test_a_template_copy(make_server):
    server = make_server()
    db = make_history(server)
    expected = history(db)
    server.restart()
    server.execute("CREATE DATABASE copied TEMPLATE shop")
    server.restart(shared_preload_libraries="backfill")
    assert_moved_whole(server.database("copied"), expected)
    assert_finishes_once(db, RUNNING)


def marks_columns(server):
    """Recent minor releases give every column an option, which earlier ones reject."""
    return server.value("SELECT count(attoptions) > 0 FROM pg_attribute")


@pytest.mark.parametrize("steps", [1, 2])
def test_an_upgrade_from_an_earlier_version(server, make_server, steps):
    if server.version - steps < 15:
        pytest.skip("an upgrade is tested on the version that it leads to")
    old = make_server(server.version - steps, shared_preload_libraries="backfill")
    db = make_history(old)
    expected = history(db)
    saving = old.database("postgres")
    saving.run("""CREATE EXTENSION backfill; CREATE TYPE mood AS ENUM ('sad');
                  CREATE TABLE t AS SELECT 1 AS gone, '{sad}'::mood[] AS moods;
                  ALTER TABLE t DROP gone""")
    deleted = keep(saving, "DELETE FROM t WHERE :date IS NOT NULL", days=1)
    saving.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    watched = make_watched(old.create_database("watched"))
    watched.run("INSERT INTO t VALUES ('2025-01-02')")
    for each in [] if marks_columns(server) else [db, saving, watched]:
        each.run("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions IS NOT NULL")
    old.stop()
    new = make_server(start=False, shared_preload_libraries="backfill")
    if old.version < 18 <= new.version:
        new.run("pg_checksums", "--disable", "--no-sync", new.datadir)
    new.run(
        "pg_upgrade", "--no-sync", "--username=postgres", f"--old-bindir={old.bindir}",
        f"--old-datadir={old.datadir}", f"--new-datadir={new.datadir}",
        f"--old-port={old.port}", f"--new-port={new.port}", f"--socketdir={new.directory}",
    )
    new.start()
    assert_moved_whole(new.database("shop"), expected)
    saving = new.database("postgres")
    undo(saving, deleted)
    assert saving.value("SELECT moods::text FROM t") == "{blue}"
    assert_goes_on(new.database("watched"))


def test_a_dump_needs_the_right_to_read_the_tables_or_leaves_them_out(db):
    db.run("CREATE ROLE keeper LOGIN")
    outcome(db, create(db, "SELECT :date, 'a secret'", days=1))

    def dump(*options):
        return db.server.run("pg_dump", *options, dbname=db.name, user="keeper", check=False)

    assert dump().returncode == 1
    without = dump("--exclude-schema=backfill_catalog")
    assert (without.returncode, "a secret" in without.stdout) == (0, False)
    assert "CREATE EXTENSION IF NOT EXISTS backfill" in without.stdout
    db.run("GRANT pg_read_all_data TO keeper")
    assert "a secret" in dump().stdout
    assert status(db, 1) == "success"


def test_the_owner_of_the_database_can_dump_its_schema(db):
    add_role(db, "keeper")
    db.run(f"ALTER DATABASE {db.name} OWNER TO keeper")
    outcome(db, create(db, "SELECT :date, 'a secret'", days=1))
    dump = db.server.run("pg_dump", "--schema-only", dbname=db.name, user="keeper").stdout
    assert "CREATE EXTENSION IF NOT EXISTS backfill" in dump
    assert "a secret" not in dump and "_seq" not in dump

    keeper = db.connect("keeper")
    for sequence in db.column("SELECT seqrelid::regclass::text FROM pg_sequence"):
        for use in "nextval(%s)", "setval(%s, 1)":
            assert refusal(keeper, f"SELECT {use}", sequence).sqlstate == "42501"
