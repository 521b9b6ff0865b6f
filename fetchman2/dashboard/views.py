"""What the page shows, as plain data. Each view reads a bounded part of the state."""

import heapq
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from fetchman2.errors import UsageError
from fetchman2.fleet.control import Fleet
from fetchman2.health.report import health_report
from fetchman2.packing import unpack
from fetchman2.scheduler.contract import FAILED, Scheduler
from fetchman2.scheduler.failures import Failure
from fetchman2.stores.formats import to_json
from fetchman2.web.request import Request
from fetchman2.web.response import Response

FAILURES_SHOWN, FAILURES_RANKED, FAILURES_SEARCHED = 25, 2000, 100_000
MAX_VALUE, MAX_FIELDS = 300, 30
ROSTER_SECONDS = 5.0


class Roster:
    """The stored spiders. Listing them walks all of Redis's keys, so the list is kept a while."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._ids: list[str] = []
        self._expires = 0.0

    def ids(self) -> list[str]:
        if not self._ids or time.monotonic() > self._expires:
            self._ids, self._expires = self.scheduler.spiders(), time.monotonic() + ROSTER_SECONDS
        return self._ids

    def each(self, view: Callable[[Fleet], dict[str, Any]]) -> list[dict[str, Any]]:
        rows = []
        for spider_id in self.ids():
            # It may have no run yet, or have been removed since it was listed.
            with suppress(UsageError), Fleet(self.scheduler, spider_id) as fleet:
                rows.append(view(fleet))
        return rows


def spiders(roster: Roster) -> dict[str, Any]:
    rows = sorted(roster.each(_brief), key=lambda row: (not row["workers"], row["spider_id"]))
    return {"location": roster.scheduler.location, "spiders": rows}


def _brief(fleet: Fleet) -> dict[str, Any]:
    status = fleet.status(hosts=0)
    shown = {name: status[name] for name in ("spider_id", "status", "workers")}
    return shown | {"pages": status["stats"].get("done", 0)}


def measures(fleet: Fleet) -> dict[str, Any]:
    return fleet.status() | {
        "fields": health_report(fleet.scheduler, fleet.scheduler.run())["fields"]
    }


def spider(fleet: Fleet) -> dict[str, Any]:
    return fleet.status() | {
        "now": fleet.scheduler.overview().now,
        "history": fleet.history(),
        "health": health_report(fleet.scheduler, fleet.scheduler.run()),
        "items": [_as_text(item) for item in fleet.recent_items()],
    }


def _as_text(item: Any) -> list[tuple[str, str]]:
    """As text already, since a browser would round a long number."""
    fields = item.items() if isinstance(item, Mapping) else [("item", item)]
    pairs = ((k, v if isinstance(v, str) else to_json(v).decode()) for k, v in fields)
    return [(_clipped(str(name)), _clipped(value)) for name, value in islice(pairs, MAX_FIELDS)]


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_VALUE else text[:MAX_VALUE] + "…"


def failures(fleet: Fleet, kind: str | None) -> list[dict[str, Any]]:
    """Of the failures read, those that leave the crawl incomplete come first, then the newest."""
    searched = islice(fleet.failures(), FAILURES_SEARCHED)
    read = islice((row for row in searched if kind in (None, row[1].kind)), FAILURES_RANKED)
    shown = ("method", "url", "kind", "cause", "fatal", "at", "traceback", "status")
    return [
        {name: getattr(failure, name) for name in shown}
        | {"key": key, "has_page": bool(failure.compressed_page)}
        for key, failure in heapq.nlargest(FAILURES_SHOWN, read, lambda r: (r[1].fatal, r[1].at))
    ]


def saved_page(fleet: Fleet, key: str) -> str:
    if (stored := fleet.scheduler.get(FAILED, key)) is None:
        raise UsageError("That request is no longer among the failures.")
    failure = Failure(*unpack(stored))
    headers = {"Content-Type": failure.content_type}
    return Response(Request.from_bytes(failure.payload), 200, headers, failure.page).text
