"""Stops as systemd, terminals, containers and clocks cause them."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.crawling import COMMAND, TREE_SPIDER, fetchman2, read_jsonl, write_spider
from support.services import RedisServer, wait_until
from support.site import Reply

pytestmark = pytest.mark.slow

POSTS = """
from fetchman2 import BaseProcessor, Request

class Orders(BaseProcessor):
    def start_requests(self):
        for n in range(12):
            yield Request(f"{self.url}{n}", data={"n": n} if self.queued == "yes" else None)

    def process(self, response):
        if self.queued == "no":
            self.fetch(Request(response.url, data={"order": 1}))
        yield {"url": response.url}
"""


def posts(site):
    return [hit.path for hit in site.hits if hit.method == "POST"]


@pytest.mark.parametrize("queued", ["yes", "no"])
def test_sigterm_to_every_process_is_one_stop_and_no_post_is_cut_off(site, launch, queued):
    site.default = lambda hit: Reply("ok", delay=3 if hit.method == "POST" else 0)
    command = "run", write_spider(POSTS), "-o", "o.csv", "--workers", 2
    command += "-a", f"url={site.url}", "-a", f"queued={queued}"
    process = launch(*command)
    wait_until(lambda: len(posts(site)) >= 6)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    for pid in (process.pid, *map(int, children.split())):
        os.kill(pid, signal.SIGTERM)
    assert process.wait() == 130 and Path("o.csv").exists()
    site.default = "ok"
    fetchman2(*command)
    assert sorted(posts(site)) == sorted(f"/{n}" for n in range(12))


def test_workers_with_one_hostname_and_other_process_ids_leave_each_other_alone(site, launch):
    start = site.tree(100, delay=0.1)
    command = "run", write_spider(), "-a", f"url={start}", "-o", "o.jsonl", "--run-id", "1"
    first = launch(*command)
    wait_until(lambda: len(site.paths) > 3)
    apart = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", *COMMAND, *command]
    second = subprocess.run(apart, capture_output=True, text=True)
    assert (first.wait(), second.returncode) == (0, 0), second.stderr
    assert len(site.paths) == len(read_jsonl("o.jsonl")) == 100


def test_a_clock_that_steps_back_stops_nothing(site):
    stepping = """
import time
real = time.time

class Stepping(Tree):
    def process(self, response):
        if response.url.endswith("/9"):
            time.time = lambda: real() - 3600
        yield from super().process(response)
"""
    spider = write_spider(TREE_SPIDER + stepping) + ":Stepping"
    fetchman2("run", spider, "-a", f"url={site.tree(60)}", "-s", "host_delay=0.001")
    assert len(site.paths) == 60


def test_a_worker_that_starts_during_a_redis_outage_waits(site, launch, tmp_path):
    server = RedisServer(tmp_path / "redis")
    process = launch("run", write_spider(), "-a", f"url={site.tree(5)}", "--redis", server.url)
    wait_until(lambda: "Waiting for it" in process.log())
    with server:
        assert process.wait() == 0


def test_many_greenlets_share_a_few_redis_connections(site, redis_url):
    spider = TREE_SPIDER.replace("BaseProcessor, ", "BaseProcessor, DropDuplicates, ", 1)
    spider += '    pipelines = [DropDuplicates("n")]\n'
    start, wide = site.tree(300, fan_out=300, delay=0.3), ("-s", "host_concurrency=300")
    done = fetchman2("run", write_spider(spider), "-a", f"url={start}", "--redis", redis_url, *wide)
    assert "Lost Redis" not in done.stderr and "300 items" in done.stderr
