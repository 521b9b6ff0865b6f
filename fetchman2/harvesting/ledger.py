"""Keeps count for each input, over all workers and resumptions, and writes the summary."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Self

from fetchman2.extension import Attempt, Crawl, State
from fetchman2.packing import pack, unpack
from fetchman2.result import Result
from fetchman2.secrets import showable
from fetchman2.web.request import Request

TALLIES = "harvest/tallies"  # By input and sitemap.
TAKEN, STORED = "harvest/taken", "harvest/stored"  # Counts by input.
MAX_DEPTH = 50
OFF_SITE, OFF_SITE_SITEMAPS = "on other sites", "sitemaps on other sites"
TOO_DEEP = f"sitemaps nested over {MAX_DEPTH} deep"


@dataclass
class Tally:
    """What one sitemap held. It is replaced, not added to, so reading it again changes nothing."""

    source: str
    found: int = 0
    taken: int = 0
    left: dict[str, int] = field(default_factory=dict)  # By reason.
    foreign_url: str = ""

    @classmethod
    def stored(cls, state: State, source: str, sitemap: str) -> Self:
        packed = state.get(TALLIES, f"{source} {sitemap}")
        return cls(*unpack(packed)) if packed else cls(source)

    def leave(self, reason: str) -> None:
        self.left[reason] = self.left.get(reason, 0) + 1

    def record(self, sitemap: str, before: "Tally", state: State) -> None:
        state.put(TALLIES, f"{self.source} {sitemap}", pack(astuple(self)))
        state.increment(TAKEN, self.source, self.taken - before.taken)


def is_sitemap(request: Request) -> bool:
    """Whether it asks for a sitemap or a robots.txt, and not for a page."""
    return request.callback in ("read_sitemap", "read_robots")


class Ledger:
    """A hook."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources

    def after_task(self, task: Attempt) -> None:
        if task.items and (source := task.request.meta.get("input")):
            task.counts[STORED, source] += 1

    def review(self, crawl: Crawl, result: Result) -> None:
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        foreign = {}
        for _, packed in crawl.state.scan(TALLIES):
            tally = Tally(*unpack(packed))
            counts[tally.source].update(found=tally.found, sitemaps=1)
            reasons[tally.source].update(tally.left)
            if tally.foreign_url:
                foreign[tally.source] = tally.foreign_url
        for source, stored in crawl.state.counts(STORED).items():
            counts[source]["stored"] = stored
        # From the failure list, since `retry` takes failures back.
        for failure in crawl.failures():
            request = Request.from_bytes(failure.payload)
            if is_sitemap(request):
                counts[request.meta["input"]]["failed_sitemaps"] += 1
            elif not request.trail.probe:
                counts[request.meta.get("input", "")]["failed"] += 1
        for source in self._sources:
            _report(showable(source), counts[source], reasons[source], foreign.get(source), result)


def _report(
    source: str, count: Counter[str], reasons: Counter[str], foreign: str | None, result: Result
) -> None:
    count["skipped"] = max(0, count["found"] - count["stored"] - count["failed"])
    for name in ("found", "stored", "skipped", "failed"):
        result[f"harvest/{name}/{source}"] = count[name]
    details = [f"{number:,} {reason}" for reason, number in sorted(reasons.items())]
    if count["failed_sitemaps"]:
        details.append(f"{count['failed_sitemaps']:,} of its sitemaps failed")
    result.notes.append(
        f"{source}: {count['found']:,} found, {count['stored']:,} stored, {count['skipped']:,} "
        f"skipped{'' if result.finished else ' or waiting'}, {count['failed']:,} failed"
        + (f" ({'; '.join(details)})" if details else "")
    )
    if foreign:
        result.notes.append(
            f"  To take URLs on other sites, such as {showable(foreign)}, add --allow-domain."
        )
    if reasons[TOO_DEEP]:
        result.problems.append(f"{source} has {TOO_DEEP}, which were not read.")
    # A limit ends a run with requests still waiting, and then an input may not have had its turn.
    if result.finished and not result["waiting"]:
        if not count["sitemaps"]:
            result.problems.append(f"No sitemap could be read for {source}")
        elif foreign and count["found"] == reasons[OFF_SITE]:
            result.problems.append(f"All that {source} lists is on other sites.")
