"""A downloader whose TLS handshake, HTTP/2 settings and headers are a browser's, by curl_cffi."""

import os
import time
from typing import Any, get_args

import pycurl
from curl_cffi import BrowserTypeLiteral, Curl, CurlError, CurlOpt
from curl_cffi.curl import CURL_WRITEFUNC_ERROR
from curl_cffi.requests.impersonate import resolve_latest_browser_type
from gevent.lock import BoundedSemaphore

from fetchman2.downloader import libcurl
from fetchman2.downloader.body import Body
from fetchman2.downloader.contract import DEFAULT_ACCEPT
from fetchman2.downloader.curl import CurlDownloader
from fetchman2.downloader.names import Place
from fetchman2.downloader.oddities import Oddities, Way
from fetchman2.downloader.threads import Threads
from fetchman2.errors import FetchmanError, UsageError, did_you_mean
from fetchman2.settings import Settings
from fetchman2.sharing import OnePerCrawl
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

MAX_THREADS = 256
DESCRIPTORS_PER_THREAD = 12  # Its handle keeps five connections, and the crawl needs some too.
# The engine's defaults would give the game away.
_OUR_HEADERS = {"User-Agent": Settings.user_agent, "Accept": DEFAULT_ACCEPT}


class ImpersonateDownloader(OnePerCrawl):
    """Sends requests with a browser's TLS and HTTP fingerprint, through curl-cffi."""

    def __init__(self, browser: str = "chrome") -> None:
        if browser not in (known := list(get_args(BrowserTypeLiteral))):
            raise UsageError(f"Cannot impersonate {browser!r}. {did_you_mean(browser, known)}")
        self._browser = resolve_latest_browser_type(browser)  # type: ignore[no-untyped-call]
        most = min(MAX_THREADS, max(os.sysconf("SC_OPEN_MAX") // DESCRIPTORS_PER_THREAD, 1))
        self._threads, self._handles = Threads(MAX_THREADS), BoundedSemaphore(most)
        self._plain = CurlDownloader()
        self._oddities = Oddities()
        self._idle: list[Curl] = []

    def download(self, request: Outgoing) -> Response:
        return self._plain.issuers.download(self._download, request)

    def _download(self, request: Outgoing) -> Response:
        if (way := self._oddities.way_for(request)) is Way.LENIENT:
            return self._plain.download_leniently(request)
        began, place = time.monotonic(), self._plain.names.place_of(request)
        looking_up = time.monotonic() - began
        with self._handles:  # The wait for one does not count towards the timeout.
            return self._transfer(request, place, way, time.monotonic() - looking_up)

    def _transfer(self, request: Outgoing, place: Place | None, way: Way, began: float) -> Response:
        curl = self._idle.pop() if self._idle else Curl()
        self._configure(curl, request, place, way)
        curl.setopt(CurlOpt.TIMEOUT_MS, libcurl.milliseconds_left(request, began))
        head = libcurl.Head()
        body, stop = Body(request, head.headers), list[BaseException]()

        def receive(chunk: bytes) -> int:
            try:
                if not stop:
                    body.write(chunk)
            except FetchmanError as refusal:
                stop.append(refusal)
            return CURL_WRITEFUNC_ERROR if stop else len(chunk)

        def receive_header(line: bytes) -> int:
            head.append(line)
            return len(line)

        curl.setopt(CurlOpt.WRITEFUNCTION, receive)
        curl.setopt(CurlOpt.HEADERFUNCTION, receive_header)
        try:
            failure = self._threads.run(_perform, curl)
        except BaseException as interruption:
            stop.append(interruption)  # The thread still has the handle, so it is not reused.
            raise
        self._idle.append(curl)
        if stop:
            raise stop[0]
        if failure:
            self._oddities.note(request, way, failure, head)
            return libcurl.outcome_of(curl, request, failure, head, body)
        return body.fill(libcurl.response_of(curl, request, head))

    def _configure(self, curl: Any, request: Outgoing, place: Place | None, way: Way) -> None:
        own = request.replace()
        for name, value in _OUR_HEADERS.items():
            if own.headers.get(name) == value:
                del own.headers[name]
        curl.reset()  # Its connections stay.
        curl.impersonate(self._browser)
        curl.setopt(CurlOpt.URL, request.url)
        if target := libcurl.exact_target(request):
            curl.setopt(CurlOpt.REQUEST_TARGET, target)
        curl.setopt(CurlOpt.HTTPHEADER, libcurl.header_lines(own.headers))
        for option, setting in (*libcurl.FIXED_OPTIONS, *libcurl.options_for(own)):
            curl.setopt(CurlOpt(option), setting)
            if option == pycurl.POSTFIELDS:
                curl.setopt(CurlOpt.POSTFIELDSIZE, len(request.body))
        if way is Way.HTTP1:
            curl.setopt(CurlOpt.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        # On a kept-alive connection that has died, libcurl would send a POST a second time.
        curl.setopt(CurlOpt.FRESH_CONNECT, int(not request.safe_to_repeat))
        if place:
            curl.setopt(CurlOpt.RESOLVE, libcurl.pinned(place))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._threads.close()
        self._plain.close()
        self._oddities = Oddities()


def _perform(curl: Curl) -> libcurl.Failure | None:
    try:
        curl.perform()
    except CurlError as error:
        detail = str(error).partition(") ")[2].partition(". See http")[0]
        return int(error.code), detail.strip(". ")
    return None
