"""Which run a command belongs to: the unfinished one, or a new one."""

import logging
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from fetchman2.errors import SchedulerError, UsageError
from fetchman2.ownership import Owner
from fetchman2.packing import pack
from fetchman2.result import counted
from fetchman2.scheduler.closing import has_work_left
from fetchman2.scheduler.contract import PAST, Batch, Change, Run, Scheduler, Terms, read_counts
from fetchman2.scheduler.failures import keep_failures
from fetchman2.settings import Settings
from fetchman2.web.request import digest

log = logging.getLogger("fetchman2")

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


def open_run(
    scheduler: Scheduler, choice: RunChoice, targets: list[str], owner: Owner
) -> Run | None:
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
            if choice.run_id in (None, run.id) and has_work_left(scheduler, run):
                owner.require_own(scheduler, run)
                _resume(scheduler, run, choice, signature, targets)
                owner.record(scheduler)
                return run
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
            owner.record(scheduler)
            return new
        choice = replace(choice, restart=False)  # Another worker was first.


def abandon_if_untouched(scheduler: Scheduler) -> None:
    """So that a run which a mistake ended at once does not block the corrected command."""
    with suppress(SchedulerError):
        if _untouched(scheduler):
            scheduler.set_status("stopped")


def leave_resumable(scheduler: Scheduler) -> None:
    """The last pages may end during a stop. The same command must not then crawl all again."""
    if (run := scheduler.run()) and run.status == "finished" and not scheduler.overview().workers:
        scheduler.set_status("running")


def _untouched(scheduler: Scheduler) -> bool:
    seen = scheduler.overview()
    return not (seen.workers or seen.waiting or seen.leased or read_counts(scheduler))


def _resume(
    scheduler: Scheduler, run: Run, choice: RunChoice, signature: str, targets: list[str]
) -> None:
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


def _remember(scheduler: Scheduler, run: Run) -> None:
    if count := keep_failures(scheduler, run.id):
        left = counted(count, "failure")
        log.info("A new run begins. The last one left %s, listed by `failed --last`.", left)
    changes = [Change("put", PAST, run.id, b"1")]
    if run.status == "finished":
        stats = read_counts(scheduler)
        if scheduler.run() == run:  # Or else these are already the next run's.
            changes.append(Change("put", PAST, "", pack([run.id, stats])))
    scheduler.apply(Batch(changes=changes))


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
