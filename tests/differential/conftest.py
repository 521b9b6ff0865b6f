"""Chromium as the oracle: each test gives the same generated inputs to it and to fetchman2."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from fetchman2.downloader.browser import PROGRAMS


def pytest_collection_modifyitems(items):
    for item in items:
        if "chromium" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module")
def chromium():
    """Playwright's Browser, which can reach only loopback.

    It lasts for one module, since Playwright keeps an asyncio loop running in this thread.
    """
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    assert program, "These tests need Chromium on PATH."
    rules = "MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.*, EXCLUDE localhost"
    with sync_playwright() as playwright:
        flags = ["--no-proxy-server", f"--host-resolver-rules={rules}"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    """A Playwright Page with its own cookies."""
    with chromium.new_context() as context:
        yield context.new_page()
