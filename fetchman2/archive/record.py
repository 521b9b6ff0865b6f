"""`--record DIR`: each worker appends what it sends and receives to a WARC file of its own.

The records are put together here, since warcio's writer re-encodes header values that are not
ASCII, and compresses so hard that it would set the pace of the crawl.
"""

import fcntl
import os
from base64 import b32encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha1
from http import HTTPStatus
from io import FileIO
from itertools import chain
from pathlib import Path
from typing import IO
from uuid import uuid4

from isal import isal_zlib

from fetchman2.archive import recording, scrub
from fetchman2.archive.recording import SESSION_HEADER, UNFINISHED, VARIANT_FIELD, Answer
from fetchman2.errors import Halt, UsageError
from fetchman2.extension import Crawl
from fetchman2.result import Result
from fetchman2.web import urls
from fetchman2.web.headers import wire_form
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

MAX_FILE_SIZE = 1_000_000_000  # As the WARC standard suggests.
_FRAMING = ("content-encoding", "transfer-encoding", "content-length")
_REASONS = {status.value: status.phrase for status in HTTPStatus}


class Recorder:
    def __init__(self, folder: str, max_file_size: int = MAX_FILE_SIZE) -> None:
        self.folder = Path(folder).absolute()
        self._max_file_size = max_file_size
        self._file: FileIO | None = None
        self._size = 0
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot record in the folder {folder!r}: {error.strerror}.") from None

    def open(self, crawl: Crawl) -> None:
        self._spider_id = crawl.spider_id
        self._finish_abandoned()

    def review(self, crawl: Crawl, result: Result) -> None:
        self._finish_abandoned()

    def after_download(self, request: Outgoing, response: Response) -> None:
        if request.is_probe:  # It may fail, and would then take a good answer's place.
            return
        sent, variant = scrub.scrub_request(request), recording.variant_of(request)
        date, answer_id = _now(), _new_id()
        about = {"WARC-Date": date, "WARC-Target-URI": sent.url}
        asked = {"WARC-Concurrent-To": answer_id} | ({VARIANT_FIELD: variant} if variant else {})
        cut = {"WARC-Truncated": "disconnect"} if response.truncated else {}
        try:
            if self._file is None:
                self._begin_file()
            self._append(_record("request", _new_id(), about | asked, _head_of(sent), [sent.body]))
            offset = self._size
            self._append(_record("response", answer_id, about | cut, *_received(sent, response)))
            if response.status_code != 304:
                key, length = recording.key_of(sent, variant), 0 if cut else self._size - offset
                self._answers.append(Answer(key, date.rstrip("Z"), offset, length))
            if self._size >= self._max_file_size:
                self.close()
        except OSError as error:
            raise Halt(f"Cannot record in {self.folder}: {error.strerror}.") from None

    def _append(self, record: Iterator[bytes]) -> None:
        """Unbuffered, so that a page is in the file before its commit can say that it is done."""
        assert self._file is not None
        end = self._size
        try:
            for piece in record:
                while piece:
                    written = os.pwrite(self._file.fileno(), piece, end)
                    piece, end = piece[written:], end + written
        except BaseException:
            self._file.truncate(self._size)
            raise
        self._size = end

    def _begin_file(self) -> None:
        name = f"{self._spider_id}-{datetime.now(UTC):%Y%m%d%H%M%S}-{os.urandom(4).hex()}.warc.gz"
        self._path = self.folder / name.replace(":", "_")
        self._file = file = FileIO(f"{self._path}{UNFINISHED}", "x")
        fcntl.flock(file, fcntl.LOCK_EX)  # It tells others that the writer lives.
        self._size, self._answers = 0, list[Answer]()
        about = {"WARC-Date": _now(), "WARC-Filename": self._path.name}
        facts = b"software: fetchman2\r\nformat: WARC File Format 1.1\r\n"
        self._append(_record("warcinfo", _new_id(), about, facts))

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            with file:
                os.rename(f"{self._path}{UNFINISHED}", self._path)
            with suppress(OSError):  # Replay can do without it.
                recording.write_index(self._path, self._answers)

    def _finish_abandoned(self) -> None:
        """Cut a killed worker's file back to its last whole answer, and give it its name."""
        for path in self.folder.glob(f"*.warc.gz{UNFINISHED}"):
            with suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path.stat().st_size:  # An empty one may be about to be locked.
                    from fetchman2.archive.warc import BrokenRecord, scan

                    whole = 0
                    for found in scan(file, max_size=1 << 62):
                        if not isinstance(found, BrokenRecord) and found.type != "request":
                            whole = found.offset + found.length
                    file.truncate(whole)
                    path.rename(path.with_suffix(""))


def _head_of(request: Outgoing) -> bytes:
    origin = urls.origin_of(request.url)
    headers = scrub.scrub_headers(request.headers, sent=True)
    if "host" not in request.headers:
        headers.insert(0, ("Host", origin.partition("//")[2]))
    if request.body and "content-length" not in request.headers:
        headers.append(("Content-Length", str(len(request.body))))
    target = request.url[len(origin) :].partition("#")[0]
    return _head(f"{request.method} {target} HTTP/1.1", headers)


class _SavedBody:
    """The body of a `save_to` request, which may not fit in memory. It can be read twice."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(lambda: self._file.read(1 << 20), b"")


def _received(sent: Outgoing, response: Response) -> tuple[bytes, Iterable[bytes]]:
    """The body was decoded on arrival, so the headers that framed it are replaced."""
    body: Iterable[bytes]
    if sent.sink and sent.sink.size:
        body, size = _SavedBody(sent.sink.file), sent.sink.size
    else:
        content = scrub.scrub_answer(response, sent)
        body, size = [content], len(content)
    headers = scrub.scrub_headers(response.headers, sent=False)
    if names := scrub.names_of_cookies_set(response):
        headers.append((SESSION_HEADER, " ".join(names)))
    if sent.method != "HEAD":
        headers = [pair for pair in headers if pair[0].lower() not in _FRAMING]
        headers.append(("Content-Length", str(size)))
    status = response.status_code
    return _head(f"HTTP/1.1 {status} {_REASONS.get(status, 'Unknown')}", headers), body


def _head(first_line: str, fields: Iterable[tuple[str, str]]) -> bytes:
    return wire_form("\r\n".join([first_line, *map(": ".join, fields), "\r\n"]))


def _record(
    kind: str, name: str, about: dict[str, str], head: bytes, body: Iterable[bytes] = ()
) -> Iterator[bytes]:
    """One gzip member, in pieces."""
    block, payload, length = sha1(head), sha1(), len(head)
    for chunk in body:
        block.update(chunk)
        payload.update(chunk)
        length += len(chunk)
    fields = {"WARC-Type": kind, "WARC-Record-ID": name, **about}
    fields["WARC-Block-Digest"] = _labelled(block.digest())
    if kind == "warcinfo":
        fields["Content-Type"] = "application/warc-fields"
    else:
        fields["Content-Type"] = f"application/http; msgtype={kind}"
        fields["WARC-Payload-Digest"] = _labelled(payload.digest())
    fields["Content-Length"] = str(length)
    deflater = isal_zlib.compressobj(1, wbits=recording.GZIP)
    yield from map(deflater.compress, chain([_head("WARC/1.1", fields.items()) + head], body))
    yield deflater.compress(b"\r\n\r\n") + deflater.flush()


def _labelled(sha1_digest: bytes) -> str:
    return "sha1:" + b32encode(sha1_digest).decode()


def _new_id() -> str:
    return f"<urn:uuid:{uuid4()}>"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
