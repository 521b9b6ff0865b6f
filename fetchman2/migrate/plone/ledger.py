"""What this machine has created in a Plone site, and last sent to it."""

import fcntl
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import msgspec

from fetchman2.errors import UsageError


class Entry(msgspec.Struct):
    source: str  # The old site that it came from.
    uid: str = ""  # Empty from just before the object is created until its answer is in.
    title: str = ""
    sent: str = ""  # A digest of its fields.
    hidden: bool = False
    transitions: list[str] = []
    aliases: list[str] = []
    order: str = ""  # A digest of its children's order.
    default_page: str = ""
    arranged: list[str] = []  # The UIDs of its children, in the order that we gave them.
    wish: str | None = None  # The path that the pipeline gave its item. None: not recorded.
    origin: str | None = None  # Its path on the old site.
    former: list[str] = []  # Its earlier paths there.
    is_folder: bool = False  # It is there only to hold other objects.
    version: list[str] = []  # Of the old page, when it was last sent.
    marks: dict[str, str] = {}  # Its fields just after that. Without them, it counts as edited.
    is_moving: bool = False  # We are moving it, so it may be found anywhere.
    is_pinned: bool = False  # An editor has moved it, and it stays there.


class Ledger:
    """Entries by path. Each is on disk before the next call to Plone, so a kill loses none."""

    def __init__(self, file: Path, *, dry_run: bool) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._lock = file.with_suffix(".lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UsageError("Another migration is uploading to this target.") from None
        self._dry_run = dry_run
        self._db = sqlite3.connect(file, isolation_level=None)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS entries (path TEXT PRIMARY KEY, entry BLOB)"
        )
        with closing(self._db.execute("SELECT path, entry FROM entries")) as rows:
            self.entries = {path: msgspec.json.decode(entry, type=Entry) for path, entry in rows}

    def put(self, path: str, entry: Entry) -> None:
        self.entries[path] = entry
        if not self._dry_run:
            row = path, msgspec.json.encode(entry)
            self._db.execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", row)

    def rename(self, moves: Mapping[str, str]) -> None:
        """All at once, since one entry may take the path of another."""
        moved = {new: self.entries[old] for old, new in moves.items()}
        with self._db:
            self._db.execute("BEGIN")
            for old in moves:
                self.forget(old)
            for new, entry in moved.items():
                self.put(new, entry)

    def forget(self, path: str) -> None:
        if self.entries.pop(path, None) and not self._dry_run:
            self._db.execute("DELETE FROM entries WHERE path = ?", (path,))

    def close(self) -> None:
        self._db.close()
        self._lock.close()
