"""Leaves a small record of progress and of recent items in the shared state, for the dashboard."""

from collections import deque
from contextlib import suppress
from typing import Any

import gevent

from fetchman2.errors import UsageError
from fetchman2.packing import pack, pack_item
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import HISTORY, RECENT, STATS, Change

# Three rings, so that the record stays small: four minutes, two hours and 2.5 days.
STEPS, RING_SIZE = (1, 30, 900), 240
RECENT_ITEMS, MAX_RECENT_BYTES = 10, 64 * 1024


def sample(client: SchedulerClient, recent_items: deque[Any]) -> None:
    last, shown = None, 0
    while True:
        done, items = (int(client.scheduler.get(STATS, name) or 0) for name in ("done", "items"))
        now, changes = client.now(), client.batch.changes
        if last != (figures := [done, items, client.grant.waiting]):
            last = figures
            for step in STEPS:
                key = f"{step}:{int(now // step) % RING_SIZE}"
                changes.append(Change("put", HISTORY, key, pack([now, *figures])))
        while recent_items:
            with suppress(UsageError):  # An item that only the user's own pipelines can take.
                item = pack_item([now, recent_items.popleft()])
                if len(item) <= MAX_RECENT_BYTES:
                    changes.append(Change("put", RECENT, str(shown % RECENT_ITEMS), item))
                    shown += 1
        gevent.sleep(1)
