"""One SQL table as it stands: turns items into its rows, grows to fit them, and writes them."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any

import sqlalchemy as sa

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.stores.columns import Column, Misfit, kind_of, kind_of_sql
from fetchman2.stores.contract import Record
from fetchman2.stores.database import EXACT_IN_FLOAT, key_digest, key_values
from fetchman2.stores.dialects import Dialect

log = logging.getLogger("fetchman2")
Row = dict[str, Any]
KEY = "_key"  # The item's identity, in the tables that are ours to shape.
MAX_VALUES = 5000  # In one statement.
_READ_BACK_CHANGED = ("json", "time", "uuid", "other")  # By one driver or another.


def create_table(engine: sa.Engine, dialect: Dialect, name: str) -> None:
    schema, _, name = name.rpartition(".")
    exact = sa.String(255).with_variant(sa.String(255, collation="utf8mb4_bin"), "mysql")
    key = sa.Column(KEY, exact, primary_key=True)
    table = sa.Table(name, sa.MetaData(schema or None), key, **dialect.table_options)
    with engine.begin() as connection:
        connection.execute(sa.schema.CreateTable(table, if_not_exists=True))


class Table:
    def __init__(self, engine: sa.Engine, dialect: Dialect, name: str, key: Sequence[str]) -> None:
        """Raises NoSuchTableError."""
        self._engine, self._dialect = engine, dialect
        self._quote = engine.dialect.identifier_preparer.quote_identifier
        schema, _, name = name.rpartition(".")
        with engine.connect() as connection, warnings.catch_warnings(action="ignore"):
            metadata = sa.MetaData(schema or None)
            table = sa.Table(name, metadata, autoload_with=connection, resolve_fks=False)
            hidden = dialect.hidden_kinds(connection, table)
        self.reflected = table
        self._name = engine.dialect.identifier_preparer.format_table(table)
        self._is_ours = KEY in table.columns
        self.is_atomic = table.kwargs.get("mysql_engine", "InnoDB") == "InnoDB"
        self.columns: dict[str, Column] = {}
        for column in table.columns:
            sql_type = getattr(column.type, "data_type", column.type)  # What is under a domain.
            kind = hidden.get(column.name) or kind_of_sql(sql_type)
            self.columns[column.name] = dialect.column(
                column.name, kind, sql_type, not self._is_ours
            )
        self.layout = {name: column.kind for name, column in self.columns.items()}
        self._by_folded = {name.lower(): column for name, column in self.columns.items()}
        self._key_fields = list(key)
        self.key = [KEY] if self._is_ours else self._own_key()
        self._can_upsert = dialect.can_upsert(set(self.key), self._unique_indexes())
        self._refused: dict[tuple[str, str], str] = {}  # Changes not to try again, and why.

    def _own_key(self) -> list[str]:
        for field in self._key_fields:
            if field.lower() not in self._by_folded:
                hint = did_you_mean(field, list(self.columns))
                raise UsageError(f"The table {self._name} has no key column {field!r}. {hint}")
        primary = list(self.reflected.primary_key)
        if self._key_fields or any(map(self._is_generated, primary)):
            return [self._column(field).name for field in self._key_fields]
        return [column.name for column in primary]

    def _is_generated(self, column: sa.Column[Any]) -> bool:
        is_rowid = self._engine.name == "sqlite" and str(column.type) == "INTEGER"
        is_rowid = is_rowid and len(self.reflected.primary_key) == 1
        return is_rowid or column.autoincrement is True or column.server_default is not None

    def _unique_indexes(self) -> list[set[str]]:
        """The columns of each. One on a prefix, an expression or some rows matches no key."""
        table = self.reflected
        constraints = [c for c in table.constraints if isinstance(c, sa.UniqueConstraint)]
        unique = [set(constraint.columns.keys()) for constraint in constraints]
        for index in filter(lambda index: index.unique, table.indexes):
            is_partial = any(name.endswith(("_where", "_length")) for name in index.kwargs)
            is_plain = not is_partial and len(index.expressions) == len(index.columns)
            unique.append(set(index.columns.keys()) if is_plain else {""})
        primary = set(table.primary_key.columns.keys())
        if primary == set(self.key) or not any(map(self._is_generated, table.primary_key)):
            unique.append(primary)
        return list(filter(None, unique))

    def _column(self, field: str) -> Column:
        return self.columns.get(field) or self._by_folded[field.lower()]

    def row_for(self, record: Record) -> Row:
        """Raises Misfit where the table has to change first, and ValueError where nothing helps."""
        row: Row = {}
        for field, value in record.item.items():
            if type(field) is not str or field.lower() == KEY:
                raise ValueError(f"a field cannot be named {field!r}")
            try:
                column = self._column(field)
            except KeyError:
                if value is None and (field, "text") in self._refused:
                    continue
                raise Misfit(field, value, f"there is no column {field!r}") from None
            if column.name in row:
                raise ValueError(f"two of its fields mean the column {column.name!r}")
            row[column.name] = None if value is None else column.fit(field, value)
        if self._is_ours:
            row[KEY] = key_digest(record.item, self._key_fields) if self._key_fields else record.key
        elif not row:
            raise ValueError("it has no fields")
        else:
            key_values(row, self.key)
        return row

    def adapt(self, misfit: Misfit, batch: list[Record]) -> None:
        """Try once to change the table for a value. Asked again, raise ValueError with why not."""
        field, kind = misfit.field, "text" if misfit.value is None else kind_of(misfit.value)
        if (field, kind) in self._refused:
            raise ValueError(f"{misfit}{self._refused[field, kind]}")
        self._refused[field, kind] = ""
        values = [value for record in batch if (value := record.item.get(field)) is not None]
        try:
            with self._engine.begin() as connection:
                for statement in self._changes_for(connection, field, kind, values):
                    connection.exec_driver_sql(statement, ())
        except sa.exc.DBAPIError as error:
            if self._dialect.is_outage(error.orig):
                raise
            self._refused[field, kind] = f", and the table cannot be altered: {cause_of(error)}"

    def _changes_for(
        self, connection: sa.Connection, field: str, kind: str, values: list[Any]
    ) -> list[str]:
        """A column gets its kind from its first value, and later can only be widened."""
        first_kind = kind_of(values[0]) if values else "text"
        if field.lower() not in self._by_folded:
            if not self._dialect.can_name(field):
                self._refused[field, kind] = ", and this database cannot have one of that name"
                return []
            sql_type = self._dialect.type_for(first_kind)
            return [f"ALTER TABLE {self._name} ADD COLUMN {self._quote(field)} {sql_type}"]
        column = self._column(field)
        name = self._quote(column.name)
        if not self._is_ours or column.kind == kind:
            return []
        if column.kind == "integer" and kind == "decimal":
            in_the_way = "1 = 0"
        elif column.kind == "integer" and kind == "float":
            if any(type(value) is int and abs(value) > EXACT_IN_FLOAT for value in values):
                return []
            in_the_way = f"{name} NOT BETWEEN -{EXACT_IN_FLOAT} AND {EXACT_IN_FLOAT}"
        elif column.kind == "text" != first_kind:  # Perhaps made when the field was only None.
            in_the_way, kind = f"{name} IS NOT NULL", first_kind
        else:
            return []
        query = f"SELECT 1 FROM {self._name} WHERE {in_the_way} LIMIT 1"
        if connection.exec_driver_sql(query, ()).first():
            return []
        if column.kind == "integer":
            log.warning("Widening the integer column %r to hold %s values.", column.name, kind)
        return self._dialect.retype(self._name, name, self._dialect.type_for(kind))

    def put(self, rows: list[Row]) -> None:
        """All or nothing, if the table `is_atomic`."""
        with self._engine.begin() as connection:
            if self.key and not self._can_upsert:
                for row in rows:
                    if not self._update(connection, row):
                        self._insert(connection, [row])
                return
            # A column that a row does not name keeps its default, or its earlier value.
            shapes: dict[tuple[str, ...], list[Row]] = defaultdict(list)
            for row in self._merged(rows) if self.key else rows:
                shapes[tuple(row)].append(row)
            for names, alike in shapes.items():
                step = MAX_VALUES // len(names) or 1
                for start in range(0, len(alike), step):
                    self._insert(connection, alike[start : start + step])

    def _merged(self, rows: list[Row]) -> list[Row]:
        """One statement may touch a row only once."""
        merged: dict[tuple[Any, ...], Row] = defaultdict(dict)
        for row in rows:
            merged[tuple(map(row.get, self.key))].update(row)
        return list(merged.values())

    def _insert(self, connection: sa.Connection, rows: list[Row]) -> None:
        # Many rows in one statement: executemany would wait for the GIL after each of them.
        names, marks = list(map(self._quote, rows[0])), self._placeholders()
        statement = f"INSERT INTO {self._name} ({', '.join(names)}) VALUES "
        statement += ", ".join(f"({', '.join(islice(marks, len(names)))})" for _ in rows)
        if self._can_upsert:
            statement += " " + self._dialect.upsert(list(map(self._quote, self.key)), names)
        self._dialect.execute(connection, statement, [v for row in rows for v in row.values()])

    def _update(self, connection: sa.Connection, row: Row) -> int:
        marks = self._placeholders()
        changes = ", ".join(f"{self._quote(name)} = {next(marks)}" for name in row)
        match = " AND ".join(f"{self._quote(name)} = {next(marks)}" for name in self.key)
        statement = f"UPDATE {self._name} SET {changes} WHERE {match}"
        values = [*row.values(), *map(row.get, self.key)]
        return self._dialect.execute(connection, statement, values)

    def _placeholders(self) -> Iterator[str]:
        return map(self._dialect.placeholder.format, count(1))

    def count(self) -> int:
        with self._engine.connect() as connection:
            return int(
                connection.exec_driver_sql(f"SELECT count(*) FROM {self._name}", ()).scalar_one()
            )

    def held(self, rows: list[Row]) -> list[bool]:
        """For each row, whether the table has an equal one. It takes one scan."""
        names = [name for name, kind in self.layout.items() if kind not in _READ_BACK_CHANGED]
        shapes = [tuple(name for name in names if name in row) for row in rows]
        wanted = [(shape, _plain(row, shape)) for row, shape in zip(rows, shapes, strict=True)]
        missing, distinct = set(wanted), set(shapes)
        query = f"SELECT {', '.join([*map(self._quote, names), '1'])} FROM {self._name}"
        with self._engine.connect().execution_options(yield_per=1000) as connection:
            for found in connection.exec_driver_sql(query, ()).mappings():
                missing -= {(shape, _plain(found, shape)) for shape in distinct}
        return [row not in missing for row in wanted]


def _plain(row: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    values = (row[name] for name in names)
    return tuple(value.rstrip() if type(value) is str else value for value in values)  # CHAR pads.


def cause_of(error: Exception) -> str:
    """The driver's own words, without the statement and its values."""
    return " ".join(str(getattr(error, "orig", error)).partition("\n")[0].split())[:300]
