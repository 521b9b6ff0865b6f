"""Moves a sitemap's URLs to the queue as they are read, so that none is held for long.

They do not wait for their sitemap's own commit. That is safe: if a worker dies part-way, the
sitemap is read again, and what was queued before is a duplicate.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gevent.lock import Semaphore

from fetchman2.errors import Retry
from fetchman2.harvesting.ledger import TAKEN, Tally
from fetchman2.spider.seeder import SEEDS_PER_COMMIT
from fetchman2.spider.task import Task, current_task
from fetchman2.web.request import Request

_ROLE = "harvest/site_limit"


class Intake:
    def __init__(self, site_limit: int | None) -> None:
        self.reading = 0  # Sitemaps that this worker is in the middle of.
        self._site_limit = site_limit
        self._turn = Semaphore()

    def is_full(self, source: str, sitemap: str) -> bool:
        return self._room(_task(), source, sitemap) == 0

    def take(
        self, source: str, sitemap: str, read: Callable[[Tally, int | None], Iterator[Request]]
    ) -> None:
        """`read` gets the tally to fill in, and the most pages that it may yield."""
        task, tally = _task(), Tally(source)
        link = task.worker.link
        self.reading += 1
        try:
            with self._alone(task):
                before = Tally.stored(link.scheduler, source, sitemap)
                requests = read(tally, self._room(task, source, sitemap))
                try:
                    for number, request in enumerate(requests, 1):
                        task.worker.admission.admit(
                            request, task.request.depth + 1, b"", link.batch
                        )
                        if number % SEEDS_PER_COMMIT == 0:
                            # The tally goes along, so that a crash cannot hide pages from a limit.
                            before = _commit(task, tally, sitemap, before)
                except Retry:  # The rest is cut off, but what came before it is harvested.
                    _commit(task, tally, sitemap, before)
                    raise
                _commit(task, tally, sitemap, before)
        finally:
            self.reading -= 1

    def _room(self, task: Task, source: str, sitemap: str) -> int | None:
        if self._site_limit is None:
            return None
        scheduler = task.crawl.scheduler
        own = Tally.stored(scheduler, source, sitemap).taken
        return max(0, self._site_limit - int(scheduler.get(TAKEN, source) or 0) + own)

    @contextmanager
    def _alone(self, task: Task) -> Iterator[None]:
        """Under a site limit the fleet reads one sitemap at a time, so that the limit is exact."""
        if self._site_limit is None:
            yield
            return
        with task.off_the_clock(), self._turn:
            task.worker.link.hold(_ROLE)
            try:
                yield
            finally:
                task.worker.link.resign(_ROLE)


def _commit(task: Task, tally: Tally, sitemap: str, before: Tally) -> Tally:
    link = task.worker.link
    tally.record(sitemap, before, link.batch)
    with task.off_the_clock():
        link.sync()
    return Tally(tally.source, taken=tally.taken)


def _task() -> Task:
    task = current_task.get()
    assert task is not None, "Sitemaps are read in callbacks."
    return task
