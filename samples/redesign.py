"""The whole loop: record, a redesign trips the health gate, fix the selector, replay offline.

python samples/redesign.py
"""

import tempfile
import urllib.request

from demo_site import serving
from itemloaders.processors import TakeFirst

from fetchman2 import BaseProcessor, ItemLoader, LinkExtractor, Rule, SpiderCore


class BookLoader(ItemLoader):
    default_output_processor = TakeFirst()
    first_match = True


class Books(BaseProcessor):
    spider_id = "books"
    rules = [
        Rule(LinkExtractor(css_str="a.book"), callback="book"),
        Rule(LinkExtractor(css_str="a.next")),
    ]
    required_fields = ["title"]
    min_fill_rates = {"price": 0.9}
    price_selectors = [".price::text"]

    def book(self, response):
        book = BookLoader(response=response)
        book.add_css("title", "h1::text")
        book.add_css("price", self.price_selectors, re=r"[\d.]+")
        yield book.load_item()


class FixedBooks(Books):
    price_selectors = [".amount::text", ".price::text"]


def main(folder):
    def crawl(step, processor, **settings):
        result = SpiderCore(processor(start_requests=[url]), state_dir=folder, **settings).start()
        print(f"== {step}\n{result.summary()}\nExit status {result.exit_code}\n")

    with serving() as url:
        crawl("Crawl and record", Books, record=f"{folder}/before")
        urllib.request.urlopen(url + "redesign", data=b"").close()
        crawl("The shop has changed its markup", Books, record=f"{folder}/after")
    # The shop is shut from here on.
    crawl("Replay the new markup with the fix", FixedBooks, replay=f"{folder}/after")
    crawl("The fix still reads the old markup", FixedBooks, replay=f"{folder}/before")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
