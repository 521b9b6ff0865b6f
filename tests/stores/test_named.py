"""`{spider}`, `{run}` and `{kind}` in an output's name."""

import csv
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.crawling import Follow, crawl, fetchman2, read_jsonl, write_spider
from support.databases import query
from support.outputs import read

from fetchman2 import CsvStore, Halt, SpiderCore, SqlStore, StoreError, UsageError
from fetchman2.stores.targets import store_for


@dataclass
class Author:
    name: str


class Mixed(Follow):
    spider_id = "my.shop"

    def process(self, response):
        yield Author("Austen")
        yield response.follow("/1", self.book)
        yield response.follow("/gone", errback=self.missing)

    def book(self, response):
        yield {"title": "Emma"}

    def missing(self, request, error):
        yield {"status": error.status_code}


def rows(query):
    with closing(sqlite3.connect("shop.db")) as database:
        return database.execute(query).fetchall()


def test_each_kind_gets_its_own_file_and_table(site):
    outputs = ["{spider}/{run}/{kind}.jsonl", "shop.db?table={spider}_{kind}", "{run}.jsonl"]
    SpiderCore(Mixed(start_requests=site.tree(2)), output=outputs).start("monday")
    assert {path.name: read_jsonl(path) for path in Path("my.shop").glob("*/*")} == {
        "author.jsonl": [{"name": "Austen"}],
        "book.jsonl": [{"title": "Emma"}],
        "missing.jsonl": [{"status": 404}],
    }
    assert [path.name for path in Path("my.shop").iterdir()] == ["monday"]
    assert rows("SELECT name FROM my_shop_author") == [("Austen",)]
    assert rows("SELECT title FROM my_shop_book") == [("Emma",)]
    assert len(read_jsonl("monday.jsonl")) == 3


@pytest.mark.slow
def test_each_kind_gets_its_own_postgres_table(site, new_target):
    url = new_target("postgres")
    for _ in range(2):
        crawl(Mixed(start_requests=site.tree(2)), output=url + "?table={spider}_{kind}")
    tables = query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
    assert {row["tablename"]: read(url, row["tablename"]) for row in tables} == {
        "my_shop_author": [{"name": "Austen"}] * 2,
        "my_shop_book": [{"title": "Emma"}] * 2,
        "my_shop_missing": [{"status": 404}] * 2,
    }


@pytest.mark.slow
def test_each_kind_gets_its_own_s3_object_through_a_resume(site, s3):
    class Halting(Mixed):
        def book(self, response):
            if self.halts:
                raise Halt("Stopped")
            yield Author("Eliot")
            yield from super().book(response)

    bucket, url = s3.new_bucket(), site.tree(2)
    output = f"s3://{bucket}/{{spider}}/{{run}}/{{kind}}.jsonl"
    with pytest.raises(Halt):
        SpiderCore(Halting(start_requests=url, halts=True), output=output).start("monday")
    SpiderCore(Halting(start_requests=url, halts=False), output=output).start()
    listed = s3.client().list_objects(Bucket=bucket)["Contents"]
    # The spools stay for `retry`, since a request failed.
    keys = [found["Key"] for found in listed if ".spool/" not in found["Key"]]
    assert {key: read(f"s3://{bucket}/{key}") for key in keys} == {
        "my.shop/monday/author.jsonl": [{"name": "Austen"}, {"name": "Eliot"}],
        "my.shop/monday/book.jsonl": [{"title": "Emma"}],
        "my.shop/monday/missing.jsonl": [{"status": 404}],
    }


def test_a_target_among_the_pipelines_is_named_too(site):
    crawl(Follow(start_requests=site.tree(2), pipelines=["{spider}.jsonl"]))
    assert len(read_jsonl("follow.jsonl")) == 2


def test_a_core_that_runs_twice_names_each_run(site):
    core = SpiderCore(Follow(start_requests=site.tree(2)), output="out/{run}.csv")
    core.start("a"), core.start("b")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.csv", "b.csv"]


def test_mistakes_are_found_before_any_page(site):
    Path("file").touch()
    with pytest.raises(StoreError, match="Cannot write"):
        crawl(site.url, output="file/{kind}.csv")
    with pytest.raises(UsageError, match=r"not \{time\}"):
        crawl(site.url, output="{time}.csv")
    for store in (CsvStore("{spider}.csv"), SqlStore("shop.db", table="{kind}")):
        with pytest.raises(UsageError, match="as text"):
            crawl(Follow(start_requests=site.url, pipelines=[store]))
    assert site.hits == []
    name = store_for("postgresql://me:a{b}c@db/shop?table={kind}").name
    assert name == "postgresql://db/shop?table={kind}"


KINDS = """
from fetchman2 import BaseProcessor

class Tree(BaseProcessor):
    def process(self, response):
        n = int(response.css("h1::text").get())
        yield type(f"K{n // 40}", (dict,), {})(n=n)
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href)
"""


@pytest.mark.slow
def test_after_kills_each_item_is_in_its_output_once(site, launch, both_schedulers):
    run = ["run", write_spider(KINDS), "-a", f"start_requests={site.tree(200, 2, 0.05)}"]
    run += ["-o", "out/{kind}.jsonl", "-o", "out/{kind}.csv", "-o", "shop.db?table={kind}"]
    for pages in (30, 85, 150):
        process = launch(*run)
        while len(set(site.paths)) < pages and process.poll() is None:
            time.sleep(0.01)
        process.kill(), process.wait()
    fetchman2(*run, "--workers", 2)
    for kind in range(5):
        expected = list(range(kind * 40, kind * 40 + 40))
        lines = csv.DictReader(Path(f"out/k{kind}.csv").read_text().splitlines())
        assert sorted(int(row["n"]) for row in lines) == expected
        assert sorted(item["n"] for item in read_jsonl(f"out/k{kind}.jsonl")) == expected
        assert sorted(n for (n,) in rows(f"SELECT n FROM k{kind}")) == expected
    assert len(list(Path("out").iterdir())) == 10
