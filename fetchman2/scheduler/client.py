"""A worker's line to the scheduler. All that it has to say collects here for the next exchange."""

import time
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from gevent.event import AsyncResult, Event
from gevent.lock import RLock, Semaphore

from fetchman2.scheduler.contract import STATS, Batch, Bookings, Change, Grant, Permit, Scheduler
from fetchman2.scheduler.workers import new_worker_name

MAX_PERMITS_AT_ONCE = 64  # Of one slot. A thousand greenlets may be waiting for it.


class Lapsed(Exception):
    """The scheduler has given this worker's requests to others."""


class SchedulerClient:
    grant: Grant  # The latest.

    def __init__(self, scheduler: Scheduler, before_commit: Callable[[], None]) -> None:
        self.scheduler = scheduler
        self.worker = new_worker_name()
        self.batch = Batch()
        self.bookings = Bookings()
        self.wake = Event()  # Set when there is something to say.
        self.roles: set[str] = set()
        self.stale: set[str] = set()  # The state spaces that others have changed.
        self.broken = False  # An exchange failed, so its batch is gone and none may follow.
        self.exchanging = RLock()  # While it is held, a batch is neither here nor committed.
        self._before_commit = before_commit
        self._number = 0
        self._committed = Event()
        self._role_waiters: dict[str, Event] = {}
        self._locks: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()
        self._slot_waiters: dict[str, deque[AsyncResult[Permit]]] = {}
        self._changed_spaces: set[str] = set()
        self._reloads: dict[object, str] = {}
        self._clock_offset = 0.0
        self._quickest_trip = float("inf")

    def now(self) -> float:
        """The scheduler's clock."""
        return time.monotonic() + self._clock_offset

    def exchange(self, want: int) -> Grant:
        with self.exchanging:
            return self._exchange(want)

    def _exchange(self, want: int) -> Grant:
        self.wake.clear()
        batch, bookings, committed = self.batch, self.bookings, self._committed
        self.batch, self.bookings, self._committed = (
            Batch(),
            Bookings(alone=bookings.alone),
            Event(),
        )
        batch.announce = list(set(batch.announce))
        bookings.want = want
        bookings.claim = list(self._role_waiters)
        bookings.acquire = [
            slot
            for slot, waiters in self._slot_waiters.items()
            for _ in range(min(len(waiters), MAX_PERMITS_AT_ONCE))
        ]
        self.broken = True
        self._before_commit()
        self._number += 1
        sent = time.monotonic()
        grant = self.scheduler.exchange(self.worker, self._number, batch, bookings)
        if grant is None:
            raise Lapsed
        self.broken = False
        # The reply may have lain unread behind a busy callback, so its arrival says little.
        self._quickest_trip = min(self._quickest_trip, time.monotonic() - sent)
        self._clock_offset = grant.now - sent - self._quickest_trip
        self.grant = grant
        self._changed_spaces = set(self.batch.announce)
        self.stale.update(grant.news)
        self._disturb(grant.news)
        for role in grant.roles:
            self.roles.add(role)
            self._role_waiters.pop(role).set()
        for permit in grant.permits:
            self._hand_over(permit)
        committed.set()
        return grant

    def add(self, batch: Batch) -> None:
        """Put a finished request's results into the next commit."""
        pending = self.batch
        pending.done += batch.done
        pending.entries += batch.entries
        pending.items += batch.items
        pending.unique_items += batch.unique_items
        pending.changes += batch.changes
        pending.announce += batch.announce
        counts = pending.counts
        for change in batch.changes:
            if change.space == STATS:  # A commit writes values first, and then adds to them.
                counts.pop((STATS, change.key), None)
        for key, count in batch.counts.items():
            counts[key] += count
        self.wake.set()

    def sync(self) -> None:
        """Wait until all that has collected so far is committed."""
        self.wake.set()
        self._committed.wait()

    def acquire(self, slot: str) -> Permit:
        """Wait for a turn at a slot, ahead of its queued requests."""
        waiter: AsyncResult[Permit] = AsyncResult()
        waiters = self._slot_waiters.setdefault(slot, deque())
        waiters.append(waiter)
        self.wake.set()
        try:
            permit: Permit = waiter.get()
            return permit
        except BaseException:
            if waiter.ready():
                self.release(waiter.get(), used=False)
            else:
                waiters.remove(waiter)
                if not waiters:
                    del self._slot_waiters[slot]
            raise

    @property
    def is_acquiring(self) -> bool:
        return bool(self._slot_waiters)

    def _hand_over(self, permit: Permit) -> None:
        if waiters := self._slot_waiters.get(permit.slot):
            waiters.popleft().set(permit)
            if not waiters:
                del self._slot_waiters[permit.slot]
        else:
            self.release(permit, used=False)

    def release(self, permit: Permit, *, used: bool = True) -> None:
        releases = self.bookings.releases
        releases[permit.slot] = releases.get(permit.slot, 0) + 1
        if not used:
            self.bookings.refunds.append((permit.slot, permit.next_at))
        self.wake.set()

    def hold(self, role: str, timeout: float | None = None) -> bool:
        """Wait until this worker has a role. It keeps it until it resigns or leaves."""
        if role not in self.roles:
            self.wake.set()
            self._role_waiters.setdefault(role, Event()).wait(timeout)
        return role in self.roles

    def resign(self, role: str) -> None:
        self.roles.discard(role)
        self.bookings.resign.append(role)
        self.wake.set()

    @contextmanager
    def exclusively(self, role: str) -> Iterator[None]:
        """Be the only greenlet in the fleet with this role, and see what the last one wrote."""
        with self._locks.setdefault(role, Semaphore()):
            self.sync()  # A resignation must not share an exchange with the next claim.
            self.hold(role)
            try:
                yield
            finally:
                self.resign(role)

    def share(self, space: str, key: str, value: bytes | None) -> None:
        """Write (or, for None, delete) a value, and mark its space stale for other workers."""
        self.batch.changes.append(
            Change("delete" if value is None else "put", space, key, value or b"")
        )
        self.batch.announce.append(space)
        self._changed_spaces.add(space)
        self._disturb([space])

    def reload(self, space: str) -> dict[str, bytes]:
        """A shared space as it stands, this worker's own writes included."""
        if space in self._changed_spaces:
            self.sync()
        self._reloads[token := object()] = space
        try:
            stored = dict(self.scheduler.scan(space))
        finally:
            undisturbed = self._reloads.pop(token, None)
        if undisturbed:
            self.stale.discard(space)
        else:
            self.stale.add(space)
        for change in self.batch.changes:  # Written while this greenlet waited.
            if change.space == space and change.operation == "delete":
                stored.pop(change.key, None)
            elif change.space == space:
                stored[change.key] = change.value
        return stored

    def _disturb(self, spaces: Container[str]) -> None:
        """These spaces have changed, so what is being read of them just now is already stale."""
        for token in [token for token, space in self._reloads.items() if space in spaces]:
            del self._reloads[token]
