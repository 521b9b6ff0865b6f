"""One seeded crawl through site trouble, bad pages, kills and features, by the real command.

The invariant: exit 0 only if the output is complete, and otherwise one `retry` against the
healthy site completes it. Each item is there once.
"""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

from support.crawling import COMMAND, fetchman2, write_spider
from support.outputs import read
from support.troubles import BAD_PAGES, TROUBLES, Shop

SPIDER = """
from fetchman2 import *

class Shop(BaseProcessor):
    allowed_domains = ["127.0.0.1", "127.0.0.2"]
    start_requests = ["{url}"]
    pipelines = [{pipelines}]

    @check(css="h2")
    def process(self, response):
        yield from self.links(response)

    {guard}
    def page(self, response):
        n = int(response.css("h1::text").get(-1))
        yield {{"n": n, "file_urls": [f"{files}p/{{n}}"]}}
        yield from self.links(response)

    def links(self, response):
        return [response.follow(link, self.page) for link in response.css("a::attr(href)").getall()]
"""
MAX_DEFER = 0.6


class Simulation:
    def __init__(self, seed, site, file_site):
        self.draw = draw = random.Random(seed)
        self.site, chain = site, draw.random() < 0.2
        pages = draw.randint(20, 40) if chain else draw.randint(40, 160)
        share = 0 if chain else draw.choice([0, 0, 0.05, 0.3])
        bad = {n: draw.choice(BAD_PAGES) for n in range(pages) if draw.random() < share}
        self.shop, self.files = Shop(site, pages, bad, chain), Shop(file_site, pages)
        is_guarded, self.has_files = draw.random() < 0.6, draw.random() < 0.3
        # With no `@check`, and for a file, a wrong page that answers 200 is beyond the promise.
        plain = [trouble for trouble in TROUBLES if trouble != "captcha"]
        self.shop.spells = self._spells(list(TROUBLES) if is_guarded else plain, pages)
        if self.has_files:
            self.files.spells = self._spells([t for t in plain if t != "status page"], pages)[:1]
        pipelines = ['FilesPipeline("files")'] * self.has_files
        pipelines += ['DropDuplicates("n")'] * (draw.random() < 0.3)
        spider = SPIDER.format(
            url=site.url,
            files=file_site.url,
            pipelines=", ".join(pipelines),
            guard='@check(css="h1")' * is_guarded,
        )
        self.output = draw.choice(["o.jsonl", "o.csv", "sqlite:///o.db"])
        settings = {"retry_delay": 0.02, "max_defer": MAX_DEFER, "retries": draw.choice([1, 3])}
        settings |= draw.choice([{}, {}, {"concurrency": 1}, {"host_delay": 0.004}])
        self.command = ["run", write_spider(spider), "-o", self.output, "--run-id", "one"]
        self.command += [f"-s{name}={value}" for name, value in settings.items()]
        self.command += draw.choice([[], [], ["--incremental"], ["--record", "warc"]])
        self.command += ["--workers", "2"] * (draw.random() < 0.25)
        self.kills = sorted(draw.sample(range(5, pages), draw.choice([0, 0, 1, 2])))
        self.story = f"{self.command} {self.shop.spells} {self.files.spells} {self.kills=}"
        self.story += f" {chain=} {share=} {is_guarded=} {pipelines}"

    def _spells(self, troubles, pages):
        draw = self.draw
        starts = sorted(draw.sample(range(10, int(pages * 0.9)), draw.randint(1, 3)))
        lengths = [0.1, 0.25, 0.4, 3 * MAX_DEFER]
        return [(start, draw.choice(troubles), draw.choice(lengths)) for start in starts]

    def run(self):
        """Returns whether it needed the `retry`."""
        for hits in self.kills:
            self._run_until(hits)
        done = fetchman2(*self.command, expect=None)
        log = done.stderr
        # A run that had ended before its kill was due answers 0, as any finished run id does.
        if needs_retry := done.returncode or self._ended_badly:
            assert done.returncode in (0, 1), log
            self.shop.recover()
            self.files.recover()
            fetchman2("retry", "shop")
            log += fetchman2(*self.command).stderr
        numbers = sorted(int(item["n"]) for item in read(self.output))
        lacking = set(self.shop.good) - set(numbers)
        assert numbers == self.shop.good, f"{lacking=}\n{self.story}\n{log}"
        if self.has_files:
            saved = sorted(path.read_text() for path in Path("files").iterdir())
            wanted = sorted(f"<h1>{n}</h1>" for n in numbers)
            assert saved == wanted, f"{set(saved) ^ set(wanted)}\n{self.story}\n{log}"
        return bool(needs_retry)

    _ended_badly = False

    def _run_until(self, hits):
        process = subprocess.Popen([*COMMAND, *self.command], stderr=subprocess.DEVNULL)
        while process.poll() is None and len(self.site.paths) < hits:
            time.sleep(0.002)
        if process.poll() is None:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            for pid in (process.pid, *map(int, children.split())):
                os.kill(pid, signal.SIGKILL)
        self._ended_badly |= process.wait() == 1
