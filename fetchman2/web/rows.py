"""Elements that the scan found. They use the page's tree only for what it alone can give."""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

from lxml import etree
from parsel import SelectorList, css2xpath

from fetchman2.web import queries
from fetchman2.web.nodes import PARSELS_NAMESPACES, Node, Tree, compiled
from fetchman2.web.scan import Scan
from fetchman2.web.tree import html_parser, parse_element, parse_html, parse_xml

_ATTRIBUTES = re.compile(
    r"""<[^\t\n\f\r />]+((?:[\t\n\f\r /]+|[^>][^\t\n\f\r />=]*
    (?:[\t\n\f\r ]*=[\t\n\f\r ]*(?:"[^"]*"|'[^']*'|[^\t\n\f\r >]*))?)*+)>""",
    re.X,
)
# What these tags do depends on the rest of the page.
_FRAME_TAG = re.compile(r"</?(?=[hHbB][tTeEoO])(?i:html|head|body)(?![\w-])")


def _parse_html5(utf8: bytes, url: str) -> Any:
    from fetchman2.web.html5 import parse_html5  # Most crawls never need its parser.

    return parse_html5(utf8, url)


class Root(Node):
    """The whole page."""

    __slots__ = ()

    def __init__(self, read: Callable[[], bytes], url: str, *, is_xml: bool, html5: bool) -> None:
        parse = parse_xml if is_xml else _parse_html5 if html5 else parse_html
        self._tree = Tree(lambda: parse(read(), url), "xml" if is_xml else "html")
        self._namespaces = PARSELS_NAMESPACES

    @property
    def is_as_scanned(self) -> bool:
        """Whether a scan of the page's source would agree with this tree."""
        return self._tree.kind == "html" and not self._tree.is_lent

    @property
    def _node(self) -> Any:
        return self._tree.root

    @_node.setter
    def _node(self, node: Any) -> None:
        self._tree.root = node

    def rows(self, scan: Scan, selector: str) -> SelectorList[Any] | None:
        """The elements that a selector finds in the scan. None if they need the tree."""
        if not (scan.can_give_rows and self._tree.may_scan(selector, "")):
            return None
        return SelectorList(Table(self._tree, scan, selector).rows(self._namespaces))


class Table:
    """What the scan knows of the rows that one selector found. Each query is a column."""

    def __init__(self, tree: Tree, scan: Scan, selector: str) -> None:
        self._tree, self._scan, self.selector = tree, scan, selector
        self._length = len(scan.rows(selector))
        # For each row its values, or its rows. None for a query that needs the tree.
        self.columns: dict[tuple[str, str], list[list[Any]] | None] = {}
        self._alone: dict[int, Any] = {}
        self._path = selector if queries.is_xpath(selector) else css2xpath(selector)
        tree.rows.setdefault(self._path, None)

    def rows(self, namespaces: dict[str, str]) -> list["Row"]:
        return [Row(self._tree, namespaces, self, index) for index in range(self._length)]

    def column(self, query: str, syntax: str, namespaces: dict[str, str]) -> Any:
        wanted = queries.in_rows(self.selector, query, syntax)
        if wanted is None or not self._tree.may_scan(self.selector, query):
            return None
        selector, gives_elements, function = wanted
        if function is None:
            return self._nested(selector, namespaces) if gives_elements else self._read(selector)
        if not gives_elements:
            return [[function(found[0] if found else "")] for found in self._read(selector)]
        # The function takes the first element, and the scan cannot say where that one's text ends.
        if selector != "." and any(len(found) > 1 for found in self._read(selector)):
            return None
        return [[function("".join(texts))] for texts in self._read(queries.text_below(selector))]

    def _read(self, selector: str) -> list[list[str]]:
        return [row[selector] for row in self._scan.rows(self.selector, selector)]

    def _nested(self, inner: str, namespaces: dict[str, str]) -> list[list["Row"]] | None:
        """The rows inside rows are one table, if that shares out evenly among the outer ones."""
        if (selector := queries.nested(self.selector, inner)) is None:
            return None
        table, by_row = Table(self._tree, self._scan, selector), self._read(inner)
        if table._sources != [source for sources in by_row for source in sources]:
            return None
        rows = iter(table.rows(namespaces))
        return [list(islice(rows, len(sources))) for sources in by_row]

    @cached_property
    def _sources(self) -> list[str]:
        return [source for (source,) in self._read(".")]

    @cached_property
    def attributes(self) -> list[dict[str, str]] | None:
        """libxml2 reads the start tags alone, so that it decodes them as it would in the tree."""
        tags = [tag[1] for tag in map(_ATTRIBUTES.match, self._sources) if tag]
        page = parse_html("".join(f"<br{attributes}>" for attributes in tags).encode())
        found = [dict(element.attrib) for element in page.iter("br")]
        return found if len(found) == self._length else None

    def element(self, index: int) -> Any:
        if len(elements := self._tree.elements(self._path)) == self._length:
            return elements[index]
        # The two parsers disagree on this page. A row must still not get its neighbour's values.
        return self._parsed(index, html_parser())

    def alone(self, index: int) -> Any:
        """A row parsed by itself, which is less work than the page. None if it would not be."""
        if self._tree.is_built or self._parser is None:
            return None
        return self._parsed(index, self._parser)

    def _parsed(self, index: int, parser: Any) -> Any:
        if index not in self._alone:
            self._alone[index] = parse_element(self._sources[index], parser)
        return self._alone[index]

    @cached_property
    def _parser(self) -> Any:
        is_less = sum(map(len, self._sources)) < self._scan.size / 2
        return html_parser() if is_less and not any(map(_FRAME_TAG.search, self._sources)) else None


class Row(Node):
    """An element that the scan found."""

    __slots__ = ("_index", "_table")

    def __init__(self, tree: Tree, namespaces: dict[str, str], table: Table, index: int) -> None:
        self._tree, self._namespaces, self._table, self._index = tree, namespaces, table, index

    @property
    def _node(self) -> Any:
        return self._table.element(self._index)

    @property
    def attrib(self) -> dict[str, str]:
        if self._tree.is_lent or (attributes := self._table.attributes) is None:
            return super().attrib
        return attributes[self._index].copy()

    @property
    def href(self) -> str | None:
        return self._select("@href", "xpath").get()

    def _select(self, query: str, syntax: str) -> SelectorList[Any]:
        if not self._tree.is_lent:
            try:
                column = self._table.columns[query, syntax]
            except KeyError:
                column = self._table.column(query, syntax, self._namespaces)
                self._table.columns[query, syntax] = column
            if column is not None:
                found = column[self._index]
                if found and type(found[0]) is not Row:
                    return self._nodes(found)
                return SelectorList(found)
            if (values := self._values_inside(query, syntax)) is not None:
                return self._nodes(values)
        return super()._select(query, syntax)

    def _values_inside(self, query: str, syntax: str) -> list[Any] | None:
        """Never elements, since those lead on to the rest of the page."""
        path = compiled(query, syntax, "html")
        if path is None or not queries.stays_inside(path.path, ""):
            return None
        row = self._table.alone(self._index)
        if row is None or not queries.stays_inside(path.path, row.tag):
            return None
        try:
            found = path(row)
        except etree.XPathError:
            return None
        found = found if type(found) is list else [found]
        return None if any(map(etree.iselement, found)) else found

    def get(self) -> Any:
        if self._tree.is_lent or (row := self._table.alone(self._index)) is None:
            return super().get()
        return etree.tostring(row, method="html", encoding="unicode", with_tail=False)

    extract = get

    def __bool__(self) -> bool:
        return True
