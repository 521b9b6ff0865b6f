"""Takes one item through the pipelines, in order, and into the commit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fetchman2.errors import DropItem, UsageError, did_you_mean
from fetchman2.packing import pack_item
from fetchman2.pipeline.contract import ItemKey, ItemPipeline, Passage, current_passage, pipeItem
from fetchman2.scheduler.contract import STATS, Batch
from fetchman2.scheduler.failures import reject
from fetchman2.stores.contract import Store
from fetchman2.stores.named import kinds_space, require_filled
from fetchman2.usercode import takes


class Chain:
    def __init__(self, steps: Sequence[tuple[str, Any]], outputs: Sequence[Store]) -> None:
        """`steps` are named pipelines or stores. `outputs` come last and get every item."""
        self.pipelines = [step for _, step in steps if not isinstance(step, Store)]
        self.stores = [step for _, step in steps if isinstance(step, Store)] + list(outputs)
        for pipeline in self.pipelines:
            _require_pipeline(pipeline)
        for store in self.stores:
            require_filled(store)
        if len({getattr(store, "path", store.name) for store in self.stores}) < len(self.stores):
            raise UsageError("The same output is named twice.")
        self._steps = list(steps)
        self._outputs = list(outputs)
        self._by_kind = [store for store in self.stores if getattr(store, "by_kind", False)]
        # Bytes. Duplicates have their own, so that they cannot crowd out what is worth a look.
        self._room_for_drops = {False: 8 * 1024 * 1024, True: 1024 * 1024}
        self._unflushed = False
        self._replaced: list[int] = []  # Characters, of the items that were just packed.

    def run(
        self,
        item: Any,
        key: ItemKey,
        batch: Batch,
        is_claimed: Callable[[str], bool],
        callback: str,
    ) -> Any:
        """Returns the item as it came out, or None if it was dropped."""
        steps = self._steps
        if type(item) is pipeItem:
            steps, item = self._named(item.pipenames), item.result
        elif type(item) is not dict:
            _require_item(item)
        records: list[bytes] = []
        record = partial(self._record_by_kind, batch, callback) if self._by_kind else self._record
        unique = None
        if steps:
            passage = Passage(key, is_claimed)
            current_passage.set(passage)
            self._unflushed = True
            try:
                item = self._through(steps, item, key, records, record)
            except DropItem as drop:
                batch.items += records  # Stores ahead of the step that dropped it do get it.
                reason = str(drop) or "dropped"
                is_duplicate = reason.startswith("duplicate")
                if self._room_for_drops[is_duplicate] > 0:
                    self._room_for_drops[is_duplicate] -= reject(batch, str(key), item, reason)
                else:
                    batch.counts[STATS, "items_dropped_unkept"] += 1
                batch.counts[STATS, "items_dropped"] += 1
                return None
            unique = passage.unique
        elif self._outputs:
            record(key, item, self._outputs, records)
        batch.counts[STATS, "items"] += 1
        while self._replaced:
            batch.counts[STATS, "characters_replaced"] += self._replaced.pop()
        if unique is None:
            batch.items += records
        else:
            batch.unique_items.append((unique, records))
        return item

    def _through(
        self,
        steps: list[tuple[str, Any]],
        item: Any,
        key: ItemKey,
        records: list[bytes],
        record: Callable[..., None],
    ) -> Any:
        stores: list[Store] = []  # Neighbours see the same item, so they share a record.
        for _, step in steps:
            if isinstance(step, Store):
                stores.append(step)
                continue
            if stores:
                record(key, item, stores, records)
                stores = []
            if (replacement := step.process_item(item)) is not None:
                item = replacement
        if stores := stores + self._outputs:
            record(key, item, stores, records)
        return item

    def _record(self, key: ItemKey, item: Any, stores: list[Store], records: list[bytes]) -> None:
        if type(item) is not dict:
            _require_item(item)
        only = None if len(stores) == len(self.stores) else list(map(self.stores.index, stores))
        records.append(pack_item([f"{key[1]}:{key[2]}", only, item], self._replaced.append))

    def _record_by_kind(
        self,
        batch: Batch,
        callback: str,
        key: ItemKey,
        item: Any,
        stores: list[Store],
        records: list[bytes],
    ) -> None:
        _require_item(item)
        # In lower case, since neither a table's name nor every disk tells Book from book.
        kind = (callback if type(item) is dict else type(item).__name__).lower()
        if plain := [store for store in stores if store not in self._by_kind]:
            self._record(key, item, plain, records)
        if named := [store for store in stores if store in self._by_kind]:
            self._record(key, {kind: item}, named, records)
            for store in named:
                batch.counts[kinds_space(self.stores.index(store)), kind] += 1

    def _named(self, names: list[str]) -> list[tuple[str, Any]]:
        known = [name for name, _ in self._steps]
        for name in names:
            if name not in known:
                raise UsageError(f"No pipeline is named {name!r}. {did_you_mean(name, known)}")
        return [(name, step) for name, step in self._steps if name in names]

    def flush(self) -> None:
        if self._unflushed:
            self._unflushed = False
            for pipeline in self.pipelines:
                if hasattr(pipeline, "flush"):
                    pipeline.flush()


def _require_pipeline(pipeline: Any) -> None:
    if isinstance(pipeline, type) or not hasattr(pipeline, "process_item"):
        raise UsageError(f"{pipeline!r} is no pipeline: pass an object with process_item.")
    kind = type(pipeline)
    if not takes(pipeline.process_item, 1):
        raise UsageError(
            f"{kind.__name__}.process_item gets only the item. Write def process_item(self, item); "
            "the processor is self.crawl.processor."
        )
    for ours in ("open", "close"):
        has_ours = getattr(kind, ours, None) not in (None, getattr(ItemPipeline, ours))
        if hasattr(kind, f"{ours}_spider") and not has_ours:
            raise UsageError(
                f"{kind.__name__}.{ours}_spider is Scrapy's, and has no effect here. "
                f"Write def {ours}(self)."
            )


def _require_item(item: Any) -> None:
    from itemadapter import ItemAdapter

    if not ItemAdapter.is_item(item):
        raise UsageError(
            f"Got a {type(item).__name__} where a Request or an item was expected. "
            "Items are dicts, dataclasses, attrs or pydantic objects."
        )
