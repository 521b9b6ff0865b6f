"""Answers that should not be believed, given what the old site served before.

A site in trouble seldom says so in its status. It shows a login form or a "back soon" page with
a 200, or sends every URL to one place. To take that at its word would wipe the migrated site.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

from fetchman2.content import extract
from fetchman2.migrate import markup
from fetchman2.migrate.items import HTML_TYPES, Item, old_paths
from fetchman2.migrate.oldsite import Trace, served_mark
from fetchman2.migrate.titles import is_part

_MOST_WORDS = 100  # Of main text, in a page that only stands in for another.
_FEWEST_LOSSES = 6  # A tiny site may well lose most of its pages.
_APOLOGY = re.compile(
    r"(?i)\b(40[134]|410|50[023]|not (be )?found|no longer|(does not|doesn.t) exist|can.?n?.t be"
    r"|error|oops|sorry|maintenance|unavailable|back soon|denied|forbidden|(log|sign).?in"
    r"|nicht gefunden|introuvable|non trouvée|no encontrada|non trovata|niet gevonden)\b"
)


class Doubts:
    """`items` gives the crawl's items, as often as it is called."""

    def __init__(self, remembered: list[Trace], items: Callable[[], Iterable[Item]]) -> None:
        self._items = items
        self._traces: defaultdict[str, list[Trace]] = defaultdict(list)
        for trace in remembered:
            for path in trace.paths if not trace.is_link else ():
                self._traces[path].append(trace)

    def stand_ins(self) -> dict[str, str]:
        """By path, why an answer is not the page that was migrated from there."""
        found = {}
        alike: defaultdict[tuple[str, str], list[tuple[str, set[str]]]] = defaultdict(list)
        for item, traces in self._held():
            if "_content" not in item or any(_is_unchanged(item, it) for it in traces):
                continue
            path = item["_path"]
            if not item["_content"].strip():
                if any(it.version for it in traces):  # Otherwise it may always have been.
                    found[path] = "it is empty now"
            elif item["_mimetype"] not in HTML_TYPES:
                continue
            elif all(it.is_file for it in traces) and not path.endswith((".html", ".htm")):
                found[path] = "it was a file, and is a web page now"
            elif (names := _other_names(item, traces)) and (text := _short_text(item)) is not None:
                alike[item["_title"], text].append((path, {it.title for it in traces}))
                if markup.parse(item["_content"], whole=True).xpath("//input[@type='password']"):
                    found[path] = "it shows a login form now"
                elif apology := next(filter(_APOLOGY.search, names), None):
                    found[path] = f"it only says {apology[:80]!r} now"
        shared = {
            look
            for look, pages in alike.items()
            if len({title for _, titles in pages for title in titles}) > 1
        }
        # Also for a page that seems to have kept its title, which may be the site's name.
        own_titles = {title for title, _ in shared}
        for item, _ in self._held() if shared else ():
            title = item.get("_title")
            if title in own_titles and (title, _short_text(item)) in shared:
                found.setdefault(item["_path"], "other pages give the same short answer now")
        return found

    def exodus(self) -> dict[str, str]:
        """The paths of what has gone or been merged into another page, if most of the site has."""
        lost: dict[str, str] = {}
        before = after = 0
        for item, traces in self._held():
            # Each output has a trace of its own for the same page.
            pages = {it.paths[0] for it in traces if not it.is_guess}
            before += len(pages)
            if "_content" in item:
                others = sorted(pages - {item["_path"]})
                losses = others if item["_path"] in pages or len(others) > 1 else []
            else:
                losses = sorted(pages) if item.get("_final") else []
            after += len(pages) - len(losses)
            lost |= dict.fromkeys(losses, "most of the site has gone or redirects at once")
        return lost if len(lost) >= _FEWEST_LOSSES and after * 2 < before else {}

    def _held(self) -> Iterator[tuple[Item, list[Trace]]]:
        for item in self._items() if self._traces else ():
            if traces := [it for path in old_paths(item) for it in self._traces.get(path, ())]:
                yield item, traces


def _is_unchanged(item: Item, trace: Trace) -> bool:
    has_its_title = bool(trace.title) and is_part(trace.title, item.get("_title", ""))
    return (has_its_title and not trace.is_file) or served_mark(item["_content"]) in trace.version[
        :1
    ]


def _other_names(item: Item, traces: list[Trace]) -> list[str]:
    """What the page calls itself, unless that is still what it was called."""
    tree = markup.parse(item["_content"], whole=True)
    names = [item["_title"], *map(markup.text_of, tree.xpath("//h1 | //h2"))]
    titles = {trace.title for trace in traces if trace.title}
    is_known = not titles or any(is_part(title, name) for title in titles for name in names)
    return [] if is_known else names


def _short_text(item: Item) -> str | None:
    """Its main text, without the URL that such a page often repeats. None if there is much."""
    text = markup.text_of(markup.parse(extract(item["_content"]).html))
    if len(text.split()) > _MOST_WORDS:
        return None
    return text.replace("/" + unquote(item["_path"]), "").replace("/", "")
