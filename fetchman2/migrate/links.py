"""Which item a link leads to, and rewriting links once items have moved.

A link knows an item by its `_origin`, and is read against its own page's `_base`. After a
relinking, both lie under INSIDE, so that a link back to the old site is never taken for a new path.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote

from fetchman2.migrate import markup
from fetchman2.migrate.items import Item, html_fields, old_paths
from fetchman2.migrate.markup import Element
from fetchman2.web import urls

INSIDE = "http://migrated.invalid/"
FOLDER = "http://folder.invalid/"  # Stands in for a `file:` site, since requests are http(s).

Address = Callable[[str, Element], str]  # From a target's path and the linking element, a link.


def crawled_root(item: Item) -> str:
    site: str = item.get("_site_url", INSIDE)
    return site if site.startswith(urls.WEB_SCHEMES) else FOLDER


def _base(item: Item) -> str:
    return str(item.get("_base") or f"{crawled_root(item)}{item.get('_origin', item['_path'])}")


@lru_cache(maxsize=16_384)
def _join(base: str, href: str) -> str:
    url = urls.join(base, href)
    return url if type(url) is urls.DeadLink else urls.canonical(url)


def resolve(base: str, href: str) -> str:
    """A link's URL in canonical form and without its fragment, or a DeadLink."""
    href = href.partition("#")[0].strip()
    if href and href[0] != "?":  # The pages of one folder share these.
        base = base.partition("?")[0].rpartition("/")[0] + "/"
    return _join(base, href)


def relative(source: str, target: str) -> str:
    """The link from one path to another."""
    here, there = source.partition("?")[0].split("/")[:-1], target.split("/")
    shared = 0
    while shared < min(len(here), len(there) - 1) and here[shared] == there[shared]:
        shared += 1
    link = "../" * (len(here) - shared) + "/".join(there[shared:])
    return f"./{link}" if not link or link[0] in "/?" or ":" in link.partition("/")[0] else link


def as_url_path(path: str) -> str:
    return quote(path, safe="/%?=&@+,;~")


class Sitemap:
    """The path that each item has now, by the URLs that links know it by."""

    def __init__(
        self,
        missing: Callable[[Item, str], None] | None = None,
        elsewhere: Mapping[str, str] | None = None,
    ) -> None:
        """`elsewhere` has the URLs that redirect to other sites, and where to."""
        self._elsewhere = elsewhere or {}
        self._paths: dict[str, str] = {}
        self._missing = missing

    def add(self, item: Item, path: str | None = None) -> None:
        if "_origin" not in item and "_orig_path" not in item:
            return  # A folder that was added.
        if _base(item).startswith(INSIDE):
            known = [INSIDE + as_url_path(item["_origin"])]
        else:
            root = crawled_root(item)
            known = [root + old for old in old_paths(item) or [item["_origin"]]]
            known += [root.rstrip("/")] if root in known else []
        for url in known:
            self._paths[resolve(INSIDE, url)] = item["_path"] if path is None else path

    def add_kept(self, url: str, path: str) -> None:
        """For what is no item now, but stays in the output. Links to it lead there still."""
        self._paths.setdefault(url, path)

    def target(self, item: Item, href: str) -> str | None:
        return self._paths.get(resolve(_base(item), href))

    def links(self, item: Item, keys: list[str] | None = None) -> Iterator[tuple[Element, str]]:
        """The links in a page's content to other items, with the paths of those."""
        for key in html_fields(item) if keys is None else keys:
            root = markup.parse(item.get(key) or "", whole=key in ("_content", "_template"))
            for element, href in markup.links_in(root):
                if (path := self.target(item, href)) is not None and path != item["_path"]:
                    yield element, path

    def relinked(self, item: Item, key: str, address: Address) -> Element:
        """The field's tree, with each link to an item written by `address`."""
        base, root = _base(item), crawled_root(item)

        def replace(element: Element, href: str) -> str | None:
            if href[0] == "#":
                return href
            url, (_, mark, fragment) = resolve(base, href), href.partition("#")
            if url in self._elsewhere and not markup.is_hyperlink(element):
                return self._elsewhere[url]  # A Link is a page, and cannot be shown as an image.
            if (path := self._paths.get(url)) is not None:
                return address(path, element) + mark + fragment
            if type(url) is urls.DeadLink or base.startswith(INSIDE):
                return href
            if self._missing and url.startswith(root) and element.tag not in ("link", "script"):
                self._missing(item, url.removeprefix(root))
            # What was not migrated stays on the old site, which a bare folder does not have.
            return None if url.startswith(FOLDER) else urls.join(base, href)

        tree = markup.parse(item[key], whole=key == "_content")
        for declared in tree.xpath(".//base | .//meta[@charset or @http-equiv]"):
            declared.drop_tree()  # They describe the old file.
        markup.rewrite_links(tree, replace)
        return tree

    def relink(self, item: Item) -> None:
        """Make the item's links relative to where it is now."""
        source = as_url_path(item["_path"])
        for key in html_fields(item):
            tree = self.relinked(item, key, lambda path, _: relative(source, as_url_path(path)))
            item[key] = markup.outer_html(tree) if key == "_content" else markup.inner_html(tree)
        if "_origin" in item or "_orig_path" in item:
            item["_origin"], item["_base"] = item["_path"], INSIDE + source


def old_addresses(item: Item) -> list[str]:
    """The item's old URLs, from their host's root. A bare folder counts as the root."""
    root = crawled_root(item)
    return [root.removeprefix(urls.origin_of(root)) + path for path in old_paths(item)]
