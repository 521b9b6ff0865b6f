"""Moves items from the outbox to one store, and records how far it has come."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import gevent
from gevent.monkey import get_original
from gevent.threadpool import ThreadPool

from fetchman2.errors import FetchmanError, StoreError, StoreUnavailable
from fetchman2.mending import Mender
from fetchman2.packing import unpack
from fetchman2.scheduler.contract import (
    BATCH_BYTES,
    LOSSES,
    NOTES,
    STATS,
    Batch,
    Change,
    Delivery,
    Scheduler,
)
from fetchman2.scheduler.failures import reject
from fetchman2.secrets import redact
from fetchman2.sharing import borrowed
from fetchman2.stores.contract import Record, Store, Writer
from fetchman2.stores.formats import to_json
from fetchman2.stores.journal import in_thread
from fetchman2.stores.named import NamedStores, kinds_space

log = logging.getLogger("fetchman2")
T = TypeVar("T")
BATCH_SIZE = 1000
# Two crawls may share a store, and its methods must not run in two threads at once.
_turns: WeakValueDictionary[int, Any] = WeakValueDictionary()
# The system's own kind, since a waiter for gevent's may miss a release from another thread.
_new_lock = get_original("_thread", "allocate_lock")


class Exporter:
    def __init__(self, store: Store, target: int, patience: float) -> None:
        self.store = store
        self.target = target
        self.position = 0
        self.patience = patience  # Seconds to wait for a store that is down.
        self._thread = ThreadPool(1) if store.blocking else None
        self._turn = _turns.setdefault(id(store), _new_lock())
        self._due_at = 0.0
        self._reports: list[Change] = []

    def is_due(self, outbox_end: int) -> bool:
        """Whether a batch is full, or its items have waited long enough."""
        backlog, now = outbox_end - self.position, time.monotonic()
        if is_due := backlog >= BATCH_SIZE or (backlog > 0 and now >= self._due_at):
            self._due_at = now + self.store.interval
        return is_due

    def export(self, scheduler: Scheduler, worker: str, run_id: str, *, seal: bool = False) -> None:
        """Write all that waits. With `seal`, also make the output whole and record that."""
        down_since = None
        while True:
            try:
                while self._export_some(scheduler, worker, run_id, seal):
                    down_since = None
                return
            except StoreUnavailable as error:
                if down_since is None:
                    down_since = time.monotonic()
                    log.warning("%s. Waiting for it; no item is lost.", error)
                if (waited := time.monotonic() - down_since) >= self.patience:
                    raise
                gevent.sleep(min(0.1 + waited / 4, 5))

    def _export_some(self, scheduler: Scheduler, worker: str, run_id: str, seal: bool) -> bool:
        """Returns whether there is more to do."""
        try:
            with self.store.exclusive():
                delivery = scheduler.read_outbox(worker, self.target, BATCH_SIZE)
                # Once the run has finished, another worker may have had the store forget it.
                if delivery is None or (not delivery.items and _is_finished(scheduler)):
                    return False
                if self._opened_more(scheduler, run_id):
                    return True
                batch, position = Batch(), delivery.position
                checkpoint = self.call(self.store.prepare, delivery.checkpoint)
                more = checkpoint != delivery.checkpoint  # A fresh start is recorded first.
                if self._reports:
                    scheduler.apply(Batch(changes=self._reports))
                    self._reports = []
                if not more:
                    checkpoint = self._write(delivery, run_id, batch)
                    position += len(delivery.items)
                    more = _is_full(delivery.items)
                if sealed := seal and not more:
                    self.call(self.store.publish)
                if not scheduler.advance(worker, self.target, position, checkpoint, sealed, batch):
                    return False
        except OSError as error:
            raise StoreError(f"Cannot write {self.store.name}: {error.strerror or error}") from None
        self.position = position
        return more

    def _opened_more(self, scheduler: Scheduler, run_id: str) -> bool:
        """An output with `{run}` or `{kind}` in its name learns here which stores it has."""
        if not isinstance(self.store, NamedStores):
            return False
        kinds = [kind for kind, _ in scheduler.scan(kinds_space(self.target))]
        return self.call(self.store.cover, run_id, kinds)

    def forget(self, scheduler: Scheduler, run_id: str) -> None:
        self._opened_more(scheduler, run_id)
        self.call(self.store.forget)

    def _report(self, output: str, is_loss: bool, text: str) -> None:
        self._reports.append(Change("put", LOSSES if is_loss else NOTES, output, text.encode()))

    def _write(self, delivery: Delivery, run_id: str, batch: Batch) -> bytes:
        records = [
            Record(f"{run_id}:{key}", item)
            for key, only, item in map(unpack, delivery.items)
            if only is None or self.target in only
        ]
        if not records:
            return delivery.checkpoint
        if self.store.refuses_nul != "nowhere":
            records = _without_nuls(records, self.store, batch)
        written = self.call(self.store.write, records, delivery.checkpoint)
        for record, reason in written.rejected:
            log.error("%s refused an item: %s", self.store.name, reason)
            reject(
                batch, f"{record.key}:{self.target}", record.item, f"{self.store.name}: {reason}"
            )
            batch.counts[STATS, "items_rejected"] += 1
        return written.checkpoint

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        """Call one of the store's methods, in its thread if it blocks."""
        try:
            if self._thread is None:
                return method(*arguments)
            return in_thread(partial(self._in_turn, method, arguments), pool=self._thread)
        except FetchmanError:
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            raise StoreError(f"Cannot write {self.store.name}: {redact(cause)}") from error

    def _in_turn(self, method: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        with self._turn:
            return method(*arguments)

    @contextmanager
    def opened(self, writer: str) -> Iterator[None]:
        self.store.writer = Writer(writer, self._report)
        with ExitStack() as stack:
            if self._thread is not None:
                stack.callback(self._thread.kill)
            stack.enter_context(borrowed(self.store, lambda store: self.call(store.close)))
            self.call(self.store.open)
            yield


def _without_nuls(records: list[Record], store: Store, batch: Batch) -> list[Record]:
    mender = Mender.of_nuls(in_values=store.refuses_nul == "anywhere")
    mended = [
        Record(record.key, mender.mended(record.item)) if _may_hold_nul(record.item) else record
        for record in records
    ]
    if mender.replaced:
        batch.counts[STATS, "characters_replaced"] += mender.replaced
    return mended


def _may_hold_nul(item: dict[str, Any]) -> bool:
    """Much quicker than a walk through the item."""
    try:
        return b"\\u0000" in to_json(item)
    except (TypeError, ValueError, RecursionError):
        return True


def _is_full(items: list[bytes]) -> bool:
    return len(items) == BATCH_SIZE or sum(map(len, items)) >= BATCH_BYTES


def _is_finished(scheduler: Scheduler) -> bool:
    return (run := scheduler.run()) is None or run.status == "finished"
