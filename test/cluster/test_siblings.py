"""Healing must not redo an asset whose input the pipeline itself has since used up."""

import pytest
from pipeline_support import call, emptied_db, run

db = emptied_db

TABLES = """
    CREATE TABLE s AS SELECT date '2025-03-01' + i AS d, 10 AS v, false AS processed, '' AS note
    FROM generate_series(0, 2) i;
    CREATE TABLE t (d date PRIMARY KEY, v bigint, label text);
    CREATE TABLE arrivals AS TABLE s"""
SUM = """INSERT INTO t REPLACE WHERE d = :date
         SELECT :date, sum(v), NULL FROM s WHERE d = :date AND NOT processed"""
LOAD = "INSERT INTO s REPLACE WHERE d = :date SELECT * FROM arrivals WHERE d = :date"
PURGED = 'that a later run of asset "other" deletes'


def define(db, name, statement, **arguments):
    call(db, "define_asset", "p", name, statement, allow=["unbounded_delete"], **arguments)


def redo_after_late_row(db, assets, **others):
    """The first day's sum, and the warnings. "others" are arguments for the other asset."""
    db.run(TABLES)
    call(db, "define_pipeline", "p", heal="30 days")
    for name, statement in assets.items():
        define(db, name, statement, **(others if name == "other" else {}))
    defined = "".join(map(str, db.notices))
    call(db, "watch", "p", "s", "d", assets=["a"])
    run(db, "p", "2025-03-01", "2025-03-01")
    run(db, "p", "2025-03-02", "2025-03-03", parallelism=1)
    db.run("INSERT INTO s VALUES ('2025-03-01', 1, false, '')")
    run(db, "p", reprocess="stale")
    assert db.column("SELECT DISTINCT error FROM backfill_runs") == [None]
    return db.value("SELECT v FROM t WHERE d = '2025-03-01'"), defined


@pytest.mark.parametrize("assets, why", [
    ({"a": SUM, "other": "DELETE FROM s WHERE d < :date - 1"}, PURGED),
    ({"a": SUM, "other": "DELETE FROM s WHERE d = :date - 2"}, PURGED),
    ({"other": "DELETE FROM s WHERE d < :date - 1", "a": SUM}, PURGED),
    ({"other": f"{LOAD}; DELETE FROM s WHERE d = :date - 2", "a": SUM}, PURGED),
    ({"a": f"{SUM}; DELETE FROM s WHERE d = :date - 2"}, "that it also changes"),
    ({"other": "UPDATE s SET v = 0 WHERE d = :date - 2", "a": SUM},
     'that a later run of asset "other" changes'),
    ({"a": SUM, "other": "UPDATE s SET processed = true WHERE d = :date"}, '"other" then changes'),
    ({"a": SUM, "other": LOAD}, "name it in depends_on")])
def test_a_day_is_kept_if_its_source_is_not_as_it_was(db, assets, why):
    total, warnings = redo_after_late_row(db, assets)
    assert total == 10
    assert 'heal will leave asset "a" alone' in warnings and why in warnings


def test_a_purge_by_the_clock_is_no_staging(db):
    total, warnings = redo_after_late_row(
        db, {"a": SUM, "other": "DELETE FROM s WHERE d < current_date - 5"}, repeatable=True)
    assert total == 10
    assert 'from which asset "other" deletes rows' in warnings and "empties" not in warnings


@pytest.mark.parametrize("assets", [
    {"other": "DELETE FROM s WHERE d = :date AND v IS NULL",
     "a": SUM.replace("s WHERE d = :date", "s WHERE d >= :date AND d - :date < 1")},
    {"other": LOAD.replace("d = :date", "d BETWEEN :date - 2 AND :date"), "a": SUM},
    {"a": f"{SUM}; DELETE FROM t WHERE d < :date - 30"},
    {"a": SUM, "other": "DELETE FROM t WHERE d < :date - 30"},
    {"a": SUM, "other": "UPDATE s SET note = 'seen' WHERE d = :date"},
    {"a": f"{SUM}; SELECT label FROM t WHERE d = :date",
     "other": "UPDATE t SET label = v::text WHERE d = :date"}])
def test_cleaning_pruning_and_refining_leave_an_asset_repeatable(db, assets):
    total, warnings = redo_after_late_row(db, assets)
    assert (total, "heal will leave" in warnings) == (11, False)


def test_a_late_row_is_not_used_up_unread(db):
    redo_after_late_row(db, {"a": SUM, "other": "DELETE FROM s WHERE d = :date"})
    call(db, "invalidate", "p", "2025-03-01", "2025-03-01")
    run(db, "p", reprocess="stale")
    assert db.column("SELECT v FROM s") == [1]


def test_defining_warns_of_lookback_and_of_a_short_heal(db):
    def said(function, *args, **named):
        db.notices.clear()
        call(db, function, "p", *args, **named)
        return "".join(map(str, db.notices))

    db.run(TABLES)
    assert "heal is 00:01:30, which is shorter than one" in said("define_pipeline", heal="90")
    assert said("define_pipeline", heal="1 day") == ""
    assert "lookback" not in said("define_asset", "a", "INSERT INTO s SELECT :date")
    assert "repeatable => false" in said("define_pipeline", heal="1 day", lookback=1)
