"""The steps that write to Plone. They write serially, since Plone's writers conflict."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, unquote

from fetchman2.errors import UsageError
from fetchman2.migrate.config import Option
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    ancestors,
    is_folder,
    join,
    old_paths,
    split,
)
from fetchman2.migrate.links import FOLDER, Sitemap, crawled_root, old_addresses
from fetchman2.migrate.plone.client import Client, Rejected
from fetchman2.migrate.plone.content import Content, digest_of
from fetchman2.migrate.plone.ledger import Entry
from fetchman2.migrate.plone.target import Target
from fetchman2.migrate.step import Spool, Step

log = logging.getLogger("fetchman2")
PROGRESS_INTERVAL = 10.0


class PloneStep(Step):
    declared = {"target": Option("${ploneupload:target}", "Its target; empty: the step is off")}

    def prepare(self) -> bool:
        if not self.options["target"]:
            return False
        migration = self.migration
        try:
            client = Client(self.options["target"], migration.settings)
        except UsageError as error:
            raise self.options.error("target", str(error)) from None
        if (key := (Target, client.url)) not in migration.shared:
            target = Target(client, migration.state_dir, dry_run=migration.dry_run)
            migration.resources.callback(target.ledger.close)
            client.while_connected(target.connect)  # A wrong password shows before the crawl.
            migration.shared[key] = target
        self.target: Target = migration.shared[key]
        self.counts: Counter[str] = Counter()
        return True

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        spool, target = Spool(items), self.target
        target.source = self.migration.source
        self.content = Content(spool, target, Sitemap(self.migration.note_missing))
        target.client.while_connected(self.work)
        counts = ", ".join(f"{count:,} {what}" for what, count in self.counts.items() if count)
        self.say(f"{counts or 'nothing to do'}{' (dry run)' * target.dry_run}.")
        for number, item in enumerate(spool):
            if number in self.content.paths:
                item["_address"] = target.prefix[1:] + quote(self.content.paths[number])
            yield item

    def work(self) -> None:
        for path, item in self.chosen():
            if path and (entry := self.target.entry(path)) and path not in self.target.refused:
                with self.reporting(path):
                    self.apply(path, item, entry)

    def apply(self, path: str, item: Item, entry: Entry) -> None:
        """Bring one of our own objects up to date."""
        raise NotImplementedError

    def chosen(self) -> Iterator[tuple[str, Item]]:
        shown_at = time.monotonic()
        for number, (path, item) in enumerate(self.content):
            if time.monotonic() - shown_at > PROGRESS_INTERVAL:
                shown_at = time.monotonic()
                log.info("%s: %d of %d", self.name, number, len(self.content.paths))
            if self.applies(item, proxy=self.target.objects.get(path)):
                yield path, item

    @contextmanager
    def reporting(self, path: str) -> Iterator[None]:
        try:
            yield
        except Rejected as refusal:
            self.counts["failed"] += 1
            self.problem(path, str(refusal))

    def did(self, what: str, path: str, entry: Entry | None = None) -> None:
        self.counts[what] += 1
        self.debug({"_path": path}, what)
        if entry is not None:
            self.target.ledger.put(path, entry)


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
        self._shared_folders = target.holding_strangers()
        was_empty = all(target.entry(path) for path in target.objects if path)
        children: defaultdict[str, list[str]] = defaultdict(list)
        default_pages = {}
        for path, item in self.chosen():
            with self.reporting(path):
                target.refused.add(path)
                if not path or self._ensure(path, item):
                    target.refused.remove(path)
                    default_pages[path] = unquote(item.get("_defaultpage", ""))
                    if path and target.entry(path):
                        children[split(path)[0]].append(split(path)[1])
        for folder, names in children.items():
            # Of a folder that is not ours only the target itself has an entry, for these notes.
            entry = target.entry(folder)
            if not folder and not entry:
                entry = Entry(self.migration.source, target.objects[""].uid)
            with self.reporting(folder):
                self._arrange(folder, names, entry)
                page = default_pages.get(folder)
                if entry and page in names and (folder or was_empty or self.overwrite):
                    self._set_default_page(folder, str(page), entry)

    def _ensure(self, path: str, item: Item) -> bool:
        """Whether there is now an object for the item, or a folder for its children."""
        target, kind = self.target, self.content.type_of(item)
        if (folder := split(path)[0]) in target.refused or target.was_moved(path):
            self.did("left out, as moved by an editor or inside what was left out", path)
            return False
        if folder not in target.objects:
            raise Rejected("Its folder is missing.")
        if remote := target.objects.get(path):
            if not target.entry(path) and self.overwrite:
                self.did("taken over", path, Entry(self.migration.source, remote.uid))
            if not target.entry(path):
                if remote.is_folder and is_folder(item):
                    return True
                raise Rejected("What is there was not created from this site; see `overwrite`.")
            if remote.type == kind:
                return True
            if path in self._shared_folders and not self.overwrite:
                raise Rejected(f"It should become a {kind}, but holds what others created.")
            target.write("DELETE", path)
            target.forget(target.inside(path))
            self.did("deleted for its type", path)
        body = self.content.fields(path, item)
        if not item.get("_content", True) and "text" not in body:
            self.did("left out, as Plone takes no empty file", path)
            return False
        hidden = bool(item.get(HIDDEN)) and self._is_hidden_later(path, item)
        entry = Entry(self.migration.source, sent=digest_of(body), hidden=hidden)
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
        order = digest_of([target.objects[join(folder, name)].uid for name in names])
        if entry is None or entry.order != order:
            self.counts["reordered"] += len(names) > 1 and target.arrange(folder, names)
            if entry is not None:
                entry.order = order
                target.ledger.put(folder, entry)

    def _set_default_page(self, folder: str, name: str, entry: Entry) -> None:
        uid = self.target.objects[join(folder, name)].uid
        if not self.target.is_volto and entry.default_page != uid:
            self.target.select_default_page(folder, name)
            entry.default_page = uid
            self.did("default pages set", folder, entry)


class Update(PloneStep):
    """Sends the fields of objects that were there already."""

    declared = {
        "skip-unmodified": Option("true", "Send only what has changed on the old site"),
        "skip-existing": Option("false", "Never change an object once it is created"),
    }

    def prepare(self) -> bool:
        self.skip_unmodified = self.options.flag("skip-unmodified")
        return not self.options.flag("skip-existing") and super().prepare()

    def apply(self, path: str, item: Item, entry: Entry) -> None:
        body = self.content.fields(path, item)
        if (sent := digest_of(body)) != entry.sent or not self.skip_unmodified:
            body.pop("id", None)  # It would rename the object.
            self.target.write("PATCH", path, json=body)
            entry.sent = sent
            self.did("updated", path, entry)


class Hide(PloneStep):
    """Excludes hidden items from the navigation."""

    def apply(self, path: str, item: Item, entry: Entry) -> None:
        if (hidden := bool(item.get(HIDDEN))) != entry.hidden:
            self.target.write("PATCH", path, json={"exclude_from_nav": hidden})
            entry.hidden = hidden
            self.did("hidden" if hidden else "shown", path, entry)


class Transition(PloneStep):
    """Makes each item's _transitions, once: what an editor retracts stays retracted."""

    def apply(self, path: str, item: Item, entry: Entry) -> None:
        wanted = item.get("_transitions") or ()
        for name in wanted.split() if isinstance(wanted, str) else wanted:
            if name not in entry.transitions and self.target.objects[path].has_workflow:
                self.target.write("POST", path, f"/@workflow/{quote(name, safe='')}")
                entry.transitions.append(name)
                self.did(f"times {name}", path, entry)


class Alias(PloneStep):
    """Has each old URL redirect to its object, once the old domain points at the Plone site."""

    def work(self) -> None:
        entries = self.target.ledger.entries
        self._holders = {alias: path for path, it in entries.items() for alias in it.aliases}
        super().work()

    def apply(self, path: str, item: Item, entry: Entry) -> None:
        target = self.target
        olds = old_addresses(item)
        if crawled_root(item) == FOLDER:
            olds = [target.prefix + old for old in old_paths(item)]
        aliases = dict.fromkeys(self._alias(old, path) for old in olds)
        new = [a for a in aliases if a and a not in entry.aliases]
        if not new:
            return
        for alias in new:  # The page may have had another path in an earlier run.
            holder = self._holders.get(alias, "")
            if holder and (earlier := target.entry(holder)) and alias in earlier.aliases:
                target.write("DELETE", holder, "/@aliases", _listed([alias]))
                earlier.aliases.remove(alias)
                target.ledger.put(holder, earlier)
        failed = (target.write("POST", path, "/@aliases", _listed(new)) or {}).get("failed", [])
        if failed:  # Those that a killed run has added are refused too.
            present = target.client.call("GET", f"{target.url(path)}/@aliases", b_size=10_000)
            failed = [a for a in new if a not in {it["path"] for it in present["items"]}]
        entry.aliases += [alias for alias in new if alias not in failed]
        target.ledger.put(path, entry)
        self.counts["added"] += len(new) - len(failed)
        for alias in failed:
            self._note_taken(alias, path)

    def _note_taken(self, old: str, path: str) -> None:
        self.say(f"{old} cannot redirect to /{path}: in Plone it leads to something else.")

    def _alias(self, old: str, path: str) -> str | None:
        """None where Plone will answer with an object anyway, and never look for an alias."""
        address, mark, query = old.partition("?")
        address = unquote(address).rstrip("/")
        inside = f"{address}/".removeprefix(self.target.prefix).rstrip("/")
        if not address or inside in self.target.objects or self.target.prefix == f"{address}/":
            if address and inside not in (path, split(path)[0], "") and not query:
                self._note_taken(address, path)
            self.counts["with a query that only redirectmap can serve"] += bool(query)
            return None
        return address + mark + query


def _listed(aliases: list[str]) -> dict[str, Any]:
    return {"items": [{"path": alias} for alias in aliases]}


class Prune(PloneStep):
    """Takes away what an earlier run created, and the old site no longer has."""

    declared = {
        "condition": Option("python:True", "Which folders to look in"),
        "trash": Option("trash", "The private folder to move it to; empty: delete it"),
        "foreign": Option("false", "Also take away what others have put in these folders"),
    }

    def prepare(self) -> bool:
        self.foreign = self.options.flag("foreign")
        self.trash = self.options["trash"].strip("/")
        return super().prepare()

    def work(self) -> None:
        target = self.target
        if not self.migration.whole_site:
            return self.say("skipped, since the crawl did not see the whole site.")
        wanted, folders = set(self.content.paths.values()), {path for path, _ in self.chosen()}
        kept = wanted | {self.trash, *ancestors(self.trash)}
        kept |= set() if self.foreign else target.holding_strangers()
        gone: list[str] = []
        for path in sorted(target.objects):
            # A folder that is gone, but stays for what others put in it, is looked in too.
            above = [*ancestors(path), ""]
            nearest = next((folder for folder in above if folder in wanted), None)
            is_free = self.trash not in above[:-1] and (self.foreign or target.entry(path))
            if path not in kept and nearest in folders and is_free:
                gone.append(path)
        for path in gone:
            if path in target.objects:  # Or else it went with its folder.
                with self.reporting(path):
                    self._remove(path)

    def _remove(self, path: str) -> None:
        target = self.target
        inside = target.inside(path)
        if not self.trash:
            target.write("DELETE", path)
        else:
            if self.trash not in target.objects:
                kind = "Document" if target.is_volto else "Folder"
                body = {"@type": kind, "title": "Trash", "exclude_from_nav": True}
                target.create(self.trash, body, Entry(self.migration.source), is_folder=True)
            for each in inside:
                if (entry := target.entry(each)) and entry.aliases:  # They would follow it.
                    target.write("DELETE", each, "/@aliases", _listed(entry.aliases))
                if target.objects[each].has_workflow:  # Or it is public even in a private folder.
                    with suppress(Rejected):  # It was not published.
                        target.write("POST", each, "/@workflow/retract")
            if not target.dry_run:
                target.confirm(path)
            target.write("POST", self.trash, "/@move", {"source": target.url(path)})
        target.forget(inside)
        self.did("moved to the trash" if self.trash else "deleted", path)
