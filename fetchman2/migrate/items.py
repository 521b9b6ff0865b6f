"""An item is a plain dict. Keys with a leading underscore are the pipeline's; others are fields."""

import re
from collections.abc import Container
from typing import Any
from urllib.parse import unquote

Item = dict[str, Any]

HTML_TYPES = ("text/html", "application/xhtml+xml")
HIDDEN = "_exclude-from-navigation"


def is_page(item: Item) -> bool:
    is_html = item.get("_mimetype") in HTML_TYPES or "text" in item
    return is_html and item.get("_type") not in ("File", "Image")


def is_unmatched(item: Item) -> bool:
    """Whether it is a page that no template has read yet."""
    return is_page(item) and "_content" in item and "_matched" not in item


def is_folder(item: Item) -> bool:
    return bool(item.get("_is_folder")) or item.get("_type") == "Folder"


def is_file(item: Item) -> bool:
    return "_content" in item and not is_page(item)


def html_fields(item: Item) -> list[str]:
    """The keys that hold a page's content: its fields, or else the whole page."""
    if not is_page(item):
        return []
    keys = [*item.get("_html_fields", ()), "text" if "text" in item else "_content"]
    return [key for key in dict.fromkeys(keys) if isinstance(item.get(key), str)]


def fields(item: Item) -> Item:
    return {key: value for key, value in item.items() if not key.startswith("_")}


def content_bytes(item: Item) -> bytes:
    content: str | bytes = item["_content"]
    return content.encode() if isinstance(content, str) else content


def split(path: str) -> tuple[str, str]:
    """A path's folder and its name, with any query. A path that ends in a slash has no name."""
    address, mark, query = path.partition("?")
    folder, _, name = address.rpartition("/")
    return folder, name + mark + query


def is_index(path: str) -> bool:
    """Whether this is by its name the page of its folder."""
    return re.fullmatch(r"(?i)(index([.-]\w+)?)?", split(path)[1]) is not None


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def ancestors(path: str) -> list[str]:
    """The folders above a path, nearest first, without the root."""
    folders = []
    while path := split(path)[0]:
        folders.append(path)
    return folders


def stem(path: str) -> str:
    return re.sub(r"(?<=.)\.\w{1,5}$", "", unquote(split(path.rstrip("/"))[1]))


def title_of(item: Item) -> str:
    title = item.get("title") or item.get("_title") or stem(item["_path"]) or "Home"
    return " ".join(str(title).split())


def old_paths(item: Item) -> list[str]:
    """Every path under which the old site served this item."""
    return [item["_orig_path"], *item.get("_aliases", ())] if "_orig_path" in item else []


class Names:
    """Hands out names that are unique in their folder: a, a-1, a-2."""

    def __init__(self, reserved: Container[str] = ()) -> None:
        self._reserved = reserved
        self._taken: dict[tuple[str, str], int] = {}

    def claim(self, folder: str, base: str, extension: str = "") -> str:
        wanted = name = base + extension
        number = self._taken.get((folder, wanted), 0)
        while (folder, name) in self._taken or name in self._reserved:
            number += 1
            name = f"{base}-{number}{extension}"
        self._taken[folder, name] = 0
        self._taken[folder, wanted] = number
        return name
