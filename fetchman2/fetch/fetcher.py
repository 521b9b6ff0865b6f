"""Sends one request under a permit: login, robots.txt, headers, hooks, download, pace."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gevent

from fetchman2.downloader.contract import Downloader, ProxyError
from fetchman2.errors import (
    DownloadError,
    DownloadTimeout,
    HttpError,
    Later,
    Refused,
    RequestError,
    Retry,
)
from fetchman2.fetch.addressing import Addresser
from fetchman2.fetch.capacity import BRIEF, Capacity
from fetchman2.fetch.downloaders import Downloaders
from fetchman2.fetch.health import HostHealth
from fetchman2.fetch.pacing import Pacer, shows_strain
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.probing import is_probing
from fetchman2.fetch.retries import may_pass, next_attempt
from fetchman2.fetch.robots import Robots
from fetchman2.fetch.trust import Trust, before_any_page
from fetchman2.hooks import Hooks
from fetchman2.processor.base import BaseProcessor
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import ANSWERS, NO_SLOT, REFUSALS
from fetchman2.settings import Settings
from fetchman2.web import urls
from fetchman2.web.cookies import CookieJar
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.redirects import follow_redirects, is_redirect, next_hop
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.robots import RobotsRules
from fetchman2.web.sink import Sink
from fetchman2.web.trail import Trail

if TYPE_CHECKING:
    from fetchman2.fetch.login import Logins
    from fetchman2.fetch.proxies import Proxies

REFUSAL_STATUSES = (403, 429, 451)
NO_RULES = RobotsRules(b"", "")
ROBOTS_REDIRECTS = 5
ROBOTS_MAX_SIZE = 16 * 1024 * 1024


class Fetcher:
    def __init__(
        self,
        processor: BaseProcessor,
        settings: Settings,
        client: SchedulerClient,
        downloaders: Downloaders,
        hooks: Hooks,
        stalled: Callable[[], float],
        use_proxy: Any,
    ) -> None:
        """`stalled` gives the seconds so far in which this worker's loop stood still."""
        self._processor = processor
        self._settings = settings
        self._client = client
        self._downloaders = downloaders
        self._hooks = hooks
        self._stalled = stalled
        self._pacer = Pacer(client, settings)
        self.capacity = Capacity(settings.concurrency, client.wake.set)
        self.health = HostHealth(processor, settings, client, self._pacer, self.capacity, self.send)
        self._trust = Trust(client, processor)
        self._robots = Robots(client, settings)
        self._jar = CookieJar(client)
        self._addresser = Addresser(processor, settings, self._trust, self._jar)
        self.logins: Logins | None = None
        self._proxies: Proxies | None = None
        if hasattr(processor, "login") or hasattr(processor, "logged_out"):
            from fetchman2.fetch import login

            self.logins = login.logins_for(processor, settings, client, self._jar, self.fetch)
        has_variables = any(name.lower().endswith("_proxy") for name in os.environ)
        if use_proxy not in (None, False) or settings.proxies or has_variables:
            from fetchman2.fetch import proxies

            self._proxies = proxies.Proxies(settings, client, use_proxy, self.logins is not None)
        if settings.cookies_file:
            from fetchman2.fetch.cookies_txt import import_cookies

            import_cookies(settings.cookies_file, self._jar, client)

    def hold_back_if_crowded(self, permit: HeldPermit) -> None:
        """Pages whose callbacks would only join a long wait for another host stay in the queue."""
        if self.capacity.is_crowded(permit.slot) and permit.slot != NO_SLOT:
            self._pacer.record(permit.slot, permit.record, BRIEF)
            raise Later

    def send(self, request: Request, permit: HeldPermit) -> Response:
        """One hop."""
        if request.save_to is None:
            return self._send(request, permit, None)
        with Sink(request.save_to) as sink:
            return sink.keep(self._send(request, permit, sink))

    def _send(self, request: Request, permit: HeldPermit, sink: Sink | None) -> Response:
        if (host := self.health.host(permit.slot)).inquiry or permit.record.symptom:
            self.health.admit(request, permit, host)
        self._pacer.require_usable(permit)
        logins = self.logins
        login = logins.admit(request, permit) if logins else 0
        rules = self._robots_rules(request, permit)
        outgoing = self._addresser.outgoing(request, sink)
        if logins and not login:
            outgoing.of_login = True
        if is_probing.get():
            outgoing.is_probe = True
        response = self._answer(outgoing, permit, rules.delay, keeps_cookies=not login)
        response.request = request
        if html5 := self._settings.html5 or self._downloaders.renders(request):
            response.html5 = True
        if logins:
            response = logins.review(response, login)
        for after in self._hooks.after_response:
            if (replacement := after(response)) is not None:
                response, replacement.html5 = replacement, replacement.html5 or html5
        return response

    def _answer(
        self, outgoing: Outgoing, permit: HeldPermit, crawl_delay: float, keeps_cookies: bool
    ) -> Response:
        """From a hook, or else from the site."""
        for before in self._hooks.before_request:
            if (made := before(outgoing)) is not None:
                permit.give_back()
                return made  # type: ignore[no-any-return]
        response = self._download(outgoing, permit, crawl_delay, keeps_cookies)
        if not outgoing.is_probe:
            counts = self._client.batch.counts
            counts[ANSWERS, permit.slot] += 1
            if response.status_code in REFUSAL_STATUSES:
                counts[REFUSALS, permit.slot] += 1
        return response

    def fetch(self, request: Request) -> Response:
        """`self.fetch`: the final answer after retries and redirects, whatever its status."""
        if type(request.url) is urls.DeadLink:
            raise Refused("bad_link", f"Cannot fetch {request.url[:200]!r}")
        named = urls.origin_of(request.url) if before_any_page.get() else None
        if named:
            self._trust.name_host(request)

        def send(hop: Request) -> Response:
            if named and urls.origin_of(hop.url) == named:
                hop.trail = hop.trail._replace(start=True)
            return self._send_with_retries(self._downloaders.without_idle_route(hop))

        first = request.with_trail(Trail(referrer=request.trail.referrer))
        return follow_redirects(first, send, self._settings.max_redirects)

    def require_robots_consent(self, request: Request) -> None:
        """The caller holds a turn at a host, so this waits for none: that might never end."""
        origin = urls.origin_of(request.url)

        def fetch() -> Response | None:
            return self._fetch_robots(request, HeldPermit(client, client.acquire(NO_SLOT)))

        client, rules = self._client, None if self._settings.obey_robots else NO_RULES
        while rules is None:
            try:
                rules = self._robots.known(origin) or self._robots.learn(origin, fetch)
            except Later as later:
                gevent.sleep(later.delay)
        if not rules.allows(request.url):
            raise Refused("robots", f"It leads to {request!r}, which robots.txt disallows")

    def _send_with_retries(self, request: Request) -> Response:
        if len(request.url) > urls.MAX_URL_LENGTH:
            raise Refused("url_too_long", f"Over {urls.MAX_URL_LENGTH} characters in the URL")
        while True:
            try:
                return self._send_judged(request)
            except Later as later:
                delay: float | None = later.delay
            except (RequestError, Retry) as failure:
                if (delay := next_attempt(request, failure, self._settings)) is None:
                    if isinstance(failure, HttpError):
                        return failure.response  # type: ignore[no-any-return]
                    raise
            with self.capacity.waiting_for(self._downloaders.slot_for(request)):
                gevent.sleep(delay)

    def _send_judged(self, request: Request) -> Response:
        health = self.health
        with self._permit_for(request) as permit:
            try:
                response = self.send(request, permit)
                if may_pass(error := HttpError(response)) or not response.ok:
                    raise error
            except (RequestError, Retry) as failure:
                permit.give_back()
                health.judge_failure(request, permit, failure, in_callback=True)
                raise
        if hop := next_hop(request, response, self._settings.max_redirects):
            health.judge_redirect(request, permit, hop)
        else:
            health.note_good(request, permit, request)
        return response

    def _permit_for(self, request: Request) -> HeldPermit:
        with self.capacity.waiting_for(slot := self._downloaders.slot_for(request)):
            return HeldPermit(self._client, self._client.acquire(slot))

    def _robots_rules(self, request: Request, permit: HeldPermit) -> RobotsRules:
        """The rules, which allow this request. While they are unknown, the permit goes on them."""
        if not self._settings.obey_robots or permit.slot == NO_SLOT or not request.obey_robots:
            return NO_RULES
        origin = urls.origin_of(request.url)
        if (rules := self._robots.known(origin)) is None:
            if rules := self._robots.learn(origin, lambda: self._fetch_robots(request, permit)):
                self._pacer.open(permit, rules.delay, self._processor.slot_delay(permit.slot))
            raise Later
        if not rules.allows(request.url):
            raise Refused("robots", "robots.txt disallows it")
        return rules

    def _fetch_robots(self, request: Request, permit: HeldPermit) -> Response | None:
        """The way that the request would have been fetched."""
        first = Request(
            f"{urls.origin_of(request.url)}/robots.txt",
            max_size=ROBOTS_MAX_SIZE,
            auth=request.auth,
            session=request.session,
            downloader=request.downloader,
            proxy=request.proxy,
        ).with_trail(Trail(start=request.trail.start))
        answers = 0

        def send(hop: Request) -> Response:
            nonlocal answers
            is_covered = hop is first or permit.slot == NO_SLOT
            with permit if is_covered else self._permit_for(hop) as held:
                response = self._download(self._addresser.outgoing(hop), held, None)
            answers += 1
            return response

        try:
            return follow_redirects(first, send, ROBOTS_REDIRECTS)
        except Refused:
            if not answers:
                raise
            return None  # RFC 9309: what cannot be followed to its end counts as absent.

    def _download(
        self,
        outgoing: Outgoing,
        permit: HeldPermit,
        crawl_delay: float | None,
        keeps_cookies: bool = True,
    ) -> Response:
        """`crawl_delay` is None for robots.txt itself, whose answer does not set the pace."""
        for cached_answer in self._hooks.cached_answer:
            if (cached := cached_answer(outgoing)) is not None:
                permit.give_back()
                return cached  # type: ignore[no-any-return]
        proxy = self._proxies and self._proxies.assign(outgoing, permit)
        downloader, stalled = self._downloaders.for_request(outgoing), self._stalled()
        outcome: Response | RequestError | None = None
        host, began = self.health.host(permit.slot), time.monotonic()
        host.downloads += 1
        try:
            response = _whole_answer(downloader, outgoing)
            if proxy:
                proxy.judge(outgoing, response)
            if began < host.throttles_until and response.status_code == 403:
                response.throttled = True
            outcome = response
        except DownloadError as error:
            spans_stall = isinstance(error, DownloadTimeout) and self._stalled() > stalled
            if spans_stall and (outgoing.safe_to_repeat or not error.sent):
                raise Retry("it timed out while this worker was stalled", free=True) from None
            if proxy:
                proxy.judge(outgoing, error)
            outcome = None if isinstance(error, ProxyError) else error
            raise
        finally:
            permit.spend()
            host.downloads -= 1
            host.active_at, host.delay = time.monotonic(), permit.record.delay
            if crawl_delay is not None:
                permit.sent_at = began
                if outgoing.is_probe:  # A longer pause would only put off the verdict.
                    outcome = None
                elif shows_strain(outcome):
                    status = getattr(outcome, "status_code", 0)
                    is_own = self.health.is_pages_strain(host, outgoing.url, status)
                    outcome = Response(outgoing) if is_own else outcome  # As good as any answer.
                floor = max(crawl_delay, self._processor.slot_delay(permit.slot))
                self._pacer.finish(permit, outcome, max(floor, getattr(downloader, "delay", 0.0)))
        if outgoing.sink and outgoing.sink.size:
            response.content = outgoing.sink.head
        if keeps_cookies and "set-cookie" in response.headers:
            self._jar.receive(response.url, response.headers.getall("set-cookie"), outgoing.session)
        for observe in self._hooks.after_download:
            observe(outgoing, response)
        return response


def _whole_answer(downloader: Downloader, request: Outgoing) -> Response:
    """A body that broke off will do for a redirect, or for a user who said so."""
    try:
        return downloader.download(request)
    except DownloadError as error:
        partial: Response | None = error.response
        if partial is None or not (request.allow_partial or is_redirect(partial)):
            raise
        return partial
