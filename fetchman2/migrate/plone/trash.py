"""Taking objects away, and keeping copies, so that what a person has changed can be restored."""

from contextlib import suppress

from fetchman2.migrate.items import ancestors
from fetchman2.migrate.plone.client import Rejected
from fetchman2.migrate.plone.ledger import Entry
from fetchman2.migrate.plone.target import Target


def keep_copy(target: Target, path: str) -> str:
    """Put a private copy, without the children, in the trash. Returns its path."""
    copy = target.paste("@copy", path, _opened_trash(target))
    if not target.dry_run and target.inside(path) != [path]:
        for child in list(target.client.search(target.url(copy), **{"path.depth": 1})):
            if child["@id"].startswith(f"{target.url(copy)}/"):
                target.client.call("DELETE", child["@id"], once=True)
    return copy


def discard(target: Target, path: str) -> str | None:
    """Returns its place in the trash, or None if it was deleted."""
    inside = target.inside(path)
    is_theirs = (target.is_edited(it) or target.ledger.entries[it].is_pinned for it in inside)
    if target.deletes and not any(is_theirs):
        target.write("DELETE", path, once=True)
        target.forget(inside)
        return None
    for each in inside:
        if entry := target.entry(each):
            entry.transitions = []
            target.ledger.put(each, entry)
        if target.objects[each].has_workflow:  # Or it is public even in a private folder.
            with suppress(Rejected):  # It was not published.
                target.write("POST", each, "/@workflow/retract")
    target.set_moving(path, True)
    place = target.paste("@move", path, _opened_trash(target))
    _let_go(target, target.inside(place))
    return place


def finish_discarding(target: Target) -> None:
    """For what a killed run has put in the trash."""
    trashed = [path for path in target.own() if target.trash in ancestors(path)]
    pinned = {path for path in trashed if target.ledger.entries[path].is_pinned}
    _let_go(target, [path for path in trashed if pinned.isdisjoint([path, *ancestors(path)])])


def _let_go(target: Target, trashed: list[str]) -> None:
    """Its old URLs have followed it, and would lead visitors to a login form."""
    for path in trashed:
        if not target.dry_run and (aliases := target.aliases(path)):
            target.remove_aliases(path, aliases)
    target.forget(trashed)


def _opened_trash(target: Target) -> str:
    if target.trash not in target.objects:
        kind = "Document" if target.is_volto else "Folder"
        body = {"@type": kind, "title": "Trash", "exclude_from_nav": True}
        entry = Entry(target.source, wish=target.trash, is_folder=True)
        target.create(target.trash, body, entry, is_folder=True)
    return target.trash
