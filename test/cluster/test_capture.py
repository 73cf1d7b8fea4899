"""Capturing rows where pgTAP cannot look: workers, notices and foreign tables."""

import pytest

from pipeline_support import call, finish, refused

DAY = "2025-03-08", "2025-03-08"


def error_of(db, id):
    assert finish(db, id) == "failed"
    return db.row("SELECT sqlstate, error FROM backfill_runs WHERE backfill_id = %s", id)


def test_a_notice_says_whether_there_were_more_rows(db):
    db.run("CREATE TABLE t (day date, n int)")
    for max_rows, notices in (3, 1), (4, 1), (5, 1), (6, 0):
        db.notices.clear()
        assert db.value(
            "SELECT count(*) FROM backfill_diff(%s, '2025-03-08', '2025-03-09', max_rows => %s)",
            "INSERT INTO t SELECT :date, generate_series(1, 3)", max_rows) == max_rows
        assert sum(f"only the first {max_rows} changed rows" in str(notice)
                   for notice in db.notices) == notices


def test_a_run_fails_if_its_target_has_since_come_to_hide_its_writes(db):
    db.run("CREATE TABLE log (day date); CREATE TABLE t (day date); CREATE VIEW v AS TABLE t")
    id = call(db, "create", "INSERT INTO log VALUES (:date); INSERT INTO v VALUES (:date)", *DAY,
              keep_undo="1 day", paused=True)
    db.run("""
        CREATE FUNCTION put() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO t VALUES (new.day); RETURN new; END';
        CREATE TRIGGER put INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION put()""")
    call(db, "resume", id)
    assert error_of(db, id) == ("0A000", 'cannot capture the changes to view "v"')
    assert db.rows("TABLE log UNION ALL TABLE t") == []


def test_foreign_tables_and_partitions_are_refused_at_creation_or_in_the_run(db):
    if not db.server.has_extension("postgres_fdw"):
        pytest.skip("this server has no postgres_fdw")
    db.run(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{db.server.host}', port '{db.server.port}', dbname '{db.name}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER itself
            OPTIONS (user '{db.value("SELECT user")}');
        CREATE TABLE remote AS SELECT 2 AS id;
        CREATE TABLE mixed (id int) PARTITION BY LIST (id);
        CREATE TABLE near PARTITION OF mixed FOR VALUES IN (1)""")
    earlier = [call(db, "create", work, *DAY, keep_undo="1 day", paused=True)
               for work in ("INSERT INTO mixed VALUES (1), (2)", "UPDATE mixed SET id = id")]
    db.run("""CREATE FOREIGN TABLE far PARTITION OF mixed FOR VALUES IN (2)
              SERVER itself OPTIONS (table_name 'remote')""")

    for work in ("DELETE FROM far", "INSERT INTO mixed VALUES (1)",
                 "WITH new AS (INSERT INTO far VALUES (2)) SELECT",
                 "INSERT INTO far REPLACE WHERE id = 2 SELECT 2",
                 "CREATE TEMP TABLE s (id int); INSERT INTO mixed TABLE s",
                 "CREATE TEMP TABLE s (id int); WITH new AS (INSERT INTO far TABLE s) SELECT"):
        with refused("0A000", 'cannot capture the changes to foreign table "far"'):
            call(db, "diff", work, *DAY)
    for id in earlier:
        call(db, "resume", id)
        assert error_of(db, id)[0] == "0A000"
    assert db.column("SELECT id FROM mixed") == [2]
    assert db.value("SELECT count(*) FROM backfill_diff(%s, %s, %s)",
                    "INSERT INTO near SELECT id - 1 FROM far", *DAY) == 1
