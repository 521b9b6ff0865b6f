"""A folder in a Plone site: what is in it, which of that is ours, and safe ways to change it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fetchman2.errors import FetchmanError
from fetchman2.migrate.items import ancestors, join, split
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
    def __init__(self, client: Client, state_dir: Path, *, dry_run: bool) -> None:
        self.client, self.dry_run = client, dry_run
        name = digest(client.url.encode()).hex()[:16]
        self.ledger = Ledger(state_dir / f"plone-{name}.ledger", dry_run=dry_run)
        self.objects: dict[str, Remote] = {}
        self.source = ""  # The old site. Two sites in one target leave each other alone.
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
        """Settle creations that a kill left open, and forget what has since been deleted."""
        self._uids = {remote.uid for remote in self.objects.values()}
        # Where people log in by e-mail address, their objects carry another name.
        made = {entry.uid for path, entry in self.ledger.entries.items() if path and entry.title}
        self._own_names = {it.creator for it in self.objects.values() if it.uid in made}
        self._own_names.add(self.client.user)
        for path, entry in list(self.ledger.entries.items()):
            remote = self.objects.get(path)
            if not entry.uid and remote and self._is_result_of(entry, remote):
                entry.uid = remote.uid
                self.ledger.put(path, entry)
            elif entry.uid not in self._uids:
                self.ledger.forget(path)

    def _is_result_of(self, entry: Entry, remote: Remote) -> bool:
        return remote.title == entry.title and remote.creator in self._own_names

    def entry(self, path: str) -> Entry | None:
        """None unless the object that is there now is one that we made from this source."""
        entry, remote = self.ledger.entries.get(path), self.objects.get(path)
        is_ours = entry and remote and (entry.uid, entry.source) == (remote.uid, self.source)
        return entry if is_ours else None

    def was_moved(self, path: str) -> bool:
        entry, remote = self.ledger.entries.get(path), self.objects.get(path)
        return bool(entry and entry.uid in self._uids and not (remote and remote.uid == entry.uid))

    def holding_strangers(self) -> set[str]:
        strangers = (path for path in self.objects if not self.entry(path))
        return {folder for path in strangers for folder in ancestors(path)}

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

    def write(self, method: str, path: str, service: str = "", json: Any = None) -> Any:
        if self.dry_run:
            return None
        self.confirm(path)
        return self.client.call(method, self.url(path) + service, json)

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
        self.objects[path] = remote = _remote(made)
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
            del self.objects[path]
            self.ledger.forget(path)

    def arrange(self, folder: str, names: list[str]) -> int:
        """Put these children in this order, in the places that they have among the others."""
        if self.dry_run:
            return 0
        query = {"path.depth": 1, "sort_on": "getObjPositionInParent"}
        found = self.client.search(self.url(folder), **query)
        wanted = set(names)
        current = [n for it in found if (n := unquote(it["@id"].rpartition("/")[2])) in wanted]
        moves = 0
        for position, name in enumerate(filter(set(current).__contains__, names)):
            if current[position] != name:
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


def _remote(facts: dict[str, Any], creator: str = "") -> Remote:
    is_folder, has_workflow = bool(facts.get("is_folderish")), bool(facts.get("review_state"))
    return Remote(facts["UID"], facts["@type"], facts["title"], is_folder, has_workflow, creator)
