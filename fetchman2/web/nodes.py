"""Selectors with parsel's whole interface, which build the tree only if they have to."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from lxml import etree
from parsel import Selector, SelectorList
from parsel.csstranslator import GenericTranslator, HTMLTranslator
from parsel.utils import shorten

from fetchman2.web import queries
from fetchman2.web.scan import Scan
from fetchman2.web.tree import parse_html, parse_xml

# Each new selector costs a scan. More than this on one page were built from its own data.
MAX_SCANNED = 96
_TRANSLATORS = {"html": HTMLTranslator(), "xml": GenericTranslator()}
_PARSELS_NAMESPACES = Selector(root="", type="html").namespaces
_PREFIX = re.compile(r""""[^"]*"|'[^']*'|::|(:)""")
_ATTRIBUTES = re.compile(
    r"""<[^\t\n\f\r />]+((?:[\t\n\f\r /]+|[^>][^\t\n\f\r />=]*
    (?:[\t\n\f\r ]*=[\t\n\f\r ]*(?:"[^"]*"|'[^']*'|[^\t\n\f\r >]*))?)*+)>""",
    re.X,
)
_new = object.__new__


class Tree:
    """What the selectors of one page share."""

    def __init__(self, parse: Callable[[], Any], kind: str) -> None:
        self._parse, self.kind = parse, kind
        self.is_lent = False  # User code has held an element, so the source may be out of date.
        self.scanned: set[tuple[str, str]] = set()
        self.rows: dict[str, list[Any] | None] = {}  # The elements of scanned rows, by selector.

    @cached_property
    def root(self) -> Any:
        return self._parse()

    def elements(self, rows: str) -> list[Any]:
        if (found := self.rows[rows]) is None:
            path = rows if queries.is_xpath(rows) else _TRANSLATORS["html"].css_to_xpath(rows)
            found = self.rows[rows] = self.root.xpath(path)
        return found

    def lend(self) -> None:
        """Tie each scanned row to its element, while no edit has yet moved one."""
        if not self.is_lent:
            for rows in self.rows:
                self.elements(rows)
            self.is_lent = True

    def may_scan(self, rows: str, query: str) -> bool:
        self.scanned.add((rows, query))
        return len(self.scanned) <= MAX_SCANNED


@lru_cache(maxsize=4096)
def _compiled(query: str, syntax: str, kind: str) -> Any:
    """None if it has a namespace prefix or an error, both of which are left to parsel."""
    path = _TRANSLATORS[kind].css_to_xpath(query) if syntax == "css" else query
    try:
        if not any(_PREFIX.findall(path)):
            return etree.XPath(path, regexp=False, smart_strings=False)
    except etree.XPathError:
        pass
    return None


class Node(Selector):
    """An element, or a value that was selected from one."""

    __slots__ = ("_namespaces", "_node", "_tree")
    _namespaces: dict[str, str]  # Shared with the node that this one came from.
    _node: Any
    _tree: Tree

    @property
    def root(self) -> Any:
        if etree.iselement(node := self._node):
            self._tree.lend()
        return node

    @root.setter
    def root(self, node: Any) -> None:
        self._tree.lend()
        self._node = node

    @property
    def type(self) -> str:  # type: ignore[override]
        return self._tree.kind

    @property
    def namespaces(self) -> dict[str, str]:
        self._namespaces = dict(self._namespaces)
        return self._namespaces

    @namespaces.setter
    def namespaces(self, namespaces: dict[str, str]) -> None:
        self._namespaces = namespaces

    @property
    def attrib(self) -> dict[str, str]:
        return dict(self._node.attrib)

    def css(self, query: str) -> SelectorList[Any]:
        return self._select(query, "css")

    def xpath(
        self, query: str, namespaces: Mapping[str, str] | None = None, **variables: Any
    ) -> SelectorList[Any]:
        if namespaces or variables:
            return self._adopted(self._plain().xpath(query, namespaces, **variables))
        return self._select(query, "xpath")

    def jmespath(self, query: str, **options: Any) -> SelectorList[Any]:
        return self._plain().jmespath(query, **options)

    def get(self) -> Any:
        return node if type(node := self._node) is str else self._plain().get()

    extract = get

    @property
    def href(self) -> str | None:
        """Where it leads as a link: a value itself, or an element's `href`."""
        return self._node if isinstance(self._node, str) else self.attrib.get("href")

    def _select(self, query: str, syntax: str) -> SelectorList[Any]:
        node, path = self._node, _compiled(query, syntax, self._tree.kind)
        if path is not None and etree.iselement(node):
            try:
                found = path(node)
            except etree.XPathError:
                pass
            else:
                return self._nodes(found if type(found) is list else [found])
        return self._adopted(getattr(self._plain(), syntax)(query))

    def _plain(self) -> Selector:
        return Selector(root=self._node, type=self._tree.kind, namespaces=self._namespaces)

    def _adopted(self, found: SelectorList[Selector]) -> SelectorList[Any]:
        return self._nodes([selector.root for selector in found])

    def _nodes(self, found: list[Any]) -> SelectorList[Any]:
        nodes: SelectorList[Any] = SelectorList()
        for one in found:
            node = _new(Node)
            node._node, node._tree, node._namespaces = one, self._tree, self._namespaces
            nodes.append(node)
        return nodes

    def __bool__(self) -> bool:
        return etree.iselement(self._node) or bool(self.get())

    def __repr__(self) -> str:
        return f"<Selector data={shorten(str(self.get()), width=40)!r}>"


def _parse_html5(text: str, url: str) -> Any:
    from fetchman2.web.html5 import parse_html5  # Most crawls never need its parser.

    return parse_html5(text, url)


class Root(Node):
    """The whole page."""

    __slots__ = ()

    def __init__(self, read: Callable[[], str], url: str, *, is_xml: bool, html5: bool) -> None:
        parse = parse_xml if is_xml else _parse_html5 if html5 else parse_html
        self._tree = Tree(lambda: parse(read(), url), "xml" if is_xml else "html")
        self._namespaces = _PARSELS_NAMESPACES

    @property
    def is_lent(self) -> bool:
        return self._tree.is_lent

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
        tree.rows.setdefault(selector, None)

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
        page = parse_html("".join(f"<br{attributes}>" for attributes in tags))
        found = [dict(element.attrib) for element in page.iter("br")]
        return found if len(found) == self._length else None

    def element(self, index: int) -> Any:
        if len(elements := self._tree.elements(self.selector)) == self._length:
            return elements[index]
        # The two parsers disagree on this page. A row must still not get its neighbour's values.
        return parse_html(self._sources[index]).xpath("(/html/*/*)[1]")[0]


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
            columns = self._table.columns
            if (key := (query, syntax)) not in columns:
                columns[key] = self._table.column(query, syntax, self._namespaces)
            if (column := columns[key]) is not None:
                found = column[self._index]
                is_rows = found and type(found[0]) is Row
                return SelectorList(found) if is_rows else self._nodes(found)
        return super()._select(query, syntax)

    def __bool__(self) -> bool:
        return True
