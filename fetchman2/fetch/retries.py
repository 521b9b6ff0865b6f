"""Retry policy, the same for queued requests and for `self.fetch`."""

from fetchman2.errors import DownloadError, FetchmanError, HttpError, Refused, RequestError, Retry
from fetchman2.fetch.pacing import RETRY_STATUSES, backoff, retry_after
from fetchman2.settings import Settings
from fetchman2.tracing import trace
from fetchman2.web.request import Request

MAX_FREE_ATTEMPTS = 10
_NOT_ACTED_ON = (408, 425, 429)  # So even a POST may go again.


def may_pass(error: FetchmanError) -> bool:
    """Whether this is a kind of failure that another attempt could avoid."""
    if isinstance(error, HttpError):
        return error.status_code in RETRY_STATUSES or error.response.throttled
    return isinstance(error, Retry) or (isinstance(error, DownloadError) and not error.permanent)


def may_repeat(request: Request, error: FetchmanError) -> bool:
    if isinstance(error, HttpError):
        return request.safe_to_repeat or error.status_code in _NOT_ACTED_ON
    return request.safe_to_repeat or not (isinstance(error, DownloadError) and error.sent)


def next_attempt(request: Request, error: FetchmanError, settings: Settings) -> float | None:
    """Count the attempt on the request and return the seconds until the next; None: give up."""
    if not (may_pass(error) and may_repeat(request, error)):
        return None
    trail = request.trail
    # With Retry-After the whole slot waits, and the page is not at fault.
    asked_to_wait = isinstance(error, HttpError) and retry_after(error.response) is not None
    is_free = asked_to_wait or (isinstance(error, Retry) and error.free)
    if is_free and trail.free_attempts < MAX_FREE_ATTEMPTS:
        request.trail = trail._replace(free_attempts=trail.free_attempts + 1)
        trace("Retrying %r: %s", request, error)
        return 0.0
    if trail.attempts >= settings.retries:
        return None
    request.trail = trail._replace(attempts=trail.attempts + 1)
    delay = backoff(trail.attempts, settings)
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
