"""The line to the process that drives the browser. Messages are [job, kind, *values]."""

import itertools
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gevent
import msgpack
from gevent.queue import Queue
from gevent.socket import socketpair

MAX_MESSAGE = 2**31 - 1
EXIT_GRACE = 5.0


class Channel:
    """Playwright needs asyncio, which must not share a process with gevent's patches."""

    def __init__(self, *arguments: str) -> None:
        self.is_open = True
        self._socket, theirs = socketpair()
        with theirs:
            # -P: a user's own files must not shadow what it imports. In a session of its own,
            # Ctrl-C does not reach it; it ends when this socket closes, even after a kill.
            self._process = subprocess.Popen(
                [sys.executable, "-P", os.path.dirname(__file__) + "/chromium.py", *arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._numbers = itertools.count()
        self._inboxes: dict[int, Queue[list[Any]]] = {}
        self._outbox: Queue[bytes] = Queue()
        self._greenlets = [gevent.spawn(self._read), gevent.spawn(self._write)]

    @property
    def is_idle(self) -> bool:
        return not self._inboxes

    @contextmanager
    def job(self) -> Iterator[tuple[int, "Queue[list[Any]]"]]:
        number = next(self._numbers)
        self._inboxes[number] = inbox = Queue()
        try:
            yield number, inbox
        finally:
            del self._inboxes[number]
            self.send(number, "cancel")

    def send(self, *message: Any) -> None:
        self._outbox.put(msgpack.packb(message, unicode_errors="replace"))

    def _write(self) -> None:
        with suppress(OSError):
            for message in self._outbox:
                self._socket.sendall(message)

    def _read(self) -> None:
        messages = msgpack.Unpacker(max_buffer_size=MAX_MESSAGE)
        with suppress(OSError):
            while received := self._socket.recv(256 * 1024):
                messages.feed(received)
                for number, *message in messages:
                    if number in self._inboxes:
                        self._inboxes[number].put(message)
        self._fail_jobs()

    def _fail_jobs(self) -> None:
        self.is_open = False
        for inbox in self._inboxes.values():
            inbox.put(["crashed", "The browser's process ended"])

    def close(self) -> None:
        self._fail_jobs()
        gevent.killall(self._greenlets)
        self._socket.close()
        with gevent.Timeout(EXIT_GRACE, False):
            while self._process.poll() is None:
                gevent.sleep(0.02)
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
