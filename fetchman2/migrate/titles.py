"""Choosing each page's title from its <title> and its headings, with the whole site in view."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from fetchman2.content.metadata import comparable

_BAR = re.compile(r" (?:[-|/\u2013\u2014·•»]|::|--) |: | (?=(?:\[[^][]+\]|\([^()]+\))$)")
_MOST_AFFIXES = 3
_COMMON = 0.2  # What this share of the pages is called says nothing about any of them.


class Candidates(NamedTuple):
    path: str
    own: str  # Its <title>.
    headings: list[str]  # The likeliest first.
    top_headings: Sequence[str] = ()  # Its <h1>s.


def choose_titles(pages: Sequence[Candidates]) -> list[str]:
    """A page's own <title> holds, without the site's name. A heading serves where it agrees
    with that, or where that tells nothing."""
    owns = _without_site([page.own for page in pages])
    is_common_own = _commonness([[own] for own in owns])
    is_common = _commonness([page.headings for page in pages])
    titles = []
    for page, own in zip(pages, owns, strict=True):
        headings = [heading for heading in page.headings if heading and not is_common(heading)]
        if own and not is_common_own(own):
            # A lesser heading is a section's, such as "Name" in the manual page of a command.
            better = page.top_headings if _is_id(own, page.path) else ()
            headings = [it for it in headings if it in better or is_part(it, own)]
        titles.append(next(iter(headings), own))
    return titles


def _commonness(pages: list[list[str]]) -> Callable[[str], bool]:
    counts = Counter(text for texts in pages for text in set(texts))
    least = max(min(3, len(pages)), 2, len(pages) * _COMMON)
    return lambda text: counts[text] >= least


def _is_id(title: str, path: str) -> bool:
    """Wikis put a page's name from the URL in its <title>."""
    return title.islower() and title in re.split(r"[/?&=]|\.html?$", unquote(path))


def is_part(heading: str, title: str) -> bool:
    parts = [title]
    for bar in list(_BAR.finditer(title))[:10]:
        parts += [title[: bar.start()], title[bar.end() :]]
    return comparable(heading) in filter(None, map(comparable, parts))


def _without_site(titles: list[str]) -> list[str]:
    """Cut off the ending that most titles have, or else the beginning that nearly all have."""
    shorter = titles
    for _ in range(_MOST_AFFIXES):
        shorter = _cut(shorter, 0.5, at_end=True)
    return shorter if shorter != titles else _cut(titles, 0.8, at_end=False)


def _cut(titles: list[str], share: float, *, at_end: bool) -> list[str]:
    def affix(title: str) -> str:
        bars = [bar for bar in _BAR.finditer(title) if not (at_end and bar[0] == ": ")]
        return "" if not bars else title[bars[-1].start() :] if at_end else title[: bars[0].end()]

    distinct = set(titles)
    counts = Counter(filter(None, map(affix, distinct)))
    for found, count in counts.most_common(1):
        if count > max(1, len(distinct) * share):
            cut = (it.removesuffix(found) if at_end else it.removeprefix(found) for it in titles)
            return [new or old for new, old in zip(cut, titles, strict=True)]
    return titles
