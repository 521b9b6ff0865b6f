"""Runs `async def` code that never has to wait, without an event loop."""

import re
from asyncio import Future
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import suppress
from types import CoroutineType
from typing import Any

import gevent
from scrapy.utils.misc import arg_to_iter
from twisted.internet.defer import Deferred

from fetchman2.scrapy_compat.refusals import unsupported
from fetchman2.usercode import short_traceback

_LACKS_A_LOOP = re.compile("event loop|asyncio loop|reactor|can only be awaited")
_PENDING = (CoroutineType, Deferred, Future)


def settled(value: Any) -> Any:
    return _awaited(value) if isinstance(value, _PENDING) else value


def _awaited(awaitable: Awaitable[Any]) -> Any:
    steps = awaitable.__await__()
    try:
        while steps.send(None) is None:  # `sleep(0)` only gives others a turn.
            gevent.sleep(0)
        steps.throw(RuntimeError("This needs an event loop."))  # Its traceback tells where.
    except StopIteration as end:
        return end.value
    except RuntimeError as error:
        if not _LACKS_A_LOOP.search(str(error)):
            raise
        raise unsupported("an await that has to wait", f"\n{short_traceback(error)}") from None
    raise unsupported("an await that has to wait")


def each(results: Any) -> Iterator[Any]:
    """Whatever a callback may return, one by one."""
    if hasattr(results := settled(results), "__aiter__"):
        return _each_awaited(aiter(results))
    many: Iterable[Any] = arg_to_iter(results)
    return iter(many)


def _each_awaited(results: AsyncIterator[Any]) -> Iterator[Any]:
    with suppress(StopAsyncIteration):
        while True:
            yield _awaited(anext(results))


async def as_async(results: Iterable[Any]) -> AsyncIterator[Any]:
    for result in results:
        yield result
