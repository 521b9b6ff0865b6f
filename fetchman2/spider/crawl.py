"""The `Crawl` that extensions get: a narrow view of the engine."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from fetchman2.errors import UsageError
from fetchman2.extension import State
from fetchman2.fetch.probing import is_probing
from fetchman2.processor.state import ProcessorState
from fetchman2.scheduler.contract import Batch, Overview, Run, Scheduler
from fetchman2.scheduler.failures import Failure, failures
from fetchman2.scheduler.uncommitted import Uncommitted
from fetchman2.spider.parts import Parts, Tools
from fetchman2.spider.task import Task, current_task
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.trail import Trail

_probes_values: ContextVar[ProcessorState] = ContextVar("probes_values")


class RunningCrawl:
    tools: Tools | None = None  # While a worker runs.

    def __init__(self, parts: Parts, scheduler: Scheduler, spider_id: str, run: Run) -> None:
        self.settings, self.processor = parts.settings, parts.processor
        self.pipelines: Sequence[Any] = parts.chain.pipelines
        self.spider_id, self.run, self.run_id = spider_id, run, run.id
        detached = State(scheduler, self._next_batch, self._latest)
        self.state = self.stats = State(scheduler, self._attempts_batch, self._latest, detached)
        self._values = ProcessorState(self.state, current_task.get, self.commit)
        self._workers, self._attempts = Uncommitted(), Uncommitted()
        self._scheduler = scheduler
        self._failure_log = parts.failure_log
        self._loose = Batch()  # What is written while no worker runs.

    def _next_batch(self) -> Batch:
        return self.tools.client.batch if self.tools else self._loose

    def _attempts_batch(self) -> Batch:
        if task := current_task.get():
            return task.batch
        return Batch() if is_probing.get() else self._next_batch()  # A probe leaves no trace.

    @property
    def values(self) -> ProcessorState:
        """A probe may run a callback again, so it gets copies."""
        if not is_probing.get():
            return self._values
        if _probes_values.get(None) is None:
            _probes_values.set(ProcessorState(self.state, current_task.get, self.commit))
        return _probes_values.get()

    def _latest(self, space: str, key: str) -> bytes | None:
        with self.tools.client.exchanging if self.tools else nullcontext():
            value = self._scheduler.get(space, key)
        value = self._workers.over(value, self._next_batch(), space, key)
        task = current_task.get()
        return self._attempts.over(value, task.batch, space, key) if task else value

    def _running(self) -> Tools:
        if self.tools is None:
            raise UsageError("That works only while pages are fetched, not before or after.")
        return self.tools

    @property
    def attempt(self) -> Task | None:
        return current_task.get()

    def fetch(self, request: Request) -> Response:
        fetcher = self._running().fetcher
        if (task := current_task.get()) is None:
            return fetcher.fetch(request)
        task.has_fetched = True
        task.is_unsafe |= not request.safe_to_repeat
        if not request.trail.referrer and task.response is not None:
            request = request.with_trail(task.response.trail_of_links)
        with task.off_the_clock():
            return fetcher.fetch(request)

    def require_robots_consent(self, request: Request) -> None:
        self._running().fetcher.require_robots_consent(request)

    def enqueue(self, request: Request) -> None:
        tools, task = self._running(), current_task.get()
        trail = Trail(task.request.trail.depth + 1 if task else 0)
        salt = "" if request.duplicate_remove else os.urandom(16).hex()
        tools.admission.admit(request, trail, salt, tools.client.batch)

    def commit(self) -> None:
        if self.tools:
            with self.waiting():
                self.tools.client.sync()
        elif self._loose.changes or self._loose.counts:
            batch, self._loose = self._loose, Batch()
            self._scheduler.apply(batch)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        with ExitStack() as held:
            with self.waiting():
                held.enter_context(self._running().client.exclusively(name))
            yield

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if (task := current_task.get()) is None:
            yield
        else:
            with task.off_the_clock(), self._running().fetcher.capacity.waiting_for(None):
                yield

    def failures(self) -> Iterator[Failure]:
        return (failure for _, failure in failures(self._scheduler))

    def overview(self) -> Overview:
        return self._scheduler.overview()

    def log_failure(self, kind: str, message: str) -> None:
        self._failure_log.write(kind, message)
