"""Renders pages in Chromium. Another downloader fetches the page and all that it asks for.

So a rendered page has the crawl's own proxy, TLS checks, limits and private-address guard.
"""

import importlib
import re
import shutil
import time
from itertools import chain
from typing import Any

import gevent
from gevent.lock import BoundedSemaphore
from gevent.pool import Group

from fetchman2.downloader.channel import Channel
from fetchman2.downloader.contract import Downloader, downloader_named
from fetchman2.errors import DownloadError, FetchmanError, Halt, Later, Refused, Retry
from fetchman2.extension import Crawl
from fetchman2.sharing import OnePerCrawl
from fetchman2.web import urls
from fetchman2.web.cookies import cookies_except, merged_cookies
from fetchman2.web.domains import site_of
from fetchman2.web.headers import Headers, is_token, wire_form
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.redirects import is_redirect, refreshes_to
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.set_cookie import EXPIRED, Cookie

importlib.import_module("playwright")  # Only the helper process uses it, but its lack shows here.

PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
PAGES_PER_BROWSER = 500  # Then a fresh one takes over, whatever the old one has leaked.
STARTING_TIME = 90.0
PARALLEL_PARTS, MAX_PARTS = 6, 2000  # Of one page: its scripts, styles and calls.
_HTML = ("text/html", "application/xhtml+xml")
_HTML_START = re.compile(rb"(?i)\s*+<(?:!doctype\s+html|html|head|body|script)\b")
_OF_THE_TRANSFER = (
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "content-disposition",
)
_OF_THE_PAGE_ALONE = ("accept", "content-type", "cookie", "origin", "range", "referer")


class BrowserDownloader(OnePerCrawl):
    """Renders each HTML page in Chromium. Other answers pass as they came."""

    renders = True  # So selectors use its tree, and URLs keep their routes.

    def __init__(
        self, via: Downloader | str = "curl", *, pages: int = 8, sandbox: bool = True
    ) -> None:
        self._via = downloader_named(via) if isinstance(via, str) else via
        self._free_pages = BoundedSemaphore(pages)
        self._sandbox = sandbox
        self._channel: Channel | None = None
        self._retired: list[Channel] = []
        self._rendered = 0

    def open(self, crawl: Crawl) -> None:
        self._crawl = crawl
        path = crawl.settings.browser_path
        # With none on PATH, Playwright looks for the one that `playwright install` fetches.
        self._path = next(filter(None, map(shutil.which, [path] if path else PROGRAMS)), "")
        if path and not self._path:
            raise Halt(f"browser_path: there is no program {path!r}.")
        if hasattr(self._via, "open"):
            self._via.open(crawl)

    def download(self, request: Outgoing) -> Response:
        if request.sink or request.is_for_robots_txt:
            return self._via.download(request)
        if not self._free_pages.acquire(timeout=1):
            raise Later(0.5)  # Requests that need no browser can use its place meanwhile.
        try:
            began = time.monotonic()
            answer = self._via.download(Outgoing.of(request, url=request.url.partition("#")[0]))
            if not (_is_html(answer) and self._is_wanted(request, answer)):
                return answer
            left = request.timeout and max(request.timeout - (time.monotonic() - began), 0.001)
            return _Page(self._crawl, self._via, request, answer).render(self._browser(), left)
        finally:
            self._free_pages.release()
            for channel in [old for old in self._retired if old.is_idle]:
                if channel in self._retired:
                    self._retired.remove(channel)
                    channel.close()

    def _is_wanted(self, request: Outgoing, answer: Response) -> bool:
        """Whether the user's code will get this answer as a page."""
        status = answer.status_code
        if is_redirect(answer) or refreshes_to(request, answer):
            return False
        if status < 300 or status in self._crawl.processor.handle_statuses:
            return True
        if status < 400:
            return not request.allow_redirects
        # `self.fetch` returns any status, but first tries again after these.
        return not _is_queued(self._crawl) and status < 500 and status not in (408, 425, 429)

    def _browser(self) -> Channel:
        self._rendered += 1
        if self._channel and (self._rendered > PAGES_PER_BROWSER or not self._channel.is_open):
            self._retired.append(self._channel)
            self._channel = None
        if self._channel is None:
            self._channel, self._rendered = Channel(self._path, str(self._sandbox)), 1
        return self._channel

    def close(self) -> None:
        channels, self._channel, self._retired = [self._channel, *self._retired], None, []
        for channel in filter(None, channels):
            channel.close()
        self._via.close()


def _is_html(answer: Response) -> bool:
    if not answer.media_type:
        return bool(_HTML_START.match(answer.content))
    return answer.media_type in _HTML and bool(answer.content)


def _is_queued(crawl: Crawl) -> bool:
    """Whether this download is of a request from the queue, and not one of `self.fetch`."""
    return crawl.attempt is not None and crawl.attempt.response is None


class _Page:
    def __init__(self, crawl: Crawl, via: Downloader, request: Outgoing, answer: Response) -> None:
        self._crawl = crawl
        self._via = via
        self._request = request
        self._answer = answer  # That of the document which the browser shows.
        self._keeps_scope = _is_queued(crawl)
        self._turns = BoundedSemaphore(PARALLEL_PARTS)
        self._parts = 0
        # Those of a Cookie header that the user wrote are in no jar.
        stored = request.jar.header_for(request.url, request.session)
        self._written_cookies = cookies_except(request.headers.get("Cookie", ""), stored)

    def render(self, channel: Channel, seconds: float | None) -> Response:
        with channel.job() as (number, inbox):
            channel.send(number, "render", self._job())
            # The time that the browser takes to start is not held against the page.
            first = gevent.with_timeout(STARTING_TIME, inbox.get, timeout_value=None)
            if first is None:
                channel.is_open = False
                raise DownloadError("The browser does not answer")
            step, fetching = "loading the page", Group()
            try:
                with gevent.Timeout(seconds, False):
                    for kind, *values in chain([first], inbox):
                        if kind == "fetch":
                            fetching.spawn(self._serve, channel, number, inbox, *values)
                        elif kind == "lost":
                            raise values[0]
                        elif kind == "step":
                            step = values[0]
                        elif kind == "done":
                            return self._response(*values)
                        elif kind == "unusable":
                            advice = "Cannot start Chromium. Install it, or set browser_path."
                            raise Halt(f"{advice} {values[0]}")
                        else:
                            raise DownloadError(f"{values[0]} (at: {step})")
            finally:
                fetching.kill()
        # Not a DownloadTimeout, which would count against the host.
        raise DownloadError(f"Not rendered within {self._request.timeout:g} s (at: {step})")

    def _job(self) -> dict[str, Any]:
        request = self._request
        options = request.render if isinstance(request.render, dict) else {}
        stored = request.jar.cookies_for(request.url, request.session, any_path=True)
        document = self._answer  # It is decoded as it would be without a browser.
        content_type = f"{document.media_type or 'text/html'}; charset={document.encoding}"
        return {
            "url": request.url,
            "user_agent": request.headers.get("User-Agent"),
            "cookies": list(map(_for_browser, stored)),
            "referer": request.headers.get("Referer") or None,
            # Chromium has pages of its own for some statuses.
            "document": [200, *_for_page(document, content_type)[1:]],
            "wait_for": options.get("wait_for"),
            "actions": options.get("actions", []),
            "images": options.get("images", False),
            "frames": bool(options.get("frames")),
        }

    def _serve(self, channel: Channel, number: int, inbox: Any, key: str, *described: Any) -> None:
        *wanted, is_page = described
        try:
            part = self._part(*wanted)
            if is_page:
                self._require_allowed(part)
            with self._turns:
                answer = self._fetch(part)
        except FetchmanError as error:
            reason = error.reason if isinstance(error, Refused) else "download"
            self._crawl.stats.inc_value(f"browser/failed_parts/{reason}")
            if is_page:
                inbox.put(["lost", error])
            return channel.send(number, "answer", key, None)
        if is_page and not is_redirect(answer):
            self._answer = answer
        channel.send(number, "answer", key, _for_page(answer))

    def _require_allowed(self, part: Outgoing) -> None:
        """A page that an action leads to keeps to the rules for a redirect."""
        page = self._request
        if urls.is_same_page(part.url, page.url):
            return
        if self._keeps_scope and not self._crawl.processor.allows(page.replace(url=part.url)):
            raise Refused("out_of_scope", f"It leads to {part!r}, outside allowed_domains")
        if page.obey_robots:
            self._crawl.require_robots_consent(Outgoing.of(part, downloader=page.downloader))

    def _fetch(self, part: Outgoing) -> Response:
        try:
            return self._via.download(part)
        except (Retry, DownloadError):  # Or the page would come out with a part missing.
            if not part.safe_to_repeat:
                raise
            return self._via.download(part)

    def _part(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Outgoing:
        page = self._request
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise Refused("max_parts", f"The page made more than {MAX_PARTS} requests")
        asked = Request(
            url, body or None, None, headers, method, timeout=page.timeout, max_size=page.max_size
        )
        part = Outgoing.of(asked, ca_file=page.ca_file, jar=page.jar, reach=page.reach)
        part.headers.pop("Accept-Encoding", None)
        part.proxy, part.session = page.proxy, page.session
        if urls.origin_of(part.url) == urls.origin_of(page.url):
            part.may_be_private, part.trail = page.may_be_private, page.trail
            for name, value in page.headers.items():
                if name.lower() not in _OF_THE_PAGE_ALONE:
                    part.headers.setdefault(name, value)
            known = self._written_cookies
        else:
            part.may_be_private = page.reach.may_be_private(part)
            is_near = site_of(part.url) == site_of(page.url)
            known = page.jar.header_for(part.url, page.session) if is_near else ""
        if known:
            part.headers["Cookie"] = merged_cookies(known, part.headers.get("Cookie", ""))
        return part

    def _response(
        self, url: str, html: str | None, before: list[Any], after: list[Any]
    ) -> Response:
        request, jar = self._request, self._request.jar
        old, new = ({(c["name"], c["domain"], c["path"]): c for c in cs} for cs in (before, after))
        for key, cookie in old.items():
            if key not in new:
                jar.set(_from_browser(cookie)._replace(expires=EXPIRED), request.session)
        for key, cookie in new.items():
            if old.get(key) != cookie:
                jar.accept(_from_browser(cookie), url, request.session)
        if html is None:
            return Response(request, 302, {"Location": url})
        if len(content := html.encode()) > (request.max_size or len(content)):
            raise Refused(
                "max_size", f"The page is larger than max_size ({request.max_size} bytes)"
            )
        headers = _without(self._answer.headers, "set-cookie", *_OF_THE_TRANSFER)
        headers["Content-Type"] = "text/html; charset=utf-8"
        shown = url if url.startswith(urls.WEB_SCHEMES) else None
        return Response(request, self._answer.status_code, headers, content, url=shown)


def _without(headers: Headers, *names: str) -> Headers:
    kept = headers.copy()
    for name in names:
        kept.pop(name, None)
    return kept


def _for_page(answer: Response, content_type: str | None = None) -> list[Any]:
    headers = _without(answer.headers, *_OF_THE_TRANSFER)
    if content_type:
        headers["Content-Type"] = content_type
    lines = [wire_form(f"{name}: {value}") for name, value in headers.pairs() if is_token(name)]
    return [answer.status_code, b"\0".join(lines), answer.content]


def _for_browser(cookie: Cookie) -> dict[str, Any]:
    return {
        "name": cookie.name,
        "value": wire_form(cookie.value).decode(errors="replace"),
        "domain": cookie.domain if cookie.host_only else f".{cookie.domain}",
        "path": cookie.path,
        "secure": cookie.secure,
        "httpOnly": cookie.http_only,
    }


def _from_browser(cookie: dict[str, Any]) -> Cookie:
    domain = cookie["domain"]
    return Cookie(
        cookie["name"], cookie["value"].encode().decode("latin-1"), domain.removeprefix("."),
        cookie["path"], not domain.startswith("."), cookie["secure"], max(cookie["expires"], 0.0),
        http_only=cookie["httpOnly"],
    )  # fmt: skip
