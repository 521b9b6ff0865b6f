"""Decides whether a yielded request enters the queue, and in what form."""

from typing import TYPE_CHECKING

from fetchman2.errors import UsageError
from fetchman2.scheduler.contract import STATS, Batch, Change, Entry
from fetchman2.secrets import redact
from fetchman2.web import urls
from fetchman2.web.request import IDENTITY_FIELDS, MAX_PRIORITY, Request, digest

if TYPE_CHECKING:
    from fetchman2.spider.crawl import Crawl

EXAMPLES = "examples"  # The state space with one URL for each reason to turn a request away.
MAX_RECENT = 100_000


class Admission:
    def __init__(self, crawl: "Crawl") -> None:
        self._crawl = crawl
        # Most links are repeats. These are known to be queued, so the scheduler need not be asked.
        self._recent: set[str] = set()
        self._exemplified: set[str] = set()

    def is_repeat(self, request: Request) -> bool:
        return request.url in self._recent and IDENTITY_FIELDS.isdisjoint(request.__dict__)

    def remember(self, queued: list[str]) -> None:
        """Call it only when the batch with these URLs is sure to be committed."""
        if not self._crawl.settings.revisit_after:
            if len(self._recent) >= MAX_RECENT:
                self._recent.clear()
            self._recent.update(queued)

    def admit(self, request: Request, depth: int, salt: bytes, batch: Batch) -> bool:
        """Add the request to the batch, or count why not. True if its URL is its whole identity.

        `salt` is the same if the request's parent is redone, and otherwise unique.
        """
        if reason := self._objection(request, depth):
            batch.counts[STATS, reason] += 1
            self.exemplify(reason, request.url, batch)
            return False
        stored = self.storable(request)
        if depth:
            stored.depth = depth
        fingerprint = request.fingerprint()
        if not request.duplicate_remove:
            stored.nonce = fingerprint = digest(fingerprint, salt)
        elif self._crawl.settings.revisit_after:
            stored.nonce = digest(fingerprint, salt)
        slot = self._crawl.slot_for(request)
        batch.entries.append(Entry(fingerprint, slot, request.priority, stored.to_bytes()))
        return IDENTITY_FIELDS.isdisjoint(request.__dict__)

    def _objection(self, request: Request, depth: int) -> str | None:
        if type(request.url) is urls.DeadLink:
            return "bad_link"
        if len(request.url) > urls.MAX_URL_LENGTH:
            return "url_too_long"
        if not (request.start or self._crawl.processor.allows(request)):
            return "out_of_scope"
        max_depth = self._crawl.settings.max_depth
        return "too_deep" if max_depth is not None and depth > max_depth else None

    def storable(self, request: Request) -> Request:
        """A copy with its callbacks as names. A mistake in the request is raised here."""
        stored, name_of = request.replace(), self._crawl.callbacks.name_of
        if request.callback is not None:
            stored.callback = name_of(request.callback)
        if request.errback is not None:
            stored.errback = name_of(request.errback)
        if type(request.priority) is not int or abs(request.priority) > MAX_PRIORITY:
            raise UsageError(
                f"priority must be a whole number within ±10^12, not {request.priority!r}."
            )
        return stored

    def exemplify(self, reason: str, url: str, batch: Batch) -> None:
        if reason not in self._exemplified:
            self._exemplified.add(reason)
            shown = redact(url[:300]).encode(errors="replace")
            batch.changes.append(Change("add", EXAMPLES, reason, shown))
