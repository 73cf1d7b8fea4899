"""A browser, and a fixture that opens a saved report in it and then asks what it complained of."""

import json

import pytest
from report_page import ReportPage

from tools.browser import DESKTOP, open_file, prefer_theme, set_screen, start_browser


@pytest.fixture(scope="session")
def browser():
    with start_browser() as started:
        # Whatever the start page asks for is not ours.
        started.get("about:blank")
        yield started


@pytest.fixture
def save(tmp_path):
    """save(db, id) stores a backfill's page as the manual says to, and returns the file."""

    def save_page(db, id):
        file = tmp_path / f"report-{len(list(tmp_path.iterdir()))}.html"
        db.psql(f"SELECT backfill_report_html({id})", "-At", "-o", file)
        return file

    return save_page


def requests_made(browser):
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    return {event["params"]["request"]["url"].partition("?")[0] for event in events
            if event["method"] == "Network.requestWillBeSent"}


@pytest.fixture
def show(browser):
    """show(file) opens a page. Its test fails on any console message, or any other request."""
    opened = set()

    def show_page(file, fragment="", screen=DESKTOP, theme="light"):
        set_screen(browser, screen)
        prefer_theme(browser, theme)
        open_file(browser, file, fragment)
        opened.add(file.as_uri())
        return ReportPage(browser)

    requests_made(browser)
    yield show_page
    assert browser.get_log("browser") == []
    assert requests_made(browser) == opened
