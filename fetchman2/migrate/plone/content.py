"""Items as Plone objects: where each goes, and the JSON that describes it."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from fetchman2.migrate import markup
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    content_bytes,
    fields,
    html_fields,
    is_file,
    join,
    split,
    title_of,
)
from fetchman2.migrate.links import Sitemap, relative
from fetchman2.migrate.plone.target import Target
from fetchman2.migrate.step import Spool
from fetchman2.web.request import digest

MAX_TITLE, MAX_DESCRIPTION = 1024, 10_000


class Content:
    """In Volto a page can hold items and has no default page: a folder and its page are one."""

    def __init__(self, spool: Spool, target: Target, sitemap: Sitemap) -> None:
        self._spool, self._target, self._sitemap = spool, target, sitemap
        self.paths: dict[int, str] = {}  # By position in the spool.
        self._merged: dict[str, Item] = {}  # By the page's path, what it takes from its folder.
        self._types: dict[str, str] = {}
        for number, item in enumerate(spool):
            path = item["_path"].rstrip("/")
            if target.is_volto and path and "_defaultpage" in item:
                self._merged[join(path, item["_defaultpage"])] = {HIDDEN: item.get(HIDDEN)}
                continue
            self.paths[number] = path = unquote(split(path)[0] if path in self._merged else path)
            self._types[path] = self.type_of(item)
            sitemap.add(item, path)

    def __iter__(self) -> Iterator[tuple[str, Item]]:
        for number, path in self.paths.items():
            item = self._spool[number]
            yield path, item | self._merged.get(item["_path"], {})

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


def digest_of(value: Any) -> str:
    return digest(msgspec.json.encode(value, order="sorted")).hex()
