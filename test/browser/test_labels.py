"""The HTML report of runs that have a label in place of an interval."""

import re

from report_scenes import (
    WORK, create_split, finish, play_by_value, set_faults, stop_by_key)

from tools.browser import PHONE

MARKUP = """</script><!--<img src=x onerror="alert(1)">&amp; '\\ @data@ 売🧾"""


def pretends_times(page):
    return re.search(r"Interval|Ranges|1970|NaN|undefined|null|→", page.text("body"))


def test_batches_show_their_keys_and_progress_goes_by_rows(db, save, show):
    page = show(save(db, stop_by_key(db, on_success="ANALYZE orders")), "#run-3")
    assert page.texts("#facts > div")[:2] == [
        "Over public.orders by id · about 100 rows", "Runs 4 so far 1 failed"]
    assert page.texts(".runs > thead th")[:3] == ["Run", "Keys", "Status"]
    assert page.texts(".run .label") == [
        "id 70001 to 70010", "id 70011 to 70020", "id 70021 to 70030", "id after 70030"]
    assert page.text("#failures li .caption") == "run 3: id 70021 to 70030"
    assert page.hover(page.one(".cell.failed")).startswith("id 70021 to 70030 failed run 3")
    assert page.texts("#timeline .axis text")[0] == "id 70001 to 70010"
    assert page.texts("#statements .sql")[-1] == "On success ANALYZE orders Copy"
    assert not pretends_times(page)

    assert page.text(".done") == "30% done"
    assert page.texts(".counts li")[0] == "success 2"
    assert [part.value_of_css_property("flex-grow") for part in page.all(".progress i")] == [
        "20", "10", "70"]

    page.one("#find").send_keys("ID 7002")
    assert page.run_ids == [3]
    page.browser.refresh()
    assert (page.run_ids, page.one("#find").get_attribute("value")) == ([3], "ID 7002")
    page.browser.back()
    assert page.run_ids == [1, 2, 3, 4]
    page.browser.forward()
    page.click(page.all("#timeline .cell")[0])
    assert (page.open_run, page.run_ids) == (1, [1, 2, 3, 4])


def test_the_sql_acts_on_a_batch_on_the_keys_that_are_left_and_on_on_success(db, save, show):
    id = stop_by_key(db, on_success="UPDATE orders SET sound = sound + 1")
    file = save(db, id)
    page = show(file, "#run-4")
    assert "may stand for many batches" in page.text(".detail")
    db.run(page.action("Cancel"))
    db.run("UPDATE orders SET sound = 1")
    page = show(file, "#run-3")
    assert "many batches" not in page.text(".detail")
    db.run(page.action("Retry"))
    finish(db, id)
    assert db.column("SELECT n FROM orders ORDER BY id") == [1] * 30 + [0] * 70

    db.run(show(save(db, id), "#run-4").action("Retry"))
    page = show(save(db, finish(db, id)), "#run-11")
    assert page.text(".run.open .label") == "on_success"
    assert page.text(".figures code") == "UPDATE orders SET sound = sound + 1"
    assert (page.texts(".attempts .name")[1:], page.texts(".assets")) == (["on_success #1"], [])
    db.run(page.action("Run again"))
    finish(db, id)
    assert db.rows("SELECT DISTINCT n, sound FROM orders") == [(1, 3)]


def test_values_stay_text_and_a_monitor_gets_ids(db, save, show):
    db.run("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")
    id = play_by_value(db, ["<b>a</b>", MARKUP, "x" * 100], [MARKUP])
    file = save(db, id)
    page = show(file, "#run-2", screen=PHONE)
    label = f"slug = {MARKUP}"
    assert page.texts("#facts > div")[0] == "For each slug a run for each row"
    assert page.texts(".run .label")[:2] == ["slug = <b>a</b>", label]
    assert page.texts(".figures > div")[0] == f"Values {label}"
    assert page.text("#failures li .caption") == f"run 2: {label}"
    assert page.hover(page.one(".cell.failed")).startswith(label)
    assert (len(page.all("img")), len(page.all("script"))) == (0, 2)
    assert not page.scrolls_sideways and not pretends_times(page)

    page.find('<img src=x onerror="alert(1)">&amp;')
    page.browser.refresh()
    assert (page.run_ids, page.all("img")) == ([2], [])

    file.write_text(db.connect("watcher").value("SELECT backfill_report_html(%s)", id))
    page = show(file)
    assert page.texts(".run .label") == ["run 1", "run 2", "run 3"]
    assert page.text("#failures li .caption") == "run 2"


def test_closing_runs_follow_the_dates(db, save, show):
    set_faults(db, {})
    db.run("SELECT pg_advisory_lock(1)")
    id = create_split(db, WORK, dates="{2025-03-08, 2025-06-01}",
                      on_success="SELECT count(*) / 0 FROM loaded",
                      on_failure="SELECT pg_advisory_xact_lock(1)")
    db.wait_until("SELECT status = 'running' FROM backfill_runs WHERE label = 'on_failure'")
    page = show(save(db, id), "#run-4")
    assert page.texts(".run .time") == [
        "2025-03-08", "2025-03-09", "2025-06-01", "2025-06-02", "on_success", "", "on_failure", ""]
    assert page.texts(".actions") == []
    assert page.text("#failures li .caption") == "run 3: on_success"
    assert page.hover(page.one(".cell.failed")).startswith("on_success failed run 3")
    assert not re.search(r"1970|NaN|undefined", page.text("body"))


def test_no_runs_leave_no_empty_frames(db, save, show):
    db.run("CREATE TABLE nothing (id int PRIMARY KEY)")
    page = show(save(db, finish(db, create_split(db, "DELETE FROM nothing", over="nothing"))))
    assert page.texts("#facts > div")[:2] == ["Over public.nothing by id", "Runs none"]
    assert page.text("#runs") == "Runs There are no runs: the table was empty."
    assert page.texts("#graphs, .progress") == [] and not pretends_times(page)

    id = create_split(db, "SELECT :date", allow="{empty}", on_success="SELECT 1")
    page = show(save(db, finish(db, id)))
    assert page.hover(page.one(".cell")).startswith("on_success success")
