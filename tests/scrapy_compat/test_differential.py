"""Scrapy as the oracle: one project crawls one site under both, and the items must be equal."""

import gzip
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.crawling import fetchman2
from support.site import Reply, redirect
from support.sitemaps import index, typed, urlset

pytestmark = pytest.mark.slow
FORM = '<form action="/echo?login" method="post"><input type="hidden" name="t" value="1"></form>'
ECHOED = ["User-Agent", "Accept", "Referer", "Cookie", "Content-Type", "Authorization", "X-Project",
          "X-Own", "X-Signed"]  # fmt: skip


def echo(hit):
    headers = {name: hit.headers.get(name) for name in ECHOED}
    return typed(json.dumps([hit.method, hit.path, headers, hit.body.hex()]), "application/json")


@pytest.fixture
def shop(project, site, monkeypatch):
    pages = {
        "/page": "<h1>Page</h1>" + FORM,
        "/private": "<h1>Private</h1>",
        "/echo": echo,
        "/login": lambda hit: redirect(f"/echo?in{hit.path[7:]}", Set_Cookie="s=1; Path=/"),
        "/moved": lambda hit: redirect(f"/echo?moved{hit.path[7:]}"),
        "/refresh": '<meta http-equiv="refresh" content="5; url=/page?refreshed">',
        "/loop": redirect("/loop"),
        "/gone": Reply("gone", 410),
        "/broken": Reply("broken", 500),
        "/teapot": Reply("tea", 418),
        "/slow": Reply("late", delay=3),
        "/zipped": Reply(gzip.compress(b"<h1>zipped</h1>"), headers={"Content-Encoding": "gzip"}),
        "/latin": typed("<h1>é</h1>".encode("latin-1"), "text/html; charset=iso-8859-1"),
    }

    def answer(hit):
        page = pages.get(hit.path.removeprefix(site.origin).partition("?")[0], Reply("no", 404))
        return page(hit) if callable(page) else page

    site.default = answer
    site.tree(40)
    robots = f"User-agent: *\nDisallow: /private\nSitemap: {site.url}index.xml"
    site.pages |= {
        "/flaky": [Reply("", 502), "<h1>at last</h1>"],
        "/robots.txt": typed(robots, "text/plain"),
        "/index.xml": typed(index(site.url + "map.xml.gz"), "text/xml"),
        "/map.xml.gz": typed(
            gzip.compress(urlset(*(f"{site.url}{n}" for n in range(4))).encode()),
            "application/gzip",
        ),
        "/feed.xml": typed(
            "<rss><item><title>a</title></item><item><title>é</title></item></rss>", "text/xml"
        ),
        "/feed.csv": typed('name,price\n"a, b",1\nc,2\n', "text/csv"),
    }
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CLOSED", f"http://127.0.0.1:{never_listening.getsockname()[1]}")
        yield site


def taken(name):
    """The lines of a file, which then makes way for the other crawler's."""
    if not Path(name).exists():
        return []
    lines = sorted(
        json.dumps(json.loads(line), sort_keys=True) for line in Path(name).read_text().splitlines()
    )
    Path(name).unlink()
    return lines


def under_scrapy(site, *arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    site.hits.clear()


def test_requests_responses_middlewares_pipelines_and_signals(shop):
    under_scrapy(shop, "-m", "scrapy", "crawl", "shop", "-a", "word=hello", "-o", "items.jsonl")
    items, closed = taken("items.jsonl"), taken("closed.json")

    # Scrapy exits with 0 although a callback raised and a page stayed broken.
    done = fetchman2("run", "shop", "-a", "word=hello", "-o", "items.jsonl", expect=1)

    ours = taken("items.jsonl")
    assert ours == items, "\n".join(sorted(set(ours) ^ set(items)))
    assert len(items) > 50
    assert taken("closed.json") == closed != []
    assert "A word from shop" in done.stderr
    failed = fetchman2("failed", "shop", expect=None).stdout
    assert all(part in failed for part in ("/absent", "/broken", "/page?raising", "/slow"))
    assert not any(part in failed for part in ("/flaky", "/gone", "/absent?2", "/teapot"))


def test_each_kind_of_spider_and_feeds_and_closing(shop):
    counts = {"tree": 34, "sitemap": 2, "xml": 2, "csv": 2, "closing": 3}
    script = f"""if True:
        from scrapy.crawler import CrawlerProcess
        from scrapy.utils.project import get_project_settings

        settings = get_project_settings()
        settings["FEEDS"] = {{"%(name)s.jsonl": {{"format": "jsonlines"}}}}
        process = CrawlerProcess(settings)
        for name in {list(counts)}:
            process.crawl(name)
        process.start()
    """
    under_scrapy(shop, "-c", script)
    files = ["csv.jl" if name == "csv" else f"{name}.jsonl" for name in counts] + ["closed.json"]
    expected = {file: taken(file) for file in files}

    fetchman2("run", *counts, "-o", "{spider}.jsonl")

    assert {file: taken(file) for file in files} == expected
    assert [len(lines) for lines in expected.values()] == [*counts.values(), 1]
