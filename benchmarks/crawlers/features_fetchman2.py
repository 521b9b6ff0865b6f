"""One processor for each feature. `features_scrapy.py` has the same ones, under the same names."""

import os
import sys

from fetchman2 import BaseProcessor, LinkExtractor, Request, Rule, SpiderCore

ROOT, PAGES = os.environ["ROOT"], int(os.environ["PAGES"])


class Plain(BaseProcessor):
    allowed_domains = ["127.0.0.1"]
    settings = {"concurrency": 64, "host_concurrency": 64}

    def start_requests(self):
        return (Request(f"{ROOT}site/{n}.html") for n in range(PAGES))

    def process(self, response):
        yield {"url": response.url, "value": response.css("title::text").get()}


class Rules(Plain):
    start_requests = [Request(f"{ROOT}site/0.html")]
    rules = [Rule(LinkExtractor(regex_str=r"/site/\d+\.html$"))]

    def process(self, response):
        yield from super().process(response)
        yield from self.follow_rules(response)


class Nested(Plain):
    def process(self, response):
        rows = [
            [row.css("a::attr(href)").get(), len(row.xpath(".//td"))]
            for row in response.css("tr")[:10]
        ]
        yield {"url": response.url, "value": rows}


class XPath(Plain):
    def process(self, response):
        title = response.xpath("//title/text()").get()
        following = response.xpath("//a[contains(., 'Next')]/@href").get()
        yield {"url": response.url, "value": [title, following, response.xpath("count(//p)").get()]}


class Json(Plain):
    def start_requests(self):
        return (Request(f"{ROOT}api.json?page={n}") for n in range(PAGES))

    def process(self, response):
        for row in response.json()["rows"]:
            yield {"url": response.url, "value": row}


class Post(Plain):
    def start_requests(self):
        return (Request(f"{ROOT}form", data={"page": str(n)}) for n in range(PAGES))


class Cookies(Plain):
    def start_requests(self):
        return (Request(f"{ROOT}cookie/{n}") for n in range(PAGES))


class Proxy(Plain):
    def start_requests(self):
        return (Request(f"{ROOT}site/{n}.html", proxy=ROOT) for n in range(PAGES))


class Endless(Plain):
    """A tree of any size, over one page."""

    start_requests = [Request(f"{ROOT}form?0")]

    def process(self, response):
        number = int(response.url.partition("?")[2])
        yield from super().process(response)
        for child in range(4 * number + 1, min(4 * number + 5, PAGES)):
            yield response.follow(f"/form?{child}")


if __name__ == "__main__":
    SpiderCore(Plain(), output="items.jsonl", redis=next(iter(sys.argv[1:]), None)).start()
