"""The page as parsel's tree, for selectors that a scan cannot answer."""

import re
from typing import Any

from lxml import etree, html

from fetchman2.errors import Refused
from fetchman2.web.xml import repaired

MAX_NESTING = 2048  # libxml2's own limit.
_OPTIONS = {"recover": True, "encoding": "utf-8", "huge_tree": True}
_VOID_TAG = re.compile(
    rb"<(?=[wWsStTeEkKbB][bBoOrRmMeEgG])"  # Halves the time spent on other tags.
    rb"((?i:wbr|source|track|embed|keygen|bgsound))(?=[\t\n\f\r />])"
)

# lxml.html's classes. Its own look-up is written in Python, and runs for every element touched.
_CLASSES = etree.ElementNamespaceClassLookup(
    etree.ElementDefaultClassLookup(
        html.HtmlElement, html.HtmlComment, html.HtmlProcessingInstruction, html.HtmlEntity
    )
)
_CLASSES.get_namespace(None).update(
    {
        "form": html.FormElement,
        "input": html.InputElement,
        "label": html.LabelElement,
        "select": html.SelectElement,
        "textarea": html.TextareaElement,
    }
)


def html_parser() -> Any:
    parser = etree.HTMLParser(**_OPTIONS)
    parser.set_element_class_lookup(_CLASSES)
    return parser


def parse_xml(utf8: bytes, url: str = "") -> Any:
    parser = etree.XMLParser(resolve_entities=False, **_OPTIONS)
    root = _parse(_trimmed(utf8), parser, url)
    # After one error, libxml2 drops every later &amp; without a word.
    if any(
        error.level == etree.ErrorLevels.FATAL or "UNDECLARED_ENTITY" in error.type_name
        for error in parser.error_log
    ):
        return _parse(repaired(utf8.decode()).encode(), parser, url)
    return root


def parse_html(utf8: bytes, url: str = "") -> Any:
    return _parse_html(_trimmed(utf8), html_parser(), url)


def parse_element(source: str, parser: Any) -> Any:
    """One element of a page, from its own part of the source."""
    return _parse_html(b"<body>" + source.encode(), parser, "")[0][0]


def _parse_html(source: bytes, parser: Any, url: str) -> Any:
    """libxml2 does not know that HTML5's void elements have no end, so they pass as <area>."""
    tags = {f"void-at-{tag.start()}": tag for tag in _VOID_TAG.finditer(source)}
    for _ in range(2):
        root = _parse(_disguised(source, tags), parser, url)
        # What follows an early </html> gets a root of its own, where no CSS selector would look.
        root.extend(list(root.itersiblings("html")))
        found = {}
        for element in root.iter("area") if tags else ():
            if (mark := next(iter(element.attrib), None)) in tags:
                del element.attrib[mark]
                element.tag = tags[mark][1].decode().lower()
                found[mark] = tags[mark]
        if len(found) == len(tags):
            break
        tags = found  # The others were text, as in a script, and must stay as they are.
    return root


def _trimmed(utf8: bytes) -> bytes:
    # libxml2 takes a NUL for the end of the page.
    return utf8.strip(b" \t\r\n\f").replace(b"\0", b"")


def _parse(source: bytes, parser: Any, url: str) -> Any:
    root: Any = etree.fromstring(source or b"<html/>", parser, base_url=url)
    if any("Excessive depth" in error.message for error in parser.error_log):
        raise Refused("max_nesting", f"Elements are nested more than {MAX_NESTING} deep")
    return etree.fromstring(b"<html/>", parser.copy(), base_url=url) if root is None else root


def _disguised(source: bytes, tags: dict[str, re.Match[bytes]]) -> bytes:
    parts: list[bytes] = []
    end = 0
    for mark, tag in tags.items():
        parts += source[end : tag.start()], b"<area ", mark.encode()
        end = tag.end()
    return b"".join([*parts, source[end:]])
