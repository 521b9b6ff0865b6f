"""Says which blocks of a page are its main content.

One small network judges each block. A second one judges it again by the regions around it.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from fetchman2.content import names
from fetchman2.content.blocks import Blocks
from fetchman2.content.features import Features
from fetchman2.content.layout import Array
from fetchman2.content.metadata import Metadata
from fetchman2.content.regions import Regions, chance

_MOSTLY = 0.7
_PLAUSIBLE = 0.25
_BATCH = 16  # Blocks.
LIMIT = 4  # Standard deviations. Nothing was learned about values further out.


class Network:
    """One hidden layer."""

    def __init__(self, weights: dict[str, Any]) -> None:
        self.mean, self.deviation, self.hidden, self.hidden_bias, self.output = (
            np.array(weights[key], np.float32)
            for key in ("mean", "deviation", "hidden", "hidden_bias", "output")
        )
        self.output_bias = float(weights["output_bias"])

    def odds(self, table: Array) -> Array:
        """For each column, the logarithm of the odds that its block is content."""
        features, count = table.shape
        inputs = np.zeros((count + -count % _BATCH, features), np.float32)
        inputs[:count] = table.T
        inputs -= self.mean
        inputs /= self.deviation
        inputs.clip(-LIMIT, LIMIT, out=inputs)
        # For a larger product BLAS starts threads, which would spin on the cores of other workers.
        hidden = inputs.reshape(-1, _BATCH, features) @ self.hidden.T + self.hidden_bias
        odds = np.maximum(hidden, 0, out=hidden) @ self.output
        return np.asarray(odds.ravel()[:count] + self.output_bias)


class Classifier:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.names, self.words = weights["names"], weights["words"]
        self.of_blocks, self.of_regions = Network(weights["blocks"]), Network(weights["regions"])

    def chances(self, features: Features) -> Array:
        alone = self.of_blocks.odds(features.table(self.names, self.words))
        in_place = self.of_regions.odds(Regions(features, alone).table())
        return chance((alone + in_place) / 2)

    def choose(self, features: Features) -> list[bool]:
        """The likeliest blocks, as many of them as give the best expected F1."""
        chances, sizes = self.chances(features), features.layout.size
        order = (-chances).argsort()
        right = (chances * sizes)[order].cumsum()
        last = order[(right / (sizes[order].cumsum() + right[-1] + 1)).argmax()]
        return list(_completed(chances >= chances[last], chances, features).tolist())


def _completed(kept: Array, chances: Array, features: Features) -> Array:
    """Add the headings, items, cells and code that stand among kept text.

    They weigh next to nothing in a score of words, but a reader misses each of them.
    """
    layout = features.layout
    share = layout.in_boxes(kept * layout.size) / layout.box_size
    among_kept = share[layout.nearest(share > 0)[layout.owner]] > _MOSTLY
    structure = features.flags & names.STRUCTURE_BITS > 0
    return np.asarray(kept | (among_kept & structure & (chances > _PLAUSIBLE)))


@cache
def _trained() -> Classifier:
    return Classifier(json.loads(files(__package__).joinpath("weights.json").read_bytes()))


def chances(blocks: Blocks, metadata: Metadata) -> list[float]:
    return list(_trained().chances(Features(blocks, metadata)).tolist()) if blocks.texts else []


def choose(blocks: Blocks, metadata: Metadata) -> list[bool]:
    return _trained().choose(Features(blocks, metadata)) if blocks.texts else []
