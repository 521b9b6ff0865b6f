"""Corrects the classifier's choice where a page says outright what one of its parts is.

These parts stand in the flow of an article and look like it, so only their wording tells.
"""

import re
from collections.abc import Iterator
from itertools import compress

from fetchman2.content.blocks import Blocks

_LABEL = 50  # Characters.
_NOTICE = 400
_LONGEST_AFTERWORD = 2000
_SMALL = 0.2  # Of the text. A greater part is what the page is about.
_NEVER_A_LABEL = ("pre", "li", "td", "dt", "dd")
_POINTER = re.compile(
    r"\W{0,3}(?:related(?: \w+)?|read (?:more|also|next)|also read|recommended reading"
    r"|you (?:may|might) also like|don.t miss|up next|lire aussi|lesen sie auch|baca juga) ?:",
    re.IGNORECASE,
)
_AFTERWORD = re.compile(
    r"(?:related|similar|recent|latest|more|popular) (?:articles|posts|stories|reading|news|from)\b"
    r"|you (?:may|might) also (?:like|enjoy|be interested)|about the authors?\b"
    r"|(?:up next|read next|share this(?: article| post| story)?)\W*$",
    re.IGNORECASE,
)
_INVITATION = re.compile(r"\b(?:sign up|subscribe)\b.{0,20}\b(?:our|my) .{0,30}newsletter", re.I)
_CONTENTS = re.compile(
    r"(?:(?:table of )?contents|on this page|in this article|inhaltsverzeichnis|sommaire|目录|目次)"
    r"\W*(?:show|hide)?\W*",
    re.IGNORECASE,
)


def trimmed(blocks: Blocks, kept: list[bool]) -> list[bool]:
    chosen = list(compress(range(len(kept)), kept))
    small = _SMALL * sum(map(len, compress(blocks.texts, kept)))
    kept = kept.copy()
    for find in (_advertisements, _contents, _neighbours):
        found = [block for block in find(blocks, chosen) if kept[block]]
        if sum(len(blocks.texts[block]) for block in found) < small:
            for block in found:
                kept[block] = False
    for block in _afterword(blocks, chosen, min(small, _LONGEST_AFTERWORD)):
        kept[block] = False
    for block in _footnotes(blocks):
        kept[block] = True
    return kept


def _advertisements(blocks: Blocks, chosen: list[int]) -> Iterator[int]:
    """Lines that send the reader to another story, or to the site's newsletter."""
    for block in chosen:
        text = blocks.texts[block]
        if len(text) < _NOTICE and (
            (blocks.linked[block] > 0.3 and _POINTER.match(text))
            or ("ewsletter" in text and _INVITATION.search(text))
        ):
            yield block


def _contents(blocks: Blocks, chosen: list[int]) -> Iterator[int]:
    """A table of the page's own headings, which the text has anyway."""
    texts = blocks.texts
    for label in compress(range(chosen[-1] if chosen else 0), blocks.jumps[1:]):
        if len(texts[label]) < 25 and _CONTENTS.fullmatch(texts[label]):
            end = label + 1
            while end < len(texts) and blocks.jumps[end] and blocks.linked[end] > 0.7:
                end += 1
            if end - label > 2:
                yield from range(label, end)


def _neighbours(blocks: Blocks, chosen: list[int]) -> Iterator[int]:
    """A manual's page may end in a table that names the chapters before and after it."""
    if chosen and blocks.tags[blocks.owners[chosen[-1]]] == "td":
        links = blocks.root.iterfind("head/link[@title]")
        titles = {" ".join(link.get("title").split()) for link in links}
        for block in reversed(chosen):
            if blocks.texts[block] not in titles:
                return
            yield block


def _afterword(blocks: Blocks, chosen: list[int], most: float) -> range:
    """All from a label such as "Related articles" on, if the text is nearly over by then."""
    texts, end = blocks.texts, chosen[-1] + 1 if chosen else 0
    start, is_chosen = end, set(chosen).__contains__
    for block in reversed(range(end)):
        if is_chosen(block) and (most := most - len(texts[block])) < 0:
            break
        is_label = len(texts[block]) < _LABEL and _AFTERWORD.match(texts[block])
        if is_label and blocks.tags[blocks.owners[block]] not in _NEVER_A_LABEL:
            start = block
    return range(start, end)


def _footnotes(blocks: Blocks) -> Iterator[int]:
    """A manual's notes look like fine print. Each starts with its number, which links back."""
    for block in compress(range(len(blocks.texts)), blocks.jumps):
        if blocks.texts[block][0] == "[":
            owner = blocks.owners[block]
            for box in (owner, max(blocks.parents[owner], 0)):
                if "footnote" in blocks.boxes[box].get("class", "").split():
                    yield from range(blocks.firsts[box], blocks.ends[box])
