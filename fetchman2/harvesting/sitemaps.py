"""Reads a sitemap, an index or a feed, a piece at a time, however badly it was written."""

import codecs
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from frostwork import encoding as encodings

from fetchman2.errors import Refused, Retry
from fetchman2.web import urls, xml

PIECE = 64 * 1024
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
_ADDRESSES = frozenset({"loc", "link", "guid", "url", "sitemap"})
_BASED = ("loc", "link")
_DATES = frozenset({"lastmod", "updated", "pubdate", "published", "date"})
_SITEMAP_NAME = re.compile(r"sitemap[^/?]{0,200}\.xml(?:\.gz)?(?:\?|$)", re.I)


class Entry(NamedTuple):
    """One URL in a sitemap or a feed."""

    url: str
    lastmod: str | None = None  # As written.
    published: str | None = None  # A feed's date, which an edit does not change.
    is_sitemap: bool = False
    is_translated: bool = False  # It is one of a set of `hreflang` alternates.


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


def read_sitemap(content: bytes, url: str = "") -> Iterator[Entry]:
    """Every entry, with its URL as written, unless an `xml:base` applies to it.

    `url` is the file's own. Raises Retry after the last entry, if the rest is cut off.
    """
    texts = _decoded(content)
    head = _head(texts)
    if root := _root_of(head):
        return _read_xml(chain([root.string[root.start() :]], texts), root[1].lower(), url)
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
    return (xml.ILLEGAL.sub("", text).replace("\ufeff", "").replace("\r", "\n") for text in texts)


def _head(texts: Iterator[str]) -> str:
    return next(texts, "").lstrip()


def _root_of(head: str) -> re.Match[str] | None:
    # A comment that is still open at the end of the head stays, for the parser to finish.
    text = _COMMENT.sub(lambda comment: "" if comment[0].endswith("-->") else comment[0], head)
    root = _ROOT.search(text)
    return None if root is None or _HTML.search(text, 0, root.start()) else root


def _read_lines(texts: Iterator[str]) -> Iterator[Entry]:
    rest = ""
    for text in texts:
        *lines, rest = (xml.bounded(rest) + text).split("\n")
        for line in map(str.strip, lines):
            if line and not line.startswith("#"):
                yield Entry(line, is_sitemap=bool(_SITEMAP_NAME.search(line)))


def _read_xml(texts: Iterator[str], root: str, url: str) -> Iterator[Entry]:
    # Each page of a set lists them all. Those with no record of their own come at the end.
    translations: dict[str, Entry | None] = {}
    for entry, alternates in _records(texts, root, url):
        others = [alternate for alternate in alternates if alternate != entry.url]
        if others or entry.url in translations:
            entry = entry._replace(is_translated=True)
            translations[entry.url] = None
        for other in others:
            translations.setdefault(other, Entry(other, entry.lastmod, is_translated=True))
        yield entry
    yield from filter(None, translations.values())


def _records(texts: Iterator[str], root: str, url: str) -> Iterator[tuple[Entry, list[str]]]:
    """Each entry, with the URLs of the page in other languages."""
    record_names = _RECORDS_OF_ROOT[root]
    record, own_prefix, is_quoted, closed = "", "", False, False
    fields: dict[str, str] = {}
    alternates: list[str] = []
    root_base = record_base = field_base = ""
    for before, is_end, tag, attributes in xml.tags(texts):
        prefix, _, name = tag.lower().rpartition(":")
        # An extension's <image:loc> is not the page's, but a date counts whatever its prefix.
        is_own = not prefix or prefix == own_prefix
        is_field = name in _DATES or (is_own and name in _ADDRESSES)
        if record and is_end and is_field and not is_quoted and (value := before.strip()):
            fields.setdefault(name, _under(field_base, value) if name in _BASED else value)
        if name == root or (name in record_names and (is_own or not record)):
            # A record also ends where the next begins, since its end tag may be missing.
            if entry := _entry(record, fields):
                yield entry, alternates
            fields, alternates, own_prefix, is_quoted = {}, [], prefix, False
            record = "" if is_end or name == root else name
            if name == root:
                closed, root_base = is_end or attributes.endswith("/"), _base("", attributes, url)
            else:
                record_base = _base(root_base, attributes, url)
        elif name == "channel":
            root_base = _base(root_base, attributes, url)
        elif name == "source" and root == "feed":  # It describes the feed that an entry came from.
            is_quoted = not (is_end or attributes.endswith("/"))
        elif record and name in _BASED and not is_end and not is_quoted:
            field_base = _base(record_base, attributes, url)
            link = xml.attributes_of(attributes) if attributes else {}
            href, rel = link.get("href", "").strip(), link.get("rel", "alternate").lower()
            if href and rel == "alternate" and "html" in link.get("type", "html"):
                if record == "entry" and is_own and "link" not in fields:
                    fields["link"] = _under(field_base, href)
                elif "hreflang" in link:
                    alternates.append(_under(field_base, href))
    if not closed:
        raise Retry(f"it ends before </{root}>")


def _base(outer: str, attributes: str, url: str) -> str:
    """The `xml:base` that holds inside a tag, or "" if there is none."""
    if "xml:base" not in attributes:
        return outer
    return _under(outer or url, xml.attributes_of(attributes).get("xml:base", ""))


def _under(base: str, href: str) -> str:
    return str(urls.join(base, href)) if base else href


def _entry(record: str, fields: dict[str, str]) -> Entry | None:
    field = fields.get
    # Some sitemaps put the URL straight into the record, with no <loc>.
    url = field("loc") or field("link") or field(record, "")
    if not url and not _URL_LINE.match(url := field("guid", "")):
        return None
    lastmod = field("lastmod") or field("updated")
    published = field("pubdate") or field("published") or field("date")
    return Entry(url, lastmod, published, record == "sitemap" or bool(_SITEMAP_NAME.search(url)))
