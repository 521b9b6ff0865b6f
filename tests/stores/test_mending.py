"""A character that an output cannot hold costs that character, and not its item."""

from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import crawl
from support.outputs import read, slow

from fetchman2 import BaseProcessor, Request
from fetchman2.packing import pack_exactly, pack_item, unpack


@dataclass
class Note:
    text: str


class Notes(BaseProcessor):
    def process(self, response):
        yield Request(response.url + "next", callback=self.notes, meta={"cut": "cut \ud83d"})

    def notes(self, response):
        yield Note(response.meta["cut"])
        yield {"text": "ring\0first"}
        yield {"text": response.meta["cut"] + "\ude00"}


@pytest.mark.parametrize("kind", ["jsonl", "csv", *slow("sqlite", "parquet", "postgres", "mongo")])
def test_half_an_emoji_or_a_nul_is_replaced_and_counted(site, new_target, kind):
    site.default, target = "", new_target(kind)
    result = crawl(Notes(start_requests=site.url), output=target)
    nul, count = ("\ufffd", 2) if kind == "postgres" else ("\0", 1)
    assert {item["text"] for item in read(target)} == {"cut \ufffd", f"ring{nul}first", "cut 😀"}
    assert (result["characters_replaced"], result.exit_code) == (count, 0)
    assert f"replaced: {count}" in result.summary()


@pytest.mark.parametrize("kind", slow("sqlite", "postgres", "mongo"))
def test_a_nul_in_a_name_is_replaced(site, new_target, kind):
    class Table(BaseProcessor):
        def process(self, response):
            yield {"a\0": "x", "nested": {"b\0": ["y"]}}

    site.default, target = "", new_target(kind)
    assert crawl(Table(start_requests=site.url), output=target)["characters_replaced"] == 2
    assert read(target)[0]["a\ufffd"] == "x"


@given(st.text("a😀\ud83d\0"))
def test_items_are_mended_at_any_depth_and_meta_stays_as_it_is(text):
    def nested(leaf):
        return {leaf: [(leaf, {leaf})], "raw": b"\xed\xa0\xbd"}

    assert unpack(pack_item(nested(text))) == nested(text.replace("\ud83d", "\ufffd"))
    assert unpack(pack_exactly(nested(text))) == nested(text)
