"""Receives a body, within its limit, into memory or into the request's file."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from fetchman2.downloader.codings import BadCoding, Decoder, codings_of, size_refusal
from fetchman2.errors import DownloadError, Halt, Refused
from fetchman2.web.filenames import offered_extension
from fetchman2.web.headers import Headers
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response, read_content_type

MAX_HEADER_BYTES = 300 * 1024  # libcurl's own limit.
IN_MEMORY = 1024 * 1024  # Hundreds of downloads run at once, so a larger one waits on disk.
NO_LIMIT = 1 << 62
_GZIP_ENDINGS = (".gz", ".tgz", ".svgz")
_GZIP_TYPES = ("application/gzip", "application/x-gzip", "application/x-tgz")


class Body:
    """Takes the bytes as they were sent. In memory they stay compressed until all have come.

    `headers` gives the answer's headers, and is not called before the first byte of the body.
    It is None for bytes that are decoded already.
    """

    __slots__ = ("_chunks", "_decoder", "_headers", "_limit", "_request", "_spill", "size")

    def __init__(self, request: Outgoing, headers: Callable[[], Headers] | None) -> None:
        self._request = request
        self._headers = headers
        self._chunks: list[bytes] = []
        self._decoder: Decoder | None = None
        self._limit = request.max_size or NO_LIMIT
        self._spill: IO[bytes] | None = None
        self.size = 0

    def expect(self, length: int | None) -> None:
        """Refuse a body by its Content-Length, before any of it is read."""
        if length and length > self._limit:
            raise size_refusal(self._limit)

    def write(self, chunk: bytes) -> None:
        is_first = not self.size
        self.size += len(chunk)
        if self.size > self._limit:
            self.discard()
            raise size_refusal(self._limit)
        if (sink := self._request.sink) is None:
            return self._chunks.append(chunk) if self.size <= IN_MEMORY else self._put_aside(chunk)
        if is_first and self._headers:
            self._decoder = self._decoder_into(sink.write, self._headers())
        (self._decoder or sink).write(chunk)

    def _put_aside(self, chunk: bytes) -> None:
        try:
            self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
            self._spill.writelines([*self._chunks, chunk])
        except OSError as error:
            raise Halt(f"Cannot keep a large body in a temporary file: {error.strerror}") from None
        self._chunks.clear()

    def fill(self, response: Response) -> Response:
        """All has come. The status of an error page is worth having even if its body is damaged."""
        try:
            self._finish(response)
        except BadCoding as error:
            response.truncated = True
            if response.status_code < 400:
                error.response = response
                raise
        return response

    def broken_off(self, message: str, response: Response | None) -> DownloadError:
        """The error for an answer that ended early. It carries what did come."""
        error = DownloadError(message)
        if response is not None:
            with suppress(BadCoding):
                self._finish(response)
            response.truncated, error.response = True, response
        return error

    def discard(self) -> None:
        """An error's traceback would keep the bytes for as long as the error lives."""
        self._chunks.clear()
        if self._spill:
            self._spill.close()
            self._spill = None

    def _finish(self, response: Response) -> None:
        content = b"".join(self._chunks)
        pieces: list[bytes] = []
        if self._spill:
            self._spill.seek(0)
            content = self._spill.read()
        self.discard()
        if content and self._headers and "content-encoding" in response.headers:
            self._decoder = self._decoder_into(pieces.append, response.headers)
        if self._decoder is None:
            response.content = content
            return
        try:
            self._decoder.write(content)
            self._decoder.finish()
        except Refused:
            pieces.clear()
            raise
        finally:
            response.content = b"".join(pieces)

    def _decoder_into(self, keep: Callable[[bytes], object], headers: Headers) -> Decoder | None:
        if not (codings := codings_of(headers.get("content-encoding", ""))):
            return None
        request = self._request
        is_gz_file = request.sink is not None and (
            str(request.save_to).lower().endswith(_GZIP_ENDINGS)
            or offered_extension(request.url, headers).endswith(_GZIP_ENDINGS)
            or read_content_type(headers.get("content-type", ""))[0] in _GZIP_TYPES
        )
        return Decoder(codings, keep, self._limit, is_gz_file)


def header_refusal() -> Refused:
    return Refused("max_header_size", "The answer's headers are too large or too many")
