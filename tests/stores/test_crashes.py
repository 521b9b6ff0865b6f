"""Each item is stored once, whether the crawler dies or the store does."""

import shutil
import signal
import socket
from contextlib import suppress
from threading import Event

import pytest
from support.crawling import TREE_SPIDER, fetchman2, write_spider
from support.databases import query
from support.outputs import read, slow
from support.relay import Relay
from support.services import RedisServer, wait_until
from support.site import Reply, links

from fetchman2 import BaseProcessor, SpiderCore
from fetchman2.stores.targets import store_for

PAGES = 120
FILES = ["jsonl", "jsonl.gz", "json", "csv", "parquet"]
SERVERS = ["postgres", "mariadb", "mongo", "redis", "s3"]
# The worst moment: a batch has reached the store, and its checkpoint is not yet recorded.
DYING_SPIDER = (
    TREE_SPIDER
    + """
import os
from fetchman2.stores.targets import store_for

store = store_for(os.environ["TARGET"])
store.interval = 0.1
Tree.pipelines = [store]
write, writes_left = store.write, int(os.environ["WRITES"])

def write_and_die(records, checkpoint):
    global writes_left
    written = write(records, checkpoint)
    if not (writes_left := writes_left - 1):
        os.kill(os.getpid(), 9)
    return written

store.write = write_and_die
"""
)


def numbers(target):
    return sorted(int(item["n"]) for item in read(target))


def run_until_killed(monkeypatch, target, arguments, writes):
    monkeypatch.setenv("TARGET", target)
    monkeypatch.setenv("WRITES", str(writes))
    fetchman2("run", *arguments, expect=-signal.SIGKILL if writes else 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*FILES, "sqlite", *SERVERS])
def test_kills_after_a_write_repeat_nothing(kind, new_target, site, monkeypatch):
    target = new_target(kind)
    arguments = [write_spider(DYING_SPIDER), "-a", f"url={site.tree(PAGES, delay=0.05)}"]
    for writes in (1, 2, 0):
        run_until_killed(monkeypatch, target, arguments, writes)
    assert numbers(target) == list(range(PAGES))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_kills_repeat_nothing_in_a_table_without_a_key(kind, new_target, site, monkeypatch):
    query(target := new_target(kind), "CREATE TABLE items (id SERIAL, n INTEGER)")
    arguments = [write_spider(DYING_SPIDER), "-a", f"url={site.tree(PAGES, delay=0.05)}"]
    for writes in (1, 2, 0):
        run_until_killed(monkeypatch, target, arguments, writes)
    assert numbers(target) == list(range(PAGES))


@pytest.mark.slow
def test_an_s3_file_is_whole_though_each_machine_loses_its_disk(
    new_target, site, redis_url, monkeypatch, tmp_path
):
    target, url = new_target("s3"), site.tree(PAGES, delay=0.05)
    for writes in (2, 3, 0):
        (disk := tmp_path / f"machine-{writes}").mkdir()
        monkeypatch.chdir(disk)
        monkeypatch.setenv("TMPDIR", str(disk))
        arguments = [write_spider(DYING_SPIDER), "-a", f"url={url}", "--redis", redis_url]
        run_until_killed(monkeypatch, target, arguments, writes)
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(disk)
    assert numbers(target) == list(range(PAGES))


@pytest.mark.slow
@pytest.mark.parametrize("kind", SERVERS)
def test_a_store_that_dies_is_waited_for(
    kind, new_target, site, launch, request, tmp_path, monkeypatch
):
    if kind == "redis":
        server = RedisServer(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always")
        request.addfinalizer(server.start().stop)
        target = server.url
    elif kind == "s3":  # moto would forget its data, so it is the way to it that dies.
        target, server = new_target(kind), Relay(request.getfixturevalue("s3").port)
        request.addfinalizer(server.start().kill)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    else:
        target, server = new_target(kind), request.getfixturevalue(kind)
    url, is_down = site.tree(PAGES), Event()
    held = site.pages["/1"]
    site.pages["/1"] = lambda _: is_down.wait(60) and held
    crawler = launch("run", write_spider(), "-a", f"url={url}", "-o", target, "-s", "timeout=90")
    wait_until(lambda: len(site.paths) > 30, "the first pages")
    if kind != "s3":
        wait_until(lambda: has_items(target), "the first items")
    server.kill()
    try:
        is_down.set()
        wait_until(lambda: "Waiting for it" in crawler.log() or crawler.poll(), "the outage")
    finally:
        server.start()
    assert crawler.wait() == 0, crawler.log()
    assert "Traceback" not in crawler.log()
    assert numbers(target) == list(range(PAGES))


def has_items(target):
    with suppress(Exception):  # Its table is not there yet.
        return bool(read(target))


@pytest.mark.slow
def test_a_store_that_stays_down_stops_the_crawl_resumably(postgres, site):
    target, url = postgres.new_database(), site.tree(PAGES)
    page = site.pages["/1"]
    site.pages["/1"] = [lambda _: postgres.kill() or page, page]
    command = ["run", write_spider(), "-a", f"url={url}", "-o", target, "-s", "max_defer=1"]
    try:
        assert "Cannot write postgresql://" in fetchman2(*command, expect=1).stderr
    finally:
        postgres.start()
    fetchman2(*command)
    assert numbers(target) == list(range(PAGES))


@pytest.mark.parametrize("kind", ["sqlite", *slow("parquet", *SERVERS)])
def test_a_store_works_as_a_pipeline_in_an_unpatched_program(kind, new_target, site):
    target = new_target(kind)

    class Pages(BaseProcessor):
        start_requests = [site.tree(1)]
        pipelines = [store_for(target)]

        def process(self, response):
            yield from ({"n": n} for n in range(2500))
            yield {"n": 2500, (1, 2): "no store takes this field"}

    result = SpiderCore(Pages()).start()
    assert (result["items_rejected"], result.exit_code) == (1, 1)
    assert numbers(target) == list(range(2500))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "csv", *SERVERS])
def test_several_workers_share_a_store(kind, new_target, site):
    target = new_target(kind)
    url = site.tree(PAGES, delay=0.02)
    done = fetchman2("run", write_spider(), "-a", f"url={url}", "-o", target, "--workers", 2)
    assert "Traceback" not in done.stderr
    assert numbers(target) == list(range(PAGES))


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "mongodb", "redis"])
def test_an_unreachable_store_is_one_line_before_any_page(scheme, site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        target = f"{scheme}://me:secret@127.0.0.1:{deaf.getsockname()[1]}/0"
        done = fetchman2("run", write_spider(), "-a", f"url={site.url}", "-o", target, expect=1)
    [line] = done.stderr.splitlines()
    assert "refused" in line
    assert "secret" not in line
    assert not site.hits


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mariadb", "mongo"])
def test_a_hung_store_does_not_keep_the_crawl_from_stopping(
    kind, new_target, site, launch, request
):
    target, server = new_target(kind), request.getfixturevalue(kind).process
    site.pages["/0"] = lambda _: server.send_signal(signal.SIGSTOP) or "<h1>0</h1>" + links("/1")
    site.pages["/1"] = Reply("<h1>1</h1>", delay=0.5)
    command = ["run", write_spider(), "-a", f"url={site.url}0", "-o", target]
    try:
        crawler = launch(*command)
        wait_until(lambda: site.hits_of("/1"), "the first item")
        for stop in (signal.SIGINT, signal.SIGTERM):
            crawler.send_signal(stop)
        assert crawler.wait(60) == 130
    finally:
        server.send_signal(signal.SIGCONT)
    fetchman2(*command)
    assert numbers(target) == [0, 1]
