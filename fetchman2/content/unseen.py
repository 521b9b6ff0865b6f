"""Finds what is in a page's markup but is no part of what its reader reads."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from lxml import etree

from fetchman2.content.tree import INLINE, Element

HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_STYLES = etree.XPath("descendant::*/@style", regexp=False)
_HIDDEN = etree.XPath("descendant::*/@hidden", regexp=False)
_LENGTH = etree.XPath("string-length(normalize-space())", regexp=False)
_FOLDED = re.compile(
    r"\btab(?!le)|accordion|collaps|expand|toggle|faq|answer|panel|spoiler|slide|until-found"
    r"|\bS:[0-9a-f]+\b",  # React streams a page in such parts, and then moves them into place.
    re.IGNORECASE,
)
_CONTROLS = frozenset(["aria-expanded", "aria-controls", "onclick"])
_GUTTER = re.compile(r"gutter|line-?(?:no|num)|blob-num|\bln[t-]?\b|-nums\b", re.IGNORECASE)
_NUMBERS = re.compile(r"[\d\s.:|]*")
_LONG = 1000  # Characters.
_MUCH = 0.25  # Of the page's text.


def unseen(root: Element) -> set[Element]:
    """Hidden elements, the line numbers of code, and second copies of formulas."""
    return {*_hidden(root), *_line_numbers(root), *_drawn_formulas(root)}


def _hidden(root: Element) -> Iterator[Element]:
    marks = chain(filter(HIDING.search, _STYLES(root)), _HIDDEN(root))
    much = None
    for element in (mark.getparent() for mark in marks):
        if len(element) and next(element.iterchildren("math"), None) is not None:
            continue  # Wikipedia hides its formulas, and shows pictures of them.
        may_show = element.tag not in INLINE and (len(element) or element.text)
        if may_show and (length := _LENGTH(element)):
            if element.tag in ("body", "main", "article") or _unfolds(element):
                continue
            # Some pages hide their content until a script has laid it out.
            if length > _LONG:
                continue
            if length > 200 and length > (much := much or _MUCH * _text_length(root)):
                continue
        yield element


def _text_length(root: Element) -> float:
    return float(_LENGTH(root) - sum(map(_LENGTH, root.iter("script", "style"))))


def _unfolds(element: Element) -> bool:
    """Whether a click shows it, as with a tab or the answer to a question."""
    names = [element.get(key, "") for key in ("class", "id", "role", "hidden")]
    if _FOLDED.search(" ".join([*names, element.getparent().get("class", "")])):
        return True
    before = element.getprevious()
    return before is not None and any(
        not _CONTROLS.isdisjoint(control.keys()) for control in islice(before.iter("*"), 8)
    )


def _line_numbers(root: Element) -> Iterator[Element]:
    inside: set[Element] = set()
    for element in root.iter("pre", "td"):
        if element.tag == "td":
            if element.getnext() is not None and _is_gutter(element):
                yield element
        elif element not in inside:
            start = next(filter(str.strip, element.itertext()), "")
            if start.strip()[:1].isdigit():
                inside.update(element.iter("pre"))
                yield from filter(_is_gutter, element.iterdescendants("span", "a", "code", "div"))
                yield from _column_of_numbers(element)


def _is_gutter(element: Element) -> bool:
    named = _GUTTER.search(element.get("class", ""))
    return bool(named) and all(map(_NUMBERS.fullmatch, element.itertext()))


def _column_of_numbers(pre: Element) -> Iterator[Element]:
    """The element around a block that only counts up, if a block of code stands beside it."""
    words = " ".join(pre.itertext()).split()
    if not all(word.isdecimal() and len(word) < 8 for word in words):
        return
    if [int(word) - int(words[0]) for word in words] == list(range(len(words))):
        for column in [pre, *islice(pre.iterancestors(), 2)]:
            beside = column.getnext()
            if beside is not None and (column.tag == "td" or _is_gutter(column)):
                if next(beside.iter("pre"), None) is not None:
                    yield column
                return


def _drawn_formulas(root: Element) -> Iterator[Element]:
    """KaTeX, MathJax and Wikipedia put a drawing, hidden from screen readers, beside MathML."""
    for math in root.iterdescendants("math"):
        wrapper = math.getparent()
        for beside in (wrapper.getprevious(), wrapper.getnext()) if len(wrapper) == 1 else ():
            if beside is not None and beside.get("aria-hidden") == "true":
                yield beside
