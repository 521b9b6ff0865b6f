"""SpiderCore: what a program uses to set up a crawl and start it."""

import logging
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, Self, Unpack

import gevent

from fetchman2.downloader.contract import Downloader, downloader_named
from fetchman2.errors import UsageError
from fetchman2.fetch.downloaders import Downloaders
from fetchman2.hooks import Hooks
from fetchman2.ownership import Owner
from fetchman2.pipeline.chain import Chain
from fetchman2.processor.base import BaseProcessor, settings_of, spider_id_of
from fetchman2.processor.callbacks import Callbacks
from fetchman2.result import Result
from fetchman2.scheduler import choose_scheduler
from fetchman2.scheduler.contract import DamagedState, Scheduler
from fetchman2.scheduler.results import result_of
from fetchman2.settings import SettingNames, Settings
from fetchman2.spider.engine import Engine
from fetchman2.spider.features import feature_hooks, stand_in_downloader
from fetchman2.spider.parts import Parts
from fetchman2.spider.runs import (
    RunChoice,
    abandon_if_untouched,
    leave_resumable,
    open_run,
    require_name,
)
from fetchman2.spider.watchdog import Watchdog
from fetchman2.stores.targets import Target, store_for

_MODES = ("replay", "cache", "common_crawl", "incremental")
FIRST_CONTACT, ECHO = 20.0, 5.0  # Seconds.
log = logging.getLogger("fetchman2")


class SpiderCore:
    """Runs a processor from a program. Further keyword arguments are settings."""

    def __init__(
        self,
        processor: BaseProcessor,
        downloader: Downloader | str | None = None,
        use_proxy: Any = None,
        scheduler: Scheduler | str | None = None,
        batch_size: int | None = None,
        time_sleep: float | None = None,
        test: bool = False,
        *,
        output: Target | Sequence[Target] = (),
        hooks: Sequence[Any] = (),
        overrides: Mapping[str, Any] | None = None,
        **settings: Unpack[SettingNames],
    ) -> None:
        """`overrides` are settings that beat FETCHMAN2_* variables, as the command line's do."""
        if not isinstance(processor, BaseProcessor):
            raise UsageError(f"SpiderCore takes an instance of a BaseProcessor, not {processor!r}.")
        aliases = {"concurrency": batch_size, "host_delay": time_sleep}
        given = {**settings} | {name: value for name, value in aliases.items() if value is not None}
        self.processor = processor
        self.spider_id = require_name(
            spider_id_of(type(processor), processor.spider_id), "The spider_id"
        )
        self.settings = Settings.gather(settings_of(processor) | given, overrides)
        if use_proxy == "":
            raise UsageError("use_proxy is empty. To crawl without proxies, leave it out.")
        self.use_proxy = use_proxy
        self._test = test
        self.set_scheduler(scheduler)
        self._hooks = hooks
        targets: Any = output if isinstance(output, list | tuple) else [output]
        self._outputs = [store_for(target, spider=self.spider_id) for target in targets]
        self._steps: list[tuple[str, Any]] = []
        self._parts: Parts | None = None
        self.set_downloader(downloader)
        own = processor.pipelines
        for name, pipeline in own.items() if isinstance(own, Mapping) else ((None, p) for p in own):
            self.set_pipeline(pipeline, name)

    def set_pipeline(self, pipeline: Any, name: str | None = None) -> Self:
        """Add a pipeline, a store or an output target. Its name, for `pipeItem`, is its class's."""
        step = store_for(pipeline, spider=self.spider_id) if isinstance(pipeline, str) else pipeline
        self._steps.append((name or type(step).__name__, step))
        return self

    def set_scheduler(self, scheduler: Scheduler | str | None) -> Self:
        """Keep the queue in this scheduler, or in the Redis at this URL."""
        if scheduler == "":
            raise UsageError("The scheduler's URL is empty. For SQLite, leave it out.")
        self._scheduler = scheduler
        return self

    def set_downloader(self, downloader: Downloader | str | None) -> Self:
        """Choose the downloader for requests that name none."""
        self._downloader = (
            downloader_named(downloader) if isinstance(downloader, str) else downloader
        )
        return self

    def start(self, run_id: str | None = None, *, join: bool = False) -> Result:
        """Resume or join the unfinished run, or else begin one, and crawl until it ends.

        If the crawl has to stop, as for a Halt or a StoreError, that error is raised.
        """
        return self._start(RunChoice(run_id, join=join))

    def restart(self, run_id: str | None = None) -> Result:
        """Discard the queue and the seen URLs, but never stored items, and begin a new run."""
        return self._start(RunChoice(run_id, restart=True))

    def stop(self) -> None:
        """Make `start()` return soon, resumably. Safe from a callback, a signal or a thread."""
        if self._parts is not None:
            self._parts.stop_requests = self._parts.stop_requests or 1

    def _start(self, choice: RunChoice) -> Result:
        try:
            result, caught = self.drive(choice, Engine.work)
        finally:
            _free_idle_loop()
        if caught is not None:
            signal.raise_signal(caught)  # The crawl is safe; now let the program see it.
        return result

    def drive(self, choice: RunChoice, work: Callable[[Engine], None]) -> tuple[Result, int | None]:
        """Open the run and have `work` carry it. Also returns any signal that stopped it."""
        settings = self.settings
        # A run must not mix live pages with stored ones, or whole output with incremental.
        modes = [f"--{mode}" for mode in _MODES if getattr(settings, mode)]
        arguments = {**choice.arguments, **dict.fromkeys(modes)}
        choice = replace(choice, arguments=arguments)
        try:
            return self._drive(choice, work)
        except DamagedState:
            if not choice.restart:
                raise
        log.warning("The crawl's state is damaged, so all of it is discarded.")
        choose_scheduler(self._scheduler or settings.redis, settings.state_dir).discard(
            self.spider_id
        )
        return self._drive(choice, work)

    def _drive(
        self, choice: RunChoice, work: Callable[[Engine], None]
    ) -> tuple[Result, int | None]:
        began = time.monotonic()
        with self._opened() as engine, _stopping_on_signals(engine) as caught:
            scheduler, owner = engine.scheduler, Owner(self.processor, self.settings)
            if not (choice.join or choice.run_id):  # What seems an outage may be a wrong URL.
                scheduler.patience = min(self.settings.max_defer, FIRST_CONTACT)
                scheduler.run()
            scheduler.patience = self.settings.max_defer
            targets = [store.name for store in engine.parts.chain.stores]
            if (run := open_run(scheduler, choice, targets, owner)) is None:
                result = result_of(scheduler)
                result.finished, result.problems = True, []
                result.notes.append("The run was finished already; nothing was fetched.")
                return result, None
            with engine.running(run):
                try:
                    work(engine)
                except Exception:
                    scheduler.patience = 0
                    abandon_if_untouched(scheduler)
                    raise
                if caught:
                    leave_resumable(scheduler)
                result = result_of(scheduler)
                result.seconds = time.monotonic() - began
                engine.review(result)
        return result, next(iter(caught), None)

    @contextmanager
    def _opened(self) -> Iterator[Engine]:
        settings, choice = self.settings, self._scheduler or self.settings.redis
        with ExitStack() as stack:
            if self._test:  # A trial must not touch, or be ended by, a real run's state.
                state_dir = stack.enter_context(tempfile.TemporaryDirectory())
                settings, choice = replace(settings, max_items=1, state_dir=state_dir), None
            parts = self._parts_for(settings)
            scheduler = choose_scheduler(choice, settings.state_dir).connect(self.spider_id)
            stack.enter_context(closing(scheduler))
            engine = Engine(parts, scheduler, self.spider_id)
            stack.enter_context(engine.checked())
            self._parts = parts
            stack.callback(setattr, self, "_parts", None)
            yield engine

    def _parts_for(self, settings: Settings) -> Parts:
        processor, downloader = self.processor, self._downloader or settings.downloader
        return Parts(
            processor,
            settings,
            Chain(self._steps, self._outputs),
            Hooks(processor, [*processor.hooks, *self._hooks], feature_hooks(processor, settings)),
            Downloaders(processor, downloader, stand_in_downloader(settings)),
            use_proxy=self.use_proxy,
            first_item_only=self._test,
            callbacks=Callbacks(processor),
            watchdog=Watchdog(settings),
        )


def _free_idle_loop() -> None:
    """gevent gives each thread a loop, whose descriptors would outlive the thread."""
    hub = gevent.get_hub()
    if not hub.loop.default and gevent.getcurrent() is hub.parent and hub.join(timeout=0.01):
        hub.destroy()


@contextmanager
def _stopping_on_signals(engine: Engine) -> Iterator[list[int]]:
    caught, terminated = list[int](), list[float]()

    def on_signal(number: int, _frame: object) -> None:
        caught.append(number)
        if number == signal.SIGTERM:
            # One often arrives twice: sent to a whole group, and passed on by its leader.
            terminated.append(time.monotonic())
            if len(terminated) > 1 and terminated[-1] < terminated[0] + ECHO:
                return
        engine.parts.stop_requests += 1
        engine.scheduler.patience = 0
        if engine.parts.stop_requests > 2:  # Something does not yield. Leases make this safe too.
            raise KeyboardInterrupt

    with ExitStack() as stack:
        with suppress(ValueError):  # Only the main thread may handle signals.
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, on_signal))
        yield caught
