"""A body on its way to disk. The file gets its name only when it is whole."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Self

from fetchman2.errors import Halt
from fetchman2.web.filenames import extension_for, file_name_for, with_extension
from fetchman2.web.redirects import refreshes_to
from fetchman2.web.response import Response, SavedFile

HEAD_BYTES = 256 * 1024  # Enough of the body for hooks to recognise a login or error page.


class Sink:
    """The file that a `save_to` body is streamed into."""

    def __init__(self, path: str) -> None:
        self.head = b""
        self.size = 0
        self._path = Path(path)
        self._partial = self._path.with_name(f".{os.urandom(8).hex()}.partial")
        self._checksum = hashlib.sha256()

    @cached_property
    def file(self) -> IO[bytes]:
        """On Linux it has no name at all, so that not even a kill leaves anything behind."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            return open(os.open(self._path.parent, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
        except (AttributeError, OSError):
            return self._partial.open("w+b")

    def write(self, chunk: bytes) -> None:
        """Add the next piece of the body."""
        with self._halting_on_error():
            self.file.write(chunk)
        self._checksum.update(chunk)
        self.size += len(chunk)
        if len(self.head) < HEAD_BYTES:
            self.head += chunk[: HEAD_BYTES - len(self.head)]

    def keep(self, response: Response) -> Response:
        """Name the file, if this is a good answer."""
        if not 200 <= response.status_code < 300 or refreshes_to(response.request, response):
            return response
        if response.content is not self.head:  # A hook made it, or a downloader that cannot stream.
            with Sink(str(self._path)) as fresh:
                fresh.write(response.content)
                response.content = fresh.head
                return fresh.keep(response)
        if self._path.name == file_name_for(response.request.first_url):  # Not the user's choice.
            extension = extension_for(
                response.url, response.headers, response.media_type, self.head
            )
            self._path = self._path.with_name(with_extension(self._path.name, extension))
        with self._halting_on_error():
            self.file.flush()
            if not self._partial.exists():
                descriptor = self.file.fileno()
                # Any `src_dir_fd` makes Python call linkat, which can follow this link.
                link = partial(os.link, f"/proc/self/fd/{descriptor}", src_dir_fd=descriptor)
                try:
                    link(self._path)  # In one step, so that a kill leaves no other name behind.
                except FileExistsError:
                    link(self._partial)
            if self._partial.exists():
                self._partial.replace(self._path)
        response.file = SavedFile(str(self._path), self.size, self._checksum.hexdigest())
        return response

    @contextmanager
    def _halting_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Halt(f"Cannot write {self._path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "file" in self.__dict__:
            with suppress(OSError):  # A full disk fails here again.
                self.file.close()
            self._partial.unlink(missing_ok=True)
