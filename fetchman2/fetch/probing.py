"""Asks again for a page that worked a moment ago, to learn whose fault a failure is.

Logins use it to tell a lapsed session from a forbidden page, and host health to tell a sick host
from a bad page.
"""

import re
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from fetchman2.errors import FetchmanError, Halt, Refused, RequestError, Retry, SchedulerError, Skip
from fetchman2.sharing import current_crawl
from fetchman2.web.request import Request
from fetchman2.web.response import Response

T = TypeVar("T")
MAX_PROBE_BYTES = 8 * 1024 * 1024
# The answers that a login or a probe has had so far. Their requests pass unjudged.
own_answers: ContextVar[list[Response] | None] = ContextVar("own_answers", default=None)
is_probing = ContextVar("is_probing", default=False)


def may_ask_again(request: Request) -> bool:
    return request.method in ("GET", "HEAD") or request.idempotent is True


def probe(
    ask: Callable[[Request], object], request: Request
) -> tuple[list[Response], FetchmanError | None]:
    """Every answer on the way, and the error that ended it. Nothing is saved."""
    answers: list[Response] = []
    light = request.with_trail(request.trail._replace(attempts=0, free_attempts=0))
    light.reset("save_to")
    light.max_size = MAX_PROBE_BYTES

    def asking() -> None:
        is_probing.set(True)
        ask(light)

    try:
        apart(answers, asking)
    except (RequestError, Retry, Skip) as error:
        return answers, error
    except (Halt, SchedulerError):
        raise
    except Exception as error:  # A hook or a downloader may expect what a made-up request lacks.
        return answers, Refused("probe", str(error))
    return answers, None


def apart(answers: list[Response], function: Callable[..., T], *arguments: Any) -> T:
    """Call it as part of no task, and collect the answers that it gets."""
    context = Context()
    context.run(own_answers.set, answers)
    context.run(current_crawl.set, current_crawl.get())
    return context.run(function, *arguments)


def address_of(url: str) -> str:
    return re.split("[?#;]", url)[0]
