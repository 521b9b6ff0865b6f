"""Turns paths into ids that Plone, file systems and URLs all accept, and relinks."""

import mimetypes
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from anyascii import anyascii

from fetchman2.migrate.config import Option
from fetchman2.migrate.items import Item, Names, is_file, is_index, join, stem
from fetchman2.migrate.step import Spool, Step
from fetchman2.migrate.steps.addfolders import AddFolders

MAX_ID = 100
# Plone refuses these, or takes them and then cannot show the item or its folder.
INVALID_IDS = """
acl_users aliases blocks contributors created creators description edit effective expires format get
icon id items iterkeys keys language layout login logout manage modified propdict propertysheets
rights search sharing sitemap subject text this title values view
"""
_SCRIPTS = (".php", ".asp", ".aspx", ".ashx", ".jsp", ".cgi", ".cfm")  # They serve any type.
Raw = tuple[str, ...]  # A path's segments, before they are tidied.


class Wish(NamedTuple):
    raw: Raw
    name: str
    extension: str | None  # None for what is no file.
    change: tuple[bool, bool]  # Whether tidying, and whether link_expr, changes its path.


def tidy(name: str) -> str:
    """Lower-case ASCII. Zope keeps a leading underscore, aq_ and a trailing __ to itself."""
    plain = re.sub(r"[^a-z0-9_.]+", "-", re.sub("['`]", "", anyascii(name).lower()))
    plain = re.sub(r"[-.]*\.[-.]*", ".", plain).strip("-._")[:MAX_ID].rstrip("-._")
    plain = re.sub(r"^(aq|portal)_", r"\1-", plain) or "item"
    return f"{plain}-1" if name.startswith("_") else plain


class UrlTidy(Step):
    """Gives every item a clean and unique path, and rewrites all links to match."""

    declared = {
        "link_expr": Option(
            r"python:modules['re'].sub(r'(?i)\.(x?html?|aspx?|php)(?=$|[?/])', '', item['_path'])",
            "An expression for the path, before it is tidied",
        ),
        "use_title": Option("python:False", "Which items to name after their titles"),
        "invalid_ids": Option("\n".join(INVALID_IDS.split()), "Ids that get a -1, one a line"),
    }

    def prepare(self) -> bool:
        self.link_expr = self.expression("link_expr", self.options["link_expr"] or "item/_path")
        self.use_title = self.expression("use_title", self.options["use_title"] or "false")
        return True

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        wishes: list[Wish] = []
        spool = Spool(items, lambda item: wishes.append(self._wish(item)))
        is_own = self.options["link_expr"] not in ("", self.declared["link_expr"].default)
        if is_own and not any(wish.change[1] for wish in wishes):
            self.say("link_expr changed no path. It sees paths such as news/a.html.")
        paths = _unique_paths(wishes, Names(set(self.options["invalid_ids"].split())))
        sitemap = self.migration.new_sitemap()
        for item, path in zip(spool, paths, strict=True):
            sitemap.add(item, path if self.applies(item) else None)
        for item, path in zip(spool, paths, strict=True):
            if self.applies(item):
                if not item.get("_title"):  # The old name reads better than the id will.
                    item["_title"] = stem(item["_path"])
                item["_folder_titles"] = _folder_titles(item["_path"])
                self.move(item, path)
            sitemap.relink(item)
            yield item

    def _wish(self, item: Item) -> Wish:
        address, _, query = str(self.link_expr(item)).lstrip("/").partition("?")
        *folders, name = map(unquote, address.split("/"))
        extension = None
        if is_file(item):
            name, extension = _split_extension(name, item.get("_mimetype", ""))
        name = "-".join(filter(None, (name, unquote(query)))) or ("file" if is_file(item) else "")
        raw = (*filter(None, folders), name)
        if item.get("title") and not is_index(item["_path"]) and self.use_title(item):
            name = str(item["title"]).lstrip("_")
        is_untidy = any(part and tidy(part) != part for part in (*folders, name))
        return Wish(raw, name, extension, (is_untidy, address != item["_path"]))


class Relinker(UrlTidy):
    """urltidy, followed by addfolders where the pipeline has none, as funnelweb's first had not."""

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        migration, tidied = self.migration, super().run(items)
        if any(isinstance(step, AddFolders) for step in migration.steps.values()):
            return tidied
        return iter(AddFolders(migration, self.name, migration["addfolders"], tidied))


def _folder_titles(path: str) -> list[str]:
    return [stem(name) for name in path.partition("?")[0].split("/")[:-1] if name]


def _split_extension(name: str, mimetype: str) -> tuple[str, str]:
    is_known = mimetype != "application/octet-stream"
    by_type = (is_known and mimetypes.guess_extension(mimetype)) or ""
    if match := re.fullmatch(r"(.+?)((?:\.tar)?\.[A-Za-z0-9]{1,8})", name):
        extension = match[2].lower()
        return match[1], (extension in _SCRIPTS and by_type) or extension
    return name, by_type


def _unique_paths(wishes: list[Wish], names: Names) -> list[str]:
    """A page shares its name with the folder of the same path. A final slash stays."""
    # What is unchanged goes first, so that its URL stays its own.
    order = sorted(range(len(wishes)), key=lambda number: wishes[number].change)
    owners: dict[Raw, int] = {}
    for number in order:
        if wishes[number].extension is None:
            owners.setdefault(wishes[number].raw, number)
    placed: dict[Raw, str] = {(): ""}

    def place(raw: Raw) -> str:
        for end in range(1, len(raw) + 1):
            if (part := raw[:end]) not in placed:
                folder = placed[part[:-1]]
                wanted = wishes[owners[part]].name if part in owners else part[-1]
                placed[part] = join(folder, names.claim(folder, tidy(wanted)))
        return placed[raw]

    paths = [""] * len(wishes)
    clashing = {n for n, it in enumerate(wishes) if it.extension is None and owners[it.raw] != n}
    for number in sorted(order, key=clashing.__contains__):
        raw, name, extension, _ = wishes[number]
        folder = place(raw[:-1])
        if extension is None and number not in clashing:
            paths[number] = place(raw) if name else join(folder, "")
        else:
            unique = names.claim(folder, tidy(name or "index"), extension or "")
            paths[number] = join(folder, unique)
    return paths
