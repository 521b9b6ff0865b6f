"""Every exception that users raise or catch.

FetchmanError
├── UsageError            a mistake in code, settings or arguments (exit 2)
├── SchedulerError        the queue cannot be reached or written (exit 1, resumable)
├── StoreError            an output cannot be written (exit 1, resumable)
│   └── StoreUnavailable  ... but may come back, so it is waited for
├── Halt                  stop the whole fleet (exit 1, resumable)
├── RequestError          what an errback receives
│   ├── DownloadError     no answer came
│   │   └── DownloadTimeout
│   ├── HttpError         an answer that the processor does not handle
│   └── Refused           robots.txt, a limit or the private-address guard said no
├── Retry                 fetch this request again
├── Later                 put this request back, unsent and at no cost
├── Skip                  finish this request without its callback
└── DropItem              keep this item out of the output
"""

from typing import Any


class FetchmanError(Exception):
    """The base of all of fetchman2's errors. Its message is fit to show to a user."""


class UsageError(FetchmanError, ValueError):
    """A mistake in code, settings or arguments. It gives exit status 2."""


class UnknownClass(UsageError):
    """A stored value names a class that this program does not have."""


class SchedulerError(FetchmanError):
    """The queue cannot be reached or written. The run can be resumed."""


class StoreError(FetchmanError):
    """An output cannot be written. The run can be resumed."""


class StoreUnavailable(StoreError):
    """An output is down but may come back, so it is waited for."""


class Halt(FetchmanError):
    """Raise it, with the reason, to stop the whole fleet. The same command resumes."""


class Mistake(UsageError, Halt):
    """One that would spoil the whole crawl, so even from a callback it stops it, with exit 2."""


class RequestError(FetchmanError):
    """Why a request failed. An errback gets one, and `self.fetch` raises one."""

    response: Any = None  # The Response, if any came.


class DownloadError(RequestError):
    """No whole answer came.

    `sent` says that the request may have arrived, and `permanent` that trying again cannot help.
    """

    def __init__(self, message: str, *, sent: bool = True, permanent: bool = False) -> None:
        super().__init__(message)
        self.sent = sent
        self.permanent = permanent


class DownloadTimeout(DownloadError):
    """No whole answer came within `timeout`."""


class HttpError(RequestError):
    """An answer whose status the processor does not handle. It has `status_code` and `response`."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"HTTP {response.status_code}")
        self.response = response
        self.status_code = response.status_code


class Refused(RequestError):
    """robots.txt, a limit or the guard against private addresses ruled the request out.

    `reason` is a short name for the rule, such as "robots" or "max_size".
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Retry(FetchmanError):
    """Raise it in a callback or a hook to have the page fetched again.

    With `free`, the page is not at fault, so it is fetched at once and spends no retry.
    """

    def __init__(self, why: str = "the callback asked for a retry", *, free: bool = False) -> None:
        super().__init__(why)
        self.free = free


class Later(FetchmanError):
    """Raise it in a hook to put a request back for `delay` seconds. That spends no retry."""

    def __init__(self, delay: float = 0.0) -> None:
        super().__init__(delay)
        self.delay = delay


class Skip(FetchmanError):
    """Raise it to finish a request without a failure. It is counted under `skipped/<reason>`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class DropItem(FetchmanError):
    """Raise it in a pipeline, with the reason, to keep an item out of the output."""


def did_you_mean(name: str, known: "list[str]") -> str:
    """A sentence that ends an error about a misspelt name."""
    from difflib import get_close_matches

    if close := get_close_matches(name.lower(), known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {', '.join(sorted(known)) or 'none'}."
