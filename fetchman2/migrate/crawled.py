"""The crawl's result on disk, and reading it back as items in an order that never varies."""

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fetchman2.errors import StoreError
from fetchman2.migrate.cache import INDEX_FILES
from fetchman2.migrate.items import Item, split
from fetchman2.packing import pack, unpack
from fetchman2.stores.contract import Record, Store, Written
from fetchman2.web.request import digest

_SCHEMA = """CREATE TABLE IF NOT EXISTS answers (
    path TEXT PRIMARY KEY, redirect TEXT, digest BLOB, links BLOB, item BLOB)"""
# A page outranks a redirect of the same path, such as a cookie gate's.
_UPSERT = """INSERT INTO answers VALUES (?, ?, ?, ?, ?) ON CONFLICT (path) DO UPDATE SET
    redirect = excluded.redirect, digest = excluded.digest, links = excluded.links,
    item = excluded.item WHERE redirect IS NOT NULL"""


class Crawled(Store):
    """Takes `{"path", "redirect", "links", "item"}`, where all but the path are optional."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.name = str(file)
        self._connection: sqlite3.Connection | None = None

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.file)
            self._connection.execute("PRAGMA synchronous = OFF")  # It can all be fetched again.
            self._connection.execute(_SCHEMA)
        return self._connection

    def prepare(self, checkpoint: bytes) -> bytes:
        if not checkpoint:
            self.discard()
        return b"begun"

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        try:
            with self._db as db:
                db.executemany(_UPSERT, (_row(**record.item) for record in records))
        except sqlite3.Error as error:
            raise StoreError(f"Cannot write {self.file}: {error}") from None
        return Written(checkpoint)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def discard(self) -> None:
        self.close()
        self.file.unlink(missing_ok=True)

    def items(self, starts: Iterable[str]) -> Iterator[Item]:
        """Breadth first by the links as written, whatever order the answers came in.

        What has no content has `_skipped`: the reason, or None if no answer came of it.
        """
        leads_to = self._other_names()
        aliases: dict[str, list[str]] = {}
        for path, target in sorted(leads_to.items()):
            aliases.setdefault(target, []).append(path)
        queue: deque[str] = deque()
        seen: set[str] = set()

        def discover(paths: Iterable[str]) -> None:
            for path in paths:
                if (path := leads_to.get(path, path)) not in seen:
                    seen.add(path)
                    queue.append(path)

        discover(starts)
        order = 0
        while queue:
            path = queue.popleft()
            select = "SELECT links, item FROM answers WHERE path = ? AND redirect IS NULL"
            known = {"_path": path, "_orig_path": path, "_aliases": aliases.get(path, [])}
            if row := self._db.execute(select, (path,)).fetchone():
                discover(unpack(row[0]))
                yield unpack(row[1]) | known | {"_origin": path, "_sort_order": order}
                order += 1
            else:
                yield known | {"_skipped": None}

    def _other_names(self) -> dict[str, str]:
        """Where redirects end. And a folder's URL is another name for its index file, as is a
        URL with a query for the one without, if the same page came from both."""
        step, digests = {}, {}
        for path, redirect, mark in self._db.execute("SELECT path, redirect, digest FROM answers"):
            if redirect is not None:
                step[path] = redirect
            elif mark is not None:
                digests[path] = mark
        for path, mark in digests.items():
            twins = [path.partition("?")[0]] if "?" in path else [f"{path}/"]
            twins += [path + name for name in INDEX_FILES if not split(path)[1]]
            if same := [twin for twin in twins if digests.get(twin) == mark]:
                step[path] = same[0]
        ends = {}
        for path in step:
            end, passed = path, set()
            while end in step and end not in passed:
                passed.add(end)
                end = step[end]
            if end not in step:
                ends[path] = end
        return ends


def _row(
    path: str, redirect: str | None = None, links: Any = (), item: Any = None
) -> tuple[Any, ...]:
    mark = digest(pack(item["_content"])) if item and "_content" in item else None
    return path, redirect, mark, pack(list(links)), pack(item)
