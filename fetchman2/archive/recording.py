"""What recording and replay agree on: how a request is named, and a file's index."""

import os
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
from isal import isal_zlib

from fetchman2.packing import pack
from fetchman2.web.headers import Headers
from fetchman2.web.request import Request, digest
from fetchman2.web.response import Response

GZIP = 16 + isal_zlib.MAX_WBITS
UNFINISHED = ".open"  # The suffix of a file that is being written, or whose writer was killed.
VARIANT_FIELD = "Fetchman2-Variant"  # In a request record: what HTTP does not show of a request.
SESSION_HEADER = "Fetchman2-Session"  # In an answer: the names of the cookies that it set.


class Answer(NamedTuple):
    key: bytes
    date: str
    offset: int
    length: int  # 0 for a record that needs the general reader.


def variant_of(request: Request) -> str:
    details = [request.session, request.render or False, request.key]
    return digest(pack(details)).hex() if any(details) else ""


def key_of(scrubbed: Request, variant: str) -> bytes:
    """From the method, URL, body and Range: a Request's own identity, as any WARC can give it."""
    if variant_of(scrubbed) or scrubbed.save_to:
        scrubbed = scrubbed.replace(session="", render=False, key=None, save_to=None)
    return scrubbed.fingerprint() + variant.encode()


def _index_path(warc: Path) -> Path:
    return warc.with_name(warc.name + ".index")


def write_index(warc: Path, answers: list[Answer]) -> None:
    _index_path(warc).write_bytes(msgspec.msgpack.encode((warc.stat().st_size, answers)))


def read_index(warc: Path) -> list[Answer] | None:
    """None if there is no index that fits the file. It only saves reading all of that."""
    try:
        stored = _index_path(warc).read_bytes()
        size, answers = msgspec.msgpack.decode(stored, type=tuple[int, list[Answer]])
    except (OSError, msgspec.DecodeError):
        return None
    return answers if size == warc.stat().st_size else None


def read_indexed(
    file: IO[bytes], answer: Answer, request: Request, max_size: int
) -> Response | None:
    """Our own records have one layout, which is three times quicker to cut up than to parse.

    None leaves it to the general reader, which can say what is wrong with a record.
    """
    inflater = isal_zlib.decompressobj(GZIP)
    try:
        record = inflater.decompress(
            os.pread(file.fileno(), answer.length, answer.offset), max_size
        )
        _, head, body = record.split(b"\r\n\r\n", 2)
        first_line, *lines = head.split(b"\r\n")
        status = int(first_line.split()[1])
    except (isal_zlib.error, ValueError, IndexError):  # type: ignore[misc]
        return None
    return Response(request, status, Headers.from_lines(lines), body[:-4]) if inflater.eof else None
