"""`-v`: what becomes of each request and item, at the DEBUG level of the logger "fetchman2"."""

import logging

from fetchman2.caches import make_room
from fetchman2.secrets import showable

_log = logging.getLogger("fetchman2")


def is_tracing() -> bool:
    """Ask once, and not for each page, on a path that every page takes."""
    return _log.isEnabledFor(logging.DEBUG)


def trace(message: str, *arguments: object) -> None:
    if is_tracing():
        _log.debug("%s", showable(message % arguments).replace("\n", " "))


class Repeats:
    """Names the duplicates among this worker's requests. The scheduler only counts them."""

    def __init__(self) -> None:
        self._first_places: dict[bytes, str] = {}

    def note(self, request: object, fingerprint: bytes, place: str) -> None:
        """`place` says where it was yielded, and is the same when that page is redone."""
        make_room(self._first_places, 1_000_000)
        if self._first_places.setdefault(fingerprint, place) != place:
            trace("Dropped %r: a duplicate", request)
