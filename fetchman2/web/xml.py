"""Reads XML however badly it was written, for selectors and sitemaps alike.

A strict parser loses the file at the first stray &. libxml2, when told to recover, goes on to
drop records and characters of URLs without a word. So this scans for tags, and takes whatever is
no tag for text. No DTD is read, so there is no entity to expand.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.entities import html5 as HTML_ENTITIES
from itertools import chain

from fetchman2.errors import Retry

MAX_TOKEN = 4 * 1024 * 1024  # Characters in one line, text or comment of a file read in pieces.
DECLARATION = "?xml"
_LOOKAHEAD = 8192  # A piece's last characters wait for the next, since a tag may be cut there.

# The characters that XML does not allow.
ILLEGAL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LETTER = (
    r"A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u02ff\u0370-\u037d\u037f-\u1fff\u3001-\ud7ff\uf900-\ufdcf"
)
_NAME = rf"[{_LETTER}][{_LETTER}0-9.:\xb7\u0300-\u036f-]*+"
# A value may hold >, and a short one <. In a long one, a < means that a quote is missing.
_VALUE = r""""[^"<]*+"|'[^'<]*+'|"[^"]{0,1000}+"|'[^']{0,1000}+'|[^\s<>"']*+"""
_TOKEN = re.compile(
    rf"""([^<]++)
    | <(/?)({_NAME})(
        (?:\s++{_NAME}(?:\s*+=\s*+(?:{_VALUE}))?){{0,64}}+\s*+/?
        | [\s/][^<>]*+
      )>
    | <!\[CDATA\[(.*?)(?:\]\]>|\Z)
    | <!--.*?(?:-->|\Z)
    | <(\?xml)\s[^<>]*+>
    | <(?:\?|![A-Za-z])[^<>]*+>?  # An instruction, or one part of a DTD.
    | (<)""",
    re.S | re.X,
)
_ATTRIBUTE = re.compile(
    rf"""(?<![^\s"'])({_NAME})(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|["']?([^\s"']*+)))?"""
)
# Only with its semicolon is it a reference. Any other & stands for itself, as in ?a=1&copy=2.
_REFERENCE = re.compile(r"&(?:(\w{2,32};)|#0*([0-9]{1,7});|#[xX]0*([0-9a-fA-F]{1,6});)")
_SPACE_IN_VALUES = str.maketrans("\t\n\r", "   ")
_ESCAPES = str.maketrans({character: f"&#{ord(character)};" for character in '&<>"\t\n\r'})
_TAGS_OF_WARNINGS = ("br", "b")  # PHP writes its warnings, in HTML, before the declaration.
_START = re.compile(
    r"""\s*+(?=<)(?:(?:</?br?\s?/?>[^<]*+)*+(?P<declared><\?xml\s++version[^<>]*+>))?
    (?:\s++|<!--.*?-->|<\?[^<>]*+>|<!(?!--|doctype\s++html)[^<>]*+>?|\]>)*+<(?P<root>[\w.:-]++)""",
    re.S | re.X | re.I,
)
_ROOTS = frozenset({"rss", "feed", "rdf", "urlset", "sitemapindex"})
_HTML_STARTS = frozenset(
    "html head body title meta link script style div span p a br center table form h1 ul".split()  # noqa: SIM905
)

# The text before a tag, whether the tag ends an element, its name, and the rest of it.
Tag = tuple[str, bool, str, str]


def tags(pieces: Iterable[str], limit: int = MAX_TOKEN) -> Iterator[Tag]:
    """Each tag of a text that comes in pieces. One with no name comes last, with any text left."""
    rest = before = ""
    for piece in chain(pieces, [None]):
        if piece is None:
            text, safe = rest, len(rest)
        else:
            bounded(before, limit)
            text = bounded(rest, limit) + ILLEGAL.sub("", piece)
            safe = min(len(text) - _LOOKAHEAD, text.rfind("<"))
        rest, parts = "", [before]
        for token in _last_tokens(text) if piece is None else _TOKEN.finditer(text):
            if token.end() > safe:
                rest = text[token.start() :]
                break
            plain, slash, name, attributes, cdata, declaration, stray = token.groups()
            if name or declaration:
                yield "".join(parts), bool(slash), name or declaration, attributes or ""
                parts.clear()
            elif written := plain or cdata or stray:
                if "\r" in written:
                    written = written.replace("\r\n", "\n").replace("\r", "\n")
                parts.append(_unescaped(written) if plain and "&" in plain else written)
        before = "".join(parts)
    yield before, False, "", ""


def _last_tokens(text: str) -> Iterator[re.Match[str]]:
    """A comment or CDATA section that is never closed would swallow every later record."""
    last_ends = {"<!--": text.rfind("-->"), "<![CDATA[": text.rfind("]]>")}
    at = 0
    while at < len(text):
        end = len(text)
        if text.startswith("<!", at):
            for opener, last_end in last_ends.items():
                if text.startswith(opener, at) and last_end < at + len(opener):
                    end = at + len(opener)  # So it is empty, and what follows is read as usual.
        token = _TOKEN.match(text, at, end)
        assert token is not None
        yield token
        at = token.end()


def bounded(token: str, limit: int = MAX_TOKEN) -> str:
    if len(token) > limit:
        raise Retry(f"it holds a line, text or comment of over {limit:,} characters")
    return token


def attributes_of(written: str) -> dict[str, str]:
    """From the rest of a tag. Quotes may be missing, and the first of two twins counts."""
    found: dict[str, str] = {}
    spaced = written.removesuffix("/").replace("\r\n", " ").translate(_SPACE_IN_VALUES)
    for name, *value in _ATTRIBUTE.findall(spaced):
        found.setdefault(name, _unescaped("".join(value)))
    return found


def _unescaped(text: str) -> str:
    plain = _REFERENCE.sub(_character, text)
    if "&#" not in text:
        return plain
    # Some programs write an emoji as the two halves that it has in UTF-16.
    return ILLEGAL.sub("", plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _character(reference: re.Match[str]) -> str:
    name, decimal, hexadecimal = reference.groups()
    if name:
        return HTML_ENTITIES.get(name, reference[0])
    number = int(decimal) if decimal else int(hexadecimal, 16)
    return chr(number) if number <= 0x10FFFF else "\ufffd"


@dataclass(slots=True)
class _Open:
    name: str
    first_twin: int = 0  # Where its first child of the same name begins, in the output.


class _Writer:
    """Takes tags in any order, and nests them under the first."""

    def __init__(self) -> None:
        self.root = ""
        self._parts: list[str] = []
        self._open: list[_Open] = []  # Without the root, which stays open for what follows it.
        self._names: Counter[str] = Counter()
        self._is_in_root = False

    def text(self, text: str) -> None:
        if self._open or self._is_in_root:
            self._parts.append(text.translate(_ESCAPES))

    def start(self, name: str, attributes: str) -> None:
        if not self.root:
            self.root, self._is_in_root = name, True
        else:
            if self._open and (parent := self._open[-1]).name == name:
                parent.first_twin = parent.first_twin or len(self._parts)
            self._open.append(_Open(name))
            self._names[name.lower()] += 1
        pairs = attributes_of(attributes).items() if attributes else ()
        written = "".join(f' {key}="{value.translate(_ESCAPES)}"' for key, value in pairs)
        self._parts.append(f"<{name}{written}>")

    def end(self, name: str) -> None:
        """An end tag that nothing has opened is dropped."""
        if self._names[name := name.lower()]:
            while self._open[-1].name.lower() != name:
                self._close(has_end_tag=False)
            self._close(has_end_tag=True)
        elif name == self.root.lower():
            self._end_root()

    def finish(self) -> str:
        self._end_root()
        return "".join([*self._parts, f"</{self.root}>"]) if self.root else ""

    def _end_root(self) -> None:
        while self._open:
            self._close(has_end_tag=False)
        self._is_in_root = False

    def _close(self, *, has_end_tag: bool) -> None:
        element, parts = self._open.pop(), self._parts
        self._names[element.name.lower()] -= 1
        if has_end_tag or not element.first_twin:
            parts.append(f"</{element.name}>")
        else:  # A record with no end tag ends where the next begins.
            parts[element.first_twin] = f"</{element.name}>{parts[element.first_twin]}"


def repaired(text: str) -> str:
    """A well-formed document with the same elements and text, or "" if there is no element."""
    writer = _Writer()
    for before, is_end, name, attributes in tags([text], limit=len(text)):
        if before:
            writer.text(before)
        if name == DECLARATION:
            if writer.root in _TAGS_OF_WARNINGS:
                writer = _Writer()
        elif name:
            if not is_end:
                writer.start(name, attributes)
            if is_end or attributes.endswith("/"):
                writer.end(name)
    return writer.finish()


def looks_like_xml(head: str) -> bool:
    """Whether a body's beginning is that of a feed, a sitemap or other XML that is not XHTML."""
    if (start := _START.match(head)) is None:
        return False
    root = start["root"].rpartition(":")[2].lower()
    return root in _ROOTS or (start["declared"] is not None and root not in _HTML_STARTS)
