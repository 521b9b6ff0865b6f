"""Scrapy's names are refused where they would have no effect, and only there."""

import pytest
from support.crawling import Collect, Follow, crawl, fetchman2, write_spider
from support.site import Reply

from fetchman2 import (
    BaseProcessor,
    LinkExtractor,
    Request,
    Rule,
    SitemapProcessor,
    SpiderCore,
    UsageError,
)
from fetchman2.cli.loading import load_processor

HEAD = """
import urllib.parse
from fetchman2 import *

class Shop(BaseProcessor):
"""
STARTS = "    start_requests = [URL]\n"
READS = "    def process(self, response): yield {'url': urllib.parse.unquote(response.url)}\n"
PIPELINE = "    class Own(ItemPipeline):\n        def {}: pass\n    pipelines = [Own()]\n"


def processor_of(body, site):
    site.pages["/"] = site.pages["/next"] = "<h1>Shop</h1>"
    source = HEAD + body.replace("URL", repr(site.url))
    return load_processor(write_spider(source), {})


@pytest.mark.parametrize(
    ("body", "ours"),
    [
        (STARTS + "    def parse(self, response): yield urllib.parse.quote('')", "named process"),
        (STARTS + "    def parse(self, r): yield r.follow('next', self.parse)", "named process"),
        (READS + "    start_urls = [URL]", "start_requests"),
        (READS + "    def __init__(self): self.start_urls = [URL]", "start_requests"),
        (READS + "    async def start(self): yield Request(URL)", "start_requests"),
        (READS + "    async def start_requests(self): yield Request(URL)", "plain def"),
        (STARTS + READS + "    custom_settings = {'DOWNLOAD_DELAY': 5}", "host_delay"),
        (STARTS + READS + "    settings = {'DOWNLOAD_DELAY': 5}", "host_delay"),
        (STARTS + READS + "    download_delay = 5", "host_delay"),
        (STARTS + READS + "    def closed(self, reason): pass", "run_finished"),
        (
            READS + "    start_requests = [Request(URL, errback='lost')]\n"
            "    def lost(self, failure): pass",
            r"lost\(self, request, error\)",
        ),
        (
            READS + PIPELINE.format("process_item(self, item, spider)"),
            r"process_item\(self, item\)",
        ),
        (READS + PIPELINE.format("open_spider(self, spider)"), r"def open\(self\)"),
        (READS + PIPELINE.format("close_spider(self, spider)"), r"def close\(self\)"),
        ("    rules = [Rule(LinkExtractor(allow='a'))]", "Write regex_str="),
        ("    rules = [Rule(LinkExtractor(), follow=True)]", "Write yield from self.follow_rules"),
        (READS + "    start_requests = [Request(URL, meta={'dont_redirect': 1})]", "allow_redir"),
        (STARTS + "    def process(self, r): yield r.follow('x', meta={'proxy': 'p'})", "proxy="),
        (
            STARTS + "    def process(self, r): self.fetch(Request(URL, meta={'cookiejar': 0}))",
            "session=",
        ),
        (
            STARTS + "    def process(self, r): yield r.follow('next', self.book)\n"
            "    async def book(self, r): yield {}",
            "plain def",
        ),
    ],
)
def test_a_name_without_effect_is_refused_with_ours(site, body, ours):
    with pytest.raises(UsageError, match=ours):
        crawl(processor_of(body, site))


@pytest.mark.parametrize(
    "body",
    [
        READS + "    start_urls = [URL]\n    start_requests = start_urls",
        READS + "    start_urls = [URL]\n    def start_requests(self): return self.start_urls",
        "    start_requests = [Request(URL, callback='parse')]\n    def parse(self, r): yield {}",
        STARTS + "    def process(self, r): return self.parse(r)\n    def parse(self, r): yield {}",
        STARTS + READS + "    start, closed = '2026-01-01', False",
        STARTS + "    def process(self, r): yield r.follow('next', self.closed)\n"
        "    def closed(self, r): yield {}",
        STARTS + READS + "    custom_settings = {'a': 1}\nprint(Shop.custom_settings)",
        "    start_requests = [Request(URL, meta={'proxy': 'a lawyer'})]\n"
        "    def process(self, r): yield {'by': r.meta['proxy']}",
    ],
)
def test_a_name_with_a_purpose_of_its_own_keeps_working(site, body):
    assert crawl(processor_of(body, site))["items"] == 1


def test_a_pipeline_may_serve_both_frameworks(site):
    class Both(Collect):
        def open_spider(self, spider):
            self.items = ["opened"]

        def open(self):
            self.open_spider(None)

    crawl(Follow(start_requests=site.tree(1), pipelines=[both := Both()]))
    assert both.items[0] == "opened"


def test_a_callback_that_uses_scrapys_attribute_is_told_ours(site, caplog):
    crawl(processor_of(STARTS + "    def process(self, r): self.log('Hello')", site))
    assert "Write self.logger.info" in caplog.text


def test_sitemap_urls_is_named():
    with pytest.raises(UsageError, match="Name it sitemaps"):
        type("Shop", (SitemapProcessor,), {"sitemap_urls": ["https://shop.example/map.xml"]})()


def test_a_rule_may_name_parse(site):
    class Ruled(BaseProcessor):
        def parse(self, response):
            yield {}

    site.tree(3)
    rules = [Rule(LinkExtractor(), Ruled.parse)]
    assert crawl(Ruled(start_requests=site.url + "0", rules=rules))["items"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_the_command_exits_with_2_even_from_a_callback_and_can_resume(site, workers):
    body = STARTS + "    def process(self, r): yield r.follow('next', meta={'dont_retry': True})"
    processor_of(body, site)
    assert "setting retries" in fetchman2("run", "spider.py", "--workers", workers, expect=2).stderr
    processor_of(STARTS + READS, site)
    assert site.url in fetchman2("run", "spider.py").stdout


def test_settings_are_laid_over_those_of_the_bases():
    class Polite(BaseProcessor):
        settings = {"host_delay": 5, "retries": 9}

    class Small:
        settings = {"max_pages": 3, "retries": 7}

    class Shop(Small, Polite):
        settings = {"timeout": 2}

    got = SpiderCore(Shop(settings={"max_pages": None})).settings
    assert (got.host_delay, got.retries, got.timeout, got.max_pages) == (5, 7, 2, None)


@pytest.mark.parametrize(("idempotent", "asked"), [(False, 1), ("false", 1), (True, 2)])
def test_a_processor_whose_posts_only_read_has_them_retried(site, idempotent, asked):
    class Posting(Follow):
        def start_requests(self):
            self.fetch(Request(site.url + "now", json={}))
            yield Request(site.url + "queued", json={})
            yield Request(site.url + "order", json={}, idempotent=False)

    site.default = [Reply("", 502), "fine"]
    crawl(Posting(idempotent=idempotent))
    assert [len(site.hits_of(path)) for path in ("/now", "/queued", "/order")] == [asked, asked, 1]
