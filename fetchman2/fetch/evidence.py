"""What one worker has seen of a host: the pages that worked, and the failures since."""

import time
from collections import deque
from contextlib import suppress

from gevent.event import Event
from gevent.lock import Semaphore

from fetchman2.caches import make_room
from fetchman2.errors import UsageError
from fetchman2.packing import pack, unpack
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import RATE_LIMITS, Change
from fetchman2.settings import Settings
from fetchman2.web.request import Request

WITNESSES = "witnesses"  # The state space of `Evidence`, for other workers and resumed runs.
SHORT_RUN, LONG_RUN = 4, 30  # Of failures, before a witness is asked: at first, and again.
ENOUGH_TO_COMPARE = 5  # Good answers, before a lone redirect is thought odd.
CLOCK_MARGIN = 0.1  # By which two workers may differ on the scheduler's time.
SHARE_EVERY = 0.1
RELAPSE = 10  # Times `retry_delay`.
MAX_REMEMBERED = 1000
# Each answer earns this share of a request, to spend on looks that are not strictly needed.
EARNED, MAX_CREDIT = 0.03, 30.0

Page = bytes | Request  # In its stored form, where that is at hand.


class Evidence:
    """Of a host's answers, or of one callback's view of them. Times are monotonic."""

    __slots__ = ("_key", "_shared_at", "_witnesses", "count", "good_at", "run", "run_limit")

    def __init__(self, key: str) -> None:
        self.good_at = 0.0  # When the latest request that went well was sent.
        self.run: set[str] = set()  # The pages that have failed since one went well.
        self.run_limit = SHORT_RUN
        self._key = key
        self._witnesses: deque[Page] = deque(maxlen=3)
        self.count = 0
        self._shared_at = 0.0

    def note_good(self, sent_at: float, witness: Page | None, client: SchedulerClient) -> None:
        if sent_at > self.good_at:
            self.good_at = sent_at
        if self.run:
            self.run.clear()
        self.run_limit = SHORT_RUN
        if witness is not None:
            self._witnesses.append(witness)
            self.count += 1
            # Most hosts of a broad crawl give only a page or two.
            if self.count > 2 and (
                self.count <= ENOUGH_TO_COMPARE or sent_at > self._shared_at + SHARE_EVERY
            ):
                self._share(client)

    def _share(self, client: SchedulerClient) -> None:
        if not self._shared_at:  # What an earlier worker has counted must not be written over.
            self.adopt_shared(client)
        self._shared_at = self.good_at
        with suppress(UsageError):  # What `self.fetch` is given need not be fit for the queue.
            pages = [
                page if isinstance(page, bytes) else page.to_bytes() for page in self._witnesses
            ]
            stored = pack(
                [self.good_at + client.now() - time.monotonic(), self.count, pages, client.worker]
            )
            client.batch.changes.append(Change("put", WITNESSES, self._key, stored))

    def adopt_shared(self, client: SchedulerClient) -> None:
        if stored := client.scheduler.get(WITNESSES, self._key):
            fleets_time, count, pages, worker = unpack(stored)
            self.count = max(self.count, count)
            good_at = fleets_time - client.now() + time.monotonic() - CLOCK_MARGIN
            if worker != client.worker and good_at > self.good_at:
                self.good_at = good_at
                self._witnesses.extend(pages)

    def witnesses(self) -> list[Request]:
        """The pages that worked last, newest first."""
        pages = reversed(self._witnesses)
        return [Request.from_bytes(page) if isinstance(page, bytes) else page for page in pages]


class Host:
    def __init__(self, slot: str) -> None:
        self.slot = slot
        self.answers = Evidence(slot)
        self.downloads = 0  # Under way.
        self.active_at = 0.0  # When the last one ended.
        self.delay = 0.0  # Between its turns.
        self.credit = 1.0  # For second looks at pages that failed.
        self.spare = 1.0  # For a witness to a failure that is most likely the page's own.
        self.lasting: set[str] = set()  # The causes that a second look has confirmed.
        self.looking = Semaphore()
        self.inquiry: Event | None = None  # While a witness is being asked.
        self.spell_until = 0.0  # A failure that was sent before this was the host's doing.
        self.redirected = 0.0, ""  # When a request was last sent that led somewhere new, and where.
        self.throttles_until = 0.0  # Until then its 403 means 429.
        self._banned_at = float("-inf")
        self.blame = 0  # Above 0, pages that failed have failed again while others worked.
        self.failed_at: dict[str, float] = {}  # When each page first did.
        self._callbacks: dict[str, Evidence] = {}
        self._targets: dict[str, str | None] = {}  # Of redirects: the page, or None for several.

    def evidence(self, callback: str) -> Evidence:
        if not callback:
            return self.answers
        if callback not in self._callbacks:
            self._callbacks[callback] = Evidence(f"{self.slot} {callback}")
        return self._callbacks[callback]

    def note_failure(self, url: str) -> None:
        make_room(self.failed_at, MAX_REMEMBERED)
        self.failed_at.setdefault(url, time.monotonic())

    def note_lasting(self, cause: str) -> None:
        make_room(self.lasting, MAX_REMEMBERED)
        self.lasting.add(cause)

    def note_ban(self, sent_at: float, settings: Settings, client: SchedulerClient) -> None:
        """A 403 was the host's doing. A ban that lifts and is soon back is a rate limit."""
        last, now = self._banned_at, time.monotonic()
        is_new = last < min(sent_at, self.answers.good_at)
        if is_new and now < last + RELAPSE * settings.retry_delay:
            self.throttles_until = now + settings.max_defer
            stored = pack(client.now() + settings.max_defer)
            client.batch.changes.append(Change("put", RATE_LIMITS, self.slot, stored))
        self._banned_at, self.credit = now, MAX_CREDIT

    def throttles_with_403(self, client: SchedulerClient) -> bool:
        """As far as any worker knows."""
        now = time.monotonic()
        if now >= self.throttles_until and (stored := client.scheduler.get(RATE_LIMITS, self.slot)):
            self.throttles_until = unpack(stored) - client.now() + now
        return now < self.throttles_until

    def note_redirect(self, url: str, address: str, sent_at: float) -> None:
        make_room(self._targets, MAX_REMEMBERED)
        if self._targets.setdefault(address, url) != url:
            self._targets[address] = None
        else:
            self.redirected = max(self.redirected, (sent_at, address))

    def is_common_target(self, address: str) -> bool:
        return self._targets.get(address, "") is None
