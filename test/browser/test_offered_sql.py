"""Each piece of SQL in the HTML report touches the runs that it is shown for, and no others."""

import re

import psycopg
from report_scenes import WORK, create, finish, play, set_faults

from tools.browser import PHONE

STATUSES = "SELECT run_id, status FROM backfill_runs"
MARKUP = "<img src=x onerror=alert(1)>"


def changes(db, sql):
    """The runs whose status some SQL changes, with the new one. It is rolled back."""
    connection = db.connect()
    with connection, connection.transaction(force_rollback=True):
        before = connection.rows(STATUSES)
        connection.run(sql)
        return dict(set(connection.rows(STATUSES)) - set(before))


def queued(*runs):
    return dict.fromkeys(runs, "queued")


def undoes(db, sql):
    """The runs that some SQL sets out to undo. It is rolled back."""
    connection = db.connect()
    with connection, connection.transaction(force_rollback=True):
        labels = connection.column("SELECT label FROM backfill_runs WHERE backfill_id = %s",
                                   connection.value(sql))
        return {int(re.search(r"\(run (\d+)\)$", label)[1]) for label in labels}


def effects(db, page, within):
    """For each label in a part of the page, what its SQL changes, undoes or lists."""
    def effect(sql):
        if "backfill_changes(" in sql:
            return {row[0] for row in db.rows(sql)}
        return undoes(db, sql) if "backfill_undo(" in sql else changes(db, sql)

    return {label: effect(sql) for label, sql in page.offered(within).items()}


def test_each_group_of_failures_retries_its_own_runs(db, save, show):
    # Groups of 25, 3, 2, 2 and 1, then 22 errors of their own. A run is the day of the year.
    errors = ["many"] * 25 + ["three"] * 3 + ["two", "pair"] * 2 + [f"no. {n}" for n in range(23)]
    days = db.column("SELECT (date '2025-01-01' + generate_series(0, 54))::text")
    id = play(db, "2025-01-01", "2025-02-28", dict(zip(days, errors)))
    db.run("SELECT backfill_retry(1, 59), backfill_cancel(1, 59)")
    page = show(save(db, finish(db, id)))

    groups = [range(1, 26), [26, 27, 28], [29, 31], [30, 32], [33], range(34, 56)]
    for n, runs in enumerate(groups, 1):
        label = f"Retry these {len(runs)} runs" if len(runs) > 1 else "Retry this run"
        assert effects(db, page, f"#failures > ul > li:nth-child({n})") == {label: queued(*runs)}
    assert page.texts("#failures > ul > li:first-child .named li")[7:] == [
        "run 8 at 2025-01-08", "16 more", "run 25 at 2025-01-25"]


def test_a_failure_names_its_days_and_its_asset(db, save, show):
    set_faults(db, dict.fromkeys(["2025-03-09", "2025-03-10", "2025-03-12"], "no prices"))
    db.run("SELECT backfill_define_pipeline('shop')")
    db.run("SELECT backfill_define_asset('shop', %s, %s)", MARKUP, WORK)
    db.run("SELECT backfill_define_asset('shop', 'after', 'SELECT :date', %s::text[])", [MARKUP])
    id = finish(db, create(db, "2025-03-08", "2025-03-13", "shop"))
    page = show(save(db, id), screen=PHONE)
    named = ["run 2 at 2025-03-09", "run 3 at 2025-03-10", "run 5 at 2025-03-12"]
    assert page.texts("#failures :is(.where, .named li)") == [f"3 runs, in asset {MARKUP}", *named]
    assert effects(db, page, "#failures") == {"Retry these 3 runs": queued(2, 3, 5)}
    assert not page.all("img") and not page.scrolls_sideways

    text = " ".join(" ".join(db.column("SELECT backfill_report(%s)", id)).split())
    assert " ".join([*named, "in asset", MARKUP, "P0001 no prices To retry these 3 runs:"]) in text

    assert not page.all("#failures .notice")
    db.run("DELETE FROM fault")
    finish(db, create(db, "2025-03-10", "2025-03-10", "shop"))
    assert "loaded since" in show(save(db, id)).text("#failures .notice")


def test_a_run_offers_what_its_status_allows(db, save, show):
    id = create(db, "2025-03-01", "2025-03-05", "SELECT :date", paused=True)
    db.run("SELECT backfill_mark(1, 'success', 1), backfill_mark(1, 'failed', 2),"
           " backfill_cancel(1, 3)")
    page = show(save(db, id))
    for run, expected in [
        (1, {"Run again": "queued", "Mark failed": "failed"}),
        (2, {"Retry": "queued", "Mark success": "success"}),
        (3, {"Retry": "queued", "Mark success": "success", "Mark failed": "failed"}),
        (4, {"Cancel": "cancelled", "Mark success": "success", "Mark failed": "failed"}),
    ]:
        page.visit(f"#run-{run}")
        assert effects(db, page, ".actions") == {
            label: {run: status} for label, status in expected.items()}

    assert page.text(".notice").startswith("Waiting on paused backfill_resume(1)")
    db.run(page.text(".notice .sql code"))
    finish(db, id)
    assert db.column("SELECT status FROM backfill_runs ORDER BY run_id") == [
        "success", "failed", "cancelled", "success", "success"]


def test_undoing_and_redoing(db, save, show):
    id = play(db, "2025-03-01", "2025-03-05", {"2025-03-04": "oh", "2025-03-05": "oh"},
              keep_undo="7 days")
    undo = finish(db, db.value("SELECT backfill_undo(%s, 2)", id))
    page = show(save(db, id), "#run-1", screen=PHONE)
    until = db.value("SELECT to_char(finished_at + '7 days', 'YYYY-MM-DD HH24:MI:SS')"
                     " FROM backfill_status WHERE backfill_id = %s", id)
    assert page.texts("#title .badge") == ["failed", "partly undone"]
    assert page.texts("#undo :is(p, li)") == [
        f"1 run is undone. 2 runs can be undone until {until}.",
        "success backfill 2, an undo of run 2"]
    assert page.texts(".run .badge") == ["success", "undone", "success", "failed", "failed"]
    assert page.texts(".counts li")[:2] == ["success 2 40%", "undone 1 20%"]
    assert len(page.all("#timeline .cell.undone")) == 1 and not page.scrolls_sideways

    assert effects(db, page, "#undo") == {
        "See the rows": {1, 2, 3}, "Undo 2 runs": {1, 3}, "Redo 1 run": queued(2)}
    assert effects(db, page, "#failures") == {"Retry these 2 runs": queued(4, 5)}
    assert effects(db, page, ".actions") == {
        "See the rows": {1}, "Undo": {1}, "Run again": queued(1), "Mark failed": {1: "failed"}}
    page.click("#undo a")
    assert effects(db, page, ".actions") == {
        "See the rows": {2}, "Run again": queued(2), "Mark failed": {2: "failed"}}
    (sql,) = [line for line in db.column("SELECT backfill_report(1)") if "backfill_undo" in line]
    assert undoes(db, sql) == {1, 3}

    page = show(save(db, undo), "#run-6")
    assert page.texts("#facts > div")[0] == "Undoes run 2 of backfill 1 the latest run first"
    assert page.texts(".run .label") == ["undo of 2025-03-02 (run 2)"]
    assert page.texts(".sql, #undo") == []


def test_an_undo_with_conflicts_offers_the_ways_on(db, save, show):
    db.run("CREATE TABLE t (day date PRIMARY KEY, n int)")
    id = finish(db, create(db, "2025-03-01", "2025-03-03", "INSERT INTO t VALUES (:date, 0)",
                           parallelism=1, keep_undo="1 day"))
    db.run("UPDATE t SET n = 1 WHERE day = '2025-03-02'")
    page = show(save(db, finish(db, db.value("SELECT backfill_undo(%s)", id))), "#run-5")
    assert effects(db, page, "#undo") == {"Skip them": {2}, "Overwrite them": {2}}
    assert effects(db, page, ".actions") == {"Retry": queued(5)}
    finish(db, db.value(page.offered("#undo")["Overwrite them"]))
    assert db.rows("TABLE t") == []
    assert show(save(db, 2)).texts("#undo") == []


def test_no_undo_is_offered_that_would_be_refused(db, save, show):
    def refusal(id):
        try:
            undoes(db, f"SELECT backfill_undo({id})")
        except psycopg.errors.ObjectNotInPrerequisiteState:
            page = show(save(db, id), f"#run-{id}")
            assert "backfill_undo" not in page.text("body")
            return page.text("#undo p"), list(page.offered(".actions"))
        return None

    day = ("2025-03-01", "2025-03-01")
    expired = play(db, *day, {}, keep_undo="1 ms")
    undoing = play(db, *day, {}, keep_undo="1 day")
    unfinished = create(db, *day, keep_undo="7 days", paused=True)
    db.run("SELECT backfill_pause(backfill_undo(%s))", undoing)

    said, actions = refusal(expired)
    assert said.startswith("The saved rows expired at") and actions == ["Run again", "Mark failed"]
    said, actions = refusal(undoing)
    assert said.startswith("An undo is under way.") and actions == ["See the rows"]
    assert refusal(unfinished)[0] == "An undo is possible for 7 d after it finishes."


def test_attempts_and_statements_that_are_left_out_can_be_looked_up(db, save, show):
    id = play(db, "2025-03-01", "2025-03-02", {"2025-03-02": "oh"}, retries=11, retry_delay="1 us")
    sql = show(save(db, id), "#run-2").offered(".detail")["2 earlier"]
    assert [row[1] for row in db.rows(sql)] == [2] * 12

    db.run("SELECT backfill_define_pipeline('long');"
           "SELECT backfill_define_asset('long', 'a' || n, 'SELECT :date --' || repeat('<', 8000))"
           " FROM generate_series(1, 3) n")
    id = create(db, "2025-03-01", "2025-03-01", "long", paused=True)
    sql = show(save(db, id)).offered("#statements")["1 more"]
    assert [row[0] for row in db.rows(sql)] == [id] * 3
