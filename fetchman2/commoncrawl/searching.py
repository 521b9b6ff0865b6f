"""Answers a query as one chain of steps, so that its order is fixed and its limit exact."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any
from urllib.parse import quote

import msgspec

from fetchman2.commoncrawl.query import UNREADABLE, Index, Query, Search, crawl_id, list_crawls
from fetchman2.commoncrawl.records import DomainRecord
from fetchman2.commoncrawl.step import new_step
from fetchman2.errors import Refused, RequestError, UsageError
from fetchman2.extension import Crawl
from fetchman2.packing import pack, unpack
from fetchman2.web.request import Request

_SEEN_URLS, _CLAIMS = "cc/urls", "cc/claims"
_read_records = msgspec.json.Decoder(list[DomainRecord]).decode


class Searching:
    """A place in the chain is (the crawls left, a scope's number, a cursor, the number wanted)."""

    STEPS = ("crawls", "search", "share")

    def __init__(
        self,
        crawl: Crawl,
        query: Query,
        index: Index,
        found: Callable[[DomainRecord], Any],
        only_200: bool,
    ) -> None:
        self._crawl, self._query, self._index = crawl, query, index
        self._found, self._only_200 = found, only_200

    def after_failed(
        self, crawls: list[str], scope: int, cursor: Any, wanted: int | None
    ) -> list[Request]:
        return self._after(crawls, scope, self._index.skip(cursor), wanted)

    def do_crawls(self, _request: Request) -> list[Request]:
        query = self._query
        try:
            crawls = query.crawls or list_crawls(self._crawl, query.since, query.to)
        except RequestError as error:
            raise Refused("index", str(error)) from None
        return self._search_steps(crawls, 0, None, query.limit)

    def _search_steps(
        self, crawls: list[str], scope: int, cursor: Any, wanted: int | None
    ) -> list[Request]:
        """The next step, or none at the end."""
        if scope >= len(self._query.scopes):
            crawls, scope = crawls[1:], 0
        if not crawls or wanted == 0:
            return []
        label = f"cc://{crawl_id(crawls[0])}/{quote(self._query.scopes[scope].url, ':/?=&%')}"
        place, key = (crawls, scope, cursor, wanted), f"search {crawls[0]} {scope} {cursor}"
        return [new_step("search", label, *place, key=key, priority=-1, errback="skip_step")]

    def _after(
        self, crawls: list[str], scope: int, cursor: Any, wanted: int | None
    ) -> list[Request]:
        scope += self._index.scopes_at_once if cursor is None else 0
        return self._search_steps(crawls, scope, cursor, wanted)

    def do_search(
        self, request: Request, crawls: list[str], scope: int, cursor: Any, wanted: int | None
    ) -> list[Any]:
        if self._unclaimed(wanted) == 0:
            return []
        scopes = self._query.scopes[scope : scope + self._index.scopes_at_once]
        search = Search(self._query, crawls[0], scopes, self._only_200)
        try:
            hits, cursor = self._index.page(self._crawl, search, cursor)
        except (RequestError, UsageError) as error:
            raise Refused("index", str(error)) from None
        except UNREADABLE as error:
            raise Refused("index", f"The index is unreadable here: {error!r}") from None
        admitted = (hit.record for hit in hits if search.admits(hit))
        records = list(islice(self._unseen(admitted), wanted))
        if wanted and records:
            return self._claim(request.url, os.urandom(8), records, crawls, scope, cursor, wanted)
        return [*self._hand_on(records), *self._after(crawls, scope, cursor, wanted)]

    def _unseen(self, records: Iterable[DomainRecord]) -> Iterator[DomainRecord]:
        seen, state = set(), self._crawl.state
        for record in records:
            if self._query.unique_urls:
                if (url := record.url or "") in seen or state.get(_SEEN_URLS, url) is not None:
                    continue
                seen.add(url)
            yield record

    def _hand_on(self, records: list[DomainRecord]) -> list[Any]:
        for record in records if self._query.unique_urls else ():
            self._crawl.state.add(_SEEN_URLS, record.url or "")
        self._crawl.state.inc_value("found", len(records))
        return [self._found(record) for record in records]

    # Retried pages run beside each other, on any worker. So a page first claims its share of the
    # limit, under the number still wanted, and a second step sees whether its claim was the first.

    def _unclaimed(self, wanted: int | None) -> int | None:
        while wanted and (claim := self._crawl.state.get(_CLAIMS, str(wanted))):
            wanted -= unpack(claim)[1]
        return wanted

    def _claim(
        self, label: str, page: bytes, records: list[DomainRecord], *place: Any
    ) -> list[Any]:
        *position, wanted = place
        if not (wanted := self._unclaimed(wanted)):
            return []
        self._crawl.state.add(_CLAIMS, str(wanted), pack([page, len(records[:wanted])]))
        arguments = page, msgspec.json.encode(records[:wanted]), *position, wanted
        return [
            new_step("share", label, *arguments, key=f"share {page.hex()} {wanted}", priority=-1)
        ]

    def do_share(self, request: Request, page: bytes, listed: bytes, *place: Any) -> list[Any]:
        (crawls, scope, cursor, wanted), records = place, _read_records(listed)
        if self._crawl.state.get(_CLAIMS, str(wanted)) != pack([page, len(records)]):
            return self._claim(request.url, page, records, *place)
        return [*self._hand_on(records), *self._after(crawls, scope, cursor, wanted - len(records))]
