"""Moves a sitemap's URLs to the queue as they are read, so that none is held for long.

They do not wait for their sitemap's own commit. That is safe: if a worker dies part-way, the
sitemap is read again, and what was queued before is a duplicate.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

from fetchman2.errors import Retry
from fetchman2.extension import Crawl
from fetchman2.harvesting.ledger import TAKEN, Tally
from fetchman2.web.request import Request

URLS_PER_COMMIT = 1000
_LOCK = "harvest/site_limit"
_LINKS_TAKEN = "harvest/links_taken"


class Intake:
    crawl: Crawl

    def __init__(self, site_limit: int | None) -> None:
        self.reading = 0  # Sitemaps that this worker is in the middle of.
        self._site_limit = site_limit

    def is_full(self, source: str, sitemap: str) -> bool:
        return self._room(source, sitemap) == 0

    def take(
        self, source: str, sitemap: str, read: Callable[[Tally, int | None], Iterator[Request]]
    ) -> None:
        """`read` gets the tally to fill in, and the most pages that it may yield."""
        crawl, tally = self.crawl, Tally(source)
        self.reading += 1
        try:
            # Under a site limit the fleet reads one sitemap at a time, so that the limit is exact.
            with nullcontext() if self._site_limit is None else crawl.lock(_LOCK):
                before = Tally.stored(crawl.state, source, sitemap)
                try:
                    for number, request in enumerate(read(tally, self._room(source, sitemap)), 1):
                        crawl.enqueue(request)
                        if number % URLS_PER_COMMIT == 0:
                            # The tally goes along, so that a crash cannot hide pages from a limit.
                            before = self._commit(tally, sitemap, before)
                except Retry:  # The rest is cut off, but what came before it is harvested.
                    self._commit(tally, sitemap, before)
                    raise
                self._commit(tally, sitemap, before)
        finally:
            self.reading -= 1

    def take_page(self, source: str, url: str) -> bool:
        """Whether the site limit has room for a linked page, which then holds that place."""
        state = self.crawl.state
        if self._site_limit is None or state.get(_LINKS_TAKEN, url) is not None:
            return True
        if self.is_full(source, url):
            return False
        with self.crawl.lock(_LOCK):
            if self.is_full(source, url):
                return False
            state.detached.add(_LINKS_TAKEN, url)
            state.detached.increment(TAKEN, source)
            self.crawl.commit()
        return True

    def _room(self, source: str, sitemap: str) -> int | None:
        if self._site_limit is None:
            return None
        state = self.crawl.state
        own = Tally.stored(state, source, sitemap).taken
        return max(0, self._site_limit - int(state.get(TAKEN, source) or 0) + own)

    def _commit(self, tally: Tally, sitemap: str, before: Tally) -> Tally:
        tally.record(sitemap, before, self.crawl.state.detached)
        self.crawl.commit()
        return Tally(tally.source, taken=tally.taken)
