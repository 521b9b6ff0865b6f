"""An answer, with everything costly (text, scan, tree, soup) made only when asked for."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from frostwork import encoding as encodings

from fetchman2.catalog import PARTS, load
from fetchman2.errors import HttpError, Refused
from fetchman2.secrets import redact
from fetchman2.web import urls
from fetchman2.web.headers import Headers
from fetchman2.web.request import Callback, Request
from fetchman2.web.scan import Ask, Query, ScanPlan, Values, can_scan

if TYPE_CHECKING:
    from bs4 import BeautifulSoup
    from parsel import Selector, SelectorList

    from fetchman2.web.tree import PageSelector

_CHARSET = re.compile(r"""(?i);\s*charset\s*=\s*["']?([^\s;,"']+)""")
_new_request = object.__new__


@lru_cache(maxsize=256)
def read_content_type(value: str) -> tuple[str, str | None, bool]:
    """The media type, the charset, and whether it is XML."""
    media_type = re.split("[;,]", value)[0].strip().lower()
    charset = _CHARSET.search(value)
    is_xml = media_type.endswith(("/xml", "+xml")) and "html" not in media_type
    return media_type, encodings.resolve_label(charset[1]) if charset else None, is_xml


class SavedFile(NamedTuple):
    path: str
    size: int
    sha256: str


class Response:
    file: SavedFile | None = None  # For `save_to`. Then `content` is only the body's beginning.
    truncated = False  # The body broke off, and the request had `allow_partial`.
    throttled = False  # Set in an `after_download` hook to have this answer treated as a 429.
    scan_plan: ScanPlan | None = None  # The engine shares one among a callback's pages.
    _tree: "PageSelector | None" = None
    _bases: tuple[str, str, str] | None = None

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
        self.media_type, self._charset, self._is_xml = read_content_type(
            self.headers.get("content-type", "")
        )
        self._scanned: dict[Ask, list[str]] = {}

    @property
    def meta(self) -> dict[str, Any]:
        return self.request.meta

    @property
    def _markup(self) -> bytes:
        """frostwork 0.2.2 panics at a page that is cut off just after `<meta`."""
        return self.content[:-5] if self.content[-5:].lower() == b"<meta" else self.content

    @cached_property
    def encoding(self) -> str:
        """As a browser decides: BOM, header, meta tag, then a guess from the bytes."""
        return encodings.detect_encoding(self._markup, self._charset, url=self.url)

    @cached_property
    def text(self) -> str:
        return encodings.decode(self.content, self.encoding).removeprefix("\ufeff")

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except RecursionError:
            raise Refused("max_nesting", "The JSON is nested too deeply") from None

    @property
    def m_response(self) -> "Response":
        """The answer as `requests` users know it, which is this object itself."""
        return self

    @property
    def ok(self) -> bool:
        return self.status_code < 400

    def __bool__(self) -> bool:
        return self.ok

    def raise_for_status(self) -> None:
        if not self.ok:
            raise HttpError(self)

    @property
    def selector(self) -> "PageSelector":
        if self._tree is None:
            from fetchman2.web.tree import build_tree

            self._tree = build_tree(self.text, self.url, xml=self._is_xml)
        return self._tree

    def css(self, query: str) -> "Values | SelectorList[Selector]":
        values = self._scannable((query, "css"))
        return self.selector.css(query) if values is None else values  # type: ignore[return-value]

    def xpath(self, query: str, **variables: Any) -> "Values | SelectorList[Selector]":
        values = None if variables else self._scannable((query, "xpath"))
        return self.selector.xpath(query, **variables) if values is None else values  # type: ignore[return-value]

    def _scannable(self, query: Query) -> Values | None:
        """None if the selector needs the tree."""
        if self._is_xml or (self._tree is not None and self._tree.edited) or not can_scan(query):
            return None
        return Values(partial(self._scan, query))

    def _scan(self, query: Query, wants_all: bool) -> list[str]:
        scanned, ask = self._scanned, (query, wants_all)
        if ask not in scanned and (query, True) not in scanned:
            if self.scan_plan is None:
                self.scan_plan = ScanPlan()
            scanned |= self.scan_plan.scan(ask, self._markup, self._charset, self.url)
        return scanned[ask] if ask in scanned else scanned[query, True]

    def get_soup(self, parser: str = "lxml") -> "BeautifulSoup":
        from bs4 import BeautifulSoup

        return BeautifulSoup(self.text, parser)

    def extract(self) -> Any:
        """The page's main content: see `fetchman2.content.extract`."""
        return load(PARTS["main_text"])(self.text, self.url)

    def _find_bases(self) -> tuple[str, str, str]:
        """The page's base URL, its folder and its root. Pages that share one share cached links."""
        declared = None if self._is_xml else self.css("base::attr(href)").get()
        base = urls.join(self.url, declared) if declared else self.url
        if type(base) is urls.DeadLink:
            base = self.url
        path = base.partition("#")[0].partition("?")[0]
        self._bases = base, path[: path.rindex("/") + 1], urls.origin_of(base) + "/"
        return self._bases

    def nice_join(self, href: str | None) -> str:
        """The full URL of a link on this page."""
        if href is None:
            return urls.DeadLink()
        codec = "utf-8" if href.isascii() else self.reply_codec
        return urls.join((self._bases or self._find_bases())[0], href, codec)

    @property
    def reply_codec(self) -> str:
        """The codec in which a browser writes this page's queries and forms."""
        codec = encodings.codec_name(self.encoding) or "utf-8"
        is_unusable = codec.startswith("utf-16") or codec == "replacement"
        return "utf-8" if is_unusable else "gb18030" if codec == "gbk" else codec

    def form(
        self,
        data: Mapping[str, Any] | None = None,
        *,
        css: str | None = None,
        click: str | bool = True,
        **options: Any,
    ) -> Request:
        """Submit a form as a browser would, with `data` filled in. Takes Request's arguments."""
        from fetchman2.web.forms import submission

        return submission(self, data or {}, css, click, options)

    def follow(self, href: Any, callback: Callback | None = None, **options: Any) -> Request:
        """A request for a link, given as text or as a selector. Takes Request's arguments."""
        if type(href) is not str:
            href = _href_of(href)
        if href and len(href) < 512 and href.isascii() and not options:
            base, folder, root = self._bases or self._find_bases()
            first = href[0]
            if first == "/" or href.startswith(urls.WEB_SCHEMES):
                base = root
            elif (first.isalnum() or first == ".") and ":" not in href:
                base = folder
            if url := urls.plain_link(base, href):
                request = _new_request(Request)
                request.url = url
                if callback is not None:
                    request.callback = callback
                return request
        return Request(self.nice_join(href), callback=callback, **options)

    def __repr__(self) -> str:
        return f"<{self.status_code} {redact(self.url)}>"


def _href_of(link: Any) -> str | None:
    if link is None or isinstance(link, str):
        return link
    if isinstance(link, Values | list):
        return _href_of(link[0]) if link else None
    href: str | None = link.root if isinstance(link.root, str) else link.attrib.get("href")
    return href
