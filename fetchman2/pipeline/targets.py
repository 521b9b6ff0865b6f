"""From `-o TARGET` to a store."""

import os

from fetchman2.errors import UsageError
from fetchman2.lazy import load
from fetchman2.pipeline.contract import Store
from fetchman2.pipeline.formats import StdoutStore
from fetchman2.web.urls import redact

Target = Store | str | os.PathLike[str]

STORE_OF_ENDING = {
    f"{ending}{zipped}": f"fetchman2.pipeline.formats:{store}"
    for ending, store in {
        ".jsonl": "JsonLinesStore",
        ".json": "JsonStore",
        ".csv": "CsvStore",
    }.items()
    for zipped in ("", ".gz")
}
STORE_OF_SCHEME: dict[str, str] = {}


def store_for(target: Target) -> Store:
    if isinstance(target, Store):
        return target
    text: str = os.fspath(target)
    scheme, is_url, _ = text.lower().partition("://")
    if text == "-":
        return StdoutStore()
    if is_url:
        path = STORE_OF_SCHEME.get(scheme.partition("+")[0])
    else:
        path = next((path for end, path in STORE_OF_ENDING.items() if scheme.endswith(end)), None)
    if path is None:
        known = [*STORE_OF_ENDING, *(f"{scheme}://" for scheme in STORE_OF_SCHEME), "-"]
        raise UsageError(f"Cannot tell what output {redact(text)!r} is. Use {' '.join(known)}")
    store: Store = load(path)(text)
    return store
