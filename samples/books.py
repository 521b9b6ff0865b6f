"""Crawl a shop by rules.

fetchman2 run samples/books.py -a url=http://127.0.0.1:8000/ -o books.csv --workers 2
"""

from fetchman2 import BaseProcessor, LinkExtractor, Request, Rule, check


class Books(BaseProcessor):
    spider_id = "books"
    rules = [
        Rule(LinkExtractor(css_str="a.book"), callback="book", priority=1),
        Rule(LinkExtractor(css_str="a.next")),
    ]

    def __init__(self, url):
        self.allowed_domains = [url]
        self.start_requests = [Request(url)]

    @check(css="h1")
    def book(self, response):
        price = response.css(".price::text").re_first(r"[\d.]+")
        yield {"title": response.css("h1::text").get(), "price": price, "url": response.url}
