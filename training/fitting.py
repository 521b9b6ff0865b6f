"""Fits the block classifier to labelled pages: weights for words, then the two networks."""

import zlib
from collections import Counter, defaultdict
from math import sqrt
from statistics import fmean
from urllib.parse import urlsplit

import numpy as np
from labels import label, split
from publicsuffixlist import PublicSuffixList

from fetchman2.content.blocks import Blocks
from fetchman2.content.byline import Byline
from fetchman2.content.classifier import LIMIT, Network
from fetchman2.content.features import Features
from fetchman2.content.metadata import Metadata
from fetchman2.content.regions import Regions
from fetchman2.content.tree import parse
from fetchman2.content.trimming import trimmed

ROWS_A_PAGE = 150
LEAST_SITES = 5  # A word must stand on this many sites to get a weight.
RIDGE = 36
BATCH = 256
DECAY = 0.003
OF_BLOCKS = {"width": 24, "epochs": 12, "dropout": 0.15}
OF_REGIONS = {"width": 16, "epochs": 5, "dropout": 0.05}
ARTICLE_WEIGHT = 1.5  # Their labels agree with each other best.
RATE = 0.003

_SUFFIXES = PublicSuffixList(only_icann=True)


class Page:
    def __init__(self, row):
        self.id, self.text = row["id"], row["text"]
        host = urlsplit(row["url"]).hostname or ""
        self.site = _SUFFIXES.privatesuffix(host) or host
        root = parse(row["html"])
        self.blocks, self.metadata = Blocks(root, whole=False), Metadata(root)
        self.features = Features(self.blocks, self.metadata) if self.blocks.texts else None
        if self.features:
            self._sample()
            self.weights *= ARTICLE_WEIGHT if "article" in row.get("page_type", "") else 1

    def text_by(self, classifier):
        """What `extract` would give with these weights."""
        kept = classifier.choose(self.features) if self.features else []
        kept = Byline(self.blocks, self.metadata).without_lines(kept, self.metadata.title)
        return self.blocks.join(trimmed(self.blocks, kept))

    def _sample(self):
        """Choose the blocks to learn from. Light ones are drawn, and stand for the rest."""
        # Every page counts the same in the score, and a block by its part in the page's F1.
        words = np.array([len(split(text)) + 1 for text in self.blocks.texts])
        weights = np.minimum(words / max(50, len(split(self.text))), 0.25)
        weights *= min(1, 3 / weights.sum())
        drawn = np.minimum(1, weights / weights.sum() * ROWS_A_PAGE)
        chance = np.random.default_rng(zlib.crc32(self.id.encode()))
        self.rows = np.flatnonzero(chance.random(len(drawn)) < drawn)
        self.weights = (weights / drawn)[self.rows] * 50
        self.labels = np.array(label(self.blocks.texts, self.text))[self.rows]
        self.names = _sparse(map(self._name_terms, self.rows))
        self.words = _sparse(_terms(self.features.first_words[row]) for row in self.rows)

    def _name_terms(self, row):
        features, box = self.features, self.blocks.owners[row]
        terms = _terms(features.names[features.opener_name[row]].words)
        while box > 0:
            terms.update(
                _terms(features.names[features.box_name[box]].words, features.telling[box])
            )
            box = self.blocks.parents[box]
        return terms


def _terms(words, factor=1):
    """What `weigh` multiplies each word's weight by."""
    return Counter({word: n * factor / sqrt(len(words)) for word, n in Counter(words).items()})


def _sparse(rows):
    """The page's vocabulary, and the row, the word's number and the value of each entry."""
    numbers = {}
    entries = [
        (row, numbers.setdefault(word, len(numbers)), value)
        for row, terms in enumerate(rows)
        for word, value in terms.items()
    ]
    row, word, value = np.array(entries).reshape(-1, 3).T
    return list(numbers), row.astype(int), word.astype(int), value


def folds(pages, count, seed=0):
    """Yield the pages to learn from and those to test on. No site is in both."""
    sites = sorted({page.site for page in pages})
    np.random.default_rng(seed).shuffle(sites)
    for fold in range(count):
        held_out = set(sites[fold::count])
        yield (
            [page for page in pages if page.site not in held_out],
            [page for page in pages if page.site in held_out],
        )


def fit(pages):
    """The weights, as `Classifier` takes them."""
    pages = [page for page in pages if page.features]
    # Each step must learn what the step before is worth on sites that it was not made from.
    splits, tables, regions = list(folds(pages, 5)), {}, {}
    for known, unseen in splits:
        names, words = _word_weights(known)
        tables |= {page: page.features.table(names, words) for page in unseen}
    for known, unseen in splits:
        network = Network(_network(known, tables, **OF_BLOCKS))
        for page in unseen:
            regions[page] = Regions(page.features, network.odds(tables[page])).table()
    names, words = _word_weights(pages)
    return {
        "names": names,
        "words": words,
        "blocks": _committee(2, pages, tables, **OF_BLOCKS),
        "regions": _committee(3, pages, regions, **OF_REGIONS),
    }


def _targets(pages):
    labels = np.concatenate([page.labels for page in pages])
    return labels, np.concatenate([page.weights for page in pages])


def _word_weights(pages):
    return _ridge(pages, [p.names for p in pages]), _ridge(pages, [p.words for p in pages])


def _ridge(pages, tables):
    """Weighted ridge regression of the labels on the words that enough sites use."""
    sites = defaultdict(set)
    for page, (vocabulary, *_) in zip(pages, tables, strict=True):
        for word in vocabulary:
            sites[word].add(page.site)
    words = sorted(word for word in sites if len(sites[word]) >= LEAST_SITES)
    numbers = {word: number for number, word in enumerate(words)}
    parts, start = [], 0
    for page, (vocabulary, row, word, value) in zip(pages, tables, strict=True):
        column = np.array([numbers.get(w, -1) for w in vocabulary], int)[word]
        parts.append([part[column >= 0] for part in (row + start, column, value)])
        start += len(page.rows)
    row, column, value = map(np.concatenate, zip(*parts, strict=True))
    labels, weights = _targets(pages)

    def back(of_rows):
        return np.bincount(column, value * (weights * of_rows)[row], len(words))

    # Conjugate gradients.
    solution = np.zeros(len(words))
    step = residual = back(labels - np.average(labels, weights=weights))
    for _ in range(30):
        if (size := residual @ residual) < 1e-9:
            break
        moved = back(np.bincount(row, value * step[column], start)) + RIDGE * step
        length = size / (step @ moved)
        solution, residual = solution + length * step, residual - length * moved
        step = residual + residual @ residual / size * step
    return {w: round(x, 3) for w, x in zip(words, solution.tolist(), strict=True) if abs(x) > 0.005}


def _committee(count, pages, tables, **settings):
    """Several networks from different starts, side by side as one that gives their mean."""
    members = [_network(pages, tables, **settings, seed=seed) for seed in range(count)]
    return members[0] | {
        "hidden": [row for member in members for row in member["hidden"]],
        "hidden_bias": [bias for member in members for bias in member["hidden_bias"]],
        "output": [round(x / count, 4) for member in members for x in member["output"]],
        "output_bias": round(fmean(member["output_bias"] for member in members), 4),
    }


def _network(pages, tables, width, epochs, dropout, seed=0):
    """Adam on weighted cross-entropy, with dropout of inputs and weight decay."""
    table = np.vstack([tables[page].T[page.rows] for page in pages])
    labels, weights = _targets(pages)
    mean, deviation = table.mean(axis=0), table.std(axis=0) + 0.001
    table = ((table - mean) / deviation).clip(-LIMIT, LIMIT)
    labels, weights = labels.astype("f"), (weights / weights.mean() / BATCH).astype("f")
    chance = np.random.default_rng(seed)
    hidden = chance.standard_normal((width, table.shape[1]), "f") / 20
    output = chance.standard_normal(width, "f") / 20
    hidden_bias, output_bias = np.zeros(width, "f"), np.zeros((), "f")
    parameters = [hidden, hidden_bias, output, output_bias]
    speeds, squares = ([np.zeros_like(p) for p in parameters] for _ in range(2))
    order = np.concatenate([chance.permutation(len(table)) for _ in range(epochs)])
    # Drawing these anew for each batch would take most of the time.
    masks = (chance.random((20 * BATCH, table.shape[1])) > dropout) / np.float32(1 - dropout)
    for start in range(0, len(order), BATCH):
        rows = order[start : start + BATCH]
        inputs = table[rows] * masks[chance.integers(19 * BATCH) :][: len(rows)]
        units = np.maximum(inputs @ hidden.T + hidden_bias, 0)
        errors = (1 / (1 + np.exp(-(units @ output + output_bias))) - labels[rows]) * weights[rows]
        unit_errors = np.outer(errors, output) * (units > 0)
        gradients = [
            unit_errors.T @ inputs + DECAY * hidden,
            unit_errors.sum(axis=0),
            errors @ units + DECAY * output,
            errors.sum(),
        ]
        for values, gradient, speed, square in zip(
            parameters, gradients, speeds, squares, strict=True
        ):
            speed += 0.1 * (gradient - speed)
            square += 0.01 * (gradient**2 - square)
            values -= RATE * (1 - start / len(order)) * speed / (np.sqrt(square) + 1e-8)
    keys = ["mean", "deviation", "hidden", "hidden_bias", "output", "output_bias"]
    values = (np.round(value.astype(float), 4).tolist() for value in [mean, deviation, *parameters])
    return dict(zip(keys, values, strict=True))
