"""The page as a tree, for selectors that a scan cannot answer."""

from contextlib import suppress
from typing import Any

from lxml import etree
from parsel import Selector

from fetchman2.errors import Refused

MAX_NESTING = 2048  # libxml2's own limit.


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
    options = {"recover": True, "encoding": "utf-8", "huge_tree": True}
    if xml:
        parser = etree.XMLParser(resolve_entities=False, **options)
    else:
        from lxml.html import HtmlElementClassLookup

        parser = _HtmlParser(**options)
        parser.set_element_class_lookup(HtmlElementClassLookup())
    # libxml2 takes a NUL for the end of the page.
    source = text.strip(" \t\r\n\f").replace("\0", "").encode()
    root: Any = etree.fromstring(source or b"<html/>", parser, base_url=url)
    if any("Excessive depth" in error.message for error in parser.error_log):
        raise Refused("max_nesting", f"Elements are nested more than {MAX_NESTING} deep")
    if root is None:
        root = etree.fromstring(b"<html/>", parser, base_url=url)
    # What follows an early </html> gets a root of its own, where no CSS selector would look.
    root.extend(list(root.itersiblings("html")))
    if not xml:
        _empty_void_elements(root)
    return PageSelector(root=root, type="xml" if xml else "html")


def _empty_void_elements(root: Any) -> None:
    """libxml2 does not know that these have no end tag, and puts what follows inside them."""
    filled = [e for e in root.iter("wbr", "source", "track", "embed") if e.text or len(e)]
    for element in filled:
        with suppress(ValueError):  # An attribute that lxml can read but not write.
            element.addprevious(element.makeelement(element.tag, dict(element.attrib)))
            element.tag = "to-unwrap"
    if filled:
        etree.strip_tags(root, "to-unwrap")
