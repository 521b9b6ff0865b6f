"""Decides whether a yielded request enters the queue, and in what form."""

from fetchman2.caches import make_room
from fetchman2.fetch.downloaders import Downloaders
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.callbacks import Callbacks
from fetchman2.result import WHY_NOT_FETCHED
from fetchman2.scheduler.contract import EXAMPLES, STATS, Batch, Change, Entry
from fetchman2.secrets import redact
from fetchman2.settings import Settings
from fetchman2.tracing import Repeats, is_tracing, trace
from fetchman2.web import urls
from fetchman2.web.request import Request, digest
from fetchman2.web.trail import Trail

MAX_RECENT = 100_000


class Admission:
    def __init__(
        self, processor: BaseProcessor, settings: Settings, downloaders: Downloaders
    ) -> None:
        self._allows = processor.allows
        self._storable = Callbacks(processor).storable
        self._settings = settings
        self._slot_for = downloaders.slot_for
        self._without_idle_route = downloaders.without_idle_route
        # Most links are repeats. A plain request for one of these is known to be queued.
        self.recent: set[str] = set()
        self._exemplified: set[str] = set()
        self._tracing = Repeats() if is_tracing() else None

    def remember(self, queued: list[str]) -> None:
        """Call it only when the batch with these URLs is sure to be committed."""
        if queued and not (self._settings.revisit_after or self._tracing):
            make_room(self.recent, MAX_RECENT)
            self.recent.update(queued)

    def admit(self, request: Request, trail: Trail, salt: str, batch: Batch) -> bool:
        """Add the request to the batch, or count why not. True if its URL is its whole identity.

        It is queued with this trail, whatever it came with. `salt` is the same if the request's
        parent is redone, and otherwise unique.
        """
        if reason := self._objection(request, trail):
            batch.counts[STATS, reason] += 1
            self.exemplify(reason, request.url, batch)
            if self._tracing:
                trace("Dropped %r: %s", request, WHY_NOT_FETCHED[reason])
            return False
        if "#" in request.url:
            request = self._without_idle_route(request)
        fingerprint = request.fingerprint()
        if trail.again or not request.duplicate_remove:
            fingerprint = digest(fingerprint, salt.encode())
            trail = trail._replace(nonce=fingerprint)
        elif self._settings.revisit_after:
            trail = trail._replace(nonce=digest(fingerprint, salt.encode()))
        if self._tracing and not trail.nonce:
            self._tracing.note(request, fingerprint, salt)
        if request.url in trail.redo:
            fingerprint = b""
        payload = self._storable(request, trail).to_bytes()
        batch.entries.append(Entry(fingerprint, self._slot_for(request), request.priority, payload))
        return request.is_plain and not trail.again

    def _objection(self, request: Request, trail: Trail) -> str | None:
        if type(request.url) is urls.DeadLink:
            return "bad_link"
        if len(request.url) > urls.MAX_URL_LENGTH:
            return "url_too_long"
        if not (trail.start or trail.is_part or self._allows(request)):
            return "out_of_scope"
        max_depth = self._settings.max_depth
        return "too_deep" if max_depth is not None and trail.depth > max_depth else None

    def exemplify(self, reason: str, url: str, batch: Batch) -> None:
        if reason not in self._exemplified:
            self._exemplified.add(reason)
            shown = redact(url[:300]).encode(errors="replace")
            batch.changes.append(Change("add", EXAMPLES, reason, shown))
