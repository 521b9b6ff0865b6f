"""One `start()`: the parts, checked, opened and closed in order."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fetchman2.errors import UsageError
from fetchman2.processor.base import refuse_scrapy_names
from fetchman2.result import Result
from fetchman2.scheduler.client import Lapsed
from fetchman2.scheduler.contract import Run, Scheduler
from fetchman2.sharing import callers_crawl, current_crawl
from fetchman2.spider.crawl import RunningCrawl
from fetchman2.spider.parts import Parts
from fetchman2.spider.task import current_task
from fetchman2.spider.worker import Worker
from fetchman2.stores.exporter import Exporter
from fetchman2.web.request import Request

log = logging.getLogger("fetchman2")


class Engine:
    crawl: RunningCrawl  # Once the run is known.

    def __init__(self, parts: Parts, scheduler: Scheduler, spider_id: str) -> None:
        self.parts = parts
        self.scheduler = scheduler
        self._spider_id = spider_id
        patience = parts.settings.max_defer
        self._exporters = [Exporter(s, n, patience) for n, s in enumerate(parts.chain.stores)]

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Raise every mistake that can be found before a run is begun or a page is fetched."""
        processor, callbacks = self.parts.processor, self.parts.callbacks
        if processor.engine is not None:
            raise UsageError(f"This {type(processor).__name__} is running already. Make another.")
        _ = processor.named_hosts
        refuse_scrapy_names(processor)
        for rule in processor.rules:
            callbacks.name_of(rule.callback or "process")
        if isinstance(processor.start_requests, list | tuple | str | Request):
            for request in processor.seeds():
                callbacks.storable(request).to_bytes()
        with ExitStack() as stack:
            for exporter in self._exporters:
                stack.enter_context(
                    exporter.opened(f"{self._spider_id} of {self.scheduler.location}")
                )
            yield

    @contextmanager
    def running(self, run: Run) -> Iterator[None]:
        self.crawl = RunningCrawl(self.parts, self.scheduler, self._spider_id, run)
        with ExitStack() as stack:  # A callback of another crawl may have started this one.
            stack.callback(current_task.reset, current_task.set(None))
            stack.callback(current_crawl.reset, current_crawl.set(self.crawl))
            yield

    def work(self) -> None:
        """Be one of the run's workers, until it is finished or stopped."""
        crawl = self.crawl
        with self._parts_opened():
            while True:
                worker = Worker(self.parts, self.scheduler, self._exporters, crawl.run)
                crawl.tools = worker.tools
                try:
                    return worker.run(self._spider_id)
                except Lapsed:
                    log.warning("This worker's lease ran out, so what it had in hand is redone.")
                finally:
                    crawl.tools = None

    @contextmanager
    def _parts_opened(self) -> Iterator[None]:
        parts, shared = self.parts, callers_crawl(self.crawl)
        with ExitStack() as stack:
            parts.processor.engine = self.crawl
            stack.callback(setattr, parts.processor, "engine", None)
            stack.callback(parts.downloaders.close)
            parts.downloaders.open(shared)
            for pipeline in parts.chain.pipelines:
                pipeline.crawl = shared
                if hasattr(pipeline, "open"):
                    pipeline.open()
                if hasattr(pipeline, "close"):
                    stack.callback(pipeline.close)
            for close in parts.hooks.close:
                stack.callback(close)
            for open_hook in parts.hooks.open:
                open_hook(shared)
            self.crawl.commit()
            yield
        self.crawl.commit()

    def review(self, result: Result) -> None:
        for review in self.parts.hooks.review:
            review(self.crawl, result)
        self.crawl.commit()
        if result.finished and not result["failed"]:
            for exporter in self._exporters:
                exporter.forget(self.scheduler, self.crawl.run_id)
