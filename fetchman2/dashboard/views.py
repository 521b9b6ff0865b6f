"""What the page shows, as plain data. Each view reads a bounded part of the state."""

import heapq
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import unquote

import msgspec

from fetchman2.dashboard.alerts import alerts
from fetchman2.errors import FetchmanError, UsageError
from fetchman2.fleet.control import Fleet
from fetchman2.health.report import health_report
from fetchman2.packing import unpack
from fetchman2.scheduler.contract import FAILED, Scheduler
from fetchman2.scheduler.failures import Failure
from fetchman2.scheduler.results import result_of
from fetchman2.stores.formats import to_json
from fetchman2.web.request import Request
from fetchman2.web.response import Response

FAILURES_SHOWN, FAILURES_SEARCHED = 25, 100_000
MAX_VALUE, MAX_FIELDS = 300, 30
ROSTER_SECONDS = 5.0
UNREADABLE = (FetchmanError, ValueError, TypeError, LookupError)  # What damaged state raises.
_ENCODED = re.compile(r"(?i)(?:%[89a-f][0-9a-f])+|(?<=[/.@])xn--([a-z0-9-]+)")

_Rank = tuple[bool, float, str]  # Of a failure: whether it is fatal, its time and its key.


class Roster:
    """The stored spiders. Listing them walks all of Redis's keys, so the list is kept a while."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.has_alerts: dict[tuple[str, str, str], bool] = {}  # Kept as long, for their dots.
        self._ids: list[str] = []
        self._expires = 0.0

    def ids(self) -> list[str]:
        if not self._ids or time.monotonic() > self._expires:
            self._ids, self._expires = self.scheduler.spiders(), time.monotonic() + ROSTER_SECONDS
            self.has_alerts.clear()
        return self._ids

    def each(self, view: Callable[[Fleet], dict[str, Any]]) -> list[dict[str, Any]]:
        """A spider whose state cannot be read has the status "unreadable", and little else."""
        rows = []
        for spider_id in self.ids():
            try:
                # It may have no run yet, or have been removed since it was listed.
                with suppress(UsageError), Fleet(self.scheduler, spider_id) as fleet:
                    rows.append(view(fleet))
            except UNREADABLE:
                if self.scheduler.has(spider_id):  # This raises if the fault is Redis's own.
                    rows.append({"spider_id": spider_id, "status": "unreadable", "workers": []})
        return rows


def spiders(roster: Roster) -> dict[str, Any]:
    def brief(fleet: Fleet) -> dict[str, Any]:
        status = fleet.status(hosts=0)
        if (key := (fleet.spider_id, status["run_id"], status["status"])) not in roster.has_alerts:
            found = alerts(fleet, fleet.status()["hosts"], _health(fleet), fleet.history())
            roster.has_alerts[key] = bool(found)
        shown = {name: status[name] for name in ("spider_id", "status", "workers")}
        pages = status["stats"].get("done", 0)
        return shown | {"pages": pages, "has_alerts": roster.has_alerts.get(key, False)}

    def order(row: dict[str, Any]) -> tuple[bool, bool, str]:
        return not row["workers"], row["status"] == "unreadable", row["spider_id"]

    return {"location": roster.scheduler.location, "spiders": sorted(roster.each(brief), key=order)}


def _health(fleet: Fleet) -> dict[str, Any]:
    return health_report(fleet.scheduler, fleet.run)


def measures(fleet: Fleet) -> dict[str, Any]:
    return fleet.status() | {"fields": _health(fleet)["fields"]}


def spider(fleet: Fleet) -> dict[str, Any]:
    status, health, history = fleet.status(), _health(fleet), fleet.history()
    found = list(map(readable, alerts(fleet, status["hosts"], health, history)))
    for row in (*health["fields"], *health["selectors"]):
        row["samples"] = list(map(readable, row["samples"]))
    return status | {
        "now": fleet.scheduler.overview().now,
        "history": history,
        "health": health,
        "alerts": found,
        "has_alerts": bool(found),
        "why_no_items": not status["stats"].get("items")
        and readable(result_of(fleet.scheduler).why_no_items()),
        "items": [_as_text(item) for item in fleet.recent_items()],
    }


def readable(text: str) -> str:
    """With its URLs in their own scripts. What is invisible or has a meaning stays encoded."""

    def decoded(found: re.Match[str]) -> str:
        with suppress(UnicodeError):
            host = found[1] and found[1].encode().decode("punycode")
            if (plain := host or unquote(found[0], errors="strict")).isprintable():
                return plain
        return found[0]

    return _ENCODED.sub(decoded, text)


def _as_text(item: Any) -> list[tuple[str, str]]:
    """As text already, since a browser would round a long number."""
    fields = item.items() if isinstance(item, Mapping) else [("item", item)]
    pairs = ((k, v if isinstance(v, str) else to_json(v).decode()) for k, v in fields)
    return [(_clipped(str(name)), _clipped(value)) for name, value in islice(pairs, MAX_FIELDS)]


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_VALUE else text[:MAX_VALUE] + "…"


def failures(fleet: Fleet, kind: str = "", search: str = "", after: str = "") -> dict[str, Any]:
    """One page. Those that leave the crawl incomplete come first, then the newest.

    `after` is the `next` of the page before, so a page does not shift as more failures arrive.
    """
    try:
        start = msgspec.json.decode(after, type=_Rank) if after else None
    except msgspec.DecodeError:
        raise UsageError(f"{after!r} is no place in the list of failures.") from None
    began = time.monotonic()
    words, counts = search.casefold().split(), {"searched": 0, "before": 0, "matching": 0}

    def remaining() -> Iterator[tuple[_Rank, Failure]]:
        for key, failure in islice(fleet.failures(), FAILURES_SEARCHED):
            counts["searched"] += 1
            if kind in ("", failure.kind) and _mentions(failure, words):
                counts["matching"] += 1
                rank = failure.fatal, failure.at, key
                if start and rank >= start:
                    counts["before"] += 1
                else:
                    yield rank, failure

    page = heapq.nlargest(FAILURES_SHOWN, remaining(), lambda row: row[0])
    shown = ("method", "url", "kind", "fatal", "at", "traceback", "status")
    rows = [
        {name: getattr(failure, name) for name in shown}
        | {"label": readable(failure.url), "cause": readable(failure.cause)}
        | {"key": key, "has_page": bool(failure.compressed_page)}
        for (_, _, key), failure in page
    ]
    has_more = counts["before"] + len(rows) < counts["matching"]
    return counts | {
        "rows": rows,
        "next": to_json(page[-1][0]).decode() if has_more else None,
        "is_cut": counts["searched"] == FAILURES_SEARCHED,
        "seconds": time.monotonic() - began,
    }


def _mentions(failure: Failure, words: list[str]) -> bool:
    if not words:
        return True
    stored = f"{failure.url} {failure.kind} {failure.cause}"
    text = f"{stored} {readable(stored)}".casefold()
    return all(word in text for word in words)


def saved_page(fleet: Fleet, key: str) -> str:
    if (stored := fleet.scheduler.get(FAILED, key)) is None:
        raise UsageError("That request is no longer among the failures.")
    failure = Failure(*unpack(stored))
    headers = {"Content-Type": failure.content_type}
    return Response(Request.from_bytes(failure.payload), 200, headers, failure.page).text
