"""Finds pages by their links: where there is no sitemap, or beside one."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fetchman2.extension import Attempt, Crawl, Hook
from fetchman2.harvesting import ledger
from fetchman2.harvesting.ledger import FOLLOWING, LINK_PRIORITY, is_linked
from fetchman2.harvesting.links import (
    is_document,
    is_same_host,
    is_under,
    links_of,
    without_tracking,
)
from fetchman2.traps.guard import TRAP, TrapGuard
from fetchman2.web import urls
from fetchman2.web.domains import site_of
from fetchman2.web.request import Request
from fetchman2.web.response import Response

_RESERVE = "harvest/reserve"  # By input: where to start if its sitemaps turn out to list nothing.


class Follower(Hook):
    """Makes the requests for pages, however they were found, so that they are all alike."""

    def __init__(
        self, excludes: Callable[[str], bool], is_added: Callable[[Request], bool],
        *, render: bool,
    ) -> None:  # fmt: skip
        """`is_added` says whether `allowed_domains` takes a request in."""
        self._excludes, self._is_added = excludes, is_added
        self._render = render

    def open(self, crawl: Crawl) -> None:
        self._state = crawl.state
        self._is_logged_in = bool(crawl.settings.cookies_file) or hasattr(crawl.processor, "login")

    def page(self, url: str, found_by: dict[str, Any], priority: int, *, follow: bool) -> Request:
        """Its meta holds only what stays the same from run to run: `incremental` compares it."""
        source = found_by["input"]
        meta: dict[str, Any] = {"input": source}
        if (site := site_of(url)) != site_of(source):
            meta["sites"] = [site]
        if "under" in found_by:
            meta["under"] = found_by["under"]
        render = self._render and not is_document(url)
        callback = FOLLOWING if follow else None
        return Request(url, meta=meta, priority=priority, callback=callback, render=render)

    def start(self, url: str, meta: dict[str, Any]) -> Request:
        self._state.put(ledger.FOLLOWED, meta["input"], b"")
        return self._first(url, meta)

    def keep_in_reserve(self, url: str, meta: dict[str, Any]) -> None:
        self._state.put(_RESERVE, meta["input"], self._first(url, meta).to_bytes())

    def _first(self, url: str, meta: dict[str, Any]) -> Request:
        request = self.page(without_tracking(url), meta, LINK_PRIORITY, follow=True)
        request.meta["named"] = request.required = True
        return request

    def last_requests(self) -> Iterator[Request]:
        listing = ledger.sources_that_list_pages(self._state)
        for source, stored in self._state.scan(_RESERVE):
            if source not in listing:
                self._state.put(ledger.FOLLOWED, source, b"")
                yield Request.from_bytes(stored)

    def links(self, response: Response) -> Iterator[Request]:
        meta = response.meta
        # Only the start may move the harvest to another host by a redirect.
        home = response.url if "named" in meta else response.request.first_url
        under = meta.get("under", "/")
        for written, is_unendorsed in links_of(response):
            url = without_tracking(written)
            is_ours = (
                is_under(url, under) if is_same_host(url, home) else self._is_added(Request(url))
            )
            is_logout = self._is_logged_in and urls.LOGOUT.search(url)
            if is_ours and not (is_logout or self._excludes(url)):
                if url != written:
                    ledger.count_tracking(self._state, meta["input"], written)
                # Such links mostly lead to other views of a page, which should not come first.
                yield self.page(url, meta, LINK_PRIORITY - is_unendorsed, follow=True)


class LinkGuard(TrapGuard):
    """The trap guard, for the pages whose links are followed."""

    def __init__(self, allow: str | Iterable[str]) -> None:
        super().__init__(allow)
        self.advice = "If that is no trap, add --not-a-trap with its pattern."
        self._watched: set[str] = set()

    def spares(self, request: Request) -> bool:
        return not is_linked(request) or "named" in request.meta or super().spares(request)

    def before_request(self, request: Request) -> None:
        if request.callback == FOLLOWING and (attempt := self._crawl.attempt):
            self._watched.add(attempt.key)
            super().before_request(request)

    def after_task(self, attempt: Attempt) -> None:
        """A page that comes from the sample of `--learn` has been judged already."""
        if attempt.key in self._watched:
            self._watched.remove(attempt.key)
            super().after_task(attempt)

    def last_requests(self) -> Iterator[Request]:
        for request in super().last_requests():
            ledger.take_back(self._state, request, TRAP)
            yield request
