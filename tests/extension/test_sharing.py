"""Crawls in one process that share the objects of a base class."""

import gc
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import gevent
import pytest
from support.crawling import Follow, crawl
from support.site import Reply

from fetchman2 import (
    BaseProcessor,
    CurlDownloader,
    DropDuplicates,
    Hook,
    ItemPipeline,
    Request,
    Response,
    SpiderCore,
    SqlStore,
    Store,
    UsageError,
    Written,
)


class CountItems(ItemPipeline):
    def process_item(self, item):
        self.crawl.stats.inc_value(f"seen by {self.crawl.spider_id}")


class CountTasks(Hook):
    def open(self, crawl):
        self.crawl = crawl

    def after_response(self, response):
        self.crawl.stats.inc_value(f"hooked by {self.crawl.spider_id}")


def in_greenlets(function, values):
    return [greenlet.get() for greenlet in [gevent.spawn(function, value) for value in values]]


def in_threads(function, values):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, values))


@pytest.mark.parametrize("side_by_side", [in_greenlets, in_threads])
def test_two_crawls_share_pipelines_hooks_stores_and_downloaders(site, side_by_side):
    site.default, site.pages["/robots.txt"] = Reply("page", delay=0.01), ""

    class Shop(BaseProcessor):
        pipelines = [DropDuplicates("sku"), CountItems(), SqlStore("shop.db")]
        hooks = [CountTasks()]
        downloaders = {"own": CurlDownloader()}

        def start_requests(self):
            return (Request(f"{site.url}{n}", downloader="own") for n in range(self.pages))

        def process(self, response):
            yield {"sku": response.url, "by": self.spider_id}

    def run(pages):
        return SpiderCore(Shop(spider_id=f"s{pages}", pages=pages), retries=0).start()

    for pages, result in zip((20, 90), side_by_side(run, (20, 90)), strict=True):
        assert result["items"] == result[f"seen by s{pages}"] == pages
        assert result[f"hooked by s{pages}"] == pages
    with closing(sqlite3.connect("shop.db")) as db:
        assert dict(db.execute('SELECT "by", count(*) FROM items GROUP BY 1')) == {
            "s20": 20,
            "s90": 90,
        }


def test_threads_that_wait_for_a_shared_store_all_get_their_turn():
    class Slow(Store):
        name, blocking, callers, most, items = "slow", True, 0, 0, 0

        def open(self):
            self.callers += 1
            time.sleep(0.02)
            self.most = max(self.most, self.callers)
            self.callers -= 1

        def write(self, records, checkpoint):
            self.open()
            self.items += len(records)
            return Written()

    store = Slow()

    class Canned:
        offline, close = True, lambda self: None

        def download(self, request):
            return Response(request, content=b"<h1>Page</h1>")

    def run(name):
        processor = Follow(spider_id=name, start_requests="https://shop.example/")
        SpiderCore(processor, Canned(), output=store).start()

    gc.disable()  # What the first crawls used for their turns must still be there for the next.
    try:
        in_greenlets(run, "ab")
        threads = [threading.Thread(target=run, args=name, daemon=True) for name in "cde"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(15)
    finally:
        gc.enable()
    assert (store.items, store.most) == (5, 1)
    assert not any(thread.is_alive() for thread in threads)


def test_a_token_put_into_headers_stays_with_its_processor(site):
    class Member(Follow):
        def __init__(self):
            self.headers["Authorization"] = "Bearer secret"

    Member()
    crawl(site.tree(1))
    assert [hit.headers["Authorization"] for hit in site.hits] == [None, None]


def test_a_crawl_inside_a_callback_keeps_its_state_to_itself(site):
    site.default = "page"

    class Opens(Hook):
        def open(self, crawl):
            crawl.stats.inc_value("opened")

    class Outer(BaseProcessor):
        def process(self, response):
            yield {"inner": crawl(site.url, hooks=[Opens()])["opened"]}
            with pytest.raises(UsageError, match="running already"):
                SpiderCore(self).start()

    result = crawl(Outer(start_requests=site.url))
    assert (result.collected, result["opened"], result.exit_code) == ([{"inner": 1}], 0, 0)
