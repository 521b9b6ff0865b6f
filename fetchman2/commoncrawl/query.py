"""What to look for, in which crawls, and what an index must do to find it."""

import re
import zlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from fetchman2.commoncrawl.gateways import ask_index
from fetchman2.commoncrawl.records import DomainRecord, Moment, in_utc
from fetchman2.commoncrawl.surt import surt
from fetchman2.errors import DownloadError, UsageError
from fetchman2.extension import Crawl
from fetchman2.result import Result

SUBSETS = ("warc", "robotstxt", "crawldiagnostics")
CRAWL_NAME = re.compile(r"(?i)(?:https?://\S+/)?(CC-MAIN-\d{4}(?:-\d+)?)(?:-index)?/?")
# What a damaged or foreign answer raises in the code that reads an index.
UNREADABLE = (
    ValueError,
    LookupError,
    TypeError,
    OSError,
    EOFError,
    zlib.error,
    msgspec.DecodeError,
)


class MatchType(StrEnum):
    """How much of a site a query's URL stands for."""

    EXACT = "exact"
    PREFIX = "prefix"
    HOST = "host"
    DOMAIN = "domain"


class Scope(NamedTuple):
    """One URL of a query, and the SURT keys that it matches: start <= key < end."""

    start: str
    end: str
    url: str
    match_type: MatchType

    @classmethod
    def exactly(cls, url: str) -> "Scope":
        return cls(key := surt(url), f"{key}!", url, MatchType.EXACT)

    @classmethod
    def of(cls, url: str, match_type: MatchType) -> "Scope":
        """`*.host` and `prefix*` name their own match types, as in the CDX API."""
        url = url.strip()
        if url.startswith("*."):
            url, match_type = url[2:], MatchType.DOMAIN
        elif url.endswith("*"):
            url, match_type = url[:-1], MatchType.PREFIX
        key = surt(url)
        host = key.partition(")")[0]
        if match_type is MatchType.PREFIX:
            key += url[-1] if url[-1] in "/?" and url[-1] != key[-1] else ""
            return cls(key, key[:-1] + chr(ord(key[-1]) + 1), url, match_type)
        if match_type is MatchType.EXACT:
            return cls.exactly(url)
        # A host's own keys go on with ")", and those of its subdomains with ",".
        last = "*" if match_type is MatchType.HOST else "-"
        return cls(f"{host})", host + last, url, match_type)


class Hit(NamedTuple):
    status: int
    record: DomainRecord

    @classmethod
    def from_cdx(cls, row: dict[str, str], timestamp: str) -> "Hit":
        record = DomainRecord(
            row["filename"], row["url"], int(row["offset"]), int(row["length"]),
            row.get("digest"), row.get("encoding") or row.get("charset"),
            datetime.fromisoformat(f"{timestamp[:8]}T{timestamp[8:]}"),
        )  # fmt: skip
        status = row.get("status", "200")  # Where the index has none, the download will tell.
        return cls(int(status) if status.isdecimal() else 0, record)


class Query:
    """A search of Common Crawl's index for the captures of some URLs.

    `crawls` are ids such as CC-MAIN-2024-22, or URLs of their indexes. The default is all.
    """

    def __init__(
        self,
        urls: str | Iterable[str],
        match_type: MatchType | str = MatchType.EXACT,
        *,
        since: Moment = None,
        to: Moment = None,
        limit: int | None = None,
        crawls: str | Iterable[str] = (),
        unique_urls: bool = False,
    ) -> None:
        if match_type not in list(MatchType):
            raise UsageError(f"match_type is one of {', '.join(MatchType)}, not {match_type!r}.")
        self.since, self.to = in_utc(since), in_utc(to)
        self.limit, self.unique_urls = limit, unique_urls
        self.crawls = list(dict.fromkeys(crawls.split() if isinstance(crawls, str) else crawls))
        self.scopes: list[Scope] = []  # Sorted, and none inside another.
        named = [urls] if isinstance(urls, str) else urls
        scopes = [Scope.of(url, MatchType(match_type)) for url in named]
        for scope in sorted(scopes):
            while self.scopes and self.scopes[-1].start == scope.start:
                self.scopes.pop()
            if not self.scopes or scope.end > self.scopes[-1].end:
                self.scopes.append(scope)
        for crawl in self.crawls:
            crawl_id(crawl)
        if not self.scopes:
            raise UsageError("A query needs at least one URL.")
        if self.since and self.to and self.since > self.to:
            raise UsageError(f"since ({self.since}) is later than to ({self.to}).")
        if limit is not None and limit < 1:
            raise UsageError(f"limit must be 1 or more, or None for no limit; not {limit}.")

    def __repr__(self) -> str:
        return f"Query({vars(self)})"


class Search(NamedTuple):
    """As much of a query as an index answers at a time."""

    query: Query
    crawl: str
    scopes: Sequence[Scope]
    only_200: bool

    @property
    def subsets(self) -> Sequence[str]:
        """Pages are in "warc". A robots.txt is no page, so it comes only when it is asked for."""
        wants_robots = any(scope.start.endswith(")/robots.txt") for scope in self.scopes)
        return SUBSETS[: 1 + wants_robots] if self.only_200 else SUBSETS

    def admits(self, hit: Hit) -> bool:
        since, to, record = self.query.since, self.query.to, hit.record
        subset = next((name for name in SUBSETS if f"/{name}/" in record.filename), "warc")
        return (
            (hit.status == 200 or not self.only_200)
            and subset in self.subsets
            and (since or datetime.min)
            <= (record.timestamp or datetime.min)
            <= (to or datetime.max)
        )


class Index:
    """Answers a search a page at a time. A cursor is plain data, so any worker can use it."""

    scopes_at_once = 1

    def page(self, crawl: Crawl, search: Search, cursor: Any) -> tuple[list[Hit], Any]:
        """The hits at this cursor, and the next one. None is both the first cursor and the end."""
        raise NotImplementedError

    def skip(self, cursor: Any) -> Any:
        """The cursor after one whose page failed, if that can be known."""

    def review(self, crawl: Crawl, result: Result) -> None:
        """The run has ended or is stopping."""

    def __repr__(self) -> str:
        return type(self).__name__


def crawl_id(crawl: str) -> str:
    if not (found := CRAWL_NAME.fullmatch(crawl)):
        raise UsageError(f"{crawl!r} names no crawl. Give an id such as CC-MAIN-2024-22.")
    return found[1].upper()


def list_crawls(crawl: Crawl, since: datetime | None, to: datetime | None) -> list[str]:
    """The crawls that ran within these times, newest first."""
    url = f"{crawl.settings.cc_index_url.rstrip('/')}/collinfo.json"
    try:
        return [
            crawl_id(listed["id"])
            for listed in msgspec.json.decode(ask_index(crawl, url))
            if not (since and listed.get("to") and listed["to"][:10] < since.isoformat()[:10])
            and not (to and listed.get("from") and listed["from"][:10] > to.isoformat()[:10])
        ]
    except UNREADABLE:
        raise DownloadError(f"{url} is no list of crawls", permanent=True) from None
