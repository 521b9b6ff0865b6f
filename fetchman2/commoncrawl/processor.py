"""CaptureProcessor: a processor whose pages come from a query, record files or archives."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from fetchman2.catalog import load
from fetchman2.commoncrawl.cdx import CdxIndex
from fetchman2.commoncrawl.data import require_method
from fetchman2.commoncrawl.query import Index, Query
from fetchman2.commoncrawl.records import Capture, DomainRecord
from fetchman2.commoncrawl.sources import (
    RECORD_ENDINGS,
    HtmlFiles,
    Name,
    existing,
    is_archive,
    read_record_file,
)
from fetchman2.commoncrawl.step import Answer, is_step
from fetchman2.commoncrawl.steps import Steps
from fetchman2.errors import RequestError, Skip, UsageError
from fetchman2.processor.base import BaseProcessor
from fetchman2.scheduler.contract import NO_SLOT
from fetchman2.web import urls
from fetchman2.web.request import Request

Source = Query | HtmlFiles | Name | Iterable[Name]


class CaptureProcessor(BaseProcessor):
    """Subclass it, and write `process_capture`.

    The source is a Query, HtmlFiles, or the names of record files and of WARC or ARC files.
    """

    # The gateways throttle often and answer slowly. Their rates, not concurrency, are the limit.
    settings = {"retries": 10, "host_concurrency": 64}

    def __init__(
        self,
        source: Source,
        *,
        index: Index | None = None,
        download_method: str = "api",
        only_200: bool = True,
    ) -> None:
        self.source = source if isinstance(source, Query | HtmlFiles) else _checked_files(source)
        self.index = index or CdxIndex()
        self.download_method = require_method(download_method)
        self.only_200 = only_200
        self.settings = {**CaptureProcessor.settings, **self.settings}
        self._steps = Steps(
            self.source,
            self.found,
            index=self.index,
            download_method=download_method,
            only_200=only_200,
        )
        self.hooks = [self._steps, *self.hooks]
        if download_method == "s3" or any(name.lower().startswith("s3:") for name in self.files):
            load("fetchman2.commoncrawl.aws:aws_session")()  # Fail now if there are no credentials.

    @property
    def files(self) -> list[str]:
        source = self.source
        if isinstance(source, Query):
            return []
        return source.names if isinstance(source, HtmlFiles) else source

    def identity(self) -> dict[str, Any]:
        """What a resumed run must repeat."""
        sizes = [os.path.getsize(name) for name in self.files if os.path.isfile(name)]
        inputs = (self.source, sizes, self.index, self.download_method, self.only_200)
        return {"captures": repr(inputs)}

    def process_capture(self, capture: Capture) -> Any:
        """Yield items from one capture."""
        raise NotImplementedError(f"{type(self).__name__} has no process_capture method.")

    def found(self, record: DomainRecord) -> Any:
        """For each record of a query: the request that downloads it, or an item, or None."""
        return self._steps.download(record, {})

    def start_requests(self) -> Iterator[Request]:
        return self._steps.first()

    def allows(self, request: Request) -> bool:
        return request.callback == "take_step" or super().allows(request)

    def slot_for(self, request: Request) -> str:
        return NO_SLOT if is_step(request) else super().slot_for(request)

    def take_step(self, answer: Answer) -> Any:
        if not isinstance(capture := answer.outcome, Capture):
            return answer.outcome
        if self.only_200 and capture.status_code != 200:
            raise Skip(f"status {capture.status_code}")
        if capture.metadata.truncated:
            self.stats.inc_value("truncated")
        capture.url, capture.scan_plan = "http://unknown.invalid/", answer.scan_plan
        capture.html5 = answer.html5
        with suppress(UsageError):
            capture.url = urls.parse(capture.metadata.domain_record.url or "")
        return self.process_capture(capture)

    def skip_step(self, step: Request, _error: RequestError) -> list[Request]:
        """A page of an index, or an archive, has failed and is listed. The job goes on."""
        return self._steps.after_failed(step)


def _checked_files(source: Name | Iterable[Name]) -> list[str]:
    """A file that is wrong from its first line is the wrong file, not a broken record."""
    names = existing(source, RECORD_ENDINGS)
    for name in names:
        if not is_archive(name) and isinstance(first := next(read_record_file(name), None), str):
            raise UsageError(first)
    return names
