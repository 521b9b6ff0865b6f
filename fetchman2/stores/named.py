"""An output with `{run}` or `{kind}` in its name: a store for each name that comes of it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from fetchman2.errors import UsageError
from fetchman2.packing import pack, unpack
from fetchman2.stores.contract import Record, Store, Written
from fetchman2.stores.journal import require_writable_folder

PLACEHOLDERS = ("spider", "run", "kind")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def filled(target: str, **values: str) -> str:
    def value_of(found: re.Match[str]) -> str:
        name = found[1]
        if "://" in target and found.start() < target.partition("?")[0].rfind("@"):
            return found[0]  # It is part of a password.
        if name not in PLACEHOLDERS:
            raise UsageError(
                f"An output's name takes {{spider}}, {{run}} and {{kind}}, not {found[0]}."
            )
        if name not in values:
            return found[0]
        # In a table's name a dot would name a schema, and a plus would be read as a space.
        is_table = "?" in target[: found.start()]
        return re.sub(r"\W", "_", values[name]) if is_table else values[name]

    return _PLACEHOLDER.sub(value_of, target)


def kinds_space(target: int) -> str:
    """The state space that counts an output's items by kind, and so names its stores."""
    return f"kinds/{target}"


class NamedStores(Store):
    """Its checkpoint holds that of each store, so each keeps the promises that it has alone.

    With `by_kind`, a record's item is `{kind: item}`.
    """

    def __init__(self, target: str, make: Callable[[str], Store]) -> None:
        self._target, self._make = target, make
        self._stores: dict[str, Store] = {}
        self._run_id = ""
        self.by_kind = filled(target, kind="") != target
        self.pattern = pattern = make(target)  # Never opened. Its name has no password.
        self.name, self.blocking, self.interval = pattern.name, pattern.blocking, pattern.interval

    def open(self) -> None:
        address = self._target.partition("?")[0]
        path = re.sub(r"(?i)^sqlite[+\w]*:///", "", address)
        if "://" not in path and "{" in path:  # A trial would leave a file or a folder behind.
            require_writable_folder(Path(path[: path.index("{")] + "_").expanduser())
        else:
            with closing(self._make(filled(self._target, run="run", kind="kind"))) as trial:
                trial.writer = self.writer
                trial.open()

    def cover(self, run_id: str, kinds: Iterable[str]) -> bool:
        """Open the stores that these need. True if one is new, and so not yet held exclusively."""
        if run_id != self._run_id:
            self.close()
            self._run_id = run_id
        new = sorted(set(kinds if self.by_kind else [""]) - self._stores.keys())
        for kind in new:
            store = self._make(filled(self._target, run=run_id, kind=kind))
            store.writer = self.writer
            store.open()
            self._stores[kind] = store
        return bool(new)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with ExitStack() as held:
            for kind in sorted(self._stores):
                held.enter_context(self._stores[kind].exclusive())
            yield

    def prepare(self, checkpoint: bytes) -> bytes:
        before = unpack(checkpoint) if checkpoint else {}
        after = {kind: store.prepare(before.get(kind, b"")) for kind, store in self._stores.items()}
        return checkpoint if after == before else pack(before | after)

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        by_kind: defaultdict[str, list[Record]] = defaultdict(list)
        for key, held in records:
            ((kind, item),) = held.items() if self.by_kind else [("", held)]
            by_kind[kind].append(Record(key, item))
        checkpoints, rejected = unpack(checkpoint), list[tuple[Record, str]]()
        for kind, some in by_kind.items():
            checkpoints[kind], refused = self._stores[kind].write(some, checkpoints[kind])
            rejected += refused
        return Written(pack(checkpoints), rejected)

    def publish(self) -> None:
        for store in self._stores.values():
            store.publish()

    def forget(self) -> None:
        for store in self._stores.values():
            store.forget()

    def close(self) -> None:
        while self._stores:
            self._stores.popitem()[1].close()


def require_filled(store: Store) -> None:
    """An object has one name, so `{spider}` in it would stay just as it is written."""
    left = [name for name in PLACEHOLDERS if f"{{{name}}}" in store.name]
    if left and not isinstance(store, NamedStores):
        raise UsageError(
            f"{{{left[0]}}} is not filled in for a {type(store).__name__} object. "
            f"Give the target as text in its place, as in {store.name!r}."
        )
