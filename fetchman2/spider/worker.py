"""The worker loop: commit what is done, lease what fits, until the run ends or is stopped."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent
from gevent.event import Event

from fetchman2.errors import Halt, SchedulerError, StoreUnavailable
from fetchman2.fetch.fetcher import Fetcher
from fetchman2.pipeline.claims import Claims
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import Grant, Run, Scheduler, export_role
from fetchman2.scheduler.sampler import Sampler
from fetchman2.scheduler.workers import is_dead_neighbour
from fetchman2.sharing import current_crawl
from fetchman2.spider.admission import Admission
from fetchman2.spider.parts import Parts, Tools
from fetchman2.spider.pool import TaskPool
from fetchman2.spider.runs import terms_of
from fetchman2.spider.seeder import seed
from fetchman2.stores.exporter import Exporter

QUICKEST_POLL, SLOWEST_POLL = 0.005, 0.25
STOP_GRACE = 2.0  # Seconds for requests in hand to finish, before they go back to the queue.


class Worker:
    """One membership of the fleet. If its lease lapses, all of it is dropped for a new one."""

    def __init__(
        self, parts: Parts, scheduler: Scheduler, exporters: list[Exporter], run: Run
    ) -> None:
        processor, settings = parts.processor, parts.settings
        self._parts, self._run = parts, run
        self._client = client = SchedulerClient(scheduler, parts.chain.flush)
        fetcher = Fetcher(
            processor, settings, client, parts.downloaders, parts.hooks, parts.watchdog.stalled,
            parts.use_proxy,
        )  # fmt: skip
        admission = Admission(processor, settings, parts.downloaders)
        self.tools = Tools(run.id, client, fetcher, admission, Claims(scheduler), Sampler(client))
        self._pool = TaskPool(parts, self.tools, self._spawn)
        self._error: BaseException | None = None
        self._poll = QUICKEST_POLL
        self._export_due = {exporter: Event() for exporter in exporters}
        self._sealed_at: dict[Exporter, int] = {}
        self._stopping = False

    def run(self, spider_id: str) -> None:
        """Returns when the run is finished or stopped. Raises Lapsed, or what ended the crawl."""
        parts, client, scheduler = self._parts, self._client, self._client.scheduler
        if not scheduler.join(client.worker, self._run.generation, terms_of(parts.settings)):
            raise SchedulerError(f"Run {self._run.id} has been replaced by a newer one.")
        helpers: list[Any] = []
        has_ended = False
        try:
            with parts.watchdog.watching(scheduler, spider_id, client.worker):
                # These need not be waited for until their leases run out.
                for dead in filter(is_dead_neighbour, scheduler.overview().workers):
                    scheduler.leave(dead, died=True)
                if client.exchange(0).status == "finished":
                    return
                exporters = [self._spawn(self._export, exporter) for exporter in self._export_due]
                helpers += [
                    seeder := self._spawn(seed, parts, self.tools, lambda: self._pool.room > 0),
                    self._spawn(self.tools.sampler.run),
                    *exporters,
                ]
                self._work()
                if client.grant.status != "finished":
                    seeder.kill()
                    self._wind_down(exporters)
                has_ended = self._error is None
        finally:
            gevent.killall(helpers, timeout=5)
            self._pool.kill()
            patience, scheduler.patience = scheduler.patience, 0
            with suppress(SchedulerError):  # Then its lease runs out instead.
                if has_ended:
                    self.tools.sampler.finish()
                scheduler.leave(client.worker, died=self._pool.cut_off_unsafe or client.broken)
            scheduler.patience = patience
        if self._error is not None:
            raise self._error

    def _work(self) -> None:
        client, pool = self._client, self._pool
        while not (self._parts.stop_requests or self._error):
            grant = client.exchange(pool.room)
            if grant.leases:
                for lease in grant.leases:
                    pool.start(lease)
            elif grant.status in ("finished", "stopped"):
                return
            self._prompt_exporters(grant)
            self._wait(grant)

    def _wait(self, grant: Grant) -> None:
        """Until there is something to say, a delay ends, or others may have queued something."""
        client = self._client
        self._poll = QUICKEST_POLL if grant.leases else min(self._poll * 1.5, SLOWEST_POLL)
        timeout = min(self._poll, 0.01) if client.is_acquiring else self._poll
        if not self._pool.room and not client.is_acquiring:
            timeout = SLOWEST_POLL
        elif grant.wake_at and grant.status == "running":
            timeout = min(timeout, max(grant.wake_at - client.now(), 0.002))
        if client.wake.is_set():
            gevent.sleep(0)
        elif client.wake.wait(timeout):
            self._poll = QUICKEST_POLL
        if not self._pool.room:
            gevent.sleep(0)  # Tasks that are ready to run may end, and spare us an exchange.

    def _wind_down(self, exporters: list[Any]) -> None:
        """Let what is in hand finish, commit it, and leave the outputs whole."""
        parts, client, pool = self._parts, self._client, self._pool
        if isinstance(self._error, Halt):
            client.scheduler.set_status("stopped")
        began = time.monotonic()

        def is_patient(seconds: float) -> bool:
            return parts.stop_requests < 2 and time.monotonic() - began < seconds

        while pool.busy and is_patient(parts.settings.timeout if pool.unsafe else STOP_GRACE):
            client.exchange(0)
            client.wake.wait(0.01)
        pool.kill()
        client.exchange(0)
        self._stopping = True
        for exporter, due in self._export_due.items():
            exporter.patience = 0
            due.set()
        while not all(greenlet.dead for greenlet in exporters) and parts.stop_requests < 2:
            gevent.joinall(exporters, timeout=0.05)
            client.exchange(0)

    def _export(self, exporter: Exporter) -> None:
        client, due = self._client, self._export_due[exporter]
        role = export_role(exporter.target)
        while not client.hold(role, SLOWEST_POLL):
            # On a stop the holder leaves soon, and then our last items are ours to write.
            if self._stopping and not client.hold(role, 2 * STOP_GRACE):
                return
        while client.grant.status != "finished":
            due.clear()
            is_last = self._stopping
            try:
                seal = is_last or client.grant.drained
                exporter.export(client.scheduler, client.worker, self._run.id, seal=seal)
            except StoreUnavailable:
                if not self._stopping:
                    raise
                return
            if is_last:
                return
            if seal:
                self._sealed_at[exporter] = exporter.position
                client.wake.set()
            due.wait()

    def _prompt_exporters(self, grant: Grant) -> None:
        for exporter, due in self._export_due.items():
            unsealed = grant.drained and self._sealed_at.get(exporter) != grant.outbox_end
            if unsealed or exporter.is_due(grant.outbox_end):
                due.set()

    def _spawn(self, function: Callable[..., None], *arguments: Any) -> Any:
        """A greenlet whose error ends the crawl, cleanly."""

        crawl = current_crawl.get()

        def guarded() -> None:
            current_crawl.set(crawl)  # A new greenlet has a context of its own.
            try:
                function(*arguments)
            except gevent.GreenletExit:
                raise
            except BaseException as error:
                self._error = self._error or error
                self._client.wake.set()

        return gevent.spawn(guarded)
