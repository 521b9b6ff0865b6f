"""The failure list: what went wrong with a request, and all that is needed to try it again."""

import traceback
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fetchman2.packing import pack, unpack
from fetchman2.scheduler.contract import STATS, Batch, Change, Scheduler
from fetchman2.web.urls import redact

FAILED = "failed"
MAX_SAVED_PAGE = 2 * 1024 * 1024
MAX_SAVED_ERROR_PAGE = 16 * 1024  # There can be millions of 404s.
_PACKAGE = str(Path(__file__).parents[1])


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


def showable(text: str) -> str:
    """Crawled text that is safe to log and store: no secrets in URLs, no terminal codes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in redact(text))


def short_traceback(error: BaseException) -> str:
    """The user's own frames, without the engine's."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)
    ] or (report.stack[-3:])
    return showable("".join(report.format()).rstrip()[-20_000:])
