"""Keeps a cache within its bound."""

from typing import Any


def make_room(cache: dict[Any, Any] | set[Any], limit: int) -> None:
    """Empty a full cache. Keeping its entries in order of use would cost more than it saves."""
    if len(cache) >= limit:
        cache.clear()
