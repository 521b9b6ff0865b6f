"""SQLite, PostgreSQL, MySQL and MariaDB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from fetchman2.catalog import naming_missing_extras
from fetchman2.errors import StoreError, StoreUnavailable, UsageError
from fetchman2.stores.columns import Misfit
from fetchman2.stores.contract import Record, Written
from fetchman2.stores.database import DatabaseStore
from fetchman2.stores.dialects import DIALECTS
from fetchman2.stores.refusals import Refusals, convert_each
from fetchman2.stores.table import Row, Table, cause_of, create_table


class SqlStore(DatabaseStore):
    """Upserts items into a table of SQLite, PostgreSQL or MySQL, and makes it if need be."""

    # A table that others made may have nothing to upsert on. There the checkpoint is its number of
    # rows, which tells after a crash how much of the last batch had arrived.

    def __init__(
        self, url: str | Path, table: str = "items", key: str | Sequence[str] = ()
    ) -> None:
        super().__init__(str(url) if "://" in str(url) else f"sqlite:///{url}", table, key)
        try:
            self._address = sa.make_url(self.url)
            self._dialect = DIALECTS[self._address.get_backend_name().lower()]
        except (sa.exc.ArgumentError, ValueError, KeyError):
            raise UsageError(
                f"Cannot read {self.name!r}: expected a URL such as "
                "postgresql://user:password@host:5432/database"
            ) from None
        self.blocking |= self._dialect is DIALECTS["sqlite"]
        self.refuses_nul = "anywhere" if self._dialect is DIALECTS["postgresql"] else "in names"
        self._engine: sa.Engine | None = None
        self._table: Table | None = None
        self._certain = b""  # The checkpoint up to which, and no further, the table was written.

    @property
    def engine(self) -> sa.Engine:
        if self._engine is None:
            with naming_missing_extras():
                self._engine = self._dialect.engine(self._address)
        return self._engine

    def open(self) -> None:
        with self._translating(), suppress(sa.exc.NoSuchTableError):
            self._reflect()

    def _reflect(self) -> Table:
        return Table(self.engine, self._dialect, self.table, self.key)

    def _current(self) -> Table:
        if self._table is None:
            try:
                self._table = self._reflect()
            except sa.exc.NoSuchTableError:
                create_table(self.engine, self._dialect, self.table)
                self._table = self._reflect()
        return self._table

    def prepare(self, checkpoint: bytes) -> bytes:
        with self._translating():
            if not (self._current().key or checkpoint):
                checkpoint = self._certain = b"%d" % self._current().count()
        return checkpoint

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        with self._translating():
            is_certain, self._certain = checkpoint == self._certain, b""
            rows, rejected = self._rows_for(records)
            table, refused_before = self._current(), len(rejected)
            if table.key:
                self._put(rows, rejected)
                return Written(checkpoint, rejected)
            count = int(checkpoint or 0)
            if not is_certain:
                expected, count = count, table.count()
                rows = self._not_yet_there(rows, count - expected)
            for together in [rows] if table.is_atomic else ([row] for row in rows):
                self._put(together, rejected)
            self._certain = b"%d" % (count + len(rows) - (len(rejected) - refused_before))
            return Written(self._certain, rejected)

    def _rows_for(self, records: list[Record]) -> tuple[list[tuple[Record, Row]], Refusals]:
        while True:
            table = self._current()
            converted = convert_each(records, lambda record: self._row_for(record, records))
            if self._table is table:  # Or else a column changed under the earlier rows.
                return converted

    def _row_for(self, record: Record, batch: list[Record]) -> Row:
        while True:
            table = self._current()
            try:
                return table.row_for(record)
            except Misfit as misfit:
                table.adapt(misfit, batch)
                # Even if we could not change the table, another writer may just have.
                if (latest := self._reflect()).layout != table.layout:
                    self._table = latest

    def _not_yet_there(
        self, rows: list[tuple[Record, Row]], surplus: int
    ) -> list[tuple[Record, Row]]:
        if surplus <= 0:
            return rows
        held = self._current().held([row for _, row in rows])
        arrived = set([number for number, is_held in enumerate(held) if is_held][:surplus])
        return [pair for number, pair in enumerate(rows) if number not in arrived]

    def _put(self, rows: list[tuple[Record, Row]], rejected: Refusals) -> None:
        """Halves a batch that fails, until the rows at fault stand alone."""
        try:
            self._current().put([row for _, row in rows])
        except (sa.exc.DBAPIError, ValueError) as error:
            if isinstance(error, sa.exc.DBAPIError) and not self._dialect.is_bad_row(error.orig):
                raise
            if len(rows) == 1:
                rejected.append((rows[0][0], cause_of(error)))
            else:
                self._put(rows[: len(rows) // 2], rejected)
                self._put(rows[len(rows) // 2 :], rejected)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            self._table = None
            is_outage = error.connection_invalidated or self._dialect.is_outage(error.orig)
            failure = StoreUnavailable if is_outage else StoreError
            raise failure(f"Cannot write {self.name}: {cause_of(error)}") from None

    def close(self) -> None:
        if self._engine is not None:
            self._engine.dispose()
        self._engine, self._table, self._certain = None, None, b""
