"""Sends one request under a permit: robots.txt, headers, cookies, hooks, download, pace."""

import os
from base64 import b64encode
from typing import TYPE_CHECKING

import gevent

from fetchman2.catalog import load
from fetchman2.downloader.contract import Downloader, ProxyError
from fetchman2.errors import DownloadError, DownloadTimeout, HttpError, Refused, RequestError, Retry
from fetchman2.fetch.pacing import Pacer
from fetchman2.fetch.retries import may_pass, next_attempt
from fetchman2.fetch.robots import Later, Robots
from fetchman2.fetch.trust import Trust
from fetchman2.scheduler.client import Link
from fetchman2.scheduler.contract import NO_SLOT, Permit
from fetchman2.web import urls
from fetchman2.web.cookies import CookieJar, merged_cookies
from fetchman2.web.headers import Headers
from fetchman2.web.redirects import is_redirect, next_hop
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.robots import RobotsRules
from fetchman2.web.sink import Sink

if TYPE_CHECKING:
    from fetchman2.fetch.login import Logins
    from fetchman2.fetch.proxies import Proxies
    from fetchman2.spider.crawl import Crawl

ANSWERS, REFUSALS = "answers", "refusals"  # State spaces: counts by slot.
REFUSAL_STATUSES = (403, 429, 451)
DEFAULT_ACCEPT = "text/html,*/*;q=0.8"
NO_RULES = RobotsRules(b"", "")
ROBOTS_REDIRECTS = 5
_ROUTE = ("start", "session", "downloader", "proxy", "auth")  # What robots.txt takes over.
ROBOTS_MAX_SIZE = 16 * 1024 * 1024
FILE_MAX_SIZE, FILE_TIMEOUT = 64 * 1024**3, 6 * 3600.0  # In place of the settings, for `save_to`.


class Fetcher:
    def __init__(self, crawl: "Crawl", link: Link) -> None:
        self._crawl = crawl
        self._settings = crawl.settings
        self._link = link
        self._pacer = Pacer(link, crawl.settings)
        self.trust = Trust(link, crawl.processor)
        self.robots = Robots(link, crawl.settings)
        self.jar = CookieJar(link)
        self._default_headers = Headers(
            {"User-Agent": crawl.settings.user_agent, "Accept": DEFAULT_ACCEPT}
        )
        self.logins: Logins | None = None
        self._proxies: Proxies | None = None
        if hasattr(crawl.processor, "login") or hasattr(crawl.processor, "logged_out"):
            self.logins = load("fetchman2.fetch.login:logins_for")(crawl, link, self)
        has_variables = any(name.lower().endswith("_proxy") for name in os.environ)
        if crawl.use_proxy not in (None, False) or crawl.settings.proxies or has_variables:
            self._proxies = load("fetchman2.fetch.proxies:Proxies")(crawl, link, self.logins)
        if path := crawl.settings.cookies_file:
            load("fetchman2.fetch.cookies_txt:import_cookies")(path, self.jar, link)

    def send(self, request: Request, permit: Permit) -> Response:
        """One hop. The permit is given back, whatever happens."""
        if request.save_to is None:
            return self._send(request, permit, None)
        with Sink(request.save_to) as sink:
            return sink.keep(self._send(request, permit, sink))

    def _send(self, request: Request, permit: Permit, sink: Sink | None) -> Response:
        permit = self._pacer.usable(permit)
        hooks, logins, response = self._crawl.hooks, self.logins, None
        login = logins.admit(request, permit) if logins else 0
        try:
            if (rules := self._robots_rules(request, permit)) is not None:
                if not rules.allows(request.url):
                    raise Refused("robots", "robots.txt disallows it")
                outgoing = self._outgoing(request, sink)
                if logins and not login:
                    outgoing.of_login = True
                for before in hooks.before_request:
                    if (response := before(outgoing)) is not None:
                        break
        except BaseException:
            self._link.release(permit, used=False)
            raise
        if rules is None:
            self._learn_robots(request, permit)
            raise Later
        if response is None:
            response = self._download(outgoing, permit, rules.delay, keeps_cookies=not login)
            counts = self._link.batch.counts
            counts[ANSWERS, permit.slot] += 1
            if response.status_code in REFUSAL_STATUSES:
                counts[REFUSALS, permit.slot] += 1
        else:
            self._link.release(permit, used=False)
        response.request = request
        if logins:
            response = logins.review(response, login)
        for after in hooks.after_response:
            if (replacement := after(response)) is not None:
                response = replacement
        return response

    def fetch(self, request: Request) -> Response:
        """`self.fetch`: the final answer after retries and redirects, whatever its status."""
        if type(request.url) is urls.DeadLink:
            raise Refused("bad_link", f"Cannot fetch {request.url[:200]!r}")
        request = request.replace()
        if request.start:
            self.trust.name_host(request)
        while True:
            if len(request.url) > urls.MAX_URL_LENGTH:
                raise Refused("url_too_long", f"Over {urls.MAX_URL_LENGTH} characters in the URL")
            try:
                response = self.send(request, self._link.acquire(self._crawl.slot_for(request)))
                if may_pass(error := HttpError(response)):
                    raise error
                if (hop := next_hop(request, response, self._settings.max_redirects)) is None:
                    return response
                if request.start and urls.origin_of(hop.url) == urls.origin_of(request.url):
                    hop.start = True
                request = hop
            except Later as later:
                gevent.sleep(later.delay)
            except (RequestError, Retry) as failure:
                if (delay := next_attempt(request, failure, self._settings)) is not None:
                    gevent.sleep(delay)
                elif isinstance(failure, HttpError):
                    return failure.response
                else:
                    raise

    def _robots_rules(self, request: Request, permit: Permit) -> RobotsRules | None:
        if not self._settings.obey_robots or permit.slot == NO_SLOT or not request.obey_robots:
            return NO_RULES
        return self.robots.known(urls.origin_of(request.url))

    def _learn_robots(self, request: Request, permit: Permit) -> None:
        """Spend the permit on robots.txt, fetched the way that the request would have been."""
        origin = urls.origin_of(request.url)

        def fetch() -> Response | None:
            hop = Request(f"{origin}/robots.txt", max_size=ROBOTS_MAX_SIZE).replace(
                **{name: getattr(request, name) for name in _ROUTE}
            )
            try:
                outgoing = self._outgoing(hop)
            except BaseException:
                self._link.release(permit, used=False)
                raise
            response = self._download(outgoing, permit, opens_slot=False)
            try:
                while following := next_hop(hop, response, ROBOTS_REDIRECTS):
                    outgoing = self._outgoing(hop := following)
                    turn = self._link.acquire(self._crawl.slot_for(hop))
                    response = self._download(outgoing, turn, opens_slot=False)
            except Refused:  # RFC 9309: what cannot be followed to its end counts as absent.
                return None
            return response

        if (rules := self.robots.learn(origin, fetch)) is not None:
            self._pacer.open(
                permit, max(rules.delay, self._crawl.processor.slot_delay(permit.slot))
            )

    def _outgoing(self, request: Request, sink: Sink | None = None) -> Request:
        """A copy with all that is decided at the time of sending."""
        settings, processor = self._settings, self._crawl.processor
        headers, auth = self._default_headers.copy(), request.auth
        if processor.headers or processor.auth:
            shared = Headers(processor.headers)
            if self.trust.may_have_credentials(request):
                headers.overlay(shared)
                auth = auth or processor.auth
            else:
                headers.overlay(shared.without_credentials())
        own = request.__dict__
        if auth:
            headers["Authorization"] = "Basic " + b64encode(":".join(auth).encode()).decode()
        if "headers" in own:
            headers.overlay(request.headers)
        if "cookies" in own:
            self.jar.give(request.url, request.cookies, request.session)
        if cookies := self.jar.header_for(request.url, request.session):
            headers["Cookie"] = merged_cookies(headers.get("Cookie", ""), cookies)
        return request.replace(
            headers=headers,
            timeout=request.timeout or (FILE_TIMEOUT if sink else settings.timeout),
            max_size=request.max_size or (FILE_MAX_SIZE if sink else settings.max_size),
            sink=sink,
            ca_file=settings.ca_file,
            may_be_private=self.trust.may_be_private(request),
        )

    def _download(
        self,
        outgoing: Request,
        permit: Permit,
        crawl_delay: float = 0.0,
        *,
        opens_slot: bool = True,
        keeps_cookies: bool = True,
    ) -> Response:
        crawl, proxies = self._crawl, self._proxies
        proxy = proxies and proxies.assign(outgoing, permit)
        downloader, stalled = crawl.downloader_for(outgoing), crawl.watchdog.stalled()
        outcome: Response | RequestError | None = None
        try:
            response = _whole_answer(downloader, outgoing)
            if proxy:
                proxy.judge(outgoing, response)
            outcome = response
        except DownloadError as error:
            spans_stall = isinstance(error, DownloadTimeout) and crawl.watchdog.stalled() > stalled
            if spans_stall and (outgoing.safe_to_repeat or not error.sent):
                raise Retry("it timed out while this worker was stalled", free=True) from None
            if proxy:
                proxy.judge(outgoing, error)
            outcome = None if isinstance(error, ProxyError) else error
            raise
        finally:
            if opens_slot:
                floor = max(crawl_delay, crawl.processor.slot_delay(permit.slot))
                self._pacer.finish(permit, outcome, max(floor, getattr(downloader, "delay", 0.0)))
            else:
                self._link.release(permit)
        if outgoing.sink and outgoing.sink.size:
            response.content = outgoing.sink.head
        if keeps_cookies and "set-cookie" in response.headers:
            self.jar.receive(response.url, response.headers.getall("set-cookie"), outgoing.session)
        for observe in crawl.hooks.after_download:
            observe(outgoing, response)
        return response


def _whole_answer(downloader: Downloader, request: Request) -> Response:
    """A body that broke off will do for a redirect, or for a user who said so."""
    try:
        return downloader.download(request)
    except DownloadError as error:
        partial = error.response
        if partial is None or not (request.allow_partial or is_redirect(partial)):
            raise
        return partial
