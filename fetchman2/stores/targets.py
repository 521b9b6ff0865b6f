"""From `-o TARGET` to a store."""

import os
import re
from collections.abc import Sequence
from functools import partial

from fetchman2.catalog import DATABASE_OF_SCHEME, FILE_OF_ENDING, PARTS, load
from fetchman2.errors import UsageError
from fetchman2.secrets import redact
from fetchman2.settings import BOOLEANS
from fetchman2.stores.contract import Store
from fetchman2.stores.formats import CsvStore, StdoutStore
from fetchman2.stores.named import NamedStores, filled

Target = Store | str | os.PathLike[str]

SQLITE_ENDINGS = (".db", ".sqlite", ".sqlite3")
_CSV_OPTIONS = re.compile(r"(?i)\.csv(?:\.gz)?\?([^/.]*)$")


def store_for(
    target: Target, *, table: str = "items", key: Sequence[str] = (), spider: str | None = None
) -> Store:
    """`table` and `key` are defaults for a database whose URL does not give its own."""
    if isinstance(target, Store):
        return target
    text = filled(os.fspath(target), **({"spider": spider} if spider else {}))
    make = partial(_store_at, table=table, key=key)
    return make(text) if filled(text, run="", kind="") == text else NamedStores(text, make)


def _store_at(text: str, table: str, key: Sequence[str]) -> Store:
    scheme, is_url, _ = text.lower().partition("://")
    store: Store
    if text == "-":
        store = StdoutStore()
    elif not is_url and scheme.partition("?")[0].endswith(SQLITE_ENDINGS):
        store = load(DATABASE_OF_SCHEME["sqlite"])(text, table, key)
    elif not is_url:
        store = file_store_for(text)
    elif scheme == "s3":
        store = load(PARTS["s3"])(text)
    elif path := DATABASE_OF_SCHEME.get(scheme.partition("+")[0]):
        store = load(path)(text, table, key)
    else:
        raise _unknown(text, [f"{scheme}://" for scheme in (*DATABASE_OF_SCHEME, "s3")])
    return store


def split_options(target: str) -> tuple[str, str]:
    """A file's name, and what follows its `?`. Only CSV has options."""
    found = _CSV_OPTIONS.search(target)
    return (target[: found.start(1) - 1], found[1]) if found else (target, "")


def file_store_for(target: str) -> Store:
    name, options = split_options(target)
    if options:
        if (guard := BOOLEANS.get(options.lower().partition("guard=")[2])) is None:
            raise UsageError(f"A CSV output takes ?guard=false, not ?{options}.")
        return CsvStore(name, guard=guard)
    for ending, path in FILE_OF_ENDING.items():
        if name.lower().endswith(ending):
            store: Store = load(path)(name)
            return store
    raise _unknown(name, [*FILE_OF_ENDING, *([] if "://" in name else [*SQLITE_ENDINGS, "-"])])


def _unknown(target: str, known: list[str]) -> UsageError:
    return UsageError(f"Cannot tell what output {redact(target)!r} is. Use {' '.join(known)}")
