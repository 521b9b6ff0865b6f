"""Native threads for calls that block, started when first needed."""

from collections.abc import Callable
from typing import Any, TypeVar

from fetchman2.catalog import load

_Result = TypeVar("_Result")


class Threads:
    def __init__(self, most: int) -> None:
        self._most = most
        self._pool: Any = None

    def run(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Only the calling greenlet waits. If it is interrupted, the call still runs to its end."""
        if self._pool is None:
            self._pool = load("gevent.threadpool:ThreadPool")(self._most)
        outcome: _Result | Exception = self._pool.spawn(_caught, function, arguments).get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        if self._pool is not None and not len(self._pool):  # Busy ones end by themselves.
            self._pool.kill()
        self._pool = None


def _caught(function: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result | Exception:
    try:
        return function(*arguments)
    except Exception as error:  # Or gevent would print it.
        return error
