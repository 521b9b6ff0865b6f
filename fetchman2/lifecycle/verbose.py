"""The hook that logs each download and each page's outcome. It is there only under `-v`."""

from fetchman2.extension import Attempt, Outcome
from fetchman2.result import counted
from fetchman2.tracing import trace
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.redirects import trace_redirect
from fetchman2.web.response import Response


class Verbose:
    def after_download(self, request: Outgoing, response: Response) -> None:
        verb = "Probed the host with" if request.is_probe else "Fetched"
        trace("%s %r: %d, %d bytes", verb, request, response.status_code, len(response.content))

    def after_task(self, attempt: Attempt) -> None:
        request = attempt.request
        if attempt.outcome is Outcome.SKIPPED:
            why = "robots.txt disallows it" if attempt.reason == "robots" else attempt.reason
            trace("Skipped %r: %s", request, why)
        elif attempt.outcome is Outcome.REDIRECTED and attempt.response is not None:
            trace_redirect(request, attempt.response, attempt.children[-1])
        elif attempt.outcome is Outcome.DONE:
            items, links = len(attempt.items), len(attempt.children)
            trace(
                "Handled %r: %s gave %s and %s",
                request, request.callback or "process",
                counted(items, "item"), counted(links, "request"),
            )  # fmt: skip
