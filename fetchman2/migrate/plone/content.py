"""Items as Plone objects: where each goes, and the JSON that describes it."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from fetchman2.migrate import markup
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    content_bytes,
    fields,
    html_fields,
    is_file,
    is_folder,
    is_page,
    join,
    split,
    title_of,
)
from fetchman2.migrate.links import relative
from fetchman2.migrate.migration import Migration
from fetchman2.migrate.oldsite import Source
from fetchman2.migrate.plone.layout import Layout, Wish
from fetchman2.migrate.plone.target import Target
from fetchman2.migrate.step import Spool

MAX_TITLE, MAX_DESCRIPTION = 1024, 10_000


class Content:
    """In Volto a page can hold items and has no default page: a folder and its page are one."""

    def __init__(self, spool: Spool, target: Target, migration: Migration) -> None:
        self._spool, self._target, self._sitemap = spool, target, migration.new_sitemap()
        self._merged: dict[str, Item] = {}  # By the page's path, what it takes from its folder.
        wishes: dict[int, Wish] = {}  # By position in the spool.
        for number, item in enumerate(spool):
            path = item["_path"].rstrip("/")
            if target.is_volto and path and "_defaultpage" in item:
                self._merged[join(path, item["_defaultpage"])] = {HIDDEN: item.get(HIDDEN)}
                continue
            path = unquote(split(path)[0] if path in self._merged else path)
            facts = self.type_of(item), is_folder(item), is_page(item)
            wishes[number] = Wish(path, Source.of(item), *facts)
        if (key := (Layout, target)) not in migration.shared:  # The first step's holds for all.
            migration.shared[key] = Layout(target, migration.old_site, list(wishes.values()))
        layout: Layout = migration.shared[key]
        self.layout, self._wishes = layout, wishes
        self.paths = {n: layout.paths.get(wish.path, wish.path) for n, wish in wishes.items()}
        self._types = {path: wishes[number].type for number, path in self.paths.items()}
        for number, path in self.paths.items():
            self._sitemap.add(spool[number], path)
        for uid in layout.traces.keys() & target.places.keys() - {
            *layout.own.values(),
            *layout.merged,
        }:
            if not migration.old_site.is_gone(trace := layout.traces[uid]):
                path = target.places[uid]
                self._types.setdefault(path, target.objects[path].type)
                for old in trace.paths:
                    self._sitemap.add_kept(migration.old_site.root + old, path)

    def __iter__(self) -> Iterator[tuple[str, Item]]:
        """Each item with its path in the target, and as `_wish` the one that it asked for."""
        for number, path in self.paths.items():
            item, wish = self._spool[number], self._wishes[number].path
            if wish in self.layout.wrapped:
                yield split(path)[0], self._folder_around(item, path) | {"_wish": wish}
            yield path, item | self._merged.get(item["_path"], {}) | {"_wish": wish}

    def _folder_around(self, page: Item, path: str) -> Item:
        folder, name = split(path)
        shared = {key: page[key] for key in ("_path", "_transitions", HIDDEN) if key in page}
        kind = self._target.objects[folder].type if folder in self._target.objects else "Folder"
        own = {"_type": kind, "_is_folder": True, "_is_spare": True, "_defaultpage": name}
        return shared | own | {"title": title_of(page)}

    def type_of(self, item: Item) -> str:
        kind: str = item.get("_type") or ("File" if is_file(item) else "Document")
        return "Document" if kind == "Folder" and self._target.is_volto else kind

    def fields(self, path: str, item: Item) -> dict[str, Any]:
        body = fields(item)
        body["title"] = title_of(item)[:MAX_TITLE].strip()
        body["description"] = " ".join(str(item.get("description") or "").split())[:MAX_DESCRIPTION]
        words = ""
        for key in html_fields(item):
            tree = self._sitemap.relinked(item, key, lambda to, link: self._link(path, to, link))
            tree = markup.only_body(tree) if key == "_content" else tree
            body[name := key.replace("_content", "text")] = markup.inner_html(tree)
            if name == "text" and self._target.is_volto:
                words = markup.text_of(tree)
        if is_file(item):
            body["image" if item.get("_type") == "Image" else "file"] = {
                "data": b64encode(content_bytes(item)).decode(),
                "encoding": "base64",
                "filename": split(path)[1],
                "content-type": item.get("_mimetype") or "application/octet-stream",
            }
        elif self._target.is_volto and "remoteUrl" not in item:
            text = {"@type": "html", "html": body.get("text"), "searchableText": words}
            main = text if body.pop("text", None) is not None else {"@type": "listing"}
            body["blocks"] = {"title": {"@type": "title"}, "main": main}
            body["blocks_layout"] = {"items": ["title", "main"]}
        elif "text" in body:
            body["text"] = {"data": body["text"], "content-type": "text/html", "encoding": "utf-8"}
        return body

    def _link(self, source: str, path: str, element: markup.Element) -> str:
        if not self._target.is_volto:
            return relative(quote(source), quote(path))
        # Volto shows an HTML block as it is, and an object's own URL is always a page.
        views = {"Image": "/@@images/image", "File": "/@@download/file"}
        return self._target.prefix + quote(path) + views.get(self._types[path], "")
