"""A hidden file beside an output says whose it is, and how far its owner has written."""

import fcntl
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

from fetchman2.errors import UsageError

_APPEND = struct.Struct("<QQQI")  # Inode, start, length and checksum. The owner's name follows.


class Claim:
    """Every worker of one spider holds it at once. It goes with the last that ends in order."""

    def __init__(self, output: Path, owner: str) -> None:
        self.owner = owner
        self._path = output.with_name(f".{output.name}.owner")
        while not self._hold():
            os.close(self._descriptor)
        if (other := os.pread(self._descriptor, 4096, _APPEND.size).decode()) != owner:
            os.close(self._descriptor)
            raise taken(output, other)

    def _hold(self) -> bool:
        self._descriptor = descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        if self._is_alone():
            os.ftruncate(descriptor, _APPEND.size)
            os.pwrite(descriptor, self.owner.encode(), _APPEND.size)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        found = os.fstat(descriptor)
        return found.st_nlink > 0 and found.st_size >= _APPEND.size

    def _is_alone(self) -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def announce(self, descriptor: int, addition: bytes) -> None:
        """Before it is appended, so that after a crash it can be told from what others added."""
        found = os.fstat(descriptor)
        append = _APPEND.pack(found.st_ino, found.st_size, len(addition), zlib.crc32(addition))
        os.pwrite(self._descriptor, append, 0)

    def own_end(self, descriptor: int) -> int:
        """The size up to which the output is known to be its owner's writing."""
        inode, start, length, checksum = _APPEND.unpack(os.pread(self._descriptor, _APPEND.size, 0))
        if inode != os.fstat(descriptor).st_ino:
            return 0
        is_whole = zlib.crc32(os.pread(descriptor, length, start)) == checksum
        return int(start + length * is_whole)

    def release(self) -> None:
        if self._is_alone() and os.fstat(self._descriptor).st_nlink:
            self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


def taken(output: Path, owner: str) -> UsageError:
    return UsageError(
        f"{output} is being written by another spider: {owner}. Give each an output of its own, "
        "as -o '{spider}.jsonl' does, or use a database."
    )
