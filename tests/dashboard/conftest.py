import re

import pytest
from playwright.sync_api import expect, sync_playwright
from support.services import QUIET_CHROMIUM, program, wait_until

expect.set_options(timeout=60_000)


@pytest.fixture
def dashboard(launch):
    """Starts the command, and gives the address that it prints. `.process` is the latest."""

    def start(*options):
        start.process = process = launch("dashboard", "--port", 0, *options)
        printed = wait_until(
            lambda: re.search(r"(?m)^(http\S+)\n", process.log()) or process.poll() is not None
        )
        assert printed is not True, process.log()
        return printed[1]

    return start


@pytest.fixture(scope="module")
def window():
    """Opening one costs more than most tests. Each dashboard has its own port, and so storage."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET_CHROMIUM
        )
        context = browser.new_context()
        context.set_default_timeout(60_000)
        context.clock.install()  # It runs as usual, but a test can move it on.
        context.new_page()  # The window would close with its last tab.
        yield context
        browser.close()


@pytest.fixture
def page(window):
    """A tab in Chromium, whose scripts must throw nothing. `page.tile(name)` finds a total."""
    with window.new_page() as tab:
        errors = []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.tile = lambda name: tab.locator(f"#tiles dt:text-is('{name}') + dd")
        yield tab
    assert not errors
