"""Pipelines change items before the commit; stores take them from the outbox after it."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from fetchman2.errors import UsageError


class ItemPipeline:
    crawl: Any = None  # The running Crawl, from `open` on: its processor, stats and state.

    def open(self) -> None:
        """Called in each worker before its first item."""

    def process_item(self, item: Any) -> Any:
        """Return a replacement, or None to pass the item on, or raise DropItem."""

    def flush(self) -> None:
        """Make the items so far durable: their pages count as done only afterwards."""

    def close(self) -> None:
        """Called in each worker after its last item."""


class pipeItem:
    """Yield this to send an item through the named pipelines only. `-o` stores still get it."""

    def __init__(self, pipenames: str | Iterable[str], result: Any) -> None:
        self.pipenames = [pipenames] if isinstance(pipenames, str) else list(pipenames)
        self.result = result


class ItemKey(NamedTuple):
    run: str
    request: str
    ordinal: int

    def __str__(self) -> str:
        return f"{self.run}:{self.request}:{self.ordinal}"


@dataclass(slots=True)
class Passage:
    """An item on its way through the pipelines."""

    key: ItemKey
    unique: str | None = None  # If set, the commit admits only one item with this value.


current_passage: ContextVar[Passage] = ContextVar("current_passage")


def item_key(item: Any = None, fields: Sequence[str] = ()) -> tuple[Any, ...]:
    """The values of `fields`; or else, in a pipeline, a key that survives a redone page."""
    if fields:
        from itemadapter import ItemAdapter

        values = item if type(item) is dict else ItemAdapter(item)
        return tuple(values.get(name) for name in fields)
    if (passage := current_passage.get(None)) is None:
        raise UsageError("item_key() without fields works only inside process_item.")
    return passage.key


class Record(NamedTuple):
    key: str  # The ItemKey as text. A record may be written twice, always under the same key.
    item: dict[str, Any]


class Written(NamedTuple):
    checkpoint: bytes = b""
    rejected: Sequence[tuple[Record, str]] = ()  # Each with the reason. The rest were written.


class Store:
    """Where items end up. One worker at a time writes to it, and any other can take over.

    After a crash, records since the last checkpoint come again. A store holds each one once by
    upserting on `Record.key`, or by cutting itself back to the checkpoint.
    Raise StoreUnavailable to be waited for, and StoreError to stop the crawl resumably.
    """

    name = ""  # Says which output this is, the same in every worker, and holds no password.
    blocking = False  # True if its calls block: they then run in a thread of their own.
    interval = 0.1  # Seconds that items may wait for their batch to fill.

    def open(self) -> None:
        """Fail now, before any page is fetched, if writing cannot work. Change nothing yet."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """Held from one checkpoint's reading to the next's recording, against a frozen writer."""
        return nullcontext()

    def prepare(self, checkpoint: bytes) -> bytes:
        """Get ready to go on from a checkpoint (empty in a new run), or return a fresh one."""
        return checkpoint

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        raise NotImplementedError

    def publish(self) -> None:
        """The crawl has ended or is stopping: make the output whole."""

    def forget(self) -> None:
        """The run can never be reopened: drop what was kept for that."""

    def close(self) -> None:
        """Safe to call twice, and to open again afterwards."""
