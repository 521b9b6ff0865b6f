"""A folder in a Plone site: what is in it, which of that is ours, and safe ways to change it."""

from base64 import b64decode
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fetchman2.errors import FetchmanError
from fetchman2.migrate.items import join, split
from fetchman2.migrate.links import FOLDER
from fetchman2.migrate.oldsite import OldSite, Trace, with_slashes
from fetchman2.migrate.plone import edits
from fetchman2.migrate.plone.client import Client, Rejected
from fetchman2.migrate.plone.ledger import Entry, Ledger
from fetchman2.web.request import digest

_HINTS = {
    401: "Check the user and password. On Classic UI, install plone.restapi under Add-ons.",
    404: "The site or folder must exist.",
}


@dataclass(slots=True)
class Remote:
    uid: str
    type: str
    title: str
    is_folder: bool
    has_workflow: bool
    creator: str = ""
    is_confirmed: bool = False  # Its URL has been seen to lead to it.


class Target:
    def __init__(self, client: Client, source: str, state_dir: Path, *, dry_run: bool) -> None:
        self.client, self.dry_run = client, dry_run
        name = digest(client.url.encode()).hex()[:16]
        self.ledger = Ledger(state_dir / f"plone-{name}.ledger", dry_run=dry_run)
        self.objects: dict[str, Remote] = {}
        self.places: dict[str, str] = {}  # Each object's path, by its UID.
        self._unmoved: dict[str, str] = {}  # In a dry run, where a moved object still is.
        self.trash, self.deletes = "trash", False
        self.source = source  # The old site. Two sites in one target leave each other alone.
        self.refused: set[str] = set()  # Paths that have been reported as not uploaded.

    def connect(self) -> None:
        client = self.client
        try:
            root = here = client.call("GET", client.url, include_items="false")
            if unquote(root["@id"]) != unquote(client.url):
                raise Rejected(f"That URL leads to {root['@id']}.")
            while here["@type"] != "Plone Site":
                here = client.call("GET", here["parent"]["@id"], include_items="false")
            schema = client.call("GET", f"{client.url}/@types/Document")
        except (Rejected, KeyError, TypeError) as error:
            hint = _HINTS.get(getattr(error, "status", 0), "")
            cause = error if isinstance(error, Rejected) else "It is no Plone 6 site."
            raise FetchmanError(f"Cannot upload to {client.url}. {cause} {hint}".strip()) from None
        self.is_volto = "blocks" in schema["properties"]
        self.site_url: str = here["@id"]
        self.prefix = client.url.removeprefix(self.site_url) + "/"  # From the site's root.
        found = client.search(
            client.url, sort_on="UID", metadata_fields=["UID", "is_folderish", "Creator"]
        )
        for brain in found:
            if (path := brain["@id"].removeprefix(client.url)).startswith("/"):
                self.objects[unquote(path[1:])] = _remote(brain, brain["Creator"])
        self.objects[""] = Remote(root.get("UID", ""), root["@type"], "", True, False, "", True)
        self._reconcile()

    def _reconcile(self) -> None:
        """Settle what a kill left open, follow what has moved, and forget what was deleted."""
        self.places = {remote.uid: path for path, remote in self.objects.items()}
        entries = self.ledger.entries
        # Where people log in by e-mail address, their objects carry another name.
        made = {entry.uid for path, entry in entries.items() if path and entry.title}
        self._own_names = {it.creator for it in self.objects.values() if it.uid in made}
        self._own_names.add(self.client.user)
        for path, entry in list(entries.items()):
            remote = self.objects.get(path)
            if not entry.uid and remote and self._is_result_of(entry, remote):
                entry.uid = remote.uid
                self.ledger.put(path, entry)
            elif entry.uid not in self.places or (path and not entry.uid):
                self.ledger.forget(path)
        now = {path: self.places[entry.uid] for path, entry in entries.items()}
        changed = {}
        holders = {split(path)[0] for path in self.objects}
        for path, place in now.items():
            entry, (folder, name) = entries[path], split(path)
            if entry.wish is None:
                is_listing = place in holders and not entry.aliases
                entry.is_folder = is_listing if self.is_volto else self.objects[place].is_folder
            # What went along with its folder has not been moved itself.
            if place not in (path, join(now.get(folder, folder), name)) and not entry.is_moving:
                entry.is_pinned = True
                entry.wish = path if entry.is_folder and entry.wish is None else entry.wish
            if place != path or entry.is_moving:
                entry.is_moving, changed[path] = False, place
        self.ledger.rename(changed)

    def _is_result_of(self, entry: Entry, remote: Remote) -> bool:
        return remote.title == entry.title and remote.creator in self._own_names

    def entry(self, path: str) -> Entry | None:
        """None unless the object that is there now is one that we made from this source."""
        entry, remote = self.ledger.entries.get(path), self.objects.get(path)
        is_ours = entry and remote and (entry.uid, entry.source) == (remote.uid, self.source)
        return entry if is_ours else None

    def has_type(self, kind: str) -> bool:
        return self.client.send("GET", f"{self.client.url}/@types/{quote(kind)}").status_code != 404

    def addable_types(self) -> set[str]:
        """In the target itself. A folder in it may take others."""
        listed = self.client.call("GET", f"{self.client.url}/@types")
        return {kind["id"] for kind in listed if kind["addable"]}

    def entry_of(self, uid: str) -> Entry:
        return self.ledger.entries[self.places[uid]]

    def own(self) -> dict[str, Entry]:
        return {path: entry for path in self.objects if path and (entry := self.entry(path))}

    def traces(self, old_site: OldSite) -> dict[str, Trace]:
        """Where each of our objects came from, by its UID."""
        return {it.uid: self._trace(path, it, old_site) for path, it in self.own().items()}

    def _trace(self, path: str, entry: Entry, old_site: OldSite) -> Trace:
        kind = self.objects[path].type
        known = Trace(
            [], entry.title, kind == "Link",
            former=entry.former, is_file=kind in ("File", "Image"), version=entry.version,
        )  # fmt: skip
        if entry.wish is not None or entry.is_folder:
            return known if entry.origin is None else known._replace(paths=[entry.origin])
        if not entry.aliases:
            return known._replace(paths=old_site.guess(path), is_guess=True)
        prefix = self.prefix if old_site.root == FOLDER else ""
        paths = [old_site.path_at(alias.removeprefix(prefix)) for alias in entry.aliases]
        return known._replace(paths=with_slashes(paths))

    def url(self, path: str) -> str:
        return f"{self.client.url}/{quote(path)}".rstrip("/")

    def confirm(self, path: str) -> None:
        """Where an object is absent, Zope answers with one of the same id from further up."""
        remote = self.objects[path]
        if not remote.is_confirmed:
            there = self.client.call("GET", self.url(path), include_items="false")
            if there.get("UID") != remote.uid:
                raise Rejected("It has been moved or deleted meanwhile.")
            remote.is_confirmed = True

    def write(
        self, method: str, path: str, service: str = "", json: Any = None, *, once: bool = False
    ) -> Any:
        if self.dry_run:
            return None
        self.confirm(path)
        return self.client.call(method, self.url(path) + service, json, once=once)

    def update(self, path: str, body: dict[str, Any], entry: Entry) -> None:
        """The caller puts the entry in the ledger."""
        entry.version = []  # After a kill, our own change must not pass for an editor's.
        self.ledger.put(path, entry)
        if shown := self.write("PATCH", path, json=body):
            entry.marks = self._marks(path, shown, body)
        entry.title = body["title"]

    def _marks(self, path: str, shown: dict[str, Any], sent: dict[str, Any]) -> edits.Marks:
        def bytes_of(name: str) -> bytes:
            if name in sent:
                return b64decode(sent[name]["data"])
            url = f"{self.url(path)}/@@download/{quote(name)}"
            return self.client.send("GET", url, "*/*").content

        return edits.marks_of(shown, bytes_of)

    def is_edited(self, path: str) -> bool:
        """Also true where that cannot be known."""
        if not (entry := self.entry(path)) or not entry.marks:
            return True
        path = self._unmoved.get(entry.uid, path)
        shown = self.client.call("GET", self.url(path), include_items="false")
        return edits.differ(entry.marks, self._marks(path, shown, {}))

    def create(self, path: str, body: dict[str, Any], entry: Entry, *, is_folder: bool) -> None:
        folder, name = split(path)
        entry.title = body["title"]
        self.ledger.put(path, entry)
        try:
            made = self.write("POST", folder, json=body | {"id": name})
        except Rejected as refusal:
            if refusal.status >= 500 or not (made := self._made_by_earlier_attempt(path, entry)):
                if refusal.status < 500:
                    self.ledger.forget(path)
                raise
        if self.dry_run:
            made = {"UID": f"new {path}", "is_folderish": is_folder or self.is_volto}
            made |= body | {"review_state": "file" not in body and "image" not in body}
        else:
            entry.marks = self._marks(path, made, body)
        self.objects[path] = remote = _remote(made)
        self.places[remote.uid] = path
        remote.is_confirmed, entry.uid = True, remote.uid
        self.ledger.put(path, entry)

    def _made_by_earlier_attempt(self, path: str, entry: Entry) -> Any:
        """If the answer to a creation is lost, its repeat is refused."""
        try:
            there = self.client.call("GET", self.url(path), include_items="false")
        except Rejected:
            return None
        remote = _remote(there, next(iter(there.get("creators") or ()), ""))
        is_there = unquote(there["@id"]) == unquote(self.url(path))
        return there if is_there and self._is_result_of(entry, remote) else None

    def inside(self, path: str) -> list[str]:
        """The path and all below it."""
        if not self.objects[path].is_folder:
            return [path]
        return [other for other in self.objects if f"{other}/".startswith(f"{path}/")]

    def forget(self, paths: list[str]) -> None:
        for path in paths:
            del self.places[self.objects.pop(path).uid]
            self.ledger.forget(path)

    def move(self, path: str, new: str) -> None:
        """Move one of our objects, with its UID and aliases and all that is in it."""
        uid, (folder, name) = self.objects[path].uid, split(new)
        if (above := self.entry(split(path)[0])) and above.default_page == uid:
            above.default_page = ""
            self.ledger.put(split(path)[0], above)
        self.set_moving(path, True)
        if folder != split(path)[0]:
            path = self.paste("@move", path, folder)
        if path != new:
            self.write("PATCH", path, json={"id": name}, once=True)
            self._moved(path, new)
        self.set_moving(new, False)

    def move_aside(self, path: str) -> str:
        names = (f"{path}-old" + f"-{number}" * bool(number) for number in count())
        self.move(path, aside := next(name for name in names if name not in self.objects))
        return aside

    def set_moving(self, path: str, is_moving: bool) -> None:
        if entry := self.entry(path):
            entry.is_moving = is_moving
            self.ledger.put(path, entry)

    def paste(self, service: str, path: str, folder: str) -> str:
        """Returns the new path, whose name is Plone's choice."""
        # By UID, since a repeat by path might find another object of that name further up.
        pasted = self.write("POST", folder, f"/{service}", {"source": self.objects[path].uid})
        if self.dry_run:
            new = join(folder, self.objects[path].uid)
        elif pasted:
            new = join(folder, unquote(pasted[0]["target"].rpartition("/")[2]))
        else:
            raise Rejected("It has been deleted meanwhile.")
        if service == "@move":
            self._moved(path, new)
        return new

    def _moved(self, path: str, new: str) -> None:
        moves = {old: new + old[len(path) :] for old in self.inside(path)}
        for old, place in moves.items():
            self.objects[place] = remote = self.objects.pop(old)
            self.places[remote.uid] = place
            if self.dry_run:
                self._unmoved.setdefault(remote.uid, old)
        self.ledger.rename({old: to for old, to in moves.items() if old in self.ledger.entries})

    def aliases(self, path: str) -> list[str]:
        listed = self.client.call("GET", f"{self.url(path)}/@aliases", b_size=10_000)
        return [alias["path"] for alias in listed["items"]]

    def add_aliases(self, path: str, aliases: list[str]) -> list[str]:
        """Returns those that lead to something else in Plone."""
        if not (self.write("POST", path, "/@aliases", _listed(aliases)) or {}).get("failed"):
            return []
        present = set(self.aliases(path))  # Those that it has already are refused too.
        return [alias for alias in aliases if alias not in present]

    def remove_aliases(self, path: str, aliases: list[str]) -> None:
        self.write("DELETE", path, "/@aliases", _listed(aliases))

    def arrange(self, folder: str, names: list[str], before: list[str]) -> int | None:
        """Put these children in this order, in the places that they have among the others.

        `before` has the UIDs in our last order. None: an editor has changed that, so theirs stays.
        """
        if self.dry_run:
            return 0
        query = {"path.depth": 1, "sort_on": "getObjPositionInParent", "metadata_fields": "UID"}
        found = list(self.client.search(self.url(folder), **query))
        ranks = {uid: rank for rank, uid in enumerate(before)}
        if (order := [ranks[it["UID"]] for it in found if it["UID"] in ranks]) != sorted(order):
            return None
        wanted = set(names)
        current = [n for it in found if (n := unquote(it["@id"].rpartition("/")[2])) in wanted]
        moves = 0
        for position, name in enumerate(filter(set(current).__contains__, names)):
            if current[position] != name:
                if entry := self.entry(folder):  # A kill must not leave it looking like theirs.
                    entry.arranged = []
                    self.ledger.put(folder, entry)
                delta = position - current.index(name)
                ordering = {"obj_id": name, "delta": delta, "subset_ids": current}
                self.write("PATCH", folder, json={"ordering": ordering})
                current.insert(position, current.pop(position - delta))
                moves += 1
        return moves

    def select_default_page(self, folder: str, name: str) -> None:
        """plone.restapi has no call for this, so it takes the form that editors use."""
        if self.dry_run:
            return
        self.confirm(folder)
        url = self.url(folder)
        token = self.client.send("GET", f"{url}/@@authenticator/token", "text/html").text
        form = {"objectId": name, "form.buttons.Save": "Save", "_authenticator": token}
        answer = self.client.send("POST", f"{url}/@@select_default_page", "text/html", data=form)
        if answer.headers.get("location", "").rstrip("/") != url:
            raise Rejected(f"Plone would not make /{join(folder, name)} the default page.")


def _listed(aliases: list[str]) -> dict[str, Any]:
    return {"items": [{"path": alias} for alias in aliases]}


def _remote(facts: dict[str, Any], creator: str = "") -> Remote:
    is_folder, has_workflow = bool(facts.get("is_folderish")), bool(facts.get("review_state"))
    return Remote(facts["UID"], facts["@type"], facts["title"], is_folder, has_workflow, creator)
