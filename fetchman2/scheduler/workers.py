"""A worker's name, which lets others on its machine see whether it lives."""

import os
import socket
import zlib
from functools import cache
from pathlib import Path


def new_worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}:{_process_space()}-{os.urandom(4).hex()}"


@cache
def _process_space() -> str:
    """Names the set of process ids that this one's belongs to. Containers may share a hostname."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{zlib.crc32((boot + os.readlink('/proc/self/ns/pid')).encode()):08x}"
    except OSError:
        return ""


def is_dead_neighbour(worker: str) -> bool:
    """Whether it was a process of this machine, and is gone."""
    host, pid, tag = worker.rsplit(":", 2)
    if host == socket.gethostname() and tag.startswith(_process_space() + "-"):
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False
