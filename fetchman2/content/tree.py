"""Parses HTML, and says which elements a reader sees and which of them start a line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias
from urllib.parse import urljoin

from lxml import etree

from fetchman2.errors import UsageError

Element: TypeAlias = Any

_UNREAD = (
    "script style template title meta link base svg select datalist textarea iframe noembed "
    "noframes canvas math rt rp"
)
UNREAD = frozenset(_UNREAD.split())
# Any other element is a block, unknown ones too: custom elements are mostly containers.
_INLINE = (
    "a abbr acronym b bdi bdo big br cite code data del dfn em embed font i img input ins kbd "
    "mark nobr o:p picture q rb ruby s samp small source span strike strong sub sup time track "
    "tt u var wbr mjx-container mjx-assistive-mml"
)
INLINE = frozenset(_INLINE.split())
HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
LONGEST_REPEATED_URL = 2000  # One that is written out many times must not swell the output.

_CONTROLS = bytes([*range(9), 11, 12, *range(14, 32)])
_START_TAG = re.compile(
    rb"<(script|style)\b.*?(?:</\1|\Z)|<!--.*?(?:-->|\Z)|<[a-z]", re.DOTALL | re.IGNORECASE
)
_TAGS_A_PIECE = 500


def parse(html: str) -> Element:
    """The root of a tree with all of the page's text, however broken the page is."""
    if not isinstance(html, str):
        raise UsageError(f"Expected HTML as str, such as response.text, not {type(html).__name__}.")
    source = html.encode(errors="replace").replace(b"\0", b"")
    parser = etree.HTMLParser(
        encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True, collect_ids=False
    )
    roots = _roots(source, parser)
    if parser.error_log.filter_from_fatals():
        # libxml2 gives up 2,048 levels down. No piece holds enough tags to get there.
        roots = [root for piece in _pieces(source) for root in _roots(piece, parser)]
    if not roots:
        return etree.Element("html")
    for later in roots[1:]:
        later.tag = "div"
        roots[0].append(later)
    return roots[0]


def _roots(source: bytes, parser: Any) -> list[Element]:
    """Whatever follows </html> gets a root of its own."""
    root = etree.fromstring(source, parser) if source else None
    return [] if root is None else [root, *root.itersiblings()]


def _pieces(source: bytes) -> Iterator[bytes]:
    start = 0
    for tag in islice(_START_TAG.finditer(source), _TAGS_A_PIECE, None, _TAGS_A_PIECE):
        yield source[start : tag.start()]
        start = tag.start()
    yield source[start:]


def remove(elements: Sequence[Element], root: Element) -> None:
    """Take these out of the tree, without joining the lines on either side of a block."""
    for element in reversed(elements):
        tag, following = element.tag, element.getnext()
        element.clear(keep_tail=True)
        runs_on = (element.tail or "").strip() or (
            following is not None and following.tag in INLINE
        )
        # No parsed tag has a capital.
        element.tag = "div" if runs_on and tag not in INLINE and tag not in UNREAD else "Gone"
    etree.strip_tags(root, "Gone")


def without_controls(text: str) -> str:
    return text.encode().translate(None, _CONTROLS).decode()  # Faster than a regex.


def resolve(base: str | None, link: str) -> str:
    try:
        return urljoin(base, link) if base else link
    except ValueError:
        return link


def base_url(root: Element, url: str | None) -> str | None:
    """What the page's links are relative to. None leaves them as they are written."""
    base = root.find(".//base[@href]") if url else None
    if base is None or len(base.get("href")) > LONGEST_REPEATED_URL:
        return url
    return resolve(url, base.get("href").strip())
