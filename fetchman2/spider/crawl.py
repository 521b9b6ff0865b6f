"""One `start()`: the parts, opened and closed in order. Hooks and pipelines get this object."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from fetchman2.downloader.contract import Downloader, downloader_named
from fetchman2.pipeline.chain import Chain
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.callbacks import Callbacks
from fetchman2.scheduler.client import Lapsed
from fetchman2.scheduler.contract import NO_SLOT, STATS, Batch, Change, Run, Scheduler
from fetchman2.settings import Settings
from fetchman2.spider.admission import Admission
from fetchman2.spider.features import feature_hooks, stand_in_downloader
from fetchman2.spider.hooks import Hooks
from fetchman2.spider.seeder import before_any_page
from fetchman2.spider.task import current_task
from fetchman2.spider.watchdog import Watchdog
from fetchman2.spider.worker import Worker
from fetchman2.stores.exporter import Exporter
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.scan import ScanPlan

log = logging.getLogger("fetchman2")
MAX_LOGGED_FAILURES = 20  # Of each kind.


class State:
    """The fleet's shared state. Writes go with the current request's commit; reads see commits."""

    def __init__(self, crawl: "Crawl") -> None:
        self._crawl = crawl

    @property
    def batch(self) -> Batch:
        task = current_task.get()
        return task.batch if task else self._crawl.worker.link.batch

    def get(self, space: str, key: str) -> bytes | None:
        return self._crawl.scheduler.get(space, key)

    def scan(self, space: str) -> Iterator[tuple[str, bytes]]:
        return self._crawl.scheduler.scan(space)

    def put(self, space: str, key: str, value: bytes) -> None:
        self.batch.changes.append(Change("put", space, key, value))

    def add(self, space: str, key: str, value: bytes = b"") -> None:
        """Write only if the key is absent."""
        self.batch.changes.append(Change("add", space, key, value))

    def delete(self, space: str, key: str) -> None:
        self.batch.changes.append(Change("delete", space, key))

    def increment(self, space: str, key: str, count: int = 1) -> None:
        self.batch.counts[space, str(key)] += count.__index__()

    def inc_value(self, key: str, count: int = 1) -> None:
        """Add to one of the run's stats."""
        self.increment(STATS, key, count)


class Crawl:
    run: Run
    worker: Worker
    use_proxy: Any = None  # As given to SpiderCore.

    def __init__(
        self,
        processor: BaseProcessor,
        settings: Settings,
        scheduler: Scheduler,
        chain: Chain,
        downloader: Downloader | None = None,
        hooks: Sequence[Any] = (),
    ) -> None:
        self.processor = processor
        self.settings = settings
        self.scheduler = scheduler
        self.chain = chain
        self.spider_id = spider_id_of(processor)
        self.state = self.stats = State(self)
        self.callbacks = Callbacks(processor)
        self.hooks = Hooks(
            processor, [*processor.hooks, *hooks, *feature_hooks(processor, settings)]
        )
        self.watchdog = Watchdog(settings)
        self.scan_plans: defaultdict[str, ScanPlan] = defaultdict(ScanPlan)
        self.exporters = [Exporter(s, n, settings.max_defer) for n, s in enumerate(chain.stores)]
        self.first_item_only = False
        self.stop_requests = 0  # At the second, nothing more is waited for.
        self._stand_in = stand_in_downloader(settings)
        self._default = self._stand_in or downloader or self._named(settings.downloader)
        self._downloaders: dict[str, Downloader] = {}
        self._logged: Counter[str] = Counter()
        self._opened = ExitStack()

    @property
    def run_id(self) -> str:
        return self.run.id

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Raise every mistake that can be found before a run is begun or a page is fetched."""
        processor = self.processor
        _ = processor.named_hosts
        for rule in processor.rules:
            self.callbacks.name_of(rule.callback or "process")
        if isinstance(processor.start_requests, list | tuple | str | Request):
            for request in processor.seeds():
                Admission(self).storable(request).to_bytes()
        with ExitStack() as stack:
            for exporter in self.exporters:
                stack.callback(exporter.close)
                exporter.call(exporter.store.open)
            yield

    def work(self) -> None:
        """Be one of the run's workers, until it is finished or stopped."""
        self.worker = Worker(self)
        with self._opened as stack:
            self.processor.engine = self
            stack.callback(setattr, self.processor, "engine", None)
            self._open(self._default)
            for pipeline in self.chain.pipelines:
                pipeline.crawl = self
                getattr(pipeline, "open", _nothing)()
                stack.callback(getattr(pipeline, "close", _nothing))
            for close in self.hooks.close:
                stack.callback(close)
            for open_hook in self.hooks.open:
                open_hook(self)
            while True:
                try:
                    return self.worker.run()
                except Lapsed:
                    log.warning("This worker's lease ran out, so what it had in hand is redone.")
                    self.worker = Worker(self)

    def _open(self, downloader: Downloader) -> Downloader:
        self._opened.callback(getattr(downloader, "close", _nothing))
        getattr(downloader, "open", _nothing)(self)
        return downloader

    def downloader_for(self, request: Request) -> Downloader:
        name = request.downloader or ("browser" if request.render else None)
        if name is None or (self._stand_in and name not in getattr(self._stand_in, "uses", ())):
            return self._default
        if name not in self._downloaders:
            chosen = self._named(name)
            self._downloaders[name] = chosen if chosen is self._default else self._open(chosen)
        return self._downloaders[name]

    def _named(self, name: str) -> Downloader:
        return self.processor.downloaders.get(name) or downloader_named(name)

    def slot_for(self, request: Request) -> str:
        downloader = self.downloader_for(request)
        if getattr(downloader, "offline", False):
            return NO_SLOT
        return getattr(downloader, "slot", None) or self.processor.slot_for(request)

    def fetch(self, request: Request) -> Response:
        task = current_task.get()
        if before_any_page.get():
            request = request.replace(start=True)
        with task.off_the_clock() if task else nullcontext():
            return self.worker.fetcher.fetch(request)

    def report_failure(self, kind: str, message: str) -> None:
        self._logged[kind] += 1
        if self._logged[kind] <= MAX_LOGGED_FAILURES:
            log.error("%s", message)
        elif self._logged[kind] == MAX_LOGGED_FAILURES + 1:
            log.error("More failures of this kind follow; `fetchman2 failed` lists them all.")


def spider_id_of(processor: BaseProcessor) -> str:
    return processor.spider_id or type(processor).__name__.lower()


_nothing: Callable[..., None] = lambda *_: None  # noqa: E731
