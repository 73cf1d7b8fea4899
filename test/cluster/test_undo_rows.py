"""How an undo puts rows back, and what it does about those that have changed since."""

import pytest

from pipeline_support import call, emptied_db, finish  # noqa: F401
from undo_support import await_blocked, change, contents, counts, errors, undo, warnings

pytestmark = pytest.mark.usefixtures("slow")


@pytest.fixture
def db(emptied_db):  # noqa: F811
    return emptied_db


KEYED = """CREATE TABLE t (id int PRIMARY KEY, v text);
           INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');"""
KEYLESS = KEYED.replace(" PRIMARY KEY", "")
EACH_KIND = """UPDATE t SET v = upper(v) WHERE id < 3; DELETE FROM t WHERE id = 3;
               INSERT INTO t VALUES (4, 'D')"""
FAMILY = """CREATE TABLE t (id int PRIMARY KEY, v text);
            CREATE TABLE u (id int PRIMARY KEY, parent int REFERENCES t {});
            INSERT INTO t VALUES (1), (2); INSERT INTO u VALUES (1, 1), (2, 2);"""
NEW_FAMILY = """INSERT INTO t VALUES (3); UPDATE u SET parent = 3 WHERE id = 1;
                INSERT INTO u VALUES (3, 3);
                DELETE FROM u WHERE id = 2; DELETE FROM t WHERE id < 3"""

# The tables, the work, and the rows that its undo inserts, updates and deletes.
ROUND_TRIPS = {
    "duplicates without equality": (
        """CREATE TABLE t (j json, p point, n numeric);
           INSERT INTO t SELECT '{ }', '(0,-0)', n
           FROM unnest('{1.0,1.0,1.00,2,2,NULL}'::numeric[]) n""",
        """DELETE FROM t WHERE n = 2; INSERT INTO t SELECT * FROM t WHERE n::text = '1.0' LIMIT 1;
           UPDATE t SET j = '{}' WHERE n IS NULL""", (2, 1, 1)),
    "identity and generated columns": (
        """CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone int, v int,
                           twice int GENERATED ALWAYS AS (v * 2) STORED);
           ALTER TABLE t DROP gone; INSERT INTO t (v) VALUES (1), (2), (3)""",
        """DELETE FROM t WHERE v = 1; UPDATE t SET id = DEFAULT WHERE v = 2;
           UPDATE t SET v = 30 WHERE v = 3; INSERT INTO t (v) VALUES (4)""", (1, 2, 1)),
    "unique values that swap": (
        """CREATE TABLE t (id int PRIMARY KEY, place int UNIQUE, name text);
           CREATE UNIQUE INDEX ON t (lower(name)); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')""",
        """UPDATE t SET place = -place, name = name || '.';
           UPDATE t SET place = 3 + place, name = translate(name, 'ab.', 'BA')""", (0, 2, 0)),
    "a key that is null": (
        "CREATE TABLE t (id int UNIQUE, v int); INSERT INTO t VALUES (1, 1), (NULL, 2), (NULL, 2)",
        "UPDATE t SET v = v + 1", (0, 3, 0)),
    "rows that move between partitions": (
        """CREATE TABLE t (id int, part int, v text, PRIMARY KEY (id, part))
           PARTITION BY LIST (part);
           CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
           CREATE TABLE t2 (v text, part int NOT NULL, id int NOT NULL);
           ALTER TABLE t ATTACH PARTITION t2 DEFAULT;
           INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 2, 'c')""",
        "UPDATE t SET part = 3 - part WHERE id < 3; DELETE FROM t2 WHERE id = 3", (1, 2, 0)),
    "names that need quotes, or are the undo's own": (
        '''CREATE TABLE t (t int, r int, "a b" int, present int, place int, UNIQUE (t, "a b"));
           INSERT INTO t VALUES (1, 1, 1, 1, 1), (NULL, 2, 2, 2, 2)''',
        "UPDATE t SET r = 0, present = 0, place = 0", (0, 2, 0)),
    "children by inheritance": (
        """CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE u (more text) INHERITS (t);
           INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO u VALUES (1, 1, 'a'), (2, 2, 'b')""",
        "UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id = 2", (2, 2, 0)),
    "no columns": (
        "CREATE TABLE t (); INSERT INTO t DEFAULT VALUES",
        "INSERT INTO t DEFAULT VALUES", (0, 0, 1)),
    "more than work_mem": (
        """CREATE TABLE t AS SELECT id, repeat(md5(id::text), 9) v FROM generate_series(1, 900) id;
           CREATE TABLE u AS TABLE t; ALTER TABLE u ADD PRIMARY KEY (id);
           UPDATE t SET v = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 900) n)
           WHERE id = 1;
           ALTER ROLE CURRENT_USER IN DATABASE pipelines SET work_mem = 64""",
        "UPDATE t SET id = -id; UPDATE u SET v = v || '.'", (0, 1800, 0)),
    "a table that refers to itself": (
        """CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t ON DELETE RESTRICT);
           INSERT INTO t VALUES (1, 2), (2, 1)""",
        "DELETE FROM t; INSERT INTO t VALUES (3, 4), (4, 3), (5, 5)", (2, 0, 3)),
    "parents and children": (FAMILY.format(""), NEW_FAMILY, (3, 1, 2)),
    "parents and children that would cascade": (
        FAMILY.format("ON DELETE CASCADE"), NEW_FAMILY, (3, 1, 2)),
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_tables_come_back_as_they_were(db, name):
    tables, work, expected = ROUND_TRIPS[name]
    try:
        db.run(f"{tables}; CREATE TABLE IF NOT EXISTS u ()")
        before = contents(db, "t", "u")
        id = change(db, work)
        assert contents(db, "t", "u") != before
        assert counts(db, undo(db, id)) == (*expected, 0)
        assert contents(db, "t", "u") == before
    finally:
        db.run("ALTER ROLE CURRENT_USER IN DATABASE pipelines RESET work_mem")


def rows(db, table="t"):
    return " ".join(db.column(f"SELECT concat(id, v) FROM {table} ORDER BY id, v"))


def test_each_kind_of_change_is_one_statement_whose_triggers_fire(db):
    db.run(KEYED)
    id = change(db, EACH_KIND)
    db.run("""CREATE TABLE log (event text);
              CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                  INSERT INTO log VALUES (concat_ws(' ', TG_OP, TG_LEVEL, OLD.v, NEW.v));
                  RETURN NULL;
              END $$;
              CREATE TRIGGER a AFTER INSERT OR UPDATE OR DELETE ON t
                  FOR EACH ROW EXECUTE FUNCTION log();
              CREATE TRIGGER b AFTER INSERT OR UPDATE OR DELETE ON t EXECUTE FUNCTION log();
              CREATE TRIGGER c AFTER UPDATE OF id ON t EXECUTE FUNCTION log()""")
    undo(db, id)
    assert sorted(db.column("TABLE log")) == [
        "DELETE ROW D", "DELETE STATEMENT", "INSERT ROW c", "INSERT STATEMENT",
        "UPDATE ROW A a", "UPDATE ROW B b", "UPDATE STATEMENT"]


def test_a_trigger_that_keeps_a_row_from_being_written_fails_the_run(db):
    db.run(KEYED)
    id = change(db, EACH_KIND)
    db.run("""CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
              CREATE TRIGGER no BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION no()""")
    assert errors(db, undo(db, id, "failed")) == [
        ("BF023", "cannot undo the rows of table scratch.t: only 0 of 1 were written")]
    assert rows(db) == "1A 2B 4D"


# What happens after EACH_KIND, and the rows that "skip" then leaves.
SINCE = {
    "UPDATE t SET v = 'x' WHERE id = 1": "1x 2b 3c",
    "DELETE FROM t WHERE id = 1": "2b 3c",
    "UPDATE t SET v = 'x' WHERE id = 4": "1a 2b 3c 4x",
    "DELETE FROM t WHERE id = 4": "1a 2b 3c",
    "INSERT INTO t VALUES (3, 'x')": "1a 2b 3x",
}


@pytest.mark.parametrize("since", SINCE)
@pytest.mark.parametrize("on_conflict", ["skip", "overwrite"])
def test_a_conflict_fails_the_run_and_a_second_call_settles_it(db, since, on_conflict):
    db.run(KEYED)
    id = change(db, EACH_KIND, retries=2)
    db.run(since)
    before = rows(db)
    failed = undo(db, id, "failed")
    assert db.column("SELECT sqlstate FROM backfill_attempts WHERE backfill_id = %s", failed) == [
        "BF023"]
    assert rows(db) == before
    settled = undo(db, id, on_conflict=on_conflict)
    assert rows(db) == (SINCE[since] if on_conflict == "skip" else "1a 2b 3c")
    verb = "skipped" if on_conflict == "skip" else "overwrote"
    is_done_already = (since, on_conflict) == ("DELETE FROM t WHERE id = 4", "overwrite")
    assert warnings(db, settled) == (
        [] if is_done_already else [f"it {verb} 1 row that had changed since backfill {id}"])


@pytest.mark.parametrize("tables, since, on_conflict, left", [
    (KEYED, "UPDATE t SET v = 'x' WHERE id = 1", "fail", "1x 2B 4D"),
    (KEYED, "UPDATE t SET v = 'x' WHERE id = 1", "skip", "1x 2b 3c"),
    (KEYED, "UPDATE t SET v = v WHERE id = 1", "fail", "1a 2b 3c"),
    (KEYED, "DELETE FROM t WHERE id = 1", "overwrite", "1a 2b 3c"),
    (KEYED, "INSERT INTO t VALUES (3, 'x')", "skip", "1a 2b 3x"),
    (KEYED, "INSERT INTO t VALUES (3, 'x')", "overwrite", "1a 2b 3c"),
    (KEYLESS, "UPDATE t SET v = 'x' WHERE id = 1", "skip", "1x 2b 3c"),
    (KEYLESS, "UPDATE t SET v = v WHERE id = 1", "fail", "1a 2b 3c"),
])
def test_a_writer_that_commits_while_the_undo_waits_counts_as_earlier(
        db, tables, since, on_conflict, left):
    db.run(tables)
    id = change(db, EACH_KIND)
    with db.connect() as writer, writer.transaction():
        writer.run(since)
        undo_id = call(db, "undo", id, on_conflict=on_conflict)
        await_blocked(db, writer)
    assert finish(db, undo_id) == ("failed" if left.endswith("D") else "success")
    assert rows(db) == left


@pytest.mark.parametrize("action", ["NO ACTION", "CASCADE", "SET NULL"])
def test_a_row_that_is_now_referred_to_is_never_deleted(db, action):
    db.run(f"""{KEYED} ALTER TABLE t ADD parent int REFERENCES t ON DELETE CASCADE;
               CREATE TABLE u (id int REFERENCES t ON DELETE {action}, v text)""")
    id = change(db, "INSERT INTO t VALUES (4, 'D', 1), (5, 'E', 4), (6, 'F', 4)")
    with db.connect() as writer, writer.transaction():
        writer.run("INSERT INTO u VALUES (5, 'x')")
        undo_id = call(db, "undo", id, on_conflict="overwrite")
        await_blocked(db, writer)
    assert finish(db, undo_id) == "failed"
    assert errors(db, undo_id) == [
        ("BF023", "cannot undo 1 row of table scratch.t: now referred to from table scratch.u")]

    skipped = undo(db, id, on_conflict="skip")
    assert (rows(db), rows(db, "u"), counts(db, skipped)) == ("1a 2b 3c 4D 5E", "5x", (0, 0, 1, 2))
    db.run("CALL backfill_wait(%s)", skipped)
    assert f"skipped 2 rows that had changed since backfill {id}" in db.notices[-1]


CODES = """CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE);
           CREATE TABLE u (id int PRIMARY KEY, v text REFERENCES t (v) ON UPDATE {}, n int);
           INSERT INTO t VALUES (1, 'a'), (2, 'b');"""
RECODE = "UPDATE t SET v = 'c' WHERE id = 1"

# The tables, the work, and what happens afterwards.
SET_OFF = {
    "a cascade to a row that comes back": (
        CODES.format("CASCADE") + "INSERT INTO u VALUES (2, 'b')",
        "DELETE FROM u; DELETE FROM t WHERE id = 2; UPDATE t SET v = 'b'", "SELECT"),
    "swapped keys that rows have followed": (
        CODES.format("CASCADE") + "INSERT INTO u VALUES (1, 'a'), (2, 'b')",
        "UPDATE t SET v = upper(v); UPDATE t SET v = translate(v, 'AB', 'ba')", "SELECT"),
    **{action: (CODES.format(action), RECODE, "INSERT INTO u VALUES (1, 'c')")
       for action in ["SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION"]},
    "a cascade that goes on to set null": (
        CODES.format("CASCADE") + """INSERT INTO u VALUES (1, 'a'); ALTER TABLE u ADD UNIQUE (v);
        CREATE TABLE w (v text REFERENCES u (v) ON UPDATE SET NULL)""",
        RECODE, "INSERT INTO w VALUES ('c')"),
    "a generated key": (
        """CREATE TABLE t (id int PRIMARY KEY, v text,
                           w text GENERATED ALWAYS AS (v) STORED UNIQUE);
           CREATE TABLE u (v text REFERENCES t (w) ON UPDATE SET NULL); INSERT INTO t VALUES (1)""",
        RECODE, "INSERT INTO u VALUES ('c')"),
    "a move out of a partition that is referred to": (
        """CREATE TABLE t (id int, v text) PARTITION BY LIST (v);
           CREATE TABLE t1 PARTITION OF t DEFAULT;
           CREATE TABLE t2 PARTITION OF t (UNIQUE (id)) FOR VALUES IN ('c');
           CREATE TABLE u (id int REFERENCES t2 (id) ON DELETE CASCADE);
           INSERT INTO t VALUES (1)""",
        RECODE, "INSERT INTO u VALUES (1)"),
}


@pytest.mark.parametrize("name", SET_OFF)
def test_an_update_that_would_harm_the_rows_that_refer_to_it_is_a_conflict(db, name):
    tables, work, since = SET_OFF[name]
    db.run(tables)
    id = change(db, work)
    db.run(since)
    before = contents(db, "t", "u")
    [(sqlstate, error)] = errors(db, undo(db, id, "failed"))
    assert sqlstate == "BF023" and "referred to from table scratch.u" in error
    if since != "SELECT":
        assert counts(db, undo(db, id, on_conflict="skip")) == (0, 0, 0, 1)
    assert contents(db, "t", "u") == before


def test_rows_that_followed_an_update_follow_it_back(db):
    db.run(CODES.format("CASCADE") + "INSERT INTO u VALUES (1, 'a', 0), (2, 'b', 0)")
    db.run("ALTER TABLE u ADD UNIQUE (v), ADD FOREIGN KEY (v) REFERENCES u (v) ON UPDATE CASCADE")
    before = contents(db, "t", "u")
    undo(db, change(db, f"{RECODE}; UPDATE u SET n = 1"))
    assert contents(db, "t", "u") == before


def test_a_rule_has_to_be_disabled_since_its_writes_are_undone_too(db):
    db.run(f"""{KEYED} CREATE TABLE u AS TABLE t;
               CREATE RULE adds AS ON INSERT TO t DO ALSO INSERT INTO u VALUES (new.*);
               CREATE RULE drops AS ON DELETE TO t DO ALSO DELETE FROM u WHERE id = old.id""")
    id = change(db, "DELETE FROM t WHERE id = 1")
    assert 'backfill_undo may need rule "adds" on scratch.t to be disabled' in warnings(db, id)
    assert errors(db, undo(db, id, "failed")) == [
        ("0A000", 'cannot undo the rows of table scratch.t while its rule "adds" is enabled')]
    db.run("ALTER TABLE t DISABLE RULE adds")
    undo(db, id)
    assert rows(db) == rows(db, "u") == "1a 2b 3c"


def test_without_a_key_a_replaced_row_is_not_skipped_and_so_doubled(db):
    db.run(KEYLESS)
    id = change(db, "INSERT INTO t REPLACE WHERE id < 3 VALUES (1, 'A'), (2, 'B')")
    db.run("UPDATE t SET v = 'x' WHERE id = 1")
    [(sqlstate, error)] = errors(db, undo(db, id, "failed", on_conflict="skip"))
    assert sqlstate == "BF023" and "could double rows" in error
    db.run("CREATE UNIQUE INDEX ON t (id)")
    undo(db, id, on_conflict="skip")
    assert rows(db) == "1x 2b 3c"


@pytest.mark.parametrize("work", ["DELETE FROM t", "UPDATE t SET v = 'b'"])
@pytest.mark.parametrize("on_conflict, left", [("skip", "x"), ("overwrite", "a")])
def test_a_null_is_a_key_where_nulls_are_not_distinct(db, work, on_conflict, left):
    db.run("""CREATE TABLE t (id int UNIQUE NULLS NOT DISTINCT, v text);
              INSERT INTO t VALUES (NULL, 'a')""")
    id = change(db, work)
    db.run("DELETE FROM t; INSERT INTO t VALUES (NULL, 'x')")
    undo(db, id, on_conflict=on_conflict)
    assert rows(db) == left


def test_skip_gives_up_on_a_long_chain_of_rows_that_hold_one_another_back(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t)")
    id = change(db, "INSERT INTO t SELECT n, nullif(n - 1, 0) FROM generate_series(1, 101) n")
    db.run("INSERT INTO t VALUES (0, 101)")
    [(sqlstate, error)] = errors(db, undo(db, id, "failed", on_conflict="skip"))
    assert sqlstate == "BF023" and "a chain of more than 100 rows" in error
    db.run("UPDATE t SET parent = 100 WHERE id = 0")
    assert counts(db, undo(db, id, on_conflict="skip")) == (0, 0, 1, 100)


def test_an_error_counts_every_kind_of_conflict(db):
    db.run(f"{KEYED} CREATE TABLE u (id int REFERENCES t)")
    id = change(db, EACH_KIND)
    db.run("""UPDATE t SET v = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2;
              INSERT INTO t VALUES (3); INSERT INTO u VALUES (4)""")
    assert errors(db, undo(db, id, "failed")) == [(
        "BF023", "cannot undo 2 rows of table scratch.t: changed or deleted since;"
        " 1 row of table scratch.t: another row has taken the unique key since;"
        " 1 row of table scratch.t: now referred to from table scratch.u")]


def test_a_unique_value_that_another_row_has_taken_is_not_overwritten(db):
    db.run(f"{KEYED} CREATE UNIQUE INDEX ON t (v)")
    id = change(db, "UPDATE t SET v = translate(v, 'ac', 'zy')")
    db.run("UPDATE t SET v = 'a' WHERE id = 2")
    assert errors(db, undo(db, id, "failed", on_conflict="overwrite")) == [
        ("BF023",
         "cannot undo 1 row of table scratch.t: another row has taken the unique key since")]
    undo(db, id, on_conflict="skip")
    assert rows(db) == "1z 2a 3c"


def test_parents_that_traded_unique_values_need_a_deferrable_constraint(db):
    db.run(f"""{KEYED} ALTER TABLE t ADD CONSTRAINT v UNIQUE (v);
               CREATE TABLE u (id int REFERENCES t ON DELETE CASCADE, v text);
               INSERT INTO u VALUES (1)""")
    id = change(db, "UPDATE t SET v = upper(v); UPDATE t SET v = translate(v, 'ABC', 'bac')")
    [(sqlstate, error)] = errors(db, undo(db, id, "failed"))
    assert sqlstate == "BF023" and "unique values that were traded" in error
    db.run("ALTER TABLE t DROP CONSTRAINT v, ADD UNIQUE (v) DEFERRABLE")
    undo(db, id)
    assert (rows(db), rows(db, "u")) == ("1a 2b 3c", "1")


@pytest.mark.parametrize("index", ["INDEX", "UNIQUE INDEX"])
def test_rows_are_found_through_indexes_on_types_without_operators_of_their_own(db, index):
    values = {"mood": "'sad'", "feeling": "'sad'", "varchar(3)": "'a'", "small": "1",
              "int[]": "'{1}'", "pair": "'(,)'", "int4range": "'[1,2)'", "regclass": "'pg_class'"}
    db.run("""CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood;
              CREATE DOMAIN small AS int NOT NULL; CREATE TYPE pair AS (a int, b text)""")
    tables = [f"t{n}" for n in range(len(values))]
    for table, (type, value) in zip(tables, values.items()):
        db.run(f"""CREATE TABLE {table} (k {type}, v int); CREATE {index} ON {table} (k);
                   INSERT INTO {table} VALUES ({value}, 1)""")
    before = contents(db, *tables)
    undo(db, change(db, ";".join(f"UPDATE {table} SET v = 2" for table in tables)))
    assert contents(db, *tables) == before


def test_a_virtual_column_is_left_to_compute_itself(db):
    if db.server.version < 18:
        pytest.skip("virtual columns came with PostgreSQL 18")
    db.run("""CREATE TABLE t (id int PRIMARY KEY, w text GENERATED ALWAYS AS (v || v), v text);
              CREATE TABLE u (LIKE t INCLUDING GENERATED);
              INSERT INTO t (id, v) VALUES (1, 'a'), (3, 'c');
              INSERT INTO u (id, v) SELECT id, v FROM t""")
    before = contents(db, "t", "u")
    work = "UPDATE {0} SET v = 'x'; DELETE FROM {0} WHERE id = 3; INSERT INTO {0} VALUES (4);"
    undo(db, change(db, work.format("t") + work.format("u")))
    assert contents(db, "t", "u") == before
