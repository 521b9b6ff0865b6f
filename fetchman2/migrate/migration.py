"""One run of a pipeline. Steps get this object as their `transmogrifier`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from fetchman2.errors import FetchmanError
from fetchman2.migrate.config import Config, Options
from fetchman2.migrate.ini import parse_arguments
from fetchman2.migrate.items import Item
from fetchman2.migrate.links import Sitemap
from fetchman2.migrate.oldsite import OldSite
from fetchman2.secrets import showable
from fetchman2.settings import Settings

log = logging.getLogger("fetchman2")
MAX_LOGGED_PROBLEMS = 50


class Note(NamedTuple):
    """Something in an output that a person should look at."""

    step: str
    path: str
    text: str


class Migration:
    """A site's way through a pipeline of steps, into Plone or a folder."""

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
        self.old_site = OldSite()
        self.types: Counter[str] = Counter()
        self.skipped = self.old_site.skipped
        # Paths that are linked, but are no items: how often each page links there.
        self.missing: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # Paths that failed: each page that links there, if only in its menu.
        self.broken: defaultdict[str, list[str]] = defaultdict(list)
        self.notes: list[Note] = []
        self.messages: list[str] = []
        self.problems: list[str] = []  # Each one makes the exit status 1.

    def __getitem__(self, section: str) -> Options:
        return self.config.options(section)

    def run(self) -> "Migration":
        """Crawl the site, and take its items through the steps."""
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

    def new_sitemap(self) -> Sitemap:
        """One for rewriting links. It counts those that lead to no item."""
        return Sitemap(self._note_missing, self.old_site.elsewhere)

    def _note_missing(self, item: Item, path: str) -> None:
        source = str(item.get("_orig_path", item["_path"]))
        self.missing[path][source] += 1

    def summary(self) -> str:
        """The text that the command prints at the end."""
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.types.most_common())
        return (
            f"{'Dry run' if self.dry_run else 'Finished'}: {self.types.total():,} items ({kinds}). "
            f"Linked but not migrated: {len(self.missing):,}. Problems: {len(self.problems):,}."
        )
