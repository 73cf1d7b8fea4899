"""Files replaced under a running server, and updates with steps that a later release will need."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from cluster.fault_support import (
    OURS, SCHEMA, assert_finishes_once, create, days_loaded, errors, held_workers, hold_fifth,
    open_gate, refusal, scheduler_pid, wait_until_idle,
)
from cluster.watch_support import assert_goes_on, make_watched, problems, stale as stale_days
from tools.cluster import Server
from tools.installation import TOP, Installation
from tools.release import past_releases
from tools.updates import assert_same, dump_schema, take_schema
from update_support import (
    BUILDS_A_RELEASE, ROLES, UPDATE, USERS_OBJECTS, assert_in_flight_goes_on,
    assert_the_rest_goes_on, fill, release, schema_version,
)

pytestmark = BUILDS_A_RELEASE


def install(source, target):
    """As "make install" does: a running process keeps the library that it has mapped."""
    for directory, files in ("pkglibdir", "backfill.so"), ("sharedir", "extension/backfill*"):
        origin = Path(source.config(directory))
        for file in origin.glob(files):
            copy = target.config(directory) / file.relative_to(origin)
            copy.unlink(missing_ok=True)
            shutil.copy(file, copy)


def install_new_files(server):
    install(Installation.staged(), server.installation)


@pytest.fixture(scope="module")
def tree():
    """A private copy of Debian's server, whose files these tests may replace."""
    # The servers' user cannot enter pytest's own temporary directories.
    with tempfile.TemporaryDirectory(prefix="backfill-tree-") as directory:
        root, staged = Path(directory), Installation.staged().root
        root.chmod(0o755)
        unused = shutil.ignore_patterns("backfill*", "bitcode", "man", "include")
        shutil.copytree(staged / "usr", root / "usr", symlinks=True, ignore=unused)
        shutil.copy(staged / "bin", root / "bin", follow_symlinks=False)
        installation = Installation(root)
        assert installation.extension_dir.is_relative_to(installation.root)
        yield installation


@pytest.fixture(params=past_releases())
def old(request, tree):
    """A server with a past release's files."""
    install(release(request.param), tree)
    with Server(tree, backfill__max_workers=6) as server:
        server.execute(ROLES)
        yield server
        assert server.crashes() == []


def test_an_update_refuses_beside_old_processes_and_its_remedy_loses_nothing(old):
    db = old.create_database()
    fill(db)
    version, workers = schema_version(db), held_workers(db, 2)
    install_new_files(old)
    db.close()

    error = refusal(db, UPDATE)
    assert error.sqlstate == "55006" and schema_version(db) == version
    assert all(str(pid) in error.diag.message_detail for pid in workers)
    db.run(re.fullmatch('End them with "(.*)", and then run the command again.',
                        error.diag.message_hint)[1])
    db.run(UPDATE)
    assert_in_flight_goes_on(db)
    assert_the_rest_goes_on(db)


def test_an_old_scheduler_that_starts_a_new_worker_is_stopped_and_fails_nothing(old):
    db = old.create_database()
    db.run(SCHEMA)
    in_flight = hold_fifth(db)
    scheduler, (worker,) = scheduler_pid(db), held_workers(db)
    install_new_files(old)

    # This session has the old library, which still fits the schema.
    queued = create(db)
    old.wait_for_log(rf"replaced by version .*\n.*\n.*HINT:  Run {UPDATE}")
    old.wait_for_log(r"backfill scheduler .*but its schema in this database is")
    assert not db.rows(f"SELECT {OURS} AND pid = %s", scheduler)
    assert held_workers(db) == [worker]
    open_gate(db)
    wait_until_idle(db)
    assert (len(days_loaded(db, in_flight)), days_loaded(db, queued)) == (10, [])

    db.close()
    db.run(UPDATE)
    for id in in_flight, queued:
        assert_finishes_once(db, id)
        assert errors(db, id) == []


def test_another_database_is_updated_while_old_processes_finish_in_theirs(old):
    busy, db = old.create_database(), old.create_database()
    for each in busy, db:
        each.run(SCHEMA)
    id = hold_fifth(busy)
    install_new_files(old)

    db.run(UPDATE)
    assert_finishes_once(db, create(db))
    assert_finishes_once(busy, id)


@pytest.mark.parametrize("command", [UPDATE, "DROP EXTENSION backfill; CREATE EXTENSION backfill"],
                         ids=["update", "create"])
@pytest.mark.parametrize("preloaded", ["", "backfill"], ids=["in the session", "preloaded"])
def test_a_script_refuses_while_the_old_library_is_loaded(old, preloaded, command):
    db = old.create_database()
    version = schema_version(db)
    old.restart(shared_preload_libraries=preloaded)
    db.run("TABLE backfill_status")
    install_new_files(old)

    error = refusal(db.connect() if preloaded else db, command)
    assert error.sqlstate == "55000" and schema_version(db) == version
    assert re.search("Reconnect.*shared_preload_libraries, restart", error.diag.message_hint)
    if preloaded:
        old.restart()
    db.connect().run(command)
    assert schema_version(db) != version


# A call of each public function that goes to the tables.
CALLS = """
    create('SELECT :date', '2025-01-01', '2025-01-02'); preview('p', '2025-01-01', '2025-01-02');
    dry_run('SELECT :date', '2025-01-01', '2025-01-02'); explain('SELECT :date', '2025-01-01');
    wait(1); pause(1); resume(1); cancel(1); delete(1); purge('1 day'); alter(1, retries => 1);
    exclude(1, '{a}'); mark(1, 'failed'); retry(1); define_pipeline('q'); drop_pipeline('p');
    define_asset('p', 'b', 'SELECT :date'); drop_asset('p', 'a'); schedule('p'); unschedule('p');
    publish('s3://lake', '2025-01-01', '2025-01-02'); gaps('p', '2025-01-01', '2025-01-02');
    tick()"""


def test_a_session_that_kept_the_old_library_is_told_to_reconnect(old):
    db = old.create_database()
    db.run(SCHEMA)
    stale = db.connect()
    id = create(stale, paused=True)
    stale.run("SELECT backfill_define_pipeline('p')")
    stale.run("SELECT backfill_define_asset('p', 'a', 'SELECT :date')")
    wait_until_idle(db)
    install_new_files(old)
    db.connection.close()
    db.run(UPDATE)
    audit = db.rows("TABLE backfill_audit")

    for call in map(str.strip, CALLS.split(";")):
        error = refusal(stale, f"{'CALL' if call.startswith('wait') else 'SELECT'} backfill_{call}")
        assert (call, error.sqlstate) == (call, "55000")
        assert error.diag.message_hint.startswith("Reconnect.")
    assert refusal(stale, "TABLE backfill_status").diag.message_hint.startswith("Reconnect.")
    assert db.rows("TABLE backfill_audit") == audit
    db.run("SELECT backfill_resume(%s)", id)
    assert_finishes_once(db, id)


def test_the_old_library_fails_no_ddl_beside_a_watch(old):
    db = old.create_database()
    kept = db.connect()
    kept.run("TABLE backfill_status")
    install_new_files(old)
    db.run(UPDATE)
    make_watched(db)
    kept.run("CREATE TABLE u (n int); ALTER TABLE u DROP n; DROP TABLE u, t1")
    assert "unnoticed" in problems(db)[0]
    db.run("SELECT backfill_watch('p', 't', 'day')")
    assert stale_days(db) == [1, 2]


def test_a_watch_survives_a_later_update(old, version):
    install_new_files(old)
    # The update from a release that had today's tables.
    directory = old.installation.extension_dir
    script = (directory / f"backfill--{past_releases()[0]}--{version}.sql").read_text()
    for change in TOP.glob("sql/updates/*--*/*.sql"):
        script = script.replace(change.read_text(), "", 1)
    (directory / f"backfill--0.1.9--{version}.sql").write_text(script)

    db = make_watched(old.create_database())
    db.run("INSERT INTO t VALUES ('2025-01-02')")
    db.run("UPDATE pg_extension SET extversion = '0.1.9' WHERE extname = 'backfill'")
    db.close()
    db.run("CREATE TABLE missed PARTITION OF t FOR VALUES FROM ('2030-01-01') TO ('2030-01-02')")
    db.notices.clear()
    db.run(UPDATE)
    assert db.notices == []
    assert_goes_on(db)


def edit_scripts(server, pattern, change):
    for script in server.installation.extension_dir.glob(pattern):
        script.write_text(change(script.read_text()))


@pytest.fixture
def with_new_argument(old, version):
    """A past release's database, under files in which backfill_cancel has one more argument."""
    db = old.create_database()
    db.run(USERS_OBJECTS)
    db.close()
    install_new_files(old)
    edit_scripts(old, f"backfill*--{version}.sql", lambda script: re.sub(
        r"(@extschema@\.backfill_cancel\([^)]*)", r"\1, asset text DEFAULT NULL", script))
    # Twice, as when two releases have each added an argument.
    step = "CALL backfill_script.recreate('backfill_cancel');\n" * 2
    first_change = "\nALTER TABLE backfill_catalog."
    edit_scripts(old, f"backfill--*--{version}.sql",
                 lambda script: script.replace(first_change, step + first_change, 1))
    return db


def test_a_function_that_gains_an_argument_keeps_its_privileges(old, with_new_argument):
    db = with_new_argument
    privileges = "SELECT proacl::text FROM pg_proc WHERE proname = 'backfill_cancel'"
    before = db.value(privileges)
    db.run("ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO viewer")
    db.run(UPDATE)
    db.run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM viewer")

    assert db.value(privileges) == before
    assert "backfill_cancel" in refusal(db, "DROP ROLE alice").diag.message_detail
    assert "backfill_cancel" not in refusal(db, "DROP ROLE viewer").diag.message_detail
    assert re.search("backfill_cancel.*asset.* TO alice", "\n".join(dump_schema(db)))
    id = create(db, paused=True)
    assert refusal(db.connect("viewer"), "SELECT backfill_cancel(1)").sqlstate == "42501"
    assert db.value("SELECT backfill_cancel(%s, asset => NULL)", id) == 10

    fresh = old.create_database()
    fresh.run(USERS_OBJECTS)
    assert_same(take_schema(fresh), take_schema(db))


def test_an_object_that_calls_such_a_function_fails_the_update_whole(with_new_argument):
    db = with_new_argument
    db.run("CREATE FUNCTION stop(id bigint) RETURNS bigint RETURN backfill_cancel(id)")
    before, version = dump_schema(db), schema_version(db)
    error = refusal(db, UPDATE)
    assert error.sqlstate == "2BP01" and "function public.stop(bigint)" in error.diag.message_detail
    assert schema_version(db) == version
    assert_same(before, dump_schema(db))


def test_a_table_or_a_view_that_an_update_adds_is_protected_as_in_a_fresh_install(old, version):
    db = old.create_database()
    install_new_files(old)
    added = """CREATE TABLE backfill_catalog.note (body text);
               CREATE VIEW @extschema@.backfill_notes AS TABLE backfill_catalog.note;"""
    protection = "\nCREATE FUNCTION backfill_catalog.refuse_direct_write"
    edit_scripts(old, f"backfill*--{version}.sql",
                 lambda script: script.replace(protection, f"\n{added}{protection}"))
    db.run("GRANT pg_write_all_data TO alice")
    db.run("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO viewer")
    db.run(UPDATE)
    db.run("INSERT INTO backfill_catalog.note VALUES ('to be dumped')")

    assert "to be dumped" in old.run("pg_dump", dbname=db.name).stdout
    assert refusal(db.connect("alice"), "DELETE FROM backfill_catalog.note").sqlstate == "42501"
    assert db.connect("viewer").column("TABLE backfill_notes") == ["to be dumped"]
    assert db.row("SELECT has_table_privilege('viewer', 'backfill_catalog.note', 'TRIGGER'), "
                  "has_table_privilege('viewer', 'backfill_notes', 'TRIGGER')") == (False, False)


# Each, added to the update script alone, with a line that the comparison must then show.
SLIPS = {
    "ALTER TABLE backfill_catalog.audit ALTER reason SET DEFAULT ''": "+    reason text DEFAULT ''",
    "DROP INDEX backfill_catalog.audit_of_backfill": "-CREATE INDEX audit_of_backfill",
    "SELECT pg_extension_config_dump('backfill_catalog.activation', '')": "+dumped: backfill_cat",
    "GRANT EXECUTE ON FUNCTION backfill_catalog.lock TO PUBLIC": "-REVOKE ALL ON FUNCTION",
    "COMMENT ON FUNCTION @extschema@.backfill_tick IS NULL": "-COMMENT ON FUNCTION",
    "ALTER EXTENSION backfill DROP VIEW @extschema@.backfill_audit": "-member: view",
}


def test_the_comparison_with_a_fresh_install_shows_every_kind_of_slip(old, version):
    db = old.create_database()
    install_new_files(old)
    edit_scripts(old, f"backfill--*--{version}.sql", lambda script: script + ";".join(SLIPS))
    db.run(UPDATE)
    with pytest.raises(AssertionError) as shown:
        assert_same(take_schema(old.create_database()), take_schema(db))
    assert [line for line in SLIPS.values() if f"\n{line}" not in str(shown.value)] == []
