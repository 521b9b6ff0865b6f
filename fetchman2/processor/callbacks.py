"""Callbacks are stored by name, and found again by it."""

from collections import deque
from collections.abc import Callable, Iterator
from inspect import getattr_static
from typing import Any

from fetchman2.errors import Mistake, Retry, UsageError, did_you_mean
from fetchman2.processor.base import BaseProcessor, adopt
from fetchman2.processor.habits import refuse_if_async
from fetchman2.usercode import takes
from fetchman2.web.request import MAX_PRIORITY, Callback, Request
from fetchman2.web.response import Response
from fetchman2.web.trail import Trail


class Callbacks:
    def __init__(self, processor: BaseProcessor) -> None:
        self._processor = processor
        self._names: dict[Any, str] = {}
        self._errbacks: set[str] = set()

    def storable(self, request: Request, trail: Trail | None = None) -> Request:
        """A copy with its callbacks as names. A mistake in the request is raised here."""
        stored = request.with_trail(trail)
        if request.callback is not None:
            stored.callback = self.name_of(request.callback)
        if request.errback is not None:
            stored.errback = self._name_of_errback(request.errback)
        if type(request.priority) is not int or abs(request.priority) > MAX_PRIORITY:
            raise UsageError(
                f"priority must be a whole number within ±10^12, not {request.priority!r}."
            )
        adopt(self._processor, stored)
        return stored

    def rehearse(self, response: Response, *, only_check: bool) -> None:
        """Raise Retry if its callback would. What that yields, or else raises, is dropped."""
        request = response.request
        callback = self.named(str(request.callback or "process"))
        try:
            if only_check:
                for require in getattr(callback, "checks", ()):
                    require(response)
            elif isinstance(results := callback(response, **request.cb_kwargs), Iterator):
                deque(results, maxlen=0)
        except Retry:
            raise
        except Exception:
            return

    def name_of(self, callback: Callback) -> str:
        if callback not in self._names:
            name = callback if isinstance(callback, str) else self._find_name(callback)
            refuse_if_async(self._processor, name, self.named(name))
            self._names[callback] = name
        return self._names[callback]

    def _name_of_errback(self, errback: Callback) -> str:
        """Checked now, since it may first be called hours into the crawl."""
        if (name := self.name_of(errback)) not in self._errbacks:
            if not takes(self.named(name), 2):
                raise Mistake(
                    f"An errback takes two arguments. Write def {name}(self, request, error)."
                )
            self._errbacks.add(name)
        return name

    def named(self, name: str) -> Callable[..., Any]:
        method: Callable[..., Any] | None = getattr(self._processor, name, None)
        if not callable(method):
            own = [known for known in self._attributes() if not hasattr(BaseProcessor, known)]
            methods = [known for known in own if callable(getattr_static(self._processor, known))]
            raise UsageError(
                f"{type(self._processor).__name__} has no callback {name!r}. "
                + did_you_mean(name, [*methods, "process"])
            )
        return method

    def _find_name(self, callback: Callable[..., Any]) -> str:
        # By identity, since a user's decorator may have changed `__name__`.
        function = getattr(callback, "__func__", callback)
        if getattr(callback, "__self__", self._processor) is self._processor:
            for name in self._attributes():
                found = getattr_static(self._processor, name)
                if getattr(found, "__func__", found) is function:
                    return name
        raise UsageError(
            f"The callback {callback!r} is not a method of {type(self._processor).__name__}, "
            "so it cannot be queued. Pass a method or its name, and put arguments in cb_kwargs."
        )

    def _attributes(self) -> list[str]:
        return [name for name in dir(self._processor) if not name.startswith("__")]
