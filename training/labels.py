"""Turns a page's reference text into a label for each of its blocks."""

import re
from collections import Counter

_UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_RUN = 4
_AMONG_MATCHES = 15  # Of the 40 words around a block.


def split(text: str) -> list[str]:
    """Words, with each Chinese or Japanese character as one."""
    return re.findall(r"\w+", re.sub(f"[{_UNSPACED}]", r" \g<0> ", text.lower()))


def _runs(words: list[str]) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[n:] for n in range(_RUN)), strict=False))


def label(texts: list[str], reference: str) -> list[float]:
    """The share of each block's words that belong to the reference text."""
    wanted = split(reference)
    runs = _runs(wanted)
    lines = {tuple(split(line)) for line in reference.splitlines()}
    blocks = [split(text) for text in texts]
    page = [word for block in blocks for word in block]
    covered = [False] * len(page)
    for start in range(len(page)):
        if tuple(page[start : start + _RUN]) in runs:
            covered[start : start + _RUN] = [True] * _RUN
    matches, start = [], 0
    for number, block in enumerate(blocks):
        end = start + len(block)
        share = 1.0 if tuple(block) in lines else sum(covered[start:end]) / max(1, len(block))
        context = sum(covered[max(0, start - 20) : start]) + sum(covered[end : end + 20])
        matches.append((share, min(context, _AMONG_MATCHES) if len(block) < 10 else 0, -number))
        start = end
    # A heading may stand in a menu too. The first copy among other matches gets the words.
    left = Counter(wanted)
    labels = [0.0] * len(blocks)
    for share, _, negated in sorted(matches, reverse=True):
        words = Counter(blocks[-negated])
        if share > 0.2 and words:
            taken = words & left
            labels[-negated] = min(share, taken.total() / words.total())
            # A quotation of an earlier post is content only if the reference has it twice.
            if (own := _runs(blocks[-negated])).total() > _RUN:
                used = sum(runs.get(run, 1) <= 0 for run in own)
                labels[-negated] *= 1 - used / len(own)
            if labels[-negated] > 0.5:
                left.subtract(taken)
                runs.subtract({run: n for run, n in own.items() if run in runs})
    # Blocks without words, such as "* * *", go with the text around them.
    for number in range(1, len(blocks) - 1):
        if not blocks[number]:
            labels[number] = min(labels[number - 1], labels[number + 1])
    return labels
