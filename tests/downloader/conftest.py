"""Runs a test with each downloader.

grequests patches the process, so its turn comes in a second pytest that test_processes.py starts.
"""

import os

import pytest

CHOSEN = os.environ.get("CONTRACT_DOWNLOADER")


def choices(*names):
    return [
        pytest.param(name, id=f"by_{name}", marks=[] if name == "curl" else pytest.mark.slow)
        for name in ([CHOSEN] if CHOSEN else names)
    ]


@pytest.fixture(params=choices("curl", "impersonate", "browser"))
def downloader(request, monkeypatch, own_folder):
    monkeypatch.setenv("FETCHMAN2_DOWNLOADER", request.param)
    return request.param


@pytest.fixture(params=choices("curl", "impersonate"))
def http_downloader(request, monkeypatch, own_folder):
    """Those that speak HTTP themselves. The browser gets its answers from one of them."""
    monkeypatch.setenv("FETCHMAN2_DOWNLOADER", request.param)
    return request.param
