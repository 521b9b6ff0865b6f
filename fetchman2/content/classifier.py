"""Says which blocks of a page are its main content, with a network of one hidden layer."""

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

_MOSTLY = 0.7
LIMIT = 4  # Standard deviations. Nothing was learned about values further out.


class Classifier:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.names, self.words = weights["names"], weights["words"]
        self.mean, self.deviation, self.hidden, self.hidden_bias, self.output = (
            np.array(weights[key], np.float32)
            for key in ("mean", "deviation", "hidden", "hidden_bias", "output")
        )
        self.output_bias = weights["output_bias"]

    def chances(self, features: Features) -> Array:
        table = features.table(self.names, self.words)
        table -= self.mean[:, None]
        table /= self.deviation[:, None]
        table.clip(-LIMIT, LIMIT, out=table)
        # Unlike @, einsum starts no threads, which would spin on the cores of other workers.
        hidden = np.einsum("hf,fb->hb", self.hidden, table) + self.hidden_bias[:, None]
        odds = np.einsum("h,hb->b", self.output, np.maximum(hidden, 0)) + self.output_bias
        return np.asarray(0.5 + 0.5 * np.tanh(odds / 2))

    def choose(self, features: Features) -> list[bool]:
        """The likeliest blocks, as many of them as give the best expected F1."""
        chances, sizes = self.chances(features), features.layout.size
        order = np.argsort(-chances)
        right = (chances * sizes)[order].cumsum()
        last = order[np.argmax(right / (sizes[order].cumsum() + right[-1]))]
        return list(_completed(chances >= chances[last], features).tolist())


def _completed(kept: Array, features: Features) -> Array:
    """Add the headings, items, cells and code that stand among kept text.

    They weigh next to nothing in a score of words, but a reader misses each of them.
    """
    layout, flags = features.layout, features.flags
    share = layout.in_boxes(kept * layout.size) / layout.box_size
    among_kept = share[layout.nearest(share > 0)[layout.owner]] > _MOSTLY
    structure = (flags & names.STRUCTURE_BITS > 0) & (flags & names.ASIDE_BITS == 0)
    return np.asarray(kept | (among_kept & structure & (features.linked < 0.5)))


@cache
def _trained() -> Classifier:
    return Classifier(json.loads(files(__package__).joinpath("weights.json").read_bytes()))


def chances(blocks: Blocks, metadata: Metadata) -> list[float]:
    return list(_trained().chances(Features(blocks, metadata)).tolist()) if blocks.texts else []


def choose(blocks: Blocks, metadata: Metadata) -> list[bool]:
    return _trained().choose(Features(blocks, metadata)) if blocks.texts else []
