"""A run belongs to one program, and no slip of the user's loses its pages or its failures."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis
from support.crawling import TREE_SPIDER, Follow, crawl, fetchman2, read_jsonl, write_spider
from support.site import Reply

from fetchman2 import DropDuplicates, Halt, Request, SchedulerError, SpiderCore, UsageError
from fetchman2.cli.control import scheduler_at
from fetchman2.cli.loading import load_processor
from fetchman2.fleet.control import Fleet

SPIDER = """
import os
from fetchman2 import BaseProcessor, Halt

class Spider(BaseProcessor):
    start_requests = ["{url}0", "{url}1"]
    settings = {{"concurrency": 1}}

    def process(self, response):
        if os.path.exists("halt") and response.url.endswith("1"):
            raise Halt("half way")
        yield {{"url": response.url}}
"""


def run(file, **settings):
    return SpiderCore(load_processor(str(file), {}), output="o.jsonl", **settings).start()


def half_done(site, file="shop.py", **settings):
    site.default = "page"
    Path("halt").touch()
    with pytest.raises(Halt):
        run(write_spider(SPIDER.format(url=site.url), file), **settings)
    Path("halt").unlink()


def fleet(spider_id="follow"):
    return Fleet(scheduler_at(None, None), spider_id)


@pytest.mark.parametrize("file", ["news.py", "other/shop.py"])
def test_another_file_with_the_same_class_name_is_refused(make_site, file, both_schedulers):
    half_done(make_site())
    Path("other").mkdir()
    with pytest.raises(UsageError, match=r"belongs to .*shop\.py.* a spider_id of its own"):
        run(write_spider(SPIDER.format(url=make_site("127.0.0.2").url), file))
    assert run("shop.py")["items"] == 2


@pytest.mark.parametrize(("file", "edit"), [("shop.py", 1), ("copy.py", 0), ("v2/shop.py", 1)])
def test_the_same_program_resumes_though_edited_or_moved(site, file, edit):
    half_done(site)
    Path("v2").mkdir()
    Path(file).write_text(Path("shop.py").read_text() + "# Edited.\n" * edit)
    assert run(file)["items"] == 2


@pytest.mark.parametrize("limit", ["max_pages", "max_items", "max_depth"])
def test_a_tighter_limit_is_refused_and_a_looser_one_resumes(site, limit):
    half_done(site, **{limit: 5})
    with pytest.raises(UsageError, match=f"has {limit}=5, and {limit}=1 would change"):
        run("shop.py", **{limit: 1})
    assert run("shop.py")["items"] == 2


def test_a_joiner_cannot_lift_the_limit_of_running_workers(site):
    class Joined(Follow):
        def process(self, response):
            with pytest.raises(UsageError, match="max_pages=None would change"):
                crawl(Joined(start_requests=site.url))

    assert crawl(Joined(start_requests=site.tree(1)), max_pages=9).exit_code == 0


def test_a_new_run_keeps_the_last_ones_failures(site, both_schedulers, caplog):
    caplog.set_level("INFO")
    for path in ("a", "b", "c"):
        crawl(site.url + path)
    assert "The last one left 1 failure" in caplog.text
    listed = fetchman2("failed", "follow", "--last", "--json").stdout.splitlines()
    assert [json.loads(line)["url"] for line in listed] == [site.url + "b"]


@pytest.mark.parametrize("damage", ["overwritten", "cut", "table", "redis"])
def test_restart_gets_past_a_damaged_queue(site, damage, request, monkeypatch):
    if damage == "redis":
        monkeypatch.setenv("FETCHMAN2_REDIS", url := request.getfixturevalue("redis_url"))
    crawl(start := site.tree(3))
    file = Path(".fetchman2/follow.sqlite")
    if damage == "redis":
        with redis.Redis.from_url(url) as client:
            client.set("fetchman2:{follow}:run", "garbage")
    elif damage == "table":
        with closing(sqlite3.connect(file)) as db:
            db.execute("DROP TABLE queue")
    else:
        file.write_bytes(file.read_bytes()[:5000] if damage == "cut" else b"garbage" * 1000)
    with pytest.raises(SchedulerError, match=r"damaged.*--restart"):
        crawl(start)
    assert SpiderCore(Follow(start_requests=start)).restart()["items"] == 3


def test_retry_after_a_limit_keeps_failures_listed_until_they_are_fetched(site, both_schedulers):
    start = site.tree(30)
    page, site.pages["/1"] = site.pages["/1"], Reply("", 500)
    options = {"max_items": 5, "retries": 0, "concurrency": 1}
    assert crawl(start, **options)["failed"] == 1
    site.pages["/1"] = page
    assert "reached its max_items" in fetchman2("retry", "follow").stdout
    result = crawl(start, **options)
    assert (result["failed"], result.exit_code) == (1, 1)
    with fleet() as control:
        control.retry()
    result = crawl(start, **options | {"max_items": 6})
    assert ([item["h1"] for item in result.collected], result["failed"]) == (["1"], 0)


def test_a_retried_page_does_not_lose_to_its_own_failed_attempt(site, both_schedulers):
    class Prices(Follow):
        start_requests = [Request(site.url + path, errback="missing") for path in "ab"]
        pipelines = [DropDuplicates("url")]
        has_bug = True

        def process(self, response):
            yield {"url": response.url, "price": response.text}
            assert not self.has_bug

        def missing(self, request, error):
            yield {"url": request.url, "price": None}

    site.pages |= {"/a": Reply("", 500), "/b": "2"}
    outputs = {"output": ["o.db", "o.jsonl"]}
    assert crawl(Prices(), **outputs)["failed"] == 2
    site.pages["/a"] = "1"
    with fleet() as control:
        control.retry()
    assert crawl(Prices(has_bug=False), **outputs).exit_code == 0
    with closing(sqlite3.connect("o.db")) as db:
        assert db.execute("SELECT price FROM items ORDER BY 1").fetchall() == [("1",), ("2",)]
    assert sorted(item["price"] or "" for item in read_jsonl("o.jsonl")) == ["", "1", "2"]


@pytest.mark.parametrize("name", ["redis", "replay", "proxies", "cc_data_url", "state_dir"])
def test_an_empty_value_for_where_things_go_is_an_error(name, monkeypatch):
    with pytest.raises(UsageError, match=f"{name} is empty"):
        SpiderCore(Follow(), **{name: " "})
    monkeypatch.setenv(f"FETCHMAN2_{name.upper()}", "")
    with pytest.raises(UsageError, match="is empty"):
        SpiderCore(Follow())


def test_so_is_an_empty_option():
    done = fetchman2("run", write_spider(TREE_SPIDER), "--redis", "", expect=2)
    assert "redis is empty" in done.stderr
