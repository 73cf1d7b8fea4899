"""Retrying an asset that reads a staging table."""

import pytest

from pipeline_support import call, define, emptied_db, finish, run, run_id

db = emptied_db

FILL = "TRUNCATE staging; INSERT INTO staging SELECT :date, :day"
LOAD = "INSERT INTO target REPLACE WHERE day = :date SELECT * FROM staging WHERE day = :date"
VOUCHED = {"statement": FILL, "repeatable": True}
SECOND = "2025-01-02"


def fail_second_day(db, fill, load=LOAD, **more):
    db.run("""CREATE TABLE staging (day date, n int); CREATE TABLE sorted (LIKE staging);
              CREATE TABLE journal (day date);
              CREATE TABLE target (LIKE staging, CONSTRAINT no CHECK (n <> 2))""")
    define(db, "p", {"fill": fill, **more,
                     "load": {"statement": load, "depends_on": ["fill", *more]}})
    id = run(db, "p", "2025-01-01", "2025-01-03")
    assert loaded(db) == [1, 3]
    db.run("ALTER TABLE target DROP CONSTRAINT no")
    db.notices.clear()
    return id


def loaded(db):
    return db.column("SELECT n FROM target ORDER BY day")


def test_a_chain_of_staging_tables_is_filled_again_and_nothing_else_repeats(db):
    id = fail_second_day(
        db, VOUCHED, LOAD.replace("staging", "sorted"),
        note={"statement": "INSERT INTO journal VALUES (:date)"},
        sort={"statement": "DELETE FROM sorted; INSERT INTO sorted TABLE staging",
              "depends_on": ["fill"], "repeatable": True})
    assert call(db, "retry", id) == 1
    assert (finish(db, id), loaded(db)) == ("success", [1, 2, 3])
    assert db.value("SELECT count(*) FROM journal") == 3
    assert db.value("SELECT rows_inserted FROM backfill_status") == db.value(
        "SELECT sum(rows_inserted) FROM backfill_asset_runs")


@pytest.mark.parametrize("fill, options", [
    (VOUCHED | {"statement": FILL + "; INSERT INTO journal VALUES (:date)"}, {}),
    ({"statement": FILL}, {}),
    (VOUCHED, {"asset": "load"}),
], ids=["it writes more", "it may keep the latest snapshot", "the reader is named"])
def test_otherwise_a_warning_names_the_retry_that_fills_it(db, fill, options):
    id = fail_second_day(db, fill)
    call(db, "retry", id, **options)
    assert any('without asset "fill"' in notice for notice in db.notices)
    finish(db, id)
    assert db.column("SELECT n FROM staging") == [3]
    assert db.value("SELECT max(attempts) FROM backfill_asset_runs WHERE asset = 'fill'") == 1

    db.notices.clear()
    call(db, "retry", id, run_id(db, id, SECOND), "fill", True)
    assert (finish(db, id), loaded(db)) == ("success", [1, 2, 3])
    assert not any("staging table" in notice for notice in db.notices)


def test_what_a_filler_writes_unseen_is_not_doubled(db):
    db.run("""CREATE FUNCTION note(day date) RETURNS void LANGUAGE plpgsql
              AS 'BEGIN INSERT INTO journal VALUES (day); END'""")
    id = fail_second_day(db, {"statement": FILL + "; SELECT note(:date)"})
    call(db, "retry", id)
    finish(db, id)
    assert db.value("SELECT count(*) FROM journal") == 3


def test_a_locked_table_does_not_hold_up_a_retry(db):
    id = fail_second_day(db, VOUCHED)
    with db.connect() as other:
        other.run("BEGIN; LOCK staging")
        db.run("SET statement_timeout = '20 s'")
        assert call(db, "retry", id) == 1
    assert any("refills no staging table" in notice for notice in db.notices)


@pytest.mark.parametrize("first, attempts", [("", 1), ("SELECT count(*) FROM staging; ", 2)])
def test_an_asset_that_clears_up_needs_a_refill_only_if_it_reads(db, first, attempts):
    db.run("CREATE TABLE staging (day date, n int)")
    define(db, "p", {"fill": VOUCHED, "step": {"depends_on": ["fill"]},
                     "clear": {"statement": first + "TRUNCATE staging",
                               "depends_on": ["step", "fill"]}})
    db.run("INSERT INTO broken VALUES ('step')")
    id = run(db, "p", SECOND, SECOND)
    db.run("DELETE FROM broken")
    call(db, "retry", id)
    assert finish(db, id) == "success"
    assert db.value("SELECT attempts FROM backfill_asset_runs WHERE asset = 'fill'") == attempts


@pytest.mark.parametrize("change, words", [
    ("SELECT backfill_drop_pipeline('p')", 'without asset "fill"'),
    ("CREATE TEMP TABLE staging (LIKE target)", "a temporary table of this session"),
], ids=["the pipeline is dropped", "the table is hidden"])
def test_a_refill_is_not_left_out_in_silence(db, change, words):
    id = fail_second_day(db, VOUCHED)
    db.run(change)
    assert call(db, "retry", id) == 1
    assert any(words in notice for notice in db.notices)
