"""SitemapProcessor: finds a site's sitemaps, reads them, and makes a row of each page."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from fetchman2.content import Templates, extract
from fetchman2.errors import Later, Refused, RequestError, Retry, Skip, UsageError
from fetchman2.extension import Crawl
from fetchman2.harvesting import ledger
from fetchman2.harvesting.filters import Filter, Moment, Patterns, read_moment
from fetchman2.harvesting.inputs import SkippedLines, gather
from fetchman2.harvesting.intake import Intake
from fetchman2.harvesting.ledger import Ledger, Tally, is_sitemap
from fetchman2.harvesting.sitemaps import Entry, read_sitemap, require_sitemap
from fetchman2.processor.base import BaseProcessor
from fetchman2.web import urls
from fetchman2.web.domains import site_of
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.robots import RobotsRules

PAGE_PRIORITY = 1  # Above sitemaps, so that the queue stays short.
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
_ALWAYS = {"incremental": False}  # Meta for what is fetched and read even if it has not changed.
_SITEMAP_ENDING = re.compile(r"\.(?:xml|gz|txt|rss|atom)$", re.I)
_RELATIVE = re.compile(r"\.{0,2}/|[^\s:<>]+\.\w+$|[\w./-]+/$")


class SitemapProcessor(BaseProcessor):
    """Set `sitemaps`. Override `wants` to choose pages, and `process` or `row` to read them.

    In every request's meta, "input" is the address that it came from, "sites" are those in scope
    beside that address's own, and "under" is the folder that pages must be in.
    """

    sitemaps: Any = ()  # Addresses, or files that list them.
    include: Patterns = ()
    exclude: Patterns = ()
    since: Moment = None
    until: Moment = None
    site_limit: int | None = None
    markdown: bool = False
    templates: Any = None  # The path of a file of site templates.

    def __init__(self, sitemaps: Any = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.inputs = gather(self.sitemaps if sitemaps is None else sitemaps)
        self.start_requests = [_first_request(address) for address in self.inputs.addresses]
        sources = list(dict.fromkeys(request.meta["input"] for request in self.start_requests))
        self._sites = set(map(site_of, sources))
        self._filter = Filter(self.include, self.exclude, self.since, self.until)
        self._templates = Templates.load(self.templates) if self.templates else None
        # These come as text from `-a`.
        self.markdown = str(self.markdown).lower() in ("true", "yes", "on", "1")
        if self.site_limit is not None:
            if not str(self.site_limit).isdecimal() or not int(self.site_limit):
                raise UsageError(f"site_limit must be 1 or more, not {self.site_limit!r}.")
            self.site_limit = int(self.site_limit)
        self._intake = Intake(self.site_limit)
        self._checks = _Checks(self._intake)
        self.hooks = [*self.hooks, self._checks, Ledger(sources)]
        if self.inputs.bad_lines:
            self.hooks.append(SkippedLines(self.inputs.bad_lines))
        if logins := {request.auth for request in self.start_requests} - {None}:
            # `auth` goes to every start origin, so it must not meet a second one.
            if len(logins) > 1 or len(set(map(urls.origin_of, sources))) > 1:
                raise UsageError("Harvest an address that has a password apart from other sites.")
            self.auth = logins.pop()

    def wants(self, entry: Entry) -> bool:
        """Whether to fetch a page that a sitemap lists."""
        return self._filter.passes(entry)

    def process(self, response: Response) -> Any:
        """The callback for each page."""
        if not _is_html(response):
            raise Skip("not_html")
        yield self.row(response)

    def row(self, response: Response) -> dict[str, Any]:
        learned = self._templates and self._templates.extract(response.text, response.url)
        page = learned or extract(response.text, response.url)
        return {
            "url": response.url,
            "title": page.title,
            "keywords": page.keywords,
            "content": page.text,
            "word_count": page.word_count,
            "language": page.language,
            "date": page.date,
            **({"markdown": page.markdown} if self.markdown else {}),
        }

    def allows(self, request: Request) -> bool:
        meta, site = request.meta, site_of(request.url)
        if "input" not in meta:  # A subclass's own request.
            is_known = site in self._sites
        else:
            is_known = site == site_of(meta["input"]) or site in meta.get("sites", ())
        named = meta.get("named", False)  # By the user or by robots.txt: it may be anywhere.
        return is_known or named or bool(self.allowed_domains and super().allows(request))

    def read_robots(self, response: Response) -> Iterator[Request]:
        meta = _inherited(response)
        named = [urls.join(response.url, url) for url in RobotsRules(response.content, "").sitemaps]
        for url in named:
            yield _sitemap_request(url, meta | {"named": True})
        if not named:
            root = urls.origin_of(response.url) + "/"
            if not self._try_each((root + name for name in USUAL_NAMES), meta):
                self._try_each(self._announced(root, meta), meta)

    def read_sitemap(self, response: Response) -> Iterator[Request]:
        meta = _inherited(response)
        if not _is_section(response):
            return self._take(response, meta)
        meta["under"] = _folder_of(_path_of(response.url))
        origin = urls.origin_of(response.url)
        if not self._try_each([origin + meta["under"] + USUAL_NAMES[0]], meta):
            yield _sitemap_request(f"{origin}/robots.txt", meta | {"named": True})

    def _announced(self, root: str, meta: dict[str, Any]) -> Iterator[str]:
        """The sitemaps and feeds that the home page points to."""
        with suppress(RequestError):
            home = self.fetch(Request(root + meta.get("under", "/")[1:], meta=_ALWAYS))
            hrefs = (href for query in _ANNOUNCED for href in home.css(query).getall())
            yield from map(home.nice_join, islice(hrefs, 5))

    def _try_each(self, guesses: Iterable[str], meta: dict[str, Any]) -> bool:
        """Read the first of these URLs that holds a sitemap. The others are no failures."""
        for url in guesses:
            if type(url) is urls.DeadLink or not self.allows(Request(url, meta=meta)):
                continue
            try:
                response = self.fetch(Request(url, meta=_ALWAYS))
                response.raise_for_status()
                self._checks.require_sitemap(response)
            except RequestError:
                continue
            # The site's own redirect counts as a word from its robots.txt.
            self._take(response, _widened(meta, response.url))
            return True
        return False

    def _take(self, sitemap: Response, meta: dict[str, Any]) -> None:
        self._intake.take(meta["input"], sitemap.url, partial(self._requests, sitemap, meta))

    def _requests(
        self, sitemap: Response, meta: dict[str, Any], tally: Tally, room: int | None
    ) -> Iterator[Request]:
        taken: set[str] = set()  # Only under a limit, where a repeat would take another's place.
        for listed in read_sitemap(sitemap.content, sitemap.url):
            tally.found += not listed.is_sitemap
            url = _resolved(sitemap.url, listed.url)
            if url is None:
                tally.leave("not URLs")
            elif not self.allows(request := Request(url, meta=meta, priority=PAGE_PRIORITY)):
                tally.leave(ledger.OFF_SITE_SITEMAPS if listed.is_sitemap else ledger.OFF_SITE)
                tally.foreign_url = tally.foreign_url or url[:300]
            elif listed.is_sitemap and sitemap.request.trail.depth >= ledger.MAX_DEPTH:
                tally.leave(ledger.TOO_DEEP)
            elif listed.is_sitemap:
                yield _sitemap_request(url, meta, required=True)
            elif "under" in meta and not _folder_of(_path_of(url)).startswith(meta["under"]):
                tally.leave(f"outside {meta['under']}")
            elif not self.wants(listed._replace(url=url)):
                tally.leave("filtered out")
            elif room is not None and tally.taken >= room:
                tally.leave("over the site limit")
            elif url not in taken:
                if room is not None:
                    taken.add(url)
                tally.taken += 1
                request.meta = _page_meta(url, meta["input"], listed.lastmod)
                yield request


class _Checks:
    """A hook, so that a subclass's own `before_request` and `after_response` stay its own."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def open(self, crawl: Crawl) -> None:
        self._intake.crawl, self._max_size = crawl, crawl.settings.max_size

    def require_sitemap(self, response: Response) -> None:
        require_sitemap(response.content, self._max_size)

    def before_request(self, request: Request) -> None:
        if request.callback == "read_sitemap":
            if self._intake.is_full(request.meta["input"], request.url):
                raise Skip("site_limit")
            if self._intake.reading >= 2:  # Or else its body would wait in memory.
                raise Later(0.2)

    def after_response(self, response: Response) -> Response | None:
        request, status = response.request, response.status_code
        if not is_sitemap(request):
            return None
        if 300 <= status < 400:
            # A hop's key is this plus its URL, so a sitemap is read once however it is reached.
            request.key = request.meta["input"]
        elif request.callback == "read_robots":
            return Response(request) if status in (400, 403, 404, 410) else None
        elif status < 300 and not _is_section(response):
            self.require_sitemap(response)
        return None


def _first_request(address: str) -> Request:
    source, credentials = urls.split_credentials(address)
    url = f"{source}robots.txt" if source == urls.origin_of(source) + "/" else source
    return _sitemap_request(url, {"input": source, "named": True}, auth=credentials)


def _sitemap_request(url: str, meta: dict[str, Any], **options: Any) -> Request:
    """Its key sets it apart from pages: a sitemap that redirects to a page must not use it up."""
    return Request(
        url,
        meta=meta | _ALWAYS,
        callback="read_robots"
        if "named" in meta and url.endswith("/robots.txt")
        else "read_sitemap",
        key=f"{meta['input']} {url}",
        **options,
    )


def _inherited(response: Response) -> dict[str, Any]:
    """The meta for what a sitemap or a robots.txt leads to."""
    meta = {k: v for k, v in response.meta.items() if k in ("input", "sites", "under")}
    if "named" not in response.meta:
        return meta
    return _widened(meta, *response.request.trail.chain, response.url)


def _widened(meta: dict[str, Any], *places: str) -> dict[str, Any]:
    return meta | {"sites": sorted({*meta.get("sites", ()), *map(site_of, places)})}


def _page_meta(url: str, source: str, lastmod: str | None) -> dict[str, Any]:
    """Only what stays the same from run to run, since `incremental` compares it."""
    meta: dict[str, Any] = {"input": source}
    if (site := site_of(url)) != site_of(source):
        meta["sites"] = [site]
    if lastmod and len(lastmod) < 50 and read_moment(lastmod):
        meta["lastmod"] = lastmod
    return meta


def _resolved(base: str, written: str) -> str | None:
    if not (written[:8].lower().startswith(urls.WEB_SCHEMES) or _RELATIVE.match(written)):
        return None
    url = urls.join(base, written)
    return None if type(url) is urls.DeadLink else url.partition("#")[0]


def _is_html(response: Response) -> bool:
    if response.media_type:
        return "html" in response.media_type
    return bool(re.search(rb"(?i)<(?:!doctype html|html|head|body)\b", response.content[:1024]))


def _is_section(response: Response) -> bool:
    """Whether the user named a page of a site, such as /docs/, and not a sitemap."""
    request = response.request
    asked = request.first_url
    if asked != request.meta["input"] or _SITEMAP_ENDING.search(_path_of(asked)):
        return False
    try:
        require_sitemap(response.content, len(response.content))
    except (Refused, Retry):
        return _is_html(response) and not response.content.startswith(b"\x1f\x8b")
    return False


def _path_of(url: str) -> str:
    return url[len(urls.origin_of(url)) :].partition("?")[0]


def _folder_of(path: str) -> str:
    """/docs, /docs/ and /docs/index.html are all /docs/."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/" if not name or re.search(r"\.[a-zA-Z]\w*$", name) else f"{path}/"
