"""The steps of a MERGE or a REPLACE act as one statement would."""

import pytest

from control_support import Gate
from fault_support import add_role, create, errors, outcome
from tools.client import wait_until

# One trigger for each kind of transition table writes down what each of its calls was shown.
WATCHED = """
    CREATE TABLE dst (day date, id int, v int);
    CREATE TABLE src (LIKE dst);
    INSERT INTO dst SELECT '2025-01-01', id, 0 FROM generate_series(1, 5) id;
    INSERT INTO src SELECT '2025-01-01', id, 1 FROM unnest('{1,2,6}'::int[]) id;
    CREATE TABLE shown (trigger text, ids int[]);
    CREATE FUNCTION show() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO shown SELECT TG_NAME, array_agg(id ORDER BY id) FROM rows HAVING count(*) > 0;
        RETURN NULL;
    END $$;
    CREATE TRIGGER deleted AFTER DELETE ON dst REFERENCING OLD TABLE AS rows
        EXECUTE FUNCTION show();
    CREATE TRIGGER old AFTER UPDATE ON dst REFERENCING OLD TABLE AS rows EXECUTE FUNCTION show();
    CREATE TRIGGER new AFTER UPDATE ON dst REFERENCING NEW TABLE AS rows EXECUTE FUNCTION show();
    CREATE TRIGGER inserted AFTER INSERT ON dst REFERENCING NEW TABLE AS rows
        EXECUTE FUNCTION show()"""
DAY = "SELECT * FROM src WHERE day = :date"
MERGE = f"MERGE INTO dst t USING ({DAY}) s ON t.id = s.id AND t.day = s.day "
MATCHED = "WHEN MATCHED AND t.id = 1 THEN DELETE WHEN MATCHED THEN UPDATE SET * "
INSERT = "WHEN NOT MATCHED THEN INSERT * "
BY_SOURCE = "WHEN NOT MATCHED BY SOURCE AND t.day = :date "
REPLACED = {"deleted": [1, 2, 3, 4, 5], "inserted": [1, 2, 6]}


@pytest.mark.parametrize("work, expected", [
    (f"{MERGE} {MATCHED} {INSERT} {BY_SOURCE} THEN DELETE",
     {"deleted": [1, 3, 4, 5], "old": [2], "new": [2], "inserted": [6]}),
    (f"{MERGE} {MATCHED} {BY_SOURCE} AND t.id = 3 THEN UPDATE SET v = 2 {BY_SOURCE} THEN DELETE",
     {"deleted": [1, 4, 5], "old": [2, 3], "new": [2, 3]}),
    (f"{MERGE} {INSERT} {BY_SOURCE} THEN DELETE", {"deleted": [3, 4, 5], "inserted": [6]}),
    (f"{MERGE} {BY_SOURCE} THEN DELETE", {"deleted": [3, 4, 5]}),
    (f"INSERT INTO dst REPLACE WHERE day = :date {DAY}", REPLACED),
    (f"INSERT INTO dst REPLACE USING (day) {DAY}", REPLACED),
    ("UPDATE dst SET v = NULL WHERE id > 3; DELETE FROM shown; INSERT INTO dst REPLACE USING (v) "
     "VALUES (:date, 1, 0), (:date, 2, NULL), (:date, 6, NULL)", REPLACED),
], ids=["delete twice", "update twice", "insert", "by source alone", "where", "using", "null keys"])
def test_a_trigger_is_called_once_with_the_rows_of_every_step(db, work, expected):
    db.run(WATCHED)
    assert outcome(db, create(db, work, days=1)) == "success"
    assert sorted(db.rows("TABLE shown")) == sorted(expected.items())


@pytest.fixture
def alice(db):
    add_role(db, "alice")
    db.run("""CREATE TABLE dst (at timestamptz PRIMARY KEY, v text);
              GRANT ALL ON dst TO alice""")
    return db.connect("alice")


SKIPPING = {
    "merge": """MERGE INTO dst t USING ({}) s ON t.at = s.at
                WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
    "replace": "INSERT INTO dst REPLACE USING (at) {}",
}


@pytest.mark.parametrize("form", SKIPPING)
def test_runs_go_on_when_their_owner_loses_the_right_to_create_work(db, alice, form):
    source = """SELECT :interval_start AS at, 'v' AS v FROM pg_advisory_xact_lock_shared(:day)"""
    gate = Gate(db, [2])
    id = create(alice, SKIPPING[form].format(source), days=4)
    gate.await_runs(1)
    db.run("REVOKE USAGE ON SCHEMA backfill_catalog FROM alice")
    gate.open()
    assert (outcome(db, id), errors(db, id)) == ("success", [])
    assert db.value("SELECT count(*) FROM dst") == 4


@pytest.mark.parametrize("form", SKIPPING)
def test_no_run_fails_whenever_that_right_is_revoked(db, alice, form):
    work = SKIPPING[form].format("SELECT :interval_start AS at, :iso_date::text AS v")
    id = alice.value("SELECT backfill_create(%s, '2025-01-01', '2025-01-10', '10 minutes')", work)

    def grant_and_revoke():
        for _ in range(10):
            db.run("GRANT USAGE ON SCHEMA backfill_catalog TO alice")
            db.run("REVOKE USAGE ON SCHEMA backfill_catalog FROM alice")
        return db.value("SELECT count(*) > 1300 FROM dst") or "42501" in errors(db, id)

    wait_until(grant_and_revoke)
    assert outcome(db, id) == "success"
    assert db.value("SELECT count(*) FROM dst") == 1440
