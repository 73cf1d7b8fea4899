"""Backfills with a run for each row of a query."""

import psycopg
import pytest

from pipeline_support import call, emptied_db, finish, make_role, refused, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("slow")


@pytest.fixture
def db(emptied_db):  # noqa: F811
    emptied_db.run("CREATE TABLE done (n serial, tenant text, day date, total int)")
    return emptied_db


def test_values_keep_their_types_whatever_the_settings(db):
    db.run("""CREATE TYPE mood AS ENUM ('sad', 'glad');
              CREATE DOMAIN small AS int CHECK (VALUE < 9);
              CREATE TABLE a (date date, f float8, i interval, t timestamptz, b bytea, m mood,
                              s small, texts text[], j jsonb, word text, c char(3), r regclass);
              CREATE TABLE b (LIKE a);
              INSERT INTO a VALUES ('2025-02-03', 1 / 3.0, '-1 day -2 hours',
                  '2025-02-03 04:05:06.7', '\\x00ff', 'glad', 3,
                  '{NULL,"NULL","a,b"}', '{"a": 1}', E'it''s\\n:date', 'a', 'a');
              INSERT INTO a DEFAULT VALUES;
              SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard;
              SET extra_float_digits = -3""")
    id = run(db, "INSERT INTO b VALUES (:date, :f, :i, :t, :b, :m, :s, :texts, :j, :word, :c, :r)",
             for_each="TABLE a;", timezone="Asia/Kolkata")
    db.run("RESET ALL")
    assert finish(db, id) == "success"
    rows = "SELECT x::text FROM {} x ORDER BY 1"
    assert db.rows(rows.format("b")) == db.rows(rows.format("a"))


def test_runs_come_in_the_order_of_the_query_which_is_run_once(db):
    db.run("CREATE TEMP TABLE tenants AS SELECT unnest('{c,a,b,a}'::text[]) AS \"Slug\";"
           "CREATE SEQUENCE calls")
    work = "INSERT INTO done (tenant) VALUES ('{{ slug }}' || backfill_param('slug'))"
    named = {"for_each": "SELECT *, nextval('calls') FROM tenants WHERE \"Slug\" <> :skip",
             "params": '{"skip": "b"}', "parallelism": 1, "idempotency_key": "k"}
    id = run(db, work, **named)
    assert db.notices == [
        f"NOTICE: backfill {id} created: 3 runs, one for each slug, nextval, 1 at a time"]
    assert call(db, "create", work, **named) == id
    assert db.column("SELECT tenant FROM done ORDER BY n") == ["cc", "aa", "aa"]
    assert db.column("SELECT label FROM backfill_runs ORDER BY run_id") == [
        "slug = c, nextval = 1", "slug = a, nextval = 2", "slug = a, nextval = 3"]
    assert db.value("SELECT last_value FROM calls") == 3


def test_runs_of_the_same_value_take_turns_and_others_do_not(db):
    db.run("INSERT INTO done (tenant, total) VALUES ('a', 0), ('b', 0); SELECT pg_advisory_lock(1)")
    id = call(db, "create", """SELECT pg_advisory_xact_lock_shared(1) WHERE :step = 1;
                               UPDATE done SET total = total * 10 + :step WHERE tenant = :tenant""",
              for_each="SELECT * FROM (VALUES ('a', 1), ('a', 2), ('b', 3)) v (tenant, step)")
    assert "runs that meet in table scratch.done go in order" in db.notices[-1]
    db.wait_until("SELECT total = 3 FROM done WHERE tenant = 'b'")
    assert db.value("SELECT total FROM done WHERE tenant = 'a'") == 0
    db.run("SELECT pg_advisory_unlock(1)")
    assert finish(db, id) == "success"
    assert db.rows("SELECT tenant, total FROM done ORDER BY 1") == [("a", 12), ("b", 3)]


@pytest.mark.parametrize("type", ["citext", "text COLLATE caseless"])
def test_values_that_the_target_takes_for_equal_take_turns(db, icu, type):
    db.run(f"""CREATE EXTENSION citext; CREATE COLLATION caseless
                   (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
               CREATE TABLE names (name {type}, n int)""")
    work = "INSERT INTO names REPLACE USING (name) SELECT :name, :n FROM pg_sleep(0.1 / :n ^ 4)"
    run(db, work, for_each="SELECT * FROM (VALUES ('a', 1), ('A', 2)) v (name, n)")
    assert db.rows("TABLE names") == [("A", 2)]
    run(db, "UPDATE names SET n = 3 WHERE name = :name",
        for_each="SELECT name FROM names UNION ALL SELECT 'b'")
    assert db.rows("TABLE names") == [("A", 3)]


def test_replacing_more_than_a_runs_values_bring_back_is_warned_of(db):
    db.run("CREATE TABLE source (LIKE done)")
    work = ("INSERT INTO done REPLACE WHERE tenant = :tenant {}"
            " SELECT * FROM source WHERE tenant = :tenant AND total = :k")
    for condition, tenant, warnings in [("", "k / 2", 1), ("", "k", 0), ("AND total = :k", "0", 0),
                                        ("AND total + 0 = :k", "0", 0)]:
        id = call(db, "create", work.format(condition), paused=True,
                  for_each=f"SELECT ({tenant})::text AS tenant, k FROM generate_series(1, 3) k")
        call(db, "alter", id, params="{}")
        assert db.value("SELECT count(*) FROM backfill_status, unnest(warnings) w"
                        " WHERE backfill_id = %s AND w ~ 'the same rows'", id) == warnings


def test_no_rows_succeed_with_no_runs_but_the_sql_is_still_checked(db):
    none = "SELECT 'a' AS tenant WHERE false"
    call(db, "create", "DELETE FROM done WHERE tenant = :tenant", for_each=none)
    assert db.row("SELECT status, total_runs FROM backfill_status") == ("success", 0)
    with refused("42703", "tennant"):
        call(db, "create", "DELETE FROM done WHERE tennant = :tenant", for_each=none)


def test_preview_and_dry_run_show_the_values(db):
    arguments = ("INSERT INTO done (total) VALUES (6 / :k)", "SELECT generate_series(0, 1) AS k")
    assert db.rows("SELECT label, params -> 'k', params ? 'date'"
                   " FROM backfill_preview(%s, for_each => %s)", *arguments) == [
        ("k = 0", 0, False), ("k = 1", 1, False)]
    assert db.rows("SELECT label, rows_inserted, sqlstate"
                   " FROM backfill_dry_run(%s, for_each => %s)", *arguments) == [
        ("k = 0", None, "22012"), ("k = 1", 1, None)]
    assert db.rows("TABLE done") == []


def test_what_cannot_be_right_is_refused_and_nothing_is_stored(db):
    two = "SELECT generate_series(1, 2) AS a"
    db.run("SET backfill.max_runs = 5")
    for work, query, sqlstate, words in [
        ("SELECT :a", "SELECT 1", "22023", "cannot be the name of a marker"),
        ("SELECT :a", "SELECT", "22023", "at least one column"),
        ("SELECT :a", 'SELECT 1 AS a, 2 AS "A"', "42701", 'two columns named "a"'),
        ("SELECT :a", "SELECT (1, 2) AS a", "42804", "type record"),
        ("SELECT :a", "", "42601", "for_each must be one query"),
        ("SELECT :a", "{1,2}", "42601", "a query, not a list"),
        ("SELECT :a", "WITH d AS (DELETE FROM done) SELECT 1 AS a", "0A000", "not change rows"),
        ("SELECT :a", "SELECT generate_series(1, 6) AS a", "54000", "more than 5 rows"),
        ("SELECT :a", "SELECT :date AS a", "42P02", "has no value here"),
        ("SELECT :aa", two, "42P02", 'meant ":a"'),
        ("SELECT :a, :date", two, "42P02", "no value in this run"),
        ("SELECT :a WHERE :in_batch", two, "42P02", "goes over a table"),
        ("DELETE FROM done; INSERT INTO done (total) VALUES (:a)", two,
         "BF010", "unbounded_delete"),
    ]:
        with refused(sqlstate, words):
            call(db, "create", work, for_each=query)
    assert db.rows("SELECT FROM backfill_status") == []
    call(db, "create", "INSERT INTO done DEFAULT VALUES", for_each=two, paused=True)
    assert "no marker of for_each" in db.notices[-2]


def test_the_query_has_only_the_privileges_of_the_caller(db):
    with make_role(db, "each_owner") as owner:
        with refused("42501", "permission denied for table done"):
            call(owner, "create", "SELECT :tenant", for_each="SELECT tenant FROM done")
        assert owner.column("SELECT label FROM backfill_preview("
                            "'SELECT :who', for_each => 'SELECT current_user AS who')") == [
            "who = each_owner"]


def test_more_than_256_megabytes_of_values_are_refused(db, slowest):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="the limit is 256 MB"):
        db.run("SELECT backfill_create('SELECT :text', for_each => %s)",
               "SELECT repeat('x', 1 << 20) AS text FROM generate_series(1, 257)")
    assert db.rows("SELECT FROM backfill_status") == []
