"""An answer, with everything costly (text, scan, tree, soup) made only when asked for."""

import codecs
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import msgspec
from frostwork import encoding as encodings

from fetchman2.catalog import PARTS, load
from fetchman2.errors import HttpError, Refused, UsageError
from fetchman2.secrets import redact
from fetchman2.web import queries, urls
from fetchman2.web.headers import Headers
from fetchman2.web.links import Links
from fetchman2.web.request import CARRIED, Callback, LinkOptions, Request, RequestOptions
from fetchman2.web.scan import Scan, ScanPlan
from fetchman2.web.trail import Trail
from fetchman2.web.values import Values

if TYPE_CHECKING:
    from bs4 import BeautifulSoup
    from parsel import Selector, SelectorList

    from fetchman2.web.rows import Root

_CHARSET = re.compile(r"""(?i);\s*charset\s*=\s*["']?([^\s;,"']+)""")
_JSON_START = re.compile(rb"""\s*+(?:\[\s*+(?:[\[{"\d-]|true|false|null)|\{\s*+"|")""")
_HTML_START = re.compile(rb"(?i)\s*+<(?:!doctype\s+)?html")
_new_request = object.__new__


@lru_cache(maxsize=256)
def read_content_type(value: str) -> tuple[str, str | None]:
    """The media type, and the charset if browsers know it."""
    media_type = re.split("[;,]", value)[0].strip().lower()
    charset = _CHARSET.search(value)
    return media_type, encodings.resolve_label(charset[1]) if charset else None


class SavedFile(NamedTuple):
    """Where a `save_to` request's body went."""

    path: str
    size: int
    sha256: str


class _ScrapysName:
    """Not `__getattr__`, which would slow every other attribute."""

    def __init__(self, ours: str) -> None:
        self._ours = ours

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, _response: object, _owner: type) -> None:
        raise AttributeError(f"A Response has no {self._name!r}. Write {self._ours}.")


class Response:
    """An answer: its `request`, `url`, `status_code`, `headers`, `content` and `media_type`."""

    file: SavedFile | None = None  # For `save_to`. Then `content` is only the body's beginning.
    truncated = False  # The body broke off, and the request had `allow_partial`.
    throttled = False  # Set in an `after_download` hook to have this answer treated as a 429.
    scan_plan: ScanPlan | None = None  # The engine shares one among a callback's pages.
    _html5 = False
    _chosen_encoding: str | None = None
    _scan: Scan | None = None
    _root: "Root | None" = None
    _links: Links | None = None
    _trail: Trail | None = None

    def __init__(
        self,
        request: Request,
        status_code: int = 200,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        content: bytes = b"",
        *,
        url: str | None = None,
    ) -> None:
        self.request = request
        self.url = url or request.url
        self.status_code = status_code
        self.headers = headers if isinstance(headers, Headers) else Headers(headers)
        self.content = content
        self.media_type, self._charset = read_content_type(self.headers.get("content-type", ""))

    @property
    def meta(self) -> dict[str, Any]:
        """That of its request."""
        return self.request.meta

    def _source(self) -> tuple[bytes, str | None]:
        """The bytes to select from, and their encoding unless a tag in them may name it."""
        content, charset = self.content, self._charset
        if self._chosen_encoding:
            content, charset = self.text.encode(), "UTF-8"
        elif not charset and (
            self.media_type.endswith(("json", "script")) or _JSON_START.match(content)
        ):
            charset = encodings.autodetect_encoding(content, url=self.url)
        # frostwork 0.2.2 panics at a page that is cut off just after `<meta`.
        return content[:-5] if content[-5:].lower() == b"<meta" else content, charset

    @property
    def encoding(self) -> str:
        """As a browser decides it. Set it to overrule that."""
        return self._chosen_encoding or self._found_encoding

    @encoding.setter
    def encoding(self, label: str | None) -> None:
        if label and not encodings.resolve_label(label):
            try:
                b"a".decode(label, "replace")
            except LookupError:
                raise UsageError(f"There is no encoding {label!r}.") from None
        self._chosen_encoding = label
        self._scan = self._root = self._links = None
        self.__dict__.pop("text", None)

    @cached_property
    def _found_encoding(self) -> str:
        return encodings.detect_encoding(*self._source(), url=self.url)

    def _decode(self, content: bytes) -> str:
        if encodings.resolve_label(label := self.encoding):
            return encodings.decode(content, label).removeprefix("\ufeff")
        return content.decode(label, "replace").removeprefix("\ufeff")

    @cached_property
    def text(self) -> str:
        """The body, decoded."""
        return self._decode(self.content)

    def json(self) -> Any:
        """The body, read as JSON."""
        try:
            if not self._chosen_encoding and self._charset in (None, "UTF-8"):
                # Twice as fast, but it refuses NaN, half an emoji and other encodings.
                with suppress(ValueError):
                    return msgspec.json.decode(self.content)
            return json.loads(self.text)
        except RecursionError:
            raise Refused("max_nesting", "The JSON is nested too deeply") from None

    @property
    def m_response(self) -> "Response":
        """The answer as `requests` users know it, which is this object itself."""
        return self

    @property
    def ok(self) -> bool:
        """Whether the status is below 400."""
        return self.status_code < 400

    def __bool__(self) -> bool:
        return self.ok

    def raise_for_status(self) -> None:
        """Raise HttpError unless it is `ok`."""
        if not self.ok:
            raise HttpError(self)

    def _is_xml(self) -> bool:
        """By its Content-Type, or by how it begins, since feeds are often sent as HTML."""
        if self.media_type.endswith(("/xml", "+xml")) and "html" not in self.media_type:
            return True
        if _HTML_START.match(self.content):
            return False
        from fetchman2.web.xml import looks_like_xml

        return looks_like_xml(self._decode(self.content[:4096]))

    @property
    def html5(self) -> bool:
        """Whether selectors use the tree that a browser builds. It can be set."""
        return self._html5

    @html5.setter
    def html5(self, wanted: bool) -> None:
        if wanted != self._html5:
            self._html5, self._root = wanted, None

    @property
    def selector(self) -> "Root":
        """The page as a parsel selector."""
        if self._root is None:
            from fetchman2.web.rows import Root

            # The tree is built later, and must not keep this response alive until then.
            read = partial(_as_utf8, *self._source(), self.url)
            self._root = Root(read, self.url, is_xml=self._is_xml(), html5=self.html5)
        return self._root

    def css(self, query: str) -> "Values | SelectorList[Selector]":
        """What a CSS selector finds, as in parsel."""
        found = self._scanned(query, "css")
        return self.selector.css(query) if found is None else found

    def xpath(self, query: str, **variables: Any) -> "Values | SelectorList[Selector]":
        """What an XPath expression finds, as in parsel."""
        found = None if variables else self._scanned(query, "xpath")
        return self.selector.xpath(query, **variables) if found is None else found

    def _scanned(self, query: str, syntax: str) -> "Values | SelectorList[Selector] | None":
        """None if the selector needs the tree."""
        wanted = queries.on_page(query, syntax)
        if not wanted or self._html5 or (self._root is not None and not self._root.is_as_scanned):
            return None
        if (scan := self._scan) is None or scan.plan is not self.scan_plan:
            if self._is_xml():
                return None
            self.scan_plan = self.scan_plan or ScanPlan()
            scan = self._scan = Scan(self.scan_plan, *self._source(), self.url)
        selector, gives_elements, function = wanted
        if gives_elements:
            return self.selector.rows(scan, selector)
        if function is None:
            return Values(partial(scan.values, selector))
        return Values(lambda _: [function("".join(scan.values(selector, False)[:1]))])

    def structured_data(self, type: str | None = None) -> list[dict[str, Any]]:
        """The page's JSON-LD and microdata as dicts in JSON-LD's shape, or those of one `@type`."""
        from fetchman2.web.structured import SCOPES, SCRIPTS, things

        microdata = self.text if self.css(SCOPES) else None
        return things(self.css(SCRIPTS).getall(), microdata, self.url, type)

    def get_soup(self, parser: str = "lxml") -> "BeautifulSoup":
        """The page as BeautifulSoup."""
        from bs4 import BeautifulSoup

        return BeautifulSoup(self.text, parser)

    def extract(self) -> Any:
        """The page's main content: see `fetchman2.content.extract`."""
        return load(PARTS["main_text"])(self.text, self.url)

    def _find_links(self) -> Links:
        is_xml = self._scan is None and self._is_xml()
        declared = None if is_xml else self.css("base::attr(href)").get()
        base = urls.join(self.url, declared) if declared else self.url
        self._links = Links(self.url if type(base) is urls.DeadLink else base)
        return self._links

    def nice_join(self, href: str | None) -> str:
        """The full URL of a link on this page."""
        if href is None:
            return urls.DeadLink()
        codec = "utf-8" if href.isascii() else self.reply_codec
        return urls.join((self._links or self._find_links()).base, href, codec)

    @property
    def reply_codec(self) -> str:
        """The codec in which a browser writes this page's queries and forms."""
        return urls.sending_codec(encodings.codec_name(self.encoding) or self.encoding)

    def form(
        self,
        data: Mapping[str, Any] | None = None,
        *,
        css: str | None = None,
        click: str | bool = True,
        callback: Callback | None = None,
        **options: Unpack[RequestOptions],
    ) -> Request:
        """Submit a form as a browser would, with `data` filled in. Takes Request's arguments."""
        from fetchman2.web.forms import submission

        request = submission(self, data or {}, css, click, {**options, "callback": callback})
        request.trail = self.trail_of_links
        return request

    def follow(
        self, href: Any, callback: Callback | None = None, **options: Unpack[LinkOptions]
    ) -> Request:
        """A request for a link, given as text or as a selector. Takes Request's arguments."""
        if type(href) is not str:
            href = _href_of(href)
        links = self._links or self._find_links()
        url = links.on_site.get(href) or links.resolve(href)
        if url is None or (options and not CARRIED.issuperset(options)):
            request = Request(self.nice_join(href), callback=callback, **options)
        else:
            request = _new_request(Request)
            request.url = url
            if options or callback is not None:
                request.carry(callback, **options)  # type: ignore[misc]
        request.trail = self._trail or self.trail_of_links
        return request

    def follow_all(
        self,
        urls: Iterable[Any] | None = None,
        callback: Callback | None = None,
        *,
        css: str | None = None,
        xpath: str | None = None,
        **options: Unpack[LinkOptions],
    ) -> list[Request]:
        """`follow` for each of these links, or for each that a selector finds."""
        if [urls is None, css is None, xpath is None].count(False) != 1:
            raise UsageError("Give follow_all one of urls, css and xpath.")
        if urls is None:
            urls = self.css(css) if css is not None else self.xpath(xpath or "")
        if isinstance(urls, Values | str):
            urls = [urls] if isinstance(urls, str) else urls.getall()
        return [self.follow(href, callback, **options) for href in urls]

    if not TYPE_CHECKING:
        urljoin = _ScrapysName("response.nice_join(href), or response.follow(href)")
        body = _ScrapysName("response.content")
        status = _ScrapysName("response.status_code")
        cb_kwargs = _ScrapysName("response.request.cb_kwargs")

    @property
    def trail_of_links(self) -> Trail:
        """For the engine: it names this page as the referrer of a request."""
        self._trail = self._trail or Trail(referrer=self.url)
        return self._trail

    def __repr__(self) -> str:
        return f"<{self.status_code} {redact(self.url)}>"


def _as_utf8(content: bytes, charset: str | None, url: str) -> bytes:
    encoding = encodings.detect_encoding(content, charset, url=url)
    if encoding != "UTF-8" or encodings.autodetect_encoding(content) != "UTF-8":  # Or is damaged.
        content = encodings.decode(content, encoding).encode()
    return content.removeprefix(codecs.BOM_UTF8)


def _href_of(link: Any) -> str | None:
    if link is None or isinstance(link, str):
        return link
    if isinstance(link, Values | list):
        return _href_of(link[0]) if link else None
    if hasattr(link, "href"):  # One of ours, which needs no tree for it.
        return _href_of(link.href)
    href: str | None = link.root if isinstance(link.root, str) else link.attrib.get("href")
    return href
