"""Reads the answers whose headers libcurl rejects, over a connection that libcurl has made."""

import http.client
import io
from typing import Any

import gevent
import pycurl
import urllib3
from gevent.socket import wait_read, wait_write

from fetchman2.downloader.body import MAX_HEADER_BYTES, Body, header_refusal
from fetchman2.downloader.contract import broken_off, timed_out
from fetchman2.web import urls
from fetchman2.web.headers import Headers, wire_form
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response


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

    def sendall(self, data: bytes) -> None:
        while data:
            try:
                data = data[self._curl.send(data) :]
            except BlockingIOError:
                wait_write(self._descriptor)


class _TidiedReader(io.BufferedReader):
    """Keeps the real headers to itself, and shows http.client only how the body is framed."""

    def read_head(self) -> None:
        status, lines, room = super().readline(1024), [], MAX_HEADER_BYTES
        while (line := super().readline(room + 1)).strip(b"\r\n"):
            if (room := room - len(line)) < 0:
                raise header_refusal()
            lines.append(line.replace(b"\0", b" ").replace(b"\r", b" "))
        if not line:
            raise http.client.IncompleteRead(b"")
        self.headers = Headers.from_lines(lines)
        self._shown = [status, b"\r\n"]
        for name in ("Content-Length", "Transfer-Encoding"):
            for value in self.headers.getall(name)[:1]:
                self._shown.insert(1, wire_form(f"{name}: {value}\r\n"))

    def makefile(self, _mode: str) -> "_TidiedReader":
        return self

    def readline(self, size: int | None = -1, /) -> bytes:
        return self._shown.pop(0) if self._shown else super().readline(size)


def exchange(curl: Any, request: Outgoing, seconds: float | None) -> Response:
    connection, origin = _Connection(curl), urls.origin_of(request.url)
    client = http.client.HTTPConnection("unused")
    client.sock = connection
    defaults = {"Host": origin.partition("//")[2], "Accept-Encoding": "gzip"}
    headers = Headers(defaults)
    headers.update(request.headers)
    reader, body, response = _TidiedReader(connection), Body(request), None
    try:
        with gevent.Timeout(seconds, timed_out(request)):
            path = request.url.removeprefix(origin).partition("#")[0]
            sent = {name: wire_form(value) for name, value in headers.items()}
            client.request(request.method, path, request.body or None, sent)
            reader.read_head()
            answer = http.client.HTTPResponse(reader, method=request.method)  # type: ignore[arg-type]
            answer.begin()
            response = Response(request, answer.status, reader.headers)
            coding = {"content-encoding": reader.headers.get("content-encoding", "")}
            for chunk in urllib3.HTTPResponse(answer, coding, preload_content=False).stream():
                body.write(chunk)
            if answer.length:
                raise http.client.IncompleteRead(b"", answer.length)
    except (
        OSError,
        pycurl.error,
        http.client.HTTPException,
        urllib3.exceptions.HTTPError,
    ) as error:
        raise broken_off(repr(error), response, body) from None
    response.content = body.content()
    return response
