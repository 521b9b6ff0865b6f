"""The steps that write to Plone. They write serially, since Plone's writers conflict."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, unquote

from fetchman2.errors import UsageError
from fetchman2.migrate.config import Option
from fetchman2.migrate.items import (
    HIDDEN,
    Item,
    old_paths,
    split,
)
from fetchman2.migrate.links import FOLDER, crawled_root, old_addresses
from fetchman2.migrate.oldsite import has_changed, version_of
from fetchman2.migrate.plone import trash
from fetchman2.migrate.plone.client import Client, Rejected
from fetchman2.migrate.plone.content import Content
from fetchman2.migrate.plone.edits import digest_of
from fetchman2.migrate.plone.ledger import Entry
from fetchman2.migrate.plone.target import Target
from fetchman2.migrate.step import PROGRESS_INTERVAL, Spool, Step

log = logging.getLogger("fetchman2")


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
            target = Target(
                client, migration.source, migration.state_dir, dry_run=migration.dry_run
            )
            migration.resources.callback(target.ledger.close)
            client.while_connected(target.connect)  # A wrong password shows before the crawl.
            migration.shared[key] = target
            migration.old_site.remembered += target.traces(migration.old_site).values()
        self.target: Target = migration.shared[key]
        self.counts: Counter[str] = Counter()
        return True

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        spool, target = Spool(items), self.target
        self.content = Content(spool, target, self.migration)
        self.layout = self.content.layout
        target.client.while_connected(self.work)
        counts = ", ".join(f"{count:,} {what}" for what, count in self.counts.items() if count)
        self.say(f"{counts or 'nothing to do'}{' (dry run)' * target.dry_run}.")
        for number, item in enumerate(spool):
            if number in self.content.paths:
                item["_address"] = target.prefix[1:] + quote(self.content.paths[number])
                if not target.dry_run:
                    item["_output"] = target.url(self.content.paths[number])
            yield item

    def work(self) -> None:
        for path, item in self.chosen():
            is_settled = (
                path not in self.target.refused and item["_wish"] not in self.layout.borrowed
            )
            if path and (entry := self.target.entry(path)) and is_settled:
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

    def discard(self, path: str, why: str = "") -> None:
        place = trash.discard(self.target, path)
        self.did(("deleted" if place is None else "moved to the trash") + why, path)
        if place is not None:
            self.note(path, f"moved to /{place}{why}")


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
        if (sent := digest_of(body)) == entry.sent and self.skip_unmodified:
            return
        version = version_of(item)
        if self.target.is_edited(path):
            if self.skip_unmodified and not has_changed(entry.version, version):
                self.note(path, "kept as it was edited, with the links that it had")
                return self.did("kept as edited", path)
            copy = trash.keep_copy(self.target, path)
            self.note(path, f"replaced; what was there is in /{copy}")
            self.did("copied to the trash first", path)
        body.pop("id", None)  # It would rename the object.
        self.target.update(path, body, entry)
        entry.sent, entry.version = sent, version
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
                target.remove_aliases(holder, [alias])
                earlier.aliases.remove(alias)
                target.ledger.put(holder, earlier)
        failed = target.add_aliases(path, new)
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
