"""Tells how much a page says that no page before it has said.

A page is cut into pieces: paragraphs, table rows, links. What a trap makes up as it goes is left
out of them: dates, times, and the words and numbers that only repeat the page's own URL.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

from fetchman2.traps.patterns import MONTH, Address

MUCH = 8  # New words. A new number counts as three.
_NUMBER_WEIGHT = 3
_SHORT = 25  # Words.
_NEAR = 10  # A pager names the pages around its own.
_UNSHOWN = re.compile(r"(?is)<(script|style)\b.*?(?:</\1|\Z)|<!--.*?(?:-->|\Z)")
_INLINE = re.compile(r"(?i)</?(?:b|i|u|em|strong|span|code|small|sup|sub|time|t[dh])\b[^<>]*+>")
_TAG = re.compile(r"<[^<>]*+>")
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_]+(?:[.,]\d+)*")
_ENTITY_OR_COUNT = re.compile(r"&#?\w{1,10};|\( ?[\d,]{1,7} ?\)")
_MOMENT = re.compile(
    r"\b\d\d?:\d\d(?::\d\d(?:\.\d+)?)?z?|\b\d{4}[-/.]\d\d?(?:[-/.]\d\d?t?[\d:.]*z?|\b)"
    r"|\b(?:\d\d?[-/.])?\d\d?[-/.]\d{4}\b|\b\d{8}t\d{6}z?"
    rf"|\b(?:\d\d?\w{{0,2}}\.? )?{MONTH}\b\.?(?: \d\d?\w{{0,2}}\b)?(?:,? \d{{4}}\b)?"
    r"|\b(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
)
_has_digit = re.compile(r"\d").search


class Novelty(Enum):
    NONE = 0
    LITTLE = 1
    MUCH = 2


class Piece(NamedTuple):
    key: str
    weight: int  # What it adds if it is new.
    is_telling: bool  # Whether it sets the page apart even by itself. A changed counter does not.


def key_of(text: str | bytes) -> str:
    data = text if isinstance(text, bytes) else text.encode(errors="replace")
    return blake2b(data, digest_size=8).hexdigest()


def pieces_of(text: str, address: Address, *, is_markup: bool) -> list[Piece]:
    """The heaviest first, so that a new page is known for one after a few look-ups."""
    if is_markup:
        lines = _TAG.split(_INLINE.sub(" ", _UNSHOWN.sub("", text)))
    else:
        lines = re.split(r"[\n{}]", text)
    shown = {" ".join(line.split()) for line in set(lines)}
    pieces = {piece.key: piece for line in shown if line for piece in _read(line, address)}
    return sorted(pieces.values(), key=lambda piece: (-piece.weight, piece.key))


def novelty_of(pieces: list[Piece], is_known: Callable[[str], bool]) -> Novelty:
    weight, is_telling = 0, False
    for piece in pieces:
        if not is_known(piece.key):
            weight, is_telling = weight + piece.weight, is_telling or piece.is_telling
            if weight >= MUCH:
                return Novelty.MUCH
    return Novelty.LITTLE if is_telling else Novelty.NONE


def _read(line: str, address: Address) -> Iterator[Piece]:
    words = _WORD.findall(_MOMENT.sub(" ", _ENTITY_OR_COUNT.sub(" ", line.lower())))
    numbers = list(filter(_has_digit, words))
    wording = [word for word in words if word not in address.words and not _has_digit(word)]
    said = " ".join(wording)
    if address.parameters > 2 and len(wording) < _SHORT:
        # A heading that lists the chosen filters is always new as a whole, but its parts are not.
        yield from (Piece(key_of(f"{a}|{b}"), 1, True) for a, b in pairwise(["", *wording]))
    elif wording:
        yield Piece(key_of(said), len(wording), True)
    # A date in a form or a language that we do not know, or a row of a month's days.
    if address.is_dated and (len(numbers) < 5 or _are_days(numbers)):
        numbers = [n for n in numbers if not (n.isdecimal() and len(n) in (1, 2, 4))]
    if numbers:
        own = address.numbers[:50]
        others = {number for number in numbers if not (own and _is_near(number, own))}
        if address.parameters > 1 and wording and len(numbers) < 4:  # "Showing 1 to 20 of 345".
            others = set()
        is_named = not (address.is_dated or address.session)
        names_itself = is_named and any(_digits(n) in own for n in numbers)
        yield Piece(key_of(f"{said} {numbers}"), _NUMBER_WEIGHT * len(others), names_itself)


def _are_days(numbers: list[str]) -> bool:
    days = [int(number) if number.isdecimal() and len(number) < 3 else -1 for number in numbers]
    return all(following in (day + 1, 1) for day, following in pairwise(days))


def _digits(word: str) -> str:
    return re.sub(r"\D", "", word).lstrip("0") or "0"


def _is_near(word: str, numbers: list[str]) -> bool:
    """Whether each run of digits in a word, such as an id, is about one of the numbers."""
    values = [int(number[:18]) for number in numbers]
    runs = (int(run.lstrip("0")[:18] or 0) for run in re.findall(r"\d+", word))
    return all(any(abs(run - value) <= _NEAR for value in values) for run in runs)
