"""The page as a tree, for selectors that a scan cannot answer."""

import re
from typing import Any

from lxml import etree
from parsel import Selector

from fetchman2.errors import Refused

MAX_NESTING = 2048  # libxml2's own limit.
_OPTIONS = {"recover": True, "encoding": "utf-8", "huge_tree": True}
_VOID_TAG = re.compile(rb"<((?i:wbr|source|track|embed))(?=[\t\n\f\r />])")


class _HtmlParser(etree.HTMLParser):  # type: ignore[misc]
    """Every element of a tree leads to its parser, so this can record edits to any of them."""

    edited = False


class PageSelector(Selector):
    __slots__ = ()

    def drop(self) -> None:
        parser = self.root.getroottree().parser if etree.iselement(self.root) else None
        super().drop()
        if isinstance(parser, _HtmlParser):
            parser.edited = True

    @property
    def edited(self) -> bool:
        """Whether elements were dropped, after which the page's source is out of date."""
        return getattr(self.root.getroottree().parser, "edited", False)


def build_tree(text: str, url: str, *, xml: bool) -> PageSelector:
    # libxml2 takes a NUL for the end of the page.
    source = text.strip(" \t\r\n\f").replace("\0", "").encode()
    if xml:
        parser = etree.XMLParser(resolve_entities=False, **_OPTIONS)
        return PageSelector(root=_parse(source, parser, url), type="xml")
    return PageSelector(root=_parse_html(source, url), type="html")


def _parse(source: bytes, parser: Any, url: str) -> Any:
    root: Any = etree.fromstring(source or b"<html/>", parser, base_url=url)
    if any("Excessive depth" in error.message for error in parser.error_log):
        raise Refused("max_nesting", f"Elements are nested more than {MAX_NESTING} deep")
    if root is None:
        root = etree.fromstring(b"<html/>", parser, base_url=url)
    # What follows an early </html> gets a root of its own, where no CSS selector would look.
    root.extend(list(root.itersiblings("html")))
    return root


def _parse_html(source: bytes, url: str) -> Any:
    """libxml2 does not know that HTML5's void elements have no end, so they pass as <area>."""
    from lxml.html import HtmlElementClassLookup

    parser = _HtmlParser(**_OPTIONS)
    parser.set_element_class_lookup(HtmlElementClassLookup())
    tags = {f"void-at-{tag.start()}": tag for tag in _VOID_TAG.finditer(source)}
    for _ in range(2):
        root = _parse(_disguised(source, tags), parser, url)
        found = set()
        for element in root.iter("area") if tags else ():
            if (mark := next(iter(element.attrib), None)) in tags:
                del element.attrib[mark]
                element.tag = tags[mark][1].decode().lower()
                found.add(mark)
        if len(found) == len(tags):
            break
        # The others were text, as in a script, and must stay as they are.
        tags = {mark: tag for mark, tag in tags.items() if mark in found}
    return root


def _disguised(source: bytes, tags: dict[str, re.Match[bytes]]) -> bytes:
    parts: list[bytes] = []
    end = 0
    for mark, tag in tags.items():
        parts += source[end : tag.start()], b"<area ", mark.encode()
        end = tag.end()
    return b"".join([*parts, source[end:]])
