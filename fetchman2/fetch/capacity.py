"""How many more requests a worker can take. Those that only wait for a host do not count."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar

import gevent

MAX_WAITING = 1024
MAX_BYTES_IN_HAND = 256 * 1024 * 1024
BRIEF = 0.25  # A shorter wait is part of ordinary work.
own_slot: ContextVar[str | None] = ContextVar("own_slot", default=None)  # That of the task.


class Capacity:
    def __init__(self, concurrency: int, on_more: Callable[[], None]) -> None:
        self.bytes_in_hand = 0
        self._concurrency = concurrency
        self._on_more = on_more
        self._waiting = 0
        self._waiting_elsewhere: Counter[str] = Counter()  # By their own slots.

    def room(self, busy: int) -> int:
        if self.bytes_in_hand > MAX_BYTES_IN_HAND:
            return 0
        return max(0, self._concurrency - busy + min(self._waiting, MAX_WAITING))

    def is_crowded(self, slot: str) -> bool:
        """Whether so many of its pages wait for other hosts that no more should be fetched."""
        waiting = self._waiting_elsewhere
        return slot in waiting and waiting[slot] >= self._concurrency

    @contextmanager
    def aside(self) -> Iterator[None]:
        """The calling task leaves its place to another."""
        self._waiting += 1
        self._on_more()
        try:
            yield
        finally:
            self._waiting -= 1

    @contextmanager
    def waiting_for(self, slot: str | None) -> Iterator[None]:
        """The same, if the wait is long and others of the task's slot would get further."""
        own, is_aside = own_slot.get(), False
        if own is None or own == slot:
            yield
            return

        def step_aside() -> None:
            nonlocal is_aside
            is_aside = True
            self._count(own, 1)

        token = own_slot.set(None)  # A wait inside this one must not count again.
        with closing(gevent.get_hub().loop.timer(BRIEF)) as timer:
            timer.start(step_aside)
            try:
                yield
            finally:
                timer.stop()
                own_slot.reset(token)
                if is_aside:
                    self._count(own, -1)

    def _count(self, own: str, step: int) -> None:
        self._waiting += step
        self._waiting_elsewhere[own] += step
        if not self._waiting_elsewhere[own]:
            del self._waiting_elsewhere[own]
        self._on_more()
