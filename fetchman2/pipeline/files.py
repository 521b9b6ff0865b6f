"""Downloads the files that an item names, and adds their paths and checksums to it."""

import hashlib
import os
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import gevent
from gevent.lock import Semaphore
from itemadapter import ItemAdapter

from fetchman2.errors import HttpError, RequestError, Retry, Skip, UsageError
from fetchman2.pipeline.contract import ItemPipeline
from fetchman2.secrets import redact
from fetchman2.web.filenames import (
    COMMON_EXTENSIONS,
    file_name_for,
    telling_extension,
    with_extension,
)
from fetchman2.web.request import Request


class FilesPipeline(ItemPipeline):
    """Downloads an item's `file_urls` into a folder, and adds the results to it as `files`.

    A file is fetched once in a run, or not at all while its copy is younger than `max_age`.
    """

    urls_field, results_field = "file_urls", "files"

    def __init__(
        self,
        folder: str | os.PathLike[str],
        urls_field: str | None = None,
        results_field: str | None = None,
        *,
        max_age: float = 0.0,
        **request_options: Any,
    ) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.urls_field = urls_field or self.urls_field
        self.results_field = results_field or self.results_field
        self._max_age = max_age
        self._options = request_options
        self._locks: WeakValueDictionary[Path, Semaphore] = WeakValueDictionary()
        # A file's answer may give it another than its URL has. These are the ones to look for.
        self._extensions = {"", *COMMON_EXTENSIONS}
        Request("https://example.invalid/", **request_options)  # A mistake in them shows here.

    def open(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with os.scandir(self.folder) as entries:
                self._extensions.update(telling_extension(entry.name) for entry in entries)
        except OSError as error:
            raise UsageError(f"Cannot write files to {self.folder}: {error.strerror}.") from None

    def process_item(self, item: Any) -> None:
        fields = ItemAdapter(item)
        if (named := fields.get(self.urls_field)) is not None:
            links = [named] if isinstance(named, str) else named
            fields[self.results_field] = [self._result(link) for link in links]

    def _result(self, link: Any) -> dict[str, Any]:
        result = {"url": link, "path": None, "size": None, "sha256": None, "error": None}
        request = None
        try:
            request = Request(str(link), **self._options)
            request = request.replace(save_to=self.folder / file_name_for(request.url))
            path, size, checksum = self._obtain(request)
        except (RequestError, Retry, Skip, UsageError) as error:
            self.crawl.stats.inc_value("files/failed")
            message = redact(f"The file {str(link)[:200]!r} failed: {error}")
            self.crawl.log_failure("file", message)
            if (
                request
                and (attempt := self.crawl.attempt)
                and isinstance(error, RequestError | Retry)
            ):
                attempt.lacks(request, error)
            return result | {"error": str(error)}
        name = str(path.relative_to(self.folder))
        return result | {"path": name, "size": size, "sha256": checksum}

    def _obtain(self, request: Request) -> tuple[Path, int, str]:
        path = Path(str(request.save_to))
        lock = self._locks.setdefault(path, Semaphore())
        while lock.locked():  # Another item's download of it is not the callback's doing.
            with self.crawl.waiting():
                lock.wait()
        with lock:
            if copy := self._fresh_copy(path.name):
                self.crawl.stats.inc_value("files/reused")
                return copy, copy.stat().st_size, gevent.get_hub().threadpool.apply(_sha256, [copy])
            response = self.crawl.fetch(request)
            if response.file is None:
                raise HttpError(response)
            self._extensions.add(telling_extension(response.file.path))
        self.crawl.stats.inc_value("files/downloaded")
        return Path(response.file.path), response.file.size, response.file.sha256

    def _fresh_copy(self, name: str) -> Path | None:
        # A file's time is coarser than the clock, so it can seem a little older than it is.
        oldest = self.crawl.run.started - self._max_age - 0.01
        names = {with_extension(name, extension) for extension in self._extensions}
        copies = [path for path in map(self.folder.joinpath, names) if path.is_file()]
        newest = max(copies, key=os.path.getmtime, default=None)
        return newest if newest and newest.stat().st_mtime >= oldest else None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ImagesPipeline(FilesPipeline):
    """Downloads an item's `image_urls`, and adds the results to it as `images`."""

    urls_field, results_field = "image_urls", "images"
