"""Going through the overview by mouse, by keyboard and on a phone."""

import pytest
from cluster.pipeline_support import call, define, run
from overview_page import OverviewPage
from overview_scenes import SALES, cover, sales, save_overview
from selenium.webdriver import Keys

from tools.browser import PHONE
from tools.client import wait_until

IDLE = [f"idle_{n:02}" for n in range(20)]


@pytest.fixture(scope="module")
def file(server, tmp_path_factory):
    db = server.create_database()
    sales(db)
    define(db, "year", {"report": {"depends_on_uri": ["shop://totals"]}})
    cover(db, "year", "2023-01-01", "2024-01-01")
    cover(db, "year", "2023-02-14", "2023-02-15", "failed")
    define(db, "wide", {f"a{n}": {"depends_on": [f"a{n // 3}"] if n else None} for n in range(40)})
    for name in IDLE:
        define(db, name, {})
    run(db, "SELECT 1 / (:day - 1)", "2024-01-01", "2024-01-02", name="Halves")
    saved = save_overview(db, tmp_path_factory.mktemp("overview") / "overview.html")
    db.drop()
    return saved


@pytest.fixture
def visit(show, file):
    return lambda fragment="", **options: show(file, fragment, kind=OverviewPage, **options)


def back(page):
    before = page.address
    page.browser.back()
    wait_until(lambda: page.address != before)


def test_what_needs_attention_comes_first(visit):
    page = visit()
    assert page.texts("#title a") == ["2 pipelines need attention", "2 backfills need attention"]
    assert page.pipelines == ["sales", "year", *IDLE[:18]]
    cells = page.texts("#pipelines .item:first-child td")
    assert (cells[1], cells[3], *cells[5:]) == ("failing", "2025-03-12", "3", "1")
    assert page.texts("#backfills .lead") \
        == ["6 · Halves", "5 · sales", "3 · sales", "1 · sales", "4 · sales", "2 · sales"]


def test_a_backfill_that_cannot_start_goes_before_the_pipelines(make_server, show, tmp_path):
    db = make_server(**{"backfill.max_workers": 0}).create_database()
    define(db, "well", {})
    call(db, "create", "SELECT :date", "2024-01-01", "2024-01-01")
    db.wait_until("SELECT waiting_code = 'workers_off' FROM backfill_status")

    page = show(save_overview(db, tmp_path / "overview.html"))

    assert page.texts("#title a") == ["1 backfill needs attention"]
    assert page.texts("h2") == ["Latest backfills", "Pipelines"]
    assert "max_workers" in page.text(".waiting")


def test_the_mouse_opens_selects_and_follows_links_and_back_retraces_it(visit):
    page = visit()
    page.click("#pipelines-0")
    assert page.grid == SALES
    assert page.texts(".failure p") == [
        "P0001 merge is broken", "Most recently for 2025-03-08, in backfill 3"]
    assert page.point_at((0, 3)) == "Tue 2025-03-04 stage stale"
    page.select((2, 7), (1, 5))
    chosen = "2 assets · 2025-03-06 to 2025-03-08"
    assert page.text(".selected") == f"{chosen} 2 failed 2 missing 2 covered Clear"
    page.browser.refresh()
    assert page.selected == chosen

    page.click(".node[data-row='2']")
    assert page.selected == "rollup · 2025-03-01 to 2025-03-12"
    assert "Depends on merge. Its URI is shop://totals." in page.text("#mends")
    page.click("a.node")
    assert page.texts("#pipelines .open .lead") == ["year"]
    assert page.texts(".node") == ["report", "shop://totals"]

    back(page)
    back(page)
    assert page.selected == chosen
    page.click("#clear")
    assert page.selected == "All assets · 2025-03-01 to 2025-03-12"
    page.click(".failure a")
    assert page.texts(".open .lead") == ["3 · sales"] and page.shows(".open .lead")


def test_dependencies_run_from_left_to_right_and_no_node_hides_another(visit):
    page = visit("#pipeline=wide&asset=a4")
    assert page.texts(".node") == [f"a{n}" for n in (0, 1, 4, 12, 13, 14, 36, 37, 38, 39)]
    page.click(".node[data-row='39']")
    assert page.texts(".node") == ["a0", "a1", "a4", "a13", "a39"]
    assert page.text(".tall").startswith("Scroll for all 40 assets, of which 40 need mending.")
    page.click("#next")
    assert page.selected.startswith("a0 ")
    page.click("#whole-graph")
    boxes = page.browser.execute_script(
        "return [...document.querySelectorAll('.node')].map((n) => n.getBoundingClientRect())")
    assert len(boxes) == 40
    assert all(boxes[n // 3]["right"] < boxes[n]["left"] for n in range(1, 40))
    assert not any(a["left"] == b["left"] and abs(a["top"] - b["top"]) < a["height"]
                   for n, a in enumerate(boxes) for b in boxes[:n])
    assert page.one(".edges path").get_attribute("d").count("M") == 39


def test_filters_the_search_and_pages_are_in_the_address(visit):
    page = visit()
    page.click("#pipelines-next")
    page.click("#backfills-paused")
    page.browser.refresh()
    assert page.pipelines == [*IDLE[18:], "wide"]
    assert page.texts("#backfills .lead") == ["5 · sales"]
    page.click("#pipelines-failing")
    assert page.pipelines == ["sales", "year"]
    page.one("#find").send_keys("SHOP:")
    page.browser.refresh()
    assert page.pipelines == ["sales"]
    back(page)
    assert page.pipelines == ["sales", "year"] and page.one("#find").get_property("value") == ""

    page.visit("#pipeline=wide&asset=gone&from=1&end=x&page=9&by=history&backfills=-1")
    assert page.selected.startswith("All assets") and len(page.texts("#backfills .lead")) == 6


def test_the_keyboard_does_all_of_it(visit):
    page = visit()
    page.tab_to("pipelines-1")
    page.press(Keys.ENTER)
    assert page.focused == "pipelines-1"
    page.tab_to("grid")
    page.press(Keys.LEFT, Keys.LEFT)
    assert page.text("#tooltip") == "Sat 2023-12-30 report covered"
    page.press("f")
    assert page.selected == "report · Tue 2023-02-14" and page.grid[0][0] == "X"
    page.press_with_shift(Keys.LEFT, Keys.LEFT)
    page.browser.refresh()
    assert page.selected == "report · 2023-02-12 to 2023-02-14" and page.focused == "grid"
    assert page.grid[0].startswith("##X#")
    page.press(Keys.ESCAPE)
    assert page.selected == "report · 2023-01-01 to 2023-12-31"
    back(page)
    assert page.selected == "report · 2023-02-12 to 2023-02-14"

    page.visit("#pipeline=wide&asset=a37")
    page.tab_to("grid")
    page.press(Keys.END, *[Keys.DOWN] * 3)
    assert page.selected.startswith("a39 ") and page.shows(".names button:last-child")
    page.tab_to("pipelines-previous")
    page.press(Keys.SPACE)
    assert page.pipelines[0] == "sales" and page.focused == "pipelines-previous"


def test_a_held_key_changes_the_address_only_when_it_is_let_go(visit):
    page = visit("#pipeline=year")
    page.tab_to("grid")
    page.press(Keys.END)
    before = page.address
    for kind in ["keyDown"] * 5 + ["keyUp"]:
        assert page.address == before
        page.browser.execute_cdp_cmd(
            "Input.dispatchKeyEvent", {"type": kind, "key": "ArrowLeft", "autoRepeat": True})
    page.browser.refresh()
    assert page.selected == "report · Tue 2023-12-26"


def test_a_phone_shows_fewer_columns_and_never_scrolls_sideways(visit):
    page = visit(screen=PHONE, theme="dark")
    assert not page.scrolls_sideways
    page.click("#pipelines-1")
    assert 10 < len(page.grid[0]) < 20 and page.text("#earlier") == "← Earlier 1 to mend"
    latest = page.text(".steps .caption")
    page.click("#earlier")
    earlier = page.text(".steps .caption")
    page.browser.refresh()
    assert page.text(".steps .caption") == earlier < latest
    back(page)
    assert page.text(".steps .caption") == latest

    page.click("#pipelines-0")
    page.tap((1, 6))
    wait_until(lambda: page.selected == "merge · Fri 2025-03-07")
    assert list(page.mends) == ["Load failed"] and not page.scrolls_sideways
    page.visit("#pipeline=wide&backfill=6")
    assert not page.scrolls_sideways
