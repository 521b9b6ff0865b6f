"""Describes each block by how the first network judged the parts of the page around it.

A bare list among paragraphs is content, and a fine paragraph among teasers is not. The weights
know these features by their order, so any change here needs a new run of training/train.py.
"""

from collections.abc import Iterator

import numpy as np

from fetchman2.content.features import Features
from fetchman2.content.layout import Array, running


def chance(odds: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(odds / 2))


class Regions:
    def __init__(self, features: Features, odds: Array) -> None:
        self.features, self.layout, self.odds = features, features.layout, odds
        self.chance = chance(odds)
        self.content = self.chance * self.layout.size  # How many bytes of it to expect.
        self.total = self.content.sum() + 1
        self.in_box = self.layout.in_boxes(self.content)
        self.purity = self.in_box / self.layout.box_size

    def table(self) -> Array:
        rows = [
            self.odds / 2,
            self.chance,
            *self._of_boxes(),
            *self._of_neighbours(),
            *self._of_groups(),
            *self._of_page(),
            *self._of_best_regions(),
        ]
        return np.concatenate(rows, axis=None, dtype=np.float32).reshape(-1, self.layout.count)

    def _of_boxes(self) -> Iterator[Array]:
        layout, scopes = self.layout, self.features.scopes
        yield (layout.in_boxes(self.chance) / layout.held)[scopes]
        yield self.purity[layout.parent[layout.owner]]
        # The nearest box with most of the content, and the branch of it that leads here.
        has_most = self.in_box > self.total / 2
        trunk, branch = (
            layout.nearest(w)[layout.owner] for w in (has_most, has_most[layout.parent])
        )
        for boxes in (scopes, trunk, branch):
            yield from (self.purity[boxes], self.in_box[boxes] / self.total)

    def _of_neighbours(self) -> Iterator[Array]:
        layout, index = self.layout, self.layout.index
        padded = np.zeros(layout.count + 4)
        padded[2:-2] = self.chance
        yield from (padded[:-4], padded[1:-3], padded[3:-1], padded[4:])
        content, size = running(self.content), running(layout.size)
        for reach in (4, 15):
            before = np.maximum(index - reach, 0), index
            after = index + 1, np.minimum(index + 1 + reach, layout.count)
            for low, high in (before, after):
                yield (content[high] - content[low]) / (size[high] - size[low] + 1)

    def _of_groups(self) -> Iterator[Array]:
        """Blocks of one kind, blocks under one heading, and copies of a block."""
        features, size = self.features, self.layout.size
        for group in (features.kin, features.is_heading.cumsum()):
            content = np.bincount(group, self.content)[group]
            yield from (content / np.bincount(group, size)[group], content / self.total)
        said_before = (features.original < self.layout.index) * self.chance[features.original]
        yield from (said_before, said_before * np.log(size))

    def _of_page(self) -> Iterator[Array]:
        layout, total = self.layout, self.total
        so_far = running(self.content) / total
        before, after = so_far[:-1], 1 - so_far[1:]
        yield from (before, after, np.log(np.minimum(before, after) + 0.001))
        yield np.log(layout.size / total)
        certainty = (self.content * self.chance).sum() / total
        yield layout.for_all([np.log(total), certainty, total / layout.box_size[0]])

    def _of_best_regions(self) -> Iterator[Array]:
        """Where each block stands to the box, and the run of blocks, that best hold the content."""
        layout, index = self.layout, self.layout.index
        by_f1 = self.in_box / (layout.box_size + self.total)
        by_sure_text = self.in_box - 0.8 * layout.box_size
        for box in (by_f1.argmax(), by_sure_text.argmax()):
            distance = np.maximum(
                np.maximum(layout.first[box] - index, index - layout.end[box] + 1), 0
            )
            yield from (distance == 0, (distance == 0) * self.purity[box], np.log1p(distance))
            yield from (
                index >= layout.end[box],
                layout.for_all([self.in_box[box] / self.total]),
            )
        gain = running((self.chance - 0.5) * layout.size)
        end = (gain - np.minimum.accumulate(gain)).argmax()
        yield from (index < gain[: end + 1].argmin(), index >= end)
