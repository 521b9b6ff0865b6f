"""Common Crawl's servers as downloaders. Each has one slot, so a whole fleet shares its budget."""

import re
from typing import Any

import msgspec

from fetchman2.downloader.contract import downloader_named
from fetchman2.errors import DownloadError, Refused
from fetchman2.extension import Crawl
from fetchman2.web.headers import Headers
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.request import Request
from fetchman2.web.response import Response

_ERROR_PAGE_SIZE = 64 * 1024
_IGNORES_RANGES = "The server ignores range requests"


def _delay(rate: float) -> float:
    """Any delay has requests leased one by one. A rate beyond reach, for a mirror, needs none."""
    return 1 / rate if rate < 100_000 else 0.0


class Gateway:
    slot: str
    delay: float
    throttles_with_403 = True

    def __init__(self) -> None:
        self._http = downloader_named("curl")

    def open(self, crawl: Crawl) -> None:
        self._headers = Headers({"User-Agent": crawl.settings.user_agent})
        self.delay = _delay(crawl.settings.cc_data_rate)

    def download(self, request: Outgoing) -> Response:
        # A processor's headers and cookies are for its own site, not for the archive.
        span = request.headers.get("Range")
        request.headers = self._headers.copy()
        if span:
            request.headers["Range"] = span
        # The first hop is to an address that the user named, in a setting or as an input.
        request.may_be_private |= not request.trail.chain
        response = self._send(request)
        response.throttled = self.throttles_with_403 and response.status_code == 403
        return response

    def _send(self, request: Outgoing) -> Response:
        raise NotImplementedError

    def close(self) -> None:
        self._http.close()


class IndexGateway(Gateway):
    slot = "Common Crawl's index"

    def open(self, crawl: Crawl) -> None:
        super().open(crawl)
        self.delay = _delay(crawl.settings.cc_index_rate)

    def _send(self, request: Outgoing) -> Response:
        """Under load the server ends an answer early, in good order, and still calls it a 200."""
        response = self._http.download(request)
        if response.status_code == 200:
            try:
                values = msgspec.json.Decoder().decode_lines(response.content)
            except msgspec.DecodeError:
                raise DownloadError("The index server's answer is cut off or garbled") from None
            # Filters can empty a page, but never the list of crawls or a count of pages.
            if values in ([], [[]]) and "&page=" not in request.url:
                raise DownloadError("The index server's answer is empty")
        return response


class DataGateway(Gateway):
    slot = "Common Crawl's data"

    def _send(self, request: Outgoing) -> Response:
        """Only the range that was asked for will do: whole files are about a gigabyte."""
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        request.max_size = max(last - first + 1, _ERROR_PAGE_SIZE)
        try:
            response = self._http.download(request)
        except Refused as refusal:
            if refusal.reason != "max_size":
                raise
            raise DownloadError(_IGNORES_RANGES, permanent=True) from None
        answered = response.headers.get("Content-Range", "bytes 0-")
        if 200 <= response.status_code < 300 and not answered.startswith(f"bytes {first}-"):
            raise DownloadError(_IGNORES_RANGES, permanent=True)
        return response


def ask_index(crawl: Crawl, url: str, /, **parameters: Any) -> bytes:
    """The index server's answer, which is empty if it has no captures."""
    request = Request(url, params=parameters, downloader="cc-index")
    response = crawl.fetch(request.replace(obey_robots=False))
    if response.status_code == 404 and b"no captures found" in response.content.lower():
        return b""
    return successful(response).content


def successful(response: Response) -> Response:
    if not 200 <= response.status_code < 300:
        from_s3 = re.search("<Message>([^<]{1,300})</Message>", response.text)
        why = f"HTTP {response.status_code} from {response.url}"
        raise DownloadError(f"{why}: {from_s3[1]}" if from_s3 else why, permanent=True)
    return response
