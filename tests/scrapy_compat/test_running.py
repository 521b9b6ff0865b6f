"""What a Scrapy project gains: resuming, a fleet, recordings, and our safe defaults."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.crawling import fetchman2, write_spider
from support.site import Reply, links, redirect

pytestmark = pytest.mark.slow


def items(file="items.jsonl"):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def numbers(file="items.jsonl"):
    return sorted(item["n"] for item in items(file))


def test_killed_on_two_workers_it_ends_with_each_item_once(project, site, launch):
    site.tree(29, fan_out=28)
    site.pages |= {
        f"/{n}": Reply(f"<h1>{n}</h1>" + links(f"/{n + 20}"), delay=0.05) for n in range(9, 300)
    }
    site.pages |= {f"/{n}": f"<h1>{n}</h1>" for n in range(300, 320)}
    arguments = "run", "tree", "--workers", 2, "-o", "items.jsonl"
    first = launch(*arguments)
    while len(site.paths) < 100:
        assert first.poll() is None, first.log()
        time.sleep(0.01)
    workers = subprocess.check_output(["pgrep", "-P", str(first.pid)]).split()
    for pid in first.pid, *workers:
        os.kill(int(pid), signal.SIGKILL)
    first.wait()
    assert len(workers) == 2
    assert len(site.paths) < 300

    fetchman2(*arguments)

    assert numbers() == [n for n in range(1, 320) if n != 7]


def test_list_submit_record_and_replay(project, site, redis_url):
    site.tree(6)
    listed = [json.loads(line) for line in fetchman2("list", "--json").stdout.splitlines()]
    assert [row["spider_id"] for row in listed] == [
        "closing",
        "csv",
        "shop",
        "sitemap",
        "tree",
        "xml",
    ]

    fetchman2("submit", "tree", "-o", "items.jsonl", "--record", "warc", "--redis", redis_url)
    fetchman2("worker", "--burst", "--redis", redis_url)
    site.hits.clear()
    fetchman2("run", "shop/spiders/kinds.py:Tree", "-o", "again.jsonl", "--replay", "warc")

    assert numbers() == numbers("again.jsonl") == [1, 2, 3, 4, 5]
    assert not site.hits


def test_a_script_keeps_its_settings_and_our_safe_defaults(site, make_site, secure):
    same_host, unnamed = make_site(), make_site("127.0.0.2")
    site.pages["/"] = links("/away", unnamed.url, secure.url + "page.html")
    site.pages["/away"] = redirect(same_host.url)
    same_host.pages["/"] = ""
    source = f"""
        import scrapy
        from scrapy.crawler import CrawlerProcess

        class Links(scrapy.Spider):
            name, start_urls = "links", ["{site.url}"]

            def parse(self, response):
                yield {{"url": response.url, "word": self.word}}
                yield from response.follow_all(css="a", headers={{"X-Token": "own"}})

        headers = {{"X-Api-Key": "k", "X-Plain": "p"}}
        process = CrawlerProcess({{"DEFAULT_REQUEST_HEADERS": headers}})
        process.crawl(Links, word="hello")
        process.start()
    """
    fetchman2("run", write_spider(source), "-o", "items.jsonl", "-s", "user_agent=ours", expect=1)

    assert items() == [{"url": url, "word": "hello"} for url in (site.url, same_host.url)]
    names = "X-Api-Key", "X-Token", "X-Plain", "User-Agent"
    assert [site.hits_of("/away")[0].headers[name] for name in names] == ["k", "own", "p", "ours"]
    assert [same_host.hits[0].headers[name] for name in names] == [None, None, "p", "ours"]
    assert not unnamed.hits
    assert "certificate" in fetchman2("failed", "links", expect=None).stdout


def test_an_outage_loses_no_page_and_no_middleware_sees_a_probe(site):
    ends = []

    def answer(hit):
        if len(site.hits) >= 10 and not ends:
            ends.append(time.monotonic() + 1)
        is_down = ends and (time.monotonic() < ends[0] or len(site.hits) < 25)
        return Reply("", 403 if not hit.headers["X-Serial"] else 503 if is_down else 200)

    site.default = answer
    source = f"""
        import itertools, scrapy

        class Numbering:
            serials = itertools.count()

            def process_request(self, request):
                request.headers["X-Serial"] = next(self.serials)

        class Pages(scrapy.Spider):
            name, start_urls = "pages", [f"{site.url}{{n}}" for n in range(40)]
            custom_settings = {{"DOWNLOADER_MIDDLEWARES": {{Numbering: 1}}, "RETRY_ENABLED": False}}

            def parse(self, response):
                yield {{"n": int(response.url.rpartition("/")[2])}}
    """
    fetchman2("run", write_spider(source), "-o", "items.jsonl", "--stats", "stats.json")

    stats = json.loads(Path("stats.json").read_text())
    assert numbers() == list(range(40))
    assert stats["probes"] > 0
    assert len({hit.headers["X-Serial"] for hit in site.hits}) == stats["downloader/request_count"]
    assert stats["downloader/request_count"] < len(site.hits)


def test_retry_and_incremental_runs_with_a_pipeline_that_blocks(site):
    def page(hit):
        return (
            Reply("", 304) if hit.headers["If-None-Match"] else Reply("", headers={"ETag": '"1"'})
        )

    site.default = page
    site.pages |= {"/3": redirect("/moved"), "/moved": Reply("", 404)}
    source = f"""
        import time, scrapy

        class OneConnection:
            is_busy = False

            def process_item(self, item):
                assert not self.is_busy
                self.is_busy = True
                time.sleep(0.05)
                self.is_busy = False
                return item

        class Pages(scrapy.Spider):
            name = "pages"
            custom_settings = {{"ITEM_PIPELINES": {{OneConnection: 1}}}}

            async def start(self):
                for n in range(4):
                    yield scrapy.Request(f"{site.url}{{n}}", cb_kwargs={{"n": n}})

            def parse(self, response, n):
                yield {{"n": n}}
    """
    arguments = "run", write_spider(source), "-o", "items.jsonl", "--incremental"
    fetchman2(*arguments, expect=1)
    assert numbers() == [0, 1, 2]
    assert site.url + "3" in fetchman2("failed", "pages", expect=None).stdout

    del site.pages["/moved"]
    fetchman2("retry", "pages")
    fetchman2(*arguments)
    assert numbers() == [0, 1, 2, 3]

    site.pages["/1"] = "changed"
    fetchman2(*arguments)
    assert numbers() == [1]


def test_a_page_that_outlasts_its_own_timeout_is_not_taken_for_a_sick_host(site):
    site.pages |= {"/": "<h1>home</h1>", "/slow": Reply("late", delay=1)}
    source = f"""
        import scrapy

        class Hasty(scrapy.Spider):
            name = "hasty"
            start_urls = [{site.url!r}]
            custom_settings = {{"RETRY_ENABLED": False}}

            def parse(self, response):
                yield response.follow("/slow", errback=self.lost, meta={{"download_timeout": 0.2}})

            def lost(self, failure):
                yield {{"error": failure.type.__name__}}
    """

    done = fetchman2("run", write_spider(source), "-o", "items.jsonl", expect=1)

    assert items() == [{"error": "DownloadTimeoutError"}]
    assert "sick" not in done.stderr
