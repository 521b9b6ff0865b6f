"""Who calls `run_finished`: one process, or the next one if that is killed first."""

from collections.abc import Callable

from fetchman2.scheduler.contract import STATS, Run, Scheduler
from fetchman2.scheduler.workers import is_dead_neighbour

CLAIMS = "processor/closing"  # A state space. A claim holds a worker's name, and in the end CLOSED.
WANTED = "wanted"  # The key that is there if the processor has a `run_finished`.
CLOSED = b"closed"


def free_claim(get: Callable[[str, str], bytes | None]) -> str | None:
    """The key to claim, or None if there is nothing to do or another process is doing it."""
    if get(CLAIMS, WANTED) is None:
        return None
    key = done = (get(STATS, "done") or b"0").decode()  # After `retry`, a run ends anew.
    while (claim := get(CLAIMS, key)) is not None:
        if claim == CLOSED or not is_dead_neighbour(claim.decode()):
            return None
        key = f"{done}/{claim.decode()}"
    return key


def has_work_left(scheduler: Scheduler, run: Run) -> bool:
    return run.status != "finished" or free_claim(scheduler.get) is not None
