"""Reading and rewriting HTML: its text, and every place in it that holds a link."""

import re
from collections.abc import Callable
from html import escape
from typing import Any

from lxml import etree

from fetchman2.web import urls
from fetchman2.web.tree import parse_html

Element = Any
Replace = Callable[[Element, str], str | None]

_ATTRIBUTES = {
    "a": ("href",), "area": ("href",), "link": ("href",), "img": ("src", "srcset"),
    "source": ("src", "srcset"), "video": ("src", "poster"), "audio": ("src",), "track": ("src",),
    "iframe": ("src",), "frame": ("src",), "embed": ("src",), "script": ("src",),
    "input": ("src",), "object": ("data",),
}  # fmt: skip
_CANDIDATE = re.compile(r"[\s,]*([^\s,]\S*?)(?:,+(?=\s|$)|(\s[^,]*)|$)")
_CSS_URL = re.compile(r"""url\(\s*(["']?)([^"'()]+)\1\s*\)""")
# lxml reads these, but refuses to write a text or a link that holds one.
_CONTROL = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROL_REFERENCE = re.compile(
    r"&#(?:0*(?:[1-8]|1[124-9]|2\d|3[01]|6553[45])(?!\d)"
    r"|(?i:x0*(?:[1-8bcef]|1[\da-f]|fff[ef])(?![\da-f])));?"
)
_STYLED = etree.XPath(".//*[contains(@style, 'url(')]")
_BREAKS = {
    "address", "article", "blockquote", "br", "dd", "div", "dl", "dt", "figcaption", "h1", "h2",
    "h3", "h4", "h5", "h6", "hr", "li", "p", "pre", "section", "table", "td", "th", "tr",
}  # fmt: skip


def parse(html: str, *, whole: bool = False) -> Element:
    """A page's root, or an element around a fragment."""
    html = _CONTROL_REFERENCE.sub(" ", _CONTROL.sub(" ", html))
    root = parse_html((html if whole else f"<html><body>{html}").encode())
    return root if whole else only_body(root)


def outer_html(element: Element) -> str:
    html: str = etree.tostring(element, encoding="unicode", method="html", with_tail=False)
    return html


def inner_html(element: Element) -> str:
    children = (etree.tostring(child, encoding="unicode", method="html") for child in element)
    return escape(element.text or "", quote=False) + "".join(children)


def text_of(element: Element) -> str:
    """What a reader sees, on one line."""
    parts = []
    for event, node in etree.iterwalk(element, ("start", "end", "comment", "pi")):
        if node.tag in _BREAKS:
            parts.append(" ")
        if event == "start":
            parts.append("" if node.tag in ("script", "style") else node.text or "")
        elif node is not element:
            parts.append(node.tail or "")
    return " ".join("".join(parts).split())


def only_body(root: Element) -> Element:
    """Cut a page down to a fragment. A page that ends early has several bodies."""
    etree.strip_elements(root, "head", with_tail=False)
    etree.strip_tags(root, "html", "body")
    return root


def leave_anchors(element: Element) -> None:
    """Before an element is taken out: links to the ids in it shall still lead to its place."""
    for name in element.xpath("descendant-or-self::*/@id | descendant-or-self::a/@name"):
        element.addprevious(element.makeelement("span", id=name))


def base_of(root: Element, url: str) -> str:
    declared = root.find(".//base[@href]")
    base = url if declared is None else urls.join(url, declared.get("href"))
    return url if type(base) is urls.DeadLink else base


def is_hyperlink(element: Element) -> bool:
    """Whether its link is followed, rather than shown in the page."""
    return element.tag in ("a", "area")


def rewrite_links(root: Element, replace: Replace) -> None:
    """`replace(element, href)` gives the new link, or None to take the link out."""
    for element in root.iter(*_ATTRIBUTES):
        for attribute in _ATTRIBUTES[element.tag]:
            if not (old := element.get(attribute)):
                continue
            if attribute == "srcset":
                pairs = ((replace(element, url), size) for url, size in _CANDIDATE.findall(old))
                new = ", ".join(url + size for url, size in pairs if url) or None
            else:
                new = replace(element, old)
            if new is None:
                del element.attrib[attribute]
                if element.tag == "a" and "name" not in element.attrib:
                    element.tag = "span"  # Themes make any <a> look like a link.
            elif new != old:
                element.set(attribute, new)
    for element in _STYLED(root):
        element.set("style", _rewrite_css(element, replace))


def _rewrite_css(element: Element, replace: Replace) -> str:
    def rewrite(match: re.Match[str]) -> str:
        new = replace(element, match[2])
        return match[0] if new == match[2] else f"url('{new}')" if new else "none"

    return _CSS_URL.sub(rewrite, element.get("style"))


def links_in(root: Element) -> list[tuple[Element, str]]:
    found = []

    def note(element: Element, href: str) -> str:
        found.append((element, href))
        return href

    rewrite_links(root, note)
    return found
