"""Which run a command belongs to: the unfinished one, or a new one."""

import logging
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from fetchman2.errors import SchedulerError, UsageError
from fetchman2.packing import pack
from fetchman2.result import Result, counted
from fetchman2.scheduler.contract import (
    ANSWERS,
    EXAMPLES,
    NOTES,
    PAST,
    REFUSALS,
    Batch,
    Change,
    Run,
    Scheduler,
    Terms,
    read_counts,
    read_stats,
)
from fetchman2.settings import Settings
from fetchman2.web.request import digest

log = logging.getLogger("fetchman2")

MAX_NOTES = 10
_NAME = re.compile(r"\w[\w.:+@-]{0,99}")


@dataclass(frozen=True)
class RunChoice:
    run_id: str | None = None
    join: bool = False  # Never begin a run.
    restart: bool = False
    resume: bool = True  # False for helper processes, which must not undo a `stop`.
    arguments: Mapping[str, Any] = field(default_factory=dict)


def require_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(f"{what} {name!r} must be up to 100 letters, digits and _ . : + @ -")
    return name


def open_run(scheduler: Scheduler, choice: RunChoice, targets: list[str]) -> Run | None:
    """The run to work on, or None if the one that was asked for is finished."""
    if choice.join and choice.restart:
        raise UsageError("--join never begins a run, so it cannot go with --restart.")
    if choice.run_id is not None:
        require_name(choice.run_id, "The run id")
    # A digest, since arguments may be secrets.
    signature = digest(repr(sorted(choice.arguments.items())).encode()).hex()
    while True:
        run = scheduler.run()
        is_void = run and run.status == "stopped" and not choice.join and _untouched(scheduler)
        if run is not None and not (choice.restart or is_void):
            if choice.run_id in (None, run.id) and run.status != "finished":
                return _resumed(scheduler, run, choice, signature, targets)
            if choice.run_id and (choice.run_id == run.id or scheduler.get(PAST, choice.run_id)):
                return None
        if choice.join:
            if run is None or choice.run_id:
                raise UsageError(f"There is no run {choice.run_id or 'yet'} to join.")
            return None
        if run is not None:
            _remember(scheduler, run)
        run_id = choice.run_id or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        new = Run(run.generation + 1 if run else 1, run_id, signature, targets, time.time())
        if scheduler.begin(new):
            return new
        choice = RunChoice(choice.run_id, arguments=choice.arguments)  # Another worker was first.


def abandon_if_untouched(scheduler: Scheduler) -> None:
    """So that a run which a mistake ended at once does not block the corrected command."""
    with suppress(SchedulerError):
        if _untouched(scheduler):
            scheduler.set_status("stopped")


def _untouched(scheduler: Scheduler) -> bool:
    seen = scheduler.overview()
    return not (seen.workers or seen.waiting or seen.leased or read_counts(scheduler))


def _resumed(
    scheduler: Scheduler, run: Run, choice: RunChoice, signature: str, targets: list[str]
) -> Run:
    if run.targets != targets or run.signature != signature:
        outputs = ", ".join(run.targets) or "none"
        differs = (
            "other -a arguments or another mode"
            if run.targets == targets
            else f"other outputs ({outputs})"
        )
        raise UsageError(
            f"The unfinished run {run.id} was begun with {differs}. Give the same again to "
            "resume it, or add --restart to discard its queue."
        )
    if choice.resume:
        paused = " It is paused until `fetchman2 resume`." if run.status == "paused" else ""
        log.log(
            logging.WARNING if paused else logging.INFO, "Going on with run %s.%s", run.id, paused
        )
        if run.status == "stopped":
            scheduler.set_status("running")
    return run


def _remember(scheduler: Scheduler, run: Run) -> None:
    changes = [Change("put", PAST, run.id, b"1")]
    if run.status == "finished":
        stats = read_counts(scheduler)
        if scheduler.run() == run:  # Or else these are already the next run's.
            changes.append(Change("put", PAST, "", pack([run.id, stats])))
    scheduler.apply(Batch(changes=changes))


def result_of(scheduler: Scheduler) -> Result:
    run, overview = scheduler.run(), scheduler.overview()
    assert run is not None
    result = Result(read_stats(scheduler), run.id, finished=run.status == "finished")
    if waiting := overview.waiting + overview.leased:
        result["waiting"] = waiting
    result.examples = {reason: url.decode() for reason, url in scheduler.scan(EXAMPLES)}
    notes = (text.decode() for _, text in scheduler.scan(NOTES))
    result.notes += sorted(islice(notes, MAX_NOTES))
    if more := sum(1 for _ in notes):
        result.notes.append(f"And so for {counted(more, 'more host')}: see the log.")
    if result["fatal"]:
        result.problems.append(f"The crawl is incomplete by {counted(result['fatal'], 'failure')}.")
    if result["items_rejected"]:
        result.problems.append(f"A store refused {result['items_rejected']:,} items.")
    for host, refusals in read_counts(scheduler, REFUSALS).items():
        answers = int(scheduler.get(ANSWERS, host) or 0)
        # Refusals that retries overcame lost nothing.
        if result["failed"] and refusals >= 3 and refusals * 2 > answers:
            result.problems.append(f"{host} refused {refusals:,} of {answers:,} requests.")
    return result


def terms_of(settings: Settings) -> Terms:
    limits = {"done": settings.max_pages, "items": settings.max_items}
    return Terms(
        lease=settings.lease,
        host_delay=settings.host_delay,
        host_concurrency=settings.host_concurrency,
        limits={counter: limit for counter, limit in limits.items() if limit is not None},
        revisit_after=settings.revisit_after,
        stay_up=settings.stay_up,
    )
