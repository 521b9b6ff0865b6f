"""Common Crawl's servers as downloaders. Each has one slot, so a whole fleet shares its budget."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec

from fetchman2.downloader.contract import downloader_named
from fetchman2.errors import DownloadError, Refused, UsageError
from fetchman2.web import urls
from fetchman2.web.headers import Headers
from fetchman2.web.request import Request
from fetchman2.web.response import Response

if TYPE_CHECKING:
    from fetchman2.spider.crawl import Crawl

_ERROR_PAGE_SIZE = 64 * 1024
_REMOTE = ("http://", "https://", "s3://")
_IGNORES_RANGES = "The server ignores range requests"
_FOR_DATA = {
    method: Request("http://localhost/", downloader=name).replace(obey_robots=False)
    for method, name in [("api", "cc-data"), ("s3", "cc-s3")]
}


def _delay(rate: float) -> float:
    """Any delay has requests leased one by one. A rate beyond reach, for a mirror, needs none."""
    return 1 / rate if rate < 100_000 else 0.0


class Gateway:
    slot: str
    delay: float
    throttles_with_403 = True

    def __init__(self) -> None:
        self._http = downloader_named("curl")

    def open(self, crawl: "Crawl") -> None:
        self._headers = Headers({"User-Agent": crawl.settings.user_agent})
        self.delay = _delay(crawl.settings.cc_data_rate)

    def download(self, request: Request) -> Response:
        # A processor's headers and cookies are for its own site, not for the archive.
        span = request.headers.get("Range")
        request.headers = self._headers.copy()
        if span:
            request.headers["Range"] = span
        # The first hop is to an address that the user named, in a setting or as an input.
        request.may_be_private |= not request.chain
        response = self._send(request)
        response.throttled = self.throttles_with_403 and response.status_code == 403
        return response

    def _send(self, request: Request) -> Response:
        raise NotImplementedError

    def close(self) -> None:
        self._http.close()


class IndexGateway(Gateway):
    slot = "Common Crawl's index"

    def open(self, crawl: "Crawl") -> None:
        super().open(crawl)
        self.delay = _delay(crawl.settings.cc_index_rate)

    def _send(self, request: Request) -> Response:
        """Under load the server ends an answer early, in good order, and still calls it a 200."""
        response = self._http.download(request)
        if response.status_code == 200:
            try:
                values = msgspec.json.Decoder().decode_lines(response.content)
            except msgspec.DecodeError:
                raise DownloadError("The index server's answer is cut off or garbled") from None
            if values == [[]]:
                raise DownloadError("The index server lists no crawls")
        return response


class DataGateway(Gateway):
    slot = "Common Crawl's data"
    method = "api"

    def open(self, crawl: "Crawl") -> None:
        super().open(crawl)
        self._base = urls.parse(crawl.settings.cc_data_url).rstrip("/")

    def url_of(self, filename: str) -> str:
        return f"{self._base}/{quote(filename, '/=')}"

    def request(self, url: str, offset: int, length: int, **fields: Any) -> Request:
        request = _FOR_DATA[self.method].replace(url=url, **fields)
        request.headers["Range"] = f"bytes={offset}-{offset + length - 1}"
        return request

    def _send(self, request: Request) -> Response:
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


def ask_index(crawl: "Crawl", url: str, /, **parameters: Any) -> bytes:
    """The index server's answer, which is empty if it has no captures."""
    request = Request(url, params=parameters, downloader="cc-index")
    response = crawl.fetch(request.replace(obey_robots=False))
    if response.status_code == 404 and b"no captures found" in response.content.lower():
        return b""
    return _successful(response).content


def data_gateway(crawl: "Crawl", method: str) -> Any:
    """`method` is "api" or "s3"."""
    return crawl.downloader_for(_FOR_DATA[method])


def _successful(response: Response) -> Response:
    if not 200 <= response.status_code < 300:
        raise DownloadError(f"HTTP {response.status_code} from {response.url}", permanent=True)
    return response


def read_range(crawl: "Crawl", method: str, filename: str, offset: int, length: int) -> bytes:
    gateway = data_gateway(crawl, method)
    request = gateway.request(gateway.url_of(filename), offset, length)
    return _successful(crawl.fetch(request)).content


def is_remote(name: str) -> bool:
    return name.lower().startswith(_REMOTE) or name.startswith("crawl-data/")


def require_method(method: str) -> str:
    if method not in _FOR_DATA:
        raise UsageError(f"download_method is 'api' or 's3', not {method!r}.")
    return method


class RemoteFiles:
    """Opens files by URL, or by their names at Common Crawl. The latest blocks read are kept."""

    def __init__(self, crawl: "Crawl", method: str, block_size: int, blocks_kept: int) -> None:
        self._crawl, self._method, self._block_size = crawl, method, block_size
        self._block = lru_cache(blocks_kept)(self._fetch)

    def open(self, name: str) -> io.BufferedReader:
        return io.BufferedReader(_Blocks(lambda n: self._block(name, n), self._block_size))

    def _fetch(self, name: str, number: int) -> tuple[bytes, int]:
        is_object = name.lower().startswith("s3://")
        if is_object or name.lower().startswith(_REMOTE):
            gateway = data_gateway(self._crawl, "s3" if is_object else "api")
            url = gateway.url_of_object(name) if is_object else Request(name).url
        else:
            url = (gateway := data_gateway(self._crawl, self._method)).url_of(name)
        offset = number * self._block_size
        response = _successful(self._crawl.fetch(gateway.request(url, offset, self._block_size)))
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        size = int(total) if total.isdecimal() else offset + len(response.content)
        if len(response.content) != min(self._block_size, size - offset) or total == "*":
            raise DownloadError(f"{response.url} gave another range than asked for")
        return response.content, size


class _Blocks(io.RawIOBase):
    def __init__(self, block: Callable[[int], tuple[bytes, int]], block_size: int) -> None:
        self._block, self._block_size = block, block_size
        self._position, self._size = 0, -1

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self._size < 0:
            self._size = self._block(0)[1]
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if 0 <= self._size <= self._position:
            return 0
        number, start = divmod(self._position, self._block_size)
        block, self._size = self._block(number)
        part = block[start : start + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)
