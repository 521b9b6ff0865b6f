"""Retry policy, the same for queued requests and for `self.fetch`."""

import math
import time

from fetchman2.errors import DownloadError, FetchmanError, HttpError, Refused, RequestError, Retry
from fetchman2.settings import Settings
from fetchman2.tracing import trace
from fetchman2.web.request import Request
from fetchman2.web.response import Response

THROTTLE_STATUSES = (429, 503)
RETRY_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
MAX_FREE_ATTEMPTS = 10
_FOR_EVER = 1e9
_NOT_ACTED_ON = (403, 408, 425, 429)  # So even a POST may go again.


def backoff(attempts: int, settings: Settings) -> float:
    return float(settings.retry_delay * min(2**attempts, 64))


def retry_after(response: Response | None) -> float | None:
    """The seconds that a throttling answer asks for, if it does."""
    if response is None or response.status_code not in THROTTLE_STATUSES:
        return None
    value = next(iter(response.headers.getall("retry-after")), "")
    if value.replace(".", "", 1).isdecimal():
        return min(float(value), _FOR_EVER)
    if (moment := _moment(value)) is None:
        return None
    # Against the server's own Date, since our clock may differ from it.
    now = _moment(response.headers.get("date", "")) or time.time()
    return min(max(0.0, moment - now), _FOR_EVER)


def _moment(date: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else None
    except (ValueError, OverflowError):  # A year beyond 9999.
        return math.inf


def may_pass(error: FetchmanError) -> bool:
    """Whether this is a kind of failure that another attempt could avoid."""
    if isinstance(error, HttpError):
        return error.status_code in RETRY_STATUSES or error.response.throttled
    return isinstance(error, Retry) or (isinstance(error, DownloadError) and not error.permanent)


def may_repeat(request: Request, error: FetchmanError) -> bool:
    if isinstance(error, HttpError):
        return request.safe_to_repeat or error.status_code in _NOT_ACTED_ON
    return request.safe_to_repeat or not (isinstance(error, DownloadError) and error.sent)


def will_retry(request: Request, error: FetchmanError, settings: Settings) -> bool:
    if not (may_pass(error) and may_repeat(request, error)):
        return False
    if (asked_wait(error) or 0) * (request.trail.free_attempts + 1) > settings.max_defer:
        return False
    return _is_free(request, error) or request.trail.attempts < settings.retries


def asked_wait(error: FetchmanError | None) -> float | None:
    return retry_after(error.response) if isinstance(error, HttpError) else None


def _is_free(request: Request, error: FetchmanError) -> bool:
    is_blameless = asked_wait(error) is not None or (isinstance(error, Retry) and error.free)
    return is_blameless and request.trail.free_attempts < MAX_FREE_ATTEMPTS


def next_attempt(request: Request, error: FetchmanError, settings: Settings) -> float | None:
    """Count the attempt on the request and return the seconds until the next; None: give up."""
    if not will_retry(request, error, settings):
        return None
    trail, asked = request.trail, asked_wait(error) or 0.0
    if _is_free(request, error):
        request.trail = trail._replace(free_attempts=trail.free_attempts + 1)
        trace("Retrying %r in %.1f s: %s", request, asked, error)
        return asked
    request.trail = trail._replace(attempts=trail.attempts + 1)
    delay = max(backoff(trail.attempts, settings), asked)
    trace(
        "Retrying %r in %.1f s (%d of %d): %s",
        request,
        delay,
        trail.attempts + 1,
        settings.retries,
        error,
    )
    return delay


def judge_failure(request: Request, error: RequestError | Retry) -> tuple[str, str, bool]:
    """A final failure's kind and cause, and whether it makes the run incomplete."""
    if may_pass(error) and not may_repeat(request, error):
        hint = "It may have been acted on; if repeating it is safe, pass idempotent=True"
        return "maybe_sent", f"{error}. {hint}", True
    if asked := asked_wait(error):
        return "retries", f"{error} with Retry-After {asked:g} s", True
    if may_pass(error):
        return (
            "retries",
            f"{error} ({request.trail.attempts + request.trail.free_attempts + 1} attempts)",
            True,
        )
    if isinstance(error, HttpError):
        unhandled_login = error.status_code in (401, 407) and request.errback is None
        return f"http_{error.status_code}", str(error), unhandled_login or error.status_code >= 500
    if isinstance(error, Refused):
        return (
            error.reason,
            str(error),
            error.reason in ("host_down", "killed_worker", "maybe_sent"),
        )
    return "download", str(error), True
