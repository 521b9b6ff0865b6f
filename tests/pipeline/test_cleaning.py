import dataclasses
import json
from decimal import Decimal

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import crawl, fetchman2, read_jsonl, write_spider
from support.site import Reply

from fetchman2 import (
    BaseProcessor,
    CleanWhitespace,
    DropDuplicates,
    DropItem,
    RequireFields,
    Retry,
    UsageError,
    Validate,
)
from fetchman2.fleet.control import Fleet
from fetchman2.scheduler import choose_scheduler
from fetchman2.settings import Settings


@dataclasses.dataclass(frozen=True)
class Plain:
    title: str
    price: Decimal


@attrs.frozen
class Attrs:
    title: str
    price: Decimal


class Model(pydantic.BaseModel, frozen=True):
    title: str = pydantic.Field(validation_alias=pydantic.AliasChoices("name", "title"))
    price: Decimal


class Json(BaseProcessor):
    def process(self, response):
        return response.json()


def rejected():
    with Fleet(choose_scheduler(Settings.gather({}).redis, ".fetchman2"), "json") as fleet:
        return sorted(fleet.rejected_items(), key=repr)


def test_white_space_is_tidied_at_any_depth():
    item = {"a": " x\xa0\n y ", "b": [" x ", {"c": ("\ty",)}], "n": 1, "raw": b" x "}
    tidy = {"a": "x y", "b": ["x", {"c": ("y",)}], "n": 1, "raw": b" x "}
    assert CleanWhitespace().process_item(item) == tidy
    item = {"a": " one \r\n\n two  2 \n", "b": " x "}
    tidy = {"a": "one\n\ntwo 2", "b": " x "}
    assert CleanWhitespace("a", keep_lines=True).process_item(item) == tidy


@given(st.text(" \n\t\xa0ab"), st.booleans())
def test_tidying_keeps_the_words_and_is_done_after_once(text, keep_lines):
    clean = CleanWhitespace(keep_lines=keep_lines).process_item
    once = clean({"t": text})["t"]
    assert once.split() == text.split()
    assert clean({"t": once})["t"] == once


@pytest.mark.parametrize("kind", [Plain, Attrs, Model])
def test_frozen_items_are_tidied_and_validated_by_their_own_types(kind):
    make = getattr(kind, "model_construct", kind)
    item = Validate().process_item(CleanWhitespace().process_item(make(title=" a ", price=" 1.50")))
    assert item == kind(title="a", price=Decimal("1.50"))
    assert Validate(kind).process_item({"title": "a", "price": "1.50"}) == item
    with pytest.raises(DropItem, match=f"invalid {kind.__name__}: .*price"):
        Validate().process_item(make(title="a", price="free"))
    with pytest.raises(DropItem, match="price"):
        Validate(kind).process_item({"title": "a"})


def test_validation_runs_a_classs_own_checks_and_loses_no_field():
    @attrs.define
    class Stock:
        count: int = attrs.field(validator=attrs.validators.ge(0))

    with pytest.raises(DropItem, match="must be >= 0"):
        Validate(Stock).process_item({"count": -1})
    with pytest.raises(DropItem, match="no field 'colour'"):
        Validate(Stock).process_item({"count": 1, "colour": "red"})
    with pytest.raises(UsageError, match="Name its class"):
        Validate().process_item({"count": 1})


def test_rejected_items_are_kept_with_their_reasons(site, both_schedulers):
    site.pages["/a"] = json.dumps([{"sku": 1, "n": 0}, {"sku": 1, "n": 1}, {"sku": 2, "n": " "}])
    site.pages["/b"] = json.dumps([{"sku": 1, "n": 2}, {"sku": 2, "n": 3}, {"n": 4}, {"n": 5}])
    pipelines = [DropDuplicates("sku"), RequireFields("n")]

    result = crawl(
        Json(start_requests=[site.url + "a", site.url + "b"], pipelines=pipelines),
        concurrency=1, output="out.jsonl",
    )  # fmt: skip

    assert [item["n"] for item in result.collected] == [0, 3, 4, 5]
    assert sorted(item["n"] for item in read_jsonl("out.jsonl")) == [0, 3, 4, 5]
    assert rejected() == [
        ("duplicate sku", {"sku": 1, "n": 1}),
        ("duplicate sku", {"sku": 1, "n": 2}),
        ("missing n", {"sku": 2, "n": " "}),
    ]


def test_a_retried_page_is_no_duplicate_of_itself_and_each_run_starts_afresh(site):
    class Twice(Json):
        def process(self, response):
            yield from response.json()
            if not response.request.trail.attempts:
                raise Retry

    site.default = '[{"a": 1, "b": 2}, {"b": 2, "a": 1}]'
    processor = Twice(start_requests=[site.url], pipelines=[DropDuplicates()])
    for _ in range(2):
        crawl(processor, output="out.jsonl")
        assert read_jsonl("out.jsonl") == [{"a": 1, "b": 2}]


@pytest.mark.slow
def test_duplicates_are_dropped_across_workers(site, both_schedulers):
    site.default = Reply("page", delay=0.02)
    write_spider("""
        from fetchman2 import BaseProcessor, DropDuplicates

        class Json(BaseProcessor):
            pipelines = [DropDuplicates("sku")]
            settings = {"concurrency": 2}

            def start_requests(self):
                return (f"{self.url}{n}" for n in range(400))

            def process(self, response):
                yield {"sku": int(response.url.rpartition("/")[2]) // 4}
    """)
    fetchman2("run", "spider.py", "-a", f"url={site.url}", "--workers", 3, "-o", "out.jsonl")
    assert sorted(item["sku"] for item in read_jsonl("out.jsonl")) == list(range(100))
    assert len(rejected()) == 300
