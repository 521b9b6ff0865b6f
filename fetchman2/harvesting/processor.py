"""SitemapProcessor: finds a site's pages by its sitemaps or links, and makes a row of each."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from fetchman2.errors import RequestError, Skip, UsageError
from fetchman2.harvesting import ledger
from fetchman2.harvesting.departures import Notices, notice_for
from fetchman2.harvesting.discovery import (
    ALWAYS,
    Checks,
    first_request,
    inherited,
    is_section,
    resolved,
    sitemap_request,
    widened,
)
from fetchman2.harvesting.documents import kind_of
from fetchman2.harvesting.filters import Filter, Moment, Patterns, read_moment
from fetchman2.harvesting.following import Follower, LinkGuard
from fetchman2.harvesting.inputs import SkippedLines, gather
from fetchman2.harvesting.intake import Intake
from fetchman2.harvesting.learner import Learner
from fetchman2.harvesting.ledger import (
    FOLLOWING,
    LINK_PRIORITY,
    PAGE_PRIORITY,
    Ledger,
    Tally,
    is_linked,
)
from fetchman2.harvesting.links import folder_of, is_under, path_of, without_tracking
from fetchman2.harvesting.reading import Reader
from fetchman2.harvesting.rows import Rows, extras_of
from fetchman2.harvesting.sieve import Sieve
from fetchman2.harvesting.sitemaps import Entry, read_sitemap
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.callbacks import Callbacks
from fetchman2.processor.rules import Regex, compiled
from fetchman2.web import urls
from fetchman2.web.domains import site_of
from fetchman2.web.request import Callback, Request
from fetchman2.web.response import Response
from fetchman2.web.robots import RobotsRules

USUAL_NAMES = (
    "sitemap.xml",
    "sitemap_index.xml",
    "sitemap.xml.gz",
    "wp-sitemap.xml",
    "sitemap.txt",
)
_ANNOUNCED = (
    "link[rel=sitemap]::attr(href)",
    "link[rel=alternate][type='application/rss+xml']::attr(href)",
    "link[rel=alternate][type='application/atom+xml']::attr(href)",
)


class SitemapProcessor(BaseProcessor):
    """The processor behind `harvest`, which makes a row of each page in a site's sitemaps.

    Set `sitemaps`. Override `wants` to choose pages, and `process` or `row` to read them.
    """

    # In every request's meta, "input" is the address that it came from, "sites" are those in scope
    # beside that address's own, and "under" is the folder that pages must be in. A sitemap's
    # "start" is the page to follow links from, and "follow" says to follow those of its pages.

    sitemaps: Any = ()  # Addresses, or files that list them.
    sitemap_callbacks: Mapping[Regex, Callback] = {}  # By URL. The first match counts.
    include: Patterns = ()
    exclude: Patterns = ()
    since: Moment = None
    until: Moment = None
    site_limit: int | None = None
    markdown: bool = False
    templates: Any = None  # The path of a file of site templates.
    content: str | None = None  # A CSS selector or an XPath.
    learn: bool = False
    render: bool = False
    follow_links: bool = False
    keep: Patterns = ()
    not_a_trap: Patterns = ()

    def __init__(self, sitemaps: Any = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        if sitemaps is None and not self.sitemaps and hasattr(self, "sitemap_urls"):
            raise UsageError("sitemap_urls is Scrapy's, and has no effect here. Name it sitemaps.")
        self.inputs = gather(self.sitemaps if sitemaps is None else sitemaps)
        self.start_requests = [first_request(address) for address in self.inputs.addresses]
        sources = list(dict.fromkeys(request.meta["input"] for request in self.start_requests))
        self._sites = set(map(site_of, sources))
        self._filter = Filter(self.include, self.exclude, self.since, self.until)
        # These come as text from `-a`.
        for flag in ("markdown", "learn", "render", "follow_links"):
            setattr(self, flag, str(getattr(self, flag)).lower() in ("true", "yes", "on", "1"))
        keep = re.findall(r"[^\s,]+", self.keep) if isinstance(self.keep, str) else list(self.keep)
        if self.site_limit is not None:
            if not str(self.site_limit).isdecimal() or not int(self.site_limit):
                raise UsageError(f"site_limit must be 1 or more, not {self.site_limit!r}.")
            self.site_limit = int(self.site_limit)
        self._intake = Intake(self.site_limit)
        self._checks = Checks(self._intake)
        self._learner = Learner() if self.learn else None
        self._reader = Reader(self.content, self.templates, self._learner)
        name_of = Callbacks(self).name_of
        pairs = dict(self.sitemap_callbacks).items()
        self._callbacks = [
            (compiled(regex, "sitemap_callbacks"), name_of(own)) for regex, own in pairs
        ]
        self._has_own_process = bool(pairs) or type(self).process is not SitemapProcessor.process
        self._rows = Rows(self._reader, markdown=self.markdown, eager=not self._has_own_process)
        # A subclass with items of its own says in its own way that a page is gone.
        if not (self._has_own_process or hasattr(self, "page_gone")):
            self.page_gone, self.gone_notice = self._gone, notice_for
            self.hooks = [Notices(), *self.hooks]
        self._sieve = Sieve(self._reader, keep, self._wanted)
        self._follower = Follower(self._filter.excludes, self._is_added, render=self.render)
        # Each one's last requests may give those after it more to do.
        ours = [self._follower, self._learner, LinkGuard(self.not_a_trap), self._checks]
        self.hooks = [*self.hooks, *filter(None, ours), self._rows, self._sieve, Ledger(sources)]
        if self.inputs.bad_lines:
            self.hooks.append(SkippedLines(self.inputs.bad_lines))
        if logins := {request.auth for request in self.start_requests} - {None}:
            # `auth` goes to every start origin, so it must not meet a second one.
            if len(logins) > 1 or len(set(map(urls.origin_of, sources))) > 1:
                raise UsageError("Harvest an address that has a password apart from other sites.")
            self.auth = logins.pop()

    def wants(self, entry: Entry) -> bool:
        """Whether to store a page. If not, it is fetched only where its links are followed."""
        return self._filter.passes(entry)

    def _callback_for(self, url: str) -> str | None:
        """None if there are `sitemap_callbacks`, and none is for this page."""
        matches = (name for regex, name in self._callbacks if regex.search(url))
        return next(matches, None) if self._callbacks else "process"

    def process(self, response: Response) -> Any:
        """The callback for each page."""
        yield from self._sieve.screen(response)
        is_html = kind_of(response) == "html"
        if self._learner and is_html:
            self._learner.prepare(response)
        if (row := self.row(response) if is_html else self.document_row(response)) is not None:
            yield from self._sieve.admit(response, extras_of(row))
            self._rows.count_miss(response)
            yield row

    def row(self, response: Response) -> dict[str, Any]:
        """The row of an HTML page."""
        return self._rows.of(response)

    def document_row(self, response: Response) -> dict[str, Any]:
        """The row of a PDF or a plain text."""
        return self._rows.of(response)

    def _gone(self, request: Request, _error: RequestError) -> dict[str, Any] | None:
        return self._rows.gone(request.url) if "input" in request.meta else None

    def report_gone(self, response: Response) -> dict[str, Any]:
        return self._rows.gone(response.url)

    def allows(self, request: Request) -> bool:
        meta, site = request.meta, site_of(request.url)
        if "input" not in meta:  # A subclass's own request.
            is_known = site in self._sites
        else:
            is_known = site == site_of(meta["input"]) or site in meta.get("sites", ())
        named = meta.get("named", False)  # By the user or by robots.txt: it may be anywhere.
        return is_known or named or self._is_added(request)

    def _is_added(self, request: Request) -> bool:
        return bool(self.allowed_domains and super().allows(request))

    def read_linked(self, response: Response) -> Iterator[Any]:
        if kind_of(response) == "html":
            yield from self._follower.links(response)
        if is_linked(response.request):
            date = self._reader.content_of(response).date if self.since or self.until else None
            is_inside = is_under(response.url, response.meta.get("under", "/"))
            if not (is_inside and self.wants(Entry(response.url, published=date))):
                raise Skip("filtered")
        if (callback := self._callback_for(response.request.first_url)) is None:
            raise Skip("filtered")
        results = getattr(self, callback)(response)
        yield from results if isinstance(results, list | tuple | set | Iterator) else [results]

    def _wanted(self, url: str, page: Response) -> Request | None:
        """The request for a URL that a page gives as its real one, if that may be harvested."""
        meta, follow = {"input": page.url} | page.meta, page.request.callback == FOLLOWING
        scope = widened({"input": meta["input"]}, page.url)
        if not (self.allows(Request(url, meta=scope)) and self.wants(Entry(url))):
            return None
        if not is_under(url, meta.get("under", "/")):
            return None
        return self._follower.page(url, meta, LINK_PRIORITY, follow=follow)

    def read_robots(self, response: Response) -> Iterator[Request]:
        meta = inherited(response)
        named = [urls.join(response.url, url) for url in RobotsRules(response.content, "").sitemaps]
        for url in named:
            yield sitemap_request(url, meta | {"named": True})
        root = urls.origin_of(response.url) + "/"
        has_sitemap = named or self._try_each((root + name for name in USUAL_NAMES), meta)
        if not has_sitemap:  # A feed lists only the latest pages.
            self._try_each(self._announced(root, meta), meta | {"follow": True})
        yield from self._from_start(meta, has_sitemap=bool(has_sitemap))

    def read_sitemap(self, response: Response) -> Iterator[Request]:
        meta = inherited(response)
        if not is_section(response):
            return self._take(response, meta)
        meta |= {"under": folder_of(path_of(response.url)), "start": response.url}
        origin = urls.origin_of(response.url)
        if self._try_each([origin + meta["under"] + USUAL_NAMES[0]], meta):
            yield from self._from_start(meta, has_sitemap=True)
        else:
            yield sitemap_request(f"{origin}/robots.txt", meta | {"named": True})

    def _from_start(self, meta: dict[str, Any], *, has_sitemap: bool) -> Iterator[Request]:
        start = meta.get("start") or urls.origin_of(meta["input"]) + "/"
        if self.follow_links or not has_sitemap:
            yield self._follower.start(start, meta)
        else:
            self._follower.keep_in_reserve(start, meta)

    def _announced(self, root: str, meta: dict[str, Any]) -> Iterator[str]:
        """The sitemaps and feeds that the home page points to."""
        with suppress(RequestError):
            home = self.fetch(Request(root + meta.get("under", "/")[1:], meta=ALWAYS))
            hrefs = (href for query in _ANNOUNCED for href in home.css(query).getall())
            yield from map(home.nice_join, islice(hrefs, 5))

    def _try_each(self, guesses: Iterable[str], meta: dict[str, Any]) -> bool:
        """Read the first of these URLs that holds a sitemap. The others are no failures."""
        for url in guesses:
            if type(url) is urls.DeadLink or not self.allows(Request(url, meta=meta)):
                continue
            try:
                response = self.fetch(Request(url, meta=ALWAYS))
                response.raise_for_status()
                self._checks.require_sitemap(response)
            except RequestError:
                continue
            # The site's own redirect counts as a word from its robots.txt.
            self._take(response, widened(meta, response.url))
            return True
        return False

    def _take(self, sitemap: Response, meta: dict[str, Any]) -> None:
        self._intake.take(meta["input"], sitemap.url, partial(self._requests, sitemap, meta))

    def _requests(
        self, sitemap: Response, meta: dict[str, Any], tally: Tally, room: int | None
    ) -> Iterator[Request]:
        taken: set[str] = set()  # Only under a limit, where a repeat would take another's place.
        follow = self.follow_links or "follow" in meta
        for listed in read_sitemap(sitemap.content, sitemap.url):
            tally.found += not listed.is_sitemap
            url = resolved(sitemap.url, listed.url)
            if url and not listed.is_sitemap and url != (url := without_tracking(url)):
                tally.leave(ledger.TRACKING)
            if url is None:
                tally.leave("not URLs")
            elif not self.allows(Request(url, meta=meta)):
                tally.leave(ledger.OFF_SITE_SITEMAPS if listed.is_sitemap else ledger.OFF_SITE)
                tally.foreign_url = tally.foreign_url or url[:300]
            elif listed.is_sitemap and sitemap.request.trail.depth >= ledger.MAX_DEPTH:
                tally.leave(ledger.TOO_DEEP)
            elif listed.is_sitemap:
                yield sitemap_request(url, meta, required=True)
            elif not is_under(url, meta.get("under", "/")):
                tally.leave(ledger.OUTSIDE + meta["under"])
            elif not (self.wants(listed._replace(url=url)) and self._callback_for(url)):
                tally.leave(ledger.FILTERED)
            elif room is not None and tally.taken >= room:
                tally.leave(ledger.OVER_LIMIT)
            elif url not in taken:
                if room is not None:
                    taken.add(url)
                tally.taken += 1
                request = self._follower.page(url, meta, PAGE_PRIORITY, follow=follow)
                if self._callbacks and not follow:
                    request.callback = self._callback_for(url)
                if listed.lastmod and len(listed.lastmod) < 50 and read_moment(listed.lastmod):
                    request.meta["lastmod"] = listed.lastmod
                if listed.is_translated:
                    request.meta["translated"] = True
                yield request
