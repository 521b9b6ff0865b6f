"""Says how likely each block of a page is to be main content."""

from fetchman2.content.blocks import Blocks


def chances(blocks: Blocks, title: str) -> list[float]:
    return [
        (1 - linked) * min(1, len(text) / 40 + (blocks.tags[box][0] == "h"))
        for text, linked, box in zip(blocks.texts, blocks.linked, blocks.owners, strict=True)
    ]


def choose(blocks: Blocks, title: str) -> list[bool]:
    return [chance > 0.4 for chance in chances(blocks, title)]
