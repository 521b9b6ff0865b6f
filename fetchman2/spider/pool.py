"""The greenlets that run tasks. One that is done waits for the next."""

from collections.abc import Callable
from typing import Any

import gevent
from gevent.hub import Waiter
from gevent.lock import Semaphore

from fetchman2.fetch.permit import HeldPermit
from fetchman2.scheduler.contract import SUSPECT_DEATHS, Lease
from fetchman2.spider.parts import Parts, Tools
from fetchman2.spider.task import Task


class TaskPool:
    def __init__(self, parts: Parts, tools: Tools, spawn: Callable[..., Any]) -> None:
        self._parts, self._tools = parts, tools
        self._spawn = spawn
        self._idle: list[Waiter] = []
        self._run_soon = gevent.get_hub().loop.run_callback
        self._greenlets: list[Any] = []
        self._alone = Semaphore()
        self._suspects = 0
        self.busy = 0
        self._tasks: set[Task] = set()
        self.cut_off_unsafe = False

    @property
    def room(self) -> int:
        return 0 if self._suspects else self._tools.fetcher.capacity.room(self.busy)

    @property
    def unsafe(self) -> bool:
        """Whether something is in hand that must not be sent twice."""
        return any(task.is_unsafe for task in self._tasks)

    def start(self, lease: Lease) -> None:
        self.busy += 1
        self._suspects += lease.deaths >= SUSPECT_DEATHS
        if self._idle:  # They are kept, since a new one costs a tenth of a page.
            self._run_soon(self._idle.pop().switch, lease)
        else:
            self._greenlets.append(self._spawn(self._serve, lease))

    def _serve(self, lease: Lease) -> None:
        while True:
            task = Task(self._parts, self._tools, lease)
            self._tasks.add(task)
            try:
                with HeldPermit(self._tools.client, lease.permit) as permit:
                    if lease.deaths < SUSPECT_DEATHS:
                        task.run(permit)
                    else:
                        self._run_alone(task, permit)
            except gevent.GreenletExit:
                self.cut_off_unsafe |= not task.request.safe_to_repeat
                raise
            finally:
                self._tasks.remove(task)
                self.busy -= 1
            del task  # Or an idle greenlet would keep its last page in memory.
            self._idle.append(waiter := Waiter())
            lease = waiter.get()

    def _run_alone(self, task: Task, permit: HeldPermit) -> None:
        """So that if the worker dies now, the scheduler knows whom to blame."""
        client = self._tools.client
        permit.give_back()
        with self._alone:
            while self.busy > self._suspects:
                gevent.sleep(0.01)
            permit.renew()
            client.bookings.alone = task.lease.id
            client.sync()
            task.run(permit)
            client.bookings.alone = 0
        self._suspects -= 1

    def kill(self) -> None:
        gevent.killall(self._greenlets, timeout=5)
