"""Politeness policy: how an answer changes the pace of its slot, for the whole fleet."""

import logging

from fetchman2.errors import DownloadError, DownloadTimeout, Refused, RequestError
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.retries import THROTTLE_STATUSES, retry_after
from fetchman2.fetch.slots import SlotRecord
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import NO_SLOT, NOTES, Change
from fetchman2.secrets import showable
from fetchman2.settings import Settings
from fetchman2.web.response import Response

log = logging.getLogger("fetchman2")
RECOVERY = 0.7  # Each good answer takes the penalty down to this share.
SHORT_WAIT = 10.0  # A 503 that asks for more may speak only of its own page.
LONG_CRAWL_DELAY = 10.0


class Pacer:
    def __init__(self, client: SchedulerClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings

    def require_usable(self, permit: HeldPermit) -> None:
        """A permit that has lain so long that the next turn is near is swapped for a fresh one."""
        client, record = self._client, permit.record
        if record.closed_until and record.closed_until > client.now():
            raise Refused("host_down", f"{permit.slot} is given up for now: {record.cause}")
        if (delay := max(self._settings.host_delay, record.delay)) and permit.slot != NO_SLOT:
            age = client.now() - (permit.granted.next_at - delay)
            if age > max(delay / 10, 0.02):
                permit.renew()

    def open(self, permit: HeldPermit, crawl_delay: float, own_delay: float) -> None:
        """robots.txt has been read: let the slot run at its full pace from here."""
        floor = max(crawl_delay, own_delay)
        if floor > permit.record.floor or not permit.granted.note:
            self.record(permit.slot, permit.record._replace(floor=floor), floor)
        if crawl_delay >= LONG_CRAWL_DELAY and crawl_delay > self._settings.host_delay:
            self.tell(
                f"delay/{permit.slot}",
                f"{permit.slot} has a Crawl-delay of {crawl_delay:,g} s in its robots.txt, so it "
                f"gives at most {86_400 / crawl_delay:,.0f} pages a day.",
            )

    def is_believed(self, response: Response) -> bool:
        """Whether its Retry-After is taken to hold for the whole host, with no further look."""
        limit = self._settings.max_defer
        asked = retry_after(response) or 0.0
        return asked <= (limit if response.status_code == 429 else min(limit, SHORT_WAIT))

    def finish(
        self, permit: HeldPermit, outcome: Response | RequestError | None, floor: float
    ) -> None:
        """After a download. `outcome` is None if the download tells nothing of the host."""
        before = permit.record
        if before.symptom or permit.slot == NO_SLOT:  # A sick host's pace is that of its probes.
            return
        record = before if floor <= before.floor else before._replace(floor=floor)
        pause, unit = floor if record is not before else 0.0, self._settings.retry_delay
        if is_strained := shows_strain(outcome):
            # It doubles the penalty that the request was sent under, so a burst counts once.
            penalty = min(max(2 * record.penalty, unit / 10), 30 * unit)
            cause, pause = str(outcome), max(pause, penalty)
            if isinstance(outcome, Response):
                cause = f"HTTP {outcome.status_code}"
                if (asked := retry_after(outcome)) and self.is_believed(outcome):
                    cause, pause = f"{cause} with Retry-After {asked:g} s", max(pause, asked)
            record = record._replace(penalty=penalty, cause=cause)
        elif record.cause and isinstance(outcome, Response):
            penalty = record.penalty * RECOVERY
            is_calm = penalty < unit / 20 or not penalty
            record = calmed(record) if is_calm else record._replace(penalty=penalty)
        if record is not before or not permit.granted.note:
            self.record(permit.slot, record, pause, is_bad_news=is_strained)

    def record(
        self, slot: str, record: SlotRecord, pause: float = 0.0, *, is_bad_news: bool = False
    ) -> None:
        paces = self._client.bookings.paces
        # The last one for a slot stands, and bad news outranks good news of the same moment.
        paces.insert(len(paces) if is_bad_news else 0, record.pace(slot, pause))
        self._client.wake.set()

    def tell(self, subject: str, text: str) -> None:
        """In the log now, and in the run's summary."""
        log.warning("%s", text := showable(text))
        self._client.batch.changes.append(Change("put", NOTES, subject, text.encode()))


def calmed(record: SlotRecord) -> SlotRecord:
    return SlotRecord(record.floor, is_tolerated=record.is_tolerated)


def shows_strain(outcome: Response | RequestError | None) -> bool:
    if isinstance(outcome, Response):
        return outcome.status_code in THROTTLE_STATUSES or outcome.throttled
    return isinstance(outcome, DownloadTimeout) or (
        isinstance(outcome, DownloadError) and not (outcome.sent or outcome.permanent)
    )
