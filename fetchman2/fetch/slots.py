"""What the fleet knows of a slot. The scheduler keeps it, and hands it out with each permit."""

from functools import lru_cache
from typing import NamedTuple

from fetchman2.packing import pack, unpack
from fetchman2.scheduler.contract import Pace


class Symptom(NamedTuple):
    """A way to fail that may be the host's doing."""

    cause: str
    is_outage: bool = False  # No host that is well answers like this on purpose.
    address: str = ""  # For a redirect: where it leads, without the query.
    callback: str = ""  # For a wrong page: who refused it.
    is_checked: bool = False  # ... and `@check` did so, before the callback's own code.


class SlotRecord(NamedTuple):
    floor: float = 0.0  # Its Crawl-delay, or the processor's `slot_delay`.
    penalty: float = 0.0  # The delay that its signs of strain have earned.
    deferred: float = 0.0  # Seconds that it has been sick.
    closed_until: float = 0.0  # Until then its requests fail at once.
    cause: str = ""
    symptom: Symptom | None = None  # Set while it is sick.
    is_certain: bool = False  # A page that had worked failed too.
    probes: int = 0
    probed_at: float = 0.0
    interval: float = 0.0  # Between probes.
    is_tolerated: bool = False  # It was waited for in vain, with no proof that it can do better.

    @property
    def delay(self) -> float:
        return max(self.floor, self.interval if self.symptom else self.penalty)

    def pace(self, slot: str, pause: float = 0.0) -> Pace:
        return Pace(slot, self.delay, pause, pack([*self[:5], list(self.symptom or ()), *self[6:]]))


@lru_cache(maxsize=1024)
def read_record(stored: bytes) -> SlotRecord:
    record = SlotRecord(*unpack(stored)) if stored else SlotRecord()
    return record._replace(symptom=Symptom(*record.symptom) if record.symptom else None)
