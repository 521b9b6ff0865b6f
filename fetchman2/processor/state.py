"""`self.state`: a dict that lasts through a resume, and that the fleet shares."""

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass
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

    value: Any
    stored: bytes | None = None  # What it was read from.
    unchanged: bytes | None = b""  # How it packed then. No assigned value packs like this.


class ProcessorState(MutableMapping[str, Any]):
    """What an attempt changes is its own until `save` puts it into that attempt's commit."""

    def __init__(
        self, spaces: Spaces, attempt: Callable[[], object], commit: Callable[[], None]
    ) -> None:
        self._spaces, self._attempt, self._commit = spaces, attempt, commit
        self.held: dict[object, dict[str, _Held]] = {}  # By attempt.
        self._loose: dict[str, _Held] = {}  # Outside any attempt, as in `start_requests`.

    def _own(self) -> dict[str, _Held]:
        attempt = self._attempt()
        return self._loose if attempt is None else self.held.setdefault(attempt, {})

    def __getitem__(self, key: str) -> Any:
        own = self._own()
        held = own.get(_checked(key))
        if held is None or _packed(key, held.value) == held.unchanged:
            stored = self._spaces.latest(SPACE, key)
            if held is None or held.stored != stored:
                value = _ABSENT if stored is None else unpack(stored)
                held = own[key] = _Held(value, stored, _packed(key, value))
        if held.value is _ABSENT:
            raise KeyError(key)
        return held.value

    def __setitem__(self, key: str, value: Any) -> None:
        _packed(_checked(key), value)  # So that a mistake is raised where it is made.
        own = self._own()
        own[key] = _Held(value)
        if own is self._loose:  # Pages may be handled before `start_requests` has ended.
            self._write(key, own[key])

    def __delitem__(self, key: str) -> None:
        self[key]
        self[key] = _ABSENT

    def __iter__(self) -> Iterator[str]:
        self._commit()
        own = self._own()
        keys = {key for key, _ in self._spaces.scan(SPACE)}
        return iter(sorted((keys - own.keys()) | {key for key in list(own) if key in self}))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def save(self, attempt: object = None) -> None:
        """Write what this attempt, or else the code outside all attempts, has changed."""
        own = self._loose if attempt is None else self.held.pop(attempt, {})
        while own:
            self._write(*own.popitem())

    def _write(self, key: str, held: _Held) -> None:
        if (packed := _packed(key, held.value)) != held.unchanged:
            held.stored = held.unchanged = packed
            if packed is None:
                self._spaces.delete(SPACE, key)
            else:
                self._spaces.put(SPACE, key, packed)


def _checked(key: object) -> str:
    if not isinstance(key, str):
        raise UsageError(f"The keys of self.state are text, not {key!r}. Use str(...).")
    return key


def _packed(key: str, value: Any) -> bytes | None:
    try:
        return None if value is _ABSENT else pack_exactly(value)
    except UsageError as error:
        raise UsageError(f"self.state[{key!r}]: {error}") from None
