"""The worker loop: commit what is done, lease what fits, until the run ends or is stopped."""

import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import gevent
from gevent.event import Event

from fetchman2.errors import Halt, SchedulerError, StoreUnavailable
from fetchman2.fetch.fetcher import Fetcher
from fetchman2.scheduler.client import Link
from fetchman2.scheduler.contract import Grant, Scheduler, export_role
from fetchman2.spider.admission import Admission
from fetchman2.spider.pool import Pool
from fetchman2.spider.sampler import RECENT_ITEMS, sample
from fetchman2.spider.seeder import seed
from fetchman2.stores.exporter import Exporter

if TYPE_CHECKING:
    from fetchman2.spider.crawl import Crawl

QUICKEST_POLL, SLOWEST_POLL = 0.005, 0.25
STOP_GRACE = 2.0  # Seconds for requests in hand to finish, before they go back to the queue.


class Worker:
    """One membership of the fleet. If its lease lapses, all of it is dropped for a new one."""

    def __init__(self, crawl: "Crawl") -> None:
        self.crawl = crawl
        self.link = Link(crawl.scheduler, crawl.chain.flush)
        self.admission = Admission(crawl)
        self.fetcher = Fetcher(crawl, self.link)
        self._pool = Pool(self, self._spawn)
        self._error: BaseException | None = None
        self._poll = QUICKEST_POLL
        self._export_due = {exporter: Event() for exporter in crawl.exporters}
        self._sealed_at: dict[Exporter, int] = {}
        self._stopping = False
        self.recent_items: deque[Any] = deque(maxlen=RECENT_ITEMS)

    def run(self) -> None:
        """Returns when the run is finished or stopped. Raises Lapsed, or what ended the crawl."""
        crawl, link = self.crawl, self.link
        if not crawl.scheduler.join(link.worker, crawl.run.generation, crawl.settings.terms()):
            raise SchedulerError(f"Run {crawl.run_id} has been replaced by a newer one.")
        helpers: list[Any] = []
        try:
            with crawl.watchdog.watching(crawl.scheduler, crawl.spider_id, link.worker):
                _release_dead_neighbours(crawl.scheduler)
                if link.exchange(0).status == "finished":
                    return
                exporters = [self._spawn(self._export, exporter) for exporter in crawl.exporters]
                helpers += [
                    seeder := self._spawn(seed, self),
                    self._spawn(sample, self),
                    *exporters,
                ]
                self._work()
                if link.grant.status != "finished":
                    seeder.kill()
                    self._wind_down(exporters)
        finally:
            gevent.killall(helpers, timeout=5)
            self._pool.kill()
            patience, crawl.scheduler.patience = crawl.scheduler.patience, 0
            with suppress(SchedulerError):  # Then its lease runs out instead.
                crawl.scheduler.leave(link.worker, died=self._pool.cut_off_unsafe or link.broken)
            crawl.scheduler.patience = patience
        if self._error is not None:
            raise self._error

    def _work(self) -> None:
        link, pool = self.link, self._pool
        while not (self.crawl.stop_requests or self._error):
            grant = link.exchange(pool.room)
            if grant.leases:
                for lease in grant.leases:
                    pool.start(lease)
            elif grant.status in ("finished", "stopped"):
                return
            self._prompt_exporters(grant)
            self._wait(grant)

    def _wait(self, grant: Grant) -> None:
        """Until there is something to say, a delay ends, or others may have queued something."""
        link = self.link
        self._poll = QUICKEST_POLL if grant.leases else min(self._poll * 1.5, SLOWEST_POLL)
        timeout = min(self._poll, 0.01) if link.is_acquiring else self._poll
        if not self._pool.room and not link.is_acquiring:
            timeout = SLOWEST_POLL
        elif grant.wake_at and grant.status == "running":
            timeout = min(timeout, max(grant.wake_at - link.now(), 0.002))
        if link.wake.is_set():
            gevent.sleep(0)
        elif link.wake.wait(timeout):
            self._poll = QUICKEST_POLL
        if not self._pool.room:
            gevent.sleep(0)  # Tasks that are ready to run may end, and spare us an exchange.

    def _wind_down(self, exporters: list[Any]) -> None:
        """Let what is in hand finish, commit it, and leave the outputs whole."""
        crawl, link, pool = self.crawl, self.link, self._pool
        if isinstance(self._error, Halt):
            crawl.scheduler.set_status("stopped")
        began = time.monotonic()

        def is_patient(seconds: float) -> bool:
            return crawl.stop_requests < 2 and time.monotonic() - began < seconds

        while pool.busy and is_patient(crawl.settings.timeout if pool.unsafe else STOP_GRACE):
            link.exchange(0)
            link.wake.wait(0.01)
        pool.kill()
        link.exchange(0)
        self._stopping = True
        for exporter, due in self._export_due.items():
            exporter.patience = 0
            due.set()
        while not all(greenlet.dead for greenlet in exporters) and crawl.stop_requests < 2:
            gevent.joinall(exporters, timeout=0.05)
            link.exchange(0)

    def _export(self, exporter: Exporter) -> None:
        crawl, link, due = self.crawl, self.link, self._export_due[exporter]
        role = export_role(exporter.target)
        while not link.hold(role, SLOWEST_POLL):
            # On a stop the holder leaves soon, and then our last items are ours to write.
            if self._stopping and not link.hold(role, 2 * STOP_GRACE):
                return
        while link.grant.status != "finished":
            due.clear()
            is_last = self._stopping
            try:
                seal = is_last or link.grant.drained
                exporter.export(crawl.scheduler, link.worker, crawl.run_id, seal=seal)
            except StoreUnavailable:
                if not self._stopping:
                    raise
                return
            if is_last:
                return
            if seal:
                self._sealed_at[exporter] = exporter.position
                link.wake.set()
            due.wait()

    def _prompt_exporters(self, grant: Grant) -> None:
        for exporter, due in self._export_due.items():
            unsealed = grant.drained and self._sealed_at.get(exporter) != grant.outbox_end
            if unsealed or exporter.is_due(grant.outbox_end):
                due.set()

    def _spawn(self, function: Callable[..., None], *arguments: Any) -> Any:
        """A greenlet whose error ends the crawl, cleanly."""

        def guarded() -> None:
            try:
                function(*arguments)
            except gevent.GreenletExit:
                raise
            except BaseException as error:
                self._error = self._error or error
                self.link.wake.set()

        return gevent.spawn(guarded)


def _release_dead_neighbours(scheduler: Scheduler) -> None:
    """A killed process of this machine need not be waited for until its lease runs out."""
    for worker in scheduler.overview().workers:
        host, pid, _ = worker.rsplit(":", 2)
        if host == socket.gethostname():
            try:
                os.kill(int(pid), 0)
            except ProcessLookupError:
                scheduler.leave(worker, died=True)
            except PermissionError:
                continue
