"""The engine's own record of a request. Only seeding, push, redirects and retries pass one on."""

from typing import NamedTuple


class Trail(NamedTuple):
    """What the engine knows of a request. Read it, and leave the writing to the engine."""

    depth: int = 0
    start: bool = False  # The user named this URL, so its host is trusted.
    chain: tuple[str, ...] = ()  # The URLs that redirected here, first to last.
    from_start: bool = False  # The first of those was a start request.
    again: bool = False  # The chain needs this answer, even if its URL has been seen.
    pushed: bool = False  # It came from outside the fleet, and has yet to be admitted.
    probe: bool = False  # Only asks whether a page that is no longer linked still exists.
    attempts: int = 0
    free_attempts: int = 0
    nonce: bytes = b""  # Tells apart requests of one identity that are all to be fetched.
    emitted: tuple[bytes, ...] = ()  # Digests of the items that a failed attempt has stored.
    referrer: str = ""  # The page that led here. It is cut to what may be told when it is sent.
    first: bytes = b""  # The stored request that began the chain, if that may be sent again.
    redo: tuple[str, ...] = ()  # The hops of an earlier attempt, which are no duplicates now.
    is_part: bool = False  # A page needed it, such as a file. It has no callback.
    claimed: tuple[str, ...] = ()  # The `unique` values of the items that a failed attempt stored.
    listed_as: str = ""  # Its key on the failure list, if it stays there until it is tried.
