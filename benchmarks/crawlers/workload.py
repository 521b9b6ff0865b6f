"""What every crawler under test is asked to do. The runner sets the variables.

A callback gets a page, its URL and the crawler's own `follow`. It yields items and requests.
"""

import json
import os

NAME = os.environ["WORKLOAD"]
STARTS = os.environ["START"].split()
ON_SITE = os.environ.get("ON_SITE", "/site/")
LIMIT = int(os.environ.get("LIMIT", 0))  # Of pages, for a site that has no end.
MANY_HOSTS = NAME in ("broad", "slow")
CONCURRENCY = 256 if NAME == "slow" else 4 if NAME == "render" else 64

FIELDS = {"title": "title::text", "h2": "h2::text"}
if NAME == "web":
    FIELDS |= {
        "h1": "h1::text",
        "description": 'meta[name="description"]::attr(content)',
        "og_title": 'meta[property="og:title"]::attr(content)',
        "canonical": 'link[rel="canonical"]::attr(href)',
        "images": "img::attr(src)",
        "times": "time::attr(datetime)",
        "paragraphs": "p::text",
    }


def flat(page, url, follow):
    fields = {name: page.css(query).getall() for name, query in FIELDS.items()}
    yield {"url": url, **fields}
    for href in page.css("a::attr(href)").getall():
        if href.startswith(ON_SITE):
            yield follow(href)


def listing(page, url, _follow):
    for row in page.css("div.bench-row"):
        yield {
            "url": url,
            "name": row.css("h3 a::text").get(),
            "link": row.css("h3 a::attr(href)").get(),
            "price": row.css("span.price::text").get(),
            "image": row.xpath(".//img/@src").get(),
            "tags": row.css("ul li::text").getall(),
        }


def tree(page, url, _follow):
    """Axes and tests of text, which the scan cannot answer."""
    for row in page.css("div.bench-row"):
        yield {
            "url": url,
            "name": row.css("h3 a::text").get(),
            "link": row.xpath(".//a[img]/@href").get(),
            "price": row.xpath(".//span[contains(., '$')]/text()").get(),
            "summary": row.css("h3 + p::text").get(),
            "tags": row.xpath(".//p/following-sibling::ul[1]/li/text()").getall(),
        }


def details(page, url, _follow):
    """A product's page, whose values are found by the labels beside them."""
    item = {"url": url, "name": page.xpath("//h1[@id='bench-name']/text()").get()}
    for label in ("Brand", "Colour", "Weight", "Stock"):
        cell = f"//th[contains(., '{label}:')]/following-sibling::td[1]/text()"
        item[label] = page.xpath(cell).get()
    yield item


def embedded(page, url, _follow):
    """A shop's page, whose data stands in scripts."""
    shop = json.loads(str(page.xpath("//script[@id='bench-shop']/text()").get()))
    place = page.xpath("//script[contains(text(), 'benchMap')]/text()")
    yield {
        "url": url,
        "name": shop["name"],
        "street": shop["address"]["streetAddress"],
        "latitude": place.re_first(r"lat: ([\d.]+)"),
    }


def discovery(page, url, follow):
    title = str(page.css("title::text").get())
    yield {"url": url, "title": title}
    for position, href in enumerate(page.css("a.entry::attr(href)").getall()):
        yield follow(href, meta={"section": title, "position": position}, priority=-1)


def api(data, url, _follow):
    for row in data["products"]:
        fields = {name: row[name] for name in ("id", "title", "tags")}
        yield {"url": url, **fields, "price": row["variants"][0]["price"]}


def soup(page, url, _follow):
    headings = [heading.get_text(strip=True) for heading in page.find_all("h2")]
    yield {"url": url, "h2": headings, "links": [a["href"] for a in page.select("a[href]")]}


callback = listing if NAME == "render" else globals().get(NAME, flat)
_done = set()


def requests_of(page, url, follow, output):
    """For the peers that write their items straight to the file."""
    if "/unseen/" in url:  # One of discovery's links, taken before its turn.
        return
    for result in callback(page, url, follow):
        if type(result) is dict:
            output.write(json.dumps(result) + "\n")
        else:
            yield result
    if LIMIT:
        _done.add(url)
        if len(_done) == LIMIT:
            output.close()
            os._exit(0)
