"""The failure list: what went wrong with a request, and all that is needed to try it again."""

import logging
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

from fetchman2.errors import UsageError
from fetchman2.packing import pack, pack_item, unpack
from fetchman2.scheduler.contract import (
    FAILED,
    LAST_FAILED,
    REJECTED,
    STATS,
    Batch,
    Change,
    Scheduler,
    StateReader,
    in_batches,
)
from fetchman2.secrets import showable
from fetchman2.tracing import trace
from fetchman2.web.request import MAX_PRIORITY, Request
from fetchman2.web.response import Response

log = logging.getLogger("fetchman2")
FIRST = MAX_PRIORITY + 2  # For a retried request that a limit might otherwise leave waiting.
MAX_LOGGED = 20  # Of each kind.
MAX_SAVED_PAGE = 2 * 1024 * 1024
MAX_SAVED_ERROR_PAGE = 16 * 1024  # There can be millions of 404s.


class Failure(NamedTuple):
    """One entry of a run's failure list."""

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

    @classmethod
    def of(
        cls,
        request: Request,
        url: str,
        kind: str,
        cause: str,
        fatal: bool,
        at: float,
        slot: str,
        response: Response | None,
        traceback: str = "",
    ) -> Self:
        failure = cls(
            request.method, showable(url), kind, showable(cause[:2000]), fatal, at, slot,
            request.to_bytes(), traceback,
        )  # fmt: skip
        if response is None:
            return failure
        limit = MAX_SAVED_PAGE if response.ok else MAX_SAVED_ERROR_PAGE
        return failure._replace(
            status=response.status_code,
            content_type=response.headers.get("content-type", ""),
            compressed_page=zlib.compress(response.content[:limit], 1),
        )

    @property
    def page(self) -> bytes:
        return zlib.decompress(self.compressed_page) if self.compressed_page else b""

    def record(self, key: str, batch: Batch) -> None:
        trace("Failed <%s %s>: %s (%s)", self.method, self.url, self.cause, self.kind)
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


class FailureLog:
    def __init__(self) -> None:
        self._logged: Counter[str] = Counter()

    def write(self, kind: str, message: str) -> None:
        self._logged[kind] += 1
        if self._logged[kind] <= MAX_LOGGED:
            log.error("%s", message)
        elif self._logged[kind] == MAX_LOGGED + 1:
            log.error("More failures of this kind follow; `fetchman2 failed` lists them all.")


def failures(state: StateReader, space: str = FAILED) -> Iterator[tuple[str, Failure]]:
    return ((key, Failure(*unpack(stored))) for key, stored in state.scan(space))


def reject(batch: Batch, key: str, item: Any, reason: str) -> int:
    """Keep an item that will not be stored, with the reason. Returns the bytes that this takes."""
    trace("Dropped the item %.200r: %s", item, reason)
    try:
        kept = pack_item([reason, item])
    except UsageError:
        kept = pack_item([reason, ascii(item)])
    batch.changes.append(Change("put", REJECTED, key, kept))
    return len(key) + len(kept)


def strike_off(state: StateReader, key: str, batch: Batch) -> None:
    """Ahead of the batch's other changes, which may list the same request anew."""
    if stored := state.get(FAILED, key):
        Failure(*unpack(stored)).erase(key, batch)
        batch.changes.insert(0, batch.changes.pop())


def keep_failures(scheduler: Scheduler, run_id: str) -> int:
    """Keep a run's failure list past its end, in place of the one before. Returns its length."""
    prefix, count = f"{run_id} ", 0
    older = (key for key, _ in scheduler.scan(LAST_FAILED) if not key.startswith(prefix))
    changes = chain(
        (Change("delete", LAST_FAILED, key) for key in older),
        (Change("put", LAST_FAILED, prefix + key, value) for key, value in scheduler.scan(FAILED)),
    )
    for some in in_batches(changes, lambda change: len(change.value)):
        scheduler.apply(Batch(changes=some))
        count += sum(change.operation == "put" for change in some)
    return count
