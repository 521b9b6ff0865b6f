"""Cuts a tree into blocks, the runs of text between two block-level tags, and joins them again."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice

from lxml import etree

from fetchman2.content.tree import INLINE, UNREAD, Element, remove, without_controls

PERMALINK = "¶"  # Manuals link a heading to itself with this sign.
_BREAK = "\0"  # Stands for <br>. No parsed text holds one.
_MENU_LINKS = 8  # A header with no more links than this may belong to the article.
_FINE_PRINT = 200  # Characters.
_CELLS = ("td", "th")
_ITEMS = ("li", "dt", "dd", *_CELLS)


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
        self.texts: list[str] = []
        self.owners: list[int] = []  # The innermost box.
        self.linked: list[float] = []  # The share of the text that is in links.
        self.links: list[int] = []
        self.preformatted: list[bool] = []
        self.images: list[int] = []  # Since the block before.
        self.openers: list[Element | None] = []  # The inline element that the text starts in.
        self.edges: list[int] = []  # How many block-level tags come before.
        self.boxes: list[Element] = []
        self.tags: list[str] = []
        self.parents: list[int] = []
        self.firsts: list[int] = []
        self.ends: list[int] = []
        self._cut()
        if self._skipped and not self.texts:
            self._skipped.clear()
            self._cut()

    def _cut(self) -> None:
        # One flat loop: this is the hottest code in the package.
        texts, boxes, tags = self.texts, self.boxes, self.tags
        parents, firsts, ends = self.parents, self.firsts, self.ends
        parts: list[str] = []
        box = -1
        size = linked = links = images = edge = in_link = in_pre = 0
        opener = None
        root, skipped = self.root, self._skipped
        root_tag = "pre" if root.tag == "pre" else "html"  # The root is a box, whatever its tag.
        walk = etree.iterwalk(root, ("start", "end"))
        for event, element in walk:
            tag = element.tag if element is not root else root_tag
            starts = event == "start"
            if tag in INLINE:
                if tag == "a":
                    in_link += 1 if starts else -1
                    links += starts
                elif tag == "img":
                    images += starts
                elif tag == "br" and starts and parts:
                    parts.append(_BREAK)
            elif tag in UNREAD:
                if starts:
                    walk.skip_subtree()
                    continue
            else:
                if size:
                    texts.append(_tidy("".join(parts), in_pre))
                    self.owners.append(box)
                    self.linked.append(linked / size)
                    self.links.append(links)
                    self.preformatted.append(in_pre > 0)
                    self.images.append(images)
                    self.openers.append(opener)
                    self.edges.append(edge)
                    size = linked = images = 0
                parts.clear()
                links = 0
                edge += 1
                if starts:
                    parents.append(box)
                    box = len(boxes)
                    boxes.append(element)
                    tags.append(tag)
                    firsts.append(len(texts))
                    ends.append(0)
                    if element in skipped:
                        walk.skip_subtree()
                        continue
                else:
                    closed, box = box, parents[box]
                    ends[closed] = len(texts)
                    if firsts[closed] == len(texts):
                        del boxes[-1], tags[-1], parents[-1], firsts[-1], ends[-1]
                if tag == "pre":
                    in_pre += 1 if starts else -1
            if text := element.text if starts else element.tail:
                if not text.isspace() and not (in_link and text == PERMALINK):
                    if not size:
                        opener = element if starts and tag in INLINE else None
                    length = len(text.strip())
                    size += length
                    if in_link:
                        linked += length
                    parts.append(text)
                elif (parts or in_pre) and text != PERMALINK:
                    parts.append(text)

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
            if tag not in INLINE and tag not in UNREAD:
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
            if tag in UNREAD or element in self._skipped:
                walk.skip_subtree()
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


def _tidy(text: str, preformatted: int) -> str:
    if preformatted:
        return text.replace(_BREAK, "\n").lstrip("\r\n").rstrip()
    if _BREAK in text:
        return "\n".join(filter(None, (" ".join(line.split()) for line in text.split(_BREAK))))
    return " ".join(text.split())
