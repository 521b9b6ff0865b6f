"""Receives a body, within its limit, into memory or into the request's file."""

from fetchman2.errors import Refused
from fetchman2.web.outgoing import Outgoing

MAX_HEADER_BYTES = 300 * 1024  # libcurl's own limit.


class Body:
    __slots__ = ("_chunks", "_keep", "_limit", "_size")

    def __init__(self, request: Outgoing) -> None:
        self._chunks: list[bytes] = []
        self._keep = request.sink.write if request.sink else self._chunks.append
        self._limit = request.max_size or 1 << 62
        self._size = 0

    def write(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > self._limit:
            raise Refused("max_size", f"The body is larger than max_size ({self._limit} bytes)")
        self._keep(chunk)

    def content(self) -> bytes:
        return b"".join(self._chunks)


def header_refusal() -> Refused:
    return Refused("max_header_size", "The answer's headers are too large or too many")
