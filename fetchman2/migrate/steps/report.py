"""One HTML page that says what became of the site."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fetchman2.migrate.config import Option
from fetchman2.migrate.items import HIDDEN, Item, is_page, split, title_of
from fetchman2.migrate.step import Step

_HEAD = """<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><title>Migration report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .2rem .8rem .2rem 0; vertical-align: top;
  border-bottom: 1px solid #8883; overflow-wrap: break-word; max-width: 28rem }
.tree td:first-child { white-space: pre; font-family: ui-monospace, monospace; font-size: 90% }
summary { cursor: pointer; margin: 1.4rem 0 .4rem; font-size: 1.2rem; font-weight: 600 }
pre { white-space: pre-wrap; background: #8881; padding: .8rem; font-size: 90% }
</style>
<h1>Migration report</h1>
"""
OPEN_UP_TO = 25  # A longer list starts folded, so that the ones below it are in sight.


class Row(NamedTuple):
    name: str
    title: str
    type: str
    template: str
    old_path: str


class Report(Step):
    """Writes one HTML page: the new tree, each page's template, and what was left behind."""

    declared = {"output": Option("var/migration-report.html", "The file; empty: the step is off")}

    def prepare(self) -> bool:
        return bool(self.options["output"])

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        rows = []
        for item in items:
            if self.applies(item):
                rows.append(_row(item))
            yield item
        migration = self.migration
        templates = Counter(row.template for row in rows if row.template)
        unmatched = [(row.old_path, row.title) for row in rows if row.template == "none"]
        broken = [
            (
                _shown(path),
                migration.skipped.get(path, "not crawled"),
                f"{target.links:,}",
                ", ".join(map(_shown, target.referrers)),
            )
            for path, target in sorted(migration.missing.items(), key=lambda it: -it[1].links)
        ]
        skipped = [(_shown(path), why) for path, why in migration.skipped.items()]
        kinds = Counter(row.type.removesuffix(", hidden") for row in rows).most_common()
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
        parts = [
            _HEAD,
            f"<p>{'Dry run. ' * migration.dry_run}{len(rows):,} items: {escape(counts)}.</p>",
            f"<pre>{escape(chr(10).join(migration.messages))}</pre>",
            _table("Problems", ["What went wrong"], [[it] for it in migration.problems]),
            _table("Templates", ["Template", "Pages"], templates.most_common()),
            _table("Unmatched pages", ["Old path", "Title"], unmatched),
            _table("Broken links", ["Target", "Why", "Links", "Linked from"], broken),
            _table("Left out", ["Old path", "Why"], skipped),
            _table("New tree", ["Path", "Title", "Type", "Template", "Old path"], rows, "tree"),
        ]
        file = Path(self.options["output"]).expanduser()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(parts), "utf-8", "replace")
        self.say(str(file))


def _shown(path: str) -> str:
    return "/" + unquote(path)


def _row(item: Item) -> Row:
    path = item["_path"]
    indent = "  " * (path.count("/") + bool(path))
    return Row(
        indent + unquote(split(path)[1]) + "/" * bool(item.get("_is_folder")),
        title_of(item),
        item.get("_type", "") + ", hidden" * bool(item.get(HIDDEN)),
        item.get("_matched", "none") if is_page(item) else "",
        _shown(item["_orig_path"]) if "_orig_path" in item else "",
    )


def _table(title: str, head: list[str], rows: Sequence[Iterable[object]], kind: str = "") -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    body = line("th", head) + "".join(line("td", row) for row in rows)
    table = f'<table class="{kind}">{body}</table>' if rows else "<p>None.</p>"
    state = " open" if kind or len(rows) <= OPEN_UP_TO else ""
    return f"<details{state}><summary>{title} ({len(rows):,})</summary>{table}</details>"
