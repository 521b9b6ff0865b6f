"""The first step: crawl a site or a folder on the engine, and pass on what came of it."""

import re
import secrets
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fetchman2.catalog import load
from fetchman2.errors import FetchmanError, Halt, HttpError, Refused, RequestError, UsageError
from fetchman2.extension import Crawl, Hook
from fetchman2.migrate import markup
from fetchman2.migrate.cache import CacheStep, CacheWriter, Disk, cache_folder
from fetchman2.migrate.config import Option
from fetchman2.migrate.crawled import Crawled
from fetchman2.migrate.items import HTML_TYPES, Item, old_paths
from fetchman2.migrate.links import FOLDER, resolve
from fetchman2.migrate.step import Step
from fetchman2.processor.base import BaseProcessor
from fetchman2.result import Result
from fetchman2.secrets import redact
from fetchman2.settings import Settings
from fetchman2.spider.core import SpiderCore
from fetchman2.web import urls
from fetchman2.web.redirects import REDIRECT_STATUSES, REFRESH_STATUSES, next_hop
from fetchman2.web.refresh import refresh_of
from fetchman2.web.request import Request, digest
from fetchman2.web.response import Response

_MAX_REDIRECTS = 20
_GONE = (404, 410)
_TEMPORARY = (302, 303, 307)
_REFUSALS = ("http_401", "http_403", "http_407", "host_down")


class Crawler(Step):
    """Fetches every page and file that links lead to, under one URL prefix."""

    declared = {
        "url": Option("${crawler:site_url}", "The site or a part of it; or a folder, as file:PATH"),
        "site_url": Option("", "Another name for url"),
        "start-urls": Option("", "More URLs to begin at, one a line; they may be relative"),
        "public_url": Option("", "Where a file: folder is published, for its links and redirects"),
        "ignore": Option("cgi-bin\njavascript:", "Regexes of URLs to leave out, one a line"),
        "cache": Option("${cache:output}", "A cache or a saved copy to read first; empty: refetch"),
        "patterns": Option("", "Regexes to replace in each page before it is read, one a line"),
        "subs": Option("", "Their replacements, line for line; <EMPTYSTRING> deletes"),
        "max": Option("", "Stop after this many URLs"),
        "maxsize": Option("", "Leave out what is over this many bytes"),
        "remove_left_out": Option("false", "Take what the pipeline now leaves out for gone"),
        "ignore_robots": Option("false", "Disobey robots.txt"),
        "render": Option("false", "Run each page's JavaScript in Chromium"),
        "login_url": Option("", "The page with the site's login form"),
        "login_fields": Option("", "What to fill in there, as name=value, one a line"),
        "processor": Option("", "module:Class of a processor whose login, headers and auth to use"),
    }

    def prepare(self) -> bool:
        options = self.options
        self.ignored = options.patterns("ignore")
        self.substitutions = self._substitutions()
        self.folder: Path | None = None
        self.auth: tuple[str, str] | None = None
        if len(options.lines("url")) > 1:
            raise options.error("url", "give one URL, and any others under it as start-urls.")
        if options["url"].startswith("file:"):
            start = self._open_folder(options["url"])
        elif options["url"]:
            start = self._read_url("url")
            self.site_url = self.root
            self.folder = cache_folder(options["cache"]) if options["cache"] else None
        else:
            raise UsageError("Nothing to crawl: give --crawler:url=URL, or --pipeline=FILE.")
        others = [urls.join(self.root, line) for line in options.lines("start-urls")]
        for url in others:
            if self.path_of(url) is None:
                raise options.error("start-urls", f"{redact(url)} is outside crawler:url.")
        self.starts = [start] * (not others or not self.ignores(self.path_of(start) or "")) + others
        self.render = options.flag("render")
        self.settings: dict[str, Any] = {"obey_robots": not options.flag("ignore_robots")}
        if limit := options.number("max"):  # One at a time, so that it is always the same ones.
            self.settings |= {"max_pages": limit, "concurrency": 1}
        if size := options.number("maxsize"):
            self.settings["max_size"] = size
        self.migration.source = options["url"].rstrip("/") if self.root == FOLDER else self.root
        self.old_site = self.migration.old_site
        self.old_site.root = self.root
        self.old_site.removes_left_out = options.flag("remove_left_out")
        self.process_id = secrets.token_hex(8)
        kind = _processor_class(self)
        has_cookies = bool(Settings.gather({}, self.migration.settings).cookies_file)
        self.logged_in = hasattr(kind, "login") or has_cookies
        self.ignored += [urls.LOGOUT] * self.logged_in
        self.site = kind(crawler=self)
        return True

    def disk(self, folder: Path) -> Disk:
        return Disk(folder, self.root, logged_in=self.logged_in)

    def login_fields(self) -> dict[str, str]:
        pairs = [line.partition("=") for line in self.options.lines("login_fields")]
        if not pairs or not all(equals for _, equals, _ in pairs):
            raise self.options.error("login_fields", "expected name=value on each line.")
        return {name.strip(): value.strip() for name, _, value in pairs}

    def _substitutions(self) -> list[tuple[re.Pattern[str], str]]:
        patterns = self.options.patterns("patterns")
        subs = [line.replace("<EMPTYSTRING>", "") for line in self.options.lines("subs")]
        if len(subs) != len(patterns):
            raise self.options.error("subs", f"{len(patterns)} patterns need as many lines here.")
        for pattern, sub in zip(patterns, subs, strict=True):
            try:
                pattern.sub(sub, "")
            except (re.error, IndexError) as error:
                raise self.options.error("subs", f"{sub!r}: {error}.") from None
        return list(zip(patterns, subs, strict=True))

    def _read_url(self, option: str) -> str:
        """Sets the prefix. A last segment with a dot in it is a page, and any other a folder."""
        try:
            url, self.auth = urls.split_credentials(urls.parse(self.options[option]))
        except UsageError:
            raise self.options.error(option, "expected an http(s) URL, or file:PATH.") from None
        folder, _, name = re.split("[?#]", url)[0].rpartition("/")
        self.root = urls.canonical(f"{folder}/" if "." in name or not name else f"{folder}/{name}/")
        return url

    def _open_folder(self, url: str) -> str:
        written = re.sub(r"^file:(//localhost(?=/)|//)?", "", url)
        path = Path(written if Path(written).exists() else unquote(written)).expanduser()
        if not path.exists():
            raise self.options.error("url", f"there is no file or folder {str(path)!r}.")
        self.folder = (path if path.is_dir() else path.parent).resolve()
        self.root, self.site_url = FOLDER, self.folder.as_uri() + "/"
        if self.options["public_url"]:
            self._read_url("public_url")
            self.site_url = self.root
        return self.root + ("" if path.is_dir() else quote(path.name))

    @property
    def is_offline(self) -> bool:
        return self.options["url"].startswith("file:")

    def path_of(self, url: str) -> str | None:
        """None if the URL is outside the site."""
        if type(url) is urls.DeadLink:
            return None
        url = urls.canonical(url.partition("#")[0])
        if url.startswith(self.root) or url.partition("?")[0] == self.root[:-1]:
            return url[len(self.root) - 1 :].removeprefix("/")
        return None

    def ignores(self, path: str) -> bool:
        # The folders above a local site are no part of its URLs.
        url = ("/" if self.root == FOLDER else self.root) + path
        return any(pattern.search(url) for pattern in self.ignored)

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        yield from items
        migration, old_site = self.migration, self.old_site
        # A killed crawl resumes, unless it is no longer the same crawl.
        options = sorted(it for it in self.options.items() if it[0] != "remove_left_out")
        self.site.spider_id = "migrate-" + digest(repr(options).encode()).hex()[:8]
        crawled = Crawled(migration.state_dir / f"{self.site.spider_id}.pages")
        migration.resources.callback(crawled.close)
        result = self._crawl(crawled)
        migration.resources.callback(crawled.discard)
        refused = any(result[f"failed/{kind}"] for kind in _REFUSALS)
        old_site.is_whole = not (result.problems or result["waiting"] or refused)
        if result["failed/http_401"]:
            migration.problem(f"{self.name}: {result['failed/http_401']:,} URLs ask for a login.")
        self.say(f"{result['done']:,} answers in {result.seconds:.1f} s.")
        if result["from_disk"] and not self.is_offline:
            self.say(f"{result['from_disk']:,} came from the cache; --crawler:cache= refetches.")
        yield from self._items(crawled)
        for problem in result.problems:
            migration.problem(f"{self.name}: {problem}")

    def _crawl(self, crawled: Crawled) -> Result:
        core = SpiderCore(
            self.site,
            output=crawled,
            hooks=[*self.migration.hooks, *self._cache_writers(), _AskingAgain(self.site, crawled)],
            overrides=self.migration.settings,
            **self.settings,
        )
        # `retry` reopens a run whose answers have been used up. Going on would give only its few.
        result = core.start() if crawled.file.exists() else core.restart()
        if not result.finished:
            raise KeyboardInterrupt
        return result

    def _items(self, crawled: Crawled) -> Iterator[Item]:
        old_site, final = self.old_site, crawled.final_answers(self.process_id)
        starts = [self.path_of(url) or "" for url in self.starts]
        old_site.detours = crawled.detours(final)
        old_site.linked = {*starts, *(path for path, is_followed in crawled.links() if is_followed)}
        earlier = dict.fromkeys(path for trace in old_site.remembered for path in trace.paths)
        self._links = {path for it in old_site.remembered if it.is_link for path in it.paths}
        self._held = earlier.keys() - self._links
        found = unlinked = 0
        for item in crawled.items(starts, earlier):
            is_unlinked = item.pop("_is_unlinked", False)
            is_final = item.pop("_final", None) == self.process_id
            if "remoteUrl" in item:
                self._judge_link(item, is_final=is_final)
            elif is_final:
                old_site.gone.update(it for it in old_paths(item) if it not in old_site.detours)
            if "_skipped" not in item:
                found, unlinked = found + ("_content" in item), unlinked + is_unlinked
                self.debug(item, item.get("_mimetype", "redirects to another site"))
                if self.applies(item := item | {"_site_url": self.site_url}):
                    yield item
                else:
                    old_site.left_out.update(old_paths(item))
            elif (
                not is_unlinked
                or self.ignores(item["_path"])
                or (item["_skipped"] and not is_final)
            ):
                self._skip(item)
                yield {"_bad_url": self.site_url + item["_path"]}
        if not found:
            cause = next(iter(old_site.skipped.values()), "the start leads to no page")
            raise FetchmanError(f"Nothing was found at {self.site_url}: {cause}.")
        if unlinked:
            self.say(f"{unlinked:,} that nothing links to any more still answer, so they stay.")

    def _judge_link(self, item: Item, *, is_final: bool) -> None:
        """Not every redirect to another site is to become a Link."""
        old_site, paths = self.old_site, old_paths(item)
        if not is_final and not self._held.isdisjoint(paths):
            item["_skipped"] = f"it redirects to {redact(item['remoteUrl'])}, but not for good"
            return
        old_site.elsewhere |= {self.root + path: item["remoteUrl"] for path in paths}
        if old_site.linked.isdisjoint(paths) and self._links.isdisjoint(paths):
            item["_skipped"] = f"pages show it from {redact(item['remoteUrl'])}"

    def _skip(self, item: Item) -> None:
        reason = item["_skipped"] or "not reached"
        if self.ignores(item["_path"]):
            reason = "left out by crawler:ignore"
            self.old_site.left_out.update(old_paths(item))
        self.old_site.skipped |= dict.fromkeys(old_paths(item), reason)
        self.debug(item, reason)

    def _cache_writers(self) -> list[CacheWriter]:
        return [
            CacheWriter(self.disk(cache_folder(step.options["output"])))
            for step in self.migration.steps.values()
            if isinstance(step, CacheStep) and step.active and step.options["output"]
        ]


class Site(BaseProcessor):
    """Redirects come to the callback too, since each is an old URL to keep alive."""

    crawler: Crawler
    crawl: Crawl
    handle_statuses = REDIRECT_STATUSES | REFRESH_STATUSES

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler=crawler)
        self.hooks = [*self.hooks, _Joining(self)]
        self.auth = crawler.auth or self.auth
        self._disk = crawler.disk(crawler.folder) if crawler.folder else None
        self.downloaders = {Disk.name: self._disk}
        self.answers: dict[str | None, bool] = {}  # In this process: whether each was a page.
        self.cached: set[str | None] = set()  # Redirects that only the cache has given.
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
        return {"_final": self.crawler.process_id} if is_final else {}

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


class _AskingAgain(Hook):
    """Once the links are done, asks for each page that an output holds and the crawl missed."""

    def __init__(self, site: Site, crawled: Crawled) -> None:
        self._site, self._crawled = site, crawled

    def last_requests(self) -> Iterator[Request]:
        site, crawler = self._site, self._site.crawler
        pages = self._crawled.pages() | {path for path, is_page in site.answers.items() if is_page}
        if not pages:  # A site that has lost its start page is down, whatever its status says.
            return
        missed = (it.paths for it in crawler.old_site.remembered if pages.isdisjoint(it.paths))
        for path in dict.fromkeys(path for paths in missed for path in paths):
            if path not in site.answers and not crawler.ignores(path):
                yield site.ask_again(path)


class _Joining(Hook):
    def __init__(self, site: Site) -> None:
        self._site = site

    def open(self, crawl: Crawl) -> None:
        self._site.crawl = crawl


class SiteWithLogin(Site):
    def __init__(self, crawler: Crawler) -> None:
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


def _processor_class(crawler: Crawler) -> type[Site]:
    if not (name := crawler.options["processor"]):
        return SiteWithLogin if crawler.options["login_url"] else Site
    try:
        own = load(name)
    except (ImportError, AttributeError) as error:
        raise crawler.options.error("processor", f"cannot load it: {error}.") from None
    if not (isinstance(own, type) and issubclass(own, BaseProcessor)):
        raise crawler.options.error("processor", "expected module:Class of a BaseProcessor.")
    return type("Site", (Site, own), {"pipelines": (), "rules": ()})
