"""A run's fill rates and selector hits as plain data, from the counts that its workers commit."""

import re
from collections import defaultdict
from typing import Any

from fetchman2.packing import unpack
from fetchman2.processor.usage import FIELDS, MISSING, SELECTORS
from fetchman2.scheduler.contract import Run, StateReader, previous_stats, read_counts

KNOWN = "health/known"  # The stats keys seen, even if they count 0; a selector's holds its text.
SAMPLES = "health/samples"  # "<stats key>#<n>" -> the URL of a page that lacked it.
GATE = "health/gate"  # "" -> the minimum rates, by field or by kind.field.
_SELECTOR_KEY = re.compile(SELECTORS + r"([^/]*)/(.*?)/(css|xpath|jmes)/(\d+)(?:/(.*))?", re.S)


def health_report(state: StateReader, run: Run | None) -> dict[str, Any]:
    """The latest run, beside the last one that finished before it."""
    stats = read_counts(state)
    previous_id, before = previous_stats(state)
    known = {key: text.decode() for key, text in state.scan(KNOWN)}
    samples: defaultdict[str, list[str]] = defaultdict(list)
    for slot, url in sorted(state.scan(SAMPLES)):
        samples[slot.rpartition("#")[0]].append(url.decode())
    minimums = unpack(stored) if (stored := state.get(GATE, "")) else {}
    fields = _fields(stats, before, known, samples, minimums)
    selectors = _selectors(stats, before, known, samples)
    breaches = [describe(row, selectors) for row in fields if row["breached"]]
    if run and run.status == "finished":
        breaches += _unmeasured(minimums, fields)
    return {
        "run_id": run and run.id,
        "previous_run_id": previous_id,
        "breaches": breaches,
        "fields": fields,
        "selectors": selectors,
    }


def _fields(
    stats: dict[str, int],
    before: dict[str, int],
    known: dict[str, str],
    samples: dict[str, list[str]],
    minimums: dict[str, float],
) -> list[dict[str, Any]]:
    names: defaultdict[str, set[str]] = defaultdict(set)
    for key in {*stats, *before, *known}:
        if key.startswith(FIELDS):
            kind, slash, field = key.removeprefix(FIELDS).partition("/")
            names[kind].update([field] if slash else ())
    rows = []
    for kind in sorted(names):
        items, items_before = stats.get(FIELDS + kind, 0), before.get(FIELDS + kind, 0)
        if not items:
            continue
        least = {name: rate for name, rate in minimums.items() if "." not in name}
        least |= {
            name.removeprefix(f"{kind}."): rate
            for name, rate in minimums.items()
            if name.startswith(f"{kind}.")
        }
        for field in sorted({*names[kind], *least}):
            key = f"{FIELDS}{kind}/{field}"
            filled = stats.get(key, 0)
            # A field that never came has no samples of its own, and any page will do.
            lacking = samples.get(key) or ([] if filled else samples.get(FIELDS + kind, []))
            rows.append({
                "kind": kind,
                "field": field,
                "items": items,
                "filled": filled,
                "rate": filled / items,
                "previous_rate": before.get(key, 0) / items_before if items_before else None,
                "minimum": least.get(field),
                "breached": filled / items < least.get(field, 0),
                "samples": list(dict.fromkeys(lacking)) if filled < items else [],
            })  # fmt: skip
    return rows


def _selectors(
    stats: dict[str, int],
    before: dict[str, int],
    known: dict[str, str],
    samples: dict[str, list[str]],
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for key, text in known.items():
        if parts := _SELECTOR_KEY.fullmatch(key):
            hits, misses = stats.get(key, 0), stats.get(key + MISSING, 0)
            rows.append({
                "loader": parts[1],
                "field": parts[2],
                "type": parts[3],
                "position": int(parts[4]),
                "name": parts[5],
                "selector": text,
                "hits": hits,
                "misses": misses,
                "previous_hits": before.get(key, 0),
                "previous_misses": before.get(key + MISSING, 0),
                "dead": bool(misses and not hits),
                "samples": list(dict.fromkeys(samples.get(key, ()))) if misses else [],
            })  # fmt: skip
    return sorted(rows, key=lambda row: (row["loader"], row["field"], row["type"], row["position"]))


def _unmeasured(minimums: dict[str, float], fields: list[dict[str, Any]]) -> list[str]:
    measured = {name for row in fields for name in (row["field"], f"{row['kind']}.{row['field']}")}
    kinds = ", ".join(sorted({row["kind"] for row in fields}))
    why = f"no item of that kind came out (there are: {kinds})" if kinds else "no item came out"
    return [
        f"{name} must be filled in {percent(rate)} of items, but {why}."
        for name, rate in minimums.items()
        if rate and name not in measured
    ]


def describe(row: dict[str, Any], selectors: list[dict[str, Any]]) -> str:
    """What is wrong with a field, and which of its selectors miss."""
    text = (
        f"{row['kind']}.{row['field']} is filled in {row['filled']:,} of {row['items']:,} items "
        f"({percent(row['rate'])})"
    )
    if row["breached"]:
        text += f", below its minimum of {percent(row['minimum'])}"
    if row["previous_rate"] is not None:
        text += f"; the run before had {percent(row['previous_rate'])}"
    lines = [text + "."]
    missing = [s for s in selectors if s["field"] == row["field"] and s["misses"]]
    for s in missing[:5]:
        tries = s["hits"] + s["misses"]
        lines.append(f"  {s['type']} {s['selector']} missed {s['misses']:,} of {tries:,} times")
    lines += [f"  such as on {url}" for url in row["samples"][:1]]
    return "\n".join(lines)


def percent(rate: float) -> str:
    """Never 100% or 0% unless it is exactly that."""
    return f"{rate if rate in (0, 1) else min(max(rate, 0.001), 0.999):.1%}".replace(".0%", "%")
