"""The three jobs of `fetchman2 cc`, as processors."""

import json
import re
from collections.abc import Mapping
from typing import Any

from fetchman2.commoncrawl.extractors import Extractor, TextExtractor, decoded, require_codec
from fetchman2.commoncrawl.processor import CaptureProcessor, Source
from fetchman2.commoncrawl.query import Query
from fetchman2.commoncrawl.records import Capture, DomainRecord
from fetchman2.commoncrawl.routing import Router
from fetchman2.errors import Refused, Skip, UsageError

_to_json = json.JSONEncoder(default=str, ensure_ascii=False).encode
_TEXT_TYPE = re.compile(r"^$|^text/|html")
_META_CHARSET = re.compile(r"""(?i)(<meta\s[^<>]{0,200}?charset\s*=\s*["']?)[\w:.-]+""")


class ListRecords(CaptureProcessor):
    """Yields the lines of a record file, and downloads no page."""

    def __init__(self, source: Query, **options: Any) -> None:
        super().__init__(source, **options)

    def found(self, record: DomainRecord) -> dict[str, Any]:
        return {"additional_info": {}, "domain_record": record.model_dump("json")}


class SavePages(CaptureProcessor):
    """Yields each page as `html`, or as `content` if it is no text, such as a PDF."""

    def __init__(self, source: Source, encoding: str | None = None, **options: Any) -> None:
        super().__init__(source, **options)
        self.encoding = require_codec(encoding)

    def process_capture(self, capture: Capture) -> dict[str, Any]:
        metadata = capture.metadata
        record = metadata.domain_record.model_dump("json")
        item = {
            "url": record["url"],
            "timestamp": record["timestamp"],
            "truncated": metadata.truncated,
        }
        if not _TEXT_TYPE.search(capture.media_type):
            return {**item, "media_type": capture.media_type, "content": capture.content}
        text = decoded(capture, self.encoding, strict=True)
        # It is saved as UTF-8, so it must no longer claim to be anything else.
        return {**item, "html": _META_CHARSET.sub(r"\1utf-8", text)}


class Extract(CaptureProcessor):
    """Yields what an extractor, or the one that a Router picks, makes of each capture."""

    def __init__(
        self, source: Source, extractor: Extractor | Router | None = None, **options: Any
    ) -> None:
        super().__init__(source, **options)
        self.router = extractor if isinstance(extractor, Router) else Router()
        if not isinstance(extractor, Router):
            self.router.add(extractor or TextExtractor())

    def process_capture(self, capture: Capture) -> dict[str, Any]:
        metadata, record = capture.metadata, capture.metadata.domain_record
        if (extractor := self.router.route(record.url, record.timestamp)) is None:
            if not record.url:
                raise Refused("no_url", "No route can be chosen for a page with no URL: give --url")
            raise Skip("no route")
        item = extractor.extract_response(capture, metadata)
        if item is None:
            raise Skip("dropped by its extractor")
        if not isinstance(item, Mapping):
            raise UsageError(f"An extractor must return a dict or None, not {type(item).__name__}.")
        item = {"additional_info": metadata.additional_info, **item}
        if metadata.truncated:
            info = item["additional_info"]
            holder = info if isinstance(info, dict) else item
            holder["truncated"] = metadata.truncated
        plain: dict[str, Any] = _as_json(item)
        return plain


def _as_json(value: Any) -> Any:
    """As in CmonCrawl, what JSON has no type for, such as a date or a tag, becomes its text."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is list and set(map(type, value)) <= {str}:
        return value.copy()
    if type(value) is dict and set(map(type, value)) <= {str}:
        return {name: _as_json(inner) for name, inner in value.items()}
    return json.loads(_to_json(value))
