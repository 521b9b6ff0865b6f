"""Keeps a worker's lease alive, notices stalls of its loop, and ends callbacks that hang."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import gevent
from gevent.monkey import get_original

from fetchman2.errors import SchedulerError
from fetchman2.scheduler.contract import Scheduler
from fetchman2.settings import Settings
from fetchman2.usercode import is_in_debugger

TICK = 0.25
# Counts processor time only, so it interrupts no system call and clashes with no SIGALRM user.
_BUSY_SIGNAL, _BUSY_TIMER = signal.SIGVTALRM, signal.ITIMER_VIRTUAL
_start_thread, _allocate_lock, _thread_id = get_original(
    "_thread", ["start_new_thread", "allocate_lock", "get_ident"]
)


class CallbackTimeout(BaseException):
    """Not an Exception, so that a callback's `except Exception` cannot swallow it."""


class Clocked:
    """Something whose time in user code is limited."""

    started = 0.0
    stalled_before = 0.0
    _watchdog: "Watchdog | None" = None

    def start_clock(self, watchdog: "Watchdog") -> None:
        self.started, self.stalled_before = time.monotonic(), watchdog.stalled()
        self._watchdog = watchdog
        watchdog.running[gevent.getcurrent()] = self

    def stop_clock(self) -> None:
        if self._watchdog is not None:
            self._watchdog.running.pop(gevent.getcurrent(), None)
            self._watchdog = None

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For waits that are the engine's doing, such as politeness in `self.fetch`."""
        watchdog, used = self._watchdog, time.monotonic() - self.started
        self.stop_clock()
        try:
            yield
        finally:
            if watchdog is not None:
                self.start_clock(watchdog)
                self.started -= used


class Watchdog:
    def __init__(self, settings: Settings) -> None:
        self.running: dict[Any, Clocked] = {}  # By greenlet.
        self._settings = settings
        self._last_tick = time.monotonic()
        self._stalled = 0.0
        self._signals = False
        self._debugged = False  # From then on, no callback is ended.

    def stalled(self) -> float:
        """The seconds so far in which something kept the loop from turning."""
        late = time.monotonic() - self._last_tick - 2 * TICK
        return self._stalled + late if late > 0 else self._stalled

    @contextmanager
    def watching(self, scheduler: Scheduler, spider_id: str, worker: str) -> Iterator[None]:
        self._last_tick = time.monotonic()
        with ExitStack() as stack:
            with suppress(ValueError):  # Only the main thread may handle signals.
                previous = signal.signal(_BUSY_SIGNAL, self._interrupt_if_overdue)
                # A last signal may be on its way, and by default it would end the process.
                stack.callback(signal.signal, _BUSY_SIGNAL, previous or signal.SIG_IGN)
                signal.setitimer(_BUSY_TIMER, TICK, TICK)
                stack.callback(signal.setitimer, _BUSY_TIMER, 0)
                self._signals = True
            stack.callback(gevent.spawn(self._tick).kill)
            alive = _allocate_lock()
            alive.acquire()
            stack.callback(alive.release)
            _start_thread(self._heartbeat, (scheduler, spider_id, worker, alive, _thread_id()))
            yield

    def _tick(self) -> None:
        while True:
            gevent.sleep(TICK)
            self._stalled, self._last_tick = self.stalled(), time.monotonic()
            for greenlet, clocked in list(self.running.items()):
                self._look_for_debugger(greenlet.gr_frame)
                # Time that another callback took from the loop is not held against this one.
                if self._is_overdue(clocked, self._stalled - clocked.stalled_before):
                    gevent.get_hub().loop.run_callback(self._throw, greenlet, clocked)

    def _throw(self, greenlet: Any, clocked: Clocked) -> None:
        if self.running.get(greenlet) is clocked:
            greenlet.throw(self._timeout())

    def _interrupt_if_overdue(self, _number: int, frame: Any) -> None:
        self._look_for_debugger(frame)
        clocked = self.running.get(gevent.getcurrent())
        if clocked and self._is_overdue(clocked, max(0.0, self._stalled - clocked.stalled_before)):
            raise self._timeout()

    def _is_overdue(self, clocked: Clocked, excused: float) -> bool:
        used = time.monotonic() - clocked.started - excused
        return used > self._settings.callback_timeout and not self._debugged

    def _look_for_debugger(self, frame: Any) -> None:
        self._debugged = self._debugged or is_in_debugger(frame)

    def _timeout(self) -> CallbackTimeout:
        return CallbackTimeout(
            f"it ran past callback_timeout ({self._settings.callback_timeout:g} s)"
        )

    def _heartbeat(
        self, scheduler: Scheduler, spider_id: str, worker: str, alive: Any, main_thread: int
    ) -> None:
        """In a native thread with its own connection, since a busy callback stops the loop."""
        own, renewed = None, time.monotonic()
        period = self._settings.lease / 4
        while not alive.acquire(timeout=min(period, 1.0)):
            now = time.monotonic()
            if now - self._last_tick > 2 * TICK:
                self._look_for_debugger(sys._current_frames().get(main_thread))
            if self._signals and now - self._last_tick > self._settings.callback_timeout:
                signal.pthread_kill(main_thread, _BUSY_SIGNAL)  # It is stuck in a system call.
            if now - renewed >= period:
                with suppress(SchedulerError):  # The loop meets the same error, and reports it.
                    own = own or scheduler.connect(spider_id)
                    own.renew(worker)
                    renewed = now
        if own is not None:
            own.close()
            gevent.get_hub().destroy(destroy_loop=True)
