"""Stores that append to a local file, and cut it back to the checkpoint after a crash."""

import fcntl
import logging
import os
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path
from typing import IO, Any, TypeVar

import gevent
import msgpack

from fetchman2.errors import StoreError
from fetchman2.packing import pack, unpack
from fetchman2.pipeline.contract import Record, Store, Written
from fetchman2.pipeline.refusals import convert_each

log = logging.getLogger("fetchman2")
T = TypeVar("T")
Items = Callable[[], Iterator[dict[str, Any]]]


class JournalStore(Store):
    """A checkpoint lists a mark (inode, size, checksum of the end) for each file of the run.

    There are several only if the exporter has moved between machines.
    """

    _file: BufferedRandom

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = self.journal = Path(path).expanduser().resolve()
        self.name = os.path.normpath(path)

    def encode(self, item: dict[str, Any]) -> bytes:
        """One item as it is appended. Raise TypeError or ValueError to reject it."""
        raise NotImplementedError

    def join(self, encoded: list[bytes]) -> bytes:
        return b"".join(encoded)

    def render(self, items: Items, output: IO[bytes]) -> None:
        """Write a whole output at once. `items()` may be read more than once."""
        raise NotImplementedError

    def open(self) -> None:
        self.journal.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.journal.parent).close()
        if self.path.exists():
            if not self.path.is_file():
                raise StoreError(f"Cannot write {self.name}: it is not a regular file")
            self.path.open("r+b").close()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        while True:
            with os.fdopen(os.open(self.journal, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    is_ours = os.path.samestat(os.fstat(file.fileno()), self.journal.stat())
                except (BlockingIOError, FileNotFoundError):
                    is_ours = False
                if is_ours:
                    self._file = file
                    yield
                    return
            gevent.sleep(0.02)

    def prepare(self, checkpoint: bytes) -> bytes:
        marks = unpack(checkpoint) if checkpoint else []
        found = os.fstat(self._file.fileno())
        for mark in reversed(marks):
            inode, size, checksum = mark
            same_file = inode == found.st_ino or 0 < size == found.st_size
            if same_file and size <= found.st_size and self._checksum(size) == checksum:
                if size < found.st_size:
                    self._file.truncate(size)
                return pack([*(other for other in marks if other is not mark), mark])
        if any(size for _, size, _ in marks):
            log.warning(
                "%s is not as this run left it: it was changed, or is on another machine. "
                "The remaining items go to a new file.",
                self.name,
            )
        self.clear_the_way()
        self.journal.touch()
        return pack([*marks, [self.journal.stat().st_ino, 0, 0]])

    def clear_the_way(self) -> None:
        """Leave an empty journal or none, and lose nothing of an earlier run."""
        move_aside(self.path)

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        encoded, rejected = convert_each(records, lambda record: self.encode(record.item))
        file = self._file
        file.seek(0, os.SEEK_END)
        file.write(self.join([item for _, item in encoded]))
        file.flush()
        # The outbox forgets these items next, so they must be on the disk first.
        in_thread(os.fsync, file.fileno())
        size = file.tell()
        mark = [os.fstat(file.fileno()).st_ino, size, self._checksum(size)]
        return Written(pack([*unpack(checkpoint)[:-1], mark]), rejected)

    def _checksum(self, size: int) -> int:
        length = min(size, 4096)
        return zlib.crc32(os.pread(self._file.fileno(), length, size - length))


class SpooledStore(JournalStore):
    """For formats that cannot be appended to: items collect in a hidden file beside the output."""

    _PUBLISHED = (1, 1)  # The spool's file times, until the next append changes them.

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.journal = self.path.with_name(f".{self.path.name}.spool")

    def encode(self, item: dict[str, Any]) -> bytes:
        return spooled(item)

    def clear_the_way(self) -> None:
        if self.journal.stat().st_size and not self._is_published():
            self.publish()  # What a killed run had collected.
        move_aside(self.path)
        self._file.truncate(0)

    def publish(self) -> None:
        if self._is_published() and self.path.exists():
            return
        in_thread(self._replace_output)
        os.utime(self.journal, self._PUBLISHED)

    def _replace_output(self) -> None:
        partial = self.path.with_name(f".{self.path.name}.partial")
        try:
            with partial.open("wb") as output:
                self.render(lambda: read_spool(self.journal), output)
                output.flush()
                os.fsync(output.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def _is_published(self) -> bool:
        return self.journal.stat().st_mtime == self._PUBLISHED[1]

    def forget(self) -> None:
        if self.journal.exists() and self._is_published():
            self.journal.unlink(missing_ok=True)


def spooled(item: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(pack(item)))


def read_spool(path: str | Path) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as spool:
        yield from map(unpack, msgpack.Unpacker(spool, max_buffer_size=0))


def in_thread(function: Callable[..., T], *arguments: Any, pool: Any = None) -> T:
    """Call a function that blocks, while the crawl goes on."""

    def attempt() -> T | Exception:
        try:
            return function(*arguments)
        except Exception as error:  # Handed back, since a thread pool would print it too.
            return error

    pool = gevent.get_hub().threadpool if pool is None else pool
    outcome: T | Exception = pool.spawn(attempt).get()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def move_aside(path: Path) -> None:
    if path.exists() and path.stat().st_size:
        aside = name_aside(path.name, path.stat().st_mtime, lambda n: path.with_name(n).exists())
        path.rename(path.with_name(aside))
        log.warning("Moved the earlier %s to %s.", path.name, aside)


def name_aside(name: str, changed_at: float, is_taken: Callable[[str], bool]) -> str:
    """A name for an earlier output, after the time of its last change."""
    stem, dot, endings = name[1:].partition(".")
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(changed_at))
    while is_taken(aside := f"{name[0]}{stem}.{stamp}{dot}{endings}"):
        stamp += "+"
    return aside
