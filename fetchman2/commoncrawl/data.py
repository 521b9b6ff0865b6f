"""Reads Common Crawl's files, and other remote ones, by range requests."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from fetchman2.catalog import load
from fetchman2.commoncrawl.gateways import successful
from fetchman2.errors import DownloadError, UsageError
from fetchman2.extension import Crawl
from fetchman2.web.request import Request

_REMOTE = ("http://", "https://", "s3://")


def is_remote(name: str) -> bool:
    return name.lower().startswith(_REMOTE) or name.startswith("crawl-data/")


def require_method(method: str) -> str:
    if method not in ("api", "s3"):
        raise UsageError(f"download_method is 'api' or 's3', not {method!r}.")
    return method


class Data:
    """A name is a file's name at Common Crawl; for `open`, it may also be a URL.

    `method` is "api" or "s3". Opened files are read in blocks, and the latest are kept.
    """

    def __init__(self, crawl: Crawl, method: str, block_size: int, blocks_kept: int) -> None:
        self._crawl, self._block_size = crawl, block_size
        base = crawl.settings.cc_s3_url if method == "s3" else crawl.settings.cc_data_url
        self._base = _request_for(base.rstrip("/") + "/")
        self._request_for = lru_cache(64)(_request_for)  # An S3 client is slow to make.
        self._block = lru_cache(blocks_kept)(self._fetch_block)

    def request(self, name: str, offset: int, length: int, **fields: Any) -> Request:
        request = self._base.replace(url=self._base.url + quote(name), **fields)
        return _ranged(request, offset, length)

    def read(self, name: str, offset: int, length: int) -> bytes:
        return successful(self._crawl.fetch(self.request(name, offset, length))).content

    def open(self, name: str) -> io.BufferedReader:
        return io.BufferedReader(_Blocks(lambda n: self._block(name, n), self._block_size))

    def _fetch_block(self, name: str, number: int) -> tuple[bytes, int]:
        """The block, and the size of the whole file."""
        offset, length = number * self._block_size, self._block_size
        if name.lower().startswith(_REMOTE):
            request = _ranged(self._request_for(name).replace(), offset, length)
        else:
            request = self.request(name, offset, length)
        response = successful(self._crawl.fetch(request))
        whole = response.headers.get("Content-Range", f"/{len(response.content)}")
        size = whole.rpartition("/")[2]
        if not size.isdecimal() or len(response.content) != min(length, int(size) - offset):
            raise DownloadError(f"{response.url} gave another range than was asked for")
        return response.content, int(size)


def _request_for(url: str) -> Request:
    if url.lower().startswith("s3://"):
        request = Request(load("fetchman2.commoncrawl.aws:http_url")(url), downloader="cc-s3")
    else:
        request = Request(url, downloader="cc-data")
    return request.replace(obey_robots=False)


def _ranged(request: Request, offset: int, length: int) -> Request:
    request.headers["Range"] = f"bytes={offset}-{offset + length - 1}"
    return request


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
