"""Reads the answers whose headers libcurl rejects, over a connection that libcurl has made."""

import http.client
import io
import re
from typing import Any

import gevent
import pycurl
from gevent.socket import wait_read, wait_write

from fetchman2.downloader.body import MAX_HEADER_BYTES, Body, header_refusal
from fetchman2.downloader.codings import ACCEPTED
from fetchman2.downloader.contract import timed_out
from fetchman2.downloader.libcurl import PLAIN_CLOSE
from fetchman2.errors import DownloadError
from fetchman2.web import urls
from fetchman2.web.headers import Headers, wire_form
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

CHUNK = 64 * 1024
_STATUS = re.compile(rb"(?is).{0,4}?HTTP\S*\s+([1-9]\d\d)")


class _Connection(io.RawIOBase):
    """As much of a socket as http.client needs."""

    def __init__(self, curl: Any) -> None:
        self._curl = curl
        self._descriptor = curl.getinfo(pycurl.ACTIVESOCKET)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        gevent.sleep(0)  # A server that never pauses must not keep the deadline from firing.
        while True:
            try:
                return int(self._curl.recv_into(buffer))
            except BlockingIOError:
                wait_read(self._descriptor)
            except pycurl.error as error:
                if PLAIN_CLOSE.search(str(error)):  # If that is too early, http.client says so.
                    return 0
                raise

    def sendall(self, data: bytes) -> None:
        while data:
            try:
                data = data[self._curl.send(data) :]
            except BlockingIOError:
                wait_write(self._descriptor)


class _TidiedReader(io.BufferedReader):
    """Keeps the real headers to itself, and shows http.client only how the body is framed."""

    def read_head(self) -> None:
        self._room, status = MAX_HEADER_BYTES, 100
        while status < 200:  # Interim answers come first.
            lines = self._lines() or self._lines() or [b""]
            if not (found := _STATUS.match(lines[0])):
                raise DownloadError(f"The answer is not HTTP: it begins {lines[0][:30]!r}")
            status = int(found[1])
        self.headers = Headers.from_lines(lines[1:])
        self._shown = [b"HTTP/1.1 %d\r\n" % status, *self._framing(), b"\r\n"]

    def _lines(self) -> list[bytes]:
        """Up to the next empty one."""
        lines: list[bytes] = []
        while line := super().readline(self._room + 1):
            self._room -= len(line)
            if self._room < 0:
                raise header_refusal()
            if not line.strip(b"\r\n"):
                return lines
            lines.append(line)
        raise DownloadError("The connection closed before the answer's headers had come")

    def _framing(self) -> list[bytes]:
        """A length that is no number is none, and the body then ends with the connection."""
        if "chunked" in self.headers.get("Transfer-Encoding", "").lower():
            return [b"Transfer-Encoding: chunked\r\n"]
        stated = {one.strip() for one in self.headers.get("Content-Length", "").split(",")}
        lengths = {int(one) for one in stated if one.isdecimal() and len(one) < 100}
        if len(lengths) > 1:
            raise DownloadError("The answer has several lengths, so where it ends is unknown")
        return [b"Content-Length: %d\r\n" % length for length in lengths]

    def makefile(self, _mode: str) -> "_TidiedReader":
        return self

    def readline(self, size: int | None = -1, /) -> bytes:
        return self._shown.pop(0) if self._shown else super().readline(size)


def exchange(curl: Any, request: Outgoing, milliseconds: int) -> Response:
    connection, origin = _Connection(curl), urls.origin_of(request.url)
    client = http.client.HTTPConnection("unused")
    client.sock = connection
    defaults = {"Host": origin.partition("//")[2], "Accept-Encoding": ACCEPTED}
    headers = Headers(defaults)
    headers.update(request.headers)
    reader, response = _TidiedReader(connection), None
    body = Body(request, lambda: reader.headers)
    try:
        with gevent.Timeout(milliseconds / 1000 or None, timed_out(request)):
            path = urls.target_of(request.url)
            sent = {name: wire_form(value) for name, value in headers.items()}
            client.request(request.method, path, request.body or None, sent)
            reader.read_head()
            answer = http.client.HTTPResponse(reader, method=request.method)  # type: ignore[arg-type]
            answer.begin()
            response = Response(request, answer.status, reader.headers)
            body.expect(answer.length)
            while chunk := answer.read1(CHUNK):
                body.write(chunk)
            if answer.length:
                raise http.client.IncompleteRead(b"", answer.length)
    except (OSError, pycurl.error, http.client.HTTPException) as error:
        raise body.broken_off(repr(error), response) from None
    return body.fill(response)
