"""Finding one's way in the HTML report: Back, reloading, the pager and going to a date."""

import pytest
from report_scenes import create
from selenium.webdriver import Keys

from tools.browser import DESKTOP, PHONE
from tools.client import wait_until

on_both_screens = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


@on_both_screens
def test_back_returns_from_a_run_to_the_timeline(show, year, screen):
    page = show(year, screen=screen)
    page.browser.execute_script("scrollTo(0, arguments[0] - 100)", page.box("#timeline")["y"])
    before = page.box("#timeline")
    page.click_in_place("#timeline .cell:nth-child(200)")
    assert (page.open_run, page.shows("#timeline")) == (200, False)

    page.browser.back()
    wait_until(lambda: page.box("#timeline") == before, what="the timeline")
    assert (page.focused, page.texts(".run.open"), page.run_ids[0]) == ("timeline", [], 1)
    page.browser.forward()
    wait_until(lambda: page.shows(".run.open"), what="the run")
    assert page.open_run == 200


@on_both_screens
def test_a_reload_keeps_the_open_run_the_filter_and_the_page(show, year, screen):
    page = show(year, screen=screen)
    page.click("#failures a")
    page.click("#toggle-205")
    page.browser.refresh()
    wait_until(lambda: page.shows(".run.open"), what="the run")
    assert (page.open_run, page.address) == (205, "#run-205&page=7")

    page.click("#filter-success")
    page.click("#page-next")
    page.browser.refresh()
    assert (page.address, page.run_ids[13:15]) == ("#status=success&page=2", [44, 46])
    page.click("#toggle-46")
    link = page.address
    page.browser.back()
    page.browser.back()
    assert (page.address, page.run_ids[0]) == ("#status=success", 1)

    page = show(year, link, screen=screen)
    assert (page.open_run, page.text("#shown")) == (46, "31 to 60 of 362")


def test_a_row_stays_under_the_pointer_when_the_one_above_it_closes(show, year):
    page = show(year, "#run-2")
    before = page.box("#toggle-4")["y"]
    page.click_in_place("#toggle-4")
    assert page.open_run == 4
    assert page.box("#toggle-4")["y"] == pytest.approx(before, abs=1)


def test_an_address_that_makes_no_sense_still_gives_a_table(show, year):
    page = show(year)
    for address, first in [("#page=99", 361), ("#page=-1&status=<b>", 1), ("#page=x&%", 1),
                           ("#run-45&status=success&page=9", 31), ("#status=queued", 1)]:
        page.visit(address)
        assert (page.run_ids[0], page.text("#filters [aria-pressed=true]")) == (first, "all365")
    page.visit("#run-999")
    assert page.shows("#run-notice")
    assert page.text("#run-notice").startswith("Run 999 is not in this backfill")


def test_skipping_to_the_runs_leaves_the_address_alone(show, year):
    page = show(year, "#status=failed")
    page.one(".skip").send_keys(Keys.ENTER)
    assert (page.focused, page.address, page.run_ids) == ("runs", "#status=failed", [45, 200, 201])


@on_both_screens
def test_next_stays_put_and_the_first_row_shows(show, year, screen):
    page = show(year, "#page=9", screen=screen)
    for scroll, firsts in [("scrollBy(0, -100)", [271]),
                           ("scrollTo(0, document.body.scrollHeight)", [301, 331, 361])]:
        page.browser.execute_script(scroll)
        before = page.box("#page-next")
        for first in firsts:
            page.click_in_place("#page-next")
            assert page.run_ids[0] == first and page.shows(f"#toggle-{first}")
            assert page.box("#page-next") == pytest.approx(before, abs=1)
    assert not page.scrolls_sideways


def test_a_date_leads_to_its_run_among_a_year_of_hours(db, save, show):
    id = create(db, "2024-01-01", "2024-12-31", "SELECT :interval_start", step="1 hour",
                timezone="America/New_York", paused=True)
    page = show(save(db, id), screen=PHONE)
    for typed, instant, shown in [
        ("2024-11-03 01:00", "2024-11-03 01:00-04", "2024-11-03 01:00 (UTC-4)"),
        ("2024-11-03 01:00 (UTC-5)", "2024-11-03 01:00-05", "2024-11-03 01:00 (UTC-5)"),
        ("2024-11-03T01:59:59", "2024-11-03 01:00-04", "2024-11-03 01:00 (UTC-4)"),
        ("2024-11-03 02:00", "2024-11-03 02:00-05", "2024-11-03 02:00 (UTC-5)"),
        ("2024-03-10 03:00", "2024-03-10 03:00-04", "2024-03-10 03:00 (UTC-4)"),
        ("2024-7", "2024-07-01 00:00-04", "2024-07-01 00:00"),
    ]:
        page.find(typed)
        assert page.open_run == db.value(
            "SELECT run_id FROM backfill_runs WHERE interval_start = %s", instant)
        assert page.text(".run.open .time") == shown
    assert not page.scrolls_sideways

    for typed, told in [("2024-02-30", "That is not a date. Write it as 2024-01-01 00:00."),
                        ("2023-06-01", "No run covers 2023-06-01. The next is run 1 at 2024-01-01"),
                        ("2025-01-01", "No run covers 2025-01-01. The last ends at 2025-01-01")]:
        page.find(typed)
        assert page.shows("#run-notice") and page.text("#run-notice").startswith(told)


def test_a_day_of_25_hours_does_not_take_the_next_days_midnight(db, save, show):
    id = create(db, "2024-11-02", "2024-11-04", "SELECT :date", timezone="America/New_York",
                paused=True)
    page = show(save(db, id))
    for typed, run in [("2024-11-04", 3), ("2024-11-03 23:59", 2)]:
        page.find(typed)
        assert page.open_run == run
