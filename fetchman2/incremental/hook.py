"""The hook that compares each page with the last time that its items were delivered.

A page's record is committed with its items, but believed by later runs only once its run has
finished in good health. So whatever goes wrong, a page may be yielded twice, and never missed.
"""

import hashlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from io import BufferedRandom
from typing import NoReturn, cast

from fetchman2.errors import HttpError, Skip
from fetchman2.extension import Attempt, Crawl, Outcome
from fetchman2.incremental import pages
from fetchman2.incremental.pages import DELIVERED, GONE, PAGES, VISITED, Page
from fetchman2.incremental.version import code_version
from fetchman2.packing import pack_item
from fetchman2.processor.callbacks import Callbacks
from fetchman2.processor.usage import FIELDS
from fetchman2.result import Result
from fetchman2.scheduler.contract import LOSSES, REJECTED, STATS
from fetchman2.secrets import showable
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.request import Request, digest
from fetchman2.web.response import Response
from fetchman2.web.sink import Sink

GONE_STATUSES = (404, 410)
MAX_PROBE_INTERVAL = 32  # Runs.
MAX_LISTED = 10


@dataclass
class Visit:
    """One attempt at one page."""

    task: Attempt
    request: Request  # As it was queued: a callback may change the task's own.
    key: str
    inputs: bytes
    before: Page | None
    comparable: bool  # Whether the same content would give the items that were delivered.
    asked: Request | None = None  # The outgoing request, if conditions were added to it.
    sink: Sink | None = None
    response: Response | None = None
    content: bytes = b""


_visit: ContextVar[Visit | None] = ContextVar("visit", default=None)


class Incremental:
    def open(self, crawl: Crawl) -> None:
        self._crawl, self._run = crawl, crawl.run.generation
        processor = crawl.processor
        stated = getattr(processor, "incremental_version", None)
        owners = [processor, *crawl.pipelines]
        self._code = code_version(owners) if stated is None else digest(str(stated).encode())
        self._storable = Callbacks(processor).storable
        self._part_of = getattr(processor, "significant_content", None)
        self._notice_for = getattr(processor, "gone_notice", None)
        self._believed = {self._run, *(int(run) for run, _ in crawl.state.scan(DELIVERED))}
        crawl.state.delete(DELIVERED, str(self._run))  # `retry` may have reopened it.

    def _current(self) -> Visit | None:
        task, visit = self._crawl.attempt, _visit.get()
        if task is None:
            return None
        if visit and visit.task is task:
            return visit
        request = task.as_queued()
        if not request.meta.get("incremental", True):
            return None
        meta = sorted((repr(k), v) for k, v in request.meta.items() if k != "lastmod")
        named = sorted(request.cb_kwargs.items())
        inputs = digest(pack_item([request.callback, meta, *named]))
        key = request.fingerprint().hex()
        before = pages.read_page(stored) if (stored := self._crawl.state.get(PAGES, key)) else None
        comparable = before is not None and (
            before.run in self._believed
            and bool(before.content)
            and (before.arguments, before.code) == (self._crawl.run.signature, self._code)
            and before.inputs == inputs
            and (request.save_to is None or os.path.exists(before.saved_as or request.save_to))
        )
        _visit.set(visit := Visit(task, request, key, inputs, before, comparable))
        return visit

    def before_request(self, request: Outgoing) -> None:
        if (visit := self._current()) is None:
            return
        own, before, visit.sink = visit.request, visit.before, request.sink
        if visit.task.response is not None:  # It is something that the callback fetches.
            return
        if before is None or (request.url, request.callback) != (own.url, own.callback):
            return
        elif own.trail.probe:
            request.headers.update(before.conditions)
        elif visit.comparable and before.links is not None:
            if before.lastmod and before.lastmod == pages.settled_lastmod(own):
                self._skip(visit, before)
            if before.conditions and not any(h.lower().startswith("if-") for h in request.headers):
                request.headers.update(before.conditions)
                visit.asked = request

    def after_download(self, request: Request, response: Response) -> None:
        """Ahead of every `after_response`, which could take the empty answer for a bad page."""
        visit = _visit.get()
        if response.status_code == 304 and visit and visit.before and request is visit.asked:
            self._skip(visit, visit.before)

    def after_response(self, response: Response) -> None:
        visit = self._current()
        if visit is None or response.request is not visit.task.request:
            return
        visit.response, before, status = response, visit.before, response.status_code
        if self._is_newly_gone(visit):
            if hasattr(self._crawl.processor, "page_gone"):
                response.request.errback = "page_gone"
            if visit.request.trail.probe:
                raise HttpError(response)
        if visit.request.trail.probe:
            raise Skip("unlinked")
        if not 200 <= status < 300 or response.truncated:
            return
        visit.content = self._digest_of(response, visit.sink)
        if before and visit.comparable and before.content == visit.content:
            if before.links is not None and not self._part_of:
                self._skip(visit, before)
            visit.task.keep_items = False

    def _digest_of(self, response: Response, sink: Sink | None) -> bytes:
        if sink and sink.size:  # Then `content` is only the file's beginning.
            sink.file.seek(0)
            return hashlib.file_digest(cast(BufferedRandom, sink.file), "sha256").digest()
        part = pack_item(self._part_of(response)) if self._part_of else response.content
        return hashlib.sha256(part).digest()[:16]

    def _skip(self, visit: Visit, page: Page) -> NoReturn:
        """An unchanged page still leads to its children, which may have changed."""
        for child in pages.unpack_links(page.links or b""):
            visit.task.follow(child)
        raise Skip("unchanged")

    def _is_newly_gone(self, visit: Visit) -> bool:
        before, response = visit.before, visit.response
        if before is None or response is None or response.status_code not in GONE_STATUSES:
            return False
        return self._was_there(before)

    def _was_there(self, page: Page) -> bool:
        return bool(page.content) or page.run not in self._believed

    def _give_notice(self, visit: Visit) -> bool:
        """A harvest takes more answers for gone, and names a request that will say so."""
        if not (self._notice_for and visit.before and self._was_there(visit.before)):
            return False
        if visit.response is None or not (notice := self._notice_for(visit.task, visit.response)):
            return False
        visit.task.follow(notice)
        return True

    def after_task(self, task: Attempt) -> None:
        visit = _visit.get()
        _visit.set(None)
        ending, state = (task.outcome, task.reason), self._crawl.state
        if visit is None or visit.task is not task or task.outcome is Outcome.RETRIED:
            return
        before = visit.before
        if before is not None:
            state.put(VISITED, visit.key, b"")
        if ending == (Outcome.FAILED, "callback"):
            return
        if before and (self._is_newly_gone(visit) or self._give_notice(visit)):
            before.run, before.content, before.conditions = self._run, b"", {}
            before.probe_in_run = 0
            state.put(PAGES, visit.key, before.to_bytes())
            state.put(GONE, visit.key, showable(visit.request.url).encode())
            state.inc_value("incremental/gone")
        elif before and visit.request.trail.probe and task.outcome is not Outcome.POSTPONED:
            before.probe_interval = min(2 * before.probe_interval or 1, MAX_PROBE_INTERVAL)
            before.probe_in_run = self._run + before.probe_interval
            state.put(PAGES, visit.key, before.to_bytes())
        elif before and ending == (Outcome.SKIPPED, "unchanged"):
            self._count_unchanged(before)
            self._refresh(visit, before)
        elif visit.content and task.outcome is Outcome.DONE:
            self._remember(visit)
        if visit.request.trail.probe:
            task.excuse("unlinked")  # A page that is no longer part of the crawl cannot fail it.

    def _count_unchanged(self, page: Page) -> None:
        """Its items still count in the fill rates, or one odd new page could trip the gate."""
        state = self._crawl.state
        state.inc_value("incremental/unchanged")
        for name, count in page.filled.items():
            state.inc_value(FIELDS + name, count)

    def _refresh(self, visit: Visit, page: Page) -> None:
        stored = page.to_bytes()
        page.lastmod = pages.settled_lastmod(visit.request)
        page.probe_in_run = page.probe_interval = 0
        if visit.response is not None:
            page.conditions = self._conditions(visit.request, visit.response)
        if (fresh := page.to_bytes()) != stored:
            self._crawl.state.put(PAGES, visit.key, fresh)

    def _conditions(self, request: Request, response: Response) -> dict[str, str]:
        # A rendered page may change while the document that the server sends does not.
        return {} if request.render else pages.conditions_for(response)

    def _remember(self, visit: Visit) -> None:
        task, request, before, state = visit.task, visit.request, visit.before, self._crawl.state
        assert visit.response is not None
        if before and not task.keep_items:
            self._count_unchanged(before)
        elif before is None or not before.content:
            state.inc_value("incremental/new")
        else:
            state.inc_value("incremental/changed")
            if (before.arguments, before.code) != (self._crawl.run.signature, self._code):
                state.inc_value("incremental/outdated")
            elif before.run not in self._believed:
                state.inc_value("incremental/undelivered")
        page = Page(
            before.run if before and not task.keep_items else self._run,
            task.key if request.trail.nonce else visit.key,
            self._crawl.run.signature,
            self._code,
            # What its callback fetched may change while the page does not.
            b"" if task.has_fetched else visit.inputs,
            visit.content,
            pages.pack_links(task.children, self._storable) if request.method == "GET" else None,
            pages.probe_for(request),
            self._conditions(request, visit.response),
            pages.settled_lastmod(request),
            {
                name.removeprefix(FIELDS): count
                for (space, name), count in task.counts.items()
                if space == STATS and name.startswith(FIELDS)
            },
            saved_as=visit.response.file.path if visit.response.file else "",
        )
        state.put(PAGES, visit.key, page.to_bytes())

    def last_requests(self) -> Iterator[Request]:
        """Ask for the known pages that nothing led to. Only the server can say they are gone."""
        crawl = self._crawl
        for key, stored in crawl.state.scan(PAGES):
            page = pages.read_page(stored)
            if page.run == self._run:
                continue
            if not page.content and page.run in self._believed:
                crawl.state.delete(PAGES, key)
            elif (
                page.probe
                and page.arguments == crawl.run.signature
                and page.probe_in_run <= self._run
                and crawl.state.get(VISITED, key) is None
            ):
                probe = Request.from_bytes(page.probe)
                if probe.trail.start or crawl.processor.allows(probe):
                    yield probe

    def review(self, crawl: Crawl, result: Result) -> None:
        result.notes += _notes(crawl, result)
        is_whole = not (result["health/breaches"] or any(crawl.state.scan(LOSSES)))
        if result.finished and result.run_id == crawl.run_id and is_whole:
            if result["items_rejected"]:
                _forget_refused(crawl)
            crawl.state.put(DELIVERED, str(crawl.run.generation), b"")


def _forget_refused(crawl: Crawl) -> None:
    """A page whose item a store refused must yield it again."""
    # After the run's id, a key has the request, the ordinal and, if a store refused it, the store.
    keys = (key[len(crawl.run_id) + 1 :].split(":") for key, _ in crawl.state.scan(REJECTED))
    refused = {parts[0] for parts in keys if len(parts) == 3}
    for key, stored in crawl.state.scan(PAGES):
        if (page := pages.read_page(stored)).task in refused:
            page.inputs = b""
            crawl.state.put(PAGES, key, page.to_bytes())


def _notes(crawl: Crawl, result: Result) -> Iterator[str]:
    counts = result.under("incremental/")
    kinds = ("new", "changed", "unchanged", "gone")
    yield "Pages: " + ", ".join(f"{counts.get(kind, 0):,} {kind}" for kind in kinds)
    for kind, why in (
        ("outdated", "the processor's code or arguments have changed"),
        ("undelivered", "their last run was abandoned, lost its output or tripped the health gate"),
    ):
        if kind in counts:
            yield f"{counts[kind]:,} count as changed because {why}."
    gone = pages.gone_urls(crawl.state)
    yield from (f"Gone: {url}" for url in gone[:MAX_LISTED])
    if len(gone) > MAX_LISTED:
        yield f"See all that are gone with: fetchman2 health {crawl.spider_id}"
