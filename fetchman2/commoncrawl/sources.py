"""The files that captures can come from: record files, WARC and ARC files, and saved pages."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from fetchman2.commoncrawl.data import is_remote
from fetchman2.commoncrawl.folders import Origin, read_origins
from fetchman2.commoncrawl.records import Capture, DomainRecord, Moment, PipeMetadata, in_utc
from fetchman2.errors import UsageError
from fetchman2.web.request import Request

Name = str | os.PathLike[str]

_ARCHIVE_NAME = re.compile(r"(?i)\.(warc|arc|wet)(\.gz)?$")
RECORD_ENDINGS, PAGE_ENDINGS = (".jsonl", ".jsonl.gz"), (".html", ".htm", ".xhtml")
_OWN_URL = (
    "link[rel='canonical']::attr(href)",
    "meta[property='og:url']::attr(content)",
    "link[rel='home']::attr(href)",
)
_MODES = "The mode `html` reads saved pages, and `record` reads record files and archives."


class _Line(msgspec.Struct):
    domain_record: DomainRecord
    additional_info: Any = None


_LINE = msgspec.json.Decoder(_Line, strict=False)


def is_archive(name: str) -> bool:
    return is_remote(name) or bool(_ARCHIVE_NAME.search(name))


def existing(names: Name | Iterable[Name], endings: tuple[str, ...]) -> list[str]:
    """A folder stands for its files with those endings, and those in a download's directories."""
    found: list[str] = []
    for given in [names] if isinstance(names, str | os.PathLike) else names:
        path = Path(name := os.fspath(given))
        if path.is_dir():
            listed = [*path.glob("*"), *path.glob("directory_*/*")]
            if not (inside := [file for file in listed if file.name.lower().endswith(endings)]):
                raise UsageError(f"The folder {name!r} has no *{endings[0]} files. {_MODES}")
            found += sorted(map(str, inside))
        elif path.is_file() or is_remote(name):
            found.append(name)
        else:
            raise UsageError(f"There is no file {name!r}.")
    return list(dict.fromkeys(found))


def read_record_file(name: str) -> Iterator[tuple[DomainRecord, dict[str, Any]] | str]:
    """Each line's record and additional_info, or else what is wrong with it."""
    opener: Any = gzip.open if name.lower().endswith(".gz") else open
    try:
        with opener(name, "rt", encoding="utf-8-sig", errors="surrogateescape") as lines:
            for number, text in enumerate(lines, 1):
                if not text.strip():
                    continue
                try:
                    line = _LINE.decode(text)
                except (msgspec.DecodeError, UnicodeError) as error:
                    why = "it is not UTF-8" if isinstance(error, UnicodeError) else error
                    yield f"Line {number} of {name} is no domain_record on one line: {why}"
                else:
                    info = line.additional_info
                    yield line.domain_record, info if isinstance(info, dict) else {}
    except (OSError, EOFError, zlib.error) as error:
        yield f"Cannot read {name} to its end: {error}"


class HtmlFiles:
    """Saved pages. `url` and `date` outrank what a download has noted, and a canonical URL."""

    def __init__(
        self, names: Name | Iterable[Name], url: str | None = None, date: Moment = None
    ) -> None:
        self.names = existing(names, PAGE_ENDINGS)
        for name in self.names:
            if is_archive(name) or name.lower().endswith(RECORD_ENDINGS):
                raise UsageError(f"{name!r} is no saved page. {_MODES}")
        self.url, self.date = url, in_utc(date)
        self._origins = cache(read_origins)

    def __repr__(self) -> str:
        given = {"names": self.names, "url": self.url, "date": self.date}
        return f"HtmlFiles({given})"

    def read(self, name: str, request: Request, now: Moment) -> Capture:
        path = Path(name)
        page = Capture(request, 200, {"Content-Type": "text/html"}, path.read_bytes())
        origin = self._origins(path.parent).get(path.name) or Origin(path.name)
        named = filter(None, (page.css(query).get() for query in _OWN_URL))
        url = self.url or origin.url or next(named, "")
        moment = self.date or in_utc(origin.timestamp or now)
        record = DomainRecord(path.name, url.strip(), 0, len(page.content), timestamp=moment)
        is_cut = name.endswith(".truncated.html")
        page.metadata = PipeMetadata(record, truncated="length" if is_cut else None)
        return page
