"""The failure list: what went wrong with a request, and all that is needed to try it again."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from fetchman2.packing import pack, unpack
from fetchman2.scheduler.contract import STATS, Batch, Change, Scheduler

FAILED = "failed"
MAX_SAVED_PAGE = 2 * 1024 * 1024
MAX_SAVED_ERROR_PAGE = 16 * 1024  # There can be millions of 404s.


class Failure(NamedTuple):
    method: str
    url: str
    kind: str  # Such as "callback", "retries" or "http_404".
    cause: str
    fatal: bool  # Whether it makes the run's exit status 1.
    at: float
    slot: str
    payload: bytes
    traceback: str = ""
    status: int = 0
    content_type: str = ""
    compressed_page: bytes = b""

    @property
    def page(self) -> bytes:
        return zlib.decompress(self.compressed_page) if self.compressed_page else b""

    def record(self, key: str, batch: Batch) -> None:
        batch.changes.append(Change("put", FAILED, key, pack(list(self))))
        self._count(batch, 1)

    def erase(self, key: str, batch: Batch) -> None:
        batch.changes.append(Change("delete", FAILED, key))
        self._count(batch, -1)

    def _count(self, batch: Batch, step: int) -> None:
        batch.counts[STATS, "failed"] += step
        batch.counts[STATS, f"failed/{self.kind}"] += step
        if self.fatal:
            batch.counts[STATS, "fatal"] += step


def failures(scheduler: Scheduler) -> Iterator[tuple[str, Failure]]:
    return ((key, Failure(*unpack(stored))) for key, stored in scheduler.scan(FAILED))
