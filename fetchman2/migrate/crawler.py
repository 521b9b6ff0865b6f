"""The first step: crawl a site or a folder on the engine, and pass on what came of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from fetchman2.errors import FetchmanError
from fetchman2.migrate.cache import CacheStep, CacheWriter, cache_folder
from fetchman2.migrate.config import Option
from fetchman2.migrate.crawled import Crawled
from fetchman2.migrate.doubts import Doubts
from fetchman2.migrate.items import Item, old_paths
from fetchman2.migrate.links import FOLDER
from fetchman2.migrate.oldsite import served_mark
from fetchman2.migrate.scope import Scope
from fetchman2.migrate.site import AskingAgain, processor_class
from fetchman2.migrate.step import Step
from fetchman2.result import Result
from fetchman2.secrets import redact
from fetchman2.settings import Settings
from fetchman2.spider.core import SpiderCore
from fetchman2.traps.guard import TRAP, TrapGuard
from fetchman2.web.request import digest

# With other values of these options, a stopped crawl still resumes.
_SAME_CRAWL = ("not_a_trap", "remove_left_out", "believe")
_REFUSALS = ("http_401", "http_403", "http_407", "host_down")
# The crawl's records are not the user's items, so their fill rates mean nothing to the user.
_ABOUT_FIELDS = ("Fill rate fell", "See fields")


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
        "not_a_trap": Option("", "Patterns of URLs that are no trap, one a line; * for all"),
        "remove_left_out": Option("false", "Take what the pipeline now leaves out for gone"),
        "believe": Option("", "Regexes of URLs whose answers count even if they look like a fault"),
        "ignore_robots": Option("false", "Disobey robots.txt"),
        "render": Option("false", "Run each page's JavaScript in Chromium"),
        "login_url": Option("", "The page with the site's login form"),
        "login_fields": Option("", "What to fill in there, as name=value, one a line"),
        "processor": Option("", "module:Class of a processor whose login, headers and auth to use"),
    }

    def prepare(self) -> bool:
        options = self.options
        kind = processor_class(options)
        has_cookies = bool(Settings.gather({}, self.migration.settings).cookies_file)
        self.scope = scope = Scope(options, logged_in=hasattr(kind, "login") or has_cookies)
        self.site = kind(crawler=scope)
        self.settings: dict[str, Any] = {"obey_robots": not options.flag("ignore_robots")}
        if limit := options.number("max"):  # One at a time, so that it is always the same ones.
            self.settings |= {"max_pages": limit, "concurrency": 1}
        if size := options.number("maxsize"):
            self.settings["max_size"] = size
        self._believed = options.patterns("believe")
        self.migration.source = options["url"].rstrip("/") if scope.root == FOLDER else scope.root
        self.old_site = self.migration.old_site
        self.old_site.root = scope.root
        self.old_site.removes_left_out = options.flag("remove_left_out")
        return True

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        yield from items
        migration, old_site = self.migration, self.old_site
        # A killed crawl resumes, unless it is no longer the same crawl.
        options = sorted(it for it in self.options.items() if it[0] not in _SAME_CRAWL)
        self.site.spider_id = "migrate-" + digest(repr(options).encode()).hex()[:8]
        crawled = Crawled(migration.state_dir / f"{self.site.spider_id}.pages")
        migration.resources.callback(crawled.close)
        result = self._crawl(crawled)
        migration.resources.callback(crawled.discard)
        refused = any(result[f"failed/{kind}"] for kind in _REFUSALS)
        trapped = result[f"skipped/{TRAP}"]
        old_site.is_whole = not (result.problems or result["waiting"] or refused or trapped)
        if result["failed/http_401"]:
            migration.problem(f"{self.name}: {result['failed/http_401']:,} URLs ask for a login.")
        self.say(f"{result['done']:,} answers in {result.seconds:.1f} s.")
        if result["from_disk"] and not self.scope.is_offline:
            self.say(f"{result['from_disk']:,} came from the cache; --crawler:cache= refetches.")
        for note in result.notes:
            if not note.startswith(_ABOUT_FIELDS):
                self.say(note)
        yield from self._items(crawled)
        for problem in result.problems:
            migration.problem(f"{self.name}: {problem}")

    def _crawl(self, crawled: Crawled) -> Result:
        hooks = [*self.migration.hooks, *self._cache_writers()]
        if not self.scope.is_offline:  # A folder makes no pages up.
            hooks.append(guard := TrapGuard(self.options.lines("not_a_trap")))
            guard.advice = "If that is no trap, give its pattern as --crawler:not_a_trap=PATTERN."
        core = SpiderCore(
            self.site,
            output=crawled,
            hooks=[*hooks, AskingAgain(self.site, crawled, self.old_site.remembered)],
            overrides=self.migration.settings,
            **self.settings,
        )
        # `retry` reopens a run whose answers have been used up. Going on would give only its few.
        result = core.start() if crawled.file.exists() else core.restart()
        if not result.finished:
            raise KeyboardInterrupt
        return result

    def _items(self, crawled: Crawled) -> Iterator[Item]:
        old_site, scope = self.old_site, self.scope
        starts = [scope.path_of(url) or "" for url in scope.starts]
        followed = (path for _, path, is_followed in crawled.links() if is_followed)
        old_site.linked = {*starts, *followed}
        old_site.detours = crawled.detours(crawled.final_answers(self.site.process_id))
        self._links = {path for it in old_site.remembered if it.is_link for path in it.paths}
        self._held = {path for it in old_site.remembered for path in it.paths} - self._links
        found = unlinked = 0
        failed: set[str] = set()
        pages = crawled.pages()
        # A trace with several paths has guesses among them, which are moot once one is a page.
        others = [
            path
            for trace in old_site.remembered
            for path in [it for it in trace.paths if it in pages] or trace.paths
        ]
        self._doubt(lambda: crawled.items(starts, others))
        for item in crawled.items(starts, others):
            self._set_aside_doubted(item)
            is_unlinked = item.pop("_is_unlinked", False)
            is_final = item.pop("_final", None) == self.site.process_id
            if is_failure := bool(item.get("_skipped")):
                failed.update(old_paths(item))
            if "remoteUrl" in item:
                self._judge_link(item, is_final=is_final)
            elif is_final:
                old_site.gone.update(it for it in old_paths(item) if it not in old_site.detours)
            if "_skipped" not in item:
                found, unlinked = found + ("_content" in item), unlinked + is_unlinked
                if "_title" in item:  # Later steps rewrite the links in a page's `_content`.
                    item["_served"] = served_mark(item["_content"])
                self.debug(item, item.get("_mimetype", "redirects to another site"))
                if self.applies(item := item | {"_site_url": scope.site_url}):
                    yield item
                else:
                    old_site.left_out.update(old_paths(item))
            elif not (is_unlinked and is_failure and is_final):  # That is simply gone.
                self._skip(item)
                yield {"_bad_url": scope.site_url + item["_path"]}
        if not found:
            cause = next(iter(old_site.skipped.values()), "the start leads to no page")
            raise FetchmanError(f"Nothing was found at {scope.site_url}: {cause}.")
        for source, target, _ in crawled.links() if failed else ():
            if target in failed:
                self.migration.broken[target].append(source)
        if unlinked:
            self.say(f"{unlinked:,} that nothing links to any more still answer, so they stay.")

    def _doubt(self, items: Callable[[], Iterator[Item]]) -> None:
        doubts, root = Doubts(self.old_site.remembered, items), self.scope.root
        # Nothing stands in for a file in a folder, but a folder can be half built.
        found = doubts.exodus() | ({} if self.scope.is_offline else doubts.stand_ins())
        by_reason: defaultdict[str, list[str]] = defaultdict(list)
        for path, reason in found.items():
            if not any(pattern.search(root + path) for pattern in self._believed):
                self.old_site.doubted[path] = reason
                by_reason[reason].append(f"/{path}")
        for reason, paths in by_reason.items():
            more = f" and {len(paths) - 3:,} more" * (len(paths) > 3)
            self.migration.problem(
                f"{self.name}: {', '.join(paths[:3])}{more}: {reason}. What was migrated stays. If "
                "the old site is right, add --crawler:believe=REGEX for those URLs, or . for all."
            )

    def _set_aside_doubted(self, item: Item) -> None:
        """It counts as a failure, and leaves the cache so that the next run asks again."""
        old_site, paths = self.old_site, old_paths(item)
        doubted = [path for path in paths if path in old_site.doubted]
        if not doubted:
            return
        old_site.is_whole = False
        if "_content" in item and item["_path"] not in doubted:  # Only its aliases are in doubt.
            item["_aliases"] = [path for path in item["_aliases"] if path not in doubted]
            old_site.skipped |= {path: old_site.doubted[path] for path in doubted}
        else:
            reason, doubted = old_site.doubted[doubted[0]], paths
            old_site.doubted |= dict.fromkeys(paths, reason)
            item["_skipped"] = reason
            for key in ("_final", "remoteUrl"):
                item.pop(key, None)
        for writer in self._cache_writers():
            for path in doubted:
                writer.forget(self.scope.root + path)

    def _judge_link(self, item: Item, *, is_final: bool) -> None:
        """Not every redirect to another site is to become a Link."""
        old_site, paths = self.old_site, old_paths(item)
        if not is_final and not self._held.isdisjoint(paths):
            item["_skipped"] = f"it redirects to {redact(item['remoteUrl'])}, but not for good"
            return
        old_site.elsewhere |= {self.scope.root + path: item["remoteUrl"] for path in paths}
        if old_site.linked.isdisjoint(paths) and self._links.isdisjoint(paths):
            item["_skipped"] = f"pages show it from {redact(item['remoteUrl'])}"

    def _skip(self, item: Item) -> None:
        reason = item["_skipped"] or "not reached"
        if item["_path"] in self.site.trapped:
            reason = "it looks like a crawler trap"
        if self.scope.ignores(item["_path"]):
            reason = "left out by crawler:ignore"
            self.old_site.left_out.update(old_paths(item))
        self.old_site.skipped |= dict.fromkeys(old_paths(item), reason)
        self.debug(item, reason)

    def _cache_writers(self) -> list[CacheWriter]:
        return [
            CacheWriter(self.scope.disk(cache_folder(step.options["output"])))
            for step in self.migration.steps.values()
            if isinstance(step, CacheStep) and step.active and step.options["output"]
        ]
