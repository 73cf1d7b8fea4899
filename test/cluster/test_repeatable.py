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
