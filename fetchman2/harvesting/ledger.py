"""Keeps count for each input, over all workers and resumptions, and writes the summary."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Self

from fetchman2.extension import Attempt, Crawl, Outcome, State
from fetchman2.harvesting.learner import SAMPLE
from fetchman2.packing import pack, unpack
from fetchman2.result import Result
from fetchman2.secrets import showable
from fetchman2.web.request import Request, digest

TALLIES = "harvest/tallies"  # By input and sitemap.
TAKEN, STORED = "harvest/taken", "harvest/stored"  # Counts by input.
LINKED, MISSED = "harvest/linked", "harvest/missed"  # Likewise.
FOLLOWED = "harvest/followed"  # The inputs whose links are followed.
_SKIPPED = "harvest/skipped"  # Counts by input and reason.
_EXAMPLES = "harvest/examples"  # By input and reason.
_TRACKED = "harvest/tracked"  # By input and link.
PAGE_PRIORITY = 1  # Above sitemaps, so that the queue stays short.
LINK_PRIORITY = -1  # Below them, so that a page which is listed too keeps its lastmod.
FOLLOWING = "read_linked"  # The callback of pages whose links are followed.
MAX_DEPTH = 50
OFF_SITE, OFF_SITE_SITEMAPS = "on other sites", "sitemaps on other sites"
TOO_DEEP = f"sitemaps nested over {MAX_DEPTH} deep"
OUTSIDE, FILTERED, OVER_LIMIT = "outside ", "filtered out", "over the site limit"
TRACKING = "with tracking parameters removed"
_WORDS_FOR = {  # The reasons for which a page is skipped.
    "canonical": "with another canonical URL",
    "copy": "exact copies",
    "empty": "with no text",
    "filtered": FILTERED,
    "needs_javascript": "that need JavaScript",
    "needs_pdf_extra": "PDFs not read",
    "noindex": "marked noindex",
    "not_html": "of other file types",
    "refresh": "refresh stubs",
    "site_limit": OVER_LIMIT,
    "trap": "in traps",
}
_ADVICE = {
    "needs_javascript": "To read pages that need JavaScript, such as {}, add --render.",
    "needs_pdf_extra": 'To read PDFs, such as {}, run in fetchman2\'s folder: pip install ".[pdf]"',
    "noindex": "To store pages marked noindex, such as {}, add --keep noindex.",
}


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


def is_linked(request: Request) -> bool:
    """Whether a link led to it, and not a sitemap."""
    return request.priority <= LINK_PRIORITY and request.callback == FOLLOWING


def count_tracking(state: State, source: str, link: str) -> None:
    state.add(_TRACKED, f"{source} {digest(link.encode()).hex()}")


def take_back(state: State, request: Request, reason: str) -> None:
    """A linked page that was skipped is queued again, and will be counted then."""
    state.increment(LINKED, request.meta["input"], -1)
    state.increment(_SKIPPED, f"{request.meta['input']} {reason}", -1)


def sources_that_list_pages(state: State) -> set[str]:
    """A section counts only the pages inside it."""
    tallies = (Tally(*unpack(packed)) for _, packed in state.scan(TALLIES))
    return {
        tally.source
        for tally in tallies
        if tally.found > sum(n for reason, n in tally.left.items() if reason.startswith(OUTSIDE))
    }


@dataclass
class _Account:
    """All that became of one input."""

    count: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    advice: list[str] = field(default_factory=list)
    foreign_url: str = ""


class Ledger:
    """A hook."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources

    def open(self, crawl: Crawl) -> None:
        self._state = crawl.state

    def after_task(self, task: Attempt) -> None:
        request, state, reason = task.request, self._state, task.reason
        source = request.meta.get("input")
        if (
            not source
            or task.outcome is Outcome.FAILED
            or request.trail.probe
            or is_sitemap(request)
        ):
            return
        if task.items:
            state.increment(STORED, source)
        if task.outcome is Outcome.REDIRECTED and task.response and task.response.status_code < 300:
            reason = "refresh"
        if is_linked(request) and (task.outcome is Outcome.DONE or reason not in ("", SAMPLE)):
            state.increment(LINKED, source)
        if reason in _WORDS_FOR:
            state.increment(_SKIPPED, f"{source} {reason}")
            if reason in _ADVICE:
                state.add(_EXAMPLES, f"{source} {reason}", showable(request.url[:300]).encode())

    def review(self, crawl: Crawl, result: Result) -> None:
        accounts = _accounts(crawl)
        for source in self._sources:
            _report(showable(source), accounts[source], result)


def _accounts(crawl: Crawl) -> defaultdict[str, _Account]:
    state, accounts = crawl.state, defaultdict[str, _Account](_Account)
    for _, packed in state.scan(TALLIES):
        tally = Tally(*unpack(packed))
        account = accounts[tally.source]
        account.count.update(found=tally.found, sitemaps=1)
        account.reasons.update(tally.left)
        account.foreign_url = tally.foreign_url or account.foreign_url
    for name, space in {"stored": STORED, "found": LINKED, "missed": MISSED}.items():
        for source, count in state.counts(space).items():
            accounts[source].count[name] += count
    for source, _ in state.scan(FOLLOWED):
        accounts[source].count["followed"] = 1
    for key, _ in state.scan(_TRACKED):
        accounts[key.partition(" ")[0]].reasons[TRACKING] += 1
    for key, count in state.counts(_SKIPPED).items():
        source, _, reason = key.partition(" ")
        accounts[source].reasons[_WORDS_FOR[reason]] += count
    for key, example in sorted(state.scan(_EXAMPLES)):
        source, _, reason = key.partition(" ")
        accounts[source].advice.append(_ADVICE[reason].format(example.decode()))
    # From the failure list, since `retry` takes failures back.
    for failure in crawl.failures():
        request = Request.from_bytes(failure.payload)
        count_of = accounts[request.meta.get("input", "")].count
        if is_sitemap(request):
            count_of["failed_sitemaps"] += 1
        elif not request.trail.probe:
            count_of.update(failed=1, found=int(is_linked(request)))
    return accounts


def _report(source: str, account: _Account, result: Result) -> None:
    count, reasons, foreign = account.count, account.reasons, account.foreign_url
    count["found"] = max(count["found"], count["stored"] + count["failed"])
    count["skipped"] = count["found"] - count["stored"] - count["failed"]
    for name in ("found", "stored", "skipped", "failed"):
        result[f"harvest/{name}/{source}"] = count[name]
    if reasons[TRACKING]:
        result["harvest/tracking"] += reasons[TRACKING]
    details = [f"{number:,} {reason}" for reason, number in sorted(reasons.items())]
    if count["failed_sitemaps"]:
        details.append(f"{count['failed_sitemaps']:,} of its sitemaps failed")
    result.notes.append(
        f"{source}: {count['found']:,} found, {count['stored']:,} stored, {count['skipped']:,} "
        f"skipped{'' if result.finished else ' or waiting'}, {count['failed']:,} failed"
        + (f" ({'; '.join(details)})" if details else "")
    )
    advice = list(account.advice)
    if count["followed"] and not count["sitemaps"]:
        advice.insert(0, "It has no sitemap, so its links were followed.")
    if count["missed"]:
        advice.append(
            f"--content or --templates found nothing on {count['missed']:,} of the stored pages. "
            "Those were read as usual."
        )
    if foreign:
        advice.append(
            f"To take URLs on other sites, such as {showable(foreign)}, add --allow-domain."
        )
    result.notes += [f"  {line}" for line in advice]
    if reasons[TOO_DEEP]:
        result.problems.append(f"{source} has {TOO_DEEP}, which were not read.")
    # A limit ends a run with requests still waiting, and then an input may not have had its turn.
    if result.finished and not result["waiting"]:
        if not (count["sitemaps"] or count["followed"]):
            result.problems.append(f"No sitemap could be read for {source}")
        elif foreign and count["found"] == reasons[OFF_SITE]:
            result.problems.append(f"All that {source} lists is on other sites.")
        elif reasons[_WORDS_FOR["needs_javascript"]] == count["found"] > 0:
            result.problems.append(f"All pages of {source} need JavaScript.")
