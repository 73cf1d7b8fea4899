"""Which assets may be redone unasked. Each label is proved by redoing its shape."""

from pipeline_support import call, run
from repeatable_shapes import (
    CORRECTED_DAY, CORRECTION, FIRST_DAY, HARMFUL, LAST_DAY, OUT_OF_ORDER, REPEATABLE, SOURCES)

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
        call(db, "define_asset", "p", name, shape.sql.replace("@t", TABLES[name]),
             allow=["unbounded_delete", "grain", "end_bound"])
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
