"""Where a capture is stored, and what it holds. The field names are CmonCrawl's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Self
from urllib.parse import ParseResult, urlparse

import msgspec

from fetchman2.archive.warc import ArchiveRecord
from fetchman2.errors import UsageError
from fetchman2.web.request import Request
from fetchman2.web.response import Response, read_content_type

# Common Crawl cuts bodies at these sizes, and before August 2019 did not always say so.
_CUT_SIZES = (1024 * 1024, 5 * 1024 * 1024)
_CUT_IN_ARC = "x-commoncrawl-ContentTruncated"  # ARC has no header of its own for this.

Moment = datetime | str | None


class DomainRecord(msgspec.Struct):
    """Where one capture lies in Common Crawl's archives."""

    filename: str
    url: str | None
    offset: Annotated[int, msgspec.Meta(ge=0)]
    length: Annotated[int, msgspec.Meta(ge=0)]
    digest: str | None = None
    encoding: str | None = None
    timestamp: datetime | None = None

    @classmethod
    def model_validate(cls, fields: Mapping[str, Any]) -> Self:
        return msgspec.convert(fields, cls, strict=False)

    def model_dump(self, mode: str = "python") -> dict[str, Any]:
        return msgspec.to_builtins(self) if mode == "json" else msgspec.structs.asdict(self)


@dataclass
class PipeMetadata:
    """What an extractor is told of a capture."""

    domain_record: DomainRecord
    article_data: dict[Any, Any] = field(default_factory=dict)
    warc_header: dict[str, Any] = field(default_factory=dict)
    http_header: dict[str, Any] = field(default_factory=dict)
    rec_type: str | None = None
    encoding: str = "utf-8"
    name: str | None = None
    status: int = 200
    truncated: str | None = None  # Why only the start of the body was kept, such as "length".
    additional_info: dict[str, Any] = field(default_factory=dict)  # From the record file.

    @cached_property
    def url_parsed(self) -> ParseResult:
        return urlparse(self.domain_record.url or "")


class Capture(Response):
    """A page as it was archived."""

    metadata: PipeMetadata

    @classmethod
    def of(
        cls, stored: ArchiveRecord, record: DomainRecord, request: Request, max_size: int
    ) -> Self:
        status, archived, content = stored.answer(max_size)
        headers = archived.copy()
        if record.encoding:  # The index's reading of the bytes outranks the site's own label.
            media_type = read_content_type(archived.get("Content-Type", ""))[0]
            headers["Content-Type"] = f"{media_type}; charset={record.encoding}"
        capture = cls(request, status, headers, content)
        is_cut = len(stored.http[2]) in _CUT_SIZES or archived.get(_CUT_IN_ARC)
        capture.metadata = PipeMetadata(
            record,
            warc_header=stored.headers.last_values(),
            http_header=archived.last_values(),
            rec_type=stored.type,
            status=status,
            truncated=stored.truncated or ("length" if is_cut else None),
        )
        return capture


def in_utc(moment: Moment) -> datetime | None:
    """A time in UTC, with no zone attached. One that has none is in UTC already."""
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment.strip())
        except ValueError:
            raise UsageError(f"{moment!r} is no ISO date, such as 2024-05-31.") from None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment and moment.tzinfo else moment
