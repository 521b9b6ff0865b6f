"""`fetchman2 health`."""

from collections.abc import Iterator
from typing import Any

from fetchman2.cli.control import fleet_command, say
from fetchman2.fleet.control import Fleet
from fetchman2.health.report import health_report, percent
from fetchman2.incremental.pages import gone_urls
from fetchman2.secrets import showable

Row = tuple[list[str], list[str]]  # Its cells, and the lines that go under it.


@fleet_command
def health(fleet: Fleet, as_json: bool) -> None:
    """Show each field's fill rate and each selector's hits, against the previous run."""
    run, report = fleet.run, health_report(fleet.scheduler, fleet.scheduler.run())
    gone, previous = gone_urls(fleet.scheduler), report["previous_run_id"]
    against = f"compared with run {previous}" if previous else "no finished run came before it"
    fields = [_field_row(row) for row in report["fields"]]
    selectors = [_selector_row(row) for row in report["selectors"]]
    sections = [
        [f"{fleet.spider_id}: run {run.id} is {run.status}; {against}"],
        [*_table("Field|Filled|Rate|Before|Minimum|", fields)] or ["No item has come out."],
        [*_table("Selector|Hits|Misses|Before||", selectors)],
        [f"Gone: {url}" for url in gone],
        [f"Health gate: {breach}" for breach in report["breaches"]],
    ]
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    say(as_json, showable(text), spider_id=fleet.spider_id, status=run.status, **report, gone=gone)


def _field_row(row: dict[str, Any]) -> Row:
    rates = (row[name] for name in ("rate", "previous_rate", "minimum"))
    cells = [
        f"{row['kind']}.{row['field']}",
        f"{row['filled']:,} of {row['items']:,}",
        *("-" if rate is None else percent(rate) for rate in rates),
        "BELOW MINIMUM" if row["breached"] else "",
    ]
    return cells, [f"empty on {url}" for url in row["samples"]]


def _selector_row(row: dict[str, Any]) -> Row:
    place = (row[part] for part in ("loader", "field", "type", "position", "name"))
    tried_before = row["previous_hits"] + row["previous_misses"]
    cells = [
        "/".join(str(part) for part in place if part is not None),
        f"{row['hits']:,}",
        f"{row['misses']:,}",
        f"{row['previous_hits']:,} of {tried_before:,}" if tried_before else "-",
        "DEAD" if row["dead"] else "" if row["hits"] else "not needed",
        row["selector"],
    ]
    return cells, [f"missed on {url}" for url in row["samples"]]


def _table(titles: str, rows: list[Row]) -> Iterator[str]:
    if rows:
        rows = [(titles.split("|"), []), *rows]
        widths = [max(map(len, column)) for column in zip(*(row[0] for row in rows), strict=True)]
        for cells, notes in rows:
            yield "  ".join(map(str.ljust, cells, widths)).rstrip()
            yield from (f"    {note}" for note in notes)
