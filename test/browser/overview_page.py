"""What a person does with the overview, and what they then see."""

from report_page import ReportPage
from selenium.webdriver import ActionChains, Keys

# The middle of each cell on display, by row.
CELLS = """
const picture = document.querySelector(".picture");
const rows = document.querySelectorAll(".names button").length;
const count = [...picture.querySelectorAll(".cells > :first-child")]
  .reduce((n, path) => n + path.getAttribute("d").split("M").length - 1, 0) / rows;
picture.scrollIntoView({ block: "center" });
const { x, y, width, height } = picture.getBoundingClientRect();
const cells = Array.from({ length: rows }, (_, row) => Array.from({ length: count }, (_, column) =>
  [x + (column + 0.5) * width / count, y + (row + 0.5) * height / rows].map(Math.round)));
"""

LETTERS = {"covered": "#", "failed": "X", "stale": "~", "missing": ".", "pending": ">",
           "skipped": "-", "early": " "}


class OverviewPage(ReportPage):
    @property
    def grid(self):
        """The cells as they are drawn, a line for each asset."""
        states = self.browser.execute_script(CELLS + """return cells.map((row) => row.map(
            (at) => document.elementFromPoint(...at).closest(".cells").classList[1]))""")
        return ["".join(LETTERS[state] for state in row) for row in states]

    def _pointer_at(self, *cells):
        """Yields the mouse once it has moved to each cell, a row and a column."""
        places = self.browser.execute_script(CELLS + "return cells")
        actions = ActionChains(self.browser, duration=0)
        for row, column in cells:
            yield actions.w3c_actions.pointer_action.move_to_location(*places[row][column])
        actions.perform()

    def point_at(self, cell):
        list(self._pointer_at(cell))
        return self.text("#tooltip")

    def select(self, first, last=None):
        """Click a cell, or drag from it to another."""
        moves = self._pointer_at(first, last or first)
        next(moves).pointer_down()
        for mouse in moves:
            mouse.pointer_up()

    def tap(self, cell):
        x, y = self.browser.execute_script(CELLS + "return cells")[cell[0]][cell[1]]
        for kind, points in ("touchStart", [{"x": x, "y": y}]), ("touchEnd", []):
            self.browser.execute_cdp_cmd(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def press_with_shift(self, *keys):
        ActionChains(self.browser, duration=0).key_down(Keys.SHIFT).send_keys(*keys) \
            .key_up(Keys.SHIFT).perform()

    def tab_to(self, id):
        for _ in range(30):
            self.press(Keys.TAB)
            if self.focused == id:
                return
        raise AssertionError(f"Tab does not reach {id}")

    @property
    def selected(self):
        return self.text(".selected b")

    @property
    def mends(self):
        return self.offered("#mends")

    @property
    def pipelines(self):
        return self.texts("#pipelines .lead")
