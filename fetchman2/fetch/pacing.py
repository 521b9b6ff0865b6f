"""Politeness policy: how an answer changes the pace of its slot, for the whole fleet."""

import time
from functools import lru_cache
from typing import NamedTuple

from fetchman2.errors import DownloadError, DownloadTimeout, Refused, RequestError
from fetchman2.fetch.permit import HeldPermit
from fetchman2.packing import pack, unpack
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import NO_SLOT, Pace
from fetchman2.settings import Settings
from fetchman2.web.response import Response

THROTTLE_STATUSES = (429, 503)
RETRY_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
RECOVERY = 0.7  # Each good answer takes the penalty down to this share.


class SlotRecord(NamedTuple):
    """What the fleet knows of a slot."""

    floor: float = 0.0  # Its Crawl-delay, or the processor's `slot_delay`.
    penalty: float = 0.0  # The delay that its signs of strain have earned.
    deferred: float = 0.0  # Seconds waited since its last good answer.
    closed_until: float = 0.0  # Until then its requests fail at once.
    cause: str = ""

    def pace(self, slot: str, pause: float = 0.0) -> Pace:
        return Pace(slot, max(self.floor, self.penalty), pause, pack(list(self)))


@lru_cache(maxsize=1024)
def read_record(stored: bytes) -> SlotRecord:
    return SlotRecord(*unpack(stored)) if stored else SlotRecord()


def retry_after(response: Response | None) -> float | None:
    """The seconds that a throttling answer asks for, if it does."""
    if response is None or response.status_code not in THROTTLE_STATUSES:
        return None
    value = next(iter(response.headers.getall("retry-after")), "")
    if value.replace(".", "", 1).isdecimal():
        return min(float(value), 1e9)
    from email.utils import mktime_tz, parsedate_tz

    if (moment := parsedate_tz(value)) is None:
        return None
    # Against the server's own Date, since our clock may differ from it.
    sent = parsedate_tz(response.headers.get("date", ""))
    return max(0.0, mktime_tz(moment) - (mktime_tz(sent) if sent else time.time()))


class Pacer:
    def __init__(self, client: SchedulerClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings

    def require_usable(self, permit: HeldPermit) -> None:
        """A permit that has lain so long that the next turn is near is swapped for a fresh one."""
        client, note = self._client, read_record(permit.granted.note)
        if note.closed_until and note.closed_until > client.now():
            raise Refused("host_down", f"{permit.slot} is given up for now: {note.cause}")
        delay = max(self._settings.host_delay, note.floor, note.penalty)
        if delay and permit.slot != NO_SLOT:
            age = client.now() - (permit.granted.next_at - delay)
            if age > max(delay / 10, 0.02):
                permit.renew()

    def open(self, permit: HeldPermit, floor: float) -> None:
        """robots.txt has been read: let the slot run at its full pace from here."""
        note = read_record(permit.granted.note)
        if floor > note.floor or not permit.granted.note:
            self._record(note._replace(floor=floor).pace(permit.slot, floor), strained=False)

    def finish(
        self, permit: HeldPermit, outcome: Response | RequestError | None, floor: float
    ) -> None:
        """After a download. `outcome` is None if the download tells nothing of the host."""
        before = read_record(permit.granted.note)
        note = before if floor <= before.floor else before._replace(floor=floor)
        pause = floor if note is not before else 0.0
        if isinstance(outcome, Response):
            if outcome.status_code in THROTTLE_STATUSES or outcome.throttled:
                note, pause = self._strained(
                    note, f"HTTP {outcome.status_code}", retry_after(outcome)
                )
            elif note.cause:
                penalty = note.penalty * RECOVERY
                calm = penalty < self._settings.retry_delay / 20 or not penalty
                note = (
                    SlotRecord(note.floor)
                    if calm
                    else SlotRecord(note.floor, penalty, cause=note.cause)
                )
        elif isinstance(outcome, DownloadTimeout) or (
            isinstance(outcome, DownloadError) and not (outcome.sent or outcome.permanent)
        ):
            note, pause = self._strained(note, str(outcome), None)
        if (note is not before or not permit.granted.note) and permit.slot != NO_SLOT:
            self._record(note.pace(permit.slot, pause), strained=note.deferred > 0)

    def _record(self, pace: Pace, *, strained: bool) -> None:
        paces = self._client.bookings.paces
        # The last one for a slot stands, and bad news outranks good news of the same moment.
        paces.insert(len(paces) if strained else 0, pace)

    def _strained(
        self, note: SlotRecord, cause: str, asked: float | None
    ) -> tuple[SlotRecord, float]:
        """Doubles the penalty that the request was sent under, so a burst of errors counts once."""
        unit, limit = self._settings.retry_delay, self._settings.max_defer
        penalty = min(max(2 * note.penalty, unit / 10), 30 * unit)
        pause = max(penalty, asked or 0.0)
        if asked is not None:
            cause += f" with Retry-After {asked:g} s"
        if note.deferred + pause <= limit:
            return SlotRecord(note.floor, penalty, note.deferred + pause, cause=cause), pause
        cause += f", and max_defer ({limit:g} s) is spent"
        until = self._client.now() + max(limit, pause)
        return SlotRecord(note.floor, 0.0, note.deferred + pause, until, cause), 0.0


def backoff(attempts: int, settings: Settings) -> float:
    return float(settings.retry_delay * min(2**attempts, 64))
