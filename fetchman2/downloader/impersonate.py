"""A downloader whose TLS handshake, HTTP/2 settings and headers are a browser's, by curl_cffi."""

from typing import Any, get_args

import pycurl
from curl_cffi import BrowserTypeLiteral, Curl, CurlError, CurlOpt
from curl_cffi.curl import CURL_WRITEFUNC_ERROR
from curl_cffi.requests.impersonate import resolve_latest_browser_type
from gevent.threadpool import ThreadPool

from fetchman2.downloader import libcurl
from fetchman2.downloader.body import Body
from fetchman2.downloader.contract import DEFAULT_ACCEPT
from fetchman2.downloader.guard import checked_addresses
from fetchman2.errors import FetchmanError, UsageError, did_you_mean
from fetchman2.settings import Settings
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

MAX_THREADS = 256
# The engine's defaults would give the game away.
_OUR_HEADERS = {"User-Agent": Settings.user_agent, "Accept": DEFAULT_ACCEPT}


class ImpersonateDownloader:
    def __init__(self, browser: str = "chrome") -> None:
        if browser not in (known := list(get_args(BrowserTypeLiteral))):
            raise UsageError(f"Cannot impersonate {browser!r}. {did_you_mean(browser, known)}")
        self._browser = resolve_latest_browser_type(browser)  # type: ignore[no-untyped-call]
        self._threads: ThreadPool | None = None
        self._idle: list[Curl] = []

    def download(self, request: Outgoing) -> Response:
        addresses = checked_addresses(request)
        curl = self._idle.pop() if self._idle else Curl()
        self._configure(curl, request, addresses)
        body, lines, stop = Body(request), list[bytes](), list[BaseException]()

        def receive(chunk: bytes) -> int:
            try:
                if not stop:
                    body.write(chunk)
            except FetchmanError as refusal:
                stop.append(refusal)
            return CURL_WRITEFUNC_ERROR if stop else len(chunk)

        def receive_header(line: bytes) -> int:
            lines.append(line)
            return len(line)

        curl.setopt(CurlOpt.WRITEFUNCTION, receive)
        curl.setopt(CurlOpt.HEADERFUNCTION, receive_header)
        if self._threads is None:
            self._threads = ThreadPool(MAX_THREADS)
        try:
            failure = self._threads.spawn(_perform, curl).get()
        except BaseException as interruption:
            stop.append(interruption)  # The thread still has the handle, so it is not reused.
            raise
        self._idle.append(curl)
        if stop:
            raise stop[0]
        if failure:
            code, message = failure
            raise libcurl.error_for(curl, request, code, message, lines, body)
        return libcurl.response_of(curl, request, lines, body.content())

    def _configure(self, curl: Any, request: Outgoing, addresses: list[str]) -> None:
        own = request.replace()
        for name, value in _OUR_HEADERS.items():
            if own.headers.get(name) == value:
                del own.headers[name]
        curl.reset()  # Its connections stay.
        curl.impersonate(self._browser)
        curl.setopt(CurlOpt.URL, request.url)
        curl.setopt(CurlOpt.HTTPHEADER, libcurl.header_lines(own.headers))
        for option, setting in (*libcurl.FIXED_OPTIONS, *libcurl.options_for(own)):
            curl.setopt(CurlOpt(option), setting)
            if option == pycurl.POSTFIELDS:
                curl.setopt(CurlOpt.POSTFIELDSIZE, len(request.body))
        curl.setopt(CurlOpt.ACCEPT_ENCODING, "gzip, deflate, br, zstd")
        # On a kept-alive connection that has died, libcurl would send a POST a second time.
        curl.setopt(CurlOpt.FRESH_CONNECT, int(not request.safe_to_repeat))
        if addresses:  # Keep to what was checked, whatever DNS says next.
            scheme, _, authority = urls.origin_of(request.url).partition("://")
            host, _, port = authority.rpartition(":")
            if not port.isdigit():
                host, port = authority, "443" if scheme == "https" else "80"
            listed = ",".join(f"[{one}]" if ":" in one else one for one in addresses)
            curl.setopt(CurlOpt.RESOLVE, [f"+{host}:{port}:{listed}"])

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        if self._threads is not None and not len(self._threads):  # Busy ones end by themselves.
            self._threads.kill()
        self._threads = None


def _perform(curl: Curl) -> tuple[int, str] | None:
    try:
        curl.perform()
    except CurlError as error:
        detail = str(error).partition(") ")[2].partition(". See http")[0]
        return int(error.code), detail.strip(". ")
    return None
