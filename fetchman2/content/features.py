"""Describes each block of a page in numbers, for the classifier and for its training.

A feature is an array with a value for each block. The weights know features by their order,
so any change here needs a new run of training/train.py.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count, repeat
from typing import TypeVar

import numpy as np

from fetchman2.content import names
from fetchman2.content.blocks import Blocks
from fetchman2.content.layout import Array, Layout, numbers, running
from fetchman2.content.metadata import Metadata

_Value = TypeVar("_Value", bound=Hashable)
_PAGE_KINDS = [
    ("article", "blogposting"),
    ("product",),
    ("collection", "itemlist"),
    ("discussion", "qapage"),
]
_SENTENCE_ENDS = frozenset('.!?。”"')
_FLAG_PLACES = np.arange(names.FLAG_COUNT, dtype=np.int32)[:, None]


class Features:
    def __init__(self, blocks: Blocks, metadata: Metadata) -> None:
        self.blocks, self.metadata = blocks, metadata
        self.layout = layout = Layout(blocks)
        openers = ["" if element is None else names.name_of(element) for element in blocks.openers]
        distinct, places = _numbered([*map(names.name_of, blocks.boxes), *openers])
        self.names = list(map(names.read_name, distinct))
        self.box_name, self.opener_name = places[: len(blocks.boxes)], places[len(blocks.boxes) :]
        self.first_words = names.first_words(blocks.texts)

        flags = numbers([name.flags for name in self.names])[self.box_name]
        own_flags = flags[layout.owner]
        self.is_heading = own_flags >> names.HEADING & 1
        # A quotation may be cut short, but two samples of code often only start alike.
        pairs = zip(blocks.texts, blocks.preformatted, strict=True)
        self.original = _firsts([text if is_code else text[:100] for text, is_code in pairs])
        self._copies = np.bincount(self.original)[self.original]
        title = metadata.title
        is_title = _whether([text == title for text in blocks.texts])
        rank = 2 * is_title + 3 * (own_flags >> names.H1 & 1) + self.is_heading
        self.title = int((rank * (rank > 1)).argmax())
        # A name says little about a box that holds the title and most of the page.
        self._has_title = layout.holding(self.title)
        self.telling = np.where(self._has_title, 1 - layout.share, layout.share < 0.9)
        told = np.where(self.telling > 0.5, flags, flags & names.TAG_BITS)
        self.flags = layout.inherited(told, np.bitwise_or)
        self.linked, self._images = np.fromiter(blocks.linked, float), numbers(blocks.images)
        self._prose = np.maximum(layout.size * (1 - self.linked) - 50, 0)
        self._prose_before = running(self._prose)
        self.scopes = layout.scopes()
        self._kinds = _firsts([name.kind for name in self.names])[self.box_name]
        self.kin = self._find_kin()

    def table(self, of_names: dict[str, float], of_words: dict[str, float]) -> Array:
        """A row for each feature, given how much each word in a name or a text suggests content."""
        rows = [
            *self._of_names(weigh([name.words for name in self.names], of_names)),
            *self._of_words(weigh(self.first_words, of_words)),
        ]
        return np.concatenate([self._unweighted, self._stacked(rows)])

    @cached_property
    def _unweighted(self) -> Array:
        """The rows that stay the same all through training."""
        rows = [
            *self._of_text(),
            *self._of_surroundings(),
            *self._of_prose(),
            *self._of_flags(),
            *self._of_records(),
            *self._of_page(),
            *self._of_metadata(),
        ]
        return self._stacked(rows)

    def _stacked(self, rows: list[Array]) -> Array:
        table = np.concatenate(rows, axis=None, dtype=np.float32).reshape(-1, self.layout.count)
        # Counts and sizes have long tails.
        sizes = np.abs(table)
        return np.asarray(np.copysign(np.log1p(sizes, out=sizes), table, out=table))

    def _find_kin(self) -> Array:
        """The same number for blocks that elements of the same kinds lead to."""
        steps = (self._kinds[1:] * len(self._kinds)).tolist()
        paths: dict[int, int] = {}
        kin, number_for = [0], paths.setdefault
        for box, parent, step in zip(count(1), self.blocks.parents[1:], steps):
            kin.append(number_for(kin[parent] + step, box))
        return np.asarray(numbers(kin)[self.layout.owner])

    def _over_kin(self, values: Array | None = None) -> Array:
        return np.asarray(np.bincount(self.kin, values)[self.kin])

    def _mean_in_scopes(self, values: Array) -> Array:
        return np.asarray((self.layout.in_boxes(values) / self.layout.held)[self.scopes])

    def _share_in_scopes(self, sizes: Array) -> Array:
        return np.asarray((self.layout.in_boxes(sizes) / self.layout.box_size)[self.scopes])

    def _of_text(self) -> Iterator[Array]:
        blocks, size = self.blocks, self.layout.size
        yield from _with_neighbours(size)
        yield from _with_neighbours(self.linked)
        yield from _with_neighbours(self.is_heading)
        yield from map(numbers, (blocks.links, blocks.jumps, blocks.siblings))
        yield numbers(map(str.count, blocks.texts, repeat(",")))
        lasts = [text[-1] for text in blocks.texts]
        yield _whether(map(":".__eq__, lasts))
        yield _whether(map(_SENTENCE_ENDS.__contains__, lasts))
        yield _whether(map(str.endswith, blocks.texts, repeat(("...", "…", "…]"))))
        edges = numbers([0, *blocks.edges, blocks.edges[-1] + 50])
        tags_between = edges[1:] - edges[:-1]
        yield from (tags_between[:-1], tags_between[1:])
        copies = self._copies
        is_copy = self.original < self.layout.index
        yield from (copies, is_copy, is_copy * size, self._share_in_scopes(is_copy * size)[:3])
        yield from (
            is_copy * (self.kin == self.kin[self.original]),
            self.layout.index - self.original,
        )
        yield self._share_in_scopes((copies > 1) * size)

    def _of_surroundings(self) -> Iterator[Array]:
        layout, scopes, size = self.layout, self.scopes, self.layout.size
        yield from (layout.held[scopes], layout.share[scopes], self._mean_in_scopes(size))
        yield self._share_in_scopes(self.linked * size)
        yield self._mean_in_scopes(self._images)
        yield self._mean_in_scopes((self.linked > 0.9) & (size > 25))  # Headlines of other pages.
        kin, kin_size = self._over_kin(), self._over_kin(size)
        yield from (kin, kin_size / kin, 100 * kin_size / layout.box_size[0])
        before = running(size)[:-1] / layout.box_size[0]
        yield from (before, before - before[self.title], layout.count - layout.index)
        yield from (layout.index - layout.first[scopes[0]], layout.end[scopes[0]] - layout.index)

    def _of_prose(self) -> Iterator[Array]:
        """Where the long text outside links is."""
        layout, prose, index = self.layout, self._prose, self.layout.index
        before, sizes, in_boxes = self._prose_before, running(layout.size), layout.in_boxes(prose)
        total = before[-1] + 1
        yield from (prose / layout.size, self._over_kin(prose) / self._over_kin(layout.size))
        yield from (before[:-1] / total, (before[:-1] - before[self.title]) / total)
        yield from ((in_boxes / layout.box_size)[self.scopes], in_boxes[self.scopes] / total)
        richest = (in_boxes / (layout.box_size + total)).argmax()
        yield (layout.first[richest] <= index) & (index < layout.end[richest])
        for low, high in [
            (np.maximum(index - 3, 0), index),
            (index + 1, np.minimum(index + 4, layout.count)),
        ]:
            yield (before[high] - before[low]) / (sizes[high] - sizes[low] + 1)

    def _of_flags(self) -> Iterator[Array]:
        layout = self.layout
        flags = self.flags.astype(np.int32) >> _FLAG_PLACES & 1
        yield flags
        sizes = [(flags[flag] * layout.size).sum() for flag in (names.ARTICLE, names.MAIN)]
        yield layout.for_all(sizes) / layout.box_size[0]

    def _of_records(self) -> Iterator[Array]:
        """Comments, teasers and products come as rows of boxes of one kind."""
        layout = self.layout
        eldest = _firsts((layout.parent * len(self.names) + self._kinds).tolist())
        members = np.bincount(eldest)[eldest]
        is_record = (members > 1) & (layout.held > 1)
        record = layout.nearest(is_record)[layout.owner]
        yield from (members[record], layout.held[record], layout.box_size[record])
        yield from (eldest[record] == record, layout.summed(is_record))
        yield layout.inherited(is_record * members, np.maximum)
        yield layout.inherited(is_record * ~self._has_title * members, np.maximum)
        for values in (self._copies > 1, self.linked > 0.9, self.is_heading, self._images):
            yield layout.in_boxes(values)[record] * (record > 0)
        # What follows the comments or the teasers is seldom content again.
        after_lead = self._prose_before[:-1] - self._prose_before[self.title] > 300
        for flag in (names.COMMENT, names.RELATED):
            flagged = self.flags >> flag & 1
            yield from (
                (flagged * after_lead).cumsum(),
                self._share_in_scopes(flagged * layout.size)[:2],
            )

    def _of_page(self) -> Iterator[Array]:
        """A plain document has little but content, and a shop's page little of it."""
        layout = self.layout
        linked = (self.linked * layout.size).sum()
        facts = [
            layout.count,
            self._prose.sum(),
            linked,
            len(self.names),
            self.metadata.tag_count(),
        ]
        facts.append(
            sum(self.blocks.siblings) / (sum(self.blocks.links) - sum(self.blocks.jumps) + 1)
        )
        yield layout.for_all(facts)

    def _of_metadata(self) -> Iterator[Array]:
        layout, kinds, summary = self.layout, self.metadata.kinds(), self.metadata.description()
        yield layout.for_all([any(word in kinds for word in words) for words in _PAGE_KINDS])
        topic = {
            word for word in f"{self.metadata.title} {summary}".lower().split() if len(word) > 4
        }
        on_topic = numbers(map(len, map(topic.intersection, self.first_words)))
        yield from (on_topic, self._mean_in_scopes(on_topic))
        summaries = self.metadata.summaries()
        stated = _whether([len(text) > 50 and text[:30] in summaries for text in self.blocks.texts])
        yield from (stated, self._share_in_scopes(stated * layout.size)[[0, 1, 3]])
        yield self._over_kin(stated)
        # The lead is the paragraph that the description quotes, or else the first long one.
        after_title = layout.index > self.title
        start = summary[:30] if len(summary) > 30 else "\0"
        later = enumerate(self.blocks.texts[self.title + 1 :], self.title + 1)
        lead = next((block for block, text in later if start in text), 0)
        yield from self._distances(lead or int((after_title & (self._prose > 40)).argmax()))
        yield from self._distances(self.title)

    def _distances(self, block: int) -> Iterator[Array]:
        """How far each block is from this one, in the tree and in the text."""
        layout = self.layout
        holding = layout.holding(block)
        shared = layout.summed(holding)
        steps = layout.summed(holding & (layout.share < 0.9 * layout.share[layout.parent]))
        yield from (shared[block] - shared, layout.summed(~holding), steps[block] - steps)
        yield layout.share[layout.nearest(holding)[layout.owner]]
        yield from (self.kin == self.kin[block], layout.index - block)
        prose, linked = self._prose_before, running(self.linked)
        branch = layout.nearest(holding[layout.parent])[layout.owner]
        yield from (prose[:-1] - prose[block], prose[layout.first[branch]] - prose[block])
        yield linked[:-1] - linked[block]

    def _of_names(self, weights: Array) -> Iterator[Array]:
        layout, boxes = self.layout, weights[self.box_name]
        total = layout.summed(boxes * self.telling)
        yield from (boxes[layout.owner], weights[self.opener_name], boxes[self.scopes], total)
        yield total - (total * self._prose).sum() / (self._prose.sum() + 1)
        yield layout.inherited(boxes * self.telling, np.minimum)
        yield layout.inherited(boxes, np.maximum)

    def _of_words(self, weights: Array) -> Iterator[Array]:
        layout = self.layout
        heading = np.maximum.accumulate(self.is_heading * layout.index)
        yield from _with_neighbours(weights)
        yield from (weights[heading], layout.index - heading)
        yield np.minimum.accumulate(weights * self.is_heading * (layout.index > self.title))
        yield from (self._mean_in_scopes(weights), weights[layout.first[self.scopes]])


def weigh(texts: Sequence[Sequence[str]], weights: dict[str, float]) -> Array:
    """For each list of words, the sum of their weights over the root of their number."""
    lengths = numbers(map(len, texts))
    totals = running(np.fromiter(map(weights.get, chain.from_iterable(texts), repeat(0.0)), float))
    ends = lengths.cumsum()
    return np.asarray((totals[ends] - totals[ends - lengths]) / np.sqrt(np.maximum(lengths, 1)))


def _numbered(values: Sequence[_Value]) -> tuple[list[_Value], Array]:
    """The distinct values, and each value's place among them."""
    places = dict(zip(dict.fromkeys(values), count()))
    return list(places), numbers(map(places.__getitem__, values))


def _firsts(values: Iterable[Hashable]) -> Array:
    """For each value, the place of the first one that equals it."""
    seen: dict[Hashable, int] = {}
    return numbers(map(seen.setdefault, values, count()))


def _whether(answers: Iterable[bool]) -> Array:
    return np.frombuffer(bytes(answers), bool)


def _with_neighbours(values: Array) -> tuple[Array, Array, Array]:
    padded = np.zeros(len(values) + 2)
    padded[1:-1] = values
    return values, padded[:-2], padded[2:]
