"""The scheduler at scale, politeness as hosts see it, idle cost, and a long run of kills.

python benchmarks/fleet.py [queue] [politeness] [idle] [chaos] [--quick]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count, pairwise
from pathlib import Path

import redis
from common import FETCHMAN2, RedisServer, Server, timed
from crawlers.over_hosts import address
from support.chaos import Chaos

from fetchman2 import BaseProcessor, Request, Settings
from fetchman2.fetch.slots import SlotRecord
from fetchman2.ownership import Owner
from fetchman2.scheduler import choose_scheduler
from fetchman2.scheduler.contract import Batch, Bookings, Entry, Scheduler, Terms
from fetchman2.spider.runs import RunChoice, open_run
from fetchman2.web.trail import Trail

HERE = Path(__file__).resolve().parent


class Bench:
    """One scheduler, one many-host server and a folder, for one measurement."""

    def __init__(self, name: str, folder: str, server: Server, redis_url: str | None) -> None:
        self.name, self.folder, self.port, self.redis_url = name, folder, server.port, redis_url

    def command(self, hosts: int, pages: int, *options: object) -> list[object]:
        self.arguments = {"port": str(self.port), "hosts": str(hosts), "pages": str(pages)}
        command = [*FETCHMAN2, "run", HERE / "crawlers/over_hosts.py", "-o", "out.jsonl", *options]
        command += [f"-a{name}={value}" for name, value in self.arguments.items()]
        return command + (["--redis", self.redis_url] if self.redis_url else [])

    def hits(self) -> list[tuple[float, str]]:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/hits") as answer:
            return json.load(answer)

    def redis_info(self, *names: str) -> float:
        info = redis.Redis.from_url(self.redis_url).info() if self.redis_url else {}
        return sum(info.get(name, 0) for name in names)

    def report(self, what: str, figure: str, target: str = "") -> None:
        print(f"| {what} | {self.name} | {figure} | {target} |", flush=True)


@contextmanager
def bench(name: str, delay: float = 0) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        server.command = [sys.executable, HERE / "many_hosts.py", server.port, delay]
        with server, RedisServer(folder) if name == "Redis" else nullcontext() as store:
            yield Bench(name, folder, server, store.url if store else None)


def fill(scheduler: Scheduler, port: int, hosts: int, pages: range) -> None:
    """Queue 60-character URLs as a crawl would, with a depth and a callback."""
    request = Request("http://127.0.0.1/", callback="process").with_trail(Trail(3))
    for first in range(0, hosts, 200):
        batch, names = Batch(), list(map(address, range(first, min(first + 200, hosts))))
        for host in names:
            for page in pages:
                request.url = f"http://{host}:{port}/catalogue/{page}/".ljust(60, "x")
                batch.entries.append(Entry(request.fingerprint(), host, 0, request.to_bytes()))
        scheduler.apply(batch, [SlotRecord().pace(host) for host in names])


def lease_cost(scheduler: Scheduler, want: int, rounds: int) -> float:
    """Median µs to lease one request and acknowledge it."""
    worker, leases, costs = f"bench:0:{os.urandom(4).hex()}", [], []
    scheduler.join(worker, 1, Terms(lease=600, host_concurrency=want))
    for number in count(1):
        batch = Batch([lease.id for lease in leases])
        turn = Bookings(
            want if number <= rounds else 0, dict(Counter(x.permit.slot for x in leases))
        )
        began = time.perf_counter()
        if not (leases := scheduler.exchange(worker, number, batch, turn).leases):
            break
        costs.append((time.perf_counter() - began) / len(leases) * 1e6)
    scheduler.leave(worker)
    return statistics.median(costs)


def dashboard_seconds(b: Bench, options: list[str]) -> float:
    server = Server(b.folder)
    (token := server.folder / "token").write_text("a-token-of-some-length")
    server.command = [*FETCHMAN2, "dashboard", "--port", server.port, "--token-file", token]
    server.command += options
    headers = {"Authorization": f"Bearer {token.read_text()}"}
    url = f"http://127.0.0.1:{server.port}/api/spider?spider=hosts"
    with server:
        began = time.perf_counter()
        urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read()
        return time.perf_counter() - began


def queue(name: str, scale: float) -> None:
    hosts = int(50_000 * scale)
    with bench(name) as b:
        command = b.command(hosts, 0, "-s", f"max_pages={hosts}")
        scheduler = choose_scheduler(b.redis_url, f"{b.folder}/.fetchman2").connect("hosts")
        open_run(
            scheduler,
            RunChoice(arguments=b.arguments),
            ["out.jsonl"],
            Owner(BaseProcessor(), Settings(max_pages=hosts)),
        )
        empty = b.redis_info("used_memory")
        fill(scheduler, b.port, hosts, range(1))
        few = lease_cost(scheduler, 32, hosts // 160)
        fill(scheduler, b.port, hosts, range(1, 101))
        waiting = scheduler.overview().waiting
        if b.redis_url:
            size = (b.redis_info("used_memory") - empty) / waiting
            b.report(f"Bytes per waiting URL, of {waiting:,}", f"{size:.0f}", "200")
        # One round of all hosts, in fifths. SQLite may have to read the first ones from the disk.
        fifths = [lease_cost(scheduler, 32, hosts // 160) for _ in range(5)]
        many, each = statistics.mean(fifths), ", ".join(f"{cost:.0f}" for cost in fifths)
        figure = f"{few:.0f} and {many:.0f} ({many / few:.2f}x); by fifths {each}"
        b.report(f"µs a lease with {hosts:,} and {waiting:,} waiting", figure, "2x")
        status = [*FETCHMAN2, "status", "hosts", *(["--redis", b.redis_url] if b.redis_url else [])]
        b.report("`status` on that queue", f"{timed(status, b.folder).wall:.2f} s")
        b.report("The dashboard's view of it", f"{dashboard_seconds(b, status[5:]):.2f} s")
        memory = timed(command, b.folder).megabytes
        b.report(f"Worker memory over {hosts:,} hosts of that queue", f"{memory:.0f} MB", "200 MB")
        if b.redis_url:
            scheduler.set_status("running")
            lease_cost(scheduler, 4 * hosts, 100)
            assert scheduler.overview().waiting == 0
            size = (b.redis_info("used_memory") - empty) / (101 * hosts)
            b.report("Bytes per finished URL", f"{size:.0f}", "40")


def politeness(name: str, scale: float) -> None:
    hosts = int(1000 * scale)
    with bench(name, delay=0.2) as b:
        before = b.redis_info("used_cpu_user", "used_cpu_sys")
        timed(b.command(hosts, 30, "-s", "host_delay=1", "-s", "concurrency=300"), b.folder)
        hits, times = b.hits(), defaultdict(list)
        for moment, host in hits:
            times[host].append(moment)
        rate = 29 / (hits[-1][0] - hits[0][0])  # Thirty pages take 29 seconds at best.
        gap = min(b - a for moments in times.values() for a, b in pairwise(moments))
        figure = f"{rate:.0%} of the ideal; least gap {gap:.2f} s"
        b.report(f"{hosts:,} hosts answering in 200 ms, `host_delay=1`", figure, "90%")
        if b.redis_url:
            cpu = b.redis_info("used_cpu_user", "used_cpu_sys") - before
            b.report("Redis CPU a page in that crawl", f"{cpu / len(hits) * 1e6:.0f} µs")
    with bench(name) as b:
        timed(b.command(1, int(100 * scale), "-s", "host_delay=0.1", "--workers", 3), b.folder)
        hits = b.hits()
        rate = (len(hits) - 1) / (hits[-1][0] - hits[0][0])
        b.report("Three workers, `host_delay=0.1`: requests a second", f"{rate:.1f}", "10")
        if b.redis_url:
            before = b.redis_info("used_cpu_user", "used_cpu_sys")
            timed(b.command(8, int(2000 * scale)), b.folder)
            cpu = b.redis_info("used_cpu_user", "used_cpu_sys") - before
            b.report("Redis CPU a page at full speed", f"{cpu / len(b.hits()) * 1e6:.0f} µs")


def idle(name: str, scale: float) -> None:
    with bench(name) as b:
        command = list(map(str, b.command(1, 1, "-s", "stay_up=true")))
        with subprocess.Popen(command, cwd=b.folder, stderr=subprocess.DEVNULL) as worker:

            def cpu() -> float:
                threads = Path(f"/proc/{worker.pid}/task").glob("*/schedstat")
                return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

            time.sleep(4)
            before = cpu()
            time.sleep(10)
            b.report("An idle worker's share of a core", f"{(cpu() - before) / 10:.2%}", "1%")
            worker.terminate()


def chaos(name: str, scale: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with_aof = RedisServer(folder, "--appendonly", "yes")
        with with_aof if name == "Redis" else nullcontext() as store:
            run = Chaos(
                folder, pages=int(12_000 * scale), kills=int(200 * scale), seed=2, redis=store
            )
            scores = run.run().values()
    lost, repeated = (sum(score[kind] for score in scores) for kind in ("lost", "repeated"))
    events = ", ".join(f"{times} {event}" for event, times in run.done.most_common())
    figure = f"{lost} lost, {repeated} repeated; {run.fetches - run.pages} pages fetched again"
    print(f"| {run.pages:,} pages under {events} | {name} | {figure} | 0 and 0 |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (queue, politeness, idle, chaos)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    options = parser.parse_args()
    print("| Measure | Scheduler | Figure | Target |\n|---|---|---|---|")
    for part in options.parts:
        for scheduler_name in ("SQLite", "Redis"):
            parts[part](scheduler_name, 0.1 if options.quick else 1)
