"""Saved rows are shown only to a role that controls their backfill and could select them."""

import pytest

from fault_support import add_role, refusal
from saved_support import changes, keep, undo, unreadable

DENIED = "42501", "permission denied to see the changes to table people"
SECRET = "s3cr3t"
WORK = "UPDATE people SET seen = :date"


@pytest.fixture
def alice(db):
    """She may select and update "people", which somebody else owns."""
    for role in "alice", "keeper":
        add_role(db, role)
    db.run(f"""CREATE TABLE people (id int PRIMARY KEY, seen date, secret text);
               INSERT INTO people VALUES (1, NULL, '{SECRET}'), (2, NULL, 'other');
               ALTER TABLE people OWNER TO keeper; GRANT SELECT, UPDATE ON people TO alice""")
    return db.connect("alice")


def test_every_column_must_be_granted_at_the_time_of_asking(db, alice):
    db.run("REVOKE SELECT ON people FROM alice")
    id = keep(alice, WORK, days=1)
    assert unreadable(alice, id) == DENIED

    # That a run changed nothing would tell her what the column holds.
    assert unreadable(alice, keep(alice, WORK, days=1)) == DENIED
    db.run("GRANT SELECT (id, seen) ON people TO alice")
    assert unreadable(alice, id) == DENIED
    db.run("GRANT SELECT (secret) ON people TO alice")
    assert changes(alice, id, "old ->> 'secret'") == [SECRET, "other"]

    # Nor does dropping a column show what it held.
    db.run("REVOKE SELECT (secret) ON people FROM alice; ALTER TABLE people DROP secret")
    assert unreadable(alice, id)[0] == "55000"


def test_writing_through_a_view_gives_no_sight_of_the_table(db, alice):
    db.run("""REVOKE ALL ON people FROM alice; CREATE VIEW visits AS SELECT id, seen FROM people;
              GRANT ALL ON visits TO alice""")
    id = keep(alice, "UPDATE visits SET seen = :date", days=1)
    assert unreadable(alice, id) == DENIED and len(changes(db, id)) == 2


def test_nothing_is_shown_where_row_security_applies(db, alice):
    keeper = db.connect("keeper")
    hers, his = keep(alice, WORK, days=1), keep(keeper, "DELETE FROM people WHERE seen = :date")
    db.run("ALTER TABLE people ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON people USING (id = 2)")
    for setting in "on", "off":
        alice.run(f"SET row_security = {setting}")
        assert unreadable(alice, hers) == DENIED
    assert len(changes(keeper, his)) == 2
    db.run("ALTER TABLE people FORCE ROW LEVEL SECURITY; ALTER ROLE alice BYPASSRLS")
    assert unreadable(keeper, his) == DENIED
    assert len(changes(alice, hers)) == 2


def test_selecting_the_table_is_not_enough_without_control(db, alice):
    id = keep(alice, WORK, days=1)
    keeper = db.connect("keeper")
    assert unreadable(keeper, id) == ("42704", f"backfill {id} does not exist")
    db.run("GRANT pg_monitor TO keeper")
    assert unreadable(keeper, id) == ("42501", f"permission denied for backfill {id}")
    db.run("GRANT alice TO keeper")
    assert len(changes(keeper, id)) == 2


def where_the_secret_is(connection, kinds="{r, v}"):
    """Of our tables and views, and the statistics, those in which the role can find it."""
    readable = connection.column("""
        SELECT c.oid::regclass::text FROM pg_class c
        WHERE relkind = ANY (%s::"char"[]) AND has_any_column_privilege(c.oid, 'SELECT')
          AND (relname ~ '^backfill' OR relname = 'pg_stats'
               OR relnamespace = 'backfill_catalog'::regnamespace)""", kinds)
    assert readable
    pattern = f"{SECRET}|{SECRET.encode().hex()}"
    return [name for name in readable
            if connection.value(f"SELECT bool_or(whole.*::text ~ %s) FROM {name} whole", pattern)]


def test_pg_monitor_finds_the_rows_nowhere_and_pg_read_all_data_does(db, alice):
    undo(alice, keep(alice, WORK, parallelism=1))
    add_role(db, "watcher", "LOGIN IN ROLE pg_monitor")
    db.run("DELETE FROM people; ANALYZE backfill_catalog.saved_chunk, backfill_catalog.saved_table")
    watcher = db.connect("watcher")
    assert where_the_secret_is(watcher) == []
    assert refusal(watcher, "SELECT backfill_catalog.saved_tables(1)").sqlstate == "42501"
    db.run("GRANT pg_read_all_data TO watcher")
    assert where_the_secret_is(watcher, "{r}") == ["backfill_catalog.saved_chunk"]


def test_reading_runs_no_code_of_users_and_undoing_runs_it_as_the_owner(db, alice):
    db.run("""
        CREATE FUNCTION tell(what text) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RAISE WARNING '% as %', what, current_user; RETURN true; END $$;
        CREATE DOMAIN told AS int CHECK (public.tell('check'));
        CREATE TYPE mood AS ENUM ('sad');
        CREATE FUNCTION shown(mood) RETURNS json RETURN to_json(tell('cast'));
        CREATE CAST (mood AS json) WITH FUNCTION shown;
        CREATE DOMAIN temper AS mood;
        CREATE TYPE pair AS (n told, moods temper[]);
        CREATE TYPE span AS RANGE (subtype = told);
        ALTER TABLE people ADD mood mood DEFAULT 'sad', ADD one told DEFAULT 1, ADD many told[],
            ADD pair pair, ADD span span;
        UPDATE people SET many = '{{1},{2}}', pair = '(1,"{sad,NULL}")', span = '[1,2)'""")
    id = keep(alice, WORK, days=1)
    shown = "DISTINCT old - '{id, seen, secret}'::text[]"
    row = {"mood": "sad", "one": 1, "many": [[1], [2]], "pair": {"n": 1, "moods": ["sad", None]},
           "span": "[1,2)"}
    db.notices.clear()
    assert changes(db, id, shown) == [row]
    assert db.notices == []

    # An added column's default is not evaluated, and text is read as after a restore.
    db.run("ALTER TABLE people ADD later bool DEFAULT tell('default')")
    db.run("UPDATE backfill_catalog.saved_table"
           " SET target = target::text::backfill_catalog.reference")
    db.notices.clear()
    assert changes(db, id, shown) == [row | {"many": "{{1},{2}}", "pair": '(1,"{sad,NULL}")'}]
    assert db.notices == []

    offset = db.server.log_size()
    undo(alice, id)
    log = db.server.log(offset)
    assert "check as alice" in log and "as postgres" not in log
