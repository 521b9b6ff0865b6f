"""Chooses pages by URL and by date."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from email.utils import parsedate_to_datetime

from fetchman2.errors import UsageError
from fetchman2.harvesting.sitemaps import Entry

Patterns = str | Iterable[str]
Moment = str | date | None


class Filter:
    def __init__(self, include: Patterns, exclude: Patterns, since: Moment, until: Moment) -> None:
        self._include = _compiled("include", include)
        self._exclude = _compiled("exclude", exclude)
        self._since = _bound("since", since, time.min)
        self._until = _bound("until", until, time.max)
        if self._since and self._until and self._since > self._until:
            raise UsageError(f"since ({since}) is later than until ({until}).")

    def excludes(self, url: str) -> bool:
        return any(pattern.search(url) for pattern in self._exclude)

    def passes(self, entry: Entry) -> bool:
        """An entry with no readable date passes any dates."""
        if self._include and not any(pattern.search(entry.url) for pattern in self._include):
            return False
        if self.excludes(entry.url):
            return False
        written = entry.lastmod or entry.published or ""
        if self._since and (latest := read_moment(written, time.max)) and latest < self._since:
            return False
        earliest = self._until and read_moment(written)
        return not (self._until and earliest and earliest > self._until)


def read_moment(text: str, time_of_day: time = time.min) -> datetime | None:
    """An ISO or an e-mail date. One with no time gets `time_of_day`; one with no zone, UTC."""
    try:
        if len(text) <= len("2024-01-31"):
            return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
        is_iso = text[:4].isdecimal()
        moment = datetime.fromisoformat(text.upper()) if is_iso else parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _bound(name: str, given: Moment, time_of_day: time) -> datetime | None:
    if given is None:
        return None
    if (moment := read_moment(str(given).strip(), time_of_day)) is None:
        raise UsageError(
            f"{name} takes a date like 2024-01-31 or 2024-01-31T18:00Z, not {given!r}."
        )
    return moment


def _compiled(name: str, patterns: Patterns) -> list[re.Pattern[str]]:
    try:
        return [re.compile(one) for one in ([patterns] if isinstance(patterns, str) else patterns)]
    except re.error as error:
        raise UsageError(f"{name}: {error.pattern!r} is no regular expression: {error}.") from None
