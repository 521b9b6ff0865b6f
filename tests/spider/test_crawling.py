"""A run from its seeds to its end, over a real socket on both schedulers."""

import threading

import pytest
from support.crawling import Follow, crawl, read_jsonl
from support.site import Reply, links, redirect

from fetchman2 import (
    Request,
    SpiderCore,
    UsageError,
)

pytestmark = pytest.mark.usefixtures("both_schedulers")


def test_every_page_is_fetched_once_and_every_request_is_accounted_for(site):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    site.pages["/"] = links(
        "/a", "/a#part", "a", "/old", "/gone", "/secret", "mailto:x@y.example", "http://[x",
        "http://elsewhere.invalid/",
    )  # fmt: skip
    site.pages["/a"] = site.pages["/new"] = links("/")
    site.pages["/old"] = redirect("/new")

    result = crawl(Follow(start_requests=[site.url], allowed_domains=[site.host]))

    assert sorted(item["path"] for item in result.collected) == ["/", "/a", "/new"]
    assert sorted(site.paths) == ["/", "/a", "/gone", "/new", "/old"]
    assert len(site.hits_of("/robots.txt")) == 1
    assert result.outcomes() == {
        "done": 3, "redirected": 1, "duplicate": 4, "out_of_scope": 1, "robots": 1,
        "bad_link": 2, "failed": 1,
    }  # fmt: skip
    assert result.exit_code == 0


def test_higher_priority_goes_first_and_then_the_older(site):
    site.default = "page"
    order = [("a", 0), ("b", 5), ("c", -1), ("d", 5), ("e", 0)]
    crawl([Request(site.url + name, priority=priority) for name, priority in order], concurrency=1)
    assert site.paths == ["/b", "/d", "/a", "/e", "/c"]


def test_a_slow_page_does_not_hold_up_the_rest(site):
    others_done = threading.Event()
    start = site.tree(30)
    site.pages["/slow"] = lambda hit: "late" if others_done.wait(60) else Reply("", 400)
    site.pages["/29"] = lambda hit: others_done.set() or "last"
    result = crawl([site.url + "slow", start], concurrency=2)
    assert (result["done"], result["failed"]) == (31, 0)


def test_limits_end_the_run_exactly(site):
    start = site.tree(100)
    assert crawl(start, max_pages=7)["done"] == len(site.paths) == 7
    assert len(crawl(start, max_items=3).collected) == 3
    assert len(crawl(start, max_depth=1).collected) == 5
    assert len(crawl(start, test=True).collected) == 1


def test_start_requests_are_read_lazily(site):
    site.default = "ok"

    class Endless(Follow):
        def start_requests(self):
            for n in range(10**9):
                yield Request(f"{site.url}{n}")

    assert crawl(Endless(), max_pages=1).exit_code == 0


def test_a_stopped_crawl_resumes_and_a_finished_one_begins_anew(site):
    class Stopping(Follow):
        def process(self, response):
            yield from super().process(response)
            if response.url.endswith("/5") and len(site.hits_of("/5")) == 1:
                spider.stop()

    spider = SpiderCore(Stopping(start_requests=[site.tree(60)]), output="out.jsonl", concurrency=2)
    first = spider.start()
    assert (first.finished, first.exit_code) == (False, 130)
    assert len(read_jsonl("out.jsonl")) == first["items"] < 60

    second = spider.start()
    assert (second.run_id, second["items"], len(site.paths)) == (first.run_id, 60, 60)
    assert len({item["path"] for item in read_jsonl("out.jsonl")}) == 60

    assert spider.start().run_id != first.run_id
    assert (len(site.paths), len(read_jsonl("out.jsonl"))) == (120, 60)


def test_mistakes_are_raised_before_any_page_is_fetched(site):
    with pytest.raises(UsageError, match=r"no callback 'proces'\. Did you mean 'process'"):
        crawl(Request(site.url, callback="proces"))
    with pytest.raises(UsageError, match="not a method"):
        crawl(Request(site.url, callback=lambda response: None))
    with pytest.raises(UsageError, match="Did you mean 'concurrency'"):
        crawl(site.url, concurency=3)
    assert site.hits == []
