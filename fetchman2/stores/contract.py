"""What a store must do. Stores take items from the outbox, after the commit."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple


class Record(NamedTuple):
    """One item on its way to a store."""

    key: str  # The ItemKey as text. A record may be written twice, always under the same key.
    item: dict[str, Any]


class Written(NamedTuple):
    """What `Store.write` returns."""

    checkpoint: bytes = b""
    rejected: Sequence[tuple[Record, str]] = ()  # Each with the reason. The rest were written.


class Writer(NamedTuple):
    """The spider that writes to a store."""

    name: str = ""
    # Called with an output's name and what has befallen it: whether items are lost, and a sentence.
    report: Callable[[str, bool, str], None] = lambda *_: None


class Store:
    """Where items end up. One worker at a time writes to it, and any other can take over.

    After a crash, records since the last checkpoint come again. A store holds each one once by
    upserting on `Record.key`, or by cutting itself back to the checkpoint.
    Raise StoreUnavailable to be waited for, and StoreError to stop the crawl resumably.
    """

    name = ""  # Says which output this is, the same in every worker, and holds no password.
    writer = Writer()  # Set before `open`.
    blocking = False  # True if its calls block: they then run in a thread of their own.
    interval = 0.1  # Seconds that items may wait for their batch to fill.
    # Where it cannot hold a NUL character. There it gets U+FFFD in its place.
    refuses_nul: Literal["nowhere", "in names", "anywhere"] = "nowhere"

    def open(self) -> None:
        """Fail now, before any page is fetched, if writing cannot work. Change nothing yet."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """Held from one checkpoint's reading to the next's recording, against a frozen writer."""
        return nullcontext()

    def prepare(self, checkpoint: bytes) -> bytes:
        """Get ready to go on from a checkpoint (empty in a new run), or return a fresh one."""
        return checkpoint

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        """Store a batch durably. The checkpoint that it returns comes back with the next one."""
        raise NotImplementedError

    def publish(self) -> None:
        """The crawl has ended or is stopping: make the output whole."""

    def forget(self) -> None:
        """The run can never be reopened: drop what was kept for that."""

    def close(self) -> None:
        """Safe to call twice, and to open again afterwards."""
