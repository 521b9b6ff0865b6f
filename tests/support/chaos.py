"""Crawls a tree-shaped site with real processes while things break, in a seeded order."""

import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from fetchman2 import RedisScheduler
from support.crawling import COMMAND, read_jsonl
from support.services import wait_until
from support.site import Site

LEASE = 1.5
SPIDER = """
import os
from fetchman2 import BaseProcessor, JsonLinesStore, Request, StoreUnavailable

class Fickle(JsonLinesStore):
    def write(self, records, checkpoint):
        if os.path.exists("store-is-down"):
            raise StoreUnavailable("the store is down")
        return super().write(records, checkpoint)

class Tree(BaseProcessor):
    pipelines = [Fickle("fickle.jsonl")]

    def start_requests(self):
        yield Request(self.url)

    def process(self, response):
        for copy in range(2):
            yield {"n": int(response.css("h1::text").get()), "copy": copy}
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href)
"""


class Chaos:
    def __init__(self, folder, *, pages, kills, seed, redis=None, workers=3):
        self.folder, self.pages, self.redis = Path(folder), pages, redis
        self.random, self.size = random.Random(seed), workers
        self.events = ["kill"] * kills + ["freeze", "store"] * (1 + kills // 50)
        self.events += ["restart_redis"] * (1 + kills // 50) if redis else []
        self.random.shuffle(self.events)
        self.workers = []

    def run(self):
        """Returns, for each output, how many items it lacks and how many it repeats."""
        site = Site()
        (self.folder / "spider.py").write_text(SPIDER)
        self.command = [
            *COMMAND,
            "run",
            "spider.py",
            "-a",
            f"url={site.tree(self.pages, delay=0.02)}",
        ]
        self.command += ["--run-id", "chaos", "-o", "out.jsonl", "-o", "out.csv"]
        self.command += ["-s", f"lease={LEASE}", "-s", "concurrency=4", "-s", "host_delay=0.01"]
        self.command += ["--redis", self.redis.url] if self.redis else []
        self.done = Counter()
        try:
            self.workers = [self._launch() for _ in range(self.size)]
            for number, event in enumerate(self.events, 1):
                # Spread over the first half by progress, so that a slow machine sees them all too.
                while len(set(site.paths)) < self.pages * number / len(self.events) / 2:
                    assert all(worker.poll() is None for worker in self.workers), self._log()
                    time.sleep(0.02)
                time.sleep(self.random.random() * 0.1)
                self.done[event] += any(worker.poll() is None for worker in self.workers)
                getattr(self, f"_{event}")()
            assert [worker.wait(150) for worker in self.workers] == [0] * self.size, self._log()
        finally:
            for worker in self.workers:
                worker.kill()
                worker.wait()
            site.close()
        self.fetches = len(site.paths)
        return {name: self._score(name) for name in ("out.jsonl", "fickle.jsonl", "out.csv")}

    def _score(self, name):
        if name.endswith(".csv"):
            rows = (self.folder / name).read_text().split()[1:]
        else:
            rows = [f"{item['n']},{item['copy']}" for item in read_jsonl(self.folder / name)]
        wanted = Counter(f"{n},{copy}" for n in range(self.pages) for copy in range(2))
        return {
            "lost": (wanted - Counter(rows)).total(),
            "repeated": (Counter(rows) - wanted).total(),
        }

    def _launch(self):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)

    def _log(self):
        return (self.folder / "log").read_text()[-4000:]

    def _kill(self):
        victim = self.workers.pop(self.random.randrange(self.size))
        victim.kill()
        victim.wait()
        self.workers.append(self._launch())

    def _freeze(self):
        victim = self.workers[0]  # The oldest, which is the likeliest to be the exporter.
        victim.send_signal(signal.SIGSTOP)
        time.sleep(LEASE * 1.5)
        victim.send_signal(signal.SIGCONT)

    def _store(self):
        (self.folder / "store-is-down").touch()
        time.sleep(1)
        (self.folder / "store-is-down").unlink()

    def _restart_redis(self):
        # A worker that has not yet reached Redis takes an outage for a wrong URL, and exits.
        with closing(RedisScheduler(self.redis.url).connect("tree")) as scheduler:

            def have_joined():
                pids = {int(name.split(":")[-2]) for name in scheduler.overview().workers}
                return all(w.pid in pids or w.poll() is not None for w in self.workers)

            wait_until(have_joined)
        self.redis.kill()
        time.sleep(0.3)
        self.redis.start()
