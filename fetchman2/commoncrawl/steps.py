"""The hook that answers steps, and the steps that turn files into captures."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import filterfalse
from pathlib import Path
from string import punctuation
from typing import IO, Any
from urllib.parse import quote

import gevent
import msgspec

from fetchman2.archive.warc import ArchiveRecord, BrokenRecord, read_record, scan
from fetchman2.commoncrawl.data import Data
from fetchman2.commoncrawl.query import Index, Query
from fetchman2.commoncrawl.records import Capture, DomainRecord, in_utc
from fetchman2.commoncrawl.searching import Searching
from fetchman2.commoncrawl.sources import HtmlFiles, is_archive, read_record_file
from fetchman2.commoncrawl.step import Answer, is_step, new_step
from fetchman2.errors import Refused, RequestError, UsageError
from fetchman2.extension import Crawl
from fetchman2.result import Result
from fetchman2.web.request import Request
from fetchman2.web.response import Response

STRETCH = 4 * 1024 * 1024  # Of an archive, for one step.
_LANES = 8  # So many archives are read at a time. Each that ends starts a later one.
_BLOCK = 1024 * 1024
_SMALL = 256 * 1024  # Larger records are not held many at a time.
_PAGE_TYPES = ("response", "resource", "conversion")
_to_json = msgspec.json.encode
_read_line = msgspec.json.Decoder(tuple[DomainRecord, dict[str, Any]]).decode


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
        if isinstance(query := self._source, Query):
            self._searching = Searching(crawl, query, self._index, self._found, self._only_200)

    def first(self) -> Iterator[Any]:
        source = self._source
        if isinstance(source, Query):
            yield new_step("crawls", "cc://index/collinfo.json")
        elif isinstance(source, HtmlFiles):
            yield from (new_step("page", name, name) for name in source.names)
        else:
            for lane in range(_LANES):
                yield from self._archive_steps(lane)
            for name in filterfalse(is_archive, source):
                yield from self._lines(name)

    def download(self, record: DomainRecord, info: dict[str, Any]) -> Request:
        if not 0 < record.length <= self._crawl.settings.max_size:
            why = f"{record.filename} at offset {record.offset} has a length of {record.length}"
            return new_step("broken", "cc://data/", f"{why}, which is 0 or above max_size")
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
        doer = self._searching if kind in Searching.STEPS else self
        return Answer(request, getattr(doer, f"do_{kind}")(request, *arguments))

    def after_response(self, response: Response) -> Answer | None:
        """The archived status stays inside the capture, or a 503 of 2014 would be retried."""
        request = response.request
        if request.callback != "take_step" or is_step(request) or response.status_code >= 300:
            return None
        return Answer(request, self.do_record(request, request.meta["line"], response.content))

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
        return self._searching.after_failed(*place)

    def _lines(self, name: str) -> Iterator[Request]:
        for line in read_record_file(name):
            yield new_step("broken", name, line) if isinstance(line, str) else self.download(*line)

    def do_broken(self, _request: Request, why: str) -> None:
        raise Refused("broken_record", why)

    def do_page(self, request: Request, name: str) -> Capture:
        files = self._source
        assert isinstance(files, HtmlFiles)
        try:
            return files.read(name, request, datetime.fromtimestamp(self._crawl.run.started, UTC))
        except OSError as error:
            raise Refused("unreadable", str(error)) from None

    def do_record(self, request: Request, line: bytes, stored: bytes) -> Capture:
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
        return [new_step("archive", label, number, offset, priority=-1, errback="skip_step")]

    def do_archive(self, request: Request, number: int, offset: int) -> list[Request]:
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
                yield new_step("broken", label, str(found), key=key)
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
                yield new_step("record", _naming(label, record), line, stored, key=key)
            else:
                self._crawl.stats.inc_value(f"other_records/{found.type[:20]}")
        yield from self._archive_steps(number + _LANES)


def _digest_of(record: ArchiveRecord) -> str | None:
    algorithm, _, value = record.headers.get("WARC-Payload-Digest", "").partition(":")
    return value if algorithm.lower() == "sha1" else None
