"""Whatever a backfill has changed, backfill_diff foretold, and an undo takes back through faults.

BACKFILL_TEST_CASES is the number of generated cases, and BACKFILL_TEST_SEED picks them. A failure
shows a case's SQL; BACKFILL_TEST_ONLY=17,42 tries just those cases again.
"""

import os
from collections import Counter

import pytest

from pipeline_support import call, finish
from undo_cases import Case
from undo_support import change, contents, errors

CASES = int(os.environ.get("BACKFILL_TEST_CASES", 12))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", 1))
ONLY = [int(number) for number in os.environ.get("BACKFILL_TEST_ONLY", "").split(",") if number]

# Each statement of an undo takes a step after writing its rows. From step 0 on they stand still.
GATE = """
    CREATE SEQUENCE public.steps MINVALUE -1000000;
    CREATE FUNCTION public.take_step() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF nextval('public.steps') >= 0 THEN
            PERFORM pg_advisory_xact_lock_shared(1);
        END IF;
        RETURN NULL;
    END $$"""
CHANGES = """SELECT label, asset, target::text, change, old::text, new::text, changed
             FROM backfill_{} ORDER BY 1, 2, 3, 4, 5, 6"""
FAULTS = ["terminate", "cancel and call again", "cancel and retry"]


def foretell(db, case):
    named = ", ".join(f"{name} => %s" for name in case.arguments)
    return db.rows(CHANGES.format(f"diff(%s, {named}, max_rows => 100000)"),
                   case.work, *case.arguments.values())


def hold_soon(db, case):
    db.run("SELECT pg_advisory_lock(1), setval('steps', %s)", -case.chance.randint(1, 4))


def held_worker(db, id):
    """Its pid, or 0 if the undo has finished first."""
    return int(db.wait_until("""
        SELECT coalesce((SELECT pid::text FROM backfill_runs JOIN pg_locks USING (pid)
                         WHERE backfill_id = %s AND status = 'running' AND locktype = 'advisory'
                           AND NOT granted),
                        (SELECT '0' FROM backfill_status
                         WHERE backfill_id = %s AND finished_at IS NOT NULL))""", id, id))


def deal(db, fault, original, id, pid):
    """Returns the undo that goes on."""
    if fault == "crash":
        path = db.value("SHOW search_path")
        db.server.crash(pid)
        db.close()
        db.run(f"SET search_path = {path}")
        call(db, "resume", id)
    elif fault == "terminate":
        db.run("SELECT pg_terminate_backend(%s)", pid)
        db.wait_until("SELECT count(*) = 0 FROM pg_locks WHERE pid = %s", pid)
    else:
        call(db, "cancel", id)
        db.run("SELECT setval('steps', -1000000), pg_advisory_unlock_all()")
        if fault == "cancel and call again":
            return call(db, "undo", original)
        call(db, "retry", id)
    return id


def undo_through_faults(db, case, original, seen):
    for table in case.tables:
        db.run(f"CREATE TRIGGER step AFTER INSERT OR UPDATE OR DELETE ON {table}"
               " EXECUTE FUNCTION take_step()")
    hold_soon(db, case)
    id = call(db, "undo", original)
    for fault in ["crash"] * (case.number % 20 == 0) + case.chance.sample(FAULTS, 2):
        if pid := held_worker(db, id):
            id = deal(db, fault, original, id, pid)
            seen[fault] += 1
            hold_soon(db, case)
    db.run("SELECT pg_advisory_unlock_all()")
    assert finish(db, id) == "success", errors(db, id)


def try_case(db, case, seen):
    db.run(";".join(case.setup))
    if case.split == "pipeline":
        call(db, "define_pipeline", case.work)
        for n, sql in enumerate(case.statements):
            call(db, "define_asset", case.work, f"a{n}", sql, allow=case.arguments["allow"],
                 depends_on=[f"a{n - 1}"] if n else None)
    before = contents(db, *case.tables)
    foretold = foretell(db, case)
    id = change(db, case.work, **case.arguments)
    assert db.rows(CHANGES.format("changes(%s)"), id) == foretold
    assert foretold or contents(db, *case.tables) == before

    undo_through_faults(db, case, id, seen)
    assert contents(db, *case.tables) == before
    assert db.value("SELECT bool_and(undone) FROM backfill_runs WHERE backfill_id = %s", id)
    seen.update([case.split, *case.kinds], rows=len(foretold))
    db.run(f"SELECT backfill_purge('0'); DROP SCHEMA {case.schema} CASCADE")


@pytest.mark.timeout(120 + 5 * CASES)
def test_every_table_comes_back_byte_for_byte(make_server):
    db = make_server().create_database()
    db.run(GATE)
    seen = Counter()
    for number in ONLY or range(CASES):
        case = Case(SEED, number)
        try:
            try_case(db, case, seen)
        except BaseException:
            print(f"BACKFILL_TEST_SEED={SEED} BACKFILL_TEST_ONLY={number}\n{case.story()}")
            raise
    print(dict(seen))
    assert ONLY or seen["rows"] > 10 * CASES and all(seen[fault] for fault in [*FAULTS, "crash"])
