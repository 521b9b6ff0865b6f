"""What a pipeline is. Pipelines change items before the commit."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from fetchman2.errors import UsageError
from fetchman2.extension import Crawl


class ItemPipeline:
    """Changes or drops items before they are stored. Any object with `process_item` will do."""

    crawl: Crawl  # From `open` on.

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
    is_claimed: Callable[[str], bool]  # Whether an earlier item has that `unique` value.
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
