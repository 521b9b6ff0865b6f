"""All that an extension may touch: a hook, the running crawl, its state, and one attempt."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum
from typing import Any, Protocol

from fetchman2.errors import RequestError, Retry, UsageError
from fetchman2.packing import pack_item, unpack
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.state import ProcessorState
from fetchman2.result import Result, is_engines_stat
from fetchman2.scheduler.contract import (
    STAT_VALUES,
    STATS,
    Batch,
    Change,
    Overview,
    Run,
    StateReader,
    read_counts,
    read_stats,
)
from fetchman2.scheduler.failures import Failure
from fetchman2.settings import Settings
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.request import Request
from fetchman2.web.response import Response


class State:
    """Values and counters that the fleet shares, each under a space and a key.

    Writes go with the current request's commit. `get` and `scan` see only what is committed, and
    `latest` also what this worker is about to commit. A space lasts as long as its run, or across
    runs if its name begins with "keep/".
    """

    def __init__(
        self,
        reader: StateReader,
        batch: Callable[[], Batch],
        latest: Callable[[str, str], bytes | None],
        detached: "State | None" = None,
    ) -> None:
        self._reader = reader
        self._batch = batch
        self._latest = latest
        self.detached = detached or self  # Its writes stand even if the request is retried.

    def get(self, space: str, key: str) -> bytes | None:
        """A committed value, or None. A counter reads as decimal digits."""
        return self._reader.get(space, key)

    def latest(self, space: str, key: str) -> bytes | None:
        """Like `get`, with what this worker has written and not yet committed."""
        return self._latest(space, key)

    def scan(self, space: str) -> Iterator[tuple[str, bytes]]:
        """All committed keys and values of a space, in no set order."""
        return self._reader.scan(space)

    def counts(self, space: str = STATS) -> dict[str, int]:
        """The committed counters of a space that are not 0."""
        return read_counts(self._reader, space)

    def put(self, space: str, key: str, value: bytes) -> None:
        """Write a value."""
        self._batch().changes.append(Change("put", space, key, _checked(value)))

    def add(self, space: str, key: str, value: bytes = b"") -> None:
        """Write only if the key is absent."""
        self._batch().changes.append(Change("add", space, key, _checked(value)))

    def delete(self, space: str, key: str) -> None:
        """Remove a value."""
        self._batch().changes.append(Change("delete", space, key))

    def increment(self, space: str, key: str, count: int = 1) -> None:
        """Add to a counter."""
        self._batch().counts[space, str(key)] += count.__index__()

    def inc_value(self, key: str, count: int = 1) -> None:
        """Add to one of the run's stats."""
        self.increment(STATS, key, count)

    def set_value(self, key: str, value: Any) -> None:
        """Set one of the run's stats, to anything that an item may hold."""
        if is_engines_stat(key):
            raise UsageError(f"The engine counts {key!r} itself. Give your stat another name.")
        if type(value) is int and abs(value) < 2**53:
            self.put(STATS, key, b"%d" % value)
            self.delete(STAT_VALUES, key)
        else:
            self.put(STAT_VALUES, key, pack_item(value))
            self.delete(STATS, key)
        self._batch().counts.pop((STATS, key), None)

    def get_value(self, key: str, default: Any = None) -> Any:
        """One of the run's stats over the whole fleet, with what this worker has just added."""
        if (count := self.latest(STATS, key)) is not None:
            return int(count)
        return default if (stored := self.latest(STAT_VALUES, key)) is None else unpack(stored)

    def get_stats(self) -> dict[str, Any]:
        """All of the run's stats, as last committed."""
        return read_stats(self._reader)


def _checked(value: bytes) -> bytes:
    if not isinstance(value, bytes):
        raise UsageError(f"The state holds bytes, not {type(value).__name__}. Encode the value.")
    return value


class Outcome(Enum):
    """What became of an attempt."""

    DONE = "done"  # Its callback ran to the end.
    REDIRECTED = "redirected"
    SKIPPED = "skipped"  # By `Skip`, or by robots.txt.
    FAILED = "failed"  # It goes on the failure list.
    RETRIED = "retried"  # It was sent, and goes again.
    POSTPONED = "postponed"  # It goes back to the queue at no cost.


class Attempt(Protocol):
    """One try at one request. All that it brings is committed together."""

    request: Request  # As the callback has it.
    response: Response | None  # Once the download and `after_response` are over.
    key: str  # Names the request within its run, however often it is attempted.
    items: list[Any]  # As they left the pipelines.
    dropped: list[Any]  # As they were yielded.
    children: list[Request]  # All that were yielded, repeats included.
    keep_items: bool  # Turn it off to run the callback for its links alone.
    has_fetched: bool  # Its callback or a pipeline has called `fetch`.
    outcome: Outcome  # From `after_task` on.
    reason: str  # Why it was skipped, or the kind of its failure.

    @property
    def counts(self) -> MutableMapping[tuple[str, str], int]:
        """What it adds to the counters, by space and key. An absent one is 0."""

    def as_queued(self) -> Request:
        """The request without the changes that a callback or a hook has made."""

    def follow(self, request: Request) -> None:
        """Queue a request, as if the callback had yielded it."""

    def redirect(self, hop: Request) -> None:
        """Queue a request that takes this one's place, and keeps its trail."""

    def lacks(self, part: Request, error: RequestError | Retry) -> None:
        """List the failure of something that the page needed. `retry` fetches just that."""

    def excuse(self, reason: str) -> None:
        """In `after_task`: count a failure as skipped for this reason, and do not list it."""


class Crawl(Protocol):
    """The running crawl, as hooks, pipelines and downloaders see it."""

    settings: Settings  # The run's settings.
    spider_id: str  # The name of its queue.
    run: Run  # Its id, start time and outputs.
    run_id: str  # Short for `run.id`.
    processor: BaseProcessor  # The user's processor.
    pipelines: Sequence[Any]  # Its pipelines, without the stores.
    state: State  # What the fleet shares.
    stats: State  # The same object, for `inc_value`, `set_value` and `get_value`.

    @property
    def values(self) -> ProcessorState:
        """What the processor knows as `self.state`."""

    @property
    def attempt(self) -> Attempt | None:
        """The one that the calling code is part of."""

    def fetch(self, request: Request) -> Response:
        """Download here and now, politely, with retries and redirects. Any status is returned."""

    def require_robots_consent(self, request: Request) -> None:
        """Raise Refused if robots.txt bars a page that a downloader is about to visit by itself."""

    def enqueue(self, request: Request) -> None:
        """Queue a request with the worker's next commit, whatever becomes of the attempt."""

    def commit(self) -> None:
        """Wait until what was enqueued, and what `state.detached` wrote, is committed."""

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Be the only one in the fleet who holds this name."""

    def waiting(self) -> AbstractContextManager[None]:
        """A wait inside counts towards neither `callback_timeout` nor `concurrency`."""

    def failures(self) -> Iterator[Failure]:
        """The run's failure list."""

    def overview(self) -> Overview:
        """The size of the queue, and who works on it."""

    def log_failure(self, kind: str, message: str) -> None:
        """Log an error, unless many of this kind have been logged already."""


class Hook:
    """Subclass it, or pass any object with some of these methods."""

    def open(self, crawl: Crawl) -> None:
        """In each worker, before its first request."""

    def before_request(self, request: Outgoing) -> Response | None:
        """Change what is sent, or return a response in place of sending it."""
        return None

    def after_download(self, request: Outgoing, response: Response) -> None:
        """See what was really sent and received, robots.txt included."""

    def after_response(self, response: Response) -> Response | None:
        """Return a replacement, or raise Retry or Skip."""
        return None

    def after_task(self, attempt: Attempt) -> None:
        """Add to a request's commit, whatever its outcome."""

    def last_requests(self) -> Iterable[Request]:
        """The requests to make once all others are done."""
        return ()

    def review(self, crawl: Crawl, result: Result) -> None:
        """In the process that reports the run: add to the result's problems and notes."""

    def close(self) -> None:
        """In each worker, after its last request."""
