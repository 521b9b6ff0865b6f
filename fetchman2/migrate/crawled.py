"""The crawl's result on disk, and reading it back as items in an order that never varies."""

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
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
# A page outranks any other answer for its path, such as a cookie gate's redirect.
_UPSERT = """INSERT INTO answers VALUES (?, ?, ?, ?, ?) ON CONFLICT (path) DO UPDATE SET
    redirect = excluded.redirect, digest = excluded.digest, links = excluded.links,
    item = excluded.item WHERE digest IS NULL"""


class Crawled(Store):
    """Takes `{"path", "redirect", "links", "item"}`, where all but the path are optional.

    An answer that says that a page is gone, or has moved for good, has in its item `_final`: the
    process that heard it. To a later process it is no evidence, since the page may be back.
    """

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

    def pages(self) -> set[str]:
        return {
            path for (path,) in self._db.execute("SELECT path FROM answers WHERE digest NOTNULL")
        }

    def final_answers(self, process: str) -> set[str]:
        rows = self._db.execute("SELECT path, item FROM answers WHERE digest IS NULL")
        return {path for path, item in rows if (unpack(item) or {}).get("_final") == process}

    def detours(self, final: set[str]) -> set[str]:
        """The paths that lead to another, by any step that is not known to last."""
        return {path for path, way in self._ways().items() if not final.issuperset(way[:-1])}

    def links(self) -> Iterator[tuple[str, str, bool]]:
        """Each link's page and target, and whether it is a hyperlink or shown in the page."""
        for source, stored in self._db.execute("SELECT path, links FROM answers ORDER BY path"):
            links = unpack(stored)
            for target in links:
                yield source, target, isinstance(links, list) or links[target]

    def items(self, starts: Iterable[str], others: Iterable[str]) -> Iterator[Item]:
        """Breadth first by the links as written, whatever order the answers came in.

        Then come the `others`, which have `_is_unlinked`, and what they lead to. What has no
        content has `_skipped`: the reason, or None if no answer came of it.
        """
        leads_to = {path: way[-1] for path, way in self._ways().items()}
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

        def walk() -> Iterator[tuple[str, bool]]:
            discover(starts)
            while queue:
                yield queue.popleft(), False
            for other in others:
                discover([other])
                while queue:
                    yield (path := queue.popleft()), path == leads_to.get(other, other)

        order = count()
        for path, is_unlinked in walk():
            select = "SELECT links, item FROM answers WHERE path = ? AND redirect IS NULL"
            known: Item = {"_path": path, "_orig_path": path, "_aliases": aliases.get(path, [])}
            known |= {"_is_unlinked": True} if is_unlinked else {}
            if row := self._db.execute(select, (path,)).fetchone():
                discover(unpack(row[0]))
                yield unpack(row[1]) | known | {"_origin": path, "_sort_order": next(order)}
            else:
                yield known | {"_skipped": None}

    def _ways(self) -> dict[str, list[str]]:
        """The paths that each redirect passes, to its end. A folder's URL also leads to its index
        file, as does a URL with a query to the one without, if the same page came from both."""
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
        ways = {}
        for path in step:
            end, passed = path, dict[str, None]()
            while end in step and end not in passed:
                passed[end], end = None, step[end]
            if end not in step:
                ways[path] = [*passed, end]
        return ways


def _row(
    path: str, redirect: str | None = None, links: Any = None, item: Any = None
) -> tuple[Any, ...]:
    mark = digest(pack(item["_content"])) if item and "_content" in item else None
    return path, redirect, mark, pack(links or {}), pack(item)
