"""Stored pages that still answer, but no longer belong in the corpus under their address."""

from fetchman2.extension import Attempt, Hook, Outcome
from fetchman2.web.request import Request
from fetchman2.web.response import Response

_CALLBACK = "report_gone"
# A passing redirect, or a page with no text, may be only a fault of the day.
_MOVED_FOR_GOOD = (301, 308)
_REFUSALS = ("noindex", "copy", "canonical", "refresh")


def notice_for(attempt: Attempt, response: Response) -> Request | None:
    """The request that brings a page's last row. A redirect has no callback to yield it from."""
    status = response.status_code
    is_refresh = attempt.outcome is Outcome.REDIRECTED and status < 300
    if not (status in _MOVED_FOR_GOOD or is_refresh or attempt.reason in _REFUSALS):
        return None
    meta = {"incremental": False, "named": True}
    return Request(attempt.request.url, callback=_CALLBACK, meta=meta, duplicate_remove=False)


class Notices(Hook):
    def before_request(self, request: Request) -> Response | None:
        """A notice needs no download."""
        return Response(request, 204, [], b"") if request.callback == _CALLBACK else None
