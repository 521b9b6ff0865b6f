"""Picks an extractor by a capture's URL and time, as CmonCrawl's config.json says."""

import json
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from fetchman2.commoncrawl.extractors import Extractor, TextExtractor
from fetchman2.commoncrawl.records import Moment, in_utc
from fetchman2.commoncrawl.sources import Name
from fetchman2.errors import UsageError, did_you_mean
from fetchman2.usercode import load_module


class _Choice(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    since: str | None = None
    to: str | None = None


class _Routes(msgspec.Struct, forbid_unknown_fields=True):
    regexes: list[str] = []
    extractors: list[_Choice] = []


class _Config(msgspec.Struct):
    extractors_path: str
    routes: list[_Routes]


class _Route(NamedTuple):
    patterns: list[re.Pattern[str]]
    since: datetime
    to: datetime
    extractor: Extractor


class Router:
    """Chooses the extractor for a capture, by its URL and time."""

    def __init__(self) -> None:
        self._routes: list[_Route] = []

    def add(
        self,
        extractor: Extractor,
        regexes: str | Iterable[str] = "",
        since: Moment = None,
        to: Moment = None,
    ) -> Self:
        """For URLs that a regex matches from their start, captured at since <= time < to."""
        if isinstance(extractor, type) or not hasattr(extractor, "extract_response"):
            raise UsageError(
                f"{extractor!r} is no extractor. Make an instance of a subclass of BaseExtractor "
                "or ResponseExtractor, imported from fetchman2.commoncrawl."
            )
        try:
            patterns = list(map(re.compile, [regexes] if isinstance(regexes, str) else regexes))
        except re.error as error:
            raise UsageError(f"{error.pattern!r} is no regular expression: {error}") from None
        span = in_utc(since) or datetime.min, in_utc(to) or datetime.max
        self._routes.append(_Route(patterns, *span, extractor))
        return self

    def route(self, url: str | None, time: datetime | None) -> Extractor | None:
        """The first that fits. A capture with no time fits every span."""
        time = in_utc(time)
        for patterns, since, to, extractor in self._routes:
            if not time or since <= time < to:
                for pattern in patterns:
                    if pattern.match(url or ""):
                        return extractor
        return None

    @classmethod
    def from_file(cls, name: Name) -> Self:
        """From a config.json; or from one extractor's .py file, which then gets every page."""
        path, router = Path(name), cls()
        if path.suffix.lower() == ".py":
            if not (found := _load([path])):
                raise UsageError(f"{path} defines no `extractor`.")
            return router.add(found.popitem()[1])
        try:
            config = msgspec.convert(json.loads(path.read_bytes()), _Config)
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise UsageError(f"Cannot read the config {path}: {error}") from None
        if not config.routes:
            return router.add(TextExtractor())
        folders = [Path(config.extractors_path), path.parent / config.extractors_path]
        if (folder := next(filter(Path.is_dir, folders), None)) is None:
            raise UsageError(f"{path}: there is no folder {config.extractors_path!r}.")
        extractors = _load(sorted(folder.rglob("*.py")))
        for routes in config.routes:
            for choice in routes.extractors:
                if choice.name not in extractors:
                    hint = did_you_mean(choice.name, list(extractors))
                    raise UsageError(f"{folder} has no extractor {choice.name!r}. {hint}")
                router.add(extractors[choice.name], routes.regexes, choice.since, choice.to)
        return router


def _load(paths: Iterable[Path]) -> dict[str, Extractor]:
    """By each module's NAME or file name. A module with no `extractor` is a helper of theirs."""
    extractors: dict[str, Extractor] = {}
    for path in paths:
        try:
            module = load_module(path)
        except UsageError as error:
            if "No module named 'cmoncrawl" not in str(error):
                raise
            hint = "Import those names from fetchman2.commoncrawl, in place of cmoncrawl's modules."
            raise UsageError(f"{error}\n{hint}") from None
        if (extractor := getattr(module, "extractor", None)) is not None:
            if (name := getattr(module, "NAME", path.stem)) in extractors:
                raise UsageError(f"Two extractors are named {name!r}; the second is {path}.")
            extractors[name] = extractor
    return extractors
