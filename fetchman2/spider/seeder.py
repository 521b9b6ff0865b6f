"""Feeds the start requests to the queue. One worker does it; another starts over if it dies."""

from collections.abc import Callable, Iterable

import gevent

from fetchman2.fetch.trust import before_any_page, naming
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.spider.parts import Parts, Tools
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.trail import Trail

SEEDS_PER_COMMIT = 1000
ENOUGH_WAITING, MAX_WAITING = 100_000, 2_000_000
_START = Trail(start=True)


def seed(parts: Parts, tools: Tools, has_room: Callable[[], bool]) -> None:
    client = tools.client
    client.hold("seed")
    if client.grant.seeded:
        return
    if tools.fetcher.logins:
        tools.fetcher.logins.begin()
    before_any_page.set(True)
    _feed(
        tools, (seed.with_trail(_start_trail(seed)) for seed in parts.processor.seeds()), has_room
    )
    before_any_page.set(False)
    for last_requests in parts.hooks.last_requests:
        client.sync()
        while client.grant.waiting or (left := client.scheduler.overview()).waiting or left.leased:
            gevent.sleep(0.05)
        _feed(tools, last_requests(), has_room)
    client.batch.seeded = True
    client.wake.set()


def _start_trail(seed: Request) -> Trail:
    """It has a referrer if it is a link or a form of a page that `start_requests` fetched."""
    return _START._replace(referrer=seed.trail.referrer) if seed.trail.referrer else _START


def _feed(tools: Tools, requests: Iterable[Request], has_room: Callable[[], bool]) -> None:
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
            _await_room(client, has_room)


def _await_room(client: SchedulerClient, has_room: Callable[[], bool]) -> None:
    while (waiting := client.grant.waiting) >= ENOUGH_WAITING:
        gevent.sleep(0.1)
        # Those that wait may all be for slow hosts, and the next ones for another.
        is_stuck = client.grant.status == "running" and waiting - client.grant.waiting < 10
        if is_stuck and has_room() and waiting < MAX_WAITING:
            return
