"""What the released version stored still opens, and the programs of its manual still run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.crawling import fetchman2, read_jsonl, write_spider
from support.site import Reply, links, redirect

pytestmark = pytest.mark.slow

SPIDER = """
import datetime, decimal, os
import fetchman2
from fetchman2 import BaseProcessor, DropDuplicates, Halt, Request

class Shop(BaseProcessor):
    settings = {"retry_delay": 0.01, "concurrency": 2}
    pipelines = [DropDuplicates("path")]
    incremental_version = 1

    def start_requests(self):
        print(fetchman2.__file__)
        yield Request(self.url, cookies={"given": "1"})

    def process(self, response):
        meta = {"day": datetime.date(2026, 1, 2), "price": decimal.Decimal("1.10"), "at": (1, 2)}
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href, self.page, meta=meta, headers={"X-Own": "yes"})
        yield Request(self.url + "search", data={"q": "x"}, callback="page", meta=meta, priority=-1)

    def page(self, response):
        path = response.url.removeprefix(self.url)
        if os.path.exists("halt") and path == "10":
            raise Halt("half way")
        yield {"path": path, "meta": repr(response.meta), "text": response.text}
        if os.path.exists("bug") and path == "3":
            raise ValueError("a bug")
"""
META = "{'day': datetime.date(2026, 1, 2), 'price': Decimal('1.10'), 'at': (1, 2)}"
PATHS = {*map(str, range(20)), "there", "search"}


def test_a_half_done_run_of_format_1_resumes_whole(released, site, both_schedulers):
    def page(hit):
        return Reply(f"{hit.headers['Cookie']} {hit.headers['X-Own']} {hit.body}")

    home = Reply(links("moved", *range(20)), headers={"Set-Cookie": "set=2"})
    site.pages |= {"/robots.txt": "", "/": home, "/moved": redirect("/there")}
    site.pages["/5"], site.default = Reply("", 500), page
    run = "run", write_spider(SPIDER), "-a", f"url={site.url}", "-o", "o.jsonl", "-o", "o.csv"
    run += "--incremental", "--record", "warc"
    Path("halt").touch()
    Path("bug").touch()
    assert str(released.folder) in released.fetchman2(*run, expect=1).stdout
    assert 0 < len(read_jsonl("o.jsonl")) < 15

    Path("halt").unlink()
    Path("bug").unlink()
    del site.pages["/5"]
    assert "a bug" in fetchman2("failed", "shop").stdout
    fetchman2("retry", "shop")
    fetchman2(*run)
    items = read_jsonl("o.jsonl")
    assert sorted(item["path"] for item in items) == sorted(PATHS)
    assert len(Path("o.csv").read_text().splitlines()) == 1 + len(PATHS)
    assert {item["meta"] for item in items} == {META}
    texts = {"given=1; set=2 yes b''", "given=1; set=2 None b'q=x'"}
    assert {item["text"] for item in items} == texts
    assert len(site.hits_of("/")) == len(site.hits_of("/0")) == 1

    assert " 0 changed, 23 unchanged" in fetchman2(*run).stderr
    site.close()
    fetchman2(*run[:4], "-o", "replayed.jsonl", "--replay", "warc")
    assert sorted(map(str, read_jsonl("replayed.jsonl"))) == sorted(map(str, items))


def test_the_released_manuals_programs_run_unchanged(released, demo_url):
    pages = [released.folder / "README.md", *released.folder.glob("docs/*.md")]
    ran = 0
    for page in pages:
        if blocks := re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.M | re.S):
            (folder := Path(page.stem)).mkdir()
            program = "\n".join(blocks).replace("http://127.0.0.1:8000/", demo_url)
            (folder / "page.py").write_text(program)
            done = subprocess.run(
                [sys.executable, "page.py"],
                cwd=folder,
                env=os.environ | {"DEMO_URL": demo_url},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0 and "Traceback" not in done.stderr, (page, done.stderr)
            ran += len(blocks)
    assert ran >= 20
