"""The keys of unique items that one worker knows to be taken."""

from fetchman2.caches import make_room
from fetchman2.scheduler.contract import UNIQUE, StateReader

MAX_RECENT = 100_000


class Claims:
    def __init__(self, state: StateReader) -> None:
        self._state = state
        self._recent: set[str] = set()

    def remember(self, keys: set[str]) -> None:
        """These are sure to be committed, but a read of the state may not show them yet."""
        make_room(self._recent, MAX_RECENT)
        self._recent |= keys

    def __contains__(self, key: str) -> bool:
        # Last the recent ones, since other pages may finish while the state is being read.
        return self._state.get(UNIQUE, key) is not None or key in self._recent
