"""Parquet. The schema is chosen at the end, from all the items, so every value fits it."""

import logging
from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import IO, Any
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from fetchman2.packing import pack
from fetchman2.stores.database import EXACT_IN_FLOAT, INT64
from fetchman2.stores.formats import RenderedStore, to_json
from fetchman2.stores.journal import Items

log = logging.getLogger("fetchman2")
ROW_GROUP_BYTES = 16 * 2**20
MAX_STRUCT_FIELDS = 100  # Beyond this, a dict's keys are data rather than a layout.
MAX_DEPTH = 16
_SIMPLE = {
    str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), bytes: pa.binary(),
    date: pa.date32(), time: pa.time64("us"), timedelta: pa.duration("us"),
    datetime: pa.timestamp("us"), "zoned": pa.timestamp("us", "UTC"),
}  # fmt: skip


class Shape:
    """What all the values in one place have in common."""

    def __init__(self) -> None:
        self.kinds: set[Any] = set()
        self.inner: dict[Any, Shape] = defaultdict(Shape)  # A dict's fields; None for a list's.
        self.largest = self.scale = 0

    def add(self, value: Any, depth: int = 0) -> None:
        kind: Any = type(value)
        if value is None:
            return
        if kind is int:
            self.largest = max(self.largest, abs(value))
        elif kind is Decimal and value.is_finite() and value.adjusted() < 100:
            self.largest = max(self.largest, abs(int(value)))
            self.scale = max(self.scale, -value.as_tuple().exponent)
        elif kind is Decimal or depth > MAX_DEPTH:
            kind = "irregular"
        elif kind is dict:
            for name, inner in value.items():
                if type(name) is not str or len(self.inner) > MAX_STRUCT_FIELDS:
                    kind = "irregular"
                    break
                self.inner[name].add(inner, depth + 1)
        elif kind in (list, tuple, set):
            kind = list
            for inner in value:
                self.inner[None].add(inner, depth + 1)
        elif kind in (datetime, time) and value.tzinfo:
            kind = "zoned" if kind is datetime else "zoned time"
        elif kind is timedelta and value // timedelta.resolution not in INT64:
            kind = "irregular"
        self.kinds.add(kind)

    def arrow_type(self) -> Any:
        """The type that holds all of them unchanged, or None if there is none."""
        kinds = self.kinds or {str}
        if kinds == {int, float}:
            return pa.float64() if self.largest <= EXACT_IN_FLOAT else None
        if kinds <= {int, Decimal} and (Decimal in kinds or self.largest not in INT64):
            fits = self.scale <= 38 and self.largest < 10 ** (38 - self.scale)
            return pa.decimal128(38, self.scale) if fits else None
        if kinds == {list}:
            inner = self.inner[None].arrow_type()
            return None if inner is None else pa.list_(inner)
        if kinds == {dict}:
            fields = {name: shape.arrow_type() for name, shape in self.inner.items()}
            is_regular = fields and all(inner is not None for inner in fields.values())
            return pa.struct(fields) if is_regular else None
        return _SIMPLE.get(next(iter(kinds))) if len(kinds) == 1 else None


class ParquetStore(RenderedStore):
    """Writes one Parquet file, whose schema is chosen from all the items."""

    def encode(self, item: dict[str, Any]) -> bytes:
        if not all(type(field) is str for field in item):
            raise ValueError("its fields must be named by text")
        return super().encode(item)

    def render(self, items: Items, output: IO[bytes]) -> None:
        shapes: dict[str, Shape] = defaultdict(Shape)
        for item in items():
            for field, value in item.items():
                shapes[field].add(value)
        # Many readers refuse a file without columns.
        columns = {f: self._column(f, shape) for f, shape in (shapes or {"_": Shape()}).items()}
        schema = pa.schema({field: arrow_type for field, (arrow_type, _) in columns.items()})

        def table_of(rows: list[dict[str, Any]]) -> Any:
            arrays = [
                pa.array(
                    [None if (v := row.get(field)) is None else convert(v) for row in rows], to
                )
                for field, (to, convert) in columns.items()
            ]
            return pa.table(arrays, schema=schema)

        with pq.ParquetWriter(output, schema, compression="zstd") as writer:
            rows, size = [], 0
            for item in items():
                rows.append(item)
                if (size := size + len(pack(item)) + 8 * len(columns)) >= ROW_GROUP_BYTES:
                    writer.write_table(table_of(rows))
                    rows, size = [], 0
            writer.write_table(table_of(rows))

    def _column(self, field: str, shape: Shape) -> tuple[Any, Callable[[Any], Any]]:
        """Its type, and what makes a value fit that."""
        if shape.kinds in ({UUID}, {"zoned time"}):
            return pa.string(), msgspec.to_builtins
        if (arrow_type := shape.arrow_type()) is not None:
            return arrow_type, lambda value: value
        log.warning("No one type holds all values of %r, so %s has them as JSON.", field, self.name)
        return pa.json_(), to_json
