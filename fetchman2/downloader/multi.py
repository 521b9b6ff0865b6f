"""libcurl's multi interface, driven by gevent's loop."""

import os
from typing import Any

import gevent
import pycurl


class Multi:
    """Runs handles. Each has a `waiter`, which is given None or else libcurl's code and message."""

    def __init__(self, connections: int) -> None:
        """It keeps so many connections open, if the process has descriptors to spare."""
        self._loop = gevent.get_hub().loop
        self._watchers: dict[int, Any] = {}
        self._timer: Any = None
        self._is_due_now = False
        self._delivery: Any = None
        self._running = 0
        self._multi: Any = pycurl.CurlMulti()
        most = max(os.sysconf("SC_OPEN_MAX") // 2, 1)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        self._multi.setopt(pycurl.M_MAXCONNECTS, min(connections, most))
        self._multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, most)

    def add(self, curl: Any) -> None:
        self._multi.add_handle(curl)
        self._running += 1

    def remove(self, curl: Any) -> None:
        self._multi.remove_handle(curl)
        self._running -= 1

    def _watch(self, wanted: int, descriptor: int, _multi: Any, _data: Any) -> None:
        if watcher := self._watchers.pop(descriptor, None):
            watcher.close()
        if wanted != pycurl.POLL_REMOVE:
            # libcurl, libev and libuv all number reading 1 and writing 2.
            self._watchers[descriptor] = watcher = self._loop.io(descriptor, wanted)
            watcher.start(self._act, descriptor, pass_events=True)

    def _set_timer(self, milliseconds: int) -> None:
        if self._timer is not None:
            if milliseconds == 0 and self._is_due_now:  # It is asked for with each new handle.
                return
            self._timer.close()
            self._timer = None
        self._is_due_now = milliseconds == 0
        if milliseconds >= 0:
            self._timer = self._loop.timer(milliseconds / 1000)
            self._timer.start(self._time_out)

    def _time_out(self) -> None:
        self._is_due_now = False
        self._act(0, pycurl.SOCKET_TIMEOUT)

    def _act(self, events: int, descriptor: int) -> None:
        _, running = self._multi.socket_action(descriptor, events & 3)
        if running != self._running and self._delivery is None:
            self._delivery = self._loop.run_callback(self._deliver)

    def _deliver(self) -> None:
        """After all ready sockets are read: taking turns with pages evicts the CPU's caches."""
        self._delivery = None
        _, finished, failed = self._multi.info_read()
        outcomes = [(curl.waiter, None) for curl in finished]
        outcomes += [(curl.waiter, failure) for curl, *failure in failed]
        for waiter, failure in outcomes:
            waiter.switch(failure)

    def close(self) -> None:
        if self._delivery is not None:
            self._delivery.stop()
            self._delivery = None
        self._multi.close()
        self._set_timer(-1)
        while self._watchers:
            self._watchers.popitem()[1].close()
