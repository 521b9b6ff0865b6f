"""What a text or attribute selector gives when it is put to the whole page."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from parsel import Selector, SelectorList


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

    def __radd__(self, other: Any) -> Any:
        return type(selectors := self._selectors())([*other, *selectors])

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
