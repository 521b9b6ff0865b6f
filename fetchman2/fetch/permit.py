"""A permit in a request's hands: spent on a download or given back, exactly once."""

from typing import Self

from fetchman2.fetch.slots import read_record
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import Permit


class HeldPermit:
    __slots__ = ("_client", "_is_held", "granted", "record", "sent_at", "slot")

    def __init__(self, client: SchedulerClient, permit: Permit) -> None:
        self._client = client
        self._is_held = True
        self.granted = permit
        self.record = read_record(permit.note)
        self.sent_at = 0.0  # On the monotonic clock, once a download has begun.
        self.slot = permit.slot

    def spend(self) -> None:
        if self._is_held:
            self._is_held = False
            self._client.release(self.granted)

    def give_back(self) -> None:
        """Nothing was sent. Call it early before a wait, so that others can use the slot."""
        if self._is_held:
            self._is_held = False
            self._client.release(self.granted, used=False)

    def renew(self) -> None:
        """Wait for a fresh turn at the same slot."""
        self.give_back()
        self.granted, self._is_held = self._client.acquire(self.slot), True
        self.record = read_record(self.granted.note)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.give_back()
