"""JSON Lines, JSON, CSV and the console."""

import csv
import gzip
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from decimal import Decimal
from typing import IO, Any, cast

import msgspec

from fetchman2.scheduler.contract import in_batches
from fetchman2.stores.contract import Record, Store, Written
from fetchman2.stores.journal import Items, JournalStore, SpooledStore
from fetchman2.stores.refusals import convert_each

to_json = msgspec.json.encode
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001 - Spreadsheets take these too.
# Signs alone, or one amount: there is nothing to work out, and nothing to call.
_AMOUNT = r"[$€£¥]?[.,]?[0-9]+(?:[.,][0-9]+)*(?:[eE][+-]?[0-9]+)?(?:[ \xa0]?[%$€£¥])?"
_HARMLESS = re.compile(rf"[-+ ]+|[=@]| *[+-] ?{_AMOUNT} *")


class JsonLinesStore(JournalStore):
    """Appends each item to a file, as one line of JSON."""

    def encode(self, item: dict[str, Any]) -> bytes:
        return to_json(item) + b"\n"

    def join(self, encoded: list[bytes]) -> bytes:
        lines = b"".join(encoded)
        return gzip.compress(lines, 5) if self.name.lower().endswith(".gz") else lines

    def render(self, items: Items, output: IO[bytes]) -> None:
        lines = map(self.encode, items())
        output.write(self.join([]))
        for some in in_batches(lines, len):
            output.write(self.join(some))

    def publish(self) -> None:
        if not self._file.seek(0, io.SEEK_END):
            self._file.write(self.join([]))  # A file of no bytes is not valid gzip.


class RenderedStore(SpooledStore):
    def encode(self, item: dict[str, Any]) -> bytes:
        to_json(item)  # An item that cannot be rendered is rejected now, not at the end.
        return super().encode(item)

    @contextmanager
    def _text(self, output: IO[bytes]) -> Iterator[io.TextIOWrapper]:
        zipped = self.name.lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 5, output) if zipped else nullcontext(output) as stream:
            text = io.TextIOWrapper(cast(IO[bytes], stream), "utf-8", newline="")
            yield text
            text.detach()


class JsonStore(RenderedStore):
    """Writes one JSON array, when the crawl ends or is stopped."""

    def render(self, items: Items, output: IO[bytes]) -> None:
        with self._text(output) as text:
            text.write("[")
            for number, item in enumerate(items()):
                text.write((",\n" if number else "\n") + to_json(item).decode())
            text.write("\n]\n")


class CsvStore(RenderedStore):
    """Writes one CSV file, with a column for each field in the order of first appearance."""

    def __init__(self, path: str | os.PathLike[str], *, guard: bool = True) -> None:
        """Without `guard`, text that a spreadsheet would run is written as it is."""
        super().__init__(path)
        self._guard = guard

    def _cell(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | Decimal):
            return value
        if not isinstance(value, str):
            simple = msgspec.to_builtins(value)
            value = simple if isinstance(simple, str) else to_json(simple).decode()
        is_formula = self._guard and _FORMULA.match(value) and not _HARMLESS.fullmatch(value)
        # The apostrophe tells a spreadsheet that this is text, not a formula to run.
        return f"'{value}" if is_formula else value

    def render(self, items: Items, output: IO[bytes]) -> None:
        columns = list({field: None for item in items() for field in item})
        cell = self._cell
        with self._text(output) as text:
            writer = csv.writer(text)
            if columns:
                writer.writerow(map(cell, columns))
            writer.writerows([cell(item.get(field)) for field in columns] for item in items())


class StdoutStore(Store):
    name = "-"

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        lines, rejected = convert_each(records, lambda record: to_json(record.item) + b"\n")
        output = b"".join(line for _, line in lines)
        if hasattr(sys.stdout, "buffer"):  # JSON is UTF-8, whatever the locale.
            sys.stdout.flush()
            sys.stdout.buffer.write(output)
        else:
            sys.stdout.write(output.decode())
        sys.stdout.flush()
        return Written(rejected=rejected)
