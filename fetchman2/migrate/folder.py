"""An output folder: which of its files are ours, and changing them without losing anyone's work."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from fetchman2.migrate.oldsite import has_changed
from fetchman2.web.request import digest


class Record(msgspec.Struct, omit_defaults=True):
    """A line of the manifest. Of several for one name, the last holds."""

    name: str
    origin: str | None = None  # Its path on the old site.
    title: str = ""
    is_link: bool = False
    former: list[str] = []  # Its earlier paths there.
    written: list[str] = []  # Digests of what we wrote: two while the file is being replaced.
    version: list[str] = []  # Of the old page, when it was last written.


class OutputFolder:
    """The manifest is told before each change, so that a kill at any point leaves no stranger."""

    def __init__(
        self,
        path: Path,
        owner: str,
        trash: Path,
        note: Callable[[str, str], None],
        *,
        overwrite: bool,
        dry_run: bool,
    ) -> None:
        self._path, self._overwrite, self._dry_run, self._note = path, overwrite, dry_run, note
        self._trash = trash / time.strftime("%Y%m%d-%H%M%S") / path.resolve().name
        self._manifest = path / f".fetchman2-{digest(owner.encode()).hex()[:8]}"
        self._partial = path / f"{self._manifest.name}.partial"
        self._unmoved: dict[str, str] = {}  # In a dry run, where a moved file still is.
        self._is_untidy = False
        self.counts: Counter[str] = Counter()
        lines = self._manifest.read_bytes().split(b"\n") if self._manifest.exists() else []
        records = {record.name: record for record in filter(None, map(_record, lines))}
        self.records = {
            name: record
            for name, record in records.items()
            if name == safe_path(quote(name)) and os.path.isfile(path / name)
        }

    def read(self, name: str) -> bytes:
        return self._file(name).read_bytes()

    def write(self, new: Record, content: bytes, version: Callable[[], list[str]]) -> None:
        name, old = new.name, self.records.get(new.name)
        present = self.read(name) if os.path.lexists(self._file(name)) else None
        new.written = [_mark(content)]
        if present == content:
            self.counts["unchanged"] += 1
            if old is not None:
                new.version = old.version if old.written == new.written else version()
                self._enter(new)
            return
        new.version = version()
        if present is not None and old is None and not self._overwrite:
            raise FileExistsError(0, "a file of someone else's is there; see the option overwrite")
        if present is not None and (old is None or _mark(present) not in old.written):
            if old is not None and not has_changed(old.version, new.version):
                self.counts["kept as edited"] += 1
                self._note(name, "kept as it was edited, with the links that it had")
                return self._enter(
                    msgspec.structs.replace(old, origin=new.origin, former=new.former)
                )
            self._keep_copy(name, "replaced")
        elif present is not None and len(content) * 2 < len(present):
            self._keep_copy(name, "has lost over half of its size")
        self.counts["written"] += 1
        if not self._dry_run:
            self._file(name).parent.mkdir(parents=True, exist_ok=True)
            either = new.written + ([] if present is None else [_mark(present)])
            self._enter(msgspec.structs.replace(new, written=either))
            self._partial.write_bytes(content)
            self._partial.replace(self._file(name))
        self.records[name] = new

    def move_all(self, moves: dict[str, str]) -> None:
        """Rename our files. One may be about to take the name of another."""
        movable = {
            old: new
            for old, new in moves.items()
            if old != new and (new in self.records or not os.path.lexists(self._path / new))
        }
        waiting = {}
        for old, new in movable.items():
            if new in self.records or os.path.isfile((self._path / new).parent):
                names = (f"{old}.{number}" for number in count(1))
                aside = next(name for name in names if not os.path.lexists(self._path / name))
                self._move(old, aside)
                waiting[aside] = new
            else:
                self._move(old, new)
        for aside, new in waiting.items():
            if new not in self.records:
                self._move(aside, new)
        self.counts["moved"] += len(movable)

    def _move(self, old: str, new: str) -> None:
        if self._dry_run:
            self._unmoved[new] = self._unmoved.get(old, old)
            self._unmoved[old] = self._partial.name
        else:
            (self._path / new).parent.mkdir(parents=True, exist_ok=True)
        self._enter(msgspec.structs.replace(self.records.pop(old), name=new))
        if not self._dry_run:
            (self._path / old).rename(self._path / new)
            self._remove_empty_folders(old)

    def remove(self, name: str) -> None:
        """Even if nobody has edited it, since the old site no longer has a copy."""
        self._keep_copy(name, "removed")
        del self.records[name]
        self.counts["removed"] += 1
        if self._dry_run:
            self._unmoved[name] = self._partial.name
        else:
            self._is_untidy = True
            self._file(name).unlink()
            self._remove_empty_folders(name)

    def close(self) -> None:
        if self._is_untidy:
            lines = (msgspec.json.encode(self.records[name]) for name in sorted(self.records))
            self._partial.write_bytes(b"\n".join(lines) + b"\n")
            self._partial.replace(self._manifest)

    def _file(self, name: str) -> Path:
        return self._path / self._unmoved.get(name, name)

    def _enter(self, record: Record) -> None:
        if self.records.get(record.name) != record and not self._dry_run:
            self._is_untidy = True
            with self._manifest.open("ab") as manifest:  # The last line may have been cut short.
                manifest.write(b"\n" + msgspec.json.encode(record))
        self.records[record.name] = record

    def _keep_copy(self, name: str, what: str) -> None:
        places = (self._trash.with_name(self._trash.name + "+" * n) / name for n in count())
        copy = next(place for place in places if not os.path.lexists(place))
        self.counts["copied to the trash first"] += 1
        self._note(name, f"{what}; what was there is in {copy}")
        if not self._dry_run:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._file(name), copy)

    def _remove_empty_folders(self, name: str) -> None:
        with suppress(OSError):  # It is not empty.
            os.removedirs((self._path / name).parent)


def _record(line: bytes) -> Record | None:
    if not line.startswith(b"{"):  # A line may also be a bare name, with escapes.
        return Record(unquote(line.strip())) if line.strip() else None
    try:
        return msgspec.json.decode(line, type=Record)
    except msgspec.DecodeError:
        return None


def _mark(content: bytes) -> str:
    # Git may check a text file out with other line ends, and that is nobody's edit.
    return digest(content.replace(b"\r\n", b"\n")).hex()[:16]


def safe_path(path: str) -> str:
    """Whatever the steps before have left in a path, it stays inside the folder."""
    names = (re.sub(r"[\x00-\x1f/\\?]|^\.+", "_", unquote(name)) for name in path.split("/"))
    return "/".join(name.encode()[:200].decode(errors="ignore") for name in names if name)
