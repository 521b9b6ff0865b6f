"""Numbers that put siblings in order, and that change as little as they can from run to run."""

from bisect import bisect_left
from collections.abc import Sequence

STEP = 100  # Room for the pages that come between two others later.


def weigh(before: Sequence[int | None]) -> list[int]:
    """Rising numbers above 0. Most of the earlier ones that are still in order stay."""
    keeping = _longest_rise(before)
    weights: list[int] = []
    for place in sorted(keeping):
        weight, last = before[place] or 0, weights[-1] if weights else 0
        between = place - len(weights)
        if weight - last > between:  # Or else there is no room, and it gives way too.
            gap = (weight - last) // (between + 1)
            weights += [last + gap * (n + 1) for n in range(between)] + [weight]
    last = weights[-1] if weights else 0
    return weights + [last + STEP * (n + 1) for n in range(len(before) - len(weights))]


def _longest_rise(numbers: Sequence[int | None]) -> list[int]:
    """The places of a longest strictly rising run, which may skip any number."""
    ends: list[int] = []
    places: list[int] = []
    previous: dict[int, int | None] = {}
    for place, number in enumerate(numbers):
        if number:
            length = bisect_left(ends, number)
            ends[length : length + 1], places[length : length + 1] = [number], [place]
            previous[place] = places[length - 1] if length else None
    rise: list[int] = []
    at = places[-1] if places else None
    while at is not None:
        rise.append(at)
        at = previous[at]
    return rise
