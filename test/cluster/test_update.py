"""Updating a real past release after a restart, and restoring its dump into this version."""

import re
import subprocess
import threading

import pytest

import shop_support as shop
from fault_support import (
    LOAD, OURS, SCHEMA, assert_finishes_once, create, held_workers, refusal, wait_until_idle,
)
from pipeline_support import call
from saved_support import RAISE, STOCK, changes, keep, undo, unreadable
from tools.cluster import Server
from tools.installation import TOP, Installation
from tools.release import past_releases
from tools.updates import assert_same, dump_schema, take_schema
from update_support import (
    BUILDS_A_RELEASE, ROLES, UPDATE, USERS_OBJECTS, assert_in_flight_goes_on,
    assert_the_rest_goes_on, define, fill, read_views, release, schema_version, view_columns,
)

pytestmark = [BUILDS_A_RELEASE, pytest.mark.usefixtures("slow")]

TABLES = """SELECT oid::regclass::text FROM pg_class
            WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind = 'r' ORDER BY 1"""


@pytest.fixture(params=past_releases())
def old(request):
    """A server with a past release's files."""
    installation = release(request.param, Installation.staged().version)
    with Server(installation, backfill__max_workers=6) as server:
        server.execute(ROLES)
        yield server
        assert server.crashes() == []


def restart_with_new_files(server, **settings):
    server.stop()
    server.installation = Installation.staged()
    server.bindir = server.installation.bindir
    server.start(**settings)


def fresh_schema(server, users_objects=USERS_OBJECTS):
    db = server.create_database()
    db.run(users_objects)
    return take_schema(db)


def but_comment(lines):
    """An update changes the extension's own comment, and a dump brings the old one along."""
    return [line for line in lines if not line.startswith("COMMENT ON EXTENSION backfill")]


def dump_but_comment(db):
    """Its entries are sorted, since their order follows what our own objects depend on."""
    entries = "\n".join(but_comment(dump_schema(db))).split("-- Name: ")
    return "".join(sorted(entries)).splitlines()


def resume_moved_work(db):
    db.run("SELECT backfill_resume(backfill_id) FROM backfill_status WHERE status = 'unknown'")
    db.run("SELECT backfill_schedule(name) FROM backfill_pipelines WHERE scheduled_from < now()")


def stored_rows(db):
    return {table: db.column(f"SELECT (xmin, t)::text FROM {table} t ORDER BY 1")
            for table in db.column(TABLES)}


def test_an_update_keeps_every_view_and_the_work_goes_on(old):
    db = old.create_database()
    fill(db)
    old.restart()
    columns, dump = view_columns(db), dump_but_comment(db)

    # Until these transactions end no scheduler runs, though the views already count on one.
    with db.connection.transaction(force_rollback=True):
        db.run("SELECT backfill_catalog.wake_scheduler()")
        before = read_views(db, columns)
    assert len(before) == 10 and all(before.values())
    restart_with_new_files(old)
    with db.connection.transaction():
        db.run(UPDATE)
        assert read_views(db, columns) == before
        codes = dict(db.rows("SELECT name, waiting_code FROM backfill_status"))
        assert [codes[name] for name in ("held", "delayed", "fed", "paused", "finished")] == [
            "hold_while", "retry", "upstream", "paused", None]

    assert_in_flight_goes_on(db)
    assert_the_rest_goes_on(db)
    assert_same(dump, dump_but_comment(db))
    assert_same(fresh_schema(old), take_schema(db))


def test_after_an_update_an_old_pipeline_can_keep_undo(old):
    db = old.create_database()
    db.run(STOCK)
    call(db, "define_pipeline", "p")
    call(db, "define_asset", "p", "a", RAISE)
    earlier = call(db, "create", "p", "2025-01-03", "2025-01-03")
    db.run("CALL backfill_wait(%s)", earlier)
    restart_with_new_files(old)
    db.run(UPDATE)

    assert unreadable(db, earlier)[1] == f"backfill {earlier} has saved no rows"
    call(db, "define_pipeline", "p", keep_undo="1 day")
    id = keep(db, "p", keep_undo=None)
    assert changes(db, id, "new -> 'amount'") == [11, 11, 21]
    undo(db, id)
    assert db.column("SELECT amount FROM stock WHERE item = 1 ORDER BY day") == [1, 1, 11]
    assert "COPY backfill_catalog.saved_chunk" in old.run("pg_dump", dbname=db.name).stdout


def test_an_update_makes_nothing_stale_and_what_was_loaded_before_can_be_mended(old):
    db = old.create_database()
    db.run(shop.TABLES)
    call(db, "define_pipeline", "shop")
    call(db, "define_asset", "shop", "daily", shop.DAILY)
    call(db, "define_asset", "shop", "roll3", shop.ROLL3, depends_on=["daily"])
    db.run("CALL backfill_wait(%s)", call(db, "create", "shop", *shop.RANGE, parallelism=1))
    restart_with_new_files(old)
    db.run(UPDATE)

    call(db, "watch", "shop", "sales", "sold_at")
    call(db, "define_asset", "shop", "daily", shop.DAILY)
    assert shop.stale(db) == {}
    shop.correct(db, 5)
    assert shop.redo(db) == {"daily": [5], "roll3": [5, 6, 7]}
    assert db.value(shop.WRONG_DAYS) == 0


def test_an_update_takes_no_grant_of_a_users_for_the_extensions_own(old):
    initial = """SELECT pg_describe_object(classoid, objoid, objsubid), initprivs::text
                 FROM pg_init_privs WHERE privtype = 'e' ORDER BY 1"""
    db = old.create_database()
    db.run("CREATE ROLE dumper; GRANT USAGE ON backfill_catalog.run_id_seq TO PUBLIC")
    for kind in "TABLES", "SEQUENCES", "FUNCTIONS":
        db.run(f"GRANT ALL ON ALL {kind} IN SCHEMA backfill_catalog, public TO dumper")
    restart_with_new_files(old)
    db.run(UPDATE)

    fresh = old.create_database()
    assert db.rows(initial) == fresh.rows(initial)
    assert "GRANT ALL ON SEQUENCE backfill_catalog.run_id_seq TO dumper;" in dump_schema(db)
    assert "sequence backfill_catalog.run_id_seq" in refusal(
        db, "DROP ROLE dumper").diag.message_detail
    db.run("DROP OWNED BY dumper; DROP ROLE dumper")
    db.run("REVOKE USAGE ON backfill_catalog.run_id_seq FROM PUBLIC")
    assert_same(dump_schema(fresh), dump_schema(db))


@pytest.mark.parametrize("options", [[], ["--jobs=3"]], ids=["plain", "parallel"])
def test_a_dump_of_a_past_release_restores_into_this_one(old, make_server, options):
    source, dump = old.create_database(), old.directory / "dump"
    fill(source)
    # A custom dump lists every path from this view through 0.1.0's objects, which takes 200 MB.
    report = source.value("SELECT pg_get_viewdef('first_report')")
    if options:
        source.run("DROP VIEW first_report")
    old.run("pg_dump", f"--format={'custom' if options else 'plain'}", f"--file={dump}",
            "--no-sync", dbname=source.name)

    def restore(server):
        db = server.create_database("restored", extension=False)
        if options:
            server.run("pg_restore", "--exit-on-error", "--dbname=restored", *options, dump)
            db.run(f"CREATE VIEW first_report AS {report}")
        else:
            db.psql("", f"--file={dump}")
        return db

    new = make_server(backfill__max_workers=6)
    new.execute(ROLES)
    db, columns = restore(new), view_columns(source)
    assert read_views(db, columns) == read_views(restore(old), columns)

    resume_moved_work(db)
    assert_in_flight_goes_on(db)
    assert_the_rest_goes_on(db)
    assert_same(but_comment(fresh_schema(new)), but_comment(take_schema(db)))


LONGER = ", ".join(
    name for script in sorted(TOP.glob("sql/updates/*/*.sql"))
    for name in re.findall(r"recreate\('(\w+)'\)", script.read_text()))
GRANTS_ON_LONGER = f"""
    REVOKE EXECUTE ON ROUTINE {LONGER} FROM PUBLIC;
    GRANT EXECUTE ON ROUTINE {LONGER} TO deputy WITH GRANT OPTION;
    SET ROLE deputy; GRANT EXECUTE ON ROUTINE {LONGER} TO alice; RESET ROLE;
    CREATE TABLE kept AS SELECT 7 AS n; GRANT SELECT ON kept TO alice"""
PRIVILEGES = f"""SELECT proname, proacl::text FROM pg_proc
                 WHERE proname = ANY ('{{{LONGER}}}') ORDER BY 1"""
EVERY_OLD_ARGUMENT = """SELECT count(*) FROM backfill_dry_run('SELECT :date', '2025-03-08',
    '2025-03-16', NULL, NULL, NULL, NULL, true, NULL, NULL, NULL, NULL, true, NULL, 'all', 2)"""


def test_functions_that_have_gained_arguments_keep_their_grants_and_calls(old):
    db = old.create_database()
    db.run(GRANTS_ON_LONGER)
    before = db.rows(PRIVILEGES)
    assert db.value(EVERY_OLD_ARGUMENT) == 2
    restart_with_new_files(old)
    db.run(UPDATE)
    assert db.rows(PRIVILEGES) == before
    assert db.value(EVERY_OLD_ARGUMENT) == 2
    assert refusal(db.connect("viewer"), EVERY_OLD_ARGUMENT).sqlstate == "42501"


@pytest.mark.parametrize("is_archive", [False, True], ids=["plain", "archive"])
def test_the_manuals_commands_restore_grants_on_functions_that_have_gained_arguments(
    old, is_archive
):
    source, dump = old.create_database(), "dump" if is_archive else "dump.sql"
    source.run(GRANTS_ON_LONGER)
    wanted = source.rows(PRIVILEGES)
    old.run("pg_dump", f"--format={'custom' if is_archive else 'plain'}", f"--file={dump}",
            "--no-sync", dbname=source.name)
    restart_with_new_files(old)

    db = old.create_database("unaided", extension=False)
    command = ["pg_restore", "--dbname=unaided"] if is_archive else ["psql", "-X", "--file"]
    result = old.run(*command, dump, dbname="unaided", check=False)
    assert result.returncode == int(is_archive)
    assert re.search(r"function public.backfill_dry_run\(.*\) does not exist", result.stderr)
    assert db.connect("alice").value("TABLE kept") == 7
    assert db.connect("viewer").value(EVERY_OLD_ARGUMENT) == 2

    section = (TOP / "docs/install.md").read_text().split("### Restoring a dump of")[1]
    plain, archive = re.findall(r"```sh\n(.*?)```", section, re.S)[:2]
    db = old.create_database("restored", extension=False)
    environment = old.environment("restored", "postgres")
    subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", f"PATH={old.bindir}:$PATH\n" +
         (plain.splitlines()[0] + "\n" + archive if is_archive else plain)],
        cwd=old.directory, env=environment, check=True)
    assert db.rows(PRIVILEGES) == wanted
    assert db.connect("alice").value("TABLE kept") == 7


def test_what_a_past_release_accepted_can_be_repeated_and_mended(old):
    request = """SELECT backfill_create($$SELECT :date WHERE 'DE' = '{country}'$$, '2025-03-08',
                     '2025030816', step => '1 month', params => '{"country": "DE"}',
                     paused => true, idempotency_key => %s)"""
    db = old.create_database()
    id = db.value(request, "first")
    restart_with_new_files(old)
    db.run(UPDATE)
    assert db.value(request, "first") == id
    assert refusal(db, request, "second").sqlstate == "22007"

    # It can be mended too, until its SQL changes.
    call(db, "alter", id, checks=["SELECT true"], params='{"country": "FR"}')
    assert any("is text, not the value of :country" in notice for notice in db.notices)
    changed = "SELECT :date WHERE 'FR' = '{country}'"
    assert refusal(db, "SELECT backfill_alter(%s, work => %s)", id, changed).sqlstate == "42601"


@pytest.mark.parametrize("preloaded", ["", "backfill"], ids=["on demand", "preloaded"])
def test_the_new_library_leaves_the_old_schema_alone_and_names_the_update(old, preloaded):
    db = old.create_database()
    fill(db)
    old.restart()
    rows, columns = stored_rows(db), view_columns(db)
    restart_with_new_files(old, shared_preload_libraries=preloaded)
    if preloaded:
        old.wait_for_log(f"HINT:  Run {UPDATE}")
        wait_until_idle(db)

    for sql in [
        f"SELECT backfill_create('{LOAD}', '2025-01-01', '2025-01-02')",
        f"SELECT backfill_dry_run('{LOAD}', '2025-01-01', '2025-01-02')",
        f"SELECT backfill_explain('{LOAD}', '2025-01-01')",
        "SELECT backfill_tick()", "SELECT backfill_resume(2)", "CALL backfill_wait(1)",
        "SELECT backfill_gaps('fed', '2025-01-01', '2025-01-02')",
    ]:
        error = refusal(db, sql)
        assert (error.sqlstate, error.diag.message_hint) == (
            "55000", f"Run {UPDATE} as a superuser, from a new connection.")

    db.notices.clear()
    assert db.column("SELECT DISTINCT status FROM backfill_status ORDER BY 1") == [
        "failed", "paused", "success", "unknown"]
    (warning,) = db.notices
    assert re.match(rf"WARNING: .* schema in this database is {schema_version(db)}$", warning)
    db.notices.clear()
    assert db.rows("TABLE backfill_pipelines") and db.notices == [warning]
    assert all(read_views(db, columns).values())
    assert db.value("SELECT backfill_report_html(1)") and db.rows("SELECT backfill_report(2)")
    assert "alice" in old.run("pg_dump", "--data-only", dbname=db.name).stdout
    assert stored_rows(db) == rows

    db.run(UPDATE)
    assert_in_flight_goes_on(db)
    assert_the_rest_goes_on(db)


def test_the_new_library_has_every_function_that_the_old_schema_names(old):
    db = old.create_database()
    restart_with_new_files(old)
    assert len(db.rows("SELECT fmgr_c_validator(oid) FROM pg_proc WHERE probin ~ 'backfill'")) > 50


def test_pg_upgrade_carries_the_old_schema_to_a_server_with_the_new_files(old, make_server):
    db = old.create_database("shop")
    fill(db)
    dump = dump_but_comment(db)
    if Installation.staged().has_assertions:
        # Debian's server gives every column an option, which that one rejects.
        db.run("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions IS NOT NULL")
    old.stop()
    new = make_server(start=False, backfill__max_workers=6)
    new.run(
        "pg_upgrade", "--no-sync", "--username=postgres", f"--old-bindir={old.bindir}",
        f"--old-datadir={old.datadir}", f"--new-datadir={new.datadir}",
        f"--old-port={old.port}", f"--new-port={new.port}", f"--socketdir={new.directory}",
    )
    db = new.start().database("shop")
    db.run(UPDATE)
    assert_same(dump, dump_but_comment(db))
    resume_moved_work(db)
    assert_in_flight_goes_on(db)
    assert_the_rest_goes_on(db)


def test_pg_cron_ticks_in_vain_until_the_update_and_then_catches_up(old):
    if not old.has_extension("pg_cron"):
        pytest.skip(f"pg_cron is not installed for PostgreSQL {old.version}")
    db = old.create_database("shop")
    old.restart(shared_preload_libraries="pg_cron", cron__database_name="shop")
    db.run(f"CREATE EXTENSION pg_cron; {USERS_OBJECTS}")
    define(db, "daily")
    # Firing at each start of the server saves waiting for the next minute.
    with db.connection.transaction():
        call(db, "schedule", "daily", db.value("SELECT current_date - 3"))
        db.run("SELECT cron.alter_job(jobid, '@reboot') FROM cron.job")

    restart_with_new_files(old)
    assert UPDATE in db.wait_until(
        "SELECT return_message FROM cron.job_run_details WHERE status = 'failed'")
    assert db.rows("SELECT FROM backfill_status") == []

    db.run(UPDATE)
    old.restart("immediate")
    runs = db.wait_until("SELECT total_runs FROM backfill_status WHERE status = 'success'")
    assert db.row("SELECT count(*), count(DISTINCT day) FROM loaded") == (runs, runs) >= (3, 3)


def test_the_readme_runs_on_an_updated_database(old):
    db = old.create_database()
    restart_with_new_files(old)
    script = re.search(r"^```sql\n(.*?)^```", (TOP / "README.md").read_text(), re.M | re.S)[1]
    db.psql(script.replace("CREATE EXTENSION backfill", UPDATE))
    assert db.rows("TABLE sales ORDER BY 1, 2") == db.rows("TABLE source ORDER BY 1, 2")
    assert db.value("SELECT rows_updated FROM backfill_status") == 45


def test_another_superuser_updates_it_in_any_schema_and_leaves_no_trace(old):
    def install():
        db = old.create_database(extension=False)
        db.run('CREATE SCHEMA "Our Tools"; CREATE EXTENSION backfill SCHEMA "Our Tools"')
        return db

    db = install()
    restart_with_new_files(old)
    db.run("CREATE ROLE admin LOGIN SUPERUSER")
    admin = db.connect("admin")
    for kind in "TABLES", "SEQUENCES", "FUNCTIONS":
        admin.run(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO alice, postgres")
    admin.run(UPDATE)
    for kind in "TABLES", "SEQUENCES", "FUNCTIONS":
        admin.run(f"ALTER DEFAULT PRIVILEGES REVOKE ALL ON {kind} FROM alice, postgres")
    admin.close()
    db.run("DROP ROLE admin; DROP ROLE alice")

    db.run(f'{SCHEMA}; SET search_path = public, "Our Tools"')
    assert_finishes_once(db, create(db))
    fresh = install()
    fresh.run(SCHEMA)
    assert_same(take_schema(fresh), take_schema(db))


@pytest.mark.parametrize("definition", [
    "VIEW mine AS SELECT backfill_id FROM backfill_catalog.totals",
    "VIEW mine AS SELECT backfill_catalog.home()",
    "TABLE mine (kept backfill_catalog.outcomes)",
], ids=["view", "function", "type"])
def test_an_object_that_depends_on_a_private_one_fails_the_update_whole(old, definition):
    db = old.create_database()
    version = schema_version(db)
    db.run(f"CREATE {definition}")
    restart_with_new_files(old)

    error = refusal(db, UPDATE)
    assert error.sqlstate == "2BP01" and "public.mine" in error.diag.message_detail
    assert schema_version(db) == version and db.rows("TABLE backfill_status") == []
    db.run(f"DROP {definition.split()[0]} mine; {UPDATE}")
    assert schema_version(db) != version


@pytest.mark.parametrize("first, second", [("status", "audit"), ("audit", "status")])
def test_an_update_waits_for_a_reader_and_never_deadlocks_with_it(old, first, second):
    db = old.create_database()
    version = schema_version(db)
    restart_with_new_files(old)
    reader, updater = db.connect(), db.connect()
    updating = threading.Thread(target=updater.run, args=[UPDATE])
    with reader.transaction():
        reader.run(f"TABLE backfill_{first}")
        updating.start()
        db.wait_until("SELECT pg_blocking_pids(%s) <> '{}'", updater.info.backend_pid)
        reader.run(f"TABLE backfill_{second}")
    updating.join()
    assert schema_version(db) != version


def test_a_session_whose_library_is_older_than_the_schema_is_told_to_reconnect(db):
    db.run(SCHEMA)
    assert_finishes_once(db, create(db))
    # This much of a later release's update is what a session gets to see of it.
    db.connect().run("UPDATE pg_extension SET extversion = '0.10.0' WHERE extname = 'backfill';"
                     "ALTER FUNCTION backfill_tick COST 2")
    error = refusal(db, "SELECT backfill_tick()")
    assert error.sqlstate == "55000" and error.diag.message_hint.startswith("Reconnect.")


def test_our_own_processes_do_not_hold_up_the_install_script(db):
    db.run(f"{SCHEMA}; INSERT INTO gate VALUES (1)")
    create(db)
    (worker,) = held_workers(db)
    with db.connection.transaction():
        db.run("DROP EXTENSION backfill; CREATE EXTENSION backfill")
        assert db.rows(f"SELECT {OURS} AND pid = %s", worker)
    assert_finishes_once(db, create(db))
