"""Keeps each text once, over all workers, resumptions and incremental runs."""

import hashlib
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from fetchman2.caches import make_room
from fetchman2.content import Content
from fetchman2.extension import Crawl
from fetchman2.packing import pack, pack_item, unpack
from fetchman2.web.request import digest

_OWNERS = "harvest/texts"  # A text's key -> the run and the URL that it was stored under.
_ALIKE = 0.7  # The share of a page's pairs of words that its canonical page must have.
_MAX_LOOKED_UP = 32


def content_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class _Text(NamedTuple):
    hash: str
    pairs: frozenset[int]

    @classmethod
    def of(cls, text: str) -> "_Text":
        return cls(content_hash(text), frozenset(map(hash, pairwise(["", *text.split()]))))


class Copies:
    def __init__(self, crawl: Crawl, look_up: Callable[[str], Content | None]) -> None:
        """`look_up` fetches a URL, and gives its content if that would become a row."""
        self._look_up = look_up
        self._looked_up: dict[str, _Text | None] = {}
        self._crawl = crawl
        self._space = "keep/" * crawl.settings.incremental + _OWNERS

    def is_stored_at(self, url: str, text: str, marks: Any) -> bool:
        stored = self._crawl.state.get(self._space, _key_of(text, marks))
        return stored is not None and unpack(stored) == [self._crawl.run.generation, url]

    def is_also_at(self, url: str, text: str) -> bool:
        """A page's word is not enough: many sites call their home page every page's canonical."""
        theirs = self._text_at(url)
        ours = _Text.of(text).pairs
        return theirs is not None and len(ours & theirs.pairs) >= _ALIKE * len(ours)

    def claim(self, url: str, text: str, marks: Any) -> bool:
        """Whether this URL is the one to store the text. Texts with different `marks` differ.

        The claim is committed ahead of the row, so that of two workers only one gets it. That is
        safe: a page that is redone finds the claim to be its own.
        """
        crawl, key = self._crawl, _key_of(text, marks)
        while True:
            if (stored := crawl.state.get(self._space, key)) is None:
                crawl.state.detached.add(self._space, key, pack([crawl.run.generation, url]))
                with crawl.waiting():
                    crawl.commit()
                continue
            run, owner = unpack(stored)
            if owner == url:
                return True
            if run == crawl.run.generation or self._still_has(owner, text):
                return False
            key = digest(key.encode(), owner.encode()).hex()  # The claim to succeed that owner.

    def _still_has(self, url: str, text: str) -> bool:
        theirs = self._text_at(url)
        return theirs is not None and theirs.hash == content_hash(text)

    def _text_at(self, url: str) -> _Text | None:
        if url not in self._looked_up:
            page = self._look_up(url)
            make_room(self._looked_up, _MAX_LOOKED_UP)
            self._looked_up[url] = _Text.of(page.text) if page else None
        return self._looked_up[url]


def _key_of(text: str, marks: Any) -> str:
    return digest(text.encode(errors="replace"), pack_item(marks)).hex()
