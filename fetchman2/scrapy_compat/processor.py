"""A Scrapy spider as a processor: the life of one request, from middlewares to pipelines."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import scrapy
from scrapy import exceptions, signals
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.httperror import HttpError as UnhandledStatus
from scrapy.utils.request import RequestFingerprinter
from twisted.python import failure as twisted

from fetchman2.caches import make_room
from fetchman2.errors import DropItem, FetchmanError, HttpError, Skip
from fetchman2.extension import Attempt, Crawl, Outcome
from fetchman2.packing import pack_exactly
from fetchman2.scrapy_compat import wire
from fetchman2.scrapy_compat.components import listed
from fetchman2.scrapy_compat.coroutines import each, settled
from fetchman2.scrapy_compat.refusals import unsupported
from fetchman2.scrapy_compat.running import RunningSpider
from fetchman2.scrapy_compat.settings import exported, feeds
from fetchman2.secrets import is_secret
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.request import Request
from fetchman2.web.response import Response

Failure: Any = twisted.Failure
MAX_REMEMBERED = 100_000


@dataclass(slots=True)
class Visit:
    """One attempt, in Scrapy's terms."""

    attempt: Attempt
    request: scrapy.Request
    shared: list[Any]
    shared_before: bytes
    outgoing: Any = None
    sent_at: float = 0.0
    result: Any = None  # A response, a request in this one's place, or an exception.
    is_settled: bool = False  # The downloader middlewares have seen the result.
    objection: Exception | None = None  # A spider middleware's, to the response.
    excuse: str = ""


class ScrapyProcessor(RunningSpider):
    handle_statuses = range(1000)  # Scrapy's middlewares judge them.

    def __init__(self, project: BaseSettings, arguments: dict[str, Any]) -> None:
        super().__init__(project, arguments)
        crawler, spider, settings = self._crawler, self._spider, self._crawler.settings
        fields = settings.getdictorlist("FEED_EXPORT_FIELDS")
        self._fields = fields if isinstance(fields, dict) else {name: name for name in fields}
        self._has_pipelines = bool(listed(crawler, "ITEM_PIPELINES"))
        own = [SimpleNamespace(process_item=self._process_item)] if self._has_pipelines else []
        self.pipelines = [*own, *feeds(settings, spider)]
        self.hooks = [SimpleNamespace(open=self._open, after_task=self._end, close=self._close)]
        self._visits = dict[Attempt | None, Visit]()
        self._first_linked_by: dict[str, str] = {}
        self._last_sent: dict[str, tuple[Any, str | None]] = {}
        self._timeouts: dict[str, float] = {}  # By URL, since a slow page is well at a longer one.
        self._allows_partial = not settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS")
        self._secrets = [name for name in settings["DEFAULT_REQUEST_HEADERS"] if is_secret(name)]
        if settings["HTTPAUTH_USER"] and not settings["HTTPAUTH_DOMAIN"]:
            self._secrets.append("Authorization")

    def _open(self, crawl: Crawl) -> None:
        self._open_spider(crawl, SimpleNamespace(process_request=self._add_cookies))
        receivers = self._crawler.signals.receivers[signals.request_scheduled]
        self._may_skip_repeats = (
            self._parts.is_stock
            and type(self._crawler.request_fingerprinter) is RequestFingerprinter
            and all(receiver.__module__.startswith("scrapy.") for receiver in receivers)
        )

    def _schedule(self, request: scrapy.Request) -> None:
        if (visit := self._visits.get(self._crawl.attempt)) is None:
            return super()._schedule(request)
        for ours in self._queued([request], visit.shared):
            visit.attempt.follow(ours)

    def _visit(self) -> Visit:
        if (visit := self._visits.get(attempt := self._crawl.attempt)) is None:
            assert attempt is not None
            if packed := attempt.request.cb_kwargs.get("packed"):
                request, shared = self._copier.restored(packed)
            else:  # From `fetchman2 push`.
                request, shared = scrapy.Request(attempt.request.url), []
            before = pack_exactly(shared) if shared else b""
            visit = self._visits[attempt] = Visit(attempt, request, shared, before)
        return visit

    def _end(self, attempt: Attempt) -> None:
        if (visit := self._visits.pop(attempt, None)) and visit.excuse:
            attempt.excuse(visit.excuse)

    def _add_cookies(self, request: scrapy.Request) -> None:
        wire.add_cookies(request, self._visit().outgoing)

    def before_request(self, outgoing: Outgoing) -> Response | None:
        origin = urls.origin_of(outgoing.url)
        if outgoing.is_probe:  # No middleware sees it, so it looks like the last real request.
            if origin in self._last_sent:
                outgoing.headers, outgoing.proxy = self._last_sent[origin]
            outgoing.timeout = self._timeouts.get(outgoing.url, outgoing.timeout)
            return None
        if self._is_closing():
            raise Skip("closed")
        visit = self._visit()
        visit.outgoing, outgoing.session = outgoing, wire.UNSENT_COOKIES
        outgoing.allow_partial = self._allows_partial
        barred = self._secrets and not outgoing.reach.may_have_credentials(outgoing)
        not_its_own = [n for n in self._secrets if n not in visit.request.headers] if barred else []
        asked = visit.request.url, visit.request.body
        with self._turn:
            visit.result = self._parts.before_download(visit.request)
        if asked != (visit.request.url, visit.request.body):
            raise unsupported("a URL or body changed in place", "Return request.replace(...).")
        if visit.result is not None:
            return Response(outgoing)
        for name in not_its_own:
            visit.request.headers.pop(name, None)
        usual_timeout = outgoing.timeout
        wire.address(visit.request, outgoing)
        if outgoing.timeout != usual_timeout:
            make_room(self._timeouts, 10_000)
            self._timeouts[outgoing.url] = outgoing.timeout
        make_room(self._last_sent, 1000)
        self._last_sent[origin] = outgoing.headers, outgoing.proxy
        visit.sent_at = time.monotonic()
        self._crawl.state.detached.inc_value("downloader/request_count")
        return None

    def after_response(self, response: Response) -> None:
        """A status that nothing handles is the engine's to judge, and to list as failed."""
        if not response.ok and self._crawl.attempt is not None:
            with self._turn:
                self._settle(visit := self._visit(), response)
            if isinstance(visit.objection, UnhandledStatus):
                raise HttpError(response)

    def _settle(self, visit: Visit, answer: Response | Exception) -> None:
        request, count = visit.request, self._crawl.state.detached.inc_value
        if isinstance(answer, Exception):
            visit.result = wire.exception_for(answer)
        elif visit.result is None:
            request.meta["download_latency"] = time.monotonic() - visit.sent_at
            visit.result = wire.response_for(request, answer)
            count("downloader/response_count")
            count(f"downloader/response_status_count/{answer.status_code}")
        visit.result = result = self._parts.after_download(request, visit.result)
        visit.is_settled = True
        if isinstance(result, scrapy.http.Response):
            result.request = result.request or request
            count("response_received_count")
            self._crawler.send(signals.response_received, response=result, request=result.request)
            try:
                for process_spider_input in self._parts.on_input:
                    process_spider_input(response=result)
            except Exception as error:
                visit.objection = error

    def process(self, response: Response, packed: bytes = b"") -> Iterator[Any]:
        return self._deliver(response)

    def failed(self, request: Request, error: Exception) -> Iterator[Any]:
        return self._deliver(error)

    def _deliver(self, answer: Response | Exception) -> Iterator[Any]:
        visit = self._visit()
        has_failed = isinstance(answer, Exception)
        with self._turn:
            if not visit.is_settled:
                self._settle(visit, answer)
            if isinstance(visit.result, scrapy.Request):
                return self._replace(visit, has_failed)
        results = self._scrape(visit, has_failed)
        try:
            while True:
                with self._turn:  # Not across the `yield`, since the engine may never come back.
                    if (result := next(results, None)) is None:
                        return
                yield result
        finally:
            self._check_engine()
            if visit.shared and pack_exactly(visit.shared) != visit.shared_before:
                what = f"a change to an object in meta or cb_kwargs that {visit.request} shares"
                raise unsupported(what, "Give each request a copy, or pass it along one chain.")

    def _replace(self, visit: Visit, has_failed: bool) -> None:
        """Queue a retry or a redirect in the request's place."""
        attempt, hop, url = visit.attempt, visit.result, visit.attempt.request.url
        if urlsplit(hop.url)[:2] != urlsplit(visit.request.url)[:2]:
            for name in [name for name in hop.headers if is_secret(name.decode("latin-1"))]:
                if hop.headers.get(name) == visit.request.headers.get(name):
                    del hop.headers[name]
        trail = attempt.request.trail._replace(nonce=b"", listed_as="", attempts=0, free_attempts=0)
        for ours in self._queued([hop], visit.shared):
            if ours.url != url:
                from_start, chain = trail.start or trail.from_start, (*trail.chain, url)
                trail = trail._replace(start=False, from_start=from_start, chain=chain)
            attempt.redirect(ours.with_trail(trail))
        if has_failed:
            visit.excuse = "retried"
        else:
            attempt.outcome = Outcome.REDIRECTED
            self._crawl.stats.inc_value("done", -1)
            self._crawl.stats.inc_value("retried" if hop.url == visit.request.url else "redirected")

    def _scrape(self, visit: Visit, has_failed: bool) -> Iterator[Any]:
        response = None if isinstance(visit.result, Exception) else visit.result
        requests, failure = [], None
        if has_failed and response is not None and visit.objection is None:
            visit.excuse = "answered by a middleware"
        try:
            for result in self._parts.output(response, self._called(visit, response)):
                if isinstance(result, scrapy.Request):
                    requests.append(result)
                elif result is not None:
                    yield result if self._has_pipelines else self._scraped(result, response)
        except exceptions.CloseSpider as closing:
            self._close_spider(closing.reason)
        except FetchmanError:
            raise
        except Exception as error:
            if error is not visit.result:
                self._crawler.send(signals.spider_error, failure=Failure(), response=response)
                self._crawler.stats.inc_value(f"spider_exceptions/{type(error).__name__}")
                failure = error
            elif not has_failed:
                failure = Skip("ignored") if isinstance(error, exceptions.IgnoreRequest) else error
        # Only now, since a callback may go on changing what it has put into a request.
        make_room(self._first_linked_by, MAX_REMEMBERED)
        wanted = list(filter(self._is_wanted, requests))
        plain = [request.url for request in wanted if self._is_plain(request)]
        yield from self._copier.queued(wanted, visit.shared)
        self._first_linked_by |= dict.fromkeys(plain, visit.attempt.key)
        if failure:
            raise failure

    def _called(self, visit: Visit, response: Any) -> Iterator[Any]:
        request, error = visit.request, visit.result if response is None else visit.objection
        if error is None:
            # Scrapy's spider classes are entered through this name, and have no public one.
            callback = response.request.callback or self._spider._parse
            results = callback(response, **response.request.cb_kwargs)
        else:
            failure = Failure(error)
            failure.request = request
            is_heard = request.errback and not isinstance(error, exceptions.CloseSpider)
            results = request.errback(failure) if request.errback and is_heard else failure
            if isinstance(results, Failure) and results.value:
                raise results.value
        for result in each(results):
            if not (self._is_plain(result) and self._is_repeat(result.url, visit.attempt.key)):
                yield result

    def _is_plain(self, result: Any) -> bool:
        """Whether its URL is its whole identity, and no code of the project is yet to see it."""
        if not (self._may_skip_repeats and type(result) is scrapy.Request):
            return False
        is_forced = result.dont_filter or "skip_dupefilter_once" in result.meta
        return result.method == "GET" and not (result.body or is_forced)

    def _is_repeat(self, url: str, page: str) -> bool:
        """Most links are. The page that first had one may be redone, so it is never spared."""
        if is_repeat := self._first_linked_by.get(url, page) != page:
            self._crawl.stats.inc_value("duplicate")
        return is_repeat

    def _process_item(self, item: Any) -> Any:
        with self._turn:
            return self._through_pipelines(item)

    def _through_pipelines(self, item: Any) -> Any:
        result = self._visit().result
        response = None if isinstance(result, Exception) else result
        passed = item
        try:
            for process_item in self._parts.on_item:
                passed = settled(process_item(passed))
        except exceptions.DropItem as drop:
            self._crawler.send(signals.item_dropped, item=item, response=response, exception=drop)
            raise DropItem(str(drop)) from None
        except Exception:
            self._crawler.send(signals.item_error, item=item, response=response, failure=Failure())
            raise
        if passed is None:
            raise DropItem("a pipeline returned None")
        return self._scraped(passed, response)

    def _scraped(self, item: Any, response: Any) -> Any:
        self._crawler.send(signals.item_scraped, item=item, response=response)
        return exported(item, self._fields)
