"""For stores.py: yields `-a count=` small items, from pages that hold nothing."""

from fetchman2 import BaseProcessor, Request

PER_PAGE = 50


def item(n):
    return {"n": n, "url": f"https://shop.example/{n}", "title": f"Book {n}", "price": n / 4}


class Items(BaseProcessor):
    def start_requests(self):
        return (Request(f"{self.url}{n}") for n in range(0, int(self.count), PER_PAGE))

    def process(self, response):
        first = int(response.url.rpartition("/")[2])
        return map(item, range(first, first + PER_PAGE))
