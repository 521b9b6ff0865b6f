"""Today's price of every book, in SQLite. Run it daily: a second run on one day adds no rows.

fetchman2 run samples/price_history.py -a url=http://127.0.0.1:8000/
"""

from datetime import date
from decimal import Decimal

from fetchman2 import BaseProcessor, LinkExtractor, Request, Rule, SqlStore


class PriceHistory(BaseProcessor):
    spider_id = "price-history"
    rules = [
        Rule(LinkExtractor(css_str="a.book"), callback="book"),
        Rule(LinkExtractor(css_str="a.next")),
    ]
    # For a server, change only the URL: postgresql://user:password@host/shop
    pipelines = [SqlStore("sqlite:///shop.db", table="prices", key=["url", "day"])]

    def start_requests(self):
        yield Request(self.url)

    def book(self, response):
        yield {
            "url": response.url,
            "day": date.today(),
            "title": response.css("h1::text").get(),
            "price": Decimal(response.css(".price::text").get().strip(" £")),
        }
