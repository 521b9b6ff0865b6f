"""Extractors: from a capture to a dict. Those written for CmonCrawl run as they are."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from fetchman2.commoncrawl import transforms
from fetchman2.commoncrawl.records import Capture, PipeMetadata
from fetchman2.errors import Skip, UsageError

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

Item = dict[str, Any]
_NONE: Mapping[str, Any] = {}


class Extractor(Protocol):
    def extract_response(self, response: Capture, metadata: PipeMetadata) -> Item | None: ...


class ResponseExtractor(ABC):
    """Works with `response.css` and `response.xpath`, many times faster than with a soup."""

    @abstractmethod
    def extract_response(self, response: Capture, metadata: PipeMetadata) -> Item | None:
        """Return None to drop the page."""


class TextExtractor(ResponseExtractor):
    """The page's title and main text."""

    def extract_response(self, response: Capture, metadata: PipeMetadata) -> Item | None:
        if response.media_type == "text/plain":
            title, text = None, response.text
        elif "html" in (response.media_type or "html"):
            content = response.extract()
            title, text = content.title, content.text
        else:
            raise Skip("not HTML")
        record = metadata.domain_record.model_dump("json")
        return {"url": record["url"], "title": title, "text": text, "domain_record": record}


class IExtractor(ResponseExtractor):
    """Works on the page's text."""

    encoding: str | None = None
    raise_on_encoding = False

    @abstractmethod
    def extract(self, response: str, metadata: PipeMetadata) -> Item | None:
        """Return None to drop the page."""

    def extract_response(self, response: Capture, metadata: PipeMetadata) -> Item | None:
        text = decoded(response, self.encoding, strict=self.raise_on_encoding)
        return self.extract(text, metadata)


class BaseExtractor(IExtractor):
    """Works on a BeautifulSoup. A filter drops the page by returning False."""

    parser = "html.parser"

    def __init__(
        self,
        encoding: str | None = None,
        raise_on_encoding: bool = False,
        parser: str = "html.parser",
    ) -> None:
        self.encoding = require_codec(encoding)
        self.raise_on_encoding = raise_on_encoding
        self.parser = parser

    def filter_raw(self, response: str, metadata: PipeMetadata) -> bool:
        return True

    def preprocess(self, response: str, metadata: PipeMetadata) -> str:
        return response.replace("\r\n", "\n")

    def filter_soup(self, soup: "BeautifulSoup", metadata: PipeMetadata) -> bool:
        return True

    @abstractmethod
    def extract_soup(self, soup: "BeautifulSoup", metadata: PipeMetadata) -> Item | None:
        """Return None to drop the page."""

    def extract(self, response: str, metadata: PipeMetadata) -> Item | None:
        from bs4 import BeautifulSoup  # Slow to import, and other extractors need none.

        if self.filter_raw(response, metadata) is False:
            return None
        soup = BeautifulSoup(self.preprocess(response, metadata), self.parser)
        is_dropped = self.filter_soup(soup, metadata) is False
        return None if is_dropped else self.extract_soup(soup, metadata)


class PageExtractor(BaseExtractor):
    """Takes each field by a CSS selector, within the head or the content, and transforms it."""

    def __init__(
        self,
        header_css_dict: Mapping[str, str] = _NONE,
        header_extract_dict: transforms.ByField = _NONE,
        content_css_selector: str = "body",
        content_css_dict: Mapping[str, str] = _NONE,
        content_extract_dict: transforms.ByField = _NONE,
        css_selectors_must_exist: Sequence[str] = (),
        css_selectors_must_not_exist: Sequence[str] = (),
        allowed_domain_prefixes: Sequence[str] | None = None,
        is_valid_extraction: Callable[[Item, PipeMetadata], bool] | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(encoding)
        self._regions = [
            ("head", header_css_dict, header_extract_dict),
            (content_css_selector, content_css_dict, content_extract_dict),
        ]
        self._required, self._forbidden = css_selectors_must_exist, css_selectors_must_not_exist
        self._prefixes, self._is_valid = allowed_domain_prefixes, is_valid_extraction

    def custom_filter_raw(self, response: str, metadata: PipeMetadata) -> bool:
        return True

    def custom_filter_soup(self, soup: "BeautifulSoup", metadata: PipeMetadata) -> bool:
        return True

    def custom_extract(self, soup: "BeautifulSoup", metadata: PipeMetadata) -> Item:
        return {}

    def filter_raw(self, response: str, metadata: PipeMetadata) -> bool:
        return metadata.status == 200 and self.custom_filter_raw(response, metadata)

    def filter_soup(self, soup: "BeautifulSoup", metadata: PipeMetadata) -> bool:
        prefix = metadata.url_parsed.netloc.partition(".")[0]
        return (
            (self._prefixes is None or prefix in self._prefixes)
            and transforms.must_exist_filter(soup, self._required)
            and transforms.must_not_exist_filter(soup, self._forbidden)
            and self.custom_filter_soup(soup, metadata)
        )

    def article_extract(self, soup: "BeautifulSoup", metadata: PipeMetadata) -> Item:
        parts = [
            transforms.extract_transform(soup.select_one(region), selectors, steps)
            for region, selectors, steps in self._regions
        ]
        return transforms.combine_dicts([*parts, self.custom_extract(soup, metadata)])

    def extract_soup(self, soup: "BeautifulSoup", metadata: PipeMetadata) -> Item | None:
        item, record = self.article_extract(soup, metadata), metadata.domain_record
        if self._is_valid is not None and not self._is_valid(item, metadata):
            return None
        return {**item, "url": record.url, "domain_record": record.model_dump("json")}


def require_codec(encoding: str | None) -> str | None:
    try:
        return encoding and codecs.lookup(encoding) and encoding
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}.") from None


def decoded(capture: Capture, forced: str | None, *, strict: bool) -> str:
    """The text in the forced encoding, where there is one and it fits. `strict`: it must fit."""
    if forced:
        try:
            text, capture.metadata.encoding = capture.content.decode(forced), forced
            return text
        except UnicodeDecodeError:
            if strict:
                raise
    capture.metadata.encoding = capture.encoding
    return capture.text
