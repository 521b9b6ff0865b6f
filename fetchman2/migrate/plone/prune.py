"""The step that takes out of Plone what the old site says is gone."""

from contextlib import suppress

from fetchman2.migrate.config import Option
from fetchman2.migrate.items import ancestors
from fetchman2.migrate.plone.client import Rejected
from fetchman2.migrate.plone.steps import PloneStep
from fetchman2.migrate.plone.trash import finish_discarding


class Prune(PloneStep):
    """Takes away what an earlier run created, and the old site says is gone."""

    declared = {
        "condition": Option("python:True", "Which folders to look in"),
        "trash": Option("trash", "The private folder to move it to; empty: delete it, if unedited"),
        "foreign": Option("false", "Also take away what others have put in these folders"),
    }

    def prepare(self) -> bool:
        self.foreign = self.options.flag("foreign")
        if not super().prepare():
            return False
        trash = self.options["trash"].strip("/")
        self.target.trash, self.target.deletes = trash or self.target.trash, not trash
        return True

    def work(self) -> None:
        target = self.target
        wanted, folders = self.layout.wanted(), {path for path, _ in self.chosen()}
        self._claimed, spare = set(self.layout.own.values()), set()
        for path in target.objects.keys() - wanted - {target.trash, *ancestors(target.trash)}:
            above = [*ancestors(path), ""]
            if target.trash not in above and next(it for it in above if it in wanted) in folders:
                spare.add(path)
        gone = {path for path in sorted(spare) if self._is_gone(path)}
        gone -= {folder for path in target.objects.keys() - gone for folder in ancestors(path)}
        for path in sorted(gone):
            if path in target.objects:  # Or else it went with its folder.
                with self.reporting(path):
                    self._remove(path)
        finish_discarding(target)

    def _is_gone(self, path: str) -> bool:
        old_site, entry = self.migration.old_site, self.target.entry(path)
        if entry is None or entry.is_pinned:
            return self.foreign and old_site.is_whole
        if entry.is_folder:  # It goes once all that is in it does.
            return entry.wish is not None or old_site.is_whole
        trace = self.layout.traces.get(entry.uid)
        if trace is None or entry.uid in self._claimed:
            return False  # It has an item, and the upload has said why it is not in its place.
        if entry.uid in self.layout.merged or old_site.is_gone(trace):
            return True
        self.counts["kept"] += 1
        self.note(path, f"kept: {old_site.why_kept(trace)}")
        return False

    def _remove(self, path: str) -> None:
        target, layout = self.target, self.layout
        heirs = {
            each: layout.paths[wish]
            for each in target.inside(path)
            if (wish := layout.merged.get(target.objects[each].uid)) is not None
        }
        self.discard(path)
        for old, heir in heirs.items():
            if heir in target.objects:
                with suppress(Rejected):
                    target.add_aliases(heir, [target.prefix + old])
