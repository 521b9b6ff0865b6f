"""One run of a pipeline. Steps get this object as their `transmogrifier`."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fetchman2.errors import FetchmanError
from fetchman2.migrate.config import Config, Options
from fetchman2.migrate.ini import parse_arguments
from fetchman2.migrate.items import Item
from fetchman2.secrets import showable
from fetchman2.settings import Settings

log = logging.getLogger("fetchman2")
MAX_REFERRERS = 5
MAX_LOGGED_PROBLEMS = 50


@dataclass
class MissingTarget:
    links: int = 0
    referrers: dict[str, None] = field(default_factory=dict)  # The first few.


class Migration:
    def __init__(
        self,
        pipeline: str | Path | None = None,
        arguments: Sequence[str] = (),
        *,
        dry_run: bool = False,
        settings: Mapping[str, Any] | None = None,
        hooks: Sequence[Any] = (),
    ) -> None:
        """`arguments` are `--step:option=value`. `settings` and `hooks` go to the crawl."""
        self.config = Config(pipeline, parse_arguments(list(arguments)))
        self.dry_run = dry_run
        self.settings = dict(settings or {})
        self.state_dir = Path(Settings.gather({}, settings).state_dir)
        self.hooks = hooks
        self.steps: dict[str, Any] = {}
        self.resources = ExitStack()
        self.shared: dict[Any, Any] = {}  # For steps that work together.
        self.source = ""  # Names the old site, so that two in one output leave each other alone.
        self.whole_site = True  # If not, what seems to be gone may only have been missed.
        self.types: Counter[str] = Counter()
        self.skipped: dict[str, str] = {}  # Paths that did not become items, and why.
        self.missing: dict[str, MissingTarget] = {}  # Paths that are linked, but are no items.
        self.messages: list[str] = []
        self.problems: list[str] = []  # Each one makes the exit status 1.

    def __getitem__(self, section: str) -> Options:
        return self.config.options(section)

    def run(self) -> "Migration":
        items: Iterable[Item] = iter(())
        with self.resources:
            for name in self.config.pipeline:
                options = self.config.sections[name]
                self.steps[name] = self.config.blueprint(name)(self, name, options, items)
                items = iter(self.steps[name])
            try:
                self.types.update(item.get("_type", "item") for item in items if "_path" in item)
            except OSError as error:
                raise FetchmanError(f"The migration stopped: {error}") from None
        return self

    def say(self, message: str) -> None:
        self.messages.append(showable(message))
        log.info("%s", self.messages[-1])

    def problem(self, message: str) -> None:
        self.problems.append(showable(message))
        if len(self.problems) <= MAX_LOGGED_PROBLEMS:
            log.error("%s", self.problems[-1])

    def note_missing(self, item: Item, path: str) -> None:
        target = self.missing.setdefault(path, MissingTarget())
        target.links += 1
        if len(target.referrers) < MAX_REFERRERS:
            target.referrers[str(item.get("_orig_path", item["_path"]))] = None

    def summary(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.types.most_common())
        return (
            f"{'Dry run' if self.dry_run else 'Finished'}: {self.types.total():,} items ({kinds}). "
            f"Linked but not migrated: {len(self.missing):,}. Problems: {len(self.problems):,}."
        )
