"""What the database stores share: `?table=&key=` in the URL, and an item's identity."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import MAX_PREC, Context, Decimal
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl

from gevent import monkey

from fetchman2.errors import UsageError
from fetchman2.stores.contract import Store
from fetchman2.stores.formats import to_json

INT64 = range(-(2**63), 2**63)
EXACT_IN_FLOAT = 2**53  # The largest integer up to which a float holds them all.
_CREDENTIALS = re.compile(r"(?<=://)([^/]*|[^/:]+:[^@?]*)@")
_EXACT = Context(MAX_PREC)


def sockets_block() -> bool:
    """Once gevent has patched them, a driver needs no thread and must not be given one."""
    return not monkey.is_module_patched("socket")


class DatabaseStore(Store):
    def __init__(self, url: str, table: str = "items", key: str | Sequence[str] = ()) -> None:
        """`table` and `key` apply unless the URL has `?table=` and `&key=` of its own."""
        address, _, query = url.partition("?")
        if "@" in query and "=" not in query.partition("@")[0]:
            raise UsageError("Write a ? in the output's password as %3F.")
        options = [option for option in query.split("&") if option]
        ours = [option for option in options if option.startswith(("table=", "key="))]
        chosen = parse_qsl("&".join(ours), keep_blank_values=True)
        key = ",".join(value for name, value in chosen if name == "key") or key
        fields = key.split(",") if isinstance(key, str) else key
        self.key = [field.strip() for field in fields if field.strip()]
        self.table = dict(chosen).get("table") or table
        drivers = "&".join(option for option in options if option not in ours)
        self.url = f"{address}?{drivers}" if drivers else address
        self.name = f"{_CREDENTIALS.sub('', address, 1)}?table={self.table}"
        self.name += f"&key={','.join(self.key)}" if self.key else ""
        self.blocking = sockets_block()


def key_values(item: dict[str, Any], key: Sequence[str]) -> list[Any]:
    values = [item.get(field) for field in key]
    if None in values:
        raise ValueError(f"it has no value for the key field {key[values.index(None)]!r}")
    return values


def key_digest(item: dict[str, Any], key: Sequence[str]) -> str:
    """Short whatever the values' length, and equal just where they are, under any collation."""
    values = list(map(_canonical, key_values(item, sorted(key))))
    return sha256(to_json(values, order="sorted")).hexdigest()


def _canonical(value: Any) -> Any:
    if type(value) in (int, float, Decimal):
        return {"number": str(Decimal(str(value)).normalize(_EXACT))}
    return value.astimezone(UTC) if type(value) is datetime and value.tzinfo else value
