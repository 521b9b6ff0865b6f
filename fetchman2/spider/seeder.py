"""Feeds the start requests to the queue. One worker does it; another starts over if it dies."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING

import gevent

from fetchman2.fetch.trust import naming
from fetchman2.web import urls
from fetchman2.web.request import Request

if TYPE_CHECKING:
    from fetchman2.spider.worker import Worker

SEEDS_PER_COMMIT = 1000
ENOUGH_WAITING = 100_000

# True in `start_requests` and `login`, where the URL of a `self.fetch` is one that the user named.
before_any_page = ContextVar("before_any_page", default=False)


def seed(worker: "Worker") -> None:
    link = worker.link
    link.hold("seed")
    if link.grant.seeded:
        return
    if worker.fetcher.logins:
        worker.fetcher.logins.begin()
    before_any_page.set(True)
    _feed(worker, (request.replace(start=True) for request in worker.crawl.processor.seeds()))
    before_any_page.set(False)
    for last_requests in worker.crawl.hooks.last_requests:
        link.sync()
        while link.grant.waiting or (left := link.scheduler.overview()).waiting or left.leased:
            gevent.sleep(0.05)
        _feed(worker, last_requests())
    link.batch.seeded = True
    link.wake.set()


def _feed(worker: "Worker", requests: Iterable[Request]) -> None:
    link, named = worker.link, None
    for number, request in enumerate(requests, 1):
        if request.start and type(request.url) is str and urls.origin_of(request.url) != named:
            link.batch.changes += naming(request)
            named = urls.origin_of(request.url)
        worker.admission.admit(request, 0, b"seed %d" % number, link.batch)
        link.wake.set()
        if number % SEEDS_PER_COMMIT == 0:
            link.sync()
            while link.grant.waiting >= ENOUGH_WAITING:
                gevent.sleep(0.25)
