"""Lets crawls in one process use the same pipeline, hook, store or downloader at once."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from fetchman2.extension import Crawl

current_crawl: ContextVar[Crawl] = ContextVar("current_crawl")
_users: Counter[int] = Counter()


class _CallersCrawl:
    def __init__(self, latest: Crawl) -> None:
        self._latest = latest

    def __getattr__(self, name: str) -> Any:
        return getattr(current_crawl.get(self._latest), name)


def callers_crawl(latest: Crawl) -> Crawl:
    """What a shared part may keep: it stands for whichever crawl is calling that part."""
    return cast(Crawl, _CallersCrawl(latest))


@contextmanager
def closed_by_last_user(part: object, close: Callable[[], None]) -> Iterator[None]:
    _users[id(part)] += 1
    try:
        yield
    finally:
        _users[id(part)] -= 1
        if not _users[id(part)]:
            del _users[id(part)]
            close()
