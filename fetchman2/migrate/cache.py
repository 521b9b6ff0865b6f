"""Answers from disk: the page cache, a saved copy of a site, and `file:` folders."""

import configparser
import mimetypes
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from fetchman2.errors import Refused
from fetchman2.extension import Attempt
from fetchman2.migrate.config import Option
from fetchman2.migrate.items import Item
from fetchman2.migrate.step import Step
from fetchman2.web.request import Request, digest
from fetchman2.web.response import Response

INDEX_FILES = ("index.html", "index.htm", "index.xhtml", "default.htm", "index.php", "index.asp")
_KEPT_STATUSES = (200, 301, 308)  # A temporary redirect may lead to a login form.
_KEPT_HEADERS = ("content-type", "location", "refresh", "last-modified")


class CacheStep(Step):
    """Keeps each answer on disk, so that the next run need not ask the site again."""

    declared = {
        "output": Option("var/funnelwebcache/${crawler:url}/", "Where to; empty: store nothing"),
        "condition": Option("python:True", "python:False turns it off"),
    }

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        return items  # The crawler stores as it goes, so that a killed crawl has lost nothing.


def cache_folder(written: str) -> Path:
    """The folder for an option that may have a URL in it, password and all."""
    before, url = (re.split(r"https?://(?:.*@)?", written, maxsplit=1) + [""])[:2]  # noqa: RUF005
    return Path(before + re.sub(r"[^\w./-]|\.\.", "_", url)).expanduser()


def _metadata(file: Path) -> Path:
    return file.with_name(f"{file.name}.metadata")


class CacheWriter:
    """A hook of the crawl."""

    def __init__(self, disk: "Disk") -> None:
        self._disk = disk

    def forget(self, url: str) -> None:
        _metadata(self._disk.entry(Request(url))).unlink(missing_ok=True)

    def after_task(self, task: Attempt) -> None:
        response = task.response
        if response is None or task.request.downloader == Disk.name:
            return
        file = self._disk.entry(task.request)
        _metadata(file).unlink(missing_ok=True)
        if response.status_code in _KEPT_STATUSES:
            lines = ["[answer]", f"status = {response.status_code}"]
            lines += [
                f"{n} = {response.headers[n]}" for n in _KEPT_HEADERS if n in response.headers
            ]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(response.content)
            # An entry counts once its metadata is there, so that appears last, and whole.
            partial = file.with_name(f"{file.name}.partial")
            partial.write_text("\n".join(lines) + "\n", "utf-8")
            partial.replace(_metadata(file))


class Disk:
    """A downloader for a folder that holds cache entries, or the site's files under their paths."""

    name = "disk"
    offline = True

    def __init__(self, folder: Path, site: str, *, logged_in: bool) -> None:
        self._folder, self._site = folder.resolve(), site
        self._viewer = b"member" if logged_in else b"visitor"  # They see different pages.

    def entry(self, request: Request) -> Path:
        """A URL can be both a page and a folder, and longer than any name, so entries lie flat."""
        readable = re.sub(r"[^A-Za-z0-9.]+", "-", request.url.removeprefix(self._site))[-80:]
        return self._folder / f"{digest(request.fingerprint(), self._viewer).hex()[:16]}-{readable}"

    def find(self, request: Request) -> Path | None:
        if _metadata(entry := self.entry(request)).is_file():
            return entry
        path, mark, query = request.url[len(self._site) :].partition("?")
        path = unquote(path, errors="surrogateescape")
        if not path or path.endswith("/"):
            names = [f"{path}{index}{mark}{unquote(query)}" for index in INDEX_FILES]
        else:  # wget keeps the query in the name, and may add .html.
            names = [f"{path}{mark}{unquote(query)}{ending}" for ending in ("", ".html")]
            names += [f"{path}/{index}" for index in INDEX_FILES if not query]
        for name in names:
            file = self._folder / name.lstrip("/")
            # Neither an escaped "../" nor a symbolic link may lead out of the folder.
            if os.path.isfile(file) and file.resolve().is_relative_to(self._folder):
                return file
        return None

    def download(self, request: Request) -> Response:
        plain = request.url.partition("?")[0]
        if (file := self.find(request)) is None:
            if plain != request.url:  # A file is the same whatever the query, such as ?v=2.
                return Response(request, 301, {"location": plain})
            return Response(request, 404)
        is_folder = file.name in INDEX_FILES and not unquote(plain).endswith(("/", file.name))
        if is_folder and plain == request.url and not plain.endswith(file.stem):
            return Response(request, 301, {"location": f"{plain}/"})
        if request.max_size and file.stat().st_size > request.max_size:
            raise Refused("max_size", f"It is over {request.max_size:,} bytes")
        try:
            content = file.read_bytes()
        except OSError as error:
            raise Refused("unreadable", f"Cannot read it: {error.strerror}") from None
        headers = {"content-type": _guess_type(file.name, content)}
        stored = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            stored.read(_metadata(file), "utf-8")
        except (configparser.Error, UnicodeError):
            raise Refused("unreadable", f"{_metadata(file).name} is no INI file") from None
        for section in stored.values():
            headers |= {n: section[n] for n in ("status", *_KEPT_HEADERS) if n in section}
        return Response(request, int(headers.pop("status", 200)), headers, content)

    def close(self) -> None:
        pass


def _guess_type(name: str, content: bytes) -> str:
    """A saved page may be called page.php, or have no extension at all."""
    if re.match(rb"(?is)\W{0,3}\s*(<[?!].*?>\s*){0,5}<(html|head|body)\b", content[:1024]):
        return "text/html"
    guessed, compression = mimetypes.guess_type("/" + name.partition("?")[0])
    if name.endswith(".html"):
        return "text/html"
    return guessed if guessed and not compression else "application/octet-stream"
