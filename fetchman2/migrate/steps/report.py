"""One HTML page that says what became of the site."""

import time
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from html import escape
from pathlib import Path
from urllib.parse import unquote

from fetchman2.migrate.config import Option
from fetchman2.migrate.items import HIDDEN, Item, is_page, split, title_of
from fetchman2.migrate.step import Step

_PAGE = """<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><title>Migration of {site}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'">
<style>{style}</style>
<body><header><h1>Migration of {site_link}</h1><p>{date}</p><p>{counts}</p></header>
<search><input type="search" aria-label="Filter" placeholder="Filter by path, title or rule">
<output></output></search>
{sections}
<script>{script}</script>
"""
_TREE_COLUMNS = ["Name", "Title", "Type", "Read by", "Dropped", "Old path"]
OPEN_UP_TO = 25  # A longer list starts folded, so that the ones below it are in sight.


class Html(str):
    """A cell that is markup already. Any other is text."""


Row = Sequence[object]


class Report(Step):
    """Writes one HTML page: the problems, the new tree, and what was left behind."""

    declared = {"output": Option("var/migration-report.html", "The file; empty: the step is off")}

    def prepare(self) -> bool:
        return bool(self.options["output"])

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        self._site = ""
        self._kinds: Counter[str] = Counter()
        self._rules: Counter[tuple[str, str]] = Counter()
        self._unmatched: list[Row] = []
        self._folders: defaultdict[str, list[Row]] = defaultdict(list)
        for item in items:
            self._site = self._site or item.get("_site_url", "")
            if self.applies(item):
                self._add(item)
            yield item
        file = Path(self.options["output"]).expanduser()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self._page(), "utf-8", "replace")
        self.say(str(file))

    def _add(self, item: Item) -> None:
        folder, name = split(item["_path"])
        old = self._old(item["_orig_path"]) if "_orig_path" in item else ""
        reader = item.get("_learned") or item.get("_matched", "none") if is_page(item) else ""
        self._kinds[kind := item.get("_type", "item")] += 1
        if reader:
            self._rules[reader, item.get("_rule", "")] += 1
        if reader == "none":
            self._unmatched.append([old, title_of(item)])
        name = _link(item.get("_output"), unquote(name) + "/" * bool(item.get("_is_folder")))
        kind += ", hidden" * bool(item.get(HIDDEN))
        self._folders[folder].append([name, title_of(item), kind, reader, _dropped(item), old])

    def _old(self, path: str) -> Html:
        return _link(self._site and self._site + path, "/" + unquote(path))

    def _page(self) -> str:
        migration, total = self.migration, self._kinds.total()
        self._missing = {path: Counter(pages) for path, pages in migration.broken.items()}
        for path, sources in migration.missing.items():
            self._missing[path] = sources | self._missing.get(path, Counter())
        problems = f"Problems: {len(migration.problems):,}."
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._kinds.most_common())
        counts = f'<strong class="{"bad" * bool(migration.problems)}">{problems}</strong> '
        counts += escape(f"{total:,} items: {kinds}. Broken links: {len(self._missing):,}.")
        script = Path(__file__).with_suffix(".js").read_text("utf-8")
        return _PAGE.format(
            site=escape(self._site),
            site_link=_link(self._site, unquote(self._site)),
            date=time.strftime("%Y-%m-%d %H:%M %Z")
            + ". A dry run: no output changed." * migration.dry_run,
            counts=counts,
            sections="\n".join(self._sections()),
            style=Path(__file__).with_suffix(".css").read_text("utf-8"),
            script=script,
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        )

    def _sections(self) -> Iterator[str]:
        migration = self.migration
        problems = [[problem] for problem in migration.problems]
        yield _section("Problems", ["What went wrong"], problems, is_open=True)
        yield _section("To review", ["Step", "Path", "What happened"], migration.notes)
        rules = [(name, f"{count:,}", rule) for (name, rule), count in self._rules.most_common()]
        yield _section("Templates", ["Template", "Pages", "Rules"], rules)
        yield _section("Unmatched pages", ["Old path", "Title"], self._unmatched)
        missing = sorted(self._missing.items(), key=lambda pair: -len(pair[1]))
        broken = [self._broken(path, sources) for path, sources in missing]
        yield _section("Broken links", ["Target", "Why", "Links", "Linked from"], broken)
        skipped = [(self._old(path), why) for path, why in migration.skipped.items()]
        yield _section("Left out", ["Old path", "Why"], skipped)
        is_small = self._kinds.total() <= 4 * OPEN_UP_TO
        tree = "".join(
            _section(f"/{unquote(folder)}", _TREE_COLUMNS, rows, is_open=is_small)
            for folder, rows in self._folders.items()
        )
        yield _fold(f"New tree ({self._kinds.total():,})", tree, is_open=True)
        yield _fold("Log", f"<pre>{escape(chr(10).join(migration.messages))}</pre>")

    def _broken(self, path: str, sources: Counter[str]) -> Row:
        pages = [self._old(source) for source in sources]
        listed = pages[0] if len(pages) == 1 else _fold(f"{len(pages):,} pages", _list(pages))
        why = self.migration.skipped.get(path, "not crawled")
        return self._old(path), why, f"{sources.total():,}", listed


def _dropped(item: Item) -> str:
    """What a learned rule left out of the page, beside the text that all pages share."""
    words, excerpts = item.get("_dropped") or (0, [])
    return _fold(f"{words:,} words", _list(excerpts)) if words else ""


def _markup(value: object) -> str:
    return value if isinstance(value, Html) else escape(str(value)).replace("\n", "<br>")


def _link(url: str | None, text: str) -> Html:
    is_safe = url and url.startswith(("http://", "https://", "file://"))
    return Html(f'<a href="{escape(str(url))}">{escape(text)}</a>' if is_safe else escape(text))


def _list(entries: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{_markup(entry)}</li>' for entry in entries)}</ul>"


def _fold(title: str, inside: str, *, is_open: bool = False) -> Html:
    return Html(f"<details{' open' * is_open}><summary>{escape(title)}</summary>{inside}</details>")


def _section(title: str, head: list[str], rows: Sequence[Row], is_open: bool | None = None) -> str:
    def line(row: Row) -> str:
        cells = zip(head, map(_markup, row), strict=True)
        return "<tr>" + "".join(f'<td data-name="{n}">{cell}</td> ' for n, cell in cells) + "</tr>"

    names = "".join(f"<th>{name}</th>" for name in head)
    body = "\n".join(map(line, rows))
    table = f"<table><thead><tr>{names}</tr></thead><tbody>{body}</tbody></table>"
    is_open = len(rows) <= OPEN_UP_TO if is_open is None else is_open
    return _fold(
        f"{title} ({len(rows):,})", table if rows else "None.", is_open=is_open and bool(rows)
    )
