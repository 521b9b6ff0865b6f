"""The hook that says what a resume or a new worker does not get: attributes, and the old code."""

import logging
from collections import deque
from functools import cached_property
from itertools import islice
from typing import Any

from fetchman2.extension import Attempt, Crawl
from fetchman2.usercode import source_files
from fetchman2.web.request import digest

log = logging.getLogger("fetchman2")
CHANGED, CODE = "processor/changed", "processor/code"
# A process may be killed at any page, but a look after each would slow a long crawl.
EVERY_PAGE_UNTIL, THEN_EVERY = 100, 100
_ENTRIES_COMPARED = 50


class Resuming:
    def open(self, crawl: Crawl) -> None:
        self._crawl, self._pages = crawl, 0
        # A processor that stands in for another object of the user's names it, as decorators do.
        self._processor = vars(crawl.processor).get("__wrapped__", crawl.processor)
        # A login's headers are shared, and a cached property is made again.
        self._ignored = {"engine", *(["headers"] if hasattr(self._processor, "login") else [])}
        self._before = self._marks()
        if lost := sorted(name for name, _ in crawl.state.scan(CHANGED)):
            log.warning(
                "This run changed %s in another process, and those changes are lost here. "
                "Keep such values in self.state, or pass them on in cb_kwargs.",
                ", ".join(f"self.{name}" for name in lost),
            )
        files = source_files([crawl.processor, *crawl.pipelines])
        code = digest(b"", *sorted(file.read_bytes() for file in files))
        if crawl.state.get(CODE, "") not in (None, code):
            log.warning(
                "The code has changed since run %s last ran. Pages that are done are not read "
                "again; add --restart for that.",
                crawl.run_id,
            )
        crawl.state.put(CODE, "", code)

    def after_task(self, _attempt: Attempt) -> None:
        self._pages += 1
        if self._pages <= EVERY_PAGE_UNTIL or not self._pages % THEN_EVERY:
            self._note_changes()

    def close(self) -> None:
        if hasattr(self, "_before"):
            self._note_changes()

    def _note_changes(self) -> None:
        for name, mark in self._marks().items():
            if not _is_same(mark, self._before.get(name)):
                self._ignored.add(name)
                self._crawl.state.detached.put(CHANGED, name, b"")

    def _marks(self) -> dict[str, list[Any]]:
        if type(self._processor).__module__.startswith("fetchman2."):
            return {}  # What our own processors keep for one process, they can do without.
        attributes: dict[str, Any] = {}
        for kind in reversed(type(self._processor).__mro__[:-1]):
            attributes |= vars(kind)
        made_again = {name for name, value in attributes.items() if type(value) is cached_property}
        attributes |= vars(self._processor)
        return {
            name: _mark(value)
            for name, value in attributes.items()
            if not (
                name[:2] == "__" or callable(value) or name in self._ignored or name in made_again
            )
        }


def _mark(value: Any) -> list[Any]:
    """Enough of a value to see that it was replaced or changed, however big it is."""
    if not _is_container(value):
        return [value]
    entries = list(islice(value.values() if isinstance(value, dict) else value, _ENTRIES_COMPARED))
    return [len(value), *entries, *(len(e) for e in entries if _is_container(e))]


def _is_container(value: Any) -> bool:
    return issubclass(type(value), dict | list | set | deque)  # `isinstance` would wake a proxy.


def _is_same(mark: list[Any], before: list[Any] | None) -> bool:
    """Not `==`, which a user's objects may answer with anything."""
    if before is None or len(mark) != len(before):
        return False
    return all(
        now is then or (type(now) is type(then) in (int, str, float) and now == then)
        for now, then in zip(mark, before, strict=True)
    )
