"""The scheduler that needs no set-up: one SQLite file per spider, shared by a machine's workers."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import gevent

from fetchman2.errors import SchedulerError
from fetchman2.packing import pack, unpack
from fetchman2.scheduler.contract import (
    FORMAT_VERSION,
    KEPT,
    Batch,
    Bookings,
    DamagedState,
    Delivery,
    Grant,
    Overview,
    Pace,
    Run,
    SlotState,
    Status,
    Terms,
    export_role,
    in_batches,
    require_known_format,
)
from fetchman2.scheduler.sqlite_step import Step, holds_role, read_clock

_RUN_TABLES = "run seen queue delayed leases slots workers roles news outbox targets"
_PAGE = 500
_SIGNS_OF_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")  # The last: a missing table.


class SqliteScheduler:
    """A queue in one file for each spider, for the workers of one machine."""

    patience = 0.0  # A local file has no outages. A lock is waited for as long as it takes.

    def __init__(self, directory: str | os.PathLike[str] = ".fetchman2") -> None:
        self.directory = Path(directory).absolute()
        self._last: tuple[str, int, Grant] | None = None

    @property
    def location(self) -> str:
        return str(self.directory)

    def has(self, spider_id: str) -> bool:
        return (self.directory / f"{spider_id}.sqlite").exists()

    def connect(self, spider_id: str) -> Self:
        twin = type(self)(self.directory)
        twin._open(self.directory / f"{spider_id}.sqlite")
        return twin

    def _open(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # It holds cookies and credentials.
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise SchedulerError(f"Cannot keep the crawl's state in {path}: {error}") from None
        version = self._query("PRAGMA user_version")[0][0]
        require_known_format(version, str(path))
        for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "cache_size = -32768"):
            self._query(f"PRAGMA {pragma}")
        self._query("PRAGMA wal_autocheckpoint = 8000")  # Each checkpoint waits for the disk.
        if not version:
            with self._transaction() as db:
                if not db.execute("PRAGMA user_version").fetchone()[0]:
                    for statement in (
                        Path(__file__).with_name("schema.sql").read_text().split(";\n")
                    ):
                        db.execute(statement)
                    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def spiders(self) -> list[str]:
        return sorted(path.stem for path in self.directory.glob("*.sqlite"))

    def discard(self, spider_id: str) -> None:
        path = self.directory / f"{spider_id}.sqlite"
        path.replace(f"{path}.damaged")
        for ending in ("-wal", "-shm"):
            Path(f"{path}{ending}").unlink(missing_ok=True)

    def close(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        # SQLite's own wait for a lock would stop every download of this worker.
        pause = 0.0002
        while True:
            try:
                return self._db.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    raise self._failure(error) from None
            gevent.sleep(pause)
            pause = min(pause * 1.5, 0.02)

    def _failure(self, error: sqlite3.Error) -> SchedulerError:
        if getattr(error, "sqlite_errorname", "").startswith(_SIGNS_OF_DAMAGE):
            return DamagedState(str(self._path), error)
        return SchedulerError(f"Cannot use the crawl's state in {self._path}: {error}")

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        """Nothing inside may yield to another greenlet: they all share the connection."""
        self._query(f"BEGIN {kind}")
        try:
            yield self._db
            self._db.execute("COMMIT")
        except sqlite3.Error as error:
            raise self._failure(error) from None
        finally:
            self._db.rollback()

    @contextmanager
    def _step(self) -> Iterator[Step]:
        with self._transaction() as db:
            step = Step(db)
            yield step
            step.save()

    def run(self) -> Run | None:
        rows = self._query("SELECT record, status FROM run")
        return Run(*unpack(rows[0][0]))._replace(status=rows[0][1]) if rows else None

    def begin(self, run: Run) -> bool:
        with self._transaction() as db:
            if run.generation != 1 + db.execute("SELECT total(generation) FROM run").fetchone()[0]:
                return False
            for table in _RUN_TABLES.split():
                db.execute(f"DELETE FROM {table}")
            db.execute("DELETE FROM state WHERE space NOT LIKE ?", (KEPT + "%",))
            db.execute(
                "INSERT INTO run (generation, record, status, terms) VALUES (?, ?, ?, ?)",
                (run.generation, pack(list(run)), run.status, pack(list(Terms()))),
            )
            targets = [(target,) for target in range(len(run.targets))]
            db.executemany("INSERT INTO targets (id) VALUES (?)", targets)
        return True

    def set_status(self, status: Status) -> None:
        self._query("UPDATE run SET status = ?", status)

    def join(self, worker: str, generation: int, terms: Terms) -> bool:
        with self._transaction() as db:
            update = "UPDATE run SET terms = ? WHERE generation = ?"
            if not db.execute(update, (pack(list(terms)), generation)).rowcount:
                return False
            insert = "INSERT OR IGNORE INTO workers (id, deadline) VALUES (?, ?)"
            db.execute(insert, (worker, read_clock(db)[0] + terms.lease))
        return True

    def renew(self, worker: str) -> None:
        with self._step() as step:
            deadline = step.now + step.terms.lease
            step.db.execute("UPDATE workers SET deadline = ? WHERE id = ?", (deadline, worker))

    def leave(self, worker: str, *, died: bool = False) -> None:
        with self._step() as step:
            step.remove_worker(worker, died=died)

    def exchange(self, worker: str, number: int, batch: Batch, bookings: Bookings) -> Grant | None:
        if self._last and self._last[:2] == (worker, number):
            return self._last[2]
        with self._step() as step:
            grant = step.exchange(worker, number, batch, bookings)
        if grant:
            self._last = worker, number, grant
        return grant

    def apply(self, batch: Batch, paces: list[Pace] | None = None) -> None:
        with self._step() as step:
            waiting = step.waiting
            step.commit(batch)
            step.set_paces(paces or [])
            if step.status == "finished" and step.waiting > waiting:
                step.status = "running"

    def get(self, space: str, key: str) -> bytes | None:
        query = "SELECT CAST(value AS BLOB) FROM state WHERE space = ? AND key = ?"
        rows = self._query(query, space, key)
        return rows[0][0] if rows else None

    def scan(self, space: str) -> Iterator[tuple[str, bytes]]:
        return self._pages(
            "SELECT key, CAST(value AS BLOB) FROM state WHERE space = ? AND key", space
        )

    def slots(self) -> Iterator[SlotState]:
        rows = self._pages("SELECT name, active, next_at, delay, note FROM slots WHERE name")
        return (SlotState(*row) for row in rows)

    def _pages(self, query: str, *parameters: Any) -> Iterator[Any]:
        """Read by the first column, a page at a time, so that no read stays open."""
        rows = self._query(f"{query} >= '' ORDER BY 1 LIMIT {_PAGE}", *parameters)
        while rows:
            yield from rows
            rows = self._query(f"{query} > ? ORDER BY 1 LIMIT {_PAGE}", *parameters, rows[-1][0])

    def read_outbox(self, worker: str, target: int, limit: int) -> Delivery | None:
        with self._transaction() as db:
            if not holds_role(db, worker, export_role(target)):
                return None
            cursor = db.execute("SELECT position, checkpoint FROM targets WHERE id = ?", (target,))
            position, checkpoint = cursor.fetchone()
            query = "SELECT item FROM outbox WHERE position > ? ORDER BY position LIMIT ?"
            with closing(db.execute(query, (position, limit))) as rows:
                items = next(in_batches((item for (item,) in rows), len), [])
        return Delivery(position, checkpoint, items)

    def advance(
        self, worker: str, target: int, position: int, checkpoint: bytes, sealed: bool, batch: Batch
    ) -> bool:
        with self._step() as step:
            db = step.db
            if not holds_role(db, worker, export_role(target)) or position > step.outbox_end:
                return False
            before = db.execute("SELECT position FROM targets WHERE id = ?", (target,)).fetchone()
            if position > before[0]:
                step.commit(batch)
            db.execute(
                "UPDATE targets SET position = ?, checkpoint = ?, sealed = ? WHERE id = ?",
                (position, checkpoint, sealed, target),
            )
            db.execute("DELETE FROM outbox WHERE position <= (SELECT min(position) FROM targets)")
        return True

    def overview(self) -> Overview:
        terms, waiting, delayed, leased, unexported, seeded = self._query(
            "SELECT terms, waiting, (SELECT count(*) FROM delayed), (SELECT count(*) FROM leases), "
            "outbox_end - coalesce((SELECT min(position) FROM targets), outbox_end), seeded "
            "FROM run"
        )[0]
        workers = dict(self._query("SELECT id, deadline FROM workers"))
        with self._transaction("DEFERRED") as db:
            now = read_clock(db)[0]
        return Overview(
            now, Terms(*unpack(terms)), waiting, delayed, leased, unexported,
            bool(seeded), workers,
        )  # fmt: skip
