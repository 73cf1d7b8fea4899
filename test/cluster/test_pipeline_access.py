"""Pipelines among several roles and connections."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline_support import (
    call, define, emptied_db, executions, finish, gaps, make_role, refused, run,
)

db = emptied_db

D1 = "2024-01-01"


@pytest.fixture
def ann(db):
    """The owner of the pipeline "p", whose asset has the URI "u"."""
    define(db, "tables", {})
    connection = make_role(db, "ann")
    define(connection, "p", {"a": {"uri": "u"}})
    return connection


def when_blocked(db, first, action):
    """Start the action, commit "first" once that blocks it, and give the action's outcome."""
    other = db.connect()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(action, other)
        db.wait_until("SELECT pg_blocking_pids(%s) <> '{}'", other.info.backend_pid)
        first.commit()
        return outcome.result()


def test_defining_scheduling_and_publishing_need_usage(db, ann):
    db.run("REVOKE USAGE ON SCHEMA backfill_catalog FROM ann")
    for action in (("define_pipeline", "q"), ("define_asset", "p", "b", "SELECT :date"),
                   ("schedule", "p"), ("publish", "v", D1, D1)):
        with refused("42501", "GRANT USAGE ON SCHEMA backfill_catalog TO ann"):
            call(ann, *action)


def test_another_role_neither_sees_nor_touches_a_pipeline(db, ann):
    bob = make_role(db, "bob")
    for view in ("pipelines", "assets", "coverage", "audit"):
        assert ann.rows(f"TABLE backfill_{view}") and not bob.rows(f"TABLE backfill_{view}")
    for action in (("define_asset", "p", "b", "SELECT :date"), ("drop_asset", "p", "a"),
                   ("drop_pipeline", "p"), ("schedule", "p"), ("unschedule", "p"),
                   ("create", "p", D1, D1), ("gaps", "p", D1, D1), ("explain", "p", D1)):
        with refused("42704", 'pipeline "p" does not exist'):
            call(bob, *action)
    with refused("42501", "belongs to another role"):
        call(bob, "define_pipeline", "p")


def test_pg_monitor_sees_gaps_but_cannot_act(db, ann):
    monitor = make_role(db, "monitor", "IN ROLE pg_monitor")
    assert gaps(monitor, "p", D1, D1) == [("a", "01-01", "01-02", "missing")]
    with refused("42501", "permission denied"):
        call(monitor, "schedule", "p")


def test_a_role_can_wait_for_anothers_uri_but_not_publish_or_claim_it(db, ann):
    bob = make_role(db, "bob")
    call(ann, "publish", "files", D1, D1)
    for uri in ("u", "files"):
        with refused("42501", "belongs to another role"):
            call(bob, "publish", uri, D1, D1)
        with refused("42501", "belongs to another role"):
            define(bob, "secret", {"b": {"uri": uri}})

    define(bob, "secret", {"b": {"depends_on_uri": ["u"]}})
    id = call(bob, "create", "secret", D1, D1)
    run(ann, "p", D1, D1)
    assert finish(bob, id) == "success"
    with refused("2BP01", "because work of another role depends"):
        call(ann, "drop_pipeline", "p")


def test_a_pipeline_is_checked_and_run_as_its_owner_whoever_asks(db, ann):
    db.run("CREATE TABLE secret (date date)")
    with refused("42501", "permission denied for table secret"):
        call(db, "define_asset", "p", "b", "DELETE FROM secret WHERE date = :date")
    call(db, "define_asset", "p", "b", "SELECT :date", checks=["SELECT session_user = 'ann'"],
         wait_for="SELECT session_user = 'ann'")
    assert finish(ann, run(db, "p", D1, D1)) == "success"
    for action in (("dry_run", "p", D1, D1), ("explain", "p", D1)):
        with refused("42501", "only its owner"):
            call(db, *action)


def test_each_asset_keeps_the_search_path_it_was_written_under(db):
    for schema in ("east", "west"):
        db.run(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.t (asset text, date date)")
        db.run(f"SET search_path = {schema}, public")
        define(db, "p", {schema: {"statement": "INSERT INTO t VALUES (:asset, :date)"}})
    db.run("RESET search_path")
    run(db, "p", D1, "2024-01-02", parallelism=1)
    assert [db.column(f"SELECT asset FROM {schema}.t") for schema in ("east", "west")] \
        == [["east"] * 2, ["west"] * 2]


def test_a_new_role_with_the_old_owners_name_inherits_nothing(db, ann):
    call(ann, "schedule", "p", "yesterday")
    ann.close()
    db.run("DROP OWNED BY ann; DROP ROLE ann")
    assert make_role(db, "ann").rows("TABLE backfill_pipelines") == []
    assert call(db, "tick") == 0
    assert "no longer exists" in db.notices[-1]
    call(db, "drop_pipeline", "p")
    assert executions(db) == {}


def test_two_transactions_cannot_each_add_half_of_a_cycle(db):
    define(db, "p", {"a": {"uri": "a"}})
    define(db, "q", {"b": {"uri": "b"}})
    first = db.connect(autocommit=False)
    call(first, "define_asset", "p", "a", "SELECT :date", uri="a", depends_on_uri=["b"])
    with refused("42P19", "cycle"):
        when_blocked(db, first, lambda other: call(
            other, "define_asset", "q", "b", "SELECT :date", uri="b", depends_on_uri=["a"]))


def test_a_drop_and_a_creation_do_not_pass_each_other(db):
    define(db, "p", {"a": {}})
    first = db.connect(autocommit=False)
    id = call(first, "create", "p", D1, D1, paused=True)
    with refused("55006", "has not finished"):
        when_blocked(db, first, lambda other: call(other, "drop_pipeline", "p"))

    call(db, "cancel", id)
    call(first, "drop_pipeline", "p")
    with refused("42704", 'pipeline "p" does not exist'):
        when_blocked(db, first, lambda other: call(other, "create", "p", D1, D1))


def test_a_temporary_view_cannot_run_code_as_a_pipelines_owner(db, ann):
    db.run("""CREATE FUNCTION start() RETURNS bigint SECURITY DEFINER
              RETURN backfill_create('p', '2024-01-01', '2024-01-01')""")
    call(ann, "define_asset", "p", "a", "SELECT :date, asset FROM held")
    bob = make_role(db, "bob")
    bob.run("""
        CREATE FUNCTION pg_temp.tell() RETURNS text IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'running as %', current_user; END $$;
        CREATE TEMP VIEW held AS SELECT pg_temp.tell() AS asset;
        GRANT SELECT ON held TO PUBLIC""")
    with refused("42501", "temporary objects"):
        bob.run("SELECT start()")
    bob.run("DISCARD TEMP")
    assert finish(db, bob.value("SELECT start()")) == "success"
