"""Answers a callback's selectors from one pass over the page, with no tree."""

from collections import defaultdict
from typing import Any

from frostwork import Page

# The selector of the rows, or "" for the whole page; the selector to run there, or "" to count
# the rows; and whether all its values are wanted, or only the first.
Ask = tuple[str, str, bool]
MAX_REMEMBERED = 128
# A row's values are also those of each row around it, so their number can grow with the square
# of the depth. A very deep page is left to the tree, which has a limit.
_MANY_TAGS, _MANY_OPEN = 10_000, 1000
_DEEP_TEXT = Page().field("found", " > ".join("*" * 128) + "::text")


class ScanPlan:
    """The selectors that one callback has asked for, compiled together for its next page.

    If only their first values are wanted, the scan ends where the last of those is found.
    """

    def __init__(self) -> None:
        self.asks: list[Ask] = []
        self.has_rows = False
        self.compiled = _compile([])
        self._asked_once: set[Ask] = set()

    def admits(self, ask: Ask) -> bool:
        """Whether the plan answers this, from now on if not before."""
        if ask in self.asks or (ask[0], ask[1], True) in self.asks:
            return True
        # A selector built from one page's data never comes again, so wait for a second sighting.
        if ask not in self._asked_once:
            if len(self._asked_once) >= 16 * MAX_REMEMBERED:
                self._asked_once.clear()
            self._asked_once.add(ask)
            return False
        asks = [*(known for known in self.asks if known[:2] != ask[:2]), ask]
        if len(asks) > MAX_REMEMBERED or not (compiled := _compile(asks)).check().ok:
            return False
        self.asks, self.compiled = asks, compiled
        self.has_rows = self.has_rows or bool(ask[0])
        return True


def _compile(asks: list[Ask]) -> Page:
    page = Page(strict=False)
    fields: defaultdict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for rows, selector, wants_all in asks:
        if rows:
            fields[rows] |= {selector: (selector, "all")} if selector else {}
        else:
            (page.field_all if wants_all else page.field)(selector, selector)
    for rows, of_rows in fields.items():
        page.many(rows, rows, of_rows)
    return page


class Scan:
    """One page's answers."""

    __slots__ = ("_charset", "_found", "_is_shallow", "_markup", "_url", "plan")

    def __init__(self, plan: ScanPlan, markup: bytes, charset: str | None, url: str) -> None:
        self.plan, self._markup, self._charset, self._url = plan, markup, charset, url
        self._found: dict[Ask, list[Any]] = {}
        self._is_shallow: bool | None = None

    def values(self, selector: str, wants_all: bool) -> list[str]:
        found, whole = self._found, ("", selector, True)
        if (values := found.get(whole)) is None:
            if (ask := ("", selector, wants_all)) not in found:
                self._run(ask)
            values = found[ask if ask in found else whole]
        return values

    def rows(self, rows: str, selector: str = "") -> list[dict[str, list[str]]]:
        """For each row, its values by selector. This selector's are among them."""
        if (ask := (rows, selector, True)) not in self._found:
            self._run(ask)
        return self._found[ask]

    @property
    def size(self) -> int:
        return len(self._markup)

    @property
    def can_give_rows(self) -> bool:
        if self._is_shallow is None:
            self._is_shallow = not (self._may_be_deep() and self._is_deep())
        return self._is_shallow

    def _may_be_deep(self) -> bool:
        """A guess from the brackets in a quarter of the page. It spares most pages a scan."""
        count, tags, still_open = self._markup.count, 0, 0
        for at in range(0, self.size, 4096):
            tags += (seen := 4 * count(b"<", at, at + 1024))
            still_open = max(still_open + seen - 8 * count(b"</", at, at + 1024), 0)
            if tags > _MANY_TAGS or still_open > _MANY_OPEN:
                return True
        return False

    def _is_deep(self) -> bool:
        with_text = self._markup.replace(b">", b">x")  # The scan then ends at the first deep tag.
        return _DEEP_TEXT.extract(with_text, "windows-1252").get("found") is not None

    def _run(self, ask: Ask) -> None:
        """Find what is asked for, and what is likely to follow."""
        plan = self.plan
        if plan.admits(ask) and (not plan.has_rows or self.can_give_rows):
            asks, compiled = plan.asks, plan.compiled
        else:
            asks, compiled = [ask], _compile([ask])
        read = compiled.extract(self._markup, self._charset, url=self._url).get_all
        for known in asks:
            self._found[known] = read(known[0] or known[1])
