"""Every spider's latest run, in Prometheus's text format."""

from collections.abc import Iterator
from typing import Any, get_args

from fetchman2.processor.usage import FIELDS, SELECTORS
from fetchman2.result import OUTCOMES
from fetchman2.scheduler.contract import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# A name that ends in _total is a counter, which begins again with each run. Others are gauges.
METRICS = {
    "pages_total": "Pages whose callback has run",
    "items_total": "Items that the pipelines passed",
    "requests_total": "Requests that ended without failing, by outcome",
    "retries_total": "Attempts that were queued again",
    "failures": "Requests on the failure list, by kind",
    "queue_requests": "Requests that are ready, delayed or leased",
    "unexported_items": "Items that an output has yet to take",
    "workers": "Workers whose lease is alive",
    "run_status": "1 for the status that the run is in",
    "state_readable": "0 if the spider's stored state cannot be read",
    "run_start_time_seconds": "When the run began",
    "host_delay_seconds": "The delay of each of the slowest hosts",
    "host_sick": "1 for each of those hosts that is sick or has been given up",
    "field_fill_ratio": "The share of items in which a field is filled",
    "stat": "Any other of the run's stats, your own included",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_Sample = tuple[str, dict[str, str], float]


def exposition(statuses: list[dict[str, Any]]) -> str:
    lines = {
        name: [
            f"# HELP fetchman2_{name} {meaning}.",
            f"# TYPE fetchman2_{name} {'counter' if name.endswith('_total') else 'gauge'}",
        ]
        for name, meaning in METRICS.items()
    }
    for status in statuses:
        for name, labels, value in _samples(status):
            pairs = ({"spider": status["spider_id"]} | labels).items()
            text = ",".join(f'{label}="{given.translate(_ESCAPES)}"' for label, given in pairs)
            lines[name].append(f"fetchman2_{name}{{{text}}} {value}")
    return "".join(f"{line}\n" for family in lines.values() for line in family)


def _samples(status: dict[str, Any]) -> Iterator[_Sample]:
    yield "state_readable", {}, int(status["status"] != "unreadable")
    if status["status"] == "unreadable":
        return
    stats = dict(status["stats"])
    yield "pages_total", {}, stats.get("done", 0)
    yield "items_total", {}, stats.pop("items", 0)
    yield "retries_total", {}, stats.pop("retried", 0)
    yield "queue_requests", {"state": "ready"}, status["waiting"] - status["delayed"]
    yield "queue_requests", {"state": "delayed"}, status["delayed"]
    yield "queue_requests", {"state": "leased"}, status["leased"]
    yield "unexported_items", {}, status["unexported"]
    yield "workers", {}, len(status["workers"])
    yield "run_start_time_seconds", {}, status["started"]
    for name in get_args(Status):
        yield "run_status", {"status": name}, int(name == status["status"])
    for host in status["hosts"]:
        yield "host_delay_seconds", {"host": host["host"]}, host["delay"]
        yield "host_sick", {"host": host["host"]}, int(host["sick"] or host["given_up"])
    stats.pop("failed", None)
    for key, count in stats.items():
        if key.startswith("failed/"):
            yield "failures", {"kind": key.removeprefix("failed/")}, count
        elif key in OUTCOMES or key.startswith("skipped/"):
            yield "requests_total", {"outcome": key}, count
        elif not key.startswith((FIELDS, SELECTORS)):
            yield "stat", {"name": key}, count
    for row in status["fields"]:
        yield "field_fill_ratio", {"kind": row["kind"], "field": row["field"]}, row["rate"]
