"""A step is a queued request that reaches no server. Work done in steps resumes and spreads."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from fetchman2.commoncrawl.records import Capture
from fetchman2.web.request import Request
from fetchman2.web.response import Response

_STEP = Request("http://localhost/", callback="take_step", required=True)


class Answer(Response):
    """To a step: the items and requests that it gives, or the capture that it is."""

    def __init__(self, request: Request, outcome: Capture | list[Any]) -> None:
        # With the page, so that it is kept with the failure if an extractor stumbles on it.
        page = (outcome.headers, outcome.content) if isinstance(outcome, Capture) else ((), b"")
        super().__init__(request, 200, *page)
        self.outcome = outcome


def is_step(request: Request) -> bool:
    return "step" in request.meta


def new_step(kind: str, label: str, *arguments: Any, key: str = "", **options: Any) -> Request:
    """`label` stands as its URL in logs and in the list of failures."""
    if "://" not in label:
        label = f"file://localhost{quote(str(Path(label).absolute()))}"
    key = key or f"{kind} {arguments}"
    step = _STEP.replace(meta={"step": [kind, *arguments]}, key=key, **options)
    step.url = label  # It need not be an http(s) URL, since it is never sent.
    return step
