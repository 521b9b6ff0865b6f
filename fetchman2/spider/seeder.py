"""Feeds the start requests to the queue. One worker does it; another starts over if it dies."""

from collections.abc import Iterable

import gevent

from fetchman2.fetch.trust import before_any_page, naming
from fetchman2.spider.parts import Parts, Tools
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.trail import Trail

SEEDS_PER_COMMIT = 1000
ENOUGH_WAITING = 100_000
_START = Trail(start=True)


def seed(parts: Parts, tools: Tools) -> None:
    client = tools.client
    client.hold("seed")
    if client.grant.seeded:
        return
    if tools.fetcher.logins:
        tools.fetcher.logins.begin()
    before_any_page.set(True)
    _feed(tools, (seed.with_trail(_start_trail(seed)) for seed in parts.processor.seeds()))
    before_any_page.set(False)
    for last_requests in parts.hooks.last_requests:
        client.sync()
        while client.grant.waiting or (left := client.scheduler.overview()).waiting or left.leased:
            gevent.sleep(0.05)
        _feed(tools, last_requests())
    client.batch.seeded = True
    client.wake.set()


def _start_trail(seed: Request) -> Trail:
    """It has a referrer if it is a link or a form of a page that `start_requests` fetched."""
    return _START._replace(referrer=seed.trail.referrer) if seed.trail.referrer else _START


def _feed(tools: Tools, requests: Iterable[Request]) -> None:
    client, named = tools.client, None
    for number, request in enumerate(requests, 1):
        if (
            request.trail.start
            and type(request.url) is str
            and urls.origin_of(request.url) != named
        ):
            client.batch.changes += naming(request)
            named = urls.origin_of(request.url)
        tools.admission.admit(request, request.trail, f"seed {number}", client.batch)
        client.wake.set()
        if number % SEEDS_PER_COMMIT == 0:
            client.sync()
            while client.grant.waiting >= ENOUGH_WAITING:
                gevent.sleep(0.25)
