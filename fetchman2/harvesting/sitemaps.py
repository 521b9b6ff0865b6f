"""Reads a sitemap, an index or a feed, a piece at a time, however badly it was written.

It scans for tags and uses no XML parser. A strict one loses the file at the first stray &, and
libxml2, when told to recover, goes on to drop records and characters of URLs without a word.
No DTD is read, so there is no entity to expand.
"""

import codecs
import html
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from frostwork import encoding as encodings

from fetchman2.errors import Refused, Retry
from fetchman2.web.urls import MAX_URL_LENGTH

PIECE = 64 * 1024
MAX_TOKEN = 4 * 1024 * 1024  # Characters in one line, tag or CDATA section.
_GZIP = b"\x1f\x8b"
_RECORDS_OF_ROOT = {
    "urlset": ("url", "sitemap"),
    "sitemapindex": ("url", "sitemap"),
    "rss": ("item",),
    "rdf": ("item",),
    "feed": ("entry",),
}
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.S)
_ROOT = re.compile(rf"<(?:[\w.-]{{1,50}}:)?({'|'.join(_RECORDS_OF_ROOT)})[\s/>]", re.I)
_HTML = re.compile(r"<(?:!doctype\s+html|html|body)[\s>]", re.I)
_URL_LINE = re.compile(r"^[ \t]*https?://", re.I | re.M)
_TOKEN = re.compile(
    r"([^<]+)|<!--.*?-->|<!\[CDATA\[(.*?)\]\]>|<(/?)([\w.:-]++)([^<>]*+)>|(<!--|<!\[CDATA\[)", re.S
)
_ATTRIBUTE = re.compile(r"""\s(\w++)\s*+=\s*+(["'])([^"]*?)\2""")
# XML's own references. Any other & is taken as it stands, as in ?page=1&copy=2.
_REFERENCE = re.compile(r"&(?:amp|lt|gt|quot|apos|#[0-9]{1,8}|#x[0-9a-fA-F]{1,8});")
_ADDRESSES = frozenset({"loc", "link", "guid", "url", "sitemap"})
_DATES = frozenset({"lastmod", "updated", "pubdate", "published", "date"})
_CONTROL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufeff\ufffe\uffff]")
_SITEMAP_NAME = re.compile(r"sitemap[^/?]{0,200}\.xml(?:\.gz)?(?:\?|$)", re.I)


class Entry(NamedTuple):
    url: str
    lastmod: str | None = None  # As written.
    published: str | None = None  # A feed's date, which an edit does not change.
    is_sitemap: bool = False


def require_sitemap(content: bytes, max_size: int) -> None:
    """Refuse what is no sitemap, or too big a one, before any of it is acted on."""
    size = 0
    for piece in _inflated(content):
        if (size := size + len(piece)) > max_size:
            raise Refused("max_size", f"It unpacks to more than max_size ({max_size:,} bytes)")
    head = _head(_decoded(content))
    if not _root_of(head) and (_HTML.search(head) or not _URL_LINE.search(head)):
        what = "an HTML page" if _HTML.search(head) else repr(head[:40]) if head else "nothing"
        raise Refused("no_sitemap", f"It holds no sitemap, feed or list of URLs, but {what}")


def read_sitemap(content: bytes) -> Iterator[Entry]:
    """Every entry, with its URL as written. Raises Retry after the last, if the rest is cut off."""
    texts = _decoded(content)
    head = _head(texts)
    if root := _root_of(head):
        return _read_xml(chain([root.string[root.start() :]], texts), root[1].lower())
    return _read_lines(chain([head], texts, ["\n"]))


def _inflated(content: bytes) -> Iterator[bytes]:
    """The bytes decide whether it is gzip: names and headers often lie."""
    if not content.startswith(_GZIP):
        yield from (content[at : at + PIECE] for at in range(0, len(content), PIECE))
        return
    at = 0
    while content.startswith(_GZIP, at):  # Anything else after a member is ignored.
        member, pending = zlib.decompressobj(wbits=31), b""
        while not member.eof:
            if not pending:
                pending = content[at : at + 4096]
                at += len(pending)
            try:
                piece = member.decompress(pending, PIECE)
            except zlib.error as error:
                raise Retry(f"its gzip data is damaged: {error}") from None
            if not (piece or pending):
                raise Retry("its gzip data is cut short")
            pending = member.unconsumed_tail
            yield piece
        at -= len(member.unused_data)


def _decoded(content: bytes) -> Iterator[str]:
    pieces, head = _inflated(content), bytearray()
    for piece in pieces:
        head += piece
        if len(head) >= PIECE:
            break
    codec = encodings.codec_name(encodings.detect_encoding(bytes(head).lstrip(), None))
    texts = codecs.iterdecode(chain([bytes(head)], pieces), codec or "utf-8", "replace")
    return (_CONTROL.sub("", text).replace("\r", "\n") for text in texts)


def _head(texts: Iterator[str]) -> str:
    return next(texts, "").lstrip()


def _root_of(head: str) -> re.Match[str] | None:
    # A comment that is still open at the end of the head stays, for the parser to finish.
    text = _COMMENT.sub(lambda comment: "" if comment[0].endswith("-->") else comment[0], head)
    root = _ROOT.search(text)
    return None if root is None or _HTML.search(text, 0, root.start()) else root


def _whole(texts: Iterator[str], ending: str) -> Iterator[str]:
    """The same text, cut only after `ending`. An unended rest is dropped."""
    rest = ""
    for text in texts:
        whole, found, rest = (_bounded(rest) + text).rpartition(ending)
        yield whole + found


def _bounded(token: str) -> str:
    if len(token) > MAX_TOKEN:
        raise Retry(f"it holds a line, tag or comment of over {MAX_TOKEN:,} characters")
    return token


def _read_lines(texts: Iterator[str]) -> Iterator[Entry]:
    for text in _whole(texts, "\n"):
        for line in map(str.strip, text.split("\n")):
            if line and not line.startswith("#"):
                yield Entry(line, is_sitemap=bool(_SITEMAP_NAME.search(line)))


def _tags(texts: Iterator[str]) -> Iterator[tuple[str, bool, str, str, str]]:
    """For each tag: the text before it, whether it ends an element, prefix, name, attributes."""
    unclosed = before = ""
    for whole in _whole(texts, ">"):
        text, unclosed = _bounded(unclosed) + whole, ""
        for token in _TOKEN.finditer(text):
            plain, cdata, slash, tag, attributes, opener = token.groups()
            if tag:
                prefix, _, name = tag.lower().rpartition(":")
                yield before.strip(), bool(slash), prefix, name, attributes
                before = ""
            elif opener:
                unclosed = text[token.start() :]
                break
            elif (
                len(before := before.lstrip()) <= MAX_URL_LENGTH
            ):  # Longer text is no URL and no date.
                before += cdata or _unescaped(plain or "")


def _unescaped(text: str) -> str:
    return _REFERENCE.sub(lambda found: html.unescape(found[0]), text) if "&" in text else text


def _read_xml(texts: Iterator[str], root: str) -> Iterator[Entry]:
    record_names = _RECORDS_OF_ROOT[root]
    record, own_prefix, is_quoted, closed = "", "", False, False
    fields: dict[str, str] = {}
    for before, is_end, prefix, name, attributes in _tags(texts):
        # An extension's <image:loc> is not the page's, but a date counts whatever its prefix.
        is_own = not prefix or prefix == own_prefix
        is_field = name in _DATES or (is_own and name in _ADDRESSES)
        if record and is_end and before and is_field and not is_quoted:
            fields.setdefault(name, before)
        if name == root or (name in record_names and (is_own or not record)):
            # A record also ends where the next begins, since its end tag may be missing.
            if entry := _entry(record, fields):
                yield entry
            fields, own_prefix, is_quoted = {}, prefix, False
            record = "" if is_end or name == root else name
            closed = (is_end or attributes.endswith("/")) if name == root else closed
        elif name == "source" and root == "feed":  # It describes the feed that an entry came from.
            is_quoted = not (is_end or attributes.endswith("/"))
        elif name == "link" and record == "entry" and is_own and not is_quoted:
            link = {key: _unescaped(value) for key, _, value in _ATTRIBUTE.findall(attributes)}
            is_page = link.get("rel", "alternate") == "alternate" and "href" in link
            if is_page and "html" in link.get("type", "html"):
                fields.setdefault("link", link["href"].strip())
    if not closed:
        raise Retry(f"it ends before </{root}>")


def _entry(record: str, fields: dict[str, str]) -> Entry | None:
    field = fields.get
    # Some sitemaps put the URL straight into the record, with no <loc>.
    url = field("loc") or field("link") or field(record, "")
    if not url and not _URL_LINE.match(url := field("guid", "")):
        return None
    lastmod = field("lastmod") or field("updated")
    published = field("pubdate") or field("published") or field("date")
    return Entry(url, lastmod, published, record == "sitemap" or bool(_SITEMAP_NAME.search(url)))
