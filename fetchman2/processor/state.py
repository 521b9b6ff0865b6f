"""`self.state`: a dict that lasts through a resume, and that the fleet shares."""

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from fetchman2.errors import UsageError
from fetchman2.packing import pack_exactly, unpack

SPACE = "processor/state"
_ABSENT: Any = object()


class Spaces(Protocol):
    def latest(self, space: str, key: str) -> bytes | None: ...
    def scan(self, space: str) -> Iterator[tuple[str, bytes]]: ...
    def put(self, space: str, key: str, value: bytes) -> None: ...
    def delete(self, space: str, key: str) -> None: ...


@dataclass(slots=True)
class _Held:
    """A value in the hands of user code, which may change it in place."""

    value: Any = _ABSENT
    stored: bytes | None = None  # What it was read from.
    unchanged: bytes | None = None  # How it packed then.
    holders: set[object] = field(default_factory=set)


class ProcessorState(MutableMapping[str, Any]):
    """A processor's `self.state`: a dict that lasts through a resume, shared by all workers."""

    # A worker's callbacks hold the same objects, as they would with a plain dict. When an attempt
    # ends, `save` puts the changes to what it held into its commit.

    def __init__(
        self, spaces: Spaces, attempt: Callable[[], object], commit: Callable[[], None]
    ) -> None:
        self._spaces, self._attempt, self._commit = spaces, attempt, commit
        self._held: dict[str, _Held] = {}
        self.keys_held: dict[object, list[str]] = {}  # By attempt; None stands for other code.

    def _hold(self, key: str) -> _Held:
        if not isinstance(key, str):
            raise UsageError(f"The keys of self.state are text, not {key!r}. Use str(...).")
        held, attempt = self._held.setdefault(key, _Held()), self._attempt()
        if attempt not in held.holders:
            held.holders.add(attempt)
            self.keys_held.setdefault(attempt, []).append(key)
        return held

    def __getitem__(self, key: str) -> Any:
        held = self._hold(key)
        stored = self._spaces.latest(SPACE, key)
        if stored != held.stored and _packed(key, held.value) == held.unchanged:
            held.value = _ABSENT if stored is None else unpack(stored)
            held.stored, held.unchanged = stored, _packed(key, held.value)
        if held.value is _ABSENT:
            raise KeyError(key)
        return held.value

    def __setitem__(self, key: str, value: Any) -> None:
        _packed(key, value)  # So that a mistake is raised where it is made.
        held = self._hold(key)
        held.value, held.unchanged = value, b""  # No value packs like that.
        if self._attempt() is None:  # Pages may be handled before `start_requests` has ended.
            self._write(key, held)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = _ABSENT

    def __iter__(self) -> Iterator[str]:
        self._commit()
        keys = {key for key, _ in self._spaces.scan(SPACE)}
        held = list(self._held)
        return iter(sorted(keys.difference(held).union(key for key in held if key in self)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def save(self, attempt: object = None) -> None:
        """Write what has changed of the values that this attempt, or other code, has held."""
        for key in self.keys_held.pop(attempt, ()):
            held = self._held[key]
            held.holders.remove(attempt)
            if not held.holders:
                del self._held[key]
            self._write(key, held)

    def _write(self, key: str, held: _Held) -> None:
        if (packed := _packed(key, held.value)) != held.unchanged:
            held.stored = held.unchanged = packed
            if packed is None:
                self._spaces.delete(SPACE, key)
            else:
                self._spaces.put(SPACE, key, packed)


def _packed(key: str, value: Any) -> bytes | None:
    try:
        return None if value is _ABSENT else pack_exactly(value)
    except UsageError as error:
        raise UsageError(f"self.state[{key!r}]: {error}") from None
