import shutil
from pathlib import Path

import pytest


@pytest.fixture
def project(tmp_path, site, monkeypatch):
    """The test's folder becomes a Scrapy project, whose spiders crawl `site`."""
    shutil.copytree(Path(__file__).with_name("project"), tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("SITE", site.origin)
    return tmp_path
