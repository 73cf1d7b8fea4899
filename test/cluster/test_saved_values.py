"""Saved values come back as they were: of any type, under any settings, after DDL or a dump."""

import pytest

from fault_support import refusal
from saved_support import NOT_NOW, STOCK, changes, keep, stored, undo, unreadable

TYPES = """
    CREATE EXTENSION seg; CREATE EXTENSION isn;
    CREATE SCHEMA other; CREATE TABLE other.thing ();
    CREATE TYPE mood AS ENUM ('sad', 'so, "so"');
    CREATE DOMAIN positive AS numeric CHECK (VALUE > 0);
    CREATE TYPE pair AS (gone int, mood mood, amounts positive[], at timestamptz);
    ALTER TYPE pair DROP ATTRIBUTE gone;
    CREATE TYPE floatrange AS RANGE (subtype = float8);
    CREATE TABLE whole AS SELECT 1 AS a, 'x' AS b"""

NOISE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 20000) n)"

# For each type, SQL for values of it. "seg" and "isbn" have no binary form.
VALUES = {
    "bool": ["true", "false"],
    '"char"': ["'a'", "(-100)", "''"],
    "int2": ["-32768", "32767"],
    "int4": ["-2147483648"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "float4": ["'-0'", "'NaN'", "'1e-45'", "0.1", "-('NaN'::float4)"],
    "float8": ["'-0'", "'-Infinity'", "'5e-324'", "0.1::float8 + 0.2", "-('NaN'::float8)"],
    "numeric": ["1.500", "0.00", "'NaN'", "'-Infinity'", "1e1000", "1 / 3.0"],
    "numeric(6, 2)": ["1.5"],
    "money": ["'-92233720368547758.08'", "0.01"],
    "text": ["''", "'naïve ☃'", r"E'\\N\t\n'", "repeat('long', 100000)", NOISE],
    "char(5)": ["'ab'"],
    "name": ["'a name'"],
    "bytea": [r"'\x00ff5c'", "''"],
    "json": ["""' { "a" : 1.0,"a":2 } '"""],
    "jsonb": ["""'{"a": [1.10, null, "é"]}'""", "'null'"],
    "jsonpath": ["'strict $.a ? (@ > 1 + (2 + 3))'"],
    "xml": ["""'<?xml version="1.0" encoding="UTF-8"?><a/>'""", "'text <b/>'"],
    "date": ["'4713-01-02 BC'", "'infinity'", "'2025-03-04'"],
    "time": ["'24:00'"],
    "timetz": ["'01:02:03.000004+05:06:07'"],
    "timestamp": ["'294276-12-31 23:59:59.999999'"],
    "timestamptz": ["'1880-01-02 03:04:05.678+00'", "'-infinity'"],
    "interval": ["'-1 year +2 days -00:00:00.000001'", "'-1 day -2 hours'", "'24 hours'"],
    "uuid": ["md5('a')"],
    "inet": ["'192.0.2.1/24'", "'2001:db8::1'"],
    "varbit": ["B'101'", "B''"],
    "pg_lsn": ["'FFFFFFFF/1'"],
    "tid": ["'(4294967294,7)'"],
    "point": ["point(0.1::float8 + 0.2, -('NaN'::float8))"],
    "tsquery": ["'a & (b & c)'", "'a <-> (b <-> c)'"],
    "tsvector": ["'a:1A,2 b'"],
    "seg": ["'1.2345678 .. 2.3456789'", "'1(+-)0.12345678'"],
    "isbn": ["'0-393-04002-X'"],
    "int4[]": ["'{}'", "'[-2:-1][5:6]={{1,NULL},{3,4}}'", "('{NULL,1,2}'::int4[])[2:3]"],
    "text[]": ["""'{"NULL",NULL,""," "}'"""],
    "date[]": ["'{2025-03-04}'"],
    "int2vector": ["'1 2'"],
    "mood": ["'sad'", """'so, "so"'"""],
    "mood[]": ["enum_range(NULL::mood)"],
    "positive": ["1.10"],
    "pair": ["ROW('sad', '{1.0}', '2025-03-04 05:06+00')", "ROW(NULL, NULL, NULL)"],
    "whole": ["(SELECT whole FROM whole)"],
    "floatrange": ["floatrange(0.1::float8 + 0.2, NULL)", "'empty'"],
    "tstzmultirange": ["'{[2025-03-04,2025-03-05), [2025-04-03,)}'", "'{}'"],
    "regclass": ["'other.thing'", "'whole'"],
    "regtype[]": ["'{mood,int4}'"],
    "regprocedure": ["'abs(int4)'"],
    "regconfig": ["'english'"],
}

ODD_SETTINGS = {
    "DateStyle": "SQL, DMY", "IntervalStyle": "sql_standard", "extra_float_digits": "-10",
    "bytea_output": "escape", "TimeZone": "Asia/Kolkata", "array_nulls": "off",
    "xmloption": "document", "search_path": "other, public", "quote_all_identifiers": "on",
}


def has_xml(db):
    return db.value("SELECT setting ~ 'with-libxml' FROM pg_config WHERE name = 'CONFIGURE'")


def make_specimens(db):
    """A column for each type. "specimen" is for backfills to change, and "original" is not."""
    values = {type: each for type, each in VALUES.items() if type != "xml" or has_xml(db)}
    db.run(TYPES)
    columns = ", ".join(f"c{number} {type}" for number, type in enumerate(values))
    db.run(f"CREATE TABLE specimen (gone text, id int PRIMARY KEY, {columns})")
    db.run("ALTER TABLE specimen DROP gone")
    for id in range(1 + max(map(len, values.values()))):
        row = ", ".join(f"({each[id]})::{type}" if id < len(each) else "NULL"
                        for type, each in values.items())
        db.run(f"INSERT INTO specimen VALUES ({id}, {row})")
    db.run("CREATE TABLE original AS TABLE specimen")
    return list(values)


def differing(db, types):
    """The types and ids of the values whose bytes are not the original's."""
    assert db.column("SELECT id FROM specimen ORDER BY 1") == db.column(
        "SELECT id FROM original ORDER BY 1")
    return [(type, id) for number, type in enumerate(types) for id in db.column(
        f"""SELECT id FROM specimen s JOIN original o USING (id)
            WHERE ROW(s.c{number})::record *<> ROW(o.c{number})::record""")]


def shift_and_delete(db):
    """The values are saved as old rows and as new ones, and the table ends with some of them."""
    once = "AND :date IS NOT NULL"
    shifted = keep(db, f"UPDATE specimen SET id = id + 100 WHERE true {once}", days=1)
    return shifted, keep(db, f"DELETE FROM specimen WHERE mod(id, 2) = 0 {once}", days=1)


def assert_shows_the_original(db, id, as_text=()):
    texts = ", ".join(f"'c{number}', c{number}::text" for number in as_text)
    assert sorted(changes(db, id, "old::text")) == sorted(
        db.column(f"SELECT (to_jsonb(o) || jsonb_build_object({texts}))::text FROM original o"))


def dump_and_restore(db, target):
    target.psql(db.server.run("pg_dump", "--encoding=UTF8", dbname=db.name).stdout)
    return target


@pytest.fixture
def empty(slow, db):
    """A database to restore into."""
    target = db.server.create_database(extension=False)
    yield target
    target.drop()


def test_values_of_every_kind_come_back_byte_for_byte_whatever_the_settings(db):
    types = make_specimens(db)
    for name, value in ODD_SETTINGS.items():
        db.run("SELECT set_config(%s, %s, false)", name, value)
        db.run(f'ALTER DATABASE {db.name} SET "{name}" FROM CURRENT')
    shifted, deleted = shift_and_delete(db)
    assert stored(db)[2] > 4, "the long values should fill several chunks"

    db.run(f"RESET ALL; ALTER DATABASE {db.name} RESET ALL")
    db.close()
    assert_shows_the_original(db, shifted)
    undo(db, deleted)
    undo(db, shifted)
    assert differing(db, types) == []


def test_after_a_restore_values_come_back_as_the_dump_has_the_tables_own(db, empty):
    types = make_specimens(db)
    for name, value in ODD_SETTINGS.items():
        db.run("SELECT set_config(%s, %s, false)", name, value)
    shifted, deleted = shift_and_delete(db)
    restored = dump_and_restore(db, empty)

    place = """SELECT attrelid, attnum FROM pg_attribute
               WHERE attrelid = 'specimen'::regclass AND attname = 'id'"""
    assert all(old != new for old, new in zip(db.row(place), restored.row(place)))
    containers = [types.index(type) for type in ("mood[]", "pair", "whole")]
    restored.run("SET TimeZone = 'Asia/Kolkata'")  # in which the text was written
    assert_shows_the_original(restored, shifted, as_text=containers)
    undo(restored, deleted)
    undo(restored, shifted)
    assert differing(restored, types) == []


def test_text_is_converted_by_a_restore_into_another_encoding(slow, db):
    db.run("CREATE TABLE words AS SELECT 'café' AS word, '{thé}'::text[] AS more")
    id = keep(db, "DELETE FROM words WHERE :date IS NOT NULL", days=1)
    db.server.execute("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    latin = db.server.database("latin")
    try:
        undo(dump_and_restore(db, latin), id)
        assert latin.row("SELECT octet_length(word), word, more FROM words") == (4, "café", ["thé"])
    finally:
        latin.drop()


def test_renames_are_followed_here_and_through_a_dump(db, empty):
    db.run("""CREATE TYPE mood AS ENUM ('sad');
              CREATE TABLE t AS SELECT 1 AS a, 2 AS b, 'sad'::mood AS m""")
    id = keep(db, "DELETE FROM t WHERE :date IS NOT NULL", days=1)
    db.run("""ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a;
              ALTER TABLE t RENAME c TO "B.b";
              CREATE SCHEMA "My Old"; ALTER TABLE t SET SCHEMA "My Old";
              ALTER TABLE "My Old".t RENAME TO "T"; ALTER TYPE mood RENAME TO feeling;
              CREATE TABLE t (a int, b int, m feeling)""")
    for each in db, dump_and_restore(db, empty):
        assert changes(each, id, "target::text, old") == [
            ('"My Old"."T"', {"B.b": 1, "a": 2, "m": "sad"})]

    db.run("ALTER TYPE feeling RENAME VALUE 'sad' TO 'blue'")
    assert changes(db, id, "old ->> 'm'") == ["blue"]


def test_a_table_or_column_that_is_gone_stays_gone_beside_a_new_one_of_its_name(db, empty):
    db.run(f"{STOCK}; CREATE TABLE t AS SELECT 1 AS a")
    of_stock, of_t = keep(db), keep(db, "DELETE FROM t WHERE :date IS NOT NULL", days=1)
    db.run("DROP TABLE t; CREATE TABLE t (a int)")
    db.run("ALTER TABLE stock DROP amount, ADD amount numeric")
    for each in db, dump_and_restore(db, empty):
        expected = {
            of_t: ("42P01", "the saved rows are of table public.t, which has been dropped"),
            of_stock: (NOT_NOW, "the saved rows no longer fit table public.stock: "
                                'column "amount" has been dropped')}
        for id, (sqlstate, message) in expected.items():
            assert unreadable(each, id) == (sqlstate, message)
            error = refusal(each, "SELECT backfill_undo(%s)", id)
            assert (error.sqlstate, error.diag.message_primary) == (sqlstate, message)


def test_a_column_of_another_type_does_not_fit_until_it_is_changed_back(db):
    db.run(STOCK)
    id = keep(db)
    before = changes(db, id)
    db.run("ALTER TABLE stock ALTER amount TYPE numeric(4, 1)")
    assert unreadable(db, id) == (
        NOT_NOW, "the saved rows no longer fit table public.stock: "
        'column "amount" was of type numeric, and is now of type numeric(4,1)')
    db.run("ALTER TABLE stock ALTER amount TYPE numeric")
    assert changes(db, id) == before


def test_bytes_are_not_taken_for_those_of_a_type_that_only_looks_the_same(db):
    db.run("""CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE box_of AS (note text);
              CREATE TABLE t AS SELECT '{sad}'::mood[] AS moods, ROW('kept')::box_of AS box""")
    id = keep(db, "DELETE FROM t WHERE :date IS NOT NULL", days=1)
    db.run("""CREATE TYPE feeling AS ENUM ('glad', 'sad');
              ALTER TABLE t ALTER moods TYPE feeling[] USING NULL, ALTER box TYPE text;
              ALTER TYPE box_of ALTER ATTRIBUTE note TYPE int8;
              ALTER TYPE box_of DROP ATTRIBUTE note, ADD ATTRIBUTE note text;
              ALTER TABLE t ALTER box TYPE box_of USING NULL; DROP TYPE mood""")
    assert changes(db, id, "old") == [{"moods": "{sad}", "box": "(kept)"}]
    undo(db, id)
    assert db.row("SELECT moods::text, (box).note FROM t") == ("{sad}", "kept")


def test_rows_fit_again_once_a_field_that_was_added_is_dropped(db):
    db.run("CREATE TYPE pair AS (a int); CREATE TABLE t AS SELECT 0 AS v, ROW(1)::pair AS p")
    id = keep(db, "UPDATE t SET v = :day::int", days=1)
    db.run("ALTER TYPE pair ADD ATTRIBUTE z int")
    assert unreadable(db, id)[0] == NOT_NOW
    db.run("ALTER TYPE pair DROP ATTRIBUTE z")
    undo(db, id)
    assert db.value("SELECT v FROM t") == 0


def test_a_table_that_is_gone_does_not_hide_the_others_from_an_undo(db):
    db.run("CREATE TABLE t (a date); CREATE TABLE u (a date)")
    id = keep(db, "INSERT INTO t VALUES (:date); INSERT INTO u VALUES (:date)", days=1)
    db.run("DROP TABLE u")
    left = db.column("SELECT backfill_catalog.tables_to_undo(%s, NULL)::regclass::text", id)
    assert left == ["t"]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_an_added_column_is_left_alone_and_has_its_default_in_a_row_that_comes_back(db, key):
    db.run(f"CREATE TABLE t (id int {key}, v int); INSERT INTO t VALUES (1, 1), (2, 2)")
    id = keep(db, """DELETE FROM t WHERE id = 1; UPDATE t SET v = :day::int * 20;
                     INSERT INTO t VALUES (3, 3)""", days=1)
    db.run("""ALTER TABLE t ADD note text, ADD wait interval, ADD n serial UNIQUE;
              ALTER TABLE t ALTER note SET DEFAULT ('new' COLLATE "C"),
                            ALTER wait SET DEFAULT make_interval(days => 1);
              UPDATE t SET note = 'filled'""")
    assert changes(db, id, "old") == [{"id": 1, "v": 1}, {"id": 2, "v": 2}, None]
    undo(db, id)
    assert db.rows("SELECT id, v, note, wait::text, n FROM t ORDER BY 1") == [
        (1, 1, "new", "1 day", 3), (2, 2, "filled", None, 1)]


def test_an_added_column_outlasts_an_overwrite_and_a_row_that_is_inserted_anew(db):
    db.run("""CREATE TABLE t (id int PRIMARY KEY, place int UNIQUE, v int);
              INSERT INTO t VALUES (1, 1, 0), (2, 2, 0), (3, 3, 0)""")
    id = keep(db, """UPDATE t SET place = -place, v = :day::int;
                     UPDATE t SET place = CASE id WHEN 3 THEN 3 ELSE 3 - id END""", days=1)
    db.run("ALTER TABLE t ADD note text; UPDATE t SET note = 'of ' || id, v = 9")
    undo(db, id, on_conflict="overwrite")
    assert db.rows("TABLE t ORDER BY 1") == [(n, n, 0, f"of {n}") for n in (1, 2, 3)]
