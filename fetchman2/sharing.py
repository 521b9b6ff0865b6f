"""Lets crawls in one process use the same pipeline, hook, store or downloader at once."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any, Self, TypeVar, cast

from fetchman2.extension import Crawl

current_crawl: ContextVar[Crawl] = ContextVar("current_crawl")
_users: Counter[int] = Counter()
_counting = Lock()
T = TypeVar("T")


class _CallersCrawl:
    def __init__(self, latest: Crawl) -> None:
        self._latest = latest

    def __getattr__(self, name: str) -> Any:
        return getattr(current_crawl.get(self._latest), name)


def callers_crawl(latest: Crawl) -> Crawl:
    """What a shared part may keep: it stands for whichever crawl is calling that part."""
    return cast(Crawl, _CallersCrawl(latest))


class OnePerCrawl:
    """A part that holds a crawl's connections. A second crawl at the same time gets a twin."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        part = super().__new__(cls)
        part._made_with = arguments, named
        return part


def _twin(part: Any) -> Any:
    if not isinstance(part, OnePerCrawl):
        return part
    arguments, named = part._made_with
    return type(part)(*map(_twin, arguments), **{name: _twin(v) for name, v in named.items()})


@contextmanager
def borrowed(part: T, close: Callable[[T], None]) -> Iterator[T]:
    """The part, or its twin. It is closed when its last user is done."""
    with _counting:
        if _users[id(part)]:
            part = _twin(part)
        _users[id(part)] += 1
    try:
        yield part
    finally:
        with _counting:
            _users[id(part)] -= 1
            if is_last := not _users[id(part)]:
                del _users[id(part)]
        if is_last:
            close(part)
