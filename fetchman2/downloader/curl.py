"""The default downloader, on libcurl."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pycurl
from gevent.hub import Waiter

from fetchman2.catalog import load
from fetchman2.downloader import libcurl
from fetchman2.downloader.body import Body
from fetchman2.downloader.guard import is_private, private_address_refusal
from fetchman2.downloader.issuers import Issuers
from fetchman2.downloader.multi import Multi
from fetchman2.downloader.names import Names, Place
from fetchman2.downloader.oddities import Oddities, Way
from fetchman2.errors import DownloadError, FetchmanError
from fetchman2.extension import Crawl
from fetchman2.scheduler.contract import WARM_SLOTS
from fetchman2.settings import Settings
from fetchman2.sharing import OnePerCrawl
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

# Two are kept for each host that is being served or is soon to be.
CONNECTIONS_PER_HOST = 2


class _Transfer:
    """A libcurl handle and what it is receiving. Reused, since set-up costs more than a request."""

    request: Outgoing
    body: Body

    def __init__(self) -> None:
        self.curl: Any = pycurl.Curl()
        self.head = libcurl.Head()
        self.refusal: FetchmanError | None = None
        self.may_have_arrived = False
        self._place: Place | None = None
        self._has_target = False
        self._configured: tuple[Any, ...] = ()
        for option, value in (
            *libcurl.FIXED_OPTIONS,
            # Names remembers addresses. libcurl would walk through all of its own at each request.
            (pycurl.DNS_CACHE_TIMEOUT, 2),
            (pycurl.HEADERFUNCTION, self.head.append),
            (pycurl.WRITEFUNCTION, self._receive),
            (pycurl.OPENSOCKETFUNCTION, self._open_socket),
            (pycurl.DEBUGFUNCTION, self._note_refused_stream),
        ):
            self.curl.setopt(option, value)

    def prepare(self, request: Outgoing, place: Place | None, way: Way, began: float) -> None:
        self.request, self.body = request, Body(request, self.head.headers)
        self.refusal, self.may_have_arrived = None, False
        self.curl.waiter = Waiter()
        setopt = self.curl.setopt
        setopt(pycurl.URL, request.url)
        if self._has_target or libcurl.exact_target(request):  # pycurl cannot unset it again.
            self._has_target = True
            setopt(pycurl.REQUEST_TARGET, urls.target_of(request.url, request.proxy))
        setopt(pycurl.TIMEOUT_MS, libcurl.milliseconds_left(request, began))
        if place or self._place:
            self._place = place
            setopt(pycurl.RESOLVE, libcurl.pinned(place))
        setopt(pycurl.HTTPHEADER, libcurl.header_lines(request.headers))
        wanted = (
            request.method, request.body, request.max_size, request.proxy, request.ca_file,
            request.idempotent, request.sink is None, way,
        )  # fmt: skip
        if wanted != self._configured:
            self._configured = wanted
            for option, value in libcurl.options_for(request):
                setopt(option, value)
            version = pycurl.CURL_HTTP_VERSION_1_1 if way else pycurl.CURL_HTTP_VERSION_NONE
            setopt(pycurl.HTTP_VERSION, version)
            setopt(pycurl.PREREQFUNCTION, None if request.safe_to_repeat else self._send_once)
            setopt(pycurl.VERBOSE, int(not request.safe_to_repeat))

    def _receive(self, chunk: bytes) -> int | None:
        try:
            self.body.write(chunk)
        except FetchmanError as refusal:
            self.refusal = refusal.with_traceback(None)
            return 0
        return None

    def _open_socket(self, _purpose: int, target: Any) -> Any:
        # Checked once more here, since libcurl looks a name up itself when it connects again.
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
        if self.may_have_arrived:
            self.refusal = DownloadError("The connection closed before an answer came")
            return 1
        self.may_have_arrived = True
        return 0

    def _note_refused_stream(self, kind: int, text: bytes) -> None:
        """HTTP/2 promises that such a request was not acted on. Only libcurl's log tells of it."""
        if kind == pycurl.INFOTYPE_TEXT and libcurl.REFUSED_STREAM.match(text):
            self.may_have_arrived = False

    def outcome(self, failure: libcurl.Failure | None) -> Response:
        if failure is None:
            return self.body.fill(libcurl.response_of(self.curl, self.request, self.head))
        if refusal := self.refusal:
            self.refusal = None
            raise refusal
        try:
            return libcurl.outcome_of(self.curl, self.request, failure, self.head, self.body)
        except DownloadError as error:
            error.sent &= self.request.safe_to_repeat or self.may_have_arrived
            raise

    def clear(self) -> None:
        self.head.clear()
        self.body.discard()
        del self.body, self.request


class CurlDownloader(OnePerCrawl):
    """The default downloader, on libcurl, with keep-alive and HTTP/2."""

    # The other HTTP downloaders borrow its `names`, its `issuers` and its lenient reading.

    def __init__(self) -> None:
        self.names = Names()
        self.issuers = Issuers(self._download, self._certificates_of)
        self._oddities = Oddities()
        self._concurrency = Settings.concurrency
        self._multi: Multi | None = None
        self._idle: list[_Transfer] = []

    def open(self, crawl: Crawl) -> None:
        self._concurrency = crawl.settings.concurrency

    def download(self, request: Outgoing) -> Response:
        return self.issuers.download(self._download, request)

    def _download(self, request: Outgoing) -> Response:
        if (way := self._oddities.way_for(request)) is Way.LENIENT:
            return self.download_leniently(request)
        began, place = time.monotonic(), self.names.place_of(request)
        transfer = self._idle.pop() if self._idle else _Transfer()
        transfer.prepare(request, place, way, began)
        multi = self._start(transfer)
        try:
            if failure := transfer.curl.waiter.get():
                self._oddities.note(request, way, failure, transfer.head, transfer.may_have_arrived)
            return transfer.outcome(failure)
        finally:
            multi.remove(transfer.curl)
            transfer.clear()
            self._idle.append(transfer)

    def download_leniently(self, request: Outgoing) -> Response:
        began = time.monotonic()
        with self._connected(request) as curl:
            exchange = load("fetchman2.downloader.lenient:exchange")
            response: Response = exchange(curl, request, libcurl.milliseconds_left(request, began))
            return response

    def _certificates_of(self, request: Outgoing) -> list[str]:
        """As PEM, what the server presents. It is not verified, so nothing is sent to it."""
        with self._connected(request, (pycurl.SSL_VERIFYPEER, 0), (pycurl.OPT_CERTINFO, 1)) as curl:
            described = curl.getinfo_raw(pycurl.INFO_CERTINFO)
        return [dict(fields)[b"Cert"].decode() for fields in described]

    @contextmanager
    def _connected(self, request: Outgoing, *options: tuple[int, int]) -> Iterator[Any]:
        """A handle with a connection of its own, on which no request has been made."""
        began, place = time.monotonic(), self.names.place_of(request)
        transfer = _Transfer()
        for option, value in (pycurl.CONNECT_ONLY, 1), (pycurl.HTTPPROXYTUNNEL, 1), *options:
            transfer.curl.setopt(option, value)
        transfer.prepare(request, place, Way.LENIENT, began)
        multi = self._start(transfer)
        try:
            if failure := transfer.curl.waiter.get():
                transfer.outcome(failure)
            yield transfer.curl
        finally:
            multi.remove(transfer.curl)
            transfer.curl.close()

    def _start(self, transfer: _Transfer) -> Multi:
        if self._multi is None:
            self._multi = Multi(CONNECTIONS_PER_HOST * (self._concurrency + WARM_SLOTS))
        self._multi.add(transfer.curl)
        return self._multi

    def close(self) -> None:
        while self._idle:
            self._idle.pop().curl.close()
        if self._multi is not None:
            self._multi.close()
            self._multi = None
        self._oddities = Oddities()
        self.issuers.close()
        self.names.close()
