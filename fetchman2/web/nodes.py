"""Selectors with parsel's whole interface, on a tree that is built when it is first needed."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from lxml import etree
from parsel import Selector, SelectorList
from parsel.csstranslator import GenericTranslator, HTMLTranslator
from parsel.utils import shorten

# Each new selector costs a scan. More than this on one page were built from its own data.
MAX_SCANNED = 96
_TRANSLATORS = {"html": HTMLTranslator(), "xml": GenericTranslator()}
PARSELS_NAMESPACES = Selector(root="", type="html").namespaces
_PREFIX = re.compile(r""""[^"]*"|'[^']*'|::|(:)""")
_new = object.__new__


class Tree:
    """What the selectors of one page share."""

    def __init__(self, parse: Callable[[], Any], kind: str) -> None:
        self._parse, self.kind = parse, kind
        self.is_lent = False  # User code has held an element, so the source may be out of date.
        self.scanned: set[tuple[str, str]] = set()
        self.rows: dict[str, list[Any] | None] = {}  # The elements of scanned rows, by XPath.

    @cached_property
    def root(self) -> Any:
        return self._parse()

    @property
    def is_built(self) -> bool:
        return "root" in vars(self)

    def elements(self, path: str) -> list[Any]:
        if (found := self.rows[path]) is None:
            found = self.rows[path] = self.root.xpath(path)
        return found

    def lend(self) -> None:
        """Tie each scanned row to its element, while no edit has yet moved one."""
        if not self.is_lent:
            for path in self.rows:
                self.elements(path)
            self.is_lent = True

    def may_scan(self, rows: str, query: str) -> bool:
        self.scanned.add((rows, query))
        return len(self.scanned) <= MAX_SCANNED


@lru_cache(maxsize=4096)
def compiled(query: str, syntax: str, kind: str) -> Any:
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
        node, path = self._node, compiled(query, syntax, self._tree.kind)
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
