"""What the old site said in this run, and what follows for the things that earlier runs wrote.

Nothing is taken for gone because the crawl missed it. The outputs say which old paths they hold,
the crawler asks for each, and only the answer decides.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from fetchman2.migrate import markup
from fetchman2.migrate.items import Item, fields, html_fields, old_paths, split, title_of
from fetchman2.migrate.links import FOLDER, crawled_root, resolve
from fetchman2.packing import pack
from fetchman2.web import urls
from fetchman2.web.request import digest

_SAME, _MOVED, _DETOUR = range(3)


class Trace(NamedTuple):
    """Where a file or an object of an earlier run came from."""

    paths: list[str]
    title: str = ""
    is_link: bool = False
    is_guess: bool = False  # Its record names no old path, so these come from its new one.
    former: Sequence[str] = ()  # Its earlier old paths, which are asked for too.
    is_file: bool = False
    version: Sequence[str] = ()


class Source(NamedTuple):
    """An item of this run."""

    paths: list[str]  # The one that answered, and then those that lead to it.
    title: str

    @classmethod
    def of(cls, item: Item) -> "Source":
        return cls(old_paths(item), title_of(item))


class Matches(NamedTuple):
    own: dict[str, str]  # For an item, what was written for it before.
    merged: dict[str, str]  # For what was written before, the item that has absorbed its page.


@dataclass
class OldSite:
    root: str = FOLDER
    remembered: list[Trace] = field(default_factory=list)
    gone: set[str] = field(default_factory=set)  # They answered 404 or 410.
    detours: set[str] = field(default_factory=set)  # They lead to another page, maybe not for good.
    doubted: dict[str, str] = field(default_factory=dict)  # Their answer is not believed, and why.
    linked: set[str] = field(default_factory=set)
    elsewhere: dict[str, str] = field(default_factory=dict)  # URLs that redirect to other sites.
    skipped: dict[str, str] = field(default_factory=dict)  # Paths that are no items, and why.
    left_out: set[str] = field(default_factory=set)  # By the pipeline's own choice.
    removes_left_out: bool = False
    is_whole: bool = True  # Whether the crawl saw all that links lead to.

    def path_at(self, address: str) -> str:
        """The old path for an address from the host's root, without escapes before its query."""
        path, mark, query = address.partition("?")
        url = resolve(self.root, quote(path, safe="/@+,;=&:~!$'()*") + mark + query)
        return url.removeprefix(self.root) if url.startswith(self.root) else ""

    def guess(self, path: str) -> list[str]:
        """The old paths that would have become this new one without any tidying."""
        folder, name = split(path)
        names = [folder, path] if name == "index" else [path]
        return with_slashes([self.path_at(name) for name in names])

    def former_paths(self, item: Item, before: Sequence[str] = ()) -> list[str]:
        """Of the paths that redirect to the item, those that an output once had as a page."""
        return sorted({*before, *self._once_held.intersection(item.get("_aliases", ()))})

    @cached_property
    def _once_held(self) -> set[str]:
        return {path for it in self.remembered for path in (*it.paths, *it.former)}

    def is_gone(self, trace: Trace) -> bool:
        if self.removes_left_out and not self.left_out.isdisjoint(trace.paths):
            return True
        return not trace.is_guess and bool(trace.paths) and self.gone.issuperset(trace.paths)

    def why_kept(self, trace: Trace) -> str:
        if trace.is_guess:
            return "its old URL was not recorded, so the old site cannot be asked"
        for path in trace.paths:
            if path in self.doubted:
                return self.doubted[path]
            if path in self.detours:
                return "it redirects, but not for good"
            if path in self.skipped and path not in self.gone:
                return self.skipped[path]
        return "the old site has not said that it is gone"

    def match(self, traces: Mapping[str, Trace], sources: Mapping[str, Source]) -> Matches:
        """Pair what earlier runs wrote with this run's items, whatever their new paths are."""
        leads_to = {path: key for key, source in sources.items() for path in source.paths}
        suitors: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        for written, trace in traces.items():
            found = [(self._bond(p, sources[leads_to[p]]), p) for p in trace.paths if p in leads_to]
            if found:
                bond, path = min(found)
                # A site may redirect whatever it does not know, and so any wrong guess.
                if not trace.is_guess or bond == _SAME:
                    suitors[leads_to[path]].append((bond, written))
        matches = Matches({}, {})
        for key, found in suitors.items():
            (bond, best), *others = sorted(found, key=lambda it: it[0])
            source = sources[key]
            # A login form or a "back soon" page is not what the pages that lead to it have become.
            is_new_home = not others and source.paths[0] in self.linked
            if bond != _DETOUR or is_new_home or traces[best].title == source.title:
                matches.own[key] = best
            matches.merged.update((written, key) for bond, written in others if bond != _DETOUR)
        return matches

    def _bond(self, path: str, source: Source) -> int:
        return _SAME if path == source.paths[0] else _DETOUR if path in self.detours else _MOVED


def with_slashes(paths: list[str]) -> list[str]:
    """For records that have lost the final slash of a folder's URL."""
    folders = [f"{path}/" for path in paths if split(path)[1] and not {".", "?"} & set(path)]
    return [*paths, *folders]


def version_of(item: Item) -> list[str]:
    """Digests of the page as it was served, and of what it says. It has changed if both have.

    The first alone changes with the site's menu, and the second with the pipeline's rules. Links
    inside the site are in neither, since they change whenever their targets move.
    """
    said = fields(item) | {"title": title_of(item)}
    inside = urls.origin_of(crawled_root(item))
    for key in html_fields(item):
        tree = markup.parse(item[key], whole=key == "_content")
        hrefs = (href for _, href in markup.links_in(tree) if href.startswith(urls.WEB_SCHEMES))
        said[key] = [markup.text_of(tree), *(it for it in hrefs if not it.startswith(inside))]
    served = item.get("_content")
    both = [said if served is None else served, said if html_fields(item) else [said, served]]
    return [item.get("_served") or served_mark(both[0]), served_mark(both[1])]


def served_mark(content: object) -> str:
    return digest(pack(content)).hex()[:16]


def has_changed(before: list[str], now: list[str]) -> bool:
    return not any(old == new for old, new in zip(before, now, strict=False))
