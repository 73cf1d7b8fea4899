"""Control, waiting and the reports on runs that are not spans of time."""

import pytest

from pipeline_support import call, finish, refused

FAIL_SECOND = "SELECT 1 / (:run_id - 2), :date"


@pytest.fixture(params=["sql", "pipeline"])
def id(db, request):
    work = FAIL_SECOND
    if request.param == "pipeline":
        call(db, "define_pipeline", work := "p")
        call(db, "define_asset", "p", "main", FAIL_SECOND)
    id = call(db, "create", work, "2025-01-01", "2025-01-03", paused=True)
    db.run("UPDATE backfill_catalog.run SET interval_start = NULL, interval_end = NULL")
    return id


def test_they_can_be_controlled_and_cover_no_time(db, id):
    assert call(db, "mark", id, "success", 1) == 1
    assert call(db, "mark", id, "failed", 2) == 1
    assert call(db, "cancel", id, 3) == 1
    with refused("BF001", "failed: run 2: marked as failed"):
        db.run("CALL backfill_wait(%s)", id)
    if db.value("SELECT pipeline FROM backfill_status"):
        call(db, "define_asset", "p", "main", "SELECT :run_id")
    else:
        call(db, "alter", id, work="SELECT :run_id")
    assert call(db, "retry", id) == 2
    assert finish(db, id) == "success"
    assert db.rows("SELECT FROM backfill_coverage WHERE covered + failed + skipped <> '{}'") == []
    call(db, "exclude", id, ["main"])
    assert call(db, "delete", id) == 3


def test_the_reports_list_them_without_times(db, id):
    call(db, "mark", id, "failed", 2)
    lines = db.column("SELECT backfill_report(%s)", id)
    assert None not in lines
    assert "  run 2" in lines
    assert [line.split()[:2] for line in lines[-3:]] == [
        ["1", "queued"], ["2", "failed"], ["3", "queued"]]
    assert "[2,0,null,null,null,null," in call(db, "report_html", id)
