"""The page as a tree, for selectors that a scan cannot answer."""

from typing import Any

from lxml import etree
from parsel import Selector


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
    if xml:
        return PageSelector(text=text or "<empty/>", type="xml", base_url=url)
    from lxml.html import HtmlElementClassLookup

    parser: Any = _HtmlParser(recover=True, encoding="utf-8", huge_tree=True)
    parser.set_element_class_lookup(HtmlElementClassLookup())
    # libxml2 takes a NUL for the end of the page.
    source = text.replace("\0", "").strip().encode()
    root = etree.fromstring(source or b"<html/>", parser, base_url=url)
    if root is None:
        root = etree.fromstring(b"<html/>", parser, base_url=url)
    return PageSelector(root=root, type="html")
