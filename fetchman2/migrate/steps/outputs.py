"""The site as files in a folder: HTML, or Markdown for a static site generator."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fetchman2.catalog import load
from fetchman2.migrate import markup
from fetchman2.migrate.config import Option
from fetchman2.migrate.folder import OutputFolder, Record, safe_path
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    Names,
    ancestors,
    content_bytes,
    fields,
    html_fields,
    is_file,
    is_page,
    join,
    old_paths,
    split,
    title_of,
)
from fetchman2.migrate.links import old_addresses, relative
from fetchman2.migrate.oldsite import Source, Trace, version_of
from fetchman2.migrate.step import Spool, Step
from fetchman2.migrate.weights import weigh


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
        if not self.options["output"]:
            return False
        migration = self.migration
        self.folder = OutputFolder(
            self.path, f"{self.name} {migration.source}", migration.state_dir / "trash", self.note,
            overwrite=self.overwrite, dry_run=migration.dry_run,
        )  # fmt: skip
        self.traces = {name: self.trace(record) for name, record in self.folder.records.items()}
        migration.old_site.remembered += self.traces.values()
        return True

    def trace(self, record: Record) -> Trace:
        is_file = not record.name.endswith(self.extension)
        if record.origin is not None:
            return Trace(
                [record.origin], record.title, record.is_link,
                former=record.former, is_file=is_file, version=record.version,
            )  # fmt: skip
        if record.written:  # A step of the user's made the item.
            return Trace([])
        old_site, name = self.migration.old_site, record.name
        paths = old_site.guess(name.removesuffix(self.extension))
        paths += old_site.guess(name) if name.endswith(".html") else []
        return Trace(paths, is_guess=True, is_file=is_file)

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        spool, folder = Spool(items), self.folder
        self.sitemap = self.migration.new_sitemap()
        files = self._rearrange(spool)
        self.study(spool, files)
        folder_url = self.path.resolve().as_uri()
        for item, file in zip(spool, files, strict=True):
            if file is not None:
                item["_address"] = quote(self.address(file))
                if not self.migration.dry_run:
                    item["_output"] = f"{folder_url}/{quote(file)}"
                self.debug(item, file)
                content = content_bytes(item) if is_file(item) else self.render(item, file).encode()
                record = Record(file, item.get("_orig_path"), title_of(item), "remoteUrl" in item)
                before = folder.records.get(file, record).former
                record.former = self.migration.old_site.former_paths(item, before)
                try:
                    folder.write(record, content, partial(version_of, item))
                except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
                    self.problem(file, f"not written: {error.strerror}.")
            yield item
        folder.close()
        counts = ", ".join(f"{count:,} {what}" for what, count in folder.counts.items() if count)
        self.say(f"{self.path}: {counts or 'no files'}{' (dry run)' * self.migration.dry_run}.")

    def _rearrange(self, spool: Spool) -> list[str | None]:
        """Give each item its file, and move or remove the files of earlier runs to suit."""
        old_site = self.migration.old_site
        sources = {}
        for number, item in enumerate(spool):
            if (is_page(item) or is_file(item) or "remoteUrl" in item) and self.applies(item):
                sources[str(number)] = Source.of(item)
            else:
                old_site.left_out.update(old_paths(item))
        own, merged = old_site.match(self.traces, sources)
        claimed = set(own.values())
        unclaimed = {name: it for name, it in self.traces.items() if name not in claimed}
        gone = {name for name, it in unclaimed.items() if name in merged or old_site.is_gone(it)}
        kept = {name: it for name, it in unclaimed.items() if name not in gone}
        # Without a known old path, a file belongs to whichever item has its name.
        reserved = {name for name, it in kept.items() if it.paths and not it.is_guess}
        self._names, self._default_pages = Names(), set[str]()
        for name in reserved:
            self._names.claim(*split(name))
        self._reserved, self._holding = reserved, {it for n in reserved for it in ancestors(n)}
        files = [
            self._place(item, own.get(str(number)), is_written=str(number) in sources)
            for number, item in enumerate(spool)
        ]
        moves = {name: files[int(number)] or name for number, name in own.items()}
        taken, moved_to = set(files), set(moves.values())
        for name in sorted(unclaimed):
            if name in moved_to or (name in gone and name not in taken):
                self.folder.remove(name)
            elif name not in taken:
                self.folder.counts["kept"] += 1
                self.note(name, f"kept: {old_site.why_kept(kept[name])}")
                for path in kept[name].paths:
                    self.sitemap.add_kept(old_site.root + path, name)
        self.folder.move_all(moves)
        return files

    def _place(self, item: Item, before: str | None, *, is_written: bool) -> str | None:
        path, index = item["_path"], self.index + self.extension
        if "_defaultpage" in item and join(safe_path(path), index) not in self._reserved:
            self._default_pages.add(join(path, item["_defaultpage"]))
            self._names.claim(safe_path(path), index)
        if not is_written:
            return None
        folder, name = (safe_path(part) for part in split(path))
        if is_file(item):
            name = self._names.claim(folder, *os.path.splitext(name.replace("/", "_") or "file"))
        elif path in self._default_pages:
            name = index
        elif before == join(safe_path(path), index) and safe_path(path) in self._holding:
            folder, name = split(before)  # Its children are out of reach, but still here.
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

    def study(self, spool: Spool, files: list[str | None]) -> None:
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

    def trace(self, record: Record) -> Trace:
        if record.written:
            return super().trace(record)
        name, title = record.name, str(self._earlier(record.name, "title") or "")
        if not (aliases := self._earlier(name, "aliases")):
            return super().trace(record)._replace(title=title)
        # The aliases lack an old URL that has a query, or that is the new address as well.
        paths = [self.migration.old_site.path_at(str(it)) for it in (*aliases, self.address(name))]
        is_named = any(_letters(path) == _letters(name) for path in paths[:-1])
        return Trace(paths, title, is_guess=not is_named)

    def _earlier(self, file: str, key: str) -> Any:
        """A value in the front matter of a file that an earlier run wrote, or None."""
        if file.endswith(".md") and file in self.folder.records:
            front = self.folder.read(file).partition(b"\n---")[0]
            with suppress(ValueError):
                found = re.search(rb"(?m)^%s: (.*)" % key.encode(), front)
                return found and json.loads(found[1])
        return None

    def study(self, spool: Spool, files: list[str | None]) -> None:
        self._find_anchors(spool)
        # A folder's default page stands for the folder, among the folder's siblings.
        siblings: defaultdict[str, list[str]] = defaultdict(list)
        for file in files:
            if file and file.endswith(".md"):
                folder, name = split(file)
                siblings[split(folder)[0] if name == f"{self.index}.md" else folder].append(file)
        self._weights: dict[str, int] = {}
        for group in siblings.values():
            before = [self._earlier(file, "weight") for file in group]
            weights = weigh([it if isinstance(it, int) else None for it in before])
            self._weights.update(zip(group, weights, strict=True))

    def _find_anchors(self, spool: Spool) -> None:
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
        facts["weight"] = self._weights[file]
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


def _letters(path: str) -> str:
    """What tidying leaves of a path, more or less."""
    bare = re.sub(r"(?i)(-\d)?(/?index)?(\.\w+|/)?$", "", unquote(path))
    return re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", bare).lower())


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
