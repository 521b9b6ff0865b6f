import re

import pytest
from playwright.sync_api import sync_playwright
from support.services import program, wait_until

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def dashboard(launch):
    """Starts the command, and gives the address that it prints."""

    def start(*options):
        process = launch("dashboard", "--port", 0, *options)
        printed = wait_until(
            lambda: re.search(r"(?m)^(http\S+)\n", process.log()) or process.poll() is not None
        )
        assert printed is not True, process.log()
        return printed[1]

    return start


@pytest.fixture
def page():
    """A tab in Chromium. `page.errors` collects what its scripts threw."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET_CHROMIUM
        )
        tab = browser.new_context().new_page()
        tab.set_default_timeout(60_000)
        tab.errors = []
        tab.on("pageerror", lambda error: tab.errors.append(error))
        yield tab
        browser.close()
