"""The step that gives each item its object in Plone, in its place."""

from collections import defaultdict
from urllib.parse import unquote

from fetchman2.errors import UsageError
from fetchman2.migrate.config import Option
from fetchman2.migrate.items import HIDDEN, Item, is_folder, join, split
from fetchman2.migrate.oldsite import version_of
from fetchman2.migrate.plone.client import Rejected
from fetchman2.migrate.plone.edits import digest_of
from fetchman2.migrate.plone.ledger import Entry
from fetchman2.migrate.plone.steps import Hide, PloneStep


class Upload(PloneStep):
    """Creates what is missing, with its fields, and sets the order and the default pages."""

    declared = {
        "target": Option("", "http://USER:PASSWORD@HOST/SITE, or a folder in it; empty: no upload"),
        "overwrite": Option("false", "Take over objects that it did not create itself"),
    }

    def prepare(self) -> bool:
        self.overwrite = self.options.flag("overwrite")
        return super().prepare()

    def work(self) -> None:
        target = self.target
        self._check_types()
        self._note_versions()
        self._replaced: list[str] = []  # The UIDs of folders whose children are moving out.
        was_empty = all(target.entry(path) for path in target.objects if path)
        uids: dict[str, str] = {}  # By the path that was planned.
        default_pages = {}
        for planned, item in self.chosen():
            path = self._path_now(planned, item, uids)
            with self.reporting(path):
                target.refused.add(path)
                if not path or self._ensure(path, item):
                    target.refused.remove(path)
                    uids[planned] = uid = target.objects[path].uid
                    default_pages[uid] = unquote(item.get("_defaultpage", ""))
        for path in map(target.places.__getitem__, reversed(self._replaced)):
            if target.inside(path) == [path]:
                with self.reporting(path):
                    self.discard(path, " for its type")
        places = {plan: target.places[uid] for plan, uid in uids.items() if uid in target.places}
        self.layout.paths = {wish: places.get(it, it) for wish, it in self.layout.paths.items()}
        children: defaultdict[str, list[str]] = defaultdict(list)
        for path in filter(None, places.values()):
            if (entry := target.entry(path)) and not entry.is_pinned:
                children[split(path)[0]].append(split(path)[1])
        for folder, names in children.items():
            # Of a folder that is not ours only the target itself has an entry, for these notes.
            entry = target.entry(folder)
            if not folder and not entry:
                entry = Entry(self.migration.source, target.objects[""].uid)
            with self.reporting(folder):
                self._arrange(folder, names, entry)
                page = default_pages.get(target.objects[folder].uid)
                if entry and page in names and (folder or was_empty or self.overwrite):
                    self._set_default_page(folder, str(page), entry)

    def _path_now(self, planned: str, item: Item, uids: dict[str, str]) -> str:
        """What an editor has placed goes along when its folder moves, and so do its children."""
        target, (folder, name) = self.target, split(planned)
        uid = self.layout.own.get(item["_wish"], "")
        if uid in target.places and target.entry_of(uid).is_pinned and not item.get("_is_spare"):
            return target.places[uid]
        return join(target.places.get(uids.get(folder, ""), folder), name) if planned else ""

    def _check_types(self) -> None:
        """Before anything is written, since Plone would refuse the items one by one."""
        target = self.target
        new = {path: self.content.type_of(item) for path, item in self.chosen() if path}
        at_top = {
            kind for path, kind in new.items() if "/" not in path and path not in target.objects
        }
        lacking = {kind for kind in set(new.values()) if not target.has_type(kind)}
        if lacking := lacking | (at_top and at_top - target.addable_types()):
            raise UsageError(
                f"{self.name}: {target.client.url} takes no type {' or '.join(sorted(lacking))}, "
                "so nothing was uploaded. Install or allow it there, or keep Plone's own types: "
                "--changetype:value= turns that step off."
            )

    def _note_versions(self) -> None:
        """Where the ledger lacks one, what was sent can still tell, until something moves."""
        for _, item in self.content:
            uid = self.layout.own.get(item["_wish"])
            if uid and not (entry := self.target.entry_of(uid)).version:
                path = self.target.places[uid]
                if digest_of(self.content.fields(path, item)) == entry.sent:
                    entry.version = version_of(item)
                    self.target.ledger.put(path, entry)

    def _ensure(self, path: str, item: Item) -> bool:
        """Whether there is now an object for the item, or a folder for its children."""
        target, layout = self.target, self.layout
        if (folder := split(path)[0]) in target.refused:
            self.did("left out, as inside what was left out", path)
            return False
        if folder not in target.objects:
            raise Rejected("Its folder is missing.")
        remote, uid = target.objects.get(path), layout.own.get(item["_wish"], "")
        if remote and (item.get("_is_spare") or item["_wish"] in layout.borrowed):
            return True
        if item.get("_is_spare") or uid not in target.places:
            uid = ""
        if uid and target.entry_of(uid).is_pinned:
            self._record(path, item)
            return True
        if remote and not target.entry(path):
            if not self.overwrite:
                if remote.is_folder and is_folder(item):
                    return True
                raise Rejected("What is there was not created from this site; see `overwrite`.")
            self.did("taken over", path, Entry(self.migration.source, remote.uid))
            uid = uid or remote.uid
        if remote and remote.uid != uid:
            target.move_aside(path)
        if uid and target.objects[target.places[uid]].type != self.content.type_of(item):
            self._retire(target.places[uid], path)
        elif uid:
            self._record(target.places[uid], item)
            if target.places[uid] != path:
                target.move(target.places[uid], path)
                self.did("moved", path)
            return True
        return self._create(path, item)

    def _record(self, path: str, item: Item) -> None:
        entry = self.target.ledger.entries[path]
        former = self.migration.old_site.former_paths(item, entry.former)
        if (entry.wish, entry.origin, entry.is_folder) != _identity(item) or former != entry.former:
            entry.former = former
            entry.wish, entry.origin, entry.is_folder = _identity(item)
            self.target.ledger.put(path, entry)

    def _retire(self, old: str, path: str) -> None:
        """An object cannot change its type, so it makes way for a new one."""
        target = self.target
        if (inside := target.inside(old)) == [old]:
            return self.discard(old, " for its type")
        if not self.overwrite and not all(map(target.entry, inside)):
            raise Rejected("It should change its type, but holds what others created.")
        old = target.move_aside(old) if old == path else old
        self._record(old, {"_wish": old, "_is_folder": True})
        self._replaced.append(target.objects[old].uid)

    def _create(self, path: str, item: Item) -> bool:
        target, kind = self.target, self.content.type_of(item)
        body = self.content.fields(path, item)
        if not item.get("_content", True) and "text" not in body:
            self.did("left out, as Plone takes no empty file", path)
            return False
        hidden = bool(item.get(HIDDEN)) and self._is_hidden_later(path, item)
        entry = Entry(self.migration.source, sent=digest_of(body), hidden=hidden)
        entry.wish, entry.origin, entry.is_folder = _identity(item)
        entry.version = version_of(item)
        body |= {"@type": kind} | ({"exclude_from_nav": True} if hidden else {})
        target.create(path, body, entry, is_folder=is_folder(item))
        self.did("created", path)
        return True

    def _is_hidden_later(self, path: str, item: Item) -> bool:
        """If so, doing it now saves a call."""
        steps = (step for step in self.migration.steps.values() if isinstance(step, Hide))
        return any(
            s.active and s.target is self.target and s.applies(item, proxy=None) for s in steps
        )

    def _arrange(self, folder: str, names: list[str], entry: Entry | None) -> None:
        target = self.target
        # With the UIDs, since an object that is made anew goes last.
        uids = [target.objects[join(folder, name)].uid for name in names]
        if entry is None or entry.order != digest_of(uids):
            moves = len(names) > 1 and target.arrange(
                folder, names, entry.arranged if entry else []
            )
            self.counts["reordered"] += moves or 0
            if entry is not None:
                entry.order = digest_of(uids)
                entry.arranged = entry.arranged if moves is None else uids
                target.ledger.put(folder, entry)

    def _set_default_page(self, folder: str, name: str, entry: Entry) -> None:
        uid = self.target.objects[join(folder, name)].uid
        if not self.target.is_volto and entry.default_page != uid:
            self.target.select_default_page(folder, name)
            entry.default_page = uid
            self.did("default pages set", folder, entry)


def _identity(item: Item) -> tuple[str, str | None, bool]:
    return item["_wish"], item.get("_orig_path"), is_folder(item) and "_orig_path" not in item
