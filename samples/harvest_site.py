"""The main text of every book in a site's sitemaps, with one column of our own.

fetchman2 run samples/harvest_site.py -a url=http://127.0.0.1:8000/ -o books.jsonl
"""

from fetchman2 import SitemapProcessor


class BookTexts(SitemapProcessor):
    spider_id = "book-texts"
    include = [r"/book/\d+$"]

    def __init__(self, url):
        super().__init__(url)

    def row(self, response):
        return super().row(response) | {"price": response.css(".price::text").get("").strip()}
