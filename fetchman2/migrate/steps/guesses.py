"""Steps that learn from the links between all of a site's pages."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from urllib.parse import quote

from fetchman2.migrate import markup
from fetchman2.migrate.config import Option
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    ancestors,
    is_index,
    is_page,
    join,
    split,
    stem,
)
from fetchman2.migrate.links import Sitemap
from fetchman2.migrate.step import OFF, Spool, Step


def _spooled(items: Iterator[Item]) -> tuple[Spool, Sitemap]:
    sitemap = Sitemap()
    return Spool(items, sitemap.add), sitemap


def _targets(sitemap: Sitemap, item: Item, keys: list[str] | None = None) -> list[str]:
    return list(dict.fromkeys(path for _, path in sitemap.links(item, keys)))


def _named(*labels: str) -> str:
    return "/".join(quote(label.replace("/", " ").strip(". ") or "item") for label in labels)


class SiteMapper(Step):
    """Arranges pages as the site's own site map or breadcrumbs do."""

    declared = {
        "field": Option("", "A template's field that holds nested lists of links"),
        "breadcrumb_field": Option("", "A template's field that holds the links above each page"),
    }

    def prepare(self) -> bool:
        return bool(self.options["field"] or self.options["breadcrumb_field"])

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        spool, sitemap = _spooled(items)
        parents: dict[str, str | None] = {}  # Of each page that is placed, and of each label.
        labels: dict[str, str] = {}

        def place(trail: list[tuple[str | None, str]]) -> None:
            parent = None
            for path, label in trail:
                node = f"{parent}\n{label}" if path is None else path
                is_home = path is not None and is_index(path) and not split(path)[0]
                if not is_home:
                    parents.setdefault(node, parent)
                    labels.setdefault(node, label)
                    parent = node

        for item in spool:
            for link in markup.parse(item.get(self.options["field"], "")).iter("a"):
                entries = [_label_of(li) for li in link.iterancestors("li")][::-1]
                trail = [entry for entry in entries if entry is not link] + [link]
                place([_step(sitemap, item, element) for element in trail])
        for item in spool:
            if crumbs := item.get(self.options["breadcrumb_field"]):
                above = [_step(sitemap, item, link) for link in markup.parse(crumbs).iter("a")]
                own = item["_path"], item.get("title") or stem(item["_path"])
                place([crumb for crumb in above if crumb[0] not in (None, own[0])] + [own])
        for item in spool:
            if is_page(item) and item["_path"] in parents and self.applies(item):
                names, node = [], item["_path"]
                while node is not None:  # A parent was placed before its child, so this ends.
                    names.append(labels[node])
                    node = parents[node]
                self.move(item, _named(*reversed(names)))
            yield item


def _label_of(entry: markup.Element) -> markup.Element:
    """A list entry's own link, or else the entry itself."""
    own = (a for a in entry.iter("a") if next(a.iterancestors("li")) is entry)
    return next(own, entry)


def _step(sitemap: Sitemap, item: Item, element: markup.Element) -> tuple[str | None, str]:
    if element.tag == "a":
        href = element.get("href", "#")
        return None if href[:1] == "#" else sitemap.target(item, href), markup.text_of(element)
    return None, next(filter(None, map(str.strip, element.itertext())), "")


class IndexGuess(Step):
    """Makes a page that mostly links into one folder that folder's default page."""

    declared = {
        "condition": OFF,
        "min_links": Option("2", "The least number of its links that lead into the folder"),
        "max_uplinks": Option("2", "The most that lead elsewhere"),
    }

    def prepare(self) -> bool:
        self.min_links = self.options.number("min_links") or 1
        self.max_uplinks = self.options.number("max_uplinks") or 0
        return True

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        spool, sitemap = _spooled(items)
        indexed, candidates = set(), []
        for item in filter(is_page, spool):
            if is_index(item["_path"]):
                indexed.add(split(item["_path"])[0])
            elif self.applies(item):
                links = sitemap.links(item)
                targets = {path for element, path in links if element.tag == "a"}
                for folder, count in Counter(f for t in targets for f in ancestors(t)).items():
                    if count >= self.min_links and len(targets) - count <= self.max_uplinks:
                        candidates.append((folder, count, item["_path"]))
        chosen: dict[str, str] = {}
        for folder, _, path in sorted(candidates, key=lambda c: (-c[0].count("/"), -c[1])):
            if folder not in indexed and path not in chosen:
                indexed.add(folder)
                chosen[path] = folder
        for item in spool:
            if into := chosen.get(item["_path"]):
                self.move(item, join(into, split(item["_path"])[1]))
                item["_is_default"] = True
            yield item


class TitleGuess(Step):
    """Gives untitled items the commonest text of the links to them."""

    declared = {
        "condition": OFF,
        "ignore": Option(
            "next\nprevious\nprev\nback\nmore\nread more\nhere\nclick here\nclose\ndownload\n...",
            "Link texts that are no titles, one a line",
        ),
        "ignore_re": Option("", "Regexes of further such texts, one a line"),
    }

    def prepare(self) -> bool:
        self.patterns = self.options.patterns("ignore_re")
        return True

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        spool, sitemap = _spooled(items)
        ignored = {line.casefold() for line in self.options.lines("ignore")}
        texts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        users: Counter[str] = Counter()  # How many targets each text is used for.
        for item in spool:
            for element, path in sitemap.links(item):
                text = " ".join((element.get("alt") or markup.text_of(element)).split())
                names_a_part = "#" in element.get("href", "")
                is_address = text in (element.get("src"), element.get("href"))
                is_ignored = text.casefold() in ignored or any(
                    p.search(text) for p in self.patterns
                )
                if text and not (is_ignored or names_a_part or is_address):
                    users[text] += text not in texts[path]
                    texts[path][text] += 1
        for item in spool:
            if not item.get("title") and self.applies(item):
                own = (text for text, _ in texts[item["_path"]].most_common() if users[text] == 1)
                item["title"] = next(own, None) or item.get("_title") or stem(item["_path"])
                self.debug(item, f"titled {item['title']!r}")
            yield item


class AttachmentGuess(Step):
    """Puts what only one page links to, and links nowhere else itself, in a folder with it."""

    declared = {
        "condition": Option(OFF.default, "Whether `subitem` may join the page `item`"),
        "defaultpage": Option("index-html", "The page's name in its new folder"),
    }

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        spool, sitemap = _spooled(items)
        referrer: dict[str, int | None] = {}  # None: several.
        leaves: dict[str, int] = {}
        paths, folders = [], set()
        for number, item in enumerate(spool):
            paths.append(item["_path"])
            folders.update(ancestors(item["_path"]))
            targets = _targets(sitemap, item)
            for target in targets:
                referrer[target] = None if target in referrer else number
            if not targets and not (is_index(item["_path"]) or item.get("_is_default")):
                leaves[item["_path"]] = number
        moves: dict[int, str] = {}
        hosts = set()
        for path, number in leaves.items():
            if (host := referrer.get(path)) is None or path in folders:
                continue
            if self.applies(page := spool[host], subitem=spool[number]):
                folder, name = split(paths[host])
                if not (is_index(paths[host]) or page.get("_is_default")):
                    folder = join(folder, name.replace("?", "-").replace("/", "-"))
                    moves[host] = join(folder, self.options["defaultpage"])
                    hosts.add(host)
                moves[number] = join(folder, split(path)[1])
        for number, item in enumerate(spool):
            self.move(item, moves.get(number) or item["_path"])
            yield item | {"_is_default": True} if number in hosts else item


class HideGuess(Step):
    """Hides items from the navigation."""

    declared = {
        "condition": Option("", "Which items to hide"),
        "body_only": Option("false", "Also hide pages that only body text links to, and no menu"),
    }

    def prepare(self) -> bool:
        self.body_only = self.options.flag("body_only")
        return self.body_only or bool(self.options["condition"])

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        is_unlisted: Callable[[Item], bool] = lambda _: False  # noqa: E731
        if self.body_only:
            spool, sitemap = _spooled(items)
            items, is_unlisted = iter(spool), _unlisted(spool, sitemap)
        for item in items:
            if is_unlisted(item) or (self.options["condition"] and self.applies(item)):
                item[HIDDEN] = True
                self.debug(item, "hidden")
            yield item


def _unlisted(spool: Spool, sitemap: Sitemap) -> Callable[[Item], bool]:
    """A page's menus are what it has beside its content."""
    listed: set[str] = set()
    for item in filter(is_page, spool):
        if "_template" in item:
            listed.update(_targets(sitemap, item, ["_template"]))
        else:
            in_page = Counter(path for _, path in sitemap.links(item, ["_content"]))
            in_text = Counter(path for _, path in sitemap.links(item, ["text"]))
            listed.update(in_page - in_text)
    return lambda item: (
        is_page(item) and item["_path"] not in listed and item.get("_sort_order") != 0
    )
