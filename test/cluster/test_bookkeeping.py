"""Workers write our tables without SQL. What others attach to those tables must still work."""

import pytest

from control_support import Gate, attempts, await_quiet, create, done, miscounted, runs
from pipeline_support import TABLES as TRACE, call, define, finish, make_role

TABLES = ["backfill", "run", "asset_run", "attempt", "tally", "coverage"]

# Keeps a copy of a table as text, as pg_repack and trigger-based replication do.
MIRROR = """
    CREATE TABLE mirror (name text, line text, sign int);
    CREATE FUNCTION mirror() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO public.mirror
        SELECT TG_TABLE_NAME, line, sign
        FROM (VALUES (OLD::text, -1), (NEW::text, 1)) v (line, sign)
        WHERE line IS NOT NULL;
        RETURN NULL;
    END $$"""


def work_of_both_kinds(db, owner):
    db.run(TRACE)
    define(owner, "p", {"a": {}, "b": {"depends_on": ["a"]}})
    ids = [call(owner, "create", work, "2024-01-01", "2024-02-29")
           for work in ("p", "SELECT :date")]
    assert [finish(db, id) for id in ids] == ["success"] * 2
    await_quiet(db)
    assert miscounted(db) == []


def test_row_triggers_see_every_write(db):
    db.run(MIRROR)
    for table in TABLES:
        db.run(f"""CREATE TRIGGER mirror AFTER INSERT OR UPDATE OR DELETE
                   ON backfill_catalog.{table} FOR EACH ROW EXECUTE FUNCTION mirror()""")
    work_of_both_kinds(db, make_role(db, "ann"))
    for table in TABLES:
        copy = db.column("""SELECT line FROM mirror WHERE name = %s
                            GROUP BY line HAVING sum(sign) <> 0 ORDER BY 1""", table)
        assert copy == db.column(f"SELECT t::text FROM backfill_catalog.{table} t ORDER BY 1")


def test_added_indexes_defaults_and_generated_columns_are_kept_up(db):
    db.run("""
        CREATE EXTENSION amcheck;
        CREATE INDEX slow ON backfill_catalog.run ((finished_at - started_at))
            WHERE status = 'success';
        ALTER TABLE backfill_catalog.attempt
            ADD number bigserial,
            ADD took interval GENERATED ALWAYS AS (finished_at - started_at) STORED""")
    work_of_both_kinds(db, make_role(db, "ann"))
    db.run("SELECT bt_index_check('backfill_catalog.slow', heapallindexed => true)")
    assert db.row("""SELECT count(DISTINCT number), bool_and(took = finished_at - started_at)
                     FROM backfill_catalog.attempt""") == (180, True)


def test_a_constraint_on_our_tables_holds_for_workers(db):
    db.run("ALTER TABLE backfill_catalog.attempt ADD CHECK (status <> 'success')")
    id = create(db, 2)
    assert (finish(db, id), attempts(db, id), done(db)) == ("failed", ["23514"] * 2, [])


@pytest.mark.parametrize("write", ["UPDATE ON backfill_catalog.run",
                                   "INSERT ON backfill_catalog.attempt"])
def test_work_is_not_committed_if_a_trigger_drops_its_record(db, write):
    db.run(f"""CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
               CREATE TRIGGER veto BEFORE {write} FOR EACH ROW WHEN (NEW.status = 'success')
                   EXECUTE FUNCTION veto()""")
    id = create(db, 2)
    assert (finish(db, id), attempts(db, id), done(db)) == ("failed", ["09000"] * 2, [])


def test_an_owner_who_acts_as_a_replica_can_record_runs(db):
    owner = make_role(db, "ann")
    db.run("ALTER ROLE ann SET session_replication_role = replica")
    work_of_both_kinds(db, owner)


@pytest.mark.parametrize("command", ["VACUUM FULL", "REINDEX TABLE"])
def test_our_tables_can_be_rewritten_under_runs_in_flight(db, command):
    gate = Gate(db, [5, 6, 7, 8])
    id = create(db, 40)
    gate.await_runs(4)
    for table in TABLES:
        db.run(f"{command} backfill_catalog.{table}")
    gate.open()
    assert (finish(db, id), sorted(done(db))) == ("success", list(range(1, 41)))
    assert miscounted(db) == []


@pytest.mark.parametrize("newest_first", [False, True])
def test_runs_need_no_interval(db, newest_first):
    db.run("CREATE TABLE seen (n serial, run_id bigint); CREATE TABLE bad (run_id bigint)")
    id = create(db, 6, """INSERT INTO seen (run_id) VALUES (:run_id);
                          SELECT 1 / (count(*) - 1) FROM bad WHERE run_id = :run_id""",
                paused=True, parallelism=1, newest_first=newest_first)
    ids = runs(db, id, "run_id")
    db.run("UPDATE backfill_catalog.run SET interval_start = NULL, interval_end = NULL")
    db.run("INSERT INTO bad VALUES (%s)", ids[2])
    call(db, "cancel", id, ids[3])
    call(db, "resume", id)
    assert finish(db, id) == "failed"

    db.run("DELETE FROM bad")
    assert call(db, "retry", id) == 2
    assert finish(db, id) == "success"
    way = -1 if newest_first else 1
    assert db.column("SELECT run_id FROM seen ORDER BY n") == (
        (ids[:2] + ids[4:])[::way] + ids[2:4][::way])


@pytest.mark.parametrize("setting", ["statement_timeout", "transaction_timeout"])
def test_a_sessions_timeouts_do_not_apply_to_runs(db, setting):
    if setting == "transaction_timeout" and db.server.version < 17:
        pytest.skip("transaction_timeout came with PostgreSQL 17")
    owner = make_role(db, "ann")
    db.run(f"ALTER ROLE ann SET {setting} = '300 ms'")
    id = call(owner, "create", "SELECT pg_sleep(0.6), :date", "2024-01-01", "2024-01-01")
    assert (finish(db, id), attempts(db, id)) == ("success", [None])


def test_a_run_is_found_by_its_time_although_ids_have_gaps(db):
    ids = [create(db, days, paused=True) for days in (3, 37, 1)]
    db.run("DELETE FROM backfill_catalog.run WHERE run_id % 7 IN (2, 3, 4) AND backfill_id = 2")
    found = db.rows("""
        SELECT backfill_catalog.run_at(id, at),
               (SELECT coalesce(max(run_id) FILTER (WHERE interval_start <= at), min(run_id))
                FROM backfill_runs WHERE backfill_id = id)
        FROM unnest(%s::bigint[]) id,
             generate_series(timestamptz '2024-12-30', '2025-02-10', '12 hours') at""", ids)
    assert len(set(found)) > 20 and all(ours == plain for ours, plain in found)
