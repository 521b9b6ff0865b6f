"""Cuts a tree into blocks, the runs of text between two block-level tags, and joins them again."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from lxml import etree

from fetchman2.content.embedded import EMBEDDED, is_drawing, words_for
from fetchman2.content.tree import INLINE, UNREAD, Element, remove, without_controls
from fetchman2.content.unseen import unseen

PERMALINK = "¶"  # Manuals link a heading to itself with this sign.
_BREAK = "\0"  # Stands for <br>. No parsed text holds one.
_MENU_LINKS = 8  # A header with no more links than this may belong to the article.
_FINE_PRINT = 200  # Characters.
_CELLS = ("td", "th")
_ITEMS = ("li", "dt", "dd", *_CELLS)
# What each tag does to the text. Any other starts and ends a block.
_PLAIN, _LINK, _PRE, _UNREAD, _HIDDEN = "plain", "link", "pre", "unread", "hidden"
_ROLES = dict.fromkeys(INLINE, _PLAIN) | dict.fromkeys(UNREAD, _UNREAD)
_ROLES |= {"a": _LINK, "pre": _PRE, "img": "img", "br": "br", "sup": "sup"}


class Blocks:
    """Parallel lists, which cost less to fill than an object for each block.

    A box is a block-level element with text somewhere inside. Boxes are in document order,
    so a parent comes before its children, and each holds the blocks `firsts[i]:ends[i]`.
    """

    def __init__(self, root: Element, *, whole: bool = True) -> None:
        """Unless `whole`, skip menus and footers, which saves a third of the work."""
        self.root = root
        candidates = () if whole else islice(root.iter("nav", "footer", "header"), 50)
        self._skipped = set(filter(_is_furniture, candidates))
        self._unseen = unseen(root)
        self.boxes: list[Element] = []
        self.tags: list[str] = []
        self.parents: list[int] = []
        self.firsts: list[int] = []
        self.ends: list[int] = []
        rows = self._cut()
        if self._skipped and not rows:
            self._skipped.clear()
            rows = self._cut()
        columns: Iterator[Any] = map(list, zip(*rows, strict=True))
        self.texts: list[str] = next(columns, [])
        self.owners: list[int] = next(columns, [])  # The innermost box.
        self.linked: list[float] = next(columns, [])  # The share of the text that is in links.
        self.links: list[int] = next(columns, [])
        self.jumps: list[int] = next(columns, [])  # Links to a place in the same page.
        self.siblings: list[int] = next(columns, [])  # Links by a relative path, as in a manual.
        self.preformatted: list[int] = next(columns, [])
        self.images: list[int] = next(columns, [])  # Since the block before.
        # The inline element that the text starts in.
        self.openers: list[Element | None] = next(columns, [])
        self.edges: list[int] = next(columns, [])  # How many block-level tags come before.

    def _cut(self) -> list[tuple[Any, ...]]:
        """A row for each block. One flat loop: this is the hottest code in the package."""
        rows: list[tuple[Any, ...]] = []
        boxes, tags = self.boxes, self.tags
        parents, firsts, ends = self.parents, self.firsts, self.ends
        parts: list[str] = []
        # Most elements hold no text, so one becomes a box only when a block turns up inside.
        waiting: list[Element] = []
        box = -1
        size = linked = links = jumps = siblings = images = edge = in_link = in_pre = 0
        opener = None
        root, hidden, role_of = self.root, self._unseen, _ROLES.get
        special = {root, *hidden, *self._skipped}
        walk = etree.iterwalk(root, ("start", "end"))
        for event, element in walk:
            role = role_of(element.tag)
            if starts := event == "start":
                text = None if role is _UNREAD else element.text  # Scripts are half of a page.
            else:
                text = element.tail
            if element in special:
                if element in hidden:
                    role = _HIDDEN
                elif element is root:
                    role = _PRE if role is _PRE else None  # It is a box, whatever its tag.
                    text = element.text if starts else text
                elif starts:
                    walk.skip_subtree()
                    text = None
            if role is None or role is _PRE:
                if size:
                    for opened in waiting:
                        parents.append(box)
                        box = len(boxes)
                        boxes.append(opened)
                        tags.append(opened.tag)
                        firsts.append(len(rows))
                        ends.append(0)
                    waiting.clear()
                    line = _tidy("".join(parts), in_pre)
                    rows.append(
                        (
                            line,
                            box,
                            linked / size,
                            links,
                            jumps,
                            siblings,
                            in_pre,
                            images,
                            opener,
                            edge,
                        )
                    )
                    size = linked = images = 0
                if parts:
                    parts.clear()
                links = jumps = siblings = 0
                edge += 1
                if starts:
                    waiting.append(element)
                elif waiting:
                    waiting.pop()
                else:
                    ends[box], box = len(rows), parents[box]
                if role:
                    in_pre += 1 if starts else -1
            elif not starts:
                in_link -= role is _LINK
            elif role is _PLAIN:
                pass
            elif role is _LINK:
                in_link += 1
                links += 1
                target = element.get("href") or "#"
                if target[0] == "#":
                    jumps += 1
                elif target[0] != "/" and ":" not in target:
                    siblings += 1
            elif role is _UNREAD or role is _HIDDEN:
                walk.skip_subtree()
                text = words_for(element) if role is _UNREAD and element.tag in EMBEDDED else None
            elif role == "img":
                images += 1
            elif role == "br" and parts:
                parts.append(_BREAK)
            elif role == "sup" and parts and _is_power(parts[-1], text):
                parts.append("^")
            if text:
                if not text.isspace() and not (in_link and text == PERMALINK):
                    if not size:
                        opener = (
                            element
                            if starts and element.tag in INLINE and element is not root
                            else None
                        )
                    length = len(text.strip())
                    size += length
                    if in_link:
                        linked += length
                    parts.append(text)
                elif (parts or in_pre) and text != PERMALINK:
                    parts.append(text)
        if tags and tags[0] != "pre":
            tags[0] = "html"
        return rows

    def join(self, kept: Sequence[bool]) -> str:
        """Tabs part a row's cells, line breaks the items of a list, and blank lines the rest."""
        pieces = []
        tags, parents = self.tags, self.parents
        before = 0
        for text, box, keep in zip(self.texts, self.owners, kept, strict=True):
            if not keep:
                continue
            if tags[box] not in _ITEMS or tags[before] not in _ITEMS:
                pieces.append("\n\n")
            elif tags[box] in _CELLS and box != before and parents[box] == parents[before]:
                pieces.append("\t")
            else:
                pieces.append("\n")
            pieces.append(text)
            before = box
        return without_controls("".join(pieces[1:]))

    def prune(self, kept: Sequence[bool]) -> Element:
        """Cut the tree down to these blocks, and return the innermost element with them all."""
        chosen = [index for index, keep in enumerate(kept) if keep]
        if not chosen:
            return etree.Element("div")
        used = [False] * len(self.boxes)
        for index in chosen:
            box = self.owners[index]
            while box >= 0 and not used[box]:
                used[box], box = True, self.parents[box]
        # A cell or an item makes no sense without its table or list.
        top = max(
            box
            for box, tag in enumerate(self.tags)
            if self.firsts[box] <= chosen[0] <= chosen[-1] < self.ends[box]
            and (box == 0 or tag not in (*_ITEMS, "tr", "tbody", "thead", "tfoot"))
        )
        remove(self._blank(kept, dict(zip(self.boxes, used, strict=True))), self.root)
        return self.boxes[top]

    def _blank(self, kept: Sequence[bool], used: dict[Element, bool]) -> list[Element]:
        """Walk as `_cut` did, erasing the text that is not kept. Returns the elements to remove."""
        edge = block = 0
        wanted = False
        unwanted = []
        walk = etree.iterwalk(self.root, ("start", "end"))
        for event, element in walk:
            tag, starts = element.tag, event == "start"
            unread = tag in UNREAD or element in self._unseen
            if tag not in INLINE and not unread:
                edge += 1
                block = bisect_left(self.edges, edge, block)
                if self.edges[block : block + 1] == [edge]:
                    wanted = kept[block]
                else:
                    # Images between blocks stay where the text before or after them does.
                    wanted = any(kept[max(0, block - 1) : block + 1])
            if not wanted:
                setattr(element, "text" if starts else "tail", None)
            if not starts:
                continue
            if unread or element in self._skipped:
                walk.skip_subtree()
                if not wanted or element in self._unseen or not _is_shown(element):
                    unwanted.append(element)
            elif tag in INLINE:
                if not wanted and not len(element):
                    unwanted.append(element)
            elif not used.get(element, True) and tag not in (*_CELLS, "figure"):
                unwanted.append(element)
        return unwanted


def _is_furniture(element: Element) -> bool:
    """A menu or a footer, unless it was left open and so holds the content too."""
    if element.tag == "header" and next(islice(element.iter("a"), _MENU_LINKS, None), None) is None:
        return False
    inside = element.iter("h1", "main", "article", "p")
    return all(e.tag == "p" and len(e.text or "") < _FINE_PRINT for e in inside)


def _is_shown(element: Element) -> bool:
    if element.tag == "svg":
        return is_drawing(element)
    return element.tag in EMBEDDED and bool(words_for(element))


def _is_power(before: str, raised: str | None) -> bool:
    """Ten to the fourth must not read as 104."""
    return before[-1].isdigit() and bool(raised and raised[0] in "0123456789+-\u2212")


def _tidy(text: str, preformatted: int) -> str:
    if preformatted:
        return text.replace(_BREAK, "\n").lstrip("\r\n").rstrip()
    if _BREAK in text:
        return "\n".join(filter(None, (" ".join(line.split()) for line in text.split(_BREAK))))
    text = text.strip()
    # Splitting a long paragraph into words is slow, and most need no more.
    return text if "  " not in text and text.isprintable() else " ".join(text.split())
