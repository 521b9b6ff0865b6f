"""Which values an SQL column takes unchanged. Databases round and convert without a word."""

import json
import math
import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

import msgspec
import sqlalchemy as sa

from fetchman2.stores.database import INT64
from fetchman2.stores.formats import to_json

_KIND_OF_TYPE = {
    str: "text", bool: "boolean", int: "integer", float: "float", Decimal: "decimal",
    bytes: "bytes", datetime: "datetime", date: "date", time: "time", timedelta: "duration",
    UUID: "uuid",
}  # fmt: skip
_KIND_OF_SQL = [  # Subclasses come first.
    (sa.String, "text"), (sa.Boolean, "boolean"), (sa.Integer, "integer"), (sa.Float, "float"),
    (sa.Numeric, "decimal"), (sa.JSON, "json"), (sa.DateTime, "datetime"), (sa.Date, "date"),
    (sa.Time, "time"), (sa.Uuid, "uuid"),
]  # fmt: skip


def kind_of(value: Any) -> str:
    """The kind of column to make for a value."""
    kind = _KIND_OF_TYPE.get(type(value), "json")
    if kind == "integer" and value not in INT64:
        return "decimal"
    return "zoned datetime" if kind == "datetime" and value.tzinfo else kind


def kind_of_sql(sql_type: Any) -> str:
    kind = next((kind for base, kind in _KIND_OF_SQL if isinstance(sql_type, base)), "other")
    return "zoned datetime" if kind == "datetime" and sql_type.timezone else kind


class Misfit(ValueError):
    """The field has no column yet, or one of another kind. A change of the table might help."""

    def __init__(self, field: str, value: Any, why: str) -> None:
        super().__init__(why)
        self.field, self.value = field, value


@dataclass
class Column:
    """PostgreSQL's rules. A method is named after the kind of column that it fits a value to."""

    name: str
    kind: str
    sql_type: Any
    is_lenient: (
        bool  # In a table made by others, text may be meant for JSON, and integers for flags.
    )
    takes_infinity: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._fit: Callable[[Any], Any] = getattr(self, f"_{self.kind.split()[-1]}")
        self._length = getattr(self.sql_type, "length", None) or math.inf

    def fit(self, field: str, value: Any) -> Any:
        """The value as the driver takes it. Raises ValueError if the column would change it."""
        if (fitted := self._fit(value)) is None:
            raise Misfit(
                field,
                value,
                f"the {self.kind} column {self.name!r} ({self.sql_type}) cannot hold the "
                f"{kind_of(value)} value {reprlib.repr(value)} unchanged",
            )
        return fitted

    def _text(self, value: Any) -> Any:
        if type(value) is not str:
            kind = kind_of(value)
            if kind in ("uuid", "duration"):
                value = msgspec.to_builtins(value)
            elif kind == "json" and self.is_lenient:
                value = self._json(value)
            else:
                return None
        return value if len(value) <= self._length else None

    def _boolean(self, value: Any) -> Any:
        is_flag = type(value) is bool or (self.is_lenient and value in (0, 1))
        return bool(value) if is_flag else None

    def _integer(self, value: Any) -> Any:
        if type(value) is bool and self.is_lenient:
            return int(value)
        if type(value) is not int:
            number = _as_decimal(value)
            if number is None or not abs(number) < 2**64 or number != int(number):
                return None
            value = int(number)
        is_unsigned = getattr(self.sql_type, "unsigned", False)
        return value if value in INT64 or is_unsigned else None

    def _float(self, value: Any) -> Any:
        if type(value) is not float:
            number = _as_decimal(value)
            if number is None or _as_decimal(value := float(number)) != number:
                return None
        if not math.isfinite(value):
            return value if self.takes_infinity else None
        if self._is_single_precision() and float(f"{value:.6g}") != value:
            return None
        return value if self._is_within_scale(value) else None

    def _decimal(self, value: Any) -> Any:
        number = _as_decimal(value)
        return number if number is not None and self._is_within_scale(number) else None

    def _json(self, value: Any) -> Any:
        is_json = kind_of(value) in ("json", "text", "boolean", "integer", "float")
        return to_json(value).decode() if is_json else None

    def _datetime(self, value: Any) -> Any:
        return self._within_precision(value) if kind_of(value) == self.kind else None

    def _date(self, value: Any) -> Any:
        return value if type(value) is date else None

    def _time(self, value: Any) -> Any:
        is_same = type(value) is time and bool(value.tzinfo) == self.sql_type.timezone
        return self._within_precision(value) if is_same else None

    def _uuid(self, value: Any) -> Any:
        return str(value) if type(value) in (UUID, str) else None

    def _other(self, value: Any) -> Any:
        """Bytes, intervals, arrays, addresses and the like: the database checks these."""
        if isinstance(self.sql_type, sa.ARRAY) and type(value) in (list, tuple, set, frozenset):
            return list(value)
        if isinstance(self.sql_type, sa.types._Binary):
            return value if type(value) is bytes else None
        return self._json(value) if kind_of(value) == "json" else value

    def _is_single_precision(self) -> bool:
        return isinstance(self.sql_type, sa.REAL)

    def _is_within_scale(self, number: Any) -> bool:
        scale = getattr(self.sql_type, "scale", None)
        return (
            scale is None or len(f"{Decimal(str(number)):f}".partition(".")[2].rstrip("0")) <= scale
        )

    def _fraction_digits(self) -> int:
        return 6 if self.sql_type.precision is None else int(self.sql_type.precision)

    def _within_precision(self, value: Any) -> Any:
        return None if value.microsecond % 10 ** (6 - self._fraction_digits()) else value


class PreciseJson(str):
    """JSON with numbers that MySQL's parser may read as their neighbours (its bug 116160)."""


class MysqlColumn(Column):
    takes_infinity = False
    _LONG_NUMBER = re.compile(r"[\d.]{16}|\de")

    def _json(self, value: Any) -> Any:
        text = super()._json(value)
        # MariaDB's JSON is text, and stays as it is written.
        if not (text and isinstance(self.sql_type, sa.JSON) and self._LONG_NUMBER.search(text)):
            return text
        integers: list[str] = []
        json.loads(text, parse_int=integers.append)
        return PreciseJson(text) if all(-(2**63) <= int(n) < 2**64 for n in integers) else None

    def _datetime(self, value: Any) -> Any:
        if type(value) is not datetime:
            return None
        return self._within_precision(
            value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        )

    def _is_single_precision(self) -> bool:
        return isinstance(self.sql_type, sa.FLOAT)

    def _fraction_digits(self) -> int:
        return self.sql_type.fsp or 0


class SqliteColumn(Column):
    """It has no types for dates or decimals, so they are text under a declared type."""

    takes_infinity = False

    def _decimal(self, value: Any) -> Any:
        if isinstance(self.sql_type, sa.String):
            return None if (number := _as_decimal(value)) is None else str(number)
        return self._integer(value) or self._float(value)  # NUMERIC turns text into these.

    def _datetime(self, value: Any) -> Any:
        return value.isoformat(" ") if type(value) is datetime else None

    def _date(self, value: Any) -> Any:
        return value.isoformat() if type(value) is date else None

    def _time(self, value: Any) -> Any:
        return value.isoformat() if type(value) is time else None

    def _other(self, value: Any) -> Any:
        is_plain = kind_of(value) in ("text", "boolean", "integer", "float", "bytes", "json")
        return super()._other(value if is_plain else str(value))

    def _is_single_precision(self) -> bool:
        return False


def _as_decimal(value: Any) -> Decimal | None:
    number = Decimal(str(value)) if type(value) in (int, float, Decimal) else None
    return number if number is not None and number.is_finite() else None
