"""What the built-in steps share. Any class with this constructor and `__iter__` is a step."""

import logging
import os
import re
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

from fetchman2.errors import FetchmanError
from fetchman2.migrate.config import Option, Options
from fetchman2.migrate.expressions import BUILT_INS, compile_expression, constant
from fetchman2.migrate.items import Item
from fetchman2.migrate.migration import Migration, Note
from fetchman2.packing import pack, unpack
from fetchman2.secrets import showable

log = logging.getLogger("fetchman2")
PROGRESS_INTERVAL = 10.0  # Seconds between the lines of a long step.
OFF = Option("python:False", "Which items to apply it to; python:True turns the step on")

# funnelweb's manual tests paths with a leading slash, which they lack, and misspells their key.
_EXPECTS_SLASH = re.compile(r"""path["'][^\])]*[\])]\s*(\.startswith\(\(?|==)\s*["']/""")
_MISSPELT_PATH = re.compile(r"""item\[["']path["']]""")


class Step:
    declared: ClassVar[dict[str, Option]] = {
        "condition": Option("python:True", "Which items to apply it to; python:False turns it off"),
        "debug": Option("false", "Log what it does to each item"),
    }
    takes_any_option = False

    def __init_subclass__(cls) -> None:
        inherited = super(cls, cls).declared  # type: ignore[misc]
        own = vars(cls).get("declared", {})
        cls.declared = own | {name: it for name, it in inherited.items() if name not in own}

    def __init__(
        self, transmogrifier: Migration, name: str, options: Options, previous: Iterable[Item]
    ) -> None:
        self.migration = transmogrifier
        self.name = name
        self.options = options
        self.previous = previous
        self.debugging = options.flag("debug")
        self.applies = self.expression("condition")
        self.active = constant(options["condition"]) is not False and self.prepare()

    def prepare(self) -> bool:
        """Read the options, so that a mistake shows before the crawl. False: nothing to do."""
        return True

    def run(self, items: Iterator[Item]) -> Iterable[Item]:
        for item in items:
            if self.applies(item):
                self.change(item)
            yield item

    def change(self, item: Item) -> None:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Item]:
        if not self.active:
            yield from self.previous
            return
        pathless: list[Item] = []  # Such as skipped URLs, which no condition expects.

        def with_paths() -> Iterator[Item]:
            for item in self.previous:
                if "_path" in item:
                    yield item
                else:
                    pathless.append(item)

        yield from self.run(with_paths())
        yield from pathless

    def expression(self, option: str, source: str | None = None) -> Callable[..., Any]:
        """The option as a function of an item, and of any further names."""
        source = self.options[option] if source is None else source
        try:
            evaluate = compile_expression(source or "python:True")
        except SyntaxError as error:
            raise self.options.error(option, f"cannot read {source!r}: {error.msg}.") from None
        scope = {"options": self.options, "name": self.name, "transmogrifier": self.migration}
        scope |= BUILT_INS

        slash = "/" if _EXPECTS_SLASH.search(source) else ""
        is_adapted = slash or _MISSPELT_PATH.search(source)

        def call(item: Item, **names: Any) -> Any:
            path = slash + item["_path"]
            seen = {"path": path} | item | {"_path": path} if is_adapted else item
            try:
                return evaluate(scope | names | {"item": seen})
            except Exception as error:
                cause = showable(f"failed on /{item['_path']} with {error!r}")
                raise FetchmanError(f"{self.options.where(option)} {cause}") from None

        return call

    def debug(self, item: Item, message: str) -> None:
        if self.debugging:
            log.warning("%s", showable(f"{self.name}: /{item['_path']}: {message}"))

    def say(self, message: str) -> None:
        self.migration.say(f"{self.name}: {message}")

    def problem(self, path: str, message: str) -> None:
        self.migration.problem(f"{self.name}: /{path}: {message}")

    def note(self, path: str, text: str) -> None:
        self.migration.notes.append(Note(self.name, path, text))

    def move(self, item: Item, path: str) -> None:
        """Links follow at the next relinking, which knows the item by its `_origin`."""
        if path != item["_path"]:
            self.debug(item, f"moved to /{path}")
            item.setdefault("_origin", item["_path"])
            item["_path"] = path


class Spool:
    """Items kept on disk, for a step that must see the whole site before it passes any on."""

    def __init__(self, items: Iterable[Item], look: Callable[[Item], None] | None = None) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = array("Q", [0])
        for item in items:
            if look is not None:
                look(item)
            self._offsets.append(self._offsets[-1] + self._file.write(pack(item)))
        self._file.flush()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, number: int) -> Item:
        start, end = self._offsets[number], self._offsets[number + 1]
        item: Item = unpack(os.pread(self._file.fileno(), end - start, start))
        return item

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def __del__(self) -> None:
        self._file.close()
