"""The default downloader: libcurl's multi interface, driven by gevent's loop."""

import os
import socket
import time
from typing import Any

import gevent
import pycurl
from gevent.hub import Waiter

from fetchman2.catalog import load
from fetchman2.downloader import libcurl
from fetchman2.downloader.body import Body
from fetchman2.downloader.guard import check_name, is_private, private_address_refusal
from fetchman2.errors import DownloadError, FetchmanError, Retry
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

MAX_IDLE_CONNECTIONS = 256
MAX_ODD_ORIGINS = 10_000


class _Transfer:
    """A libcurl handle and what it is receiving. Reused, since set-up costs more than a request."""

    request: Outgoing
    waiter: Waiter
    body: Body

    def __init__(self) -> None:
        self.curl: Any = pycurl.Curl()
        self.curl.transfer = self
        self.header_lines: list[bytes] = []
        self.refusal: FetchmanError | None = None
        self._sends = 0
        self._headers: list[tuple[str, str]] | None = None
        self._configured: tuple[Any, ...] = ()
        for option, value in (
            *libcurl.FIXED_OPTIONS,
            (pycurl.PIPEWAIT, 1),  # Share an HTTP/2 connection rather than open another.
            (pycurl.HEADERFUNCTION, self.header_lines.append),
            (pycurl.WRITEFUNCTION, self._receive),
            (pycurl.OPENSOCKETFUNCTION, self._open_socket),
        ):
            self.curl.setopt(option, value)

    def prepare(self, request: Outgoing) -> None:
        self.request, self.body, self.refusal, self._sends = request, Body(request), None, 0
        setopt = self.curl.setopt
        setopt(pycurl.URL, request.url)
        if (headers := request.headers.pairs()) != self._headers:
            self._headers = headers
            setopt(pycurl.HTTPHEADER, libcurl.header_lines(request.headers))
        wanted = (
            request.method, request.body, request.timeout, request.proxy, request.ca_file,
            request.idempotent, request.sink is None,
        )  # fmt: skip
        if wanted != self._configured:
            self._configured = wanted
            for option, value in libcurl.options_for(request):
                setopt(option, value)
            setopt(pycurl.PREREQFUNCTION, None if request.safe_to_repeat else self._send_once)

    def _receive(self, chunk: bytes) -> int | None:
        try:
            self.body.write(chunk)
        except FetchmanError as refusal:
            self.refusal = refusal.with_traceback(None)
            return 0
        return None

    def _open_socket(self, _purpose: int, target: Any) -> Any:
        # Checked here, after the name is resolved, so that DNS cannot answer twice differently.
        address, request = target.addr[0], self.request
        if not (request.may_be_private or request.proxy) and is_private(address):
            self.refusal = private_address_refusal(request, address)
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

    def error(self, code: int, message: str) -> FetchmanError:
        refusal, self.refusal = self.refusal, None
        return refusal or libcurl.error_for(
            self.curl, self.request, code, message, self.header_lines, self.body
        )


class CurlDownloader:
    def __init__(self) -> None:
        self._multi: Any = None
        self._idle: list[_Transfer] = []
        self._watchers: dict[int, Any] = {}
        self._timer: Any = None
        self._delivery: Any = None
        self._running = 0
        self._odd_origins: set[str] = set()

    def download(self, request: Outgoing) -> Response:
        if request.proxy:
            check_name(request)
        if self._odd_origins and urls.origin_of(request.url) in self._odd_origins:
            return self._download_leniently(request)
        transfer = self._idle.pop() if self._idle else _Transfer()
        multi = self._start(transfer, request)
        try:
            if failure := transfer.waiter.get():
                self._note_odd_answer(request, *failure)
                raise transfer.error(*failure)
            return libcurl.response_of(
                transfer.curl, request, transfer.header_lines, transfer.body.content()
            )
        finally:
            self._stop(transfer, multi)
            self._idle.append(transfer)

    def _start(self, transfer: _Transfer, request: Outgoing) -> Any:
        multi = self._multi or self._open()
        transfer.prepare(request)
        transfer.waiter = Waiter()
        multi.add_handle(transfer.curl)
        self._running += 1
        return multi

    def _stop(self, transfer: _Transfer, multi: Any) -> None:
        multi.remove_handle(transfer.curl)
        self._running -= 1
        transfer.header_lines.clear()
        del transfer.body

    def _note_odd_answer(self, request: Outgoing, code: int, message: str) -> None:
        """libcurl gives up on some headers that browsers pass over."""
        if libcurl.is_odd_header(code, message):
            if len(self._odd_origins) >= MAX_ODD_ORIGINS:
                self._odd_origins.clear()
            self._odd_origins.add(urls.origin_of(request.url))
            if request.safe_to_repeat:
                raise Retry(message or "a very long header line", free=True)

    def _download_leniently(self, request: Outgoing) -> Response:
        transfer, began = _Transfer(), time.monotonic()
        transfer.curl.setopt(pycurl.CONNECT_ONLY, 1)
        transfer.curl.setopt(pycurl.HTTPPROXYTUNNEL, 1)
        transfer.curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        transfer.curl.setopt(pycurl.PIPEWAIT, 0)
        multi = self._start(transfer, request)
        try:
            if failure := transfer.waiter.get():
                raise transfer.error(*failure)
            left = request.timeout and max(request.timeout - (time.monotonic() - began), 0.001)
            exchange = load("fetchman2.downloader.lenient:exchange")
            response: Response = exchange(transfer.curl, request, left)
            return response
        finally:
            self._stop(transfer, multi)
            transfer.curl.close()

    def _open(self) -> Any:
        self._loop = gevent.get_hub().loop
        descriptors = os.sysconf("SC_OPEN_MAX")
        self._multi = multi = pycurl.CurlMulti()
        multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        multi.setopt(pycurl.M_MAXCONNECTS, min(MAX_IDLE_CONNECTIONS, descriptors // 4))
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
        if running != self._running and self._delivery is None:
            self._delivery = self._loop.run_callback(self._deliver)

    def _deliver(self) -> None:
        """After all ready sockets are read: taking turns with pages evicts the CPU's caches."""
        self._delivery = None
        _, finished, failed = self._multi.info_read()
        outcomes = [(curl.transfer.waiter, None) for curl in finished]
        outcomes += [(curl.transfer.waiter, failure) for curl, *failure in failed]
        for waiter, failure in outcomes:
            waiter.switch(failure)

    def close(self) -> None:
        if self._delivery is not None:
            self._delivery.stop()
            self._delivery = None
        for transfer in self._idle:
            transfer.curl.close()
        self._idle.clear()
        self._odd_origins.clear()
        if self._multi is not None:
            self._multi.close()
            self._multi = None
        self._set_timer(-1)
        while self._watchers:
            self._watchers.popitem()[1].close()
