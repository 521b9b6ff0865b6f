"""One ten-field loader on fetchman2 or Scrapy: prints CPU seconds a page, and the items."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from itemloaders.processors import Identity, Join, MapCompose, TakeFirst

URL, HEADERS = "http://127.0.0.1/", {"Content-Type": "text/html; charset=utf-8"}
FIELDS = {
    "title": "title::text",
    "heading": ["h1::text", "h2::text"],
    "description": 'meta[name="description"]::attr(content)',
    "og_title": 'meta[property="og:title"]::attr(content)',
    "canonical": 'link[rel="canonical"]::attr(href)',
    "language": "html::attr(lang)",
    "published": "time::attr(datetime)",
    "subheadings": "h3::text",
    "images": "img::attr(src)",
    "text": "p::text",
}

if sys.argv[1] == "scrapy":
    from scrapy.http import HtmlResponse
    from scrapy.loader import ItemLoader

    def loader_for(page):
        return PageLoader(item={}, response=HtmlResponse(URL, headers=HEADERS, body=page))
else:
    from fetchman2 import ItemLoader, Request, Response
    from fetchman2.web.scan import ScanPlan

    class Stats(Counter):
        def inc_value(self, key):
            self[key] += 1

    plan, stats = ScanPlan(), Stats()

    def loader_for(page):
        response = Response(Request(URL), 200, HEADERS, page)
        response.scan_plan = plan  # As the engine does for each callback.
        return PageLoader(item={}, response=response, stats=stats)


class PageLoader(ItemLoader):
    default_input_processor = MapCompose(str.strip)
    default_output_processor = TakeFirst()
    subheadings_out = images_out = Identity()
    text_out = Join()


def load(page):
    loader = loader_for(page)
    for field, selectors in FIELDS.items():
        loader.add_css(field, selectors)
    return loader.load_item()


pages = [page.encode() for page in json.loads(Path(sys.argv[2]).read_text())]
rounds = []
for _ in range(3):
    began = time.process_time()
    items = [load(page) for page in pages]
    rounds.append((time.process_time() - began) / len(pages))
# White space aside, since parsers differ in which blank text they keep.
texts = [{name: "".join("".join(value).split()) for name, value in item.items()} for item in items]
print(json.dumps([min(rounds), [{k: v for k, v in text.items() if v} for text in texts]]))
