"""The life of one leased request: download, callback, and what goes into the commit."""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from gevent import GreenletExit

from fetchman2.errors import (
    Halt,
    HttpError,
    Refused,
    RequestError,
    Retry,
    SchedulerError,
    Skip,
)
from fetchman2.fetch.retries import may_pass, may_repeat, next_attempt
from fetchman2.fetch.robots import Later
from fetchman2.packing import unpack
from fetchman2.pipeline.contract import ItemKey
from fetchman2.scheduler import failures
from fetchman2.scheduler.contract import STATS, SUSPECT_DEATHS, Batch, Entry, Lease, Permit
from fetchman2.secrets import showable
from fetchman2.spider.watchdog import Clocked
from fetchman2.usercode import short_traceback
from fetchman2.web.redirects import next_hop
from fetchman2.web.request import Request, digest
from fetchman2.web.response import Response

if TYPE_CHECKING:
    from fetchman2.spider.worker import Worker

log = logging.getLogger("fetchman2")
current_task: ContextVar["Task | None"] = ContextVar("current_task", default=None)

FATAL_DEATHS = SUSPECT_DEATHS + 2  # One death alone may still be chance.
# Anything else, even a `sys.exit` or a panic in a parser, fails only the request that raised it.
_ENDS_THE_CRAWL = (Halt, SchedulerError, GreenletExit, KeyboardInterrupt)
_MANY_RESULTS = (list, tuple, set, Iterator)


class Task(Clocked):
    response: Response | None = None
    keep_items = True  # A hook may turn this off, to run the callback for its links alone.

    def __init__(self, worker: "Worker", lease: Lease) -> None:
        self.worker = worker
        self.crawl = worker.crawl
        self.lease = lease
        self.request = request = Request.from_bytes(lease.payload)
        # Names the request within its run, however often it is attempted.
        self.key = (request.nonce or request.fingerprint()).hex()
        self._begin()

    def _begin(self) -> None:
        self.batch = Batch([self.lease.id])
        self.children: list[Request] = []  # All that were yielded, repeats included.
        self.items: list[Any] = []  # As they left the pipelines.
        self.dropped: list[Any] = []  # As they were yielded.
        self._ordinal = 0
        self._mistake: Exception | None = None
        self._queued: list[str] = []

    def run(self, permit: Permit) -> None:
        """Whatever becomes of the request, its batch joins the next commit, whole."""
        current_task.set(self)
        try:
            self._attempt(permit)
        except Later as later:
            self._requeue(later.delay)
        except Skip as skip:
            self._count(f"skipped/{skip.reason}")
        except (RequestError, Retry) as error:
            self._retry_or_fail(error)
        except _ENDS_THE_CRAWL:
            raise
        except BaseException as error:
            self._fail_in_code(error)
        if self.request.emitted:
            self._omit_stored_items()
        for hook in self.crawl.hooks.after_task:
            hook(self)
        self.worker.link.add(self.batch)
        self.worker.admission.remember(self._queued)
        self.worker.recent_items += self.items
        current_task.set(None)

    def _attempt(self, permit: Permit) -> None:
        crawl, request = self.crawl, self.request
        if request.pushed:
            self.worker.link.release(permit, used=False)
            del request.pushed
            request.__dict__.pop("nonce", None)
            return self.follow(request, depth=0)
        if self.lease.deaths:
            self._refuse_if_lethal(permit)
        self.response = response = self.worker.fetcher.send(request, permit)
        status = response.status_code
        if not 200 <= status < 300 and status not in crawl.processor.handle_statuses:
            if hop := next_hop(request, response, crawl.settings.max_redirects):
                return self._redirect(hop)
            if request.allow_redirects or not 300 <= status < 400:
                raise HttpError(response)
        name = str(request.callback or "process")
        response.scan_plan = crawl.scan_plans[name]
        try:
            self._call(crawl.callbacks.named(name), response)
        except RequestError as error:  # From its own `self.fetch`, whose retries are spent.
            return self._fail_in_code(error)
        self._count("done")

    def _call(self, callback: Callable[..., Any], *arguments: Any) -> None:
        """Run a callback or an errback, and take in what it yields or returns."""
        is_repeat, children, repeats = self.worker.admission.is_repeat, self.children, 0
        self.start_clock(self.crawl.watchdog)
        try:
            results = callback(*arguments)
            if not isinstance(results, _MANY_RESULTS):
                results = (results,)
            for result in results:
                if isinstance(result, Request) and is_repeat(result):
                    children.append(result)
                    repeats += 1
                elif result is not None:
                    self._take(result, results)
                    if self.items and self.crawl.first_item_only:
                        break
        finally:
            self.stop_clock()
            self.batch.counts[STATS, "duplicate"] += repeats
        if self._mistake is not None:
            raise self._mistake

    def _take(self, result: Any, source: Any) -> None:
        try:
            if isinstance(result, Request):
                self.follow(result)
            elif self.keep_items:
                self._emit(result)
        except (Retry, Skip, Halt, SchedulerError):
            raise
        except Exception as error:  # One bad item or request must not cost the rest of the page.
            if frame := getattr(source, "gi_frame", None):
                error.add_note(f'Yielded at "{frame.f_code.co_filename}", line {frame.f_lineno}')
            self._mistake = self._mistake or error

    def follow(self, child: Request, depth: int | None = None) -> None:
        """Queue a request with this task's commit."""
        self.children.append(child)
        needs_salt = not child.duplicate_remove or self.crawl.settings.revisit_after
        salt = f"{self.key}:{len(self.children)}".encode() if needs_salt else b""
        depth = self.request.depth + 1 if depth is None else depth
        if self.worker.admission.admit(child, depth, salt, self.batch):
            self._queued.append(child.url)

    def _emit(self, item: Any) -> None:
        key = ItemKey(self.crawl.run_id, self.key, self._ordinal)
        self._ordinal += 1
        if (cleaned := self.crawl.chain.run(item, key, self.batch)) is None:
            self.dropped.append(item)
        else:
            self.items.append(cleaned)

    def _omit_stored_items(self) -> None:
        """On a `retry`: leave out what the failed attempt stored, with the same key and content."""
        before, records = set(self.request.emitted), self.batch.items
        self.batch.items = [record for record in records if digest(record) not in before]
        omitted = {unpack(record)[0] for record in records if digest(record) in before}
        self.batch.counts[STATS, "items"] -= len(omitted)

    @property
    def required(self) -> bool:
        return self.request.start if self.request.required is None else self.request.required

    def _count(self, outcome: str) -> None:
        self.batch.counts[STATS, outcome] += 1

    def _redirect(self, hop: Request) -> None:
        if self.required and not self.crawl.processor.allows(hop):
            raise Refused("out_of_scope", f"It redirects to {hop.url}, outside allowed_domains")
        self.follow(hop, self.request.depth)
        self._count("redirected")

    def _refuse_if_lethal(self, permit: Permit) -> None:
        if self.lease.deaths >= FATAL_DEATHS:
            refusal = Refused("killed_worker", "Workers died while it ran alone")
        elif not self.request.safe_to_repeat:
            refusal = Refused("maybe_sent", "A worker died holding it, so it may have arrived")
        else:
            return
        self.worker.link.release(permit, used=False)
        raise refusal

    def _as_queued(self) -> Request:
        """The request without a callback's changes, but with the attempts counted so far."""
        request = Request.from_bytes(self.lease.payload)
        request.attempts, request.free_attempts = self.request.attempts, self.request.free_attempts
        return request

    def _requeue(self, delay: float) -> None:
        request, slot = self._as_queued(), self.lease.permit.slot
        self._begin()
        entry = Entry(b"", slot, request.priority, request.to_bytes(), delay, front=True)
        self.batch.entries.append(entry)

    def _retry_or_fail(self, error: RequestError | Retry) -> None:
        request = self.request
        if (delay := next_attempt(request, error, self.crawl.settings)) is not None:
            self._requeue(delay)
            return self._count("retried")
        self._begin()
        kind, cause, fatal = _judge(request, error)
        if request.errback is not None:
            try:
                self._call(self.crawl.callbacks.named(str(request.errback)), request, error)
            except Retry as again:
                if (delay := next_attempt(request, again, self.crawl.settings)) is not None:
                    self._requeue(delay)
                    return self._count("retried")
            except _ENDS_THE_CRAWL:
                raise
            except BaseException as mistake:
                return self._fail_in_code(mistake)
        if kind == "robots" and not self.required:
            self.worker.admission.exemplify(kind, request.url, self.batch)
            return self._count(kind)
        if fatal := fatal or self.required:
            self.crawl.report_failure(kind, f"{request!r} failed: {showable(cause)}")
        self._fail(kind, cause, fatal)

    def _fail_in_code(self, error: BaseException) -> None:
        """What the callback yielded before its error is kept, and not repeated on a retry."""
        trace = short_traceback(error)
        self.crawl.report_failure("callback", f"Error while handling {self.request!r}\n{trace}")
        self._fail("callback", f"{type(error).__name__}: {error}", True, trace)

    def _fail(self, kind: str, cause: str, fatal: bool, trace: str = "") -> None:
        request, response = Request.from_bytes(self.lease.payload), self.response
        request.attempts = request.free_attempts = 0
        request.emitted = tuple({*request.emitted, *map(digest, self.batch.items)})
        failure = failures.Failure(
            request.method, showable(request.url), kind, showable(cause[:2000]),
            fatal, self.worker.link.now(), self.lease.permit.slot, request.to_bytes(), trace,
        )  # fmt: skip
        if response is not None:
            limit = failures.MAX_SAVED_PAGE if response.ok else failures.MAX_SAVED_ERROR_PAGE
            failure = failure._replace(
                status=response.status_code,
                content_type=response.headers.get("content-type", ""),
                compressed_page=zlib.compress(response.content[:limit], 1),
            )
        failure.record(self.key, self.batch)


def _judge(request: Request, error: RequestError | Retry) -> tuple[str, str, bool]:
    """A final failure's kind and cause, and whether it makes the run incomplete."""
    if may_pass(error) and not may_repeat(request, error):
        hint = "It may have been acted on; if repeating it is safe, pass idempotent=True"
        return "maybe_sent", f"{error}. {hint}", True
    if may_pass(error):
        return "retries", f"{error} ({request.attempts + request.free_attempts + 1} attempts)", True
    if isinstance(error, HttpError):
        unhandled_login = error.status_code in (401, 407) and request.errback is None
        return f"http_{error.status_code}", str(error), unhandled_login or error.status_code >= 500
    if isinstance(error, Refused):
        return (
            error.reason,
            str(error),
            error.reason in ("host_down", "killed_worker", "maybe_sent"),
        )
    return "download", str(error), True
