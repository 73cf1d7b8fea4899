"""The HTML report of backfills that fit in it whole."""

import re

import pytest
from report_scenes import WORK, create, finish, play, set_faults
from selenium.webdriver import Keys

from tools.browser import PHONE
from tools.client import wait_until

NINE_DAYS = ("2025-03-08", "2025-03-16")


def test_the_header_summary_and_failures_describe_the_backfill(show, year):
    page = show(year)
    assert page.text("#title") == "Reload 2023 failed"
    assert page.texts("#facts > div")[:2] == [
        "Ranges 2023-01-01 to 2023-12-31 1 day · UTC", "Runs 365 3 failed"]
    assert page.texts(".counts li")[:3] == ["success 362 99.2%", "failed 3 0.8%", "running 0 0%"]
    assert "Inserted 5,685" in page.text("#summary")
    assert page.texts("#failures :is(p, .named li)") == [
        "P0001 no prices", "2 runs", "run 200 at 2023-07-19", "run 201 at 2023-07-20",
        "P0001 till is offline", "1 run", "run 45 at 2023-02-14"]
    assert page.texts("#failures .sql code")[1] == "SELECT backfill_retry(1, 45);"
    assert page.text("#statements code") == " ".join(WORK.split())
    assert page.texts(".notice") == []


def test_the_timeline_shows_an_interval_on_hover_and_opens_its_run_on_a_click(show, year):
    page = show(year)
    cells = page.all("#timeline .cell")
    assert len(cells) == 365
    assert page.hover(cells[99]).startswith("Mon 2023-04-10 → 2023-04-11 success run 100")
    assert page.hover(cells[199]).endswith("P0001 no prices")
    glyphs = [cell.find_element("tag name", "path").get_attribute("d") for cell in cells[198:200]]
    assert glyphs[0] != glyphs[1]

    page.click("#filter-success")
    page.click(cells[199])
    assert page.open_run == 200
    assert page.text("#shown") == "181 to 210 of 365"
    assert page.text(".attempts .remark").startswith("P0001 no prices Detail about no prices")
    assert page.texts("#tooltip") == []


def test_the_table_pages_and_filters(show, year):
    page = show(year)
    assert page.run_ids == list(range(1, 31))
    row = page.texts(".run:nth-child(17) td")
    assert row[:5] + row[7:] == ["17", "2023-01-17", "2023-01-18", "success", "1", "17"]
    for button, first, last in [("previous", 1, 30), ("next", 31, 60), ("last", 361, 365),
                                ("next", 361, 365), ("previous", 331, 360)]:
        page.click(f"#page-{button}")
        assert page.run_ids == list(range(first, last + 1))

    page.click("#filter-failed")
    assert page.run_ids == [45, 200, 201]
    page.click("#filter-success")
    page.click("#page-next")
    assert page.run_ids == [*range(31, 45), *range(46, 62)]


def test_the_keyboard_reaches_everything(show, year):
    page = show(year)
    page.press(Keys.TAB * 3)
    assert page.focused == "timeline"
    for keys, run in [(Keys.RIGHT + Keys.DOWN, 9), (Keys.END + Keys.DOWN, 365), ("ff", 200)]:
        page.press(keys)
        assert f"run {run} " in page.text("#tooltip")
    page.press(Keys.ENTER)
    assert (page.open_run, page.focused) == (200, "toggle-200")

    page.press(Keys.SPACE)
    assert page.texts(".detail") == []
    page.one("#find").send_keys(Keys.TAB * 6, Keys.ENTER, Keys.ENTER)
    assert (page.focused, page.run_ids[0]) == ("page-next", 241)


def test_links_and_addresses_open_a_run(show, year):
    page = show(year, "#run-300")
    assert page.open_run == 300
    assert page.texts(".assets td")[:2] == ["main", "success"]
    page.click("#failures a")
    assert page.open_run == 200


def test_the_theme_follows_the_system_until_it_is_switched(show, year):
    def is_dark(page):
        colour = page.one("body").value_of_css_property("background-color")
        return int(colour.removeprefix("rgba(").split(",")[0]) < 128

    assert not is_dark(show(year))
    page = show(year, theme="dark")
    assert is_dark(page)
    page.click("#theme")
    assert not is_dark(page)


def test_a_phone_gets_the_whole_timeline_without_scrolling_sideways(show, year):
    page = show(year, screen=PHONE)
    page.click(page.all("#timeline .cell")[44])
    assert page.open_run == 45
    assert not page.scrolls_sideways

    caption = page.text("#timeline-caption")
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    wait_until(lambda: page.text("#timeline-caption") != caption, what="a wider timeline")


def test_the_charts_lead_to_the_slow_day_and_the_mended_day(db, save, show):
    set_faults(db, {})
    work = "INSERT INTO loaded SELECT now() FROM generate_series(1, (:day = 12)::int * 700)"
    id = finish(db, create(db, *NINE_DAYS, work))
    slowest = db.value("SELECT run_id FROM backfill_runs ORDER BY duration DESC LIMIT 1")
    page = show(save(db, id))

    tooltip = page.hover(page.one("#rows .bars"))
    assert tooltip == "Wed 2025-03-12 → 2025-03-13 700 inserted 0 updated 0 deleted"
    page.click("#rows .bars")
    assert page.open_run == 5

    heights = [float(bar.split("v")[1].split("h")[0])
               for bar in page.one("#duration .bars").get_attribute("d").split("M")[1:]]
    assert len(heights) == 9 and heights[slowest - 1] == max(heights)
    page.one("#duration").send_keys(Keys.HOME, Keys.RIGHT * (slowest - 1), Keys.ENTER)
    assert page.open_run == slowest


@pytest.mark.parametrize("chart", ["#duration", "#rows"])
def test_f_and_enter_open_each_failure_in_a_bar_of_several_runs(show, year, chart):
    page = show(year, screen=PHONE)
    assert page.text(f"{chart}-caption").endswith("of 3 runs")
    page.one(chart).send_keys(Keys.HOME)
    for run in (45, 200, 201, 45):
        page.press("f")
        assert f"failed run {run} " in page.text("#tooltip")
        page.press(Keys.ENTER)
        assert page.open_run == run
        page.browser.back()


def test_an_unfinished_backfill_has_one_percentage_and_no_empty_chart(db, save, show):
    db.run("SELECT pg_advisory_lock(12)")
    id = create(db, "2025-03-01", "2025-04-17", "SELECT pg_advisory_xact_lock(:day)", parallelism=1)
    db.wait_until("SELECT status = 'running' FROM backfill_runs WHERE run_id = 12")
    page = show(save(db, id))
    assert re.findall(r"[\d.]+%", page.text("body")) == ["22.9%"]
    assert page.texts("#graphs h2") == ["Timeline", "Duration"]
    progress = db.value("SELECT to_char(last_progress_at, 'YYYY-MM-DD HH24:MI:SS')"
                        " FROM backfill_status")
    assert f"Last progress {progress}" in page.text("#facts")

    page = show(save(db, create(db, *NINE_DAYS, "SELECT :date", paused=True)))
    assert page.texts("#graphs h2") == ["Timeline"]
    assert "Last progress none yet" in page.text("#facts")


def test_the_time_that_a_run_waited_is_apart_from_its_duration(db, save, show):
    id = finish(db, create(db, "2025-03-01", "2025-03-03", "SELECT :date, pg_sleep(0.02)",
                           parallelism=1))
    waited = db.value("SELECT extract(epoch FROM waited) FROM backfill_asset_runs WHERE run_id = 3")
    page = show(save(db, id), "#run-3")
    assert page.texts(".runs > thead th")[5] == page.texts(".assets th")[2] == "Waited"
    shown = page.texts(".run.open td")[5]
    assert shown == page.texts(".assets td")[2]
    assert shown == (f"{int(waited * 1000)} ms" if waited < 1 else f"{int(waited * 10) / 10:g} s")


def test_a_run_of_a_pipeline_opens_to_its_assets_and_attempts(db, save, show):
    set_faults(db, {"2025-03-09": "no prices"})
    db.run("SELECT backfill_define_pipeline('shop', retries => 1, retry_delay => '1 ms')")
    for name, statement, upstream in [("stage", "SELECT :date", []), ("merge", WORK, ["stage"]),
                                      ("daily", "SELECT :date", ["merge"])]:
        db.run("SELECT backfill_define_asset('shop', %s, %s, %s::text[])",
               name, statement, upstream)
    page = show(save(db, finish(db, create(db, *NINE_DAYS, "shop"))), "#run-2")
    assert page.texts(".assets td:nth-child(-n + 2)") == [
        "stage", "success", "merge", "failed", "daily", "upstream_failed"]
    assert page.texts(".attempts .name")[1:] == ["stage #1", "merge #1", "merge #2"]
    assert page.texts(".attempts .error") == ["P0001 no prices"] * 2
    waits = page.texts(".assets td:nth-child(3)")
    assert waits[2] == "–" and page.texts(".run.open td")[5] in waits[:2]

    page = show(save(db, finish(db, create(db, "2025-03-08", "2025-03-08", "shop",
                                           reprocess="missing"))))
    assert page.text("#shown") == "There are no runs."


def test_markup_stays_text(db, save, show):
    markup = """</script><!--<script><img src=x onerror="alert(1)">&amp; '\\ @data@ 売\u2028🧾"""
    db.run('CREATE ROLE "<i>me</i>" LOGIN SUPERUSER')
    id = play(db.connect("<i>me</i>"), *NINE_DAYS, {"2025-03-09": markup}, name=markup,
              work=f"{WORK} -- {markup}")
    page = show(save(db, id), "#run-2", screen=PHONE)
    shown = " ".join(markup.split())

    assert page.text("h1") == page.text("#failures .error span") == shown
    assert page.text(".attempts .error span") == shown
    assert page.texts(".attempts dd")[0] == f"about {shown}"
    assert page.text("#statements code").endswith(shown)
    assert page.hover(page.one(".cell.failed")).endswith(shown)
    assert "by <i>me</i>" in page.text("#facts")
    assert page.browser.title.startswith("</script>")
    assert (len(page.all("img")), len(page.all("script"))) == (0, 2)
    assert not page.scrolls_sideways


def test_times_are_the_backfills_own_through_a_repeated_hour(db, save, show):
    id = create(db, "2024-10-27 01:00", "2024-10-27 07:00", "SELECT :interval_start",
                step="1 hour", timezone="Europe/Berlin", paused=True)
    starts = show(save(db, id)).texts(".run td:nth-child(2)")
    assert [start.removeprefix("2024-10-27 ") for start in starts] == [
        "01:00 (UTC+2)", "02:00 (UTC+2)", "02:00 (UTC+1)", "03:00 (UTC+1)", "04:00", "05:00",
        "06:00"]
