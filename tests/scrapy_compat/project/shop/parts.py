import scrapy
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.http import HtmlResponse


class Product(scrapy.Item):
    case = scrapy.Field()
    price = scrapy.Field(serializer=lambda cents: f"{cents / 100:.2f}")
    currency = scrapy.Field()
    trail = scrapy.Field()


class Currency:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.settings = crawler.settings
        return pipeline

    def open_spider(self, spider):
        self.currency = self.settings["CURRENCY"]

    def process_item(self, item, spider):
        if isinstance(item, Product):
            item["currency"] = self.currency
        return item

    def close_spider(self, spider):
        spider.events.append("pipeline closed")


class Dropping:
    async def process_item(self, item):
        if item.get("drop"):
            raise DropItem("unwanted")
        if item.get("explode"):
            raise ValueError("in a pipeline")
        return item


class Downloading:
    def process_request(self, request, spider):
        request.headers["X-Signed"] = f"{spider.name} {request.method}"
        if request.url.endswith("/made"):
            return HtmlResponse(request.url, body=b"<h1>made</h1>")
        if request.url.endswith("/ignored"):
            raise IgnoreRequest
        if request.url.endswith("/old"):
            return request.replace(url=request.url.replace("/old", "/echo?new"))
        return None

    async def process_response(self, request, response):
        if response.status == 418:
            return response.replace(status=200, body=b"<h1>mended</h1>")
        return response

    def process_exception(self, request, exception):
        if request.meta.get("rescue"):
            return HtmlResponse(request.url, body=b"<h1>rescued</h1>")
        return None


class Scraping:
    async def process_start(self, start):
        async for request in start:
            request.meta["stamp"] = "started"
            yield request

    def process_spider_input(self, response):
        if response.url.endswith("?barred"):
            raise PermissionError

    async def process_spider_output(self, response, result):
        async for one in result:
            yield one | {"stamped": True} if isinstance(one, dict) else one

    def process_spider_exception(self, response, exception):
        return [{"case": "recovered"}] if isinstance(exception, KeyError) else None
