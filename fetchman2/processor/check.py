"""@check: refetch a page that came back empty or wrong, rather than parse it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, TypeVar, overload

from fetchman2.errors import Retry
from fetchman2.web.response import Response

Method = TypeVar("Method", bound=Callable[Concatenate[Any, Response, ...], Any])


class FailedCheck(Retry):
    """Raised before any of the callback's own code has run."""


@overload
def check(test: Method, /) -> Method: ...


@overload
def check(
    test: Callable[[Response], Any] | None = None,
    /,
    *,
    css: str | None = None,
    predicate: Callable[[Response], Any] | None = None,
) -> Callable[[Method], Method]: ...


def check(
    test: Callable[..., Any] | None = None,
    /,
    *,
    css: str | None = None,
    predicate: Callable[[Response], Any] | None = None,
) -> Any:
    """Has a callback's page fetched again if it is empty or fails a test.

    Use it bare, as `@check(css="h1")`, or as `@check(lambda response: ...)`.
    """
    if test is not None and not _takes_one_argument(test):
        return check()(test)
    passes = predicate or test

    def require(response: Response) -> None:
        if not response.content or response.content.isspace():
            raise FailedCheck("the answer is empty")
        if css is not None and not response.css(css):
            raise FailedCheck(f"the page has no {css!r}")
        if passes is not None and not passes(response):
            raise FailedCheck("the page fails its check")

    def decorate(callback: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(callback)
        def checked(self: Any, response: Response, *args: Any, **kwargs: Any) -> Any:
            require(response)
            return callback(self, response, *args, **kwargs)

        vars(checked)["checks"] = [require, *getattr(callback, "checks", ())]
        return checked

    return decorate


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    """A predicate takes a response; a callback takes `self` too."""
    from inspect import signature

    try:
        signature(function).bind_partial("self", "response")
    except TypeError:
        return True
    return False
