"""What a person does with the HTML report, and what they then see."""

from selenium.webdriver import ActionChains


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

    def action(self, label):
        """The SQL that the open run offers under a label."""
        actions = zip(self.texts(".actions span"), self.texts(".actions code"))
        return dict(actions)[label]

    @property
    def scrolls_sideways(self):
        return self.browser.execute_script(
            "return document.documentElement.scrollWidth > innerWidth")
