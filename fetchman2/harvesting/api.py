"""`harvest()`, and what it shares with the command."""

import logging
import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, overload

from fetchman2.errors import FetchmanError, UsageError
from fetchman2.harvesting.processor import SitemapProcessor
from fetchman2.result import Result
from fetchman2.spider.core import SpiderCore
from fetchman2.stores.contract import Record, Store, Written
from fetchman2.stores.targets import Target, store_for
from fetchman2.web import urls
from fetchman2.web.request import digest

log = logging.getLogger("fetchman2")

CHOICES = (
    "include", "exclude", "since", "until", "site_limit", "markdown", "templates",
    "allowed_domains", "content", "learn", "render", "follow_links", "keep", "not_a_trap",
)  # fmt: skip
Output = Target | Sequence[Target]


@overload
def harvest(
    sitemaps: Any, limit: int | None = None, output: None = None, user_agent: str | None = None,
    **options: Any,
) -> list[dict[str, Any]]: ...  # fmt: skip
@overload
def harvest(
    sitemaps: Any, limit: int | None = None, *, output: Output, user_agent: str | None = None,
    **options: Any,
) -> Result: ...  # fmt: skip
def harvest(
    sitemaps: Any,
    limit: int | None = None,
    output: Output | None = None,
    user_agent: str | None = None,
    **options: Any,
) -> list[dict[str, Any]] | Result:
    """Make a row of each page of the sites. Returns the rows, or with an output the stats.

    `options` are `spider_id`, `restart`, SitemapProcessor's attributes, and settings.
    """
    restart = options.pop("restart", False)
    spider_id = options.pop("spider_id", None)
    choices = {name: options.pop(name) for name in CHOICES if name in options}
    processor = harvester(sitemaps, spider_id, choices, preview=not output)
    settings = options | settings_for(limit, user_agent)
    if output:
        core = SpiderCore(processor, output=stores_for(output, processor.spider_id), **settings)
        return core.restart() if restart else core.start()
    rows = _Rows()
    core = SpiderCore(processor, output=rows, **settings)
    with ExitStack() as stack:
        if not core.settings.incremental:  # Nothing is worth keeping, so leave nothing behind.
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            core.settings = replace(core.settings, state_dir=folder, redis=None)
        result = core.restart()  # The rows of an interrupted call are gone, so never resume.
    if result.problems and not rows.by_key:
        raise FetchmanError(result.summary())
    if result.problems:
        log.warning("%s", result.summary())
    return list(rows.by_key.values())


def harvester(
    sitemaps: Any, spider_id: str | None, choices: dict[str, Any], *, preview: bool
) -> SitemapProcessor:
    """A preview has an id of its own, so that it never disturbs a harvest that stores."""
    processor = SitemapProcessor(sitemaps, **choices)
    sources = sorted(request.meta["input"] for request in processor.start_requests)
    host = re.sub(r"[^\w.-]", "", urls.host_of(sources[0]))[:60]
    mark = digest(" ".join(sources).encode()).hex()[:8]
    processor.spider_id = spider_id or f"{'preview' if preview else 'harvest'}-{host}-{mark}"
    return processor


def settings_for(limit: int | None, user_agent: str | None) -> dict[str, Any]:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise UsageError(f"limit must be a whole number, 1 or more, not {limit!r}.")
    settings = {"max_items": limit, "user_agent": user_agent}
    return {name: value for name, value in settings.items() if value is not None}


def stores_for(output: Any, spider_id: str) -> list[Store]:
    targets = output if isinstance(output, list | tuple) else [output]
    return [store_for(target, table="pages", key=["url"], spider=spider_id) for target in targets]


class _Rows(Store):
    name = "memory"

    def __init__(self) -> None:
        self.by_key: dict[str, dict[str, Any]] = {}

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        self.by_key.update(records)
        return Written()
