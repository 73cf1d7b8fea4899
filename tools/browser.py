"""Debian's Chromium, headless and cut off from the network, for looking at saved reports."""

import itertools
import os
from pathlib import Path

from selenium.webdriver import Chrome, ChromeOptions
from selenium.webdriver.chrome.service import Service

DESKTOP = (1280, 900)
PHONE = (390, 740)

_visits = itertools.count()


def start_browser() -> Chrome:
    options = ChromeOptions()
    options.arguments.extend([
        "--headless", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars",
        "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND", "--disable-lcd-text",
        # Even unseen, the toolbar and a new frame for each page take a third of the tests' time.
        "--kiosk", "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,RenderDocument",
    ])
    if os.geteuid() == 0:
        # Chromium's sandbox does not start under root.
        options.arguments.append("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # With the driver named, Selenium does not go looking for one to download.
    return Chrome(service=Service("/usr/bin/chromedriver"), options=options)


def set_screen(browser: Chrome, size: tuple[int, int], scale: float = 1) -> None:
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
        "width": size[0], "height": size[1], "deviceScaleFactor": scale, "mobile": False,
    })


def prefer_theme(browser: Chrome, theme: str) -> None:
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {
        "features": [{"name": "prefers-color-scheme", "value": theme}],
    })


def open_file(browser: Chrome, file: Path, fragment: str = "") -> None:
    # Without a new query, the same file with another fragment would not be loaded again.
    browser.get(f"{file.as_uri()}?{next(_visits)}{fragment}")
