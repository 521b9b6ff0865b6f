"""Stores that append to a local file, and cut it back to the checkpoint after a crash."""

import fcntl
import logging
import os
import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import IO, Any, TypeVar

import gevent
import msgpack

from fetchman2.errors import StoreError
from fetchman2.packing import pack, unpack
from fetchman2.stores.contract import Record, Store, Written
from fetchman2.stores.ownership import Claim, taken
from fetchman2.stores.refusals import convert_each

log = logging.getLogger("fetchman2")
T = TypeVar("T")
Items = Callable[[], Iterator[dict[str, Any]]]


class JournalStore(Store):
    """A checkpoint lists a mark (inode, size, checksum of the end, host) for each file of the run.

    There are several only if the exporter has moved between machines.
    """

    _file: BufferedRandom
    _claim: Claim | None = None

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
        require_writable_folder(self.journal)
        if self.path.exists():
            if not self.path.is_file():
                raise StoreError(f"Cannot write {self.name}: it is not a regular file")
            self.path.open("r+b").close()
        self._claim = self._claim or Claim(self.path, self.writer.name)
        if self._claim.owner != self.writer.name:  # Two crawls were given this very object.
            raise taken(self.path, self._claim.owner)

    def close(self) -> None:
        claim, self._claim = self._claim, None
        if claim:
            claim.release()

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
            inode, size, checksum, *_ = mark
            # A copy is only cut where nobody else would have added to it.
            is_copy = size > 0 and (size == found.st_size or self.journal != self.path)
            same_file = inode == found.st_ino or is_copy
            if same_file and size <= found.st_size and self._checksum(size) == checksum:
                if size < found.st_size:
                    self._cut_back(size)
                return pack([*(other for other in marks if other is not mark), mark])
        own = [mark for mark in marks if mark[3:] == [socket.gethostname()]]
        if own and not found.st_size:
            self._tell(
                True,
                f"{self.journal.name} was removed or emptied during the run, so the items from "
                "before are missing. Run again to get them all.",
            )
        elif any(mark[1] for mark in marks):
            self._tell(
                False,
                f"{self.name} is not as this run left it: it was changed, or is on another "
                "machine. The remaining items go to a new file.",
            )
        self.clear_the_way()
        # A new inode, or another run that had left this file empty would take it for its own.
        (fresh := self.path.with_name(f".{self.path.name}.new")).touch()
        fresh.chmod(found.st_mode)
        fresh.replace(self.journal)
        return pack([*marks, [self.journal.stat().st_ino, 0, 0]])

    def _cut_back(self, size: int) -> None:
        """What follows the checkpoint comes again. But someone else may have added to the file."""
        file = self._file
        file.seek(max(size, self._claim.own_end(file.fileno()) if self._claim else 0))
        if self.journal == self.path and file.peek(1):
            aside = self.path.with_name(
                name_aside(self.path.name, time.time(), lambda n: self.path.with_name(n).exists())
            )
            with aside.open("xb") as kept:
                shutil.copyfileobj(file, kept)
            self._tell(False, f"What was added to {self.name} from outside is now in {aside.name}.")
        file.truncate(size)

    def _tell(self, is_loss: bool, text: str) -> None:
        log.warning("%s", text)
        self.writer.report(self.name, is_loss, text)

    def clear_the_way(self) -> None:
        """The journal is about to be replaced: lose nothing of an earlier run."""
        move_aside(self.path)

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        encoded, rejected = convert_each(records, lambda record: self.encode(record.item))
        file = self._file
        file.seek(0, os.SEEK_END)
        addition = self.join([item for _, item in encoded])
        if self._claim:
            self._claim.announce(file.fileno(), addition)
        file.write(addition)
        file.flush()
        # The outbox forgets these items next, so they must be on the disk first.
        in_thread(os.fsync, file.fileno())
        size = file.tell()
        mark = [os.fstat(file.fileno()).st_ino, size, self._checksum(size), socket.gethostname()]
        return Written(pack([*unpack(checkpoint)[:-1], mark]), rejected)

    def _checksum(self, size: int) -> int:
        length = min(size, 4096)
        return zlib.crc32(os.pread(self._file.fileno(), length, size - length))


class SpooledStore(JournalStore):
    """For formats that cannot be appended to: items collect in a hidden file beside the output."""

    # Once it is published, the spool's file time is a stamp of the output, until the next append.
    _STAMPS = 1_000_000

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.journal = self.path.with_name(f".{self.path.name}.spool")

    def encode(self, item: dict[str, Any]) -> bytes:
        return spooled(item)

    def prepare(self, checkpoint: bytes) -> bytes:
        is_shown = self._is_published() and self.path.exists()
        if is_shown and self.journal.stat().st_mtime != self._stamp():
            move_aside(self.path)  # Someone has edited it since the crawl was stopped.
        return super().prepare(checkpoint)

    def clear_the_way(self) -> None:
        move_aside(self.path)
        if self._holds_news():  # What a killed run had collected.
            self.publish()
            move_aside(self.path)

    def publish(self) -> None:
        if self._is_published() and self.path.exists():
            return
        in_thread(self._replace_output)
        os.utime(self.journal, (self._stamp(), self._stamp()))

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
        return self.journal.stat().st_mtime < self._STAMPS

    def _holds_news(self) -> bool:
        return self.journal.stat().st_size > 0 and not self._is_published()

    def _stamp(self) -> int:
        output = self.path.stat()
        return (int(output.st_mtime) * 1009 + output.st_size) % self._STAMPS

    def forget(self) -> None:
        with self.exclusive():
            if self._holds_news():  # The exporter was killed here, and went on elsewhere.
                self.publish()
            else:
                self.journal.unlink()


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


def require_writable_folder(path: Path) -> None:
    with suppress(FileExistsError):  # If that is a file, the next line gives the clearer error.
        path.parent.mkdir(parents=True)
    tempfile.TemporaryFile(dir=path.parent).close()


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
