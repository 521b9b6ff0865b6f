"""Leaves a small record of progress and of recent items in the shared state, for the dashboard."""

from collections import deque
from contextlib import suppress
from typing import Any

import gevent

from fetchman2.errors import UsageError
from fetchman2.packing import pack, pack_item
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import EXAMPLES, HISTORY, RECENT, STATS, Batch, Change
from fetchman2.secrets import showable

# Three rings, so that the record stays small: four minutes, two hours and 2.5 days.
STEPS, RING_SIZE = (1, 30, 900), 240
RECENT_ITEMS, MAX_RECENT_BYTES = 10, 64 * 1024
NO_ITEM = "no_item"  # Among the EXAMPLES: a recent page that gave no item.


class Sampler:
    def __init__(self, client: SchedulerClient) -> None:
        self.items: deque[Any] = deque(maxlen=RECENT_ITEMS)
        self.page_without_items = ""
        self._client = client
        self._figures: list[int] = []
        self._shown = 0
        self._latest: list[Change] = []

    def run(self) -> None:
        while True:
            if changes := self._take():
                self._latest = changes
                self._client.batch.changes += changes
            gevent.sleep(1)

    def finish(self) -> None:
        """No exchange follows, and the latest sample may have missed the last one."""
        self._client.scheduler.apply(Batch(changes=self._latest + self._take()))

    def _take(self) -> list[Change]:
        client, changes = self._client, []
        done, items = (int(client.scheduler.get(STATS, name) or 0) for name in ("done", "items"))
        now = client.now()
        if self._figures != (figures := [done, items, client.grant.waiting]):
            self._figures = figures
            for step in STEPS:
                key = f"{step}:{int(now // step) % RING_SIZE}"
                changes.append(Change("put", HISTORY, key, pack([now, *figures])))
        while self.items:
            with suppress(UsageError):  # An item that only the user's own pipelines can take.
                item = pack_item([now, self.items.popleft()])
                if len(item) <= MAX_RECENT_BYTES:
                    changes.append(Change("put", RECENT, str(self._shown % RECENT_ITEMS), item))
                    self._shown += 1
        if url := self.page_without_items:
            self.page_without_items = ""
            changes.append(Change("put", EXAMPLES, NO_ITEM, showable(url[:1000]).encode()))
        return changes
