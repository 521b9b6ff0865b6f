"""Items on their way through the pipelines, on both schedulers."""

import dataclasses

import attrs
import pydantic
import pytest
from support.crawling import Collect, Follow, crawl, fetchman2, read_jsonl

from fetchman2 import (
    BaseProcessor,
    DropItem,
    ItemPipeline,
    Retry,
    SpiderCore,
    item_key,
    pipeItem,
)

pytestmark = pytest.mark.usefixtures("both_schedulers")


def test_pipelines_run_in_order_and_may_replace_drop_or_be_chosen(site):
    site.default, calls = "ok", []

    class Double(ItemPipeline):
        def open(self):
            calls.append("open")

        def process_item(self, item):
            if item["n"] == 2:
                raise DropItem("two")
            return {"n": item["n"] * 10}

        def flush(self):
            calls.append("flush")

        def close(self):
            calls.append("close")

    class Numbers(BaseProcessor):
        start_requests = [site.url]
        pipelines = [Double()]

        def process(self, response):
            yield from ({"n": 1}, {"n": 2}, pipeItem(["last"], {"n": 3}))

    last = Collect()
    result = SpiderCore(Numbers(), output="out.jsonl").set_pipeline(last, "last").start()

    assert last.items == read_jsonl("out.jsonl") == [{"n": 10}, {"n": 3}]
    assert (result["items"], result["items_dropped"], calls) == (2, 1, ["open", "flush", "close"])


def test_an_unknown_pipeline_name_is_an_error(site, caplog):
    site.default = "ok"

    class Astray(BaseProcessor):
        start_requests = [site.url]

        def process(self, response):
            yield pipeItem(["Colect"], {})

    assert crawl(Astray()).exit_code == 1
    assert "Did you mean 'Collect'?" in caplog.text


def test_item_keys_are_the_same_when_a_page_is_redone(site):
    site.default, keys = "ok", []

    class Keys(ItemPipeline):
        def process_item(self, item):
            keys.append(item_key())

    class Twice(BaseProcessor):
        start_requests = [site.url]
        pipelines = [Keys()]

        def process(self, response):
            yield from ({}, {})
            if len(keys) == 2:
                raise Retry

    result = crawl(Twice())
    assert keys[:2] == keys[2:]
    assert [(key.run, key.ordinal) for key in keys[:2]] == [(result.run_id, 0), (result.run_id, 1)]


def test_items_may_be_dataclasses_attrs_or_pydantic_objects(site):
    site.default = "ok"
    kinds = [
        dataclasses.make_dataclass("D", ["n"]),
        attrs.make_class("A", ["n"]),
        pydantic.create_model("P", n=(object, ...)),
    ]

    class Typed(BaseProcessor):
        start_requests = [site.url]

        def process(self, response):
            return [kind(n=kinds[0](n=1)) for kind in kinds]

    SpiderCore(Typed(), output="out.jsonl").start()
    assert read_jsonl("out.jsonl") == [{"n": {"n": 1}}] * 3


def test_one_bad_item_costs_nothing_else_and_its_retry_repeats_nothing(site):
    site.default, broken = "ok", {1}

    class InPlace(ItemPipeline):
        def process_item(self, item):
            assert item["n"] not in broken
            item["n"] += 10

    class Listing(BaseProcessor):
        start_requests = [site.url]
        pipelines = [InPlace()]

        def process(self, response):
            yield from ({"n": n} for n in range(3))

    spider = SpiderCore(Listing(), output="out.jsonl")
    assert spider.start().exit_code == 1
    assert read_jsonl("out.jsonl") == [{"n": 10}, {"n": 12}]
    broken.clear()
    fetchman2("retry", "listing")
    assert spider.start()["items"] == 3
    assert read_jsonl("out.jsonl") == [{"n": 10}, {"n": 12}, {"n": 11}]


def test_pages_are_not_done_until_a_pipeline_has_flushed_their_items(site):
    class Buffering(Collect):
        flushed, full = [], True

        def flush(self):
            if self.full:
                raise OSError("no space")
            self.flushed += self.items
            self.items = []

    spider = SpiderCore(Follow(start_requests=[site.tree(9)])).set_pipeline(buffer := Buffering())
    with pytest.raises(OSError, match="no space"):
        spider.start()
    buffer.full, buffer.items = False, []
    assert spider.start().finished
    assert len(buffer.flushed) == 9
