"""ItemLoader: itemloaders' API on a Response, counting which selectors still match."""

from collections.abc import Callable, Iterable
from re import Pattern
from typing import Any, Self

import itemloaders
from parsel import Selector
from parsel.utils import extract_regex

from fetchman2.errors import UsageError
from fetchman2.processor.usage import MISSING, SELECTORS, current_usage, is_filled
from fetchman2.web.response import Response

Queries = str | Iterable[str]


def _storing(kind: str, store: str) -> Callable[..., Any]:
    def method(
        self: "ItemLoader", field_name: str | None, *arguments: Any, **options: Any
    ) -> "ItemLoader":
        queries, *processors = arguments or [options.pop(kind)]
        values = self._select(kind, queries, field_name or "<none>", **options)
        getattr(self, store)(field_name, values, *processors)
        return self

    method.__doc__ = (
        f"(field_name, {kind}, *processors, re=None, name=None, first_match=None), "
        "with one selector or a list of fallbacks."
    )
    return method


def _getting(kind: str) -> Callable[..., Any]:
    def method(self: "ItemLoader", *arguments: Any, **options: Any) -> Any:
        queries, *processors = arguments or [options.pop(kind)]
        return self.get_value(self._select(kind, queries, None, **options), *processors)

    return method


class ItemLoader(itemloaders.ItemLoader):
    """Fills an item from selectors, as in itemloaders, and counts how often each one matches."""

    first_match = False  # True: a list of fallbacks stops at the first that matches.

    def __init__(
        self,
        item: Any = None,
        selector: Any = None,
        response: Response | None = None,
        stats: Any = None,
        parent: Self | None = None,
        **context: Any,
    ) -> None:
        if isinstance(item, Response):
            raise UsageError("ItemLoader's first argument is the item. Write response=response.")
        self._usage = current_usage.get()
        if stats is None and parent is None and self._usage is not None:
            stats = self._usage.stats
        self._positions: dict[tuple[str, str], int] = {}
        # A response answers `css` and `xpath` as a selector does, and mostly without a tree.
        source: Any = response if selector is None else selector
        super().__init__(item, source, parent, stats, response=response, **context)

    @property
    def selector(self) -> Any:
        return self._source.selector if isinstance(self._source, Response) else self._source

    @selector.setter
    def selector(self, source: Any) -> None:
        self._source = source

    add_css = _storing("css", "add_value")
    add_xpath = _storing("xpath", "add_value")
    add_jmes = _storing("jmes", "add_value")
    replace_css = _storing("css", "replace_value")
    replace_xpath = _storing("xpath", "replace_value")
    replace_jmes = _storing("jmes", "replace_value")
    get_css = _getting("css")
    get_xpath = _getting("xpath")
    get_jmes = _getting("jmes")

    def _select(
        self,
        kind: str,
        queries: Queries,
        field: str | None,
        /,
        re: str | Pattern[str] | None = None,
        name: str | None = None,
        first_match: bool | None = None,
        **variables: Any,
    ) -> list[Any]:
        stop_at_hit = self.first_match if first_match is None else first_match
        collected: list[Any] = []
        settled = False
        for query in [queries] if isinstance(queries, str) else queries:
            hit = None
            if not settled:
                values = self._run(kind, query, variables)
                if re:
                    values = [found for value in values for found in extract_regex(re, value)]
                hit = is_filled(values)
                if hit or not stop_at_hit:
                    collected += values
                settled = hit and stop_at_hit
            if field is not None:
                self._count(field, kind, name, query, hit)
        return collected

    def _run(self, kind: str, query: str, variables: dict[str, Any]) -> list[Any]:
        source = self._source
        if source is None:
            raise UsageError(f"{type(self).__name__} needs response= or selector= to select from.")
        if kind == "css":
            found = source.css(query)
        elif kind == "xpath":
            found = source.xpath(query, **variables)
        else:
            if isinstance(source, Response):
                source = self._source = Selector(root=source.json(), type="json")
            found = source.jmespath(query)
        values: list[Any] = found.getall()
        return values

    def _count(self, field: str, kind: str, name: str | None, query: str, hit: bool | None) -> None:
        """`hit` is None for a fallback that was not needed: it keeps its position, uncounted."""
        position = self._positions[field, kind] = self._positions.get((field, kind), 0) + 1
        key = f"{SELECTORS}{type(self).__name__}/{field}/{kind}/{position}"
        if name:
            key = f"{key}/{name}"
        if hit is not None and self.stats is not None:
            self.stats.inc_value(key if hit else key + MISSING)
        if self._usage is not None and self.stats is self._usage.stats:
            self._usage.describe(key, query, hit is False)
