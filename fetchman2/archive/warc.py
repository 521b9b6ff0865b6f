"""Reads WARC and ARC records, plain or gzipped one by one.

warcio reads ARC heads and chunked bodies. The framing is done here, since warcio takes a record
that is cut short or damaged for a whole one, cannot go on after it, and inflates without a bound.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import SEEK_END, BytesIO
from string import punctuation
from typing import IO
from urllib.parse import quote

from isal import isal_zlib as zlib
from warcio.bufferedreaders import ChunkedDataReader
from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecordLoader

from fetchman2.downloader.codings import GZIP_MAGIC, BadCoding, CutShort, Decoder, codings_of
from fetchman2.errors import DownloadError, Refused
from fetchman2.web.headers import Headers
from fetchman2.web.request import Request
from fetchman2.web.response import Response

MAX_SIZE = 64 * 1024 * 1024
_MAX_HEAD = 256 * 1024
_CHUNK = 16 * 1024  # Inflates to 16 MB at most.
_PLAIN_START = rb"WARC/[01]\.\d+\r?\n|[a-z]+:[^\n]{1,8000} \S+ \d{14} \S+ -?\d+\r?\n"
_STARTS_PLAIN = re.compile(_PLAIN_START)
_NEXT_PLAIN = re.compile(rb"(?<=\n)(?:%s)" % _PLAIN_START)
_NEXT_GZIP = re.compile(GZIP_MAGIC)
_HEAD_END = re.compile(rb"\n\r?\n")
_STATUS = re.compile(rb"HTTP/[\d.]+ +(\d{3})\b")
_loader = ArcWarcRecordLoader(verify_http=False, arc2warc=True)


class BrokenRecord(DownloadError):
    """`cut`: the data ends inside the record. `end`: the offset after it, where that is known."""

    def __init__(self, why: str, offset: int, *, cut: bool = False, end: int = 0) -> None:
        super().__init__(f"The record at offset {offset} {why}", permanent=True)
        self.why, self.offset, self.cut, self.end = why, offset, cut, end


@dataclass
class ArchiveRecord:
    """An ARC record reads as the WARC record that it would convert to."""

    headers: Headers
    block: bytes  # For a request or a response: the HTTP head and body, as stored.
    offset: int
    length: int  # In the file, up to the next record.

    @property
    def type(self) -> str:
        return self.headers.get("WARC-Type", "")

    @property
    def url(self) -> str:
        return self.headers.get("WARC-Target-URI", "")

    @property
    def truncated(self) -> str | None:
        """Why the crawler kept only part of the body, such as "length", if it did."""
        return self.headers.get("WARC-Truncated")

    @cached_property
    def http(self) -> tuple[bytes, Headers, bytes]:
        """The first line, headers and stored body. Other types of record are all body."""
        is_http = self.type in ("request", "response", "revisit")
        if not (is_http and self.url.lower().startswith(("http:", "https:"))):
            return b"", Headers({"Content-Type": self.headers.get("Content-Type", "")}), self.block
        head, body = [*_HEAD_END.split(self.block, 1), b""][:2]
        first, *lines = head.splitlines() or [b""]
        headers = Headers.from_lines(filter(None, lines))
        # Common Crawl's August 2018 crawl has one line break too many before each body.
        if body.startswith(b"\r\n") and headers.get("Content-Length") == str(len(body) - 2):
            body = body[2:]
        return first, headers, body

    def response(self, request: Request | None = None, max_size: int = MAX_SIZE) -> Response:
        return Response(request or Request(self.url), *self.answer(max_size))

    def answer(self, max_size: int) -> tuple[int, Headers, bytes]:
        """The status, headers and decoded body. A `resource` or `conversion` reads as a 200."""
        first, headers, body = self.http
        status = _STATUS.match(first)
        if self.type in ("request", "response") and not status:
            raise BrokenRecord("holds no HTTP answer", self.offset)
        if "chunked" in headers.get("Transfer-Encoding", "").lower():
            body = ChunkedDataReader(BytesIO(body)).read()  # Leaves an unchunked body as it is.
        if body and (codings := codings_of(headers.get("Content-Encoding", ""))):
            body = self._decoded(body, codings, max_size)
        return int(status[1]) if status else 200, headers, body

    def _decoded(self, body: bytes, codings: tuple[str, ...], max_size: int) -> bytes:
        """Some archivers decode a body and keep its header, so the bytes have the last word."""
        pieces: list[bytes] = []
        try:
            decoder = Decoder(codings, pieces.append, max_size)
            decoder.write(body)
            decoder.finish()
        except Refused:
            raise _too_large(self.offset, max_size) from None
        except CutShort:  # Archivers keep only so much of a body.
            return b"".join(pieces) or body
        except BadCoding:
            if body.startswith(GZIP_MAGIC):
                raise BrokenRecord("has a damaged gzip body", self.offset) from None
            return body
        return b"".join(pieces)


def read_record(
    source: IO[bytes] | bytes, offset: int = 0, max_size: int = MAX_SIZE
) -> ArchiveRecord:
    """The record at this offset of a seekable file, or of bytes. Raises BrokenRecord."""
    file = BytesIO(source) if isinstance(source, bytes) else source
    file.seek(offset)
    start = file.read(len(GZIP_MAGIC))
    file.seek(offset)
    if not GZIP_MAGIC.startswith(start):
        return _read_plain(file, offset, max_size)
    member, end = _inflate(file, offset, max_size)
    try:
        record = _read_plain(BytesIO(member), 0, max_size, is_member=True)
    except BrokenRecord as broken:
        raise BrokenRecord(broken.why, offset, end=end) from None
    record.offset, record.length = offset, end - offset
    return record


def walk(file: IO[bytes], max_size: int = MAX_SIZE) -> Iterator[ArchiveRecord]:
    """Every record of a seekable file, one at a time. Raises BrokenRecord at the first fault."""
    for found in scan(file, max_size):
        if isinstance(found, BrokenRecord):
            raise found
        yield found


def scan(
    file: IO[bytes], max_size: int = MAX_SIZE, offset: int = 0
) -> Iterator[ArchiveRecord | BrokenRecord]:
    """Like `walk`, but a damaged stretch is yielded, and the records after it are still found."""
    file.seek(offset)
    next_start = _NEXT_PLAIN if _STARTS_PLAIN.match(file.read(8192)) else _NEXT_GZIP
    size = file.seek(0, SEEK_END)
    lost = False  # What looks like a record's start inside a damaged one is no further fault.
    while offset < size:
        try:
            record = read_record(file, offset, max_size)
        except BrokenRecord as broken:
            if broken.end or not lost:
                yield broken
            lost = not broken.end
            offset = broken.end or _search(file, next_start, offset + 1)
        else:
            yield record
            offset, lost = offset + record.length, False


def _search(file: IO[bytes], start: re.Pattern[bytes], offset: int) -> int:
    """The offset of the next match, or else one at or past the end."""
    while True:
        file.seek(offset)
        if not (window := file.read(2 * _CHUNK)):
            return offset
        if found := start.search(window):
            return offset + found.start()
        offset += _CHUNK


def _too_large(offset: int, max_size: int, end: int = 0) -> BrokenRecord:
    return BrokenRecord(f"is larger than max_size, {max_size} bytes", offset, end=end)


def _inflate(file: IO[bytes], offset: int, max_size: int) -> tuple[bytes, int]:
    """One gzip member, checksum verified, and the offset after it."""
    inflater, parts, size = zlib.decompressobj(16 + zlib.MAX_WBITS), [], 0
    while not inflater.eof:
        if not (chunk := file.read(_CHUNK)):
            raise BrokenRecord("is cut short", offset, cut=True)
        try:
            part = inflater.decompress(chunk)
        except zlib.error as error:  # type: ignore[misc]  # Its stubs are wrong.
            raise BrokenRecord(f"is damaged ({error})", offset) from None
        if size <= max_size + _MAX_HEAD:  # Past that, its head is enough to say what is wrong.
            parts.append(part)
        size += len(part)
    return b"".join(parts), file.tell() - len(inflater.unused_data)


def _read_plain(
    file: IO[bytes], offset: int, max_size: int, *, is_member: bool = False
) -> ArchiveRecord:
    first = file.readline(_MAX_HEAD)
    if not _STARTS_PLAIN.match(first):
        cut = not first.endswith(b"\n") and len(first) < _MAX_HEAD
        raise BrokenRecord(f"is not WARC or ARC: it begins {first[:30]!r}", offset, cut=cut)
    is_arc = not first.startswith(b"WARC/")
    headers = _arc_head(file, first, offset) if is_arc else _warc_head(file)
    stated = headers.get("Content-Length", "")
    length = int(stated) if stated.isdecimal() and len(stated) < 20 else -1
    if length > max_size:
        raise _too_large(offset, max_size)
    if is_arc and is_member:  # Common Crawl's ARC lengths are not all right, but its members are.
        return ArchiveRecord(headers, file.read().removesuffix(b"\n"), offset, 0)
    block = file.read(max(length, 0))
    end = block_end = file.tell()
    while (following := file.readline(_MAX_HEAD)) in (b"\r\n", b"\n"):
        end = file.tell()
    if length < 0:
        raise BrokenRecord("has no valid length", offset, cut=not following)
    if len(block) < length or (not (block or following) and end == block_end):
        raise BrokenRecord("is cut short", offset, cut=True)
    if is_member and _STARTS_PLAIN.match(following):
        why = "is one of several gzipped together: unzip the file, or run `warcio recompress`"
        raise BrokenRecord(why, offset)
    if following.strip() and (is_member or end == block_end):
        raise BrokenRecord("is not as long as it says", offset)
    return ArchiveRecord(headers, block, offset, end - offset)


def _warc_head(file: IO[bytes]) -> Headers:
    """By the parser of HTTP's headers, which is several times faster than warcio's."""
    lines, room = [], _MAX_HEAD
    while (line := file.readline(room)).strip():
        lines.append(line)
        room -= len(line)
    headers = Headers.from_lines(lines)
    url = headers.get("WARC-Target-URI", "")
    if url.startswith("<") or " " in url or not url.isascii():  # Wget 1.19 wrote <brackets>.
        url = quote(url.removeprefix("<").removesuffix(">"), punctuation, "latin-1")
        headers["WARC-Target-URI"] = url
    return headers


def _arc_head(file: IO[bytes], first: bytes, offset: int) -> Headers:
    try:
        head = _loader.parse_record_stream(file, first, "arc", no_record_parse=True)
        headers = Headers(head.rec_headers.headers)
    except (ArchiveLoadFailed, ValueError) as error:
        raise BrokenRecord(f"has an unreadable head ({error})", offset) from None
    if head.rec_type == "warcinfo":  # Its length counts two lines that have now been read.
        headers["Content-Length"] = str(head.length)
    return headers
