"""All that differs between SQLite, PostgreSQL and MySQL, apart from what their columns take."""

import json
import os
import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from fetchman2.errors import StoreError, UsageError
from fetchman2.stores.columns import Column, MysqlColumn, PreciseJson, SqliteColumn
from fetchman2.stores.journal import require_writable_folder

TYPES = {  # For a new column of each kind: SQLite's, PostgreSQL's and MySQL's.
    "text": ("TEXT", "TEXT", "LONGTEXT CHARACTER SET utf8mb4"),
    "boolean": ("BOOLEAN", "BOOLEAN", "BOOLEAN"),
    "integer": ("BIGINT", "BIGINT", "BIGINT"),
    "float": ("DOUBLE", "DOUBLE PRECISION", "DOUBLE"),
    "decimal": ("DECIMAL_TEXT", "NUMERIC", "DECIMAL(65, 30)"),
    "bytes": ("BLOB", "BYTEA", "LONGBLOB"),
    "datetime": ("DATETIME", "TIMESTAMP", "DATETIME(6)"),
    "zoned datetime": ("DATETIME", "TIMESTAMPTZ", "DATETIME(6)"),
    "date": ("DATE", "DATE", "DATE"),
    "time": ("TIME", "TIME", "TIME(6)"),
    "duration": ("TEXT", "TEXT", "LONGTEXT"),
    "uuid": ("TEXT", "UUID", "LONGTEXT"),
    "json": ("JSON", "JSONB", "JSON"),
}


class Dialect:
    """Table and column names arrive here already quoted."""

    position: int  # In TYPES.
    column = Column
    placeholder = "%s"  # It may hold {}, for its number from 1.
    table_options: dict[str, Any] = {}

    def engine(self, url: sa.URL) -> sa.Engine:
        raise NotImplementedError

    def is_outage(self, error: Any) -> bool:
        """Whether a driver's error may pass by itself."""
        raise NotImplementedError

    def is_bad_row(self, error: Any) -> bool:
        """Whether a driver's error is the fault of a row, not of the table or our rights."""
        return type(error).__name__ == "DataError" or isinstance(error, sqlite3.IntegrityError)

    def can_name(self, column: str) -> bool:
        return bool(column) and column.isprintable()

    def type_for(self, kind: str) -> str:
        return TYPES[kind][self.position]

    def hidden_kinds(self, connection: sa.Connection, table: sa.Table) -> dict[str, str]:
        """The kinds of those columns whose reflected type does not tell."""
        return {}

    def can_upsert(self, key: set[str], unique: list[set[str]]) -> bool:
        return key in unique

    def upsert(self, key: list[str], columns: list[str]) -> str:
        changes = ", ".join(f"{column} = excluded.{column}" for column in columns)
        return f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"

    def retype(self, table: str, column: str, sql_type: str) -> list[str]:
        raise NotImplementedError

    def execute(self, connection: sa.Connection, statement: str, values: list[Any]) -> int:
        """Returns the number of rows that matched."""
        return connection.exec_driver_sql(statement, tuple(values)).rowcount


class Sqlite(Dialect):
    position = 0
    column = SqliteColumn
    placeholder = "?"

    def engine(self, url: sa.URL) -> sa.Engine:
        if url.host or url.database in (None, "", ":memory:"):
            raise UsageError("Name SQLite's file as items.db, or as sqlite:///items.db.")
        if url.query:
            raise UsageError(f"An SQLite output takes table and key, not {', '.join(url.query)}.")
        path = Path(str(url.database)).expanduser().absolute()
        require_writable_folder(path)
        if path.exists() and not os.access(path, os.W_OK):
            raise StoreError(f"Cannot write {url.database}: Permission denied")
        return sa.create_engine(url.set(drivername="sqlite", database=str(path)))

    def is_outage(self, error: Any) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def hidden_kinds(self, connection: sa.Connection, table: sa.Table) -> dict[str, str]:
        query = sa.text("SELECT name FROM pragma_table_info(:table) WHERE type = 'DECIMAL_TEXT'")
        return dict.fromkeys(connection.scalars(query, {"table": table.name}), "decimal")

    def retype(self, table: str, column: str, sql_type: str) -> list[str]:
        return [
            "BEGIN IMMEDIATE",
            f"ALTER TABLE {table} ADD COLUMN _retyped {sql_type}",
            f"UPDATE {table} SET _retyped = {column}",
            f"ALTER TABLE {table} DROP COLUMN {column}",
            f"ALTER TABLE {table} RENAME COLUMN _retyped TO {column}",
        ]


class Postgres(Dialect):
    position = 1
    placeholder = "${}"
    # So that a server that has vanished is noticed.
    _DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "60000"}

    def engine(self, url: sa.URL) -> sa.Engine:
        from psycopg import RawCursor

        url = url.set(drivername="postgresql+psycopg", query={**self._DEFAULTS, **url.query})
        # No prepared statements: they do not survive a connection pooler.
        options: dict[str, Any] = {"prepare_threshold": None, "client_encoding": "utf8"}
        # The server's own placeholders: psycopg is slow to translate thousands of others.
        options["cursor_factory"] = RawCursor
        return sa.create_engine(url, connect_args=options, paramstyle="numeric_dollar")

    def is_outage(self, error: Any) -> bool:
        if error.sqlstate is None:
            return type(error).__name__ in ("OperationalError", "ConnectionTimeout")
        return bool(error.sqlstate.startswith(("08", "25006", "25P03", "40", "53", "55P03", "57")))

    def is_bad_row(self, error: Any) -> bool:
        state = error.sqlstate or ""
        is_data = state.startswith(("21", "22", "23", "42804", "428C9", "44", "54", "P0"))
        return is_data or super().is_bad_row(error)

    def can_name(self, column: str) -> bool:
        return super().can_name(column) and len(column.encode()) <= 63  # It would cut the rest.

    def retype(self, table: str, column: str, sql_type: str) -> list[str]:
        return [
            f"ALTER TABLE {table} ALTER {column} TYPE {sql_type} USING {column}::text::{sql_type}"
        ]


class Mysql(Dialect):
    position = 2
    column = MysqlColumn
    table_options = {"mysql_charset": "utf8mb4", "mysql_engine": "InnoDB"}
    _DEFAULTS = {"connect_timeout": "10", "read_timeout": "600", "write_timeout": "600"}
    # Without strict mode, the server cuts what does not fit.
    _SESSION = "SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), time_zone = '+00:00'"
    _OUTAGES = {
        *(0, 1040, 1047, 1053, 1317, 1927, 2002, 2003, 2006, 2013, 4031),  # No connection.
        *(1114, 1205, 1213, 1290, 1836),  # Full, locked or read-only.
    }
    _BAD_ROWS = {
        *(1048, 1062, 1364, 1452, 1586, 1644, 3819, 4025),  # A constraint or a trigger.
        *(1118, 1264, 1265, 1292, 1366, 1406, 1436, 1906, 3105, 3140, 3157),  # A value.
    }

    def engine(self, url: sa.URL) -> sa.Engine:
        query = {**self._DEFAULTS, **url.query, "charset": "utf8mb4"}
        url = url.set(drivername="mysql+pymysql", query=query)
        if not url.database:
            raise UsageError("Name the database, as in mysql://user:password@host/database.")
        return sa.create_engine(url, connect_args={"init_command": self._SESSION})

    def is_outage(self, error: Any) -> bool:
        return error.args[0] in self._OUTAGES

    def is_bad_row(self, error: Any) -> bool:
        return error.args[0] in self._BAD_ROWS or super().is_bad_row(error)

    def can_name(self, column: str) -> bool:
        return super().can_name(column) and "`" not in column  # SQLAlchemy would misread it.

    def hidden_kinds(self, connection: sa.Connection, table: sa.Table) -> dict[str, str]:
        """BOOLEAN is TINYINT(1), and MariaDB's JSON is LONGTEXT with a check."""
        name = connection.dialect.identifier_preparer.format_table(table)
        definition = connection.exec_driver_sql(f"SHOW CREATE TABLE {name}", ()).one()[1]
        kinds = {}
        for column in table.columns:
            if f"json_valid(`{column.name}`)" in definition:
                kinds[column.name] = "json"
            elif str(column.type) == "TINYINT" and getattr(column.type, "display_width", 0) == 1:
                kinds[column.name] = "boolean"
        return kinds

    def can_upsert(self, key: set[str], unique: list[set[str]]) -> bool:
        # Its upsert fires on any unique index, and would then overwrite an unrelated row.
        return bool(unique) and all(columns == key for columns in unique)

    def upsert(self, key: list[str], columns: list[str]) -> str:
        changes = ", ".join(f"{column} = VALUES({column})" for column in columns)
        return f"ON DUPLICATE KEY UPDATE {changes}"

    def retype(self, table: str, column: str, sql_type: str) -> list[str]:
        return [f"ALTER TABLE {table} MODIFY {column} {sql_type}"]

    def execute(self, connection: sa.Connection, statement: str, values: list[Any]) -> int:
        """The server hangs up on a statement that is too long, which would look like an outage."""
        if "limit" not in connection.info:
            connection.info["limit"] = connection.scalar(sa.text("SELECT @@max_allowed_packet"))
        cursor: Any = connection.connection.cursor()
        if PreciseJson in map(type, values):
            whole = statement % tuple(_mysql_literal(cursor, value) for value in values)
        else:
            whole = cursor.mogrify(statement, values)
        if len(whole.encode(errors="surrogateescape")) + 16 > connection.info["limit"]:
            raise ValueError(f"it exceeds max_allowed_packet ({connection.info['limit']:,} bytes)")
        return connection.exec_driver_sql(whole, execution_options={"no_parameters": True}).rowcount


def _mysql_literal(cursor: Any, value: Any) -> str:
    """SQL's own floats are read exactly, so JSON with long ones is put together from its parts."""

    def quoted(plain: Any) -> str:
        return str(cursor.mogrify("%s", [plain]))

    def built(part: Any) -> str:
        if isinstance(part, dict):
            return f"JSON_OBJECT({', '.join(f'{quoted(k)}, {built(v)}' for k, v in part.items())})"
        if isinstance(part, list):
            return f"JSON_ARRAY({', '.join(map(built, part))})"
        return f"CAST({quoted(part if isinstance(part, float) else json.dumps(part))} AS JSON)"

    return built(json.loads(value)) if type(value) is PreciseJson else quoted(value)


DIALECTS: dict[str, Dialect] = {
    "sqlite": Sqlite(),
    "postgresql": Postgres(),
    "postgres": Postgres(),
    "mysql": Mysql(),
    "mariadb": Mysql(),
}
