"""How values are stored: MessagePack that keeps Python's plain types, and never pickle."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from os import PathLike, fspath
from typing import Any
from uuid import UUID

import msgpack

from fetchman2.errors import UsageError

# The position is the stored type code: add at the end only.
_EXTENSIONS: list[tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = [
    (tuple, list, tuple),
    (set, list, set),
    (frozenset, list, frozenset),
    (Decimal, str, Decimal),
    (datetime, datetime.isoformat, datetime.fromisoformat),
    (date, date.isoformat, date.fromisoformat),
    (time, time.isoformat, time.fromisoformat),
    (timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: timedelta(*t)),
    (UUID, str, UUID),
    (int, hex, lambda digits: int(digits, 16)),
]
_PLAIN: tuple[Any, ...] = (float, bytes, list)


def _packer(fallback: Callable[[Any], Any]) -> Callable[[Any], bytes]:
    def simplify(value: Any) -> Any:
        if isinstance(value, Enum):
            return fallback(value)
        for code, (kind, flatten, _) in enumerate(_EXTENSIONS):
            if isinstance(value, kind):
                return msgpack.ExtType(code, packer(1024).pack(flatten(value)))
        # Subclasses, such as lxml's and BeautifulSoup's strings or an OrderedDict.
        if isinstance(value, str):
            return "".join(value)
        for plain in _PLAIN:
            if isinstance(value, plain):
                return plain(value)
        return dict(value) if isinstance(value, Mapping) else fallback(value)

    def packer(buffer: int) -> msgpack.Packer:
        return msgpack.Packer(default=simplify, strict_types=True, buf_size=buffer)

    def pack(value: Any) -> bytes:
        # A packer of its own for each call: native threads pack too.
        try:
            packed: bytes = packer(4096).pack(value)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Cannot store this value: {error}") from None
        return packed

    return pack


def _refuse(value: Any) -> Any:
    raise TypeError(
        f"it holds a {type(value).__name__}. Use text, numbers, bytes, dates, Decimal, "
        "and lists, sets or dicts of them."
    )


def _flatten(value: Any) -> Any:
    from itemadapter import ItemAdapter

    if isinstance(value, Enum):
        return value.value
    if isinstance(value, PathLike):
        return fspath(value)
    if ItemAdapter.is_item(value):
        return dict(ItemAdapter(value))
    # pydantic's URL and e-mail types are text in all but their class.
    return str(value) if type(value).__module__.startswith("pydantic") else _refuse(value)


pack = _packer(_refuse)
"""For values that must come back as they were, such as a request's meta."""

pack_item = _packer(_flatten)
"""For output: item objects become dicts, and enums and paths their values."""


def _restore(code: int, packed: bytes) -> Any:
    return _EXTENSIONS[code][2](unpack(packed))


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, ext_hook=_restore, strict_map_key=False)
