"""The life of one leased request: download, callback, and what goes into the commit."""

import logging
from collections.abc import Iterator, MutableMapping
from contextvars import ContextVar
from itertools import chain
from types import GeneratorType
from typing import Any

from gevent import GreenletExit

from fetchman2.errors import (
    Halt,
    HttpError,
    Later,
    Refused,
    RequestError,
    Retry,
    SchedulerError,
    Skip,
    UnknownClass,
)
from fetchman2.extension import Outcome
from fetchman2.fetch.capacity import own_slot
from fetchman2.fetch.health import HostIsSick
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.probing import may_ask_again
from fetchman2.fetch.retries import judge_failure, next_attempt
from fetchman2.packing import unpack
from fetchman2.pipeline.contract import ItemKey
from fetchman2.scheduler.contract import STATS, SUSPECT_DEATHS, Batch, Entry, Lease
from fetchman2.scheduler.failures import FIRST, Failure, strike_off
from fetchman2.secrets import showable
from fetchman2.spider.parts import Parts, Tools
from fetchman2.spider.watchdog import Clocked
from fetchman2.usercode import short_traceback
from fetchman2.web.redirects import from_the_start, next_hop
from fetchman2.web.request import Request, digest
from fetchman2.web.response import Response
from fetchman2.web.trail import Trail

log = logging.getLogger("fetchman2")
current_task: ContextVar["Task | None"] = ContextVar("current_task", default=None)

FATAL_DEATHS = SUSPECT_DEATHS + 2  # One death alone may still be chance.
# Anything else, even a `sys.exit` or a panic in a parser, fails only the request that raised it.
_ENDS_THE_CRAWL = (Halt, SchedulerError, GreenletExit, KeyboardInterrupt)
_UNDECIDED = (Outcome.POSTPONED, Outcome.RETRIED)
_MANY_RESULTS = (GeneratorType, list, tuple, set, Iterator)  # The first only saves time.


class Task(Clocked):
    """Hooks see it as an `Attempt`."""

    response: Response | None = None
    keep_items = True
    outcome = Outcome.DONE
    reason = ""
    has_fetched = False
    _size = 0  # Of its answer.
    is_unsafe = False  # It has sent, or is sending, what must not be sent twice.

    def __init__(self, parts: Parts, tools: Tools, lease: Lease) -> None:
        self._parts, self._tools = parts, tools
        self.lease = lease
        self.request = request = Request.from_bytes(lease.payload)
        self.key = (request.trail.nonce or request.fingerprint()).hex()
        self.is_unsafe = not request.safe_to_repeat
        self._below = Trail(request.trail.depth + 1, referrer=request.url)
        self._begin()

    def _begin(self) -> None:
        self.batch = Batch([self.lease.id])
        self.children: list[Request] = []
        self.items: list[Any] = []
        self.dropped: list[Any] = []
        self._ordinal = 0
        self._mistake: Exception | None = None
        self._queued: list[str] = []
        self._claimed: set[str] = set()
        self._lacking: dict[str, Failure] = {}

    @property
    def counts(self) -> MutableMapping[tuple[str, str], int]:
        return self.batch.counts

    def run(self, permit: HeldPermit) -> None:
        """Whatever becomes of the request, its batch joins the next commit, whole."""
        tools = self._tools
        current_task.set(self)
        own_slot.set(permit.slot)
        try:
            self._judged_attempt(permit)
        except Later as later:
            self._requeue(later.delay, Outcome.POSTPONED, is_sick=isinstance(later, HostIsSick))
        except Skip as skip:
            tools.fetcher.health.note_good(self.request, permit, self.lease.payload)
            self._end(Outcome.SKIPPED, f"skipped/{skip.reason}", skip.reason)
        except (RequestError, Retry) as error:
            self._retry_or_fail(error)
        except _ENDS_THE_CRAWL:
            raise
        except BaseException as error:
            self._fail_in_code(error)
        if (listed_as := self.request.trail.listed_as) and self.outcome not in _UNDECIDED:
            strike_off(tools.client.scheduler, listed_as, self.batch)
        for key, failure in self._lacking.items():  # Each page lists its own, so that counts agree.
            failure.record(digest(f"{self.key} {key}".encode()).hex(), self.batch)
        if self.request.trail.emitted:
            self._omit_stored_items()
        for hook in self._parts.hooks.after_task:
            hook(self)
        tools.client.add(self.batch)
        tools.admission.remember(self._queued)
        if self._claimed:
            tools.claims.remember(self._claimed)
        if self.items:
            tools.sampler.items += self.items
        elif self.outcome is Outcome.DONE:
            tools.sampler.page_without_items = self.request.url
        current_task.set(None)

    def _judged_attempt(self, permit: HeldPermit) -> None:
        fetcher = self._tools.fetcher
        try:
            with permit:
                self._attempt(permit)
        except (RequestError, Retry) as error:
            callback = "" if self.response is None else str(self.request.callback or "process")
            fetcher.health.judge_failure(self.request, permit, error, callback)
            raise
        finally:
            fetcher.capacity.bytes_in_hand -= self._size

    def _attempt(self, permit: HeldPermit) -> None:
        parts, request = self._parts, self.request
        if request.trail.pushed:
            self.outcome = Outcome.POSTPONED
            return self._queue(request, Trail(start=True))
        if request.unreadable:
            raise UnknownClass(request.unreadable)
        if self.lease.deaths:
            self._refuse_if_lethal()
        fetcher, payload = self._tools.fetcher, self.lease.payload
        fetcher.hold_back_if_crowded(permit)
        self.response = response = fetcher.send(request, permit)
        status, self._size = response.status_code, len(response.content)
        fetcher.capacity.bytes_in_hand += self._size
        if status not in parts.processor.handle_statuses:
            if hop := next_hop(request, response, parts.settings.max_redirects):
                fetcher.health.judge_redirect(request, permit, hop)
                if request.is_required and not parts.processor.allows(hop):
                    why = f"It redirects to {hop.url}, outside allowed_domains"
                    raise Refused("out_of_scope", why)
                self.redirect(hop)
                return self._end(Outcome.REDIRECTED, "redirected")
            if not 200 <= status < (300 if request.allow_redirects else 400):
                raise HttpError(response)
        if is_good := status < 300:
            fetcher.health.note_good(request, permit, payload)
        if request.trail.is_part:
            return self._end(Outcome.DONE, "files/downloaded")
        name = str(request.callback or "process")
        response.scan_plan = parts.scan_plans[name]
        try:
            self._call(name, (response,), request.given("cb_kwargs") or {})
        except RequestError as error:  # From its own `self.fetch`, whose retries are spent.
            return self._fail_in_code(error)
        self.batch.counts[STATS, "done"] += 1
        if is_good:  # A callback that fetches more must not be run for a probe.
            fetcher.health.note_good(request, permit, None if self.has_fetched else payload, name)

    def _call(self, name: str, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        """Run a callback or an errback, and take in what it yields or returns."""
        recent, children, repeats = self._tools.admission.recent, self.children, 0
        callback, self._called = self._parts.callbacks.named(name), name
        self.start_clock(self._parts.watchdog)
        try:
            results = callback(*arguments, **named)
            if not isinstance(results, _MANY_RESULTS):
                results = (results,)
            for result in results:
                if isinstance(result, Request) and result.url in recent and result.is_plain:
                    children.append(result)
                    repeats += 1
                elif result is not None:
                    self._take(result, results)
                    if self.items and self._parts.first_item_only:
                        break
        finally:
            self.stop_clock()
            self.batch.counts[STATS, "duplicate"] += repeats
        if self._mistake is not None:
            try:
                raise self._mistake
            finally:
                self._mistake = None  # Its traceback leads back here, and would keep the page.

    def _take(self, result: Any, source: Any) -> None:
        try:
            if isinstance(result, Request):
                self._queue(result, self._trail_for(result))
            elif self.keep_items:
                self._emit(result)
        except (Retry, Skip, Halt, SchedulerError):
            raise
        except Exception as error:  # One bad item or request must not cost the rest of the page.
            if frame := getattr(source, "gi_frame", None):
                error.add_note(f'Yielded at "{frame.f_code.co_filename}", line {frame.f_lineno}')
            self._mistake = self._mistake or error

    def follow(self, request: Request) -> None:
        if request.url in self._tools.admission.recent and request.is_plain:
            self.children.append(request)
            self.batch.counts[STATS, "duplicate"] += 1
        else:
            self._queue(request, self._trail_for(request))

    def _trail_for(self, child: Request) -> Trail:
        """Its referrer is this page, unless it is a link of one that the callback fetched."""
        below, referrer = self._below, child.trail.referrer
        return below if referrer in ("", below.referrer) else below._replace(referrer=referrer)

    def redirect(self, hop: Request) -> None:
        trail = hop.trail
        if len(trail.chain) == 1 and may_ask_again(self.request):
            trail = trail._replace(first=self.lease.payload)
        self._queue(hop, trail)

    def _queue(self, child: Request, trail: Trail) -> None:
        self.children.append(child)
        salt = f"{self.key}:{len(self.children)}"
        if self._tools.admission.admit(child, trail, salt, self.batch):
            self._queued.append(child.url)

    def _emit(self, item: Any) -> None:
        key, batch = ItemKey(self._tools.run_id, self.key, self._ordinal), self.batch
        self._ordinal += 1
        if (
            cleaned := self._parts.chain.run(item, key, batch, self._is_claimed, self._called)
        ) is None:
            self.dropped.append(item)
        else:
            self.items.append(cleaned)
            if batch.unique_items:
                self._claimed.add(unique := batch.unique_items[-1][0])
                if unique in self.request.trail.claimed:  # It must not lose to itself.
                    batch.items += batch.unique_items.pop()[1]

    def _is_claimed(self, key: str) -> bool:
        is_own = key in self.request.trail.claimed
        return key in self._claimed or (not is_own and key in self._tools.claims)

    def _omit_stored_items(self) -> None:
        """On a `retry`: leave out what the failed attempt stored, with the same key and content."""
        before, records = set(self.request.trail.emitted), self.batch.items
        self.batch.items = [record for record in records if digest(record) not in before]
        omitted = {unpack(record)[0] for record in records if digest(record) in before}
        self.batch.counts[STATS, "items"] -= len(omitted)

    def _end(self, outcome: Outcome, counter: str, reason: str = "") -> None:
        self.outcome, self.reason = outcome, reason
        self.batch.counts[STATS, counter] += 1

    def _refuse_if_lethal(self) -> None:
        if self.lease.deaths >= FATAL_DEATHS:
            raise Refused("killed_worker", "Workers died while it ran alone")
        if not self.request.safe_to_repeat:
            raise Refused("maybe_sent", "A worker died holding it, so it may have arrived")

    def as_queued(self) -> Request:
        return Request.from_bytes(self.lease.payload)

    def _requeue(self, delay: float, outcome: Outcome, *, is_sick: bool = False) -> None:
        request, slot = self.as_queued(), self.lease.permit.slot
        request.trail = trail = self.request.trail  # It has the attempts counted so far.
        self._begin()
        if trail.first and (is_sick or outcome is Outcome.RETRIED):
            request, slot = self._from_the_start(request)
        # A retry goes first once its delay is over: it tells whether the page or the host is bad.
        is_telling = outcome is Outcome.RETRIED and trail.attempts and not trail.free_attempts
        priority = FIRST if trail.listed_as else request.priority + bool(is_telling)
        self.batch.entries.append(
            Entry(b"", slot, priority, request.to_bytes(), delay, front=not is_sick)
        )
        self.outcome = outcome
        self.batch.counts[STATS, "retried"] += outcome is Outcome.RETRIED

    def _from_the_start(self, request: Request) -> tuple[Request, str]:
        if (first := from_the_start(request)) is request:
            return request, self.lease.permit.slot
        self.batch.counts[STATS, "redirected"] -= len(request.trail.chain)
        return first, self._parts.downloaders.slot_for(first)

    def _retry_or_fail(self, error: RequestError | Retry) -> None:
        request = self.request
        if (delay := next_attempt(request, error, self._parts.settings)) is not None:
            return self._requeue(delay, Outcome.RETRIED)
        self._begin()
        kind, cause, fatal = judge_failure(request, error)
        if request.errback is not None:
            try:
                self._call(str(request.errback), (request, error), {})
            except Retry as again:
                if (delay := next_attempt(request, again, self._parts.settings)) is not None:
                    return self._requeue(delay, Outcome.RETRIED)
            except _ENDS_THE_CRAWL:
                raise
            except BaseException as mistake:
                return self._fail_in_code(mistake)
        if kind == "robots" and not request.is_required:
            self._tools.admission.exemplify(kind, request.url, self.batch)
            return self._end(Outcome.SKIPPED, kind, kind)
        if fatal := fatal or request.is_required:
            self._parts.failure_log.write(kind, f"{request!r} failed: {showable(cause)}")
        self._fail(kind, cause, fatal)

    def _fail_in_code(self, error: BaseException) -> None:
        """What the callback yielded before its error is kept, and not repeated on a retry."""
        trace = short_traceback(error)
        self._parts.failure_log.write("callback", f"Error while handling {self.request!r}\n{trace}")
        self._fail("callback", f"{type(error).__name__}: {error}", True, trace)

    def _fail(self, kind: str, cause: str, fatal: bool, trace: str = "") -> None:
        request, response = self.as_queued(), self.response
        trail, batch = request.trail, self.batch
        stored = chain(batch.items, *(records for _, records in batch.unique_items))
        request.trail = trail._replace(
            attempts=0,
            free_attempts=0,
            emitted=tuple({*trail.emitted, *map(digest, stored)}),
            claimed=tuple({*trail.claimed, *self._claimed}),
            listed_as="",
        )
        if request.trail.chain:
            cause = f"{cause} (after a redirect to {request.url})"
        url, (request, slot) = request.first_url, self._from_the_start(request)
        now = self._tools.client.now()
        failure = Failure.of(request, url, kind, cause, fatal, now, slot, response, trace)
        failure.record(self.key, self.batch)
        self.outcome, self.reason, self._failure = Outcome.FAILED, kind, failure

    def lacks(self, part: Request, error: RequestError | Retry) -> None:
        part = part.with_trail(part.trail._replace(is_part=True))
        part.meta["incremental"] = False
        kind, cause, fatal = judge_failure(part, error)
        key, slot = part.fingerprint().hex(), self._parts.downloaders.slot_for(part)
        now, response = self._tools.client.now(), getattr(error, "response", None)
        cause = f"{cause} (needed by {self.request.url})"
        self._lacking[key] = Failure.of(part, part.url, kind, cause, fatal, now, slot, response)

    def excuse(self, reason: str) -> None:
        if self.outcome is Outcome.FAILED:
            self._failure.erase(self.key, self.batch)
            self._end(Outcome.SKIPPED, f"skipped/{reason}", reason)
