"""A database that was updated from a past release uses all that is new, and its dump has it all."""

import pytest

import shop_support as shop
from pipeline_support import call, finish_all, run
from saved_support import STOCK, keep, undo
from tools.cluster import Server
from tools.installation import Installation
from tools.release import past_releases
from update_support import BUILDS_A_RELEASE, UPDATE, read_views, release, view_columns

pytestmark = [BUILDS_A_RELEASE, pytest.mark.usefixtures("slow")]

DUMPED = """SELECT oid::regclass::text FROM pg_class
            WHERE relnamespace = 'backfill_catalog'::regnamespace AND relkind = 'r'
              AND relname NOT IN ('activation', 'schedule_activation')"""
CHANGES = "SELECT c::text FROM backfill_changes(%s) c ORDER BY 1"


def use_everything(db):
    """Returns, at rest, a backfill that can be undone and one by key that is paused."""
    shop.open_shop(db, heal="100 years", on_success="SELECT 1")
    call(db, "delete", run(db, "shop", *shop.RANGE))
    db.run(STOCK)
    undo(db, keep(db))
    kept = keep(db)
    db.run("CREATE TABLE counted AS SELECT id, 0 AS n FROM generate_series(1, 100) id;"
           "ALTER TABLE counted ADD PRIMARY KEY (id)")
    run(db, "UPDATE counted SET n = n + 1", over="counted", batch_size=30, gentle=True)
    run(db, "SELECT 1 / :n", for_each="SELECT generate_series(0, 2) n", on_failure="SELECT :error")
    run(db, "SELECT :date", dates="{2025-03-01,2025-03-09}")
    call(db, "schedule", "shop")
    shop.correct(db, 3)
    call(db, "tick")
    finish_all(db)
    call(db, "unschedule", "shop")
    shop.correct(db, 10)
    call(db, "invalidate", "shop", "2025-03-18", "2025-03-18")
    return kept, call(db, "create", "UPDATE counted SET n = n + 1", over="counted", paused=True)


def test_what_is_new_works_after_an_update_and_is_restored_whole():
    with Server(release(past_releases()[0], Installation.staged().version)) as server:
        source = server.create_database()
        server.stop()
        server.installation = Installation.staged()
        server.bindir = server.installation.bindir
        server.start()
        source.run(UPDATE)
        kept, paused = use_everything(source)
        server.restart()

        server.run("pg_dump", "--no-sync", "--file=dump.sql", dbname=source.name)
        db = server.create_database(extension=False)
        db.psql("", "--file=dump.sql")
        for table in source.column(DUMPED):
            count = f"SELECT count(*) FROM {table}"
            assert db.value(count) == source.value(count), table
        columns = view_columns(source)
        views = read_views(source, columns)
        assert all(views.values()) and read_views(db, columns) == views
        assert db.column(CHANGES, kept) == source.column(CHANGES, kept) != []

        assert db.row("SELECT status, stale_intervals FROM backfill_health") == ("stale", 2)
        assert '"shop"' in db.value("SELECT backfill_overview_html()")
        shop.redo(db)
        undo(db, kept)
        call(db, "resume", paused)
        finish_all(db)
        assert db.value(shop.WRONG_DAYS) == 0
        assert db.value("SELECT bool_and(amount = item) FROM stock")
        assert db.column("SELECT DISTINCT n FROM counted") == [2]
