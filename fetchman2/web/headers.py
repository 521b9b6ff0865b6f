"""HTTP headers: names in any case, and values that cannot start a line of their own."""

import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from functools import lru_cache
from typing import Self, TypeVar, overload

from fetchman2.errors import UsageError
from fetchman2.secrets import MASK, is_secret

_Default = TypeVar("_Default")
_AS_SPACES = bytes.maketrans(b"\0\r\n", b"   ")  # So that a received value may be sent again.
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


@lru_cache(maxsize=256)
def is_token(text: str) -> bool:
    return _TOKEN.fullmatch(text) is not None


def wire_form(text: str) -> bytes:
    """Latin-1, so that a received value, such as a cookie, goes back as the bytes that came."""
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


@lru_cache(maxsize=128)
def _read_line(line: bytes) -> tuple[str, tuple[str, ...]]:
    """Its key and its field. A server sends mostly the same lines each time."""
    text = line.rstrip(b"\r\n").translate(_AS_SPACES).decode("latin-1")
    if text.startswith((" ", "\t")):
        return "", (text.strip(),)
    name, colon, value = text.partition(":")
    name = name.strip()
    return (name.lower(), (name, value.strip(" \t"))) if colon and name else ("", ())


class Headers(MutableMapping[str, str]):
    """A mapping of HTTP headers, whose names match in any case.

    Repeated headers read as one, joined by commas; `getall` keeps them apart.
    """

    __slots__ = ("_fields",)

    def __init__(self, headers: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        self._fields: dict[str, tuple[str, ...]] = {}  # lower-case name: (name, *values)
        if headers:
            for name, value in headers.items() if isinstance(headers, Mapping) else headers:
                self.add(name, value)

    @classmethod
    def from_lines(cls, lines: Iterable[bytes]) -> Self:
        """Read received header lines, as Latin-1. A malformed line is skipped."""
        headers = cls()
        fields, key = headers._fields, ""
        longer: dict[str, list[list[str]]] = {}  # The parts of each value, if there are several.
        for line in lines:
            name, field = _read_line(line)
            if name and name not in fields:
                key = name
                fields[key] = field
            elif field and (key := name or key):
                values = longer.setdefault(key, [[fields[key][1]]])
                if name:
                    values.append([field[1]])
                else:  # An old-style continuation of the line before.
                    values[-1].append(field[0])
        for key, values in longer.items():
            fields[key] = (fields[key][0], *map(" ".join, values))
        return headers

    def add(self, name: str, value: str) -> None:
        """Add a value beside any that the name has."""
        key = name.lower()
        self._fields[key] = (*self._fields.get(key, (name,)), _checked(name, value))

    @overload
    def get(self, name: str, /) -> str | None: ...
    @overload
    def get(self, name: str, /, default: _Default) -> str | _Default: ...
    def get(self, name: str, /, default: object = None) -> object:
        """A header's value, or the default. Mapping's own `get` is slower."""
        field = self._fields.get(name.lower())
        if field is None:
            return default
        return field[1] if len(field) == 2 else ", ".join(field[1:])

    def getall(self, name: str) -> list[str]:
        """Every value of a name."""
        return list(self._fields.get(name.lower(), ())[1:])

    def pairs(self) -> list[tuple[str, str]]:
        """Every name and value, in order."""
        return [(field[0], value) for field in self._fields.values() for value in field[1:]]

    def last_values(self) -> dict[str, str]:
        return {field[0]: field[-1] for field in self._fields.values()}

    def overlay(self, other: "Headers") -> None:
        """Like `update`, without checking again what is checked already."""
        self._fields |= other._fields

    def copy(self) -> "Headers":
        twin = Headers()
        twin._fields = self._fields.copy()
        return twin

    def without_credentials(self) -> "Headers":
        twin = Headers()
        twin._fields = {key: field for key, field in self._fields.items() if not is_secret(key)}
        return twin

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._fields[name.lower()][1:])

    def __setitem__(self, name: str, value: str) -> None:
        self._fields[name.lower()] = (name, _checked(name, value))

    def __delitem__(self, name: str) -> None:
        del self._fields[name.lower()]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self._fields

    def __iter__(self) -> Iterator[str]:
        return (field[0] for field in self._fields.values())

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        shown = {name: MASK if is_secret(name) else value for name, value in self.items()}
        return f"Headers({shown})"


def _checked(name: str, value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    if not is_token(name):
        raise UsageError(f"{name!r} is not a header name.")
    if "\n" in text or "\r" in text or "\0" in text:
        raise UsageError(f"The value of header {name!r} holds a line break or a NUL.")
    return text
