"""How values are stored: MessagePack that keeps Python's plain types, and never pickle."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from os import PathLike, fspath
from typing import Any
from uuid import UUID

import msgpack
import msgspec

from fetchman2.errors import UnknownClass, UsageError
from fetchman2.mending import Mender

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
_OBJECT = 64  # The type code of what `objects` takes apart.
_MAX_KEPT_BUFFER = 256 * 1024
_EXACT = frozenset(kind for kind, _, _ in _EXTENSIONS)


def _packer(
    fallback: Callable[[Any], Any], *, exactly: bool = False, unicode_errors: str | None = None
) -> Callable[..., bytes]:
    def simplify(value: Any) -> Any:
        if exactly and (type(value) not in _EXACT or _has_named_zone(value)):
            from fetchman2.objects import take_apart

            if parts := take_apart(value):
                return msgpack.ExtType(_OBJECT, packer(1024).pack(parts))
            if isinstance(value, Mapping):
                return fallback(value)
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
        return msgpack.Packer(
            default=simplify, strict_types=True, buf_size=buffer, unicode_errors=unicode_errors
        )

    idle: list[msgpack.Packer] = []

    def pack(value: Any, count: Callable[[int], object] | None = None) -> bytes:
        try:
            own = idle.pop()  # Never shared while it is in use: native threads pack too.
        except IndexError:
            own = packer(4096)
        try:
            packed: bytes = own.pack(value)
            if len(packed) < _MAX_KEPT_BUFFER:
                idle.append(own)
        except UnicodeEncodeError:  # Half an emoji. To allow for it from the start would be slower.
            packed = _packer(fallback, exactly=exactly, unicode_errors="surrogatepass")(value)
            if fallback is _flatten:
                mender = Mender.of_surrogates()
                packed = pack(mender.mended(unpack(packed)))
                if count:
                    count(mender.replaced)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Cannot store this value: {error}") from None
        except RecursionError:
            raise UsageError("Cannot store this value: it contains itself.") from None
        return packed

    return pack


def _has_named_zone(value: Any) -> bool:
    return type(value) is datetime and bool(getattr(value.tzinfo, "key", None))


def _refuse(value: Any) -> Any:
    raise TypeError(
        f"it holds a {type(value).__name__}. Use text, numbers, bytes, dates, Decimal, "
        "items, and lists, sets or dicts of them."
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
"""For our own records. A subclass of a container comes back as the plain one."""

pack_exactly = _packer(_refuse, exactly=True)
"""For a user's values, such as a request's meta. Items and containers keep their classes."""

pack_item = _packer(_flatten)
"""For output: item objects become dicts, and enums and paths their values.

Half an emoji is replaced, and a function given as the second argument is told how often.
"""


def _restore(code: int, packed: bytes) -> Any:
    if code == _OBJECT:
        from fetchman2.objects import put_together

        return put_together(*unpack(packed))
    return _EXTENSIONS[code][2](unpack(packed))


def _restore_if_known(code: int, packed: bytes) -> Any:
    try:
        return _restore(code, packed)
    except UnknownClass:
        return msgpack.ExtType(code, packed)


_decode = msgspec.msgpack.Decoder(ext_hook=lambda code, view: _restore(code, bytes(view))).decode


def unpack(packed: bytes) -> Any:
    try:
        return _decode(packed)  # Twice as fast, but it refuses half an emoji.
    except (ValueError, RecursionError):
        return msgpack.unpackb(
            packed, ext_hook=_restore, strict_map_key=False, unicode_errors="surrogatepass"
        )


def unpack_what_is_known(packed: bytes) -> Any:
    """A value of an unknown class stays packed, and so can be stored again as it was."""
    return msgpack.unpackb(
        packed, ext_hook=_restore_if_known, strict_map_key=False, unicode_errors="surrogatepass"
    )
