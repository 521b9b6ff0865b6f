import os
from collections.abc import Iterator

from fetchman2 import BaseProcessor, ConsolePipeline, Request, Response, check
from pipelines.prices import CleanPrices


class Books(BaseProcessor):
    spider_id = "demo"
    allowed_domains = ["127.0.0.1"]
    pipelines = [CleanPrices(), ConsolePipeline()]

    def start_requests(self) -> Iterator[Request]:
        yield Request(os.environ["DEMO_URL"])

    def process(self, response: Response) -> Iterator[Request]:
        for href in response.css("a.book::attr(href)").getall():
            # Books go before further listings, so the queue stays short.
            yield response.follow(href, callback=self.book, priority=1)
        if next_page := response.css("a.next::attr(href)").get():
            yield response.follow(next_page)

    @check(css="h1")
    def book(self, response: Response) -> Iterator[dict[str, str | None]]:
        yield {
            "title": response.css("h1::text").get(),
            "price": response.css(".price::text").get(),
            "url": response.url,
        }
