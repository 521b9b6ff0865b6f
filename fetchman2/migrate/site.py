"""The processor that crawls the old site, and the hooks that go with it."""

import re
import secrets
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from fetchman2.catalog import load
from fetchman2.errors import Halt, HttpError, Refused, RequestError
from fetchman2.extension import Attempt, Crawl, Hook
from fetchman2.migrate import markup
from fetchman2.migrate.cache import Disk
from fetchman2.migrate.config import Options
from fetchman2.migrate.crawled import Crawled
from fetchman2.migrate.items import HTML_TYPES, Item
from fetchman2.migrate.links import resolve
from fetchman2.migrate.oldsite import Trace
from fetchman2.migrate.scope import Scope
from fetchman2.processor.base import BaseProcessor
from fetchman2.traps.guard import TRAP
from fetchman2.web import urls
from fetchman2.web.redirects import REDIRECT_STATUSES, REFRESH_STATUSES, next_hop
from fetchman2.web.refresh import refresh_of
from fetchman2.web.request import Request
from fetchman2.web.response import Response

_MAX_REDIRECTS = 20
_GONE = (404, 410)
_TEMPORARY = (302, 303, 307)


class Site(BaseProcessor):
    """Redirects come to the callback too, since each is an old URL to keep alive."""

    crawler: Scope
    crawl: Crawl
    handle_statuses = REDIRECT_STATUSES | REFRESH_STATUSES

    def __init__(self, crawler: Scope) -> None:
        super().__init__(crawler=crawler)
        self.hooks = [*self.hooks, _Joining(self)]
        self.auth = crawler.auth or self.auth
        self._disk = crawler.disk(crawler.folder) if crawler.folder else None
        self.downloaders = {Disk.name: self._disk}
        self.process_id = secrets.token_hex(8)
        self.answers: dict[str | None, bool] = {}  # In this process: whether each was a page.
        self.cached: set[str | None] = set()  # Redirects that only the cache has given.
        self.trapped: set[str | None] = set()
        self._wanted = lru_cache(maxsize=65_536)(self._judge)
        self._request = lru_cache(maxsize=65_536)(self._new_request)

    def start_requests(self) -> Iterator[Request]:
        return map(self._request, self.crawler.starts)

    def _new_request(self, url: str) -> Request:
        is_page = re.search(r"(?i)(/[^/.]*|\.(\w?html?|php|aspx?|jsp|cfm))$", url.partition("?")[0])
        render = self.crawler.render and is_page and not self.crawler.is_offline
        return self._routed(Request(url, errback="failed", render=bool(render)))

    def _routed(self, request: Request) -> Request:
        on_disk = self._disk and (self.crawler.is_offline or self._disk.find(request))
        request.downloader = Disk.name if on_disk else None
        return request

    def ask_again(self, path: str) -> Request:
        request = self._new_request(self.crawler.root + path)
        request.duplicate_remove = False
        if path in self.cached and not self.crawler.is_offline:
            request.downloader = None
        return request

    def _final(self, request: Request, is_final: bool) -> Item:
        """Only the old site's own word counts, and never the cache's."""
        path = self.crawler.path_of(request.url)
        if request.downloader == Disk.name and not self.crawler.is_offline:
            self.cached.add(path)
            return {}
        self.answers.setdefault(path, False)
        return {"_final": self.process_id} if is_final else {}

    def _judge(self, url: str) -> tuple[str | None, bool]:
        path = self.crawler.path_of(url)
        return path, path is not None and not self.crawler.ignores(path)

    def process(self, response: Response) -> Iterator[Any]:
        path = self.crawler.path_of(response.request.url)
        if response.request.downloader == Disk.name:
            self.stats.inc_value("from_disk")
        response = self._substituted(response)
        try:
            if hop := next_hop(response.request, response, _MAX_REDIRECTS):
                yield from self._redirect(response, hop)
            elif response.status_code in REDIRECT_STATUSES:
                raise Refused("bad_redirect", "It redirects without a Location")
            elif response.media_type in HTML_TYPES:
                yield from self._page(response)
            else:
                item = {"_content": response.content, "_mimetype": response.media_type}
                self.answers[path] = True
                yield {"path": path, "item": item}
        except Refused as refusal:
            yield from self.failed(response.request, refusal)

    def _substituted(self, page: Response) -> Response:
        if not self.crawler.substitutions or page.media_type not in HTML_TYPES:
            return page
        text, headers = page.text, page.headers.copy()
        for pattern, replacement in self.crawler.substitutions:
            text = pattern.sub(replacement, text)
        headers["Content-Type"] = f"{page.media_type}; charset=utf-8"
        return Response(page.request, page.status_code, headers, text.encode(), url=page.url)

    def failed(self, request: Request, error: RequestError) -> Iterator[Any]:
        is_gone = isinstance(error, HttpError) and error.status_code in _GONE
        item = {"_skipped": str(error)} | self._final(request, is_gone)
        yield {"path": self.crawler.path_of(request.url), "item": item}

    def _redirect(self, response: Response, hop: Request) -> Iterator[Any]:
        path = self.crawler.path_of(response.request.url)
        target, wanted = self._wanted(hop.url)
        final = self._final(response.request, response.status_code not in _TEMPORARY)
        if target is not None:
            yield {"path": path, "redirect": target, "item": final}
            if wanted and (attempt := self.crawl.attempt):
                attempt.redirect(self._routed(hop))
        elif response.request.is_required and path == self.crawler.path_of(self.crawler.starts[0]):
            reason = f"it redirects to {hop.url}, so use that as crawler:url"
            yield {"path": path, "item": {"_skipped": reason}}
        else:
            yield {"path": path, "item": {"remoteUrl": hop.url} | final}

    def _page(self, response: Response) -> Iterator[Any]:
        text = response.text
        root = markup.parse(text, whole=True)
        base = markup.base_of(root, response.url)
        found = [pair for pair in markup.links_in(root) if _is_followed(pair[0])]
        hrefs = [href for _, href in found]
        shown = set(hrefs) - {href for element, href in found if markup.is_hyperlink(element)}
        if refresh := refresh_of(response):  # One that waits long enough for the page to be read.
            hrefs.append(refresh.url)
        links: dict[str, bool] = {}
        for href in dict.fromkeys(hrefs):
            path, wanted = self._wanted(url := resolve(base, href))
            if wanted and path not in links:
                yield self._request(url)
            if path is not None:
                links[path] = links.get(path, False) or href not in shown
        title = " ".join((root.findtext("head/title") or "").split())
        item = {"_content": text, "_mimetype": response.media_type, "_base": base, "_title": title}
        self.answers[path := self.crawler.path_of(response.request.url)] = True
        yield {"path": path, "links": links, "item": item}


class AskingAgain(Hook):
    """Once the links are done, asks for each page that an output holds and the crawl missed."""

    def __init__(self, site: Site, crawled: Crawled, remembered: list[Trace]) -> None:
        self._site, self._crawled, self._remembered = site, crawled, remembered

    def last_requests(self) -> Iterator[Request]:
        site, crawler = self._site, self._site.crawler
        pages = self._crawled.pages() | {path for path, is_page in site.answers.items() if is_page}
        if not pages:  # A site that has lost its start page is down, whatever its status says.
            return
        missed = (it.paths for it in self._remembered if pages.isdisjoint(it.paths))
        former = (it.former for it in self._remembered)
        for path in dict.fromkeys(path for paths in (*missed, *former) for path in paths):
            if path not in site.answers and path not in pages and not crawler.ignores(path):
                yield site.ask_again(path)


class _Joining(Hook):
    def __init__(self, site: Site) -> None:
        self._site = site

    def open(self, crawl: Crawl) -> None:
        self._site.crawl = crawl

    def after_task(self, attempt: Attempt) -> None:
        if attempt.reason == TRAP:
            self._site.trapped.add(self._site.crawler.path_of(attempt.request.url))


class SiteWithLogin(Site):
    def __init__(self, crawler: Scope) -> None:
        super().__init__(crawler)
        self._fields = crawler.login_fields()

    def login(self) -> None:
        page = self.fetch(urls.join(self.crawler.root, self.crawler.options["login_url"]))
        answer = self.fetch(page.form(self._fields))
        if not answer.ok or answer.css("input[type=password]"):
            raise Halt("The site did not accept crawler:login_fields.")


def _is_followed(element: markup.Element) -> bool:
    """Most <link>s lead to feeds, APIs and other names of the same page."""
    relation = element.get("rel", "") if element.tag == "link" else "next"
    return re.search("(?i)stylesheet|icon|next|prev", relation) is not None


def processor_class(options: Options) -> type[Site]:
    if not (name := options["processor"]):
        return SiteWithLogin if options["login_url"] else Site
    try:
        own = load(name)
    except (ImportError, AttributeError) as error:
        raise options.error("processor", f"cannot load it: {error}.") from None
    if not (isinstance(own, type) and issubclass(own, BaseProcessor)):
        raise options.error("processor", "expected module:Class of a BaseProcessor.")
    return type("Site", (Site, own), {"pipelines": (), "rules": ()})
