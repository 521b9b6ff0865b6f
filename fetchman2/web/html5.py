"""The tree that a browser builds, by the HTML standard's rules."""

import re
from typing import Any

import turbohtml
from lxml import etree

from fetchman2.web.tree import html_parser
from fetchman2.web.xml import ILLEGAL

_NOT_FOR_NAMES = re.compile(r"""[\0- &<>/"'{\ufffe\uffff]""")


def read(text: str, *, scripting: bool = False) -> turbohtml.Document:
    # A shadow root stays a <template>, so that selectors reach into it.
    return turbohtml.parse(text, scripting=scripting, allow_declarative_shadow_roots=False)


def parse_html5(utf8: bytes, url: str = "") -> Any:
    return to_lxml(read(utf8.decode(), scripting=True), url)


def to_lxml(
    document: turbohtml.Document, url: str, origins: dict[Any, turbohtml.Element] | None = None
) -> Any:
    """The same tree for CSS and XPath. `origins` is filled with the source of each element."""
    root = html_parser().makeelement("html")
    root.getroottree().docinfo.URL = url or None
    assert document.root is not None
    waiting = [(document.root, root)]
    while waiting:
        source, element = waiting.pop()
        if origins is not None:
            origins[element] = source
        for name in source.attrs:
            # Names are in lower case, SVG's too, as in parsel's tree.
            key, value = name.lower().replace("{", "_"), source.attr(name) or ""
            try:
                element.set(key, value)
            except ValueError:
                element.set(_NOT_FOR_NAMES.sub("_", key), _storable(value))
        last: Any = None
        text = ""
        for node in (*_children(source), None):
            if isinstance(node, turbohtml.Text):
                text += node.data
                continue
            if text:
                if last is None:
                    element.text = _storable(text)
                else:
                    last.tail = _storable(text)
                text = ""
            if isinstance(node, turbohtml.Element):
                last = etree.SubElement(element, _NOT_FOR_NAMES.sub("_", node.tag.lower()))
                waiting.append((node, last))
            elif node is not None:
                element.append(last := etree.Comment(""))
                last.text = _storable(node.data)
    return root


def _children(element: turbohtml.Element) -> Any:
    """Selectors also see the markup inside <noscript> and <template>, as they do in parsel."""
    children = element.children
    if (
        element.tag == "template"
        and children
        and isinstance(children[0], turbohtml.DocumentFragment)
    ):
        return children[0].children
    if element.tag == "noscript" and len(children) == 1 and isinstance(children[0], turbohtml.Text):
        return turbohtml.parse_fragment(element.text).children
    return children


def _storable(text: str) -> str:
    """lxml cannot hold a control character."""
    return ILLEGAL.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)
