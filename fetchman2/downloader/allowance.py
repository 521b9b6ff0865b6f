"""Bounds the memory of the bodies that libcurl is receiving, however many there are."""

from contextlib import suppress
from typing import Any

import pycurl

SMALL = 512 * 1024  # A body is not counted, and never waits, until it has grown past this.
SHARED = 128 * 1024 * 1024


class Allowance:
    """Once large bodies hold SHARED bytes, only the oldest goes on, so that one always ends."""

    def __init__(self) -> None:
        self._sizes: dict[Any, int] = {}  # By handle.
        self._total = 0
        self._paused: set[Any] = set()

    def admits(self, curl: Any, size: int) -> bool:
        """Whether a body of this size may grow. If not, the caller pauses the handle."""
        self._total += size - self._sizes.get(curl, 0)
        self._sizes[curl] = size
        if self._total <= SHARED or curl is next(iter(self._sizes)):
            return True
        self._paused.add(curl)
        return False

    def release(self, curl: Any) -> None:
        if curl in self._sizes:
            self._total -= self._sizes.pop(curl)
            paused, self._paused = self._paused - {curl}, set()
            for waiting in paused:
                with suppress(pycurl.error):  # It has failed meanwhile, and will be told so.
                    waiting.pause(pycurl.PAUSE_CONT)
