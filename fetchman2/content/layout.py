"""A page's blocks and boxes as arrays, with sums over the tree that cost no more with depth."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fetchman2.content.blocks import Blocks

Array: TypeAlias = NDArray[Any]


class Layout:
    def __init__(self, blocks: Blocks) -> None:
        self.count = len(blocks.texts)
        self.index = np.arange(self.count)
        self.owner = numbers(blocks.owners)
        self.first, self.end = numbers(blocks.firsts), numbers(blocks.ends)
        self.held = self.end - self.first
        self._boxes = np.arange(len(self.held))
        self.parent = np.maximum(numbers(blocks.parents), 0)
        self._jumps = [self.parent]  # Each box's ancestors 1, 2, 4... levels up.
        while (last := self._jumps[-1]).argmax():  # Until all are 0, the root.
            self._jumps.append(last[last])
        # In bytes, which weigh a Chinese word about as much as an English one.
        self.size = numbers(map(len, map(str.encode, blocks.texts))).astype(float)
        self.box_size = self.in_boxes(self.size)
        self.share = self.box_size / self.box_size[0]

    def in_boxes(self, of_blocks: Array) -> Array:
        """For each box, the sum over its blocks."""
        totals = running(of_blocks)
        return np.asarray(totals[self.end] - totals[self.first])

    def summed(self, of_boxes: Array) -> Array:
        """For each block, the sum over the boxes around it."""
        opening = np.bincount(self.first, of_boxes, self.count + 1)
        return (opening - np.bincount(self.end, of_boxes, self.count + 1)).cumsum()[:-1]

    def inherited(self, of_boxes: Array, combine: np.ufunc) -> Array:
        """For each block, the least, the greatest or the union of the boxes around it."""
        for jump in self._jumps:
            of_boxes = combine(of_boxes, of_boxes[jump])
        return np.asarray(of_boxes[self.owner])

    def nearest(self, wanted: Array) -> Array:
        """For each box, itself or its nearest ancestor that is wanted; failing that, the root."""
        found = np.where(wanted, self._boxes, self.parent)
        for _ in self._jumps:
            found = found[found]
        return found

    def for_all(self, facts: Iterable[float]) -> Array:
        """A row for each fact about the page, with the same value for every block."""
        return np.fromiter(facts, float).repeat(self.count)

    def holding(self, block: int) -> Array:
        """For each box, whether the block is in it."""
        return (self.first <= block) & (block < self.end)

    def scopes(self) -> Array:
        """Five ever wider boxes around each block: three by nesting, and two by size."""
        wider = self.parent[self.nearest(self.held < self.held[self.parent])]
        several = self.held > 1
        group = self.nearest(several)[self.owner]
        by_size = [self.nearest(several & (self.share > s))[self.owner] for s in (0.08, 0.3)]
        return np.array([group, wider[group], wider[wider[group]], *by_size])


def numbers(values: Iterable[int]) -> Array:
    """Twice as quick as `np.array`, which first goes through the values to find their type."""
    return np.fromiter(values, np.intp)


def running(values: Array) -> Array:
    """The sum of the values before each one, and then of all."""
    totals = np.zeros(len(values) + 1)
    totals[1:] = values
    return np.add.accumulate(totals, out=totals)
