import json
import os
from pathlib import Path

import scrapy
from scrapy import signals
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import DontCloseSpider
from scrapy.http import JsonRequest
from scrapy.loader import ItemLoader

from ..parts import Product

ROOT = os.environ.get("SITE", "")


class Features(scrapy.Spider):
    """Many features in one crawl."""

    name = "shop"
    allowed_domains = ["127.0.0.1"]
    handle_httpstatus_list = [410]
    custom_settings = {
        "ITEM_PIPELINES": {"shop.parts.Currency": 1, "shop.parts.Dropping": 2},
        "DOWNLOADER_MIDDLEWARES": {"shop.parts.Downloading": 543},
        "SPIDER_MIDDLEWARES": {"shop.parts.Scraping": 543},
        "RETRY_TIMES": 1,
        "DEPTH_LIMIT": 4,
    }

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        spider.events, spider.idle_times = [], 0
        for name in ("spider_opened", "item_scraped", "item_dropped", "item_error", "spider_error"):
            handler = lambda name=name: spider.events.append(name)  # noqa: E731
            crawler.signals.connect(handler, getattr(signals, name), weak=False)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def ask(self, case, path, kind=scrapy.Request, callback=None, **options):
        url = path if "://" in path else ROOT + path
        named = {"case": case} | options.pop("cb_kwargs", {})
        return kind(url, callback or self.show, errback=self.missed, cb_kwargs=named, **options)

    async def start(self):
        yield scrapy.Request(ROOT + "/page", dont_filter=True)

    def parse(self, response):
        ask, shared = self.ask, {"read": ["only"]}
        yield {"case": "start", "word": self.word, "stamp": response.meta["stamp"]}
        yield from [{"case": "drop", "drop": True}, {"case": "explode", "explode": True}]
        yield ask("headers", "/echo?a b|é", headers={"X-Own": "1", "Cookie": "ignored=1"})
        yield ask("form", "/echo", scrapy.FormRequest, formdata={"q": "é", "n": ["1", "2"]})
        yield ask("json", "/echo", JsonRequest, data={"b": 1, "a": [2]})
        yield ask("put", "/echo", method="PUT", body=b"\x00raw")
        yield scrapy.FormRequest.from_response(
            response, formdata={"user": "me"}, callback=self.show, cb_kwargs={"case": "login"}
        )
        yield from [ask("twice", "/page?twice", dont_filter=True) for _ in range(2)]
        yield from [ask("once", "/page?a=1&b=2"), ask("once", "/page?a=1&b=2")]
        yield ask("given cookie", "/echo?given", cookies={"k": "v"}, meta={"cookiejar": 1})
        yield ask("set cookie", "/login", meta={"cookiejar": 2})
        yield ask("unkept cookie", "/login?2", meta={"cookiejar": 3, "dont_merge_cookies": True})
        yield ask("auth", "/echo?auth", meta={"http_user": "a", "http_pass": "b"})
        yield ask("proxy", "/echo?proxy", meta={"proxy": ROOT})
        yield ask("redirect", "/moved")
        yield ask("post redirect", "/moved?post", method="POST", body="x")
        yield ask("no redirect", "/moved?no", meta={"dont_redirect": True})
        yield ask("refresh", "/refresh")
        yield ask("loop", "/loop", dont_filter=True)
        yield ask("404", "/absent")
        yield ask("404 handled", "/absent?2", meta={"handle_httpstatus_list": [404]})
        yield ask("500 handled", "/broken?2", meta={"handle_httpstatus_all": True})
        yield ask("no retry", "/broken?3", meta={"dont_retry": True})
        yield ask("timeout", "/slow", meta={"download_timeout": 0.2, "max_retry_times": 0})
        yield ask("too big", "/page?big", meta={"download_maxsize": 10})
        yield ask("refused", os.environ["CLOSED"], meta={"dont_obey_robotstxt": True})
        yield ask(
            "rescued", os.environ["CLOSED"] + "/2", meta={"rescue": 1, "dont_obey_robotstxt": 1}
        )
        yield ask("offsite", "http://127.0.0.2:9/")
        yield ask("robots", "/private")
        yield ask("robots lifted", "/private?2", meta={"dont_obey_robotstxt": True})
        yield ask("barred", "/page?barred")
        for name in "gone broken flaky teapot made ignored old zipped latin".split():  # noqa: SIM905
            yield ask(name, "/" + name)
        for n in range(2):
            yield ask("shared", f"/page?shared{n}", callback=self.read, cb_kwargs=shared)
        product = Product(case="chain", trail=[])
        yield ask("chain", "/page?chain", callback=self.chain, meta={"item": product})
        product["price"] = 1999
        for name in ("awaiting", "returning", "again", "raising", "recovering", "loading", "deep"):
            yield ask(name, f"/page?{name}", callback=getattr(self, name))

    def show(self, response, case):
        keys = ("depth", "redirect_urls", "redirect_reasons", "retry_times")
        yield {
            "case": case,
            "url": response.url,
            "status": response.status,
            "class": type(response).__name__,
            "text": response.text,
            "type": response.headers.get("content-type", b"").decode(),
            "meta": {key: response.meta.get(key) for key in keys},
        }

    def missed(self, failure):
        status = getattr(getattr(failure.value, "response", None), "status", None)
        request = failure.request
        yield {
            "case": request.cb_kwargs["case"],
            "error": failure.type.__name__,
            "status": status,
            "retries": request.meta.get("retry_times"),
        }

    def read(self, response, case, read):
        return {"case": case, "read": read}

    def chain(self, response, case):
        item = response.meta["item"]
        item["trail"].append(response.url)
        if len(item["trail"]) == 2:
            return item
        return self.ask(case, "/page?chain2", callback=self.chain, meta={"item": item})

    async def heading(self, response):
        return response.css("h1::text").get()

    async def awaiting(self, response, case):
        yield {"case": case, "h1": await self.heading(response)}

    async def returning(self, response, case):
        self.crawler.stats.inc_value("own/count", 2)
        self.crawler.stats.max_value("own/most", 7)
        self.crawler.stats.inc_value("items")
        self.logger.warning("A word from %s", self.name)
        return [{"case": case}]

    def again(self, response, case):
        retry = get_retry_request(response.request, spider=self, max_retry_times=2)
        yield retry or {"case": case, "retries": response.meta["retry_times"]}

    def raising(self, response, case):
        yield {"case": case}
        yield self.ask("before raising", "/page?before")
        raise ValueError("in a callback")

    def recovering(self, response, case):
        raise KeyError(case)

    def loading(self, response, case):
        loader = ItemLoader(Product(), response=response)
        loader.add_value("case", case)
        loader.add_css("trail", "h1::text")
        return loader.load_item()

    def deep(self, response, case):
        yield {"case": case, "depth": (depth := response.meta["depth"])}
        yield self.ask(case, f"/page?deep{depth}", callback=self.deep)

    def idle(self):
        self.idle_times += 1
        if self.idle_times < 3:
            self.crawler.engine.crawl(self.ask("idle", f"/page?idle{self.idle_times}"))
            raise DontCloseSpider

    def closed(self, reason):
        stats = self.crawler.stats.get_stats()
        keys = ("own/count", "own/most", "items", "item_scraped_count", "item_dropped_count")
        facts = {"reason": reason, "events": sorted(self.events)} | {k: stats[k] for k in keys}
        Path("closed.json").write_text(json.dumps(facts))
