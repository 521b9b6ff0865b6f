"""A shop with spells of trouble, and with pages that are bad for good."""

import threading
import time

from fetchman2 import BaseProcessor, Retry, check
from support.site import Reply, links, redirect


def hang_up(hit):
    hit.connection.close()


TROUBLES = {
    "500": Reply("", 500),
    "502": Reply("", 502),
    "503": Reply("", 503),
    "530": Reply("", 530),
    "403": Reply("banned", 403),
    "429": Reply("", 429),
    "reset": hang_up,
    "captcha": Reply("<p>Are you a robot?</p>"),
    "maintenance": lambda hit: redirect(f"/maintenance?from={hit.path}"),
    "moved": redirect("/maintenance", 301),
    "home": redirect("/"),
    "status page": redirect("http://status.invalid/"),
}
BAD_PAGES = Reply("", 403), Reply("", 404), redirect("/")


class Shop:
    """`/` lists the pages `/p/N`, or with `chain` only the first, and each page the next."""

    def __init__(self, site, pages, bad=None, chain=False):
        self.site, self.pages, self.bad, self.chain = site, pages, bad or {}, chain
        self.good = [n for n in range(pages) if n not in self.bad]
        self.spells = []  # Each: pages served before it, its trouble, and its seconds.
        self.troubled = 0
        self._served, self._until, self._lock = 0, 0.0, threading.Lock()
        site.pages["/robots.txt"] = ""
        site.pages["/maintenance"] = "<p>Back soon</p>"
        site.default = self._answer

    def end_spell(self):
        self._until = 0.0

    def recover(self):
        self.spells, self._until = [], 0.0

    def _answer(self, hit):
        if hit.path.startswith("/maintenance"):
            return "<p>Back soon</p>"
        with self._lock:
            if self.spells and self._served >= self.spells[0][0] and hit.at > self._until:
                _, self._trouble, seconds = self.spells.pop(0)
                self._until = time.monotonic() + seconds
            is_troubled = hit.at < self._until and (hit.path, self._trouble) != ("/", "home")
            self.troubled += is_troubled
            self._served += not is_troubled
        if is_troubled:
            trouble = TROUBLES[self._trouble]
            return trouble(hit) if callable(trouble) else trouble
        if hit.path == "/":
            return "<h2>Shop</h2>" + links(*(f"/p/{n}" for n in range(self.chain or self.pages)))
        number = int(hit.path.rpartition("/")[2])
        following = [f"/p/{number + 1}"] if self.chain and number + 1 < self.pages else []
        return self.bad.get(number) or f"<h1>{number}</h1>" + links(*following)


class Products(BaseProcessor):
    spider_id = "shop"
    allowed_domains = ["127.0.0.1"]

    @check(css="h2")
    def process(self, response):
        yield from self._links(response)

    @check(css="h1")
    def page(self, response):
        yield {"n": int(response.css("h1::text").get())}
        yield from self._links(response)

    def _links(self, response):
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href, self.page)


class Unguarded(Products):
    """It would take any page for a product."""

    def page(self, response):
        yield {"n": int(response.css("h1::text").get(-1))}
        yield from self._links(response)


class Retrying(Unguarded):
    def page(self, response):
        self.stats.inc_value("looked")
        if "robot" in response.text:
            raise Retry("a captcha")
        yield from super().page(response)


class Hooked(Unguarded):
    def after_response(self, response):
        if "robot" in response.text:
            raise Retry("a captcha")


def numbers(items):
    return sorted(item["n"] for item in items)
