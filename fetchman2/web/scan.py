"""Answers a callback's text and attribute selectors from one pass over the page, with no tree."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, overload

from frostwork import Page

if TYPE_CHECKING:
    from parsel import Selector, SelectorList

Query = tuple[str, str]  # The selector, and "css" or "xpath".
Ask = tuple[Query, bool]  # With whether all its values are wanted, or only the first.
MAX_REMEMBERED = 64
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_ENDS_IN_VALUE = re.compile(r"(?:::text|::attr\([^()]*\)|\btext\(\)|/@[\w:-]+)\s*\Z")


def _fits_one_scan(queries: list[Query]) -> bool:
    return _compile([(query, True) for query in queries]).check().ok


@lru_cache(maxsize=4096)
def can_scan(query: Query) -> bool:
    """Decided by the selector alone, so that a page always gives the same values."""
    members = _QUOTED.sub("", query[0]).split("," if query[1] == "css" else "|")
    return all(map(_ENDS_IN_VALUE.search, members)) and _fits_one_scan([query])


class ScanPlan:
    """The selectors that one callback has asked for, compiled together for its next page.

    If only their first values are wanted, the scan ends where the last of those is found.
    """

    def __init__(self) -> None:
        self._wants_all: dict[Query, bool] = {}
        self._asked_once: set[Ask] = set()
        self._compiled: Page | None = None

    def scan(self, ask: Ask, page: bytes, charset: str | None, url: str) -> dict[Ask, list[str]]:
        """What is asked for, and what is likely to follow."""
        query, wants_all = ask
        if query not in self._wants_all and not self._admits(ask):
            return {ask: _compile([ask]).extract(page, charset, url=url).get_all("0")}
        if self._compiled is None or self._wants_all.get(query) not in (True, wants_all):
            self._wants_all[query] = wants_all
            self._compiled = _compile(list(self._wants_all.items()))
        found = self._compiled.extract(page, charset, url=url)
        return {ask: found.get_all(str(n)) for n, ask in enumerate(self._wants_all.items())}

    def _admits(self, ask: Ask) -> bool:
        # A selector built from one page's data never comes again, so wait for a second sighting.
        if ask not in self._asked_once:
            if len(self._asked_once) >= 16 * MAX_REMEMBERED:
                self._asked_once.clear()
            self._asked_once.add(ask)
            return False
        return len(self._wants_all) < MAX_REMEMBERED and _fits_one_scan([*self._wants_all, ask[0]])


def _compile(asks: list[Ask]) -> Page:
    page = Page(strict=False)
    for n, ((query, syntax), wants_all) in enumerate(asks):
        (page.field_all if wants_all else page.field)(str(n), query, syntax=syntax)
    return page


class Values:
    """Strings with the interface of parsel's SelectorList, scanned for when they are first used."""

    __slots__ = ("_read",)

    def __init__(self, read: Callable[[bool], list[str]]) -> None:
        """`read(True)` gives all values, and `read(False)` at least the first."""
        self._read = read

    @property
    def _values(self) -> list[str]:
        return self._read(True)

    @overload
    def get(self, default: None = None) -> str | None: ...
    @overload
    def get(self, default: str) -> str: ...
    def get(self, default: str | None = None) -> str | None:
        return values[0] if (values := self._read(False)) else default

    def getall(self) -> list[str]:
        return self._read(True).copy()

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
            return _known(self._values[index])
        return _known([self._values[index]])._selectors()[0]

    def __iter__(self) -> "Iterator[Selector]":
        return iter(self._selectors())

    def __add__(self, other: Any) -> Any:
        return type(selectors := self._selectors())([*selectors, *other])

    def __bool__(self) -> bool:
        return bool(self._read(False))

    def __reduce__(self) -> tuple[Any, ...]:
        return _known, (self._values,)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Values) else other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Values({self._values!r})"


def _known(values: list[str]) -> Values:
    return Values(lambda _: values)
