"""The queue, its leases, politeness slots, shared state and outbox: one contract, two back ends."""

from fetchman2.catalog import PARTS, load
from fetchman2.scheduler.contract import Scheduler


def choose_scheduler(choice: Scheduler | str | None, state_dir: str) -> Scheduler:
    """A scheduler as given, Redis for a URL, or else SQLite in `state_dir`."""
    chosen: Scheduler
    if choice is None:
        chosen = load(PARTS["sqlite"])(state_dir)
    elif isinstance(choice, str):
        chosen = load(PARTS["redis"])(choice)
    else:
        chosen = choice
    return chosen
