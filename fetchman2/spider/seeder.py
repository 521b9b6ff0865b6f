"""Feeds the start requests to the queue. One worker does it; another starts over if it dies."""

from typing import TYPE_CHECKING

import gevent

from fetchman2.spider.trust import naming
from fetchman2.web import urls

if TYPE_CHECKING:
    from fetchman2.spider.worker import Worker

SEEDS_PER_COMMIT = 1000
ENOUGH_WAITING = 100_000


def seed(worker: "Worker") -> None:
    link, last_origin = worker.link, None
    link.hold("seed")
    if link.grant.seeded:
        return
    for number, request in enumerate(worker.crawl.processor.seeds(), 1):
        start = request.replace(start=True)
        if type(start.url) is str and (origin := urls.origin_of(start.url)) != last_origin:
            link.batch.changes += naming(start)
            last_origin = origin
        worker.admission.admit(start, 0, b"seed %d" % number, link.batch)
        link.wake.set()
        if number % SEEDS_PER_COMMIT == 0:
            link.sync()
            while link.grant.waiting >= ENOUGH_WAITING:
                gevent.sleep(0.25)
    link.batch.seeded = True
    link.wake.set()
