"""A browser, and a fixture that opens a saved report in it and then asks what it complained of."""

import json

import pytest
from report_page import ReportPage
from report_scenes import play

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


@pytest.fixture(scope="session")
def year(server, tmp_path_factory):
    """The page of 2023, in which run n is day n, and days 45, 200 and 201 failed."""
    db = server.create_database()
    faults = {"2023-02-14": "till is offline", "2023-07-19": "no prices", "2023-07-20": "no prices"}
    id = play(db, "2023-01-01", "2023-12-31", faults, name="Reload 2023")
    file = tmp_path_factory.mktemp("year") / "report.html"
    file.write_text(db.value("SELECT backfill_report_html(%s)", id))
    db.drop()
    return file


def requests_made(browser):
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    return {event["params"]["request"]["url"].partition("?")[0] for event in events
            if event["method"] == "Network.requestWillBeSent"}


@pytest.fixture
def show(browser):
    """show(file) opens a page. Its test fails on any console message, or any other request."""
    opened = set()

    def show_page(file, fragment="", screen=DESKTOP, theme="light", kind=ReportPage):
        set_screen(browser, screen)
        prefer_theme(browser, theme)
        open_file(browser, file, fragment)
        opened.add(file.as_uri())
        return kind(browser)

    requests_made(browser)
    yield show_page
    assert browser.get_log("browser") == []
    assert requests_made(browser) == opened
