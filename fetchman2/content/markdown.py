"""HTML as Markdown that reads the same in CommonMark and in Python-Markdown (MkDocs)."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import islice

from lxml import etree

from fetchman2.content.embedded import EMBEDDED, words_for
from fetchman2.content.inline import Line, code_fence
from fetchman2.content.tree import (
    HEADINGS,
    INLINE,
    UNREAD,
    Element,
    base_url,
    parse,
    without_controls,
)
from fetchman2.content.unseen import unseen

_LISTS = ("ul", "ol", "menu", "dir")
_CODE = ("code", "tt", "kbd", "samp")
_LANGUAGE = re.compile(r"(?:^|\s)(?:language|lang|highlight)-([\w+#-]+)", re.ASCII)
# Every line repeats its indentation, and every row its spans, so both need a bound.
_DEEPEST = 16
_WIDEST_SPAN = 32
_LAST_HASH = re.compile(r"(?<!^\\)#$")  # It would be taken for the heading's closing mark.
_SEPARATOR = "<!-- -->"


def to_markdown(
    html: str | Element, url: str | None = None, *, anchors: bool | Container[str] = False
) -> str:
    """Convert a whole page, a fragment or an lxml element.

    With `url`, links become absolute. `anchors` keeps link targets: all, or those with these ids.
    """
    root = html if etree.iselement(html) else parse(html)
    return _Writer(base_url(root, url), anchors, unseen(root)).write(root)


def all_as_markdown(root: Element, base: str | None) -> str:
    """For a tree from which the hidden parts have been taken already."""
    return _Writer(base, False, set()).write(root)


@dataclass(eq=False)
class _Level:
    """A list item or a quotation, which indents the lines inside it."""

    element: Element
    marker: str
    indent: str
    begun: bool = False


class _Writer:
    def __init__(
        self,
        url: str | None,
        anchors: bool | Container[str],
        hidden: set[Element],
        cell: bool = False,
    ) -> None:
        self.url, self.anchors, self.hidden, self.cell = url, anchors, hidden, cell
        self.line = Line(url)
        self.lines: list[str] = []
        self.levels: list[_Level] = []
        self.numbers: list[int | None] = []  # For each open list, its next item's number.
        self.heading: Element | None = None
        self.last_levels: list[_Level] = []
        self.reopened: set[Element] = set()  # The lists for which an item was opened again.
        self.last_was_text = False
        self.blocks_in_item = 0

    @property
    def _on_one_line(self) -> bool:
        """Headings and cells can hold no blocks."""
        return self.cell or self.heading is not None

    def write(self, root: Element) -> str:
        walk = etree.iterwalk(root, ("start", "end", "comment", "pi"))
        for event, element in walk:
            if event == "start":
                if self._open(element):
                    self.line.add_text(element.text)
                else:
                    walk.skip_subtree()
                continue
            if event == "end":
                self._close(element)
            if element is not root:
                self.line.add_text(element.tail)
        self._flush()
        if targets := self.line.take_targets():
            self._put([targets])
        return "\n".join(self.lines)

    def _open(self, element: Element) -> bool:
        """Returns whether what is inside the element is still to be written."""
        tag = element.tag
        if tag in UNREAD or element in self.hidden:
            self._keep_targets(element.iter("*"))
            if tag in EMBEDDED and element not in self.hidden:
                self.line.add_embedded(element)
            return False
        if tag in _CODE and not _has_structure(element):
            self._keep_targets(element.iter("*"))
            self.line.add_code(_text_of(element, self.hidden))
            return False
        if tag not in INLINE:
            self._flush()
        if tag == "pre":
            self._keep_targets(element.iter("*"))
            self._code_block(element)
            return False
        if tag == "table" and not self._on_one_line and (rows := _rows(element, self.hidden)):
            self._table(element, rows)
            return False
        self._keep_targets([element])
        if tag in INLINE:
            self.line.open(element)
        elif self._on_one_line:
            pass
        elif tag in HEADINGS:
            self.heading = element
        elif tag in _LISTS:
            self._reopen_item(element)
            self.numbers.append(_number(element, "start", 1, 10**8) if tag == "ol" else None)
        elif tag == "hr":
            self._put(["***"])
        elif tag in ("li", "blockquote") and len(self.levels) < _DEEPEST:
            if tag == "blockquote":
                self._begin_item()
            self.levels.append(self._level(element))
        return True

    def _reopen_item(self, inner: Element) -> None:
        """A list put straight into a list shows as a part of the item before it."""
        parent, depth = inner.getparent(), len(self.levels)
        if parent is not None and parent.tag in _LISTS and len(self.last_levels) > depth:
            item = self.last_levels[depth]
            if item.element.getparent() is parent:
                self.levels.append(item)
                self.reopened.add(inner)

    def _begin_item(self) -> None:
        """Python-Markdown misreads a table or a quotation on the line of a list marker."""
        if self.levels and not self.levels[-1].begun and self.levels[-1].element.tag == "li":
            self._put([_SEPARATOR])

    def _level(self, element: Element) -> _Level:
        if element.tag == "blockquote":
            return _Level(element, "> ", "> ")
        marker = "- "
        if self.numbers and (number := self.numbers[-1]) is not None:
            marker, self.numbers[-1] = f"{number}. ", number + 1
        # Python-Markdown nests by four spaces, and CommonMark by the marker's width.
        # Only indented code shows the difference.
        if element.find(".//pre") is not None:
            marker = marker.ljust(4)
        return _Level(element, marker, " " * max(4, len(marker)))

    def _close(self, element: Element) -> None:
        tag = element.tag
        if element in self.hidden:
            return
        if tag in INLINE:
            self.line.close(element)
        elif tag not in UNREAD:
            if element is self.heading:
                self.heading = None
                if text := self.line.take(" "):
                    self._put(["#" * int(tag[1]) + " " + _LAST_HASH.sub("&#35;", text)])
            self._flush()
            if self.levels and self.levels[-1].element is element:
                self.levels.pop()
            elif tag in _LISTS and not self._on_one_line:
                self.numbers.pop()
                if element in self.reopened:
                    self.levels.pop()

    def _keep_targets(self, elements: Iterable[Element]) -> None:
        if self.anchors is False:
            return
        for element in elements:
            names = element.get("id"), element.get("name") if element.tag == "a" else None
            for name in dict.fromkeys(names):
                if name and (self.anchors is True or name in self.anchors):
                    self.line.add_target(name)

    def _flush(self) -> None:
        if self.heading is not None:
            self.line.add_text(" ")
        elif text := self.line.take("<br>" if self.cell else "  \n"):
            self._put(text.split("\n"), text=True)

    def _put(self, lines: list[str], text: bool = False) -> None:
        levels = self.levels
        new = [level for level in levels if not level.begun]
        if self.lines and not (len(new) == 1 and self._follows_closely(new[0])):
            self.lines.append("".join(level.indent for level in levels if level.begun).rstrip())
        self.blocks_in_item = 1 if new else self.blocks_in_item + 1
        for line in lines:
            prefix = "".join(level.indent if level.begun else level.marker for level in levels)
            self.lines.append(prefix + line if line else prefix.rstrip())
            for level in new:
                level.begun = True
        self.last_levels, self.last_was_text = levels.copy(), text

    def _follows_closely(self, item: _Level) -> bool:
        """Items of one paragraph each need no blank line between them."""
        if item.element.tag != "li" or not self.last_was_text or self.blocks_in_item != 1:
            return False
        last = self.last_levels
        return (
            len(last) == len(self.levels)
            and last[-1].element.tag == "li"
            and last[-1].element.getparent() is item.element.getparent()
        )

    def _code_block(self, element: Element) -> None:
        code = _text_of(element, self.hidden).lstrip("\n").rstrip()
        if self._on_one_line:
            self.line.add_code(code)
            return
        if not code:
            return
        if targets := self.line.take_targets():
            self._put([targets], text=True)
        lines = code.split("\n")
        if self.levels:
            # Python-Markdown knows fences only at the margin. Indented code must follow
            # something at its own level, or it would be read as part of what came before.
            if not self.last_was_text or self.last_levels != self.levels:
                self._put([_SEPARATOR])
            self._put([f"    {line}" if line else "" for line in lines])
        else:
            fence = code_fence(code, 3)
            self._put([fence + _language(element), *lines, fence])

    def _table(self, table: Element, rows: list[list[Element]]) -> None:
        self._keep_targets(table.xpath(". | *[not(self::caption)] | */tr | */col"))
        for caption in table.findall("caption"):
            self._put([self._cell(caption)], text=True)
        grid = []
        covered: dict[int, int] = {}  # For each column, the row where a span from above ends.
        for number, cells in enumerate(rows):
            row: list[str] = []
            for cell in cells:
                while covered.get(len(row), 0) > number:
                    row.append("")
                across = max(1, _number(cell, "colspan", 1, _WIDEST_SPAN))
                down = _number(cell, "rowspan", 1, len(rows))
                for column in range(len(row), min(len(row) + across, _WIDEST_SPAN)):
                    covered[column] = number + down
                row += [self._cell(cell)] + [""] * (across - 1)
            if any(row):
                grid.append(row)
        if not grid:
            return
        width = max(map(len, grid))
        headed = rows[0][-1].tag == "th" or rows[0][0].getparent().getparent().tag == "thead"
        header = grid.pop(0) if headed else []
        header += [""] * (width - len(header))
        if targets := self.line.take_targets():
            self._put([targets])
        self._begin_item()
        self._put([f"| {' | '.join(row)} |" for row in [header, ["---"] * width, *grid]])

    def _cell(self, cell: Element) -> str:
        return (
            _Writer(self.url, self.anchors, self.hidden, cell=True)
            .write(cell)
            .replace("\n\n", "<br>")
        )


def _rows(table: Element, hidden: set[Element]) -> list[list[Element]]:
    """The cells of a table of data. A table that only lays out the page has none."""
    for inner in table.iterdescendants():
        if inner.tag in ("table", "pre", "blockquote", *HEADINGS):
            return []
    rows = [cells for row in table.xpath("tr | */tr") if (cells := row.xpath("td | th"))]
    if all(len(cells) < 2 for cells in rows):
        return []
    inside = [*table.findall("caption"), *(cell for cells in rows for cell in cells)]
    has_stray_text = _size(table) != sum(map(_size, inside))
    shown = (
        [c for c in cells if hidden.isdisjoint([c, c.getparent(), c.getparent().getparent()])]
        for cells in rows
    )
    return [] if has_stray_text else list(filter(None, shown))


def _size(element: Element) -> int:
    return len("".join("".join(element.itertext()).split()))


def _has_structure(code: Element) -> bool:
    return any(
        inner.tag in _CODE or inner.tag not in INLINE or inner.get("href")
        for inner in code.iterdescendants("*")
    )


def _text_of(element: Element, hidden: set[Element]) -> str:
    """The text with its white space, and a line break wherever a browser would show one."""
    parts = ["\n"]
    walk = etree.iterwalk(element, ("start", "end", "comment", "pi"))
    for event, inner in walk:
        starts, tag = event == "start", inner.tag
        if starts and (tag in UNREAD or tag == "button" or inner in hidden):
            walk.skip_subtree()
            if tag in EMBEDDED and inner not in hidden:
                parts.append(words_for(inner))
            continue
        breaks = tag in ("div", "p", "li", "tr") and not parts[-1].endswith("\n")
        if breaks or (starts and tag == "br"):
            parts.append("\n")
        if text := inner.text if starts else inner is not element and inner.tail:
            parts.append(text)
    return without_controls("".join(parts[1:])).replace("\r\n", "\n").replace("\r", "\n")


def _language(pre: Element) -> str:
    for element in [*pre[:1], pre, *islice(pre.iterancestors(), 2)]:
        if found := _LANGUAGE.search(element.get("class") or ""):
            return "" if found[1] in ("default", "none") else found[1]
    return ""


def _number(element: Element, attribute: str, default: int, most: int) -> int:
    value = element.get(attribute, "").strip()
    return min(int(value), most) if value.isdecimal() and len(value) < 10 else default
