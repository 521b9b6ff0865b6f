"""Every extra connects to its real server, with each dependency at its lowest allowed version."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest
from support.crawling import write_spider
from support.databases import query
from support.outputs import read
from support.pdfs import pdf
from support.services import python_environment
from support.sitemaps import typed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "all"}
DATABASES = ["mysql", "postgres", "mongo"]
DOWNLOADERS = ["browser", "impersonate"]


@pytest.fixture(scope="module")
def oldest():
    """Runs `fetchman2 ...` in an environment of the lowest versions."""
    needs = PROJECT["dependencies"] + [need for needs in EXTRAS.values() for need in needs]
    python = python_environment("floors", ["--resolution=lowest-direct", *needs]) / "python"

    def run(*arguments):
        command = [python, "-m", "fetchman2", *arguments]
        variables = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture
def crawl_to(oldest, site):
    def run(target, *options):
        oldest("run", write_spider(), "-a", f"url={site.tree(2)}", "-o", target, *options)
        return sorted(item["n"] for item in read(target))

    return run


def test_no_extra_is_left_out():
    assert set(EXTRAS) == {*DATABASES, *DOWNLOADERS, "aws", "parquet", "pdf", "scrapy"}


@pytest.mark.parametrize("extra", DATABASES)
def test_databases(crawl_to, request, extra):
    server = request.getfixturevalue(extra)
    if extra == "mysql":  # Only a login that the server has not cached needs RSA.
        query(server.admin_url, "FLUSH PRIVILEGES")
    assert crawl_to(server.new_database()) == [0, 1]


@pytest.mark.parametrize("extra", DOWNLOADERS)
def test_downloaders(crawl_to, extra):
    assert crawl_to("items.jsonl", "-s", f"downloader={extra}") == [0, 1]


def test_parquet_on_s3(crawl_to, s3):
    assert crawl_to(f"s3://{s3.new_bucket()}/items.parquet") == [0, 1]


def test_a_job_on_rq_and_redis(oldest, site, redis_url):
    arguments = "-a", f"url={site.tree(2)}", "-o", "items.jsonl", "--redis", redis_url
    oldest("submit", write_spider(), *arguments)
    oldest("worker", "--burst", "--redis", redis_url)
    assert sorted(item["n"] for item in read("items.jsonl")) == [0, 1]


def test_scrapy(oldest, site):
    source = f"""
        import scrapy

        class One(scrapy.Spider):
            name, start_urls = "one", ["{site.tree(1)}"]

            def parse(self, response):
                yield {{"n": response.css("h1::text").get()}}
    """
    oldest("run", write_spider(source), "-o", "items.jsonl")
    assert [item["n"] for item in read("items.jsonl")] == ["0"]


def test_pdf(oldest, site):
    site.pages["/"] = typed(pdf(["The wall"]), "application/pdf")
    oldest("harvest", site.url, "-o", "pages.jsonl")
    assert [row["content"] for row in read("pages.jsonl")] == ["The wall"]
