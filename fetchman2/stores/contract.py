"""What a store must do. Stores take items from the outbox, after the commit."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple


class Record(NamedTuple):
    """One item on its way to a store."""

    key: str  # Names the item in its run. A record that comes twice has the same key.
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
    """Where items end up. Subclass it, set `name`, write `write`, and pass it as an output.

    One worker at a time writes to it, and any other can take over. After a crash, the records since
    the last checkpoint come again. To hold each only once, either upsert on `Record.key`, or have
    `prepare` cut the output back to the checkpoint. Raise StoreUnavailable to be waited for, and
    StoreError to stop the crawl so that it can be resumed.
    """

    name = ""  # Says which output this is, the same in every worker, and holds no password.
    writer = Writer()  # Set before `open`.
    blocking = False  # True if its calls block: they then run in a thread of their own.
    interval = 0.1  # Seconds that items may wait for their batch to fill.
    refuses_nul: Literal["nowhere", "in names", "anywhere"] = "nowhere"  # There NUL becomes U+FFFD.

    def open(self) -> None:
        """Fail now, before any page is fetched, if writing cannot work. Change nothing yet."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """A lock that is held while a batch is written and its checkpoint is saved.

        It keeps a worker that froze and woke from writing beside the one that took over.
        """
        return nullcontext()

    def prepare(self, checkpoint: bytes) -> bytes:
        """Cut the output back to a checkpoint, which is empty in a new run.

        Return that checkpoint, or a new one to go on from.
        """
        return checkpoint

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        """Store a batch durably. The checkpoint that it returns comes back with the next one."""
        raise NotImplementedError

    def publish(self) -> None:
        """The crawl has ended or is stopping: make the output whole."""

    def forget(self) -> None:
        """The run can never be reopened: drop what was kept for that."""

    def close(self) -> None:
        """Release files and connections. Safe to call twice, and to open again afterwards."""
