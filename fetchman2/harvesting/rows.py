"""The fields of a row."""

from datetime import UTC, datetime
from typing import Any

from fetchman2.extension import Crawl, Hook
from fetchman2.harvesting import ledger
from fetchman2.harvesting.copies import content_hash
from fetchman2.harvesting.documents import kind_of
from fetchman2.harvesting.filters import read_moment
from fetchman2.harvesting.reading import Reader
from fetchman2.web.response import Response

_FIELDS = frozenset({
    "url", "title", "keywords", "content", "word_count", "language", "date", "author",
    "fetched_at", "content_hash", "gone", "markdown",
})  # fmt: skip


class Rows(Hook):
    _is_recorded = False  # Whether the answers were fetched at some earlier time.

    def __init__(self, reader: Reader, *, markdown: bool, eager: bool) -> None:
        """`eager` says that every document will be wanted as a row."""
        self._reader, self._markdown, self._eager = reader, markdown, eager

    def open(self, crawl: Crawl) -> None:
        self._state = crawl.state
        self._is_recorded = bool(crawl.settings.replay or crawl.settings.common_crawl)

    def after_response(self, response: Response) -> None:
        """Here a document that cannot be read fails as itself, and not as a mistake in code."""
        request = response.request
        is_page = "input" in request.meta and request.callback in (None, ledger.FOLLOWING)
        is_due = self._eager and is_page and response.status_code == 200 and not request.trail.probe
        if is_due and kind_of(response) in ("pdf", "text"):
            self._reader.content_of(response)

    def of(self, response: Response) -> dict[str, Any]:
        page = self._reader.content_of(response)
        sent = read_moment(response.headers.get("date", "")) if self._is_recorded else None
        return {
            "url": response.url,
            "title": page.title,
            "keywords": page.keywords,
            "content": page.text,
            "word_count": page.word_count,
            "language": page.language,
            "date": page.date,
            "author": page.author,
            "fetched_at": _written(sent),
            "content_hash": content_hash(page.text),
            "gone": False,
            **({"markdown": page.markdown} if self._markdown else {}),
        }

    def gone(self, url: str) -> dict[str, Any]:
        """With no other fields, so that a table keeps the page's last text."""
        return {"url": url, "fetched_at": _written(None), "gone": True}

    def count_miss(self, response: Response) -> None:
        if self._reader.has_missed(response):
            self._state.increment(ledger.MISSED, response.meta.get("input", ""))


def extras_of(row: Any) -> dict[str, Any]:
    """What a subclass has added."""
    if not isinstance(row, dict):
        return {"item": row}
    return {name: value for name, value in row.items() if name not in _FIELDS and value is not None}


def _written(moment: datetime | None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
