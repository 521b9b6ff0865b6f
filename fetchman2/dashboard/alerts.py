"""What is wrong with a run, in sentences for the top of its page."""

from itertools import islice
from typing import Any

from fetchman2.fleet.control import MAX_HOSTS_READ, Fleet
from fetchman2.health.monitor import NOTABLE_FALL
from fetchman2.health.report import describe
from fetchman2.result import Result, counted
from fetchman2.scheduler.contract import NOTES, previous_stats
from fetchman2.scheduler.results import result_of
from fetchman2.scheduler.sampler import NO_ITEM

# Listings give no items, so a stretch without any counts only once it is long for this spider.
FEWEST_EMPTY_PAGES, TIMES_THE_USUAL = 50, 20


def alerts(
    fleet: Fleet, hosts: list[dict[str, Any]], health: dict[str, Any], history: list[dict[str, Any]]
) -> list[str]:
    result = result_of(fleet.scheduler)
    fallen = [
        f"Fill rate fell: {describe(row, health['selectors'])}"
        for row in health["fields"]
        if not row["breached"] and (row["previous_rate"] or 0) - row["rate"] >= NOTABLE_FALL
    ]
    dried_up = _dried_up(result, previous_stats(fleet.scheduler)[1], history)
    if dried_up and (url := result.examples.get(NO_ITEM)):
        dried_up += f"\n  such as on {url}"
    breaches = [f"Health gate: {text}" for text in health["breaches"]]
    ailing = _ailing_hosts(fleet, hosts, result.finished)
    return list(filter(None, [dried_up, *breaches, *fallen, *ailing, *result.problems]))


def _ailing_hosts(fleet: Fleet, hosts: list[dict[str, Any]], is_finished: bool) -> list[str]:
    # A host's own record says so only for a while, but its pages stay missing.
    notes = islice(fleet.scheduler.scan(NOTES), MAX_HOSTS_READ)
    given_up = {key: text.decode() for key, text in notes if key.startswith("down/")}
    sick = []
    for host in hosts:
        name, why = host["host"], host["why"]
        if host["given_up"]:
            advice = "Its pages are on the failure list, for `fetchman2 retry`."
            given_up.setdefault(f"down/{name}", f"{name} was given up: {why}. {advice}")
        elif host["sick"] and not is_finished:
            sick.append(f"{name} is sick ({why}). Its pages wait, and spend no retries.")
    return [*sick, *sorted(given_up.values())]


def _dried_up(result: Result, before: dict[str, int], history: list[dict[str, Any]]) -> str:
    if result["incremental/unchanged"]:
        return ""  # Such pages give no items, rightly.
    items, pages = result["items"], result["done"]
    if items:
        # The pages that it took to give them are the measure of what is usual.
        until = next((row["pages"] for row in history if row["items"] >= items), pages)
        if _is_long(pages - until, until / items):
            return f"No item has come out of the last {counted(pages - until, 'page')}."
    elif (had := before.get("items")) and (
        result.finished or _is_long(pages, before.get("done", 0) / had)
    ):
        return f"No item has come out, where the run before had {had:,}: {result.why_no_items()}"
    return ""


def _is_long(empty_pages: int, pages_per_item: float) -> bool:
    return empty_pages >= max(FEWEST_EMPTY_PAGES, TIMES_THE_USUAL * pages_per_item)
