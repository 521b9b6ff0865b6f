"""python features_scrapy.py NAME: the Scrapy twin of a processor in `features_fetchman2.py`."""

import os
import sys

import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

ROOT, PAGES = os.environ["ROOT"], int(os.environ["PAGES"])


class Plain(scrapy.Spider):
    name = "bench"

    async def start(self):
        for n in range(PAGES):
            yield self.request(n)

    def request(self, n):
        return scrapy.Request(f"{ROOT}site/{n}.html")

    def parse(self, response):
        yield {"url": response.url, "value": response.css("title::text").get()}


class Rules(CrawlSpider):
    name = "bench"
    rules = [Rule(LinkExtractor(allow=r"/site/\d+\.html$"), callback="page", follow=True)]

    async def start(self):
        yield scrapy.Request(f"{ROOT}site/0.html")

    def page(self, response):
        yield {"url": response.url, "value": response.css("title::text").get()}

    def parse_start_url(self, response):
        return self.page(response)


class Nested(Plain):
    def parse(self, response):
        rows = [
            [row.css("a::attr(href)").get(), len(row.xpath(".//td"))]
            for row in response.css("tr")[:10]
        ]
        yield {"url": response.url, "value": rows}


class XPath(Plain):
    def parse(self, response):
        title = response.xpath("//title/text()").get()
        following = response.xpath("//a[contains(., 'Next')]/@href").get()
        yield {"url": response.url, "value": [title, following, response.xpath("count(//p)").get()]}


class Json(Plain):
    def request(self, n):
        return scrapy.Request(f"{ROOT}api.json?page={n}")

    def parse(self, response):
        for row in response.json()["rows"]:
            yield {"url": response.url, "value": row}


class Post(Plain):
    def request(self, n):
        return scrapy.FormRequest(f"{ROOT}form", formdata={"page": str(n)})


class Cookies(Plain):
    def request(self, n):
        return scrapy.Request(f"{ROOT}cookie/{n}")


class Proxy(Plain):
    def request(self, n):
        return scrapy.Request(f"{ROOT}site/{n}.html", meta={"proxy": ROOT})


if __name__ == "__main__":
    process = CrawlerProcess({
        "CONCURRENT_REQUESTS": 64,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 64,
        "FEEDS": {"items.jsonl": {"format": "jsonlines", "encoding": "utf-8"}},
        "LOG_LEVEL": "WARNING",
        "TELNETCONSOLE_ENABLED": False,
    })  # fmt: skip
    process.crawl(globals()[sys.argv[1]])
    process.start()
