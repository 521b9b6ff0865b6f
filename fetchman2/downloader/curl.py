"""The default downloader: libcurl's multi interface, driven by gevent's loop."""

import os
import socket
from functools import lru_cache
from typing import Any

import gevent
import pycurl
from gevent.hub import Waiter

from fetchman2.downloader.guard import is_private, private_address_refusal
from fetchman2.errors import DownloadError, DownloadTimeout, Refused, RequestError
from fetchman2.web import urls
from fetchman2.web.headers import Headers
from fetchman2.web.request import Request
from fetchman2.web.response import Response

MAX_IDLE_CONNECTIONS = 256
_NEVER_SENT = {
    pycurl.E_COULDNT_RESOLVE_PROXY,
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_COULDNT_CONNECT,
    pycurl.E_SSL_CONNECT_ERROR,
    pycurl.E_PEER_FAILED_VERIFICATION,
}
_PERMANENT = {
    pycurl.E_URL_MALFORMAT,
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
}


@lru_cache(maxsize=1)
def default_ca_file() -> str:
    import certifi

    return os.environ.get("SSL_CERT_FILE") or certifi.where()


class _Transfer:
    """A libcurl handle and what it is receiving. Reused, since set-up costs more than a request."""

    request: Request
    waiter: Waiter

    def __init__(self) -> None:
        self.curl: Any = pycurl.Curl()
        self.curl.transfer = self
        self.header_lines: list[bytes] = []
        self.chunks: list[bytes] = []
        self.refusal: RequestError | None = None
        self._room = self._sends = 0
        self._configured: tuple[Any, ...] = ()
        for option, value in (
            (pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS),
            (pycurl.NOSIGNAL, 1),
            (pycurl.ACCEPT_ENCODING, ""),
            (pycurl.PIPEWAIT, 1),  # Share an HTTP/2 connection rather than open another.
            (pycurl.BUFFERSIZE, 128 * 1024),
            (pycurl.NOPROXY, ""),
            (pycurl.HEADERFUNCTION, self.header_lines.append),
            (pycurl.WRITEFUNCTION, self._receive),
            (pycurl.OPENSOCKETFUNCTION, self._open_socket),
        ):
            self.curl.setopt(option, value)

    def prepare(self, request: Request) -> None:
        self.request, self.refusal, self._sends = request, None, 0
        self._room = request.max_size or 1 << 62
        setopt = self.curl.setopt
        setopt(pycurl.URL, request.url)
        headers = request.headers.pairs()
        wanted = (
            headers, request.method, request.body, request.timeout, request.proxy,
            request.ca_file, request.idempotent,
        )  # fmt: skip
        if wanted == self._configured:
            return
        self._configured = wanted
        lines = [f"{name}: {value}" if value else f"{name};" for name, value in headers]
        # An empty value keeps libcurl from making up a header of its own.
        lines += [f"{name}:" for name in ("Expect", "Content-Type") if name not in request.headers]
        setopt(pycurl.HTTPHEADER, [line.encode() for line in lines])
        setopt(pycurl.TIMEOUT_MS, max(1, int(request.timeout * 1000)) if request.timeout else 0)
        setopt(pycurl.PROXY, request.proxy or "")
        setopt(pycurl.CAINFO, request.ca_file or default_ca_file())
        setopt(pycurl.HTTPGET, 1)
        setopt(pycurl.NOBODY, request.method == "HEAD")
        if request.body or request.method in ("POST", "PUT", "PATCH"):
            setopt(pycurl.POSTFIELDS, request.body)
        setopt(pycurl.CUSTOMREQUEST, request.method)
        setopt(pycurl.PREREQFUNCTION, None if request.safe_to_repeat else self._send_once)

    def _receive(self, chunk: bytes) -> int | None:
        self._room -= len(chunk)
        if self._room < 0:
            limit = self.request.max_size
            self.refusal = Refused("max_size", f"The body is larger than max_size ({limit} bytes)")
            return 0
        self.chunks.append(chunk)
        return None

    def _open_socket(self, _purpose: int, target: Any) -> Any:
        # Checked here, after the name is resolved, so that DNS cannot answer twice differently.
        address, request = target.addr[0], self.request
        if not (request.may_be_private or request.proxy) and is_private(address):
            self.refusal = private_address_refusal(urls.host_of(request.url), address)
            return pycurl.SOCKET_BAD
        try:
            return socket.SocketType(target.family, target.socktype, target.protocol)
        except OSError:  # Such as IPv6 on a machine without it: libcurl tries the next address.
            return pycurl.SOCKET_BAD

    def _send_once(self, *_addresses: Any) -> int:
        """libcurl resends by itself when a kept-alive connection dies. A POST must not be."""
        self._sends += 1
        if self._sends > 1:
            self.refusal = DownloadError("The connection closed before an answer came")
        return int(self._sends > 1)

    def response(self) -> Response:
        lines = self.header_lines
        # A proxy's answer and interim ones (100, 103) come first, each with headers of its own.
        for index in range(len(lines) - 2, 1, -1):
            if len(lines[index - 1]) <= 2 and lines[index].startswith(b"HTTP/"):
                lines = lines[index:]
                break
        status = self.curl.getinfo(pycurl.RESPONSE_CODE)
        return Response(self.request, status, Headers.from_lines(lines[1:]), b"".join(self.chunks))

    def error(self, code: int, message: str) -> RequestError:
        if self.refusal:
            return self.refusal
        sent = code not in _NEVER_SENT and self.curl.getinfo(pycurl.REQUEST_SIZE) > 0
        if code == pycurl.E_OPERATION_TIMEDOUT:
            return DownloadTimeout(f"No whole answer within {self.request.timeout:g} s", sent=sent)
        return DownloadError(
            message or f"libcurl error {code}", sent=sent, permanent=code in _PERMANENT
        )


class CurlDownloader:
    def __init__(self) -> None:
        self._multi: Any = None
        self._idle: list[_Transfer] = []
        self._watchers: dict[int, Any] = {}
        self._timer: Any = None
        self._running = 0

    def download(self, request: Request) -> Response:
        multi = self._multi or self._open()
        transfer = self._idle.pop() if self._idle else _Transfer()
        transfer.prepare(request)
        transfer.waiter = Waiter()
        multi.add_handle(transfer.curl)
        self._running += 1
        try:
            if failure := transfer.waiter.get():
                raise transfer.error(*failure)
            return transfer.response()
        finally:
            multi.remove_handle(transfer.curl)
            self._running -= 1
            transfer.header_lines.clear()
            transfer.chunks.clear()
            self._idle.append(transfer)

    def _open(self) -> Any:
        self._loop = gevent.get_hub().loop
        self._multi = multi = pycurl.CurlMulti()
        multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        multi.setopt(pycurl.M_MAXCONNECTS, MAX_IDLE_CONNECTIONS)
        return multi

    def _watch(self, wanted: int, descriptor: int, _multi: Any, _data: Any) -> None:
        if watcher := self._watchers.pop(descriptor, None):
            watcher.close()
        if wanted != pycurl.POLL_REMOVE:
            # libcurl, libev and libuv all number reading 1 and writing 2.
            self._watchers[descriptor] = watcher = self._loop.io(descriptor, wanted)
            watcher.start(self._act, descriptor, pass_events=True)

    def _set_timer(self, milliseconds: int) -> None:
        if self._timer is not None:
            self._timer.close()
            self._timer = None
        if milliseconds >= 0:
            self._timer = self._loop.timer(milliseconds / 1000)
            self._timer.start(self._act, 0, pycurl.SOCKET_TIMEOUT)

    def _act(self, events: int, descriptor: int) -> None:
        _, running = self._multi.socket_action(descriptor, events & 3)
        if running == self._running:
            return
        _, finished, failed = self._multi.info_read()
        for curl in finished:
            curl.transfer.waiter.switch(None)
        for curl, code, message in failed:
            curl.transfer.waiter.switch((code, message))

    def close(self) -> None:
        for transfer in self._idle:
            transfer.curl.close()
        self._idle.clear()
        if self._multi is not None:
            self._multi.close()
            self._multi = None
        self._set_timer(-1)
        while self._watchers:
            self._watchers.popitem()[1].close()
