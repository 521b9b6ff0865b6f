"""The queue, its leases, politeness slots, shared state and outbox: one contract, two back ends."""

from fetchman2.catalog import load
from fetchman2.scheduler.contract import Scheduler


def choose_scheduler(choice: Scheduler | str | None, state_dir: str) -> Scheduler:
    """A scheduler as given, Redis for a URL, or else SQLite in `state_dir`."""
    chosen: Scheduler
    if choice is None:
        chosen = load("fetchman2.scheduler.sqlite:SqliteScheduler")(state_dir)
    elif isinstance(choice, str):
        chosen = load("fetchman2.scheduler.redis:RedisScheduler")(choice)
    else:
        chosen = choice
    return chosen
