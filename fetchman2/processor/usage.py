"""What counts as a value, and where an ItemLoader reports the selectors that found none."""

from contextvars import ContextVar
from typing import Any, Protocol

from fetchman2.processor.base import Counters

FIELDS = "fields/"  # Stats: fields/<kind> counts items, fields/<kind>/<field> those that fill it.
SELECTORS = "parser/"
MISSING = "/missing"


class Usage(Protocol):
    stats: Counters

    def describe(self, key: str, selector: str, missed: bool) -> None:
        """Note the selector behind a stats key, and the current page if it missed there."""


current_usage: ContextVar[Usage | None] = ContextVar("current_usage", default=None)


def is_filled(value: Any) -> bool:
    """0 and False are values. None, blank text and a collection of nothing else are not."""
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    if isinstance(value, (list, tuple, set)):
        return any(map(is_filled, value))
    return bool(value) if isinstance(value, (dict, bytes)) else value is not None
