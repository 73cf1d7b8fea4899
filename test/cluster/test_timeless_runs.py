"""Control of runs that are not spans of time."""

from pipeline_support import call, define, emptied_db, finish, refused, run  # noqa: F401

COVERAGE = "SELECT covered, failed, skipped FROM backfill_coverage"


def test_runs_for_values_can_be_controlled(emptied_db):  # noqa: F811
    db = emptied_db
    id = call(db, "create", "SELECT 1 / (:n - 2)", for_each="SELECT generate_series(1, 3) AS n",
              paused=True)
    first, second, third = db.column("SELECT run_id FROM backfill_runs ORDER BY run_id")
    assert call(db, "mark", id, "success", first) == 1
    assert call(db, "mark", id, "failed", second) == 1
    assert call(db, "cancel", id, third) == 1
    with refused("BF001", f"failed: run {second}: marked as failed"):
        db.run("CALL backfill_wait(%s)", id)
    call(db, "alter", id, work="SELECT :n")
    assert call(db, "retry", id) == 2
    assert finish(db, id) == "success"
    assert db.rows(COVERAGE) == []
    call(db, "exclude", id, ["main"])
    assert call(db, "delete", id) == 3


def test_controlling_the_on_success_of_a_pipeline_changes_no_coverage(emptied_db):  # noqa: F811
    db = emptied_db
    define(db, "p", {"main": {}}, on_success="SELECT count(*) / 0 FROM trace")
    id = run(db, "p", "2025-01-01", "2025-01-02")
    closing = db.value("SELECT run_id FROM backfill_runs WHERE label = 'on_success'")
    before = db.rows(COVERAGE)
    assert len(before) == 1
    for status in ("success", "failed"):
        assert call(db, "mark", id, status, closing) == 1
        assert (finish(db, id), db.rows(COVERAGE)) == (status, before)
    call(db, "define_pipeline", "p", on_success="SELECT 1")
    assert call(db, "retry", id) == 1
    assert (finish(db, id), db.rows(COVERAGE)) == ("success", before)
    call(db, "exclude", id, ["main"])
    assert call(db, "delete", id) == 3
