"""Where each item goes in a target that holds the work of earlier runs, and of editors."""

from itertools import count
from typing import NamedTuple

from fetchman2.migrate.items import ancestors, join, split
from fetchman2.migrate.oldsite import OldSite, Source
from fetchman2.migrate.plone.target import Target


class Wish(NamedTuple):
    """An item, with the path that the pipeline gave it."""

    path: str
    source: Source
    type: str
    is_folder: bool
    is_page: bool


class Layout:
    """An item keeps its object wherever it goes. What has to stay where it is, stays.

    All is keyed by the wished path. Nothing here writes to Plone.
    """

    def __init__(self, target: Target, old_site: OldSite, wishes: list[Wish]) -> None:
        self._target, self._old_site = target, old_site
        self.traces = target.traces(old_site)  # By UID.
        pages = {wish.path: wish.source.paths[:1] for wish in wishes if wish.source.paths}
        for uid, trace in self.traces.items():
            place = target.places[uid]
            # The page that asks for its place is a better guess than any made from its name.
            if trace.is_guess and (paths := pages.get(place) or pages.get(join(place, "index"))):
                self.traces[uid] = trace._replace(paths=paths)
        self.own, self.merged = old_site.match(self.traces, {it.path: it.source for it in wishes})
        self.paths = {"": ""}
        self.wrapped: set[str] = set()  # Pages that stay in their folder, though it is not needed.
        self.borrowed: set[str] = set()  # Folders whose part is played by a page that is kept.
        self._claimed = set(self.own.values())
        self._taken = {""}
        self._wished = {wish.path for wish in wishes}
        moved_folders = {
            entry.wish: entry.uid
            for entry in target.own().values()
            if entry.is_pinned and entry.is_folder
        }
        for wish in wishes:
            if wish.is_folder and wish.path in moved_folders:
                self._claim(wish, moved_folders[wish.path])
        for wish in wishes:
            if wish.path not in self.paths:
                self.paths[wish.path] = path = self._place(wish)
                self._taken.add(path)

    def _claim(self, wish: Wish, uid: str) -> None:
        self.own[wish.path] = uid
        self._claimed.add(uid)
        self.merged.pop(uid, None)

    def _place(self, wish: Wish) -> str:
        target = self._target
        if (uid := self.own.get(wish.path)) and target.entry_of(uid).is_pinned:
            return target.places[uid]
        folder, name = split(wish.path)
        path = join(self.paths.get(folder, folder), name)
        if wish.is_page and self._is_spare_folder(path):
            self.wrapped.add(wish.path)
            self._taken.add(path)
            self._claimed.add(target.objects[path].uid)
            path = join(path, "index")
        if self._takes(wish, path):
            return path
        others = (f"{path}-{number}" for number in count(1))
        return next(it for it in others if it not in self._wished and self._takes(wish, it))

    def _is_spare_folder(self, path: str) -> bool:
        """A page that loses its children is not taken out of its folder, which may hold more."""
        entry = self._target.entry(path)
        is_free = path not in self._taken and path != self._target.trash
        return bool(entry and entry.is_folder and not entry.is_pinned and is_free) and (
            not self._target.is_volto
        )

    def _takes(self, wish: Wish, path: str) -> bool:
        """Whether the item can have this path. It may also take over the object that is there."""
        target, own = self._target, self.own.get(wish.path)
        entry = target.entry(path)
        if entry and entry.uid == own:
            return True
        if path in self._taken or path == target.trash:
            return False
        if entry is None:  # If someone else's object is there, the upload says so.
            return True
        if entry.is_pinned:
            return False
        if entry.uid in self._claimed:  # It is about to move.
            return True
        there, trace = target.objects[path], self.traces[entry.uid]
        is_gone = entry.uid in self.merged or self._old_site.is_gone(trace)
        is_unnamed = not trace.paths or (trace.is_guess and bool(wish.source.paths))
        fits = there.type == wish.type or (entry.is_folder and wish.is_folder)
        if fits and (is_gone or is_unnamed):
            if own is None:
                self._claim(wish, entry.uid)
            return True
        if there.is_folder and wish.is_folder and not is_gone:
            self.borrowed.add(wish.path)
            return True
        return is_gone

    def wanted(self) -> set[str]:
        return {it for path in self.paths.values() for it in (path, *ancestors(path))}
