"""What a person does with the HTML report, and what they then see."""

from selenium.webdriver import ActionChains, Keys


class ReportPage:
    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        """The text on display in each match, with its white space evened out."""
        found = self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((node) => node.checkVisibility())"
            ".map((node) => node.innerText ?? node.textContent)", selector)
        return [" ".join(text.split()) for text in found]

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def pointer_on(self, element, x=0):
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return ActionChains(self.browser, duration=0).move_to_element_with_offset(element, x, 0)

    def hover(self, element, x=0):
        """Point at an element's centre, or x pixels beside it, and return the tooltip's text."""
        self.pointer_on(element, x).perform()
        return self.text("#tooltip")

    def click(self, element, x=0):
        self.pointer_on(self.one(element) if isinstance(element, str) else element, x) \
            .click().perform()

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    @property
    def focused(self):
        return self.browser.switch_to.active_element.get_attribute("id")

    @property
    def run_ids(self):
        return [int(text) for text in self.texts(".run button")]

    @property
    def open_run(self):
        """The id of the run that is open, which has to be in view."""
        assert self.browser.execute_script(
            "const { top, bottom } = arguments[0].getBoundingClientRect();"
            "return top >= 0 && bottom <= innerHeight", self.one(".run.open"))
        return int(self.text(".run.open button"))

    def offered(self, within):
        """The SQL that a part of the page offers, by its label, exactly as it would be copied."""
        return dict(self.browser.execute_script(
            "return [...document.querySelectorAll(`${arguments[0]} .sql`)].map((block) =>"
            " [block.querySelector('span')?.textContent, block.querySelector('code').textContent])",
            within))

    def action(self, label):
        """The SQL that the open run offers under a label."""
        return self.offered(".actions")[label]

    def box(self, selector):
        """Where the first match is in the window."""
        return self.browser.execute_script(
            "return arguments[0].getBoundingClientRect().toJSON()", self.one(selector))

    def shows(self, selector):
        """Whether the middle of the first match is in the window, with nothing over it."""
        return self.browser.execute_script(
            "const { x, y, width, height } = arguments[0].getBoundingClientRect();"
            "const top = document.elementFromPoint(x + width / 2, y + height / 2);"
            "return arguments[0].contains(top)", self.one(selector))

    def click_in_place(self, selector):
        """Click without scrolling first."""
        assert self.shows(selector)
        box = self.box(selector)
        actions = ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(
            int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2)).click()
        actions.perform()

    def find(self, text):
        self.one("#find").clear()
        self.one("#find").send_keys(text, Keys.ENTER)

    def visit(self, fragment):
        """Type another fragment in the address."""
        self.browser.get(self.browser.current_url.partition("#")[0] + fragment)

    @property
    def address(self):
        return self.browser.execute_script("return location.hash")

    @property
    def scrolls_sideways(self):
        return self.browser.execute_script(
            "return document.documentElement.scrollWidth > innerWidth")
