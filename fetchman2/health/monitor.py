"""The hook that counts filled fields and selector hits, and holds a finished run to its gate."""

from collections.abc import Callable, Mapping
from typing import Any

from fetchman2.errors import UsageError
from fetchman2.extension import Attempt, Crawl, Outcome
from fetchman2.health import report
from fetchman2.packing import pack
from fetchman2.pipeline.contract import pipeItem
from fetchman2.processor.base import BaseProcessor, Counters
from fetchman2.processor.usage import FIELDS, current_usage, is_filled
from fetchman2.result import Result
from fetchman2.scheduler.contract import STATS
from fetchman2.secrets import showable
from fetchman2.web.request import Request

MAX_FIELDS = 200  # Of one kind. Beyond that, the names are data rather than fields.
MAX_SAMPLES = 3
NOTABLE_FALL = 0.2

Shape = tuple[str, tuple[Any, ...], tuple[bool, ...]]  # A kind, its fields, and which are filled.


class Monitor:
    stats: Counters

    def __init__(self, processor: BaseProcessor) -> None:
        self._minimums = _minimums_of(processor)
        self._gated = {name.partition(".")[2] or name for name in self._minimums}
        self._keys: dict[str, dict[Any, tuple[str, str]]] = {}  # By kind, then by field.
        self._described: set[str] = set()
        self._first_pages: dict[str, str] = {}  # By kind.
        self._sampled: dict[str, int] = {}

    def open(self, crawl: Crawl) -> None:
        self._crawl, self.stats = crawl, crawl.stats
        self._lasting = crawl.state.detached  # A note is sent once, so no retry may drop it.
        crawl.state.put(report.GATE, "", pack(self._minimums))

    def before_request(self, _request: Request) -> None:
        current_usage.set(self)  # Each greenlet has a context of its own.

    def close(self) -> None:
        current_usage.set(None)

    def describe(self, key: str, selector: str, missed: bool) -> None:
        if key not in self._described:
            self._described.add(key)
            self._note(self._lasting.put, report.KNOWN, key, selector)
        if missed and (task := self._crawl.attempt):
            self._sample(key, task.request.url)

    def after_task(self, task: Attempt) -> None:
        if task.request.errback and task.outcome is not Outcome.DONE:
            return  # An errback's items describe a failure, not a page.
        # Dropped items count, or a pipeline that requires a field would hide its loss.
        callback = str(task.request.callback or "process")
        shapes: dict[Shape, int] = {}
        for item in task.items + task.dropped:
            if type(item) is pipeItem:
                item = item.result
            kind, fields = (callback, item) if type(item) is dict else _kind_and_fields(item)
            # A page's items are mostly alike in which fields they have, and which they fill.
            shape = kind, tuple(fields), tuple(map(is_filled, fields.values()))
            shapes[shape] = shapes.get(shape, 0) + 1
        for shape, times in shapes.items():
            self._count(shape, times, task)

    def _count(self, shape: Shape, times: int, task: Attempt) -> None:
        kind, fields, are_filled = shape
        counts, total, url = task.counts, FIELDS + kind, task.request.url
        if (keys := self._keys.get(kind)) is None:
            keys = self._keys[kind] = {}
        counts[STATS, total] += times
        self._sample(total, url)
        filled = set()
        for field, has_value in zip(fields, are_filled, strict=False):
            if (key := keys.get(field) or self._learn(kind, field)) and has_value:
                counts[key] += times
                filled.add(field)
        if len(filled) < len(keys):
            for field in keys.keys() - filled:
                self._sample(keys[field][1], url)
        self._first_pages.setdefault(kind, url)

    def _learn(self, kind: str, field: Any) -> tuple[str, str] | None:
        keys = self._keys[kind]
        if len(keys) >= MAX_FIELDS and field not in self._gated:
            return None
        name = f"{FIELDS}{kind}/{showable(str(field)[:200])}"
        self._note(self._lasting.put, report.KNOWN, name, "")
        if kind in self._first_pages:  # The field is new, so the first item lacked it.
            self._sample(name, self._first_pages[kind])
        keys[field] = STATS, name
        return keys[field]

    def _sample(self, key: str, url: str) -> None:
        if (taken := self._sampled.get(key, 0)) < MAX_SAMPLES:
            self._sampled[key] = taken + 1
            self._note(self._lasting.add, report.SAMPLES, f"{key}#{taken}", url)

    def _note(
        self, write: Callable[[str, str, bytes], None], space: str, key: str, text: str
    ) -> None:
        write(space, key, showable(text[:1000]).encode())

    def review(self, crawl: Crawl, result: Result) -> None:
        if not result.finished:
            return
        health = report.health_report(crawl.state, crawl.run._replace(status="finished"))
        fallen = [
            report.describe(row, health["selectors"])
            for row in health["fields"]
            if not row["breached"] and (row["previous_rate"] or 0) - row["rate"] >= NOTABLE_FALL
        ]
        result.notes += [f"Fill rate fell: {text}" for text in fallen[:10]]
        if breaches := health["breaches"]:
            result["health/breaches"] = len(breaches)
            result.problems += [f"Health gate: {text}" for text in breaches]
        if fallen or breaches:
            result.notes.append(
                f"See fields and selectors with: fetchman2 health {crawl.spider_id}"
            )


def _kind_and_fields(item: Any) -> tuple[str, Mapping[str, Any]]:
    from itemadapter import ItemAdapter

    # A last pipeline with no store after it may return anything.
    return type(item).__name__, dict(ItemAdapter(item)) if ItemAdapter.is_item(item) else {}


def _minimums_of(processor: BaseProcessor) -> dict[str, float]:
    required: Any = processor.required_fields
    rates: Any = processor.min_fill_rates
    if not isinstance(rates, Mapping):
        raise UsageError(f'min_fill_rates must be like {{"price": 0.9}}, not {rates!r}.')
    minimums = dict.fromkeys([required] if isinstance(required, str) else required, 1.0) | {**rates}
    for name, rate in minimums.items():
        if not (isinstance(name, str) and isinstance(rate, int | float) and 0 <= rate <= 1):
            raise UsageError(
                f"min_fill_rates takes field names and shares from 0 to 1, not {name!r}: {rate!r}."
            )
    return minimums
