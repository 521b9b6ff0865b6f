"""Hooks: plain objects with any of these methods, called in order. The processor comes first.

open(crawl)                        before the first request
before_request(request)            change what is sent, or return a Response in place of sending
after_download(request, response)  see what was really sent and received, robots.txt included
after_response(response)           return a replacement, or raise Retry or Skip
after_task(task)                   add to a request's commit
last_requests()                    yield requests to make once all others are done
review(crawl, result)              in whichever process reports the run: add problems and notes
close()                            after the last request
"""

from collections.abc import Callable, Sequence
from typing import Any


class Hooks:
    def __init__(self, processor: Any, others: Sequence[Any]) -> None:
        def methods(name: str, *owners: Any) -> list[Callable[..., Any]]:
            return [getattr(owner, name) for owner in owners if hasattr(owner, name)]

        self.before_request = methods("before_request", processor, *others)
        self.after_response = methods("after_response", processor, *others)
        self.open = methods("open", *others)
        self.after_download = methods("after_download", *others)
        self.after_task = methods("after_task", *others)
        self.last_requests = methods("last_requests", *others)
        self.review = methods("review", *others)
        self.close = methods("close", *others)
