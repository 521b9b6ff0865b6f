"""Answers a callback's text and attribute selectors from one pass over the page, with no tree."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, overload

from frostwork._frostwork import Plan, audit_schema, selector_terminals

if TYPE_CHECKING:
    from parsel import Selector, SelectorList

Query = tuple[str, str]  # The selector, and "css" or "xpath".
BASE: Query = ("base::attr(href)", "css")
MAX_REMEMBERED = 64


def _fits_one_scan(queries: list[Query]) -> bool:
    members, max_members, siblings, max_siblings = audit_schema(queries, [])[2]
    return members <= max_members and siblings <= max_siblings


@lru_cache(maxsize=4096)
def can_scan(query: Query) -> bool:
    """Decided by the selector alone, so that a page always gives the same values."""
    return (
        selector_terminals([query])[0] in ("text", "attr")
        and audit_schema([query], [])[0][0][0]
        and _fits_one_scan([query])
    )


class ScanPlan:
    """The selectors that one callback has asked for, compiled together for its next page."""

    def __init__(self) -> None:
        self._queries = [BASE]
        self._asked_once: set[Query] = set()
        self._compiled: Plan | None = None

    def scan(
        self, query: Query, page: bytes, charset: str | None, url: str
    ) -> dict[Query, list[str]]:
        """The values of `query`, and of every selector that is likely to follow."""
        if query not in self._queries:
            self._remember(query)
            return {query: Plan([query], []).extract(page, charset, url=url)[0]}
        if self._compiled is None:
            self._compiled = Plan(self._queries, [])
        return dict(zip(self._queries, self._compiled.extract(page, charset, url=url), strict=True))

    def _remember(self, query: Query) -> None:
        # A selector built from one page's data never comes again, so wait for a second sighting.
        if query not in self._asked_once:
            if len(self._asked_once) >= 16 * MAX_REMEMBERED:
                self._asked_once.clear()
            self._asked_once.add(query)
        elif len(self._queries) < MAX_REMEMBERED and _fits_one_scan([*self._queries, query]):
            self._queries.append(query)
            self._compiled = None


class Values:
    """Scanned strings, with the interface of parsel's SelectorList."""

    __slots__ = ("_values",)

    def __init__(self, values: list[str]) -> None:
        self._values = values

    @overload
    def get(self, default: None = None) -> str | None: ...
    @overload
    def get(self, default: str) -> str: ...
    def get(self, default: str | None = None) -> str | None:
        return self._values[0] if self._values else default

    def getall(self) -> list[str]:
        return self._values.copy()

    extract, extract_first = getall, get

    def _selectors(self) -> "SelectorList[Selector]":
        from parsel import Selector, SelectorList

        return SelectorList(Selector(root=value, type="html") for value in self._values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._selectors(), name)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Values(self._values[index])
        return Values([self._values[index]])._selectors()[0]

    def __iter__(self) -> "Iterator[Selector]":
        return iter(self._selectors())

    def __add__(self, other: Any) -> Any:
        return type(selectors := self._selectors())([*selectors, *other])

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Values) else other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Values({self._values!r})"
