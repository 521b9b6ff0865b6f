"""Queries by range requests: cluster.idx has the first key of each gzipped block of the index."""

import gzip
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from io import SEEK_END
from typing import Any

import msgspec

from fetchman2.commoncrawl.data import Data, require_method
from fetchman2.commoncrawl.query import Hit, Index, Scope, Search, crawl_id
from fetchman2.extension import Crawl


class ClusterIndex(Index):
    """Searches the index's own files, by range requests."""

    # A cursor is the offset of a line of cluster.idx.

    def __init__(self, download_method: str = "api") -> None:
        self._method = require_method(download_method)
        self._reader: ClusterReader | None = None

    def page(self, crawl: Crawl, search: Search, cursor: Any) -> tuple[list[Hit], Any]:
        if self._reader is None or self._reader.crawl is not crawl:
            self._reader = ClusterReader(crawl, self._method)
        return self._reader.block_of(search.crawl, search.scopes[0], cursor)


class ClusterReader:
    """Neighbouring URLs lie in the same blocks, so the latest are kept."""

    def __init__(self, crawl: Crawl, method: str) -> None:
        self.crawl = crawl
        self.data = Data(crawl, method, block_size=32 * 1024, blocks_kept=512)
        self._lines = lru_cache(12)(self._fetch_lines)

    def hits(self, crawl_name: str, scope: Scope) -> Iterator[Hit]:
        hits, position = self.block_of(crawl_name, scope, None)
        yield from hits
        while position is not None:
            hits, position = self.block_of(crawl_name, scope, position)
            yield from hits

    def block_of(
        self, crawl_name: str, scope: Scope, position: int | None
    ) -> tuple[list[Hit], int | None]:
        """The hits in one block, and the position of the next that may hold any."""
        folder = f"cc-index/collections/{crawl_id(crawl_name)}/indexes"
        start, end = scope.start.encode(), scope.end.encode()
        file = self.data.open(f"{folder}/cluster.idx")

        def line_from(offset: int) -> bytes:
            file.seek(offset)
            file.readline()
            return file.readline()

        if position is None:
            # The first hit may be in the block before the first that begins at or past the start.
            offsets = range(file.seek(0, SEEK_END))
            past = bisect_left(offsets, start, key=lambda offset: line_from(offset) or b"\xff")
            line = line_from(past - 1) if past else b""
            position = file.tell() - len(line) if past else 0
        file.seek(position)
        _, shard, offset, length, *_ = file.readline().decode().split("\t")
        following = file.tell()
        goes_on = b"" < file.readline() < end
        lines = self._lines(f"{folder}/{shard}", int(offset), int(length))
        found = lines[bisect_left(lines, start) : bisect_left(lines, end)]
        rows = (line.split(b" ", 2) for line in found)
        hits = [Hit.from_cdx(msgspec.json.decode(row), time.decode()) for _, time, row in rows]
        return hits, following if goes_on else None

    def _fetch_lines(self, shard: str, offset: int, length: int) -> list[bytes]:
        block = self.data.read(shard, offset, length)
        return gzip.decompress(block).splitlines()
