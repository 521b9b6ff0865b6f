"""Decides whether a page becomes a row. Each refusal is a Skip, which the summary counts."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from fetchman2.content import Content
from fetchman2.errors import RequestError, Retry, Skip, UsageError, did_you_mean
from fetchman2.extension import Crawl, Hook
from fetchman2.harvesting import signals
from fetchman2.harvesting.copies import Copies
from fetchman2.harvesting.documents import kind_of
from fetchman2.harvesting.reading import Reader
from fetchman2.web.request import Request
from fetchman2.web.response import Response

KEEPABLE = ["copies", "noindex", "empty"]
_FEW_WORDS = 50


class Sieve(Hook):
    def __init__(
        self,
        reader: Reader,
        keep: Collection[str],
        wanted: Callable[[str, Response], Request | None],
    ) -> None:
        """`wanted` gives the request for a URL that a page points to, if it may be harvested."""
        for kind in set(keep) - set(KEEPABLE):
            raise UsageError(f"keep: there is no kind {kind!r}. {did_you_mean(kind, KEEPABLE)}")
        self._reader, self._keep, self._wanted = reader, keep, wanted

    def open(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._copies = Copies(crawl, self._look_up)

    def screen(self, response: Response) -> Iterator[Request]:
        """Before a row is made. A stub yields the request for its target."""
        page = self._reader.content_of(response)
        if kind_of(response) == "html":
            if target := signals.refresh_target(response, page):
                yield from filter(None, [self._wanted(target, response)])
                raise Skip("refresh")
            if signals.needs_javascript(response, page):
                raise Skip("needs_javascript")
        agent = self._crawl.settings.user_agent
        if "noindex" not in self._keep and signals.is_noindex(response, agent):
            raise Skip("noindex")

    def admit(self, response: Response, extras: dict[str, Any]) -> Iterator[Request]:
        """`extras` are a subclass's own fields. Pages that differ in those are no copies."""
        page, copies = self._reader.content_of(response), self._copies
        text = page.text
        if not text and not extras:
            if "empty" not in self._keep:
                raise Skip("empty")
        elif "copies" not in self._keep:
            # So few words may be only a site's slogan, on pages that have little else in common.
            marks = [extras, page.title if page.word_count < _FEW_WORDS else None]
            if response.meta.get("translated"):
                # Each language's page is wanted, even where its text is not translated yet.
                copies.claim(response.url, text, marks)
                return
            url = signals.canonical_of(response)
            if url and (original := self._wanted(url, response)):
                if copies.is_stored_at(url, text, marks):
                    raise Skip("canonical")
                if not extras and copies.is_also_at(url, text):
                    yield original
                    raise Skip("canonical")
            if not copies.claim(response.url, text, marks):
                raise Skip("copy")

    def _look_up(self, url: str) -> Content | None:
        """The content at a URL, unless it too would be skipped: two pages may name each other."""
        attempt = self._crawl.attempt
        assert attempt is not None and attempt.response is not None
        if (request := self._wanted(url, attempt.response)) is None:
            return None
        try:
            answer = self._crawl.fetch(Request(url, render=request.render))
            if answer.status_code != 200 or self._wanted(answer.url, attempt.response) is None:
                return None
            if signals.is_same_url(answer.url, attempt.response.url):
                return None
            list(self.screen(answer))
        except (RequestError, Retry, Skip):
            return None
        further = signals.canonical_of(answer)
        defers = (
            further
            and not signals.is_same_url(further, url)
            and self._wanted(further, attempt.response)
        )
        return None if defers else self._reader.content_of(answer)
