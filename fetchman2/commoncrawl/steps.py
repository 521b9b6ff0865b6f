"""Turns a query or files into requests. Each step is a queued request itself, so a run resumes.

A step reaches no server: this hook answers it, fetching what it needs through the gateways.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import filterfalse, islice
from pathlib import Path
from string import punctuation
from typing import IO, Any
from urllib.parse import quote

import gevent
import msgspec

from fetchman2.archive.warc import ArchiveRecord, BrokenRecord, read_record, scan
from fetchman2.commoncrawl.data import Data
from fetchman2.commoncrawl.query import UNREADABLE, Index, Query, Search, crawl_id, list_crawls
from fetchman2.commoncrawl.records import Capture, DomainRecord, in_utc
from fetchman2.commoncrawl.sources import HtmlFiles, is_archive, read_record_file
from fetchman2.errors import Refused, RequestError, UsageError
from fetchman2.extension import Crawl
from fetchman2.packing import pack, unpack
from fetchman2.result import Result
from fetchman2.web.request import Request
from fetchman2.web.response import Response

STRETCH = 4 * 1024 * 1024  # Of an archive, for one step.
_LANES = 8  # So many archives are read at a time. Each that ends starts a later one.
_BLOCK = 1024 * 1024
_SMALL = 256 * 1024  # Larger records are not held many at a time.
_PAGE_TYPES = ("response", "resource", "conversion")
_SEEN_URLS, _CLAIMS = "cc/urls", "cc/claims"
_STEP = Request("http://localhost/", callback="take_step", required=True)
_to_json = msgspec.json.encode
_read_line = msgspec.json.Decoder(tuple[DomainRecord, dict[str, Any]]).decode
_read_records = msgspec.json.Decoder(list[DomainRecord]).decode


class Answer(Response):
    """To a step: the items and requests that it gives, or the capture that it is."""

    def __init__(self, request: Request, outcome: Capture | list[Any]) -> None:
        # With the page, so that it is kept with the failure if an extractor stumbles on it.
        page = (outcome.headers, outcome.content) if isinstance(outcome, Capture) else ((), b"")
        super().__init__(request, 200, *page)
        self.outcome = outcome


def is_step(request: Request) -> bool:
    return "step" in request.meta


def _step(kind: str, label: str, *arguments: Any, key: str = "", **options: Any) -> Request:
    """`label` stands as its URL in logs and in the list of failures."""
    if "://" not in label:
        label = f"file://localhost{quote(str(Path(label).absolute()))}"
    key = key or f"{kind} {arguments}"
    step = _STEP.replace(meta={"step": [kind, *arguments]}, key=key, **options)
    step.url = label  # It need not be an http(s) URL, since it is never sent.
    return step


def _naming(url: str, record: DomainRecord) -> str:
    """A fragment is never sent, but it tells in a log which of a file's pages is meant."""
    return f"{url}#{quote((record.url or '')[:500], punctuation)}"


class Steps:
    """`found` says what becomes of each record of a query: a request, an item or None."""

    def __init__(
        self,
        source: Query | HtmlFiles | list[str],
        found: Callable[[DomainRecord], Any],
        *,
        index: Index,
        download_method: str,
        only_200: bool,
    ) -> None:
        self._source, self._found, self._index = source, found, index
        self._download_method, self._only_200 = download_method, only_200
        self._archives = list(filter(is_archive, source)) if isinstance(source, list) else []

    def open(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._data = Data(crawl, self._download_method, _BLOCK, 3 * _LANES)

    def first(self) -> Iterator[Any]:
        source = self._source
        if isinstance(source, Query):
            yield _step("crawls", "cc://index/collinfo.json")
        elif isinstance(source, HtmlFiles):
            yield from (_step("page", name, name) for name in source.names)
        else:
            for lane in range(_LANES):
                yield from self._archive_steps(lane)
            for name in filterfalse(is_archive, source):
                yield from self._lines(name)

    def download(self, record: DomainRecord, info: dict[str, Any]) -> Request:
        if not 0 < record.length <= self._crawl.settings.max_size:
            why = f"{record.filename} at offset {record.offset} has a length of {record.length}"
            return _step("broken", "cc://data/", f"{why}, which is 0 or above max_size")
        key = f"{record.filename} {record.offset} {info}"
        request = self._data.request(
            record.filename, record.offset, record.length, required=True, callback="take_step",
            meta={"line": _to_json((record, info))}, key=key,
        )  # fmt: skip
        request.url = _naming(request.url, record)
        return request

    def before_request(self, request: Request) -> Answer | None:
        if not is_step(request):
            return None
        kind, *arguments = request.meta["step"]
        return Answer(request, getattr(self, f"_do_{kind}")(request, *arguments))

    def after_response(self, response: Response) -> Answer | None:
        """The archived status stays inside the capture, or a 503 of 2014 would be retried."""
        request = response.request
        if request.callback != "take_step" or is_step(request) or response.status_code >= 300:
            return None
        return Answer(request, self._do_record(request, request.meta["line"], response.content))

    def review(self, crawl: Crawl, result: Result) -> None:
        if result["truncated"]:
            result.notes.append(f"The archive has only the start of {result['truncated']:,} pages.")
        if isinstance(query := self._source, Query):
            at_limit = ", which is its limit" if result["found"] == query.limit else ""
            result.notes.append(f"Captures that the query found: {result['found']:,}{at_limit}.")
        self._index.review(crawl, result)

    def after_failed(self, step: Request) -> list[Request]:
        kind, *place = step.meta["step"]
        if kind == "archive":
            return self._archive_steps(place[0] + _LANES)
        crawls, scope, cursor, wanted = place
        return self._after(crawls, scope, self._index.skip(cursor), wanted)

    # Files

    def _lines(self, name: str) -> Iterator[Request]:
        for line in read_record_file(name):
            yield _step("broken", name, line) if isinstance(line, str) else self.download(*line)

    def _do_broken(self, _request: Request, why: str) -> None:
        raise Refused("broken_record", why)

    def _do_page(self, request: Request, name: str) -> Capture:
        files = self._source
        assert isinstance(files, HtmlFiles)
        try:
            return files.read(name, request, datetime.fromtimestamp(self._crawl.run.started, UTC))
        except OSError as error:
            raise Refused("unreadable", str(error)) from None

    def _do_record(self, request: Request, line: bytes, stored: bytes) -> Capture:
        (record, info), max_size = _read_line(line), self._crawl.settings.max_size
        try:
            archived = read_record(stored, 0, max_size)
            # A right gzip member at a wrong offset would pass for the page.
            found, expected = _digest_of(archived), (record.digest or "").rpartition(":")[2]
            if found and expected and found != expected:
                raise BrokenRecord(f"has the digest {found}, not {expected}", 0)
            if archived.type not in (*_PAGE_TYPES, "revisit"):
                raise BrokenRecord(f"is a {archived.type} record, not a page", 0)
            record.url = record.url or archived.url
            capture = Capture.of(archived, record, request, max_size)
        except BrokenRecord as broken:
            where = f"The record at offset {record.offset} of {record.filename}"
            raise Refused("broken_record", f"{where} {broken.why}") from None
        capture.metadata.additional_info = info
        if len(archived.block) + len(capture.content) < _SMALL:
            # Unpacking a batch and then extracting from it keeps each stage in the CPU's caches.
            gevent.sleep(0)
        return capture

    def _archive_steps(self, number: int, offset: int = 0) -> list[Request]:
        """Behind the records already found, so that the queue holds only a few stretches."""
        if number >= len(self._archives):
            return []
        label = self._archives[number]
        label = f"cc://data/{label}" if label.startswith("crawl-data/") else label
        return [_step("archive", label, number, offset, priority=-1, errback="skip_step")]

    def _do_archive(self, request: Request, number: int, offset: int) -> list[Request]:
        name = self._archives[number]
        try:
            with open(name, "rb") if Path(name).is_file() else self._data.open(name) as file:
                return list(self._stretch(file, request.url, number, offset))
        except (RequestError, OSError) as error:
            raise Refused("unreadable", f"From offset {offset} on: {error}") from None

    def _stretch(self, file: IO[bytes], label: str, number: int, start: int) -> Iterator[Request]:
        """Each record goes into the queue as it is stored, for any worker to take."""
        name = self._archives[number]
        for found in scan(file, self._crawl.settings.max_size, start):
            key = f"{number} {found.offset}"
            if isinstance(found, BrokenRecord):
                yield _step("broken", label, str(found), key=key)
            elif found.offset >= start + STRETCH:
                yield from self._archive_steps(number, found.offset)
                return
            elif found.type in _PAGE_TYPES and found.url.lower().startswith(("http:", "https:")):
                record = DomainRecord(name, found.url, found.offset, found.length)
                record.digest = _digest_of(found)
                with suppress(UsageError):
                    record.timestamp = in_utc(found.headers.get("WARC-Date"))
                file.seek(found.offset)
                line, stored = _to_json((record, {})), file.read(found.length)
                yield _step("record", _naming(label, record), line, stored, key=key)
            else:
                self._crawl.stats.inc_value(f"other_records/{found.type[:20]}")
        yield from self._archive_steps(number + _LANES)

    # A query is one chain of steps, so its order is fixed.

    @property
    def _query(self) -> Query:
        assert isinstance(self._source, Query)
        return self._source

    def _do_crawls(self, _request: Request) -> list[Request]:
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
        return [_step("search", label, *place, key=key, priority=-1, errback="skip_step")]

    def _after(
        self, crawls: list[str], scope: int, cursor: Any, wanted: int | None
    ) -> list[Request]:
        scope += self._index.scopes_at_once if cursor is None else 0
        return self._search_steps(crawls, scope, cursor, wanted)

    def _do_search(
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
        arguments = page, _to_json(records[:wanted]), *position, wanted
        return [_step("share", label, *arguments, key=f"share {page.hex()} {wanted}", priority=-1)]

    def _do_share(self, request: Request, page: bytes, listed: bytes, *place: Any) -> list[Any]:
        (crawls, scope, cursor, wanted), records = place, _read_records(listed)
        if self._crawl.state.get(_CLAIMS, str(wanted)) != pack([page, len(records)]):
            return self._claim(request.url, page, records, *place)
        return [*self._hand_on(records), *self._after(crawls, scope, cursor, wanted - len(records))]


def _digest_of(record: ArchiveRecord) -> str | None:
    algorithm, _, value = record.headers.get("WARC-Payload-Digest", "").partition(":")
    return value if algorithm.lower() == "sha1" else None
