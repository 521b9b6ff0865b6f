"""The site as files in a folder: HTML, or Markdown for a static site generator."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fetchman2.catalog import load
from fetchman2.migrate import markup
from fetchman2.migrate.config import Option
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    Names,
    content_bytes,
    fields,
    html_fields,
    is_file,
    is_page,
    join,
    split,
    title_of,
)
from fetchman2.migrate.links import Sitemap, old_addresses, relative
from fetchman2.migrate.step import Spool, Step
from fetchman2.web.request import digest


class OutputFolder:
    """Touches only the files that its manifest lists, which are those that it wrote."""

    def __init__(self, path: Path, owner: str, *, overwrite: bool, dry_run: bool) -> None:
        self._path, self._overwrite, self._dry_run = path, overwrite, dry_run
        self._manifest = path / f".fetchman2-{digest(owner.encode()).hex()[:8]}"
        listed = self._manifest.read_text("utf-8") if self._manifest.exists() else ""
        self._ours = {unquote(line) for line in listed.split()}
        self._current: set[str] = set()
        self.counts: Counter[str] = Counter()

    def write(self, name: str, content: bytes) -> None:
        file = self._path / name
        self._current.add(name)
        exists = os.path.lexists(file)
        if exists and file.read_bytes() == content:
            self.counts["unchanged"] += 1
            return
        if exists and name not in self._ours and not self._overwrite:
            raise FileExistsError(0, "a file of someone else's is there; see the option overwrite")
        self.counts["written"] += 1
        if not self._dry_run:
            file.parent.mkdir(parents=True, exist_ok=True)
            if name not in self._ours:  # Listed first, so that a killed run leaves no stranger.
                self._ours.add(name)
                with self._manifest.open("a", encoding="utf-8") as manifest:
                    manifest.write(quote(name) + "\n")
            file.write_bytes(content)

    def remove_stale(self) -> None:
        stale = [name for name in self._ours - self._current if name == _safe_path(quote(name))]
        self.counts["removed"] += len(stale)
        if stale and not self._dry_run:
            for name in stale:
                (self._path / name).unlink(missing_ok=True)
                with suppress(OSError):  # It is not empty.
                    os.removedirs((self._path / name).parent)
            kept = sorted(self._ours & self._current)
            self._manifest.write_text("".join(quote(name) + "\n" for name in kept), "utf-8")


def _safe_path(path: str) -> str:
    """Whatever the steps before have left in a path, it stays inside the folder."""
    names = (re.sub(r"[\x00-\x1f/\\?]|^\.+", "_", unquote(name)) for name in path.split("/"))
    return "/".join(name.encode()[:200].decode(errors="ignore") for name in names if name)


class LocalOutput(Step):
    declared = {
        "output": Option("", "The folder to write to; empty: the step is off"),
        "overwrite": Option("false", "Replace files that it did not write itself"),
    }
    extension = ""
    index = "index"

    def prepare(self) -> bool:
        self.overwrite = self.options.flag("overwrite")
        self.path = Path(self.options["output"]).expanduser()
        if self.path.is_file():
            raise self.options.error("output", f"{str(self.path)!r} is a file, not a folder.")
        return bool(self.options["output"])

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        migration = self.migration
        self.sitemap, self._names = Sitemap(migration.note_missing), Names()
        self._default_pages: set[str] = set()
        files: list[str | None] = []
        spool = Spool(items, lambda item: files.append(self._place(item)))
        self.study(spool)
        owner = f"{self.name} {migration.source}"
        folder = OutputFolder(self.path, owner, overwrite=self.overwrite, dry_run=migration.dry_run)
        for item, file in zip(spool, files, strict=True):
            if file is not None:
                item["_address"] = quote(self.address(file))
                self.debug(item, file)
                content = content_bytes(item) if is_file(item) else self.render(item, file).encode()
                try:
                    folder.write(file, content)
                except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
                    self.problem(file, f"not written: {error.strerror}.")
            yield item
        if migration.whole_site:
            folder.remove_stale()
        counts = ", ".join(f"{count:,} {what}" for what, count in folder.counts.items() if count)
        self.say(f"{self.path}: {counts or 'no files'}{' (dry run)' * migration.dry_run}.")

    def _place(self, item: Item) -> str | None:
        path = item["_path"]
        if "_defaultpage" in item:
            self._default_pages.add(join(path, item["_defaultpage"]))
            self._names.claim(_safe_path(path), self.index, self.extension)
        if not (is_page(item) or is_file(item) or "remoteUrl" in item) or not self.applies(item):
            return None
        folder, name = (_safe_path(part) for part in split(path))
        if is_file(item):
            name = self._names.claim(folder, *os.path.splitext(name.replace("/", "_") or "file"))
        elif path in self._default_pages:
            name = self.index + self.extension
        else:
            base = re.sub(r"\.html?$", "", name.replace("/", "_")) or "index"
            name = self._names.claim(folder, base, self.extension)
        self.sitemap.add(item, file := join(folder, name))
        return file

    def trees(self, item: Item, file: str) -> dict[str, markup.Element]:
        """The item's HTML, with links that lead from its file to the others."""
        if "remoteUrl" in item:
            url = escape(item["remoteUrl"])
            return {"text": markup.parse(f'<p><a href="{url}">{url}</a></p>')}
        here = quote(file)
        return {
            key: self.sitemap.relinked(item, key, lambda path, _: relative(here, quote(path)))
            for key in html_fields(item)
        }

    def study(self, spool: Spool) -> None:
        """See the whole site before the first page is rendered."""

    def address(self, file: str) -> str:
        return file

    def render(self, item: Item, file: str) -> str:
        raise NotImplementedError


class LocalUpload(LocalOutput):
    """Writes the new site as plain HTML files."""

    extension = ".html"

    def render(self, item: Item, file: str) -> str:
        trees = self.trees(item, file)
        head = '<!DOCTYPE html>\n<meta charset="utf-8">\n'
        if "_content" in trees:
            return head + markup.outer_html(trees["_content"]) + "\n"
        title = escape(title_of(item))
        lines = [f"<title>{title}</title>"]
        if "remoteUrl" in item:
            lines.append(f'<meta http-equiv="refresh" content="0; {escape(item["remoteUrl"])}">')
        lines += [
            f'<meta name="{escape(name)}" content="{escape(str(value))}">'
            for name, value in fields(item).items()
            if name not in trees and name != "title"
        ]
        lines += [f"<h1>{title}</h1>", *map(markup.inner_html, trees.values())]
        return head + "\n".join(lines) + "\n"


class Markdown(LocalOutput):
    """Writes the new site as Markdown with front matter, beside its images and files."""

    declared = {
        "heading": Option("true", "Begin each page with its title"),
        "index": Option("index", "The file name of a folder's default page, without .md"),
    }
    extension = ".md"

    def prepare(self) -> bool:
        self.heading = self.options.flag("heading")
        self.index = self.options["index"] or "index"
        return super().prepare()

    def study(self, spool: Spool) -> None:
        """Markdown has no ids, so each one that a link leads to is kept as an anchor."""
        self._anchors: defaultdict[str, set[str]] = defaultdict(set)
        for item in spool:
            for key in html_fields(item):
                if "#" in item[key]:
                    tree = markup.parse(item[key], whole=key == "_content")
                    for href in tree.xpath(".//@href[contains(., '#')]", smart_strings=False):
                        if (file := self.sitemap.target(item, href)) is not None:
                            self._anchors[file].add(unquote(href.partition("#")[2]))

    def address(self, file: str) -> str:
        if not file.endswith(".md"):
            return file
        folder, name = split(file.removesuffix(".md"))
        return join(folder, "" if name == self.index else f"{name}/")

    def render(self, item: Item, file: str) -> str:
        trees, to_markdown = self.trees(item, file), load("fetchman2.content:to_markdown")
        facts = {"title": title_of(item)} | {
            name: value for name, value in fields(item).items() if name not in (*trees, "title")
        }
        facts["weight"] = item.get("_sort_order", 0) + 1
        moved = [old for old in old_addresses(item) if old != "/" + item["_address"]]
        if aliases := [unquote(old) for old in moved if "?" not in old]:
            facts["aliases"] = aliases
        if item.get(HIDDEN):
            facts["hidden"] = True
        parts = list(map(_with_links_after_code, trees.values()))
        if self.heading and "_content" not in trees:
            parts.insert(0, markup.parse(f"<h1>{escape(title_of(item))}</h1>"))
        anchors = self._anchors.get(file, set())
        body = "\n\n".join(to_markdown(tree, anchors=anchors).strip() for tree in parts)
        front = "".join(f"{_yaml_key(name)}: {_yaml(value)}\n" for name, value in facts.items())
        return f"---\n{front}---\n\n{body.strip()}\n"


def _with_links_after_code(tree: markup.Element) -> markup.Element:
    """A Markdown code block cannot hold links, so they are listed below it."""
    for block in tree.xpath(".//pre[.//a[@href and normalize-space()]]"):
        labels = {link.get("href"): markup.text_of(link) for link in block.iterfind(".//a[@href]")}
        links = (
            f'<a href="{escape(h)}"><code>{escape(t)}</code></a>' for h, t in labels.items() if t
        )
        block.addnext(markup.parse(f"<p>{', '.join(links)}</p>")[0])
    return tree


def _yaml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z]\w{3,}", name) else _yaml(name)


def _yaml(value: Any) -> str:
    """JSON is YAML, once the characters that YAML forbids or breaks lines at are escaped."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub(
        "[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda m: json.dumps(m[0])[1:-1], text
    )
