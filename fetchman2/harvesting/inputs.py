"""What the user gives: addresses, and files of them."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from fetchman2.errors import UsageError
from fetchman2.secrets import redact, showable
from fetchman2.textfiles import read_text
from fetchman2.web import urls
from fetchman2.web.domains import suffix_list

log = logging.getLogger("fetchman2")

_FILE_ENDINGS = (".md", ".zip")  # These are top-level domains too, but rarely meant as such.


class BadLine(NamedTuple):
    file: str
    number: int
    text: str
    reason: str


class Inputs(NamedTuple):
    addresses: list[str]  # In normal form, each once.
    bad_lines: list[BadLine]


class SkippedLines:
    """A hook that lists the lines of an input file that are no URL."""

    def __init__(self, lines: list[BadLine]) -> None:
        self._lines = lines
        self._path = path = Path("skippedurls.txt")
        if path.exists() and any(map(path.samefile, {line.file for line in lines})):
            raise UsageError(f"{path} is where lines that are no URL go. Rename your list.")

    def open(self, _crawl: object) -> None:
        rows = (f"{bad.text}\t{bad.file}, line {bad.number}: {bad.reason}\n" for bad in self._lines)
        try:
            self._path.write_text("".join(rows), "utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {self._path}: {error.strerror}.") from None

    def review(self, _crawl: object, _result: object) -> None:
        log.warning("Input lines that are no URL: %d. See %s.", len(self._lines), self._path)


def gather(given: Any) -> Inputs:
    """`given` is one or more addresses and paths of files that list addresses."""
    addresses: list[str] = []
    bad_lines: list[BadLine] = []
    for one in [given] if isinstance(given, str | os.PathLike) else given:
        if isinstance(one, os.PathLike) or ("://" not in one and os.path.isfile(one)):
            addresses += _read_list(Path(one), bad_lines)
            continue
        try:
            addresses.append(_address(one.strip()))
        except ValueError as reason:
            shown = redact(one)[:200]
            raise UsageError(f"{shown!r} is no file, and no address: {reason}.") from None
    if not addresses:
        raise UsageError("Name a sitemap, a site, or a file that lists them.")
    return Inputs(list(dict.fromkeys(addresses)), bad_lines)


def _read_list(path: Path, bad_lines: list[BadLine]) -> Iterable[str]:
    text = read_text(path, "The list of sitemaps")
    addresses = []
    for number, line in enumerate(text.splitlines(), 1):
        # A spreadsheet adds quotes and empty cells; a copy from robots.txt adds its label.
        line = re.sub(r"(?i)^sitemap:", "", line.strip("\ufeff\x1a\"', ;\t\xa0")).strip()
        if line and not line.startswith("#"):
            try:
                addresses.append(_address(re.split(r"\s#", line)[0].rstrip()))
            except ValueError as reason:
                bad_lines.append(BadLine(str(path), number, showable(line), str(reason)))
    if not addresses:
        raise UsageError(
            f"{path} holds no address. It should list sitemaps or sites, one a line; "
            "a sitemap itself is given by its URL."
        )
    return addresses


def _address(text: str) -> str:
    """Raises ValueError with the reason."""
    scheme, has_scheme, _ = text.partition("://")
    if re.search(r"""\s|[,;]["']?https?://""", text):
        raise ValueError("it holds a space, or more than one value")
    if has_scheme and scheme.lower() not in ("http", "https"):
        raise ValueError("only http and https can be fetched")
    try:
        url = urls.parse(text if has_scheme else f"https://{text}")
    except UsageError:
        raise ValueError("its host or port is not valid") from None
    host = urls.host_of(url)
    is_domain = has_scheme or suffix_list().privatesuffix(host, accept_unknown=False)
    if not has_scheme and (not is_domain or "@" in text or host.endswith(_FILE_ENDINGS)):
        raise ValueError("it has no http:// or https://, and is no domain name")
    return url.partition("#")[0]
