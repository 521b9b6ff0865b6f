"""CmonCrawl's output folders: numbered files, in `directory_K/` if their number is capped."""

import logging
import mimetypes
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from fetchman2.errors import StoreError, UsageError
from fetchman2.packing import pack, unpack
from fetchman2.stores.contract import Record, Written
from fetchman2.stores.journal import JournalStore, name_aside
from fetchman2.stores.refusals import convert_each

log = logging.getLogger("fetchman2")
_to_json = msgspec.json.Encoder(order="sorted").encode
ORIGINS = ".origins"  # Beside saved pages: a line of JSON for each, with its URL and time.


class Origin(msgspec.Struct):
    file: str
    url: str | None = None
    timestamp: datetime | None = None


class _Folder(JournalStore):
    """A checkpoint is (a file's number, its items, its size, the layout).

    After a crash the same items come again in the same order, and overwrite themselves.
    """

    blocking = True
    own_files: re.Pattern[str]

    def __init__(
        self, path: str | os.PathLike[str], items_per_file: int, files_per_directory: int | None
    ) -> None:
        super().__init__(path)
        self.journal = self.path / ".fetchman2.lock"  # It only keeps out a second writer.
        if items_per_file < 1 or (files_per_directory is not None and files_per_directory < 1):
            raise UsageError("A file and a directory must each hold at least one entry.")
        self._layout = items_per_file, files_per_directory
        self._items_per_file, self._files_per_directory = self._layout

    def file_name(self, item: dict[str, Any]) -> str:
        raise NotImplementedError

    def open(self) -> None:
        if self.path.is_file():
            raise StoreError(f"Cannot write {self.name}: it is a file, not a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.path).close()

    def require_apart_from(self, inputs: Iterable[str]) -> None:
        earlier = set(self._earlier())
        for name in inputs if earlier else ():
            if (path := Path(name).resolve()) in earlier or path.parent in earlier:
                raise UsageError(f"{name} is in the output folder. Choose another for the output.")

    def _earlier(self) -> list[Path]:
        return [path for path in self.path.glob("*") if self.own_files.fullmatch(path.name)]

    def prepare(self, checkpoint: bytes) -> bytes:
        if not checkpoint:
            self.clear_the_way()
            return pack([0, 0, 0, self._layout])
        number, count, size, layout = unpack(checkpoint)
        self._items_per_file, self._files_per_directory = layout  # As the run was begun.
        if count:
            path = self._path_of(number, {})
            if not path.exists() or path.stat().st_size < size:
                log.warning("%s was changed, or is on another machine. Going on after it.", path)
                return pack([number + 1, 0, 0, layout])
        return checkpoint

    def clear_the_way(self) -> None:
        if earlier := self._earlier():
            aside = name_aside("earlier", time.time(), lambda name: (self.path / name).exists())
            (self.path / aside).mkdir()
            for path in earlier:
                path.rename(self.path / aside / path.name)
            log.warning("Moved the earlier output to %s.", self.path / aside)

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        encoded, rejected = convert_each(records, lambda record: self.encode(record.item))
        number, count, size, layout = unpack(checkpoint)
        start, begun = 0, []
        while share := encoded[start : start + self._items_per_file - count]:
            path = self._path_of(number, share[0][0].item)
            path.parent.mkdir(exist_ok=True)
            size += _append(path, b"".join(item for _, item in share), after=size)
            begun.append((path, share[0][0].item))
            start, count = start + len(share), count + len(share)
            if count == self._items_per_file:
                number, count, size = number + 1, 0, 0
        self.note_origins(begun)
        return Written(pack([number, count, size, layout]), rejected)

    def note_origins(self, written: list[tuple[Path, dict[str, Any]]]) -> None:
        """Keep what the files' contents do not tell."""

    def _path_of(self, number: int, item: dict[str, Any]) -> Path:
        folder = self.path
        if self._files_per_directory:
            directory, number = divmod(number, self._files_per_directory)
            folder /= f"directory_{directory}"
        return folder / f"{number}_{self.file_name(item)}"

    def forget(self) -> None:
        self.journal.unlink(missing_ok=True)


class JsonLinesFolder(_Folder):
    """A store that writes items to `0_file.jsonl`, `1_file.jsonl` and so on, in a folder."""

    own_files = re.compile(r"directory_\d+|\d+_file\.jsonl")

    def __init__(
        self,
        path: str | os.PathLike[str],
        max_crawls_per_file: int = 500_000,
        max_directory_size: int | None = None,
    ) -> None:
        super().__init__(path, max_crawls_per_file, max_directory_size)

    def file_name(self, item: dict[str, Any]) -> str:
        return "file.jsonl"

    def encode(self, item: dict[str, Any]) -> bytes:
        return _to_json(item) + b"\n"


class PageFolder(_Folder):
    """One file for each item of SavePages, named after its URL."""

    own_files = re.compile(rf"directory_\d+|\d+_https?:.*|{re.escape(ORIGINS)}")

    def __init__(self, path: str | os.PathLike[str], max_directory_size: int | None = None) -> None:
        super().__init__(path, 1, max_directory_size)

    def file_name(self, item: dict[str, Any]) -> str:
        name = re.sub(r"[/\\\0-\x1f\x7f]", "_", item.get("url") or "unknown")[:100]
        name = name.encode()[:200].decode(errors="ignore")  # A file name has 255 bytes at most.
        ending = (
            ".html" if "html" in item else mimetypes.guess_extension(item.get("media_type", ""))
        )
        return name + (".truncated" if item.get("truncated") else "") + (ending or ".bin")

    def encode(self, item: dict[str, Any]) -> bytes:
        page = item.get("html", item.get("content"))
        if not isinstance(page, str | bytes):
            raise TypeError("it has no `html` or `content`")
        return page.encode() if isinstance(page, str) else page

    def note_origins(self, written: list[tuple[Path, dict[str, Any]]]) -> None:
        lines = defaultdict(list)
        for path, item in written:
            origin = Origin(path.name, item.get("url"), item.get("timestamp"))
            lines[path.parent].append(b"\n" + _to_json(origin))  # A crash may have torn the last.
        for folder, some in lines.items():
            _append(folder / ORIGINS, b"".join(some))


def read_origins(folder: Path) -> dict[str, Origin]:
    """By file name."""
    origins = {}
    with suppress(FileNotFoundError), (folder / ORIGINS).open("rb") as lines:
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeError):  # It was torn, and written again.
                origin = msgspec.json.decode(line, type=Origin)
                origins[origin.file] = origin
    return origins


def _append(path: Path, content: bytes, after: int | None = None) -> int:
    with path.open("ab") as file:
        file.truncate(after)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # The outbox forgets these items next.
    return len(content)
