"""Completes the tree: every item gets its parents, and every folder its default page."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fetchman2.migrate.config import Option
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    Names,
    ancestors,
    is_folder,
    is_page,
    join,
    split,
    stem,
    title_of,
)
from fetchman2.migrate.step import Spool, Step


@dataclass(slots=True)
class Node:
    path: str
    title: str
    number: int | None = None  # In the spool. None for a folder that is added.
    is_folder: bool = True
    is_page: bool = False
    is_default: bool = False
    is_hidden: bool = False


class AddFolders(Step):
    """Adds the folders, and sorts the items: parents first, siblings in order of discovery."""

    declared = {
        "default_pages": Option(
            "index.html\nindex\nindex-html\nindex.asp\nindex.php",
            "Names that make a page its folder's default page, best first",
        ),
        "default_containers": Option("Folder", "Types that can hold items; the first is added"),
    }

    def prepare(self) -> bool:
        self.containers = self.options.lines("default_containers") or ["Folder"]
        self.default_pages = self.options["default_pages"].split()
        return True

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        nodes: list[Node] = []
        orders: list[float] = []
        titles: dict[str, str] = {}

        def look(item: Item) -> None:
            holds = is_folder(item) or item.get("_type") in self.containers
            facts = is_page(item), bool(item.get("_is_default")), bool(item.get(HIDDEN))
            nodes.append(Node(item["_path"], title_of(item), len(nodes), holds, *facts))
            orders.append(item.get("_sort_order", float("inf")))
            old_names = reversed(item.get("_folder_titles", ()))
            for folder, title in zip(ancestors(item["_path"]), old_names, strict=False):
                titles.setdefault(folder, title)

        spool = Spool(items, look)
        before = [node.path for node in nodes]
        children = _tree(sorted(nodes, key=lambda node: orders[node.number or 0]), titles)
        sitemap = None
        if before != [node.path for node in nodes] or not self._is_relinked(spool):
            sitemap = self.migration.new_sitemap()
            for item, node in zip(spool, nodes, strict=True):
                sitemap.add(item, node.path)
        for node, default in self._walk(children):
            if node.number is None:
                item = self._folder(node, default, children)
            else:
                item = spool[node.number]
                self.move(item, node.path)
                if sitemap:
                    sitemap.relink(item)
            if default:
                item["_defaultpage"] = split(default.path)[1]
            yield item

    def _is_relinked(self, spool: Spool) -> bool:
        return all(item.get("_origin", item["_path"]) == item["_path"] for item in spool)

    def _walk(self, children: dict[str, list[Node]]) -> Iterator[tuple[Node, Node | None]]:
        """Depth first from the root. Each folder comes with its default page, which is next."""
        stack = [Node("", "Home")]
        while stack:
            node = stack.pop()
            inside = children.get(node.path, []) if node.is_folder else []
            pages = {split(it.path)[1]: it for it in inside if it.is_page and not it.is_folder}
            by_name = (pages[name] for name in self.default_pages if name in pages)
            default = next((it for it in pages.values() if it.is_default), next(by_name, None))
            yield node, default
            stack += sorted(inside, key=lambda it: it is not default)[::-1]

    def _folder(self, node: Node, default: Node | None, children: dict[str, list[Node]]) -> Item:
        folder = {"_path": node.path, "_type": self.containers[0], "_is_folder": True}
        folder["title"] = default.title if default else node.title
        # Nobody looks for a folder of images in the navigation.
        if node.path and (default.is_hidden if default else not _shows_a_page(node, children)):
            folder[HIDDEN] = True
        self.debug(folder, "added")
        return folder


def _tree(nodes: list[Node], titles: dict[str, str]) -> dict[str, list[Node]]:
    """Each folder's children. A page that stands where a folder must be moves into it."""
    folders = {""} | {folder for node in nodes for folder in ancestors(node.path.rstrip("/"))}
    taken = {node.path for node in nodes}
    homeless = []
    for node in nodes:
        bare = node.path.rstrip("/")
        if bare and (node.is_folder or not (bare in folders or bare in taken)):
            node.path = bare
        elif bare in folders or bare != node.path:
            homeless.append(node)
    names = Names()
    for path in folders | {node.path for node in nodes}:
        names.claim(*split(path))
    for node in sorted(homeless, key=lambda node: not node.path.endswith("/")):
        bare = node.path.rstrip("/")
        if bare not in folders:  # Both a and a/ are pages.
            node.path = join(split(bare)[0], names.claim(*split(bare)))
        else:
            name = names.claim(bare, "index")
            node.path, node.is_default = join(bare, name), name == "index"
    known = {"", *(node.path for node in nodes)}
    children: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for folder in reversed(ancestors(node.path)):
            if folder not in known:
                known.add(folder)
                children[split(folder)[0]].append(Node(folder, titles.get(folder) or stem(folder)))
        children[split(node.path)[0]].append(node)
    for siblings in children.values():
        _sort_numbered_folders(siblings)
    return children


def _sort_numbered_folders(siblings: list[Node]) -> None:
    """Years and months go in order, in the places that such folders have among the others."""
    names = [split(node.path)[1] for node in siblings]
    places = [n for n, node in enumerate(siblings) if node.is_folder and names[n].isdecimal()]
    ordered = [siblings[n] for n in sorted(places, key=lambda n: (len(names[n]), names[n]))]
    for place, node in zip(places, ordered, strict=True):
        siblings[place] = node


def _shows_a_page(folder: Node, children: dict[str, list[Node]]) -> bool:
    stack = [folder]
    while stack:
        node = stack.pop()
        if node.is_page and not node.is_hidden:
            return True
        stack += children.get(node.path, ()) if node.is_folder else ()
    return False
