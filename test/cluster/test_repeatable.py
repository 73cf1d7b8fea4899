"""Which assets may be redone unasked. Each label is proved by redoing its shape."""

import os
from collections import Counter

import psycopg

from pipeline_support import call, run
from repeatable_shapes import (
    CORRECTED_DAY, CORRECTION, FIRST_DAY, HARMFUL, LAST_DAY, OUT_OF_ORDER, REPEATABLE, SOURCES)
from serial_cases import Case
from serial_trials import SHARED

CASES = int(os.environ.get("BACKFILL_TEST_CASES", 40))
SEED = int(os.environ.get("BACKFILL_TEST_SEED", 1))
GUARDS = ["unbounded_delete", "grain", "end_bound"]

SHAPES = REPEATABLE | HARMFUL | OUT_OF_ORDER
TABLES = {name: f"t{number}" for number, name in enumerate(SHAPES)}


def make_tables(db):
    db.run("DROP SCHEMA IF EXISTS shapes CASCADE; CREATE SCHEMA shapes")
    db.run(";".join(shape.table.replace("@t", TABLES[name]) for name, shape in SHAPES.items()))


def reasons(db):
    return dict(db.rows(
        "SELECT name, backfill_catalog.why_unrepeatable(a) FROM backfill_catalog.asset a"))


def load(db, first, last):
    """The rows of each shape afterwards."""
    id = run(db, "p", first, last, parallelism=1)
    assert db.rows("""SELECT asset, error FROM backfill_asset_runs
                      WHERE backfill_id = %s AND status <> 'success'""", id) == []
    return {name: sorted(db.rows(f"TABLE {table}"), key=str) for name, table in TABLES.items()}


def differing(rows, others):
    return {name for name in SHAPES if rows[name] != others[name]}


def test_only_what_can_be_redone_is_repeatable(db):
    db.run(f"{SOURCES}; CREATE TABLE first_sales AS TABLE sales; SET search_path = shapes, public")
    make_tables(db)
    call(db, "define_pipeline", "p")
    for name, shape in SHAPES.items():
        call(db, "define_asset", "p", name, shape.sql.replace("@t", TABLES[name]), allow=GUARDS)
    assert {name: why for name, why in reasons(db).items()
            if (SHAPES[name].why not in (why or "") if SHAPES[name].why else why)} == {}

    once = load(db, FIRST_DAY, LAST_DAY)
    assert differing(once, load(db, CORRECTED_DAY, CORRECTED_DAY)) >= set(OUT_OF_ORDER)
    db.run(CORRECTION)
    mended = load(db, CORRECTED_DAY, LAST_DAY)

    # Some tables start as copies of the source, and must start as they did before.
    db.run("ALTER TABLE sales RENAME TO corrected; ALTER TABLE first_sales RENAME TO sales;"
           "ALTER TABLE sales ADD PRIMARY KEY (id)")
    make_tables(db)
    db.run("DROP TABLE sales; ALTER TABLE corrected RENAME TO sales")
    assert differing(mended, load(db, FIRST_DAY, LAST_DAY)) == set(HARMFUL)


def test_defining_warns_of_what_will_be_left_alone(db):
    def warnings(function, *args, **named):
        db.notices.clear()
        call(db, function, "p", *args, **named)
        return [notice for notice in map(str, db.notices) if " will " in notice]

    append = "INSERT INTO t SELECT :date"
    db.run("CREATE TABLE t (day date)")
    assert warnings("define_pipeline") == []
    assert warnings("define_asset", "appends", append) == []
    assert warnings("define_asset", "never", append, repeatable=False) == []

    unhealed, passed_over = warnings("define_pipeline", heal="9 days", lookback=1)
    assert 'heal will leave asset "appends" alone, since it appends to table public.t' in unhealed
    assert 'lookback will not redo asset "never"' in passed_over
    assert warnings("define_pipeline", heal="8 days", lookback=2) == []
    assert warnings("define_asset", "appends", append) == [unhealed]
    assert warnings("define_asset", "never", append, repeatable=False) == [passed_over]
    assert warnings("define_asset", "appends", append, repeatable=True) == []


def try_generated(connection, case):
    """As plain SQL, do each interval twice if the script is repeatable, and compare with once."""
    split, statements = case.split, case.assets[0].statements
    connection.run(";".join([f"SET LOCAL TimeZone = '{split.zone}'", *case.setup]))
    call(connection, "define_pipeline", "p",
         schedule={"1 hour": "hourly", "1 day": "daily"}.get(split.step, "weekly"))
    call(connection, "define_asset", "p", "main",
         ";".join(statement.sql for statement in statements if statement.sql), allow=GUARDS)
    if reasons(connection)["main"]:
        return "left alone"

    contents = " UNION ALL ".join(
        f"SELECT '{table.name} ' || r::text FROM {table.name} r" for table in case.tables[1:])
    for number in split.order():
        plain = ";".join(split.filled(statement.plain, number) for statement in statements)
        try:
            connection.run(plain)
        except psycopg.IntegrityError:
            return "unsound"
        once = Counter(connection.column(contents))
        connection.run(plain)
        assert Counter(connection.column(contents)) == once, f"case {case.number}: {plain}"
    return "redone"


def test_a_generated_script_that_is_repeatable_changes_nothing_the_second_time(db):
    db.run(SHARED)
    verdicts = Counter()
    with db.connect() as connection:
        for case in (Case(SEED, number) for number in range(CASES)):
            if not case.is_pipeline:
                with connection.transaction(force_rollback=True):
                    verdicts[try_generated(connection, case)] += 1
    print(verdicts)
    assert min(verdicts["redone"], verdicts["left alone"]) >= CASES // 20
