"""Crawl the same sites with fetchman2 and its peers, compare their items, and print the ratios.

python benchmarks/crawl.py --small /usr/share/doc/postgresql-doc-15/html --web PAGES.jsonl.gz
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import NamedTuple

import network
from common import FETCHMAN2, Nginx, RedisServer, Timing, peer_python, timed
from markup import PAGES_A_HOST
from sites import WORKLOADS, serving, starts

HERE = Path(__file__).resolve().parent / "crawlers"
OURS = ["fetchman2-sqlite", "fetchman2-redis"]
PEERS = ["scrapling", "crawlee", "scrapy", "scrapy-redis"]
# In a process namespace, all that a browser starts is waited for, and so counted.
WITH_ITS_ORPHANS = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", '"$@"; exit', "-"]


class Run(NamedTuple):
    timing: Timing
    pages: int
    items: Counter[int]


def crawl_with(name: str, workload: str, nginx: Nginx, urls: list[str], **variables: str) -> Run:
    variables |= {"WORKLOAD": workload, "START": " ".join(urls)}
    if workload == "discovery":
        variables["LIMIT"] = str(len(urls))
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) if "redis" in name else nullcontext() as redis,
    ):
        if name in OURS:
            command = [*FETCHMAN2, "run", HERE / "with_fetchman2.py", "-o", "items.jsonl"]
            command += ["--redis", redis.url] if redis else []
            command += ["-s", f"ca_file={nginx.certificate}"] if "https" in nginx.url else []
        else:
            command = [peer_python(), HERE / f"with_{name.partition('-')[0]}.py"]
            variables |= {"REDIS": redis.url} if redis else {}
        timing = timed(WITH_ITS_ORPHANS * (workload == "render") + command, folder, **variables)
        items = [*map(json.loads, Path(folder, "items.jsonl").read_bytes().splitlines())]
    return Run(timing, len({item["url"] for item in items}), Counter(map(comparable, items)))


def comparable(item: dict) -> int:
    """White space aside, since parsers differ in which blank text they keep."""
    texts = ("".join(v) if isinstance(v, list) else str(v) for _, v in sorted(item.items()))
    return hash(tuple("".join(text.split()) for text in texts))


def measure(workload: str, nginx: Nginx, names: list[str], count: int, rounds: int) -> bool:
    """A crawl of one start URL gives the start-up. Later rounds drop all but the fastest peer."""
    urls, runs, first = starts(workload, nginx.url, count), {name: [] for name in names}, {}

    def cost(name: str) -> float:
        spent = median(run.timing.cpu for run in runs[name]) - first[name].timing.cpu
        return max(spent, 0.01) / max(runs[name][0].pages - first[name].pages, 1)

    fastest = None
    for number in range(rounds):
        for name in names:
            if not number or name in (*OURS, fastest):
                runs[name].append(crawl_with(name, workload, nginx, urls))
                short = crawl_with(name, workload, nginx, urls[:1], ON_SITE="none")
                first[name] = min(first.get(name, short), short, key=lambda run: run.timing.cpu)
        whole = [name for name in names if name in PEERS and runs[name][0].pages >= 0.99 * count]
        fastest = fastest or min(whole, key=cost, default=None)
    agreed, reference = True, runs[names[0]][0].items
    for name in names:
        timing, pages, items = runs[name][-1]
        same = (items & reference).total() / (items | reference).total()
        agreed = agreed and same >= 0.95 and (name in PEERS or pages == count)
        ratio = f"{cost(fastest) / cost(name):.1f}" if fastest else "-"
        print(
            f"| {workload} | {name} | {cost(name) * 1e6:,.0f} | {ratio} | "
            f"{pages / timing.wall:,.0f} | {timing.megabytes:.0f} | {pages:,} | {same:.2%} |",
            flush=True,
        )
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, metavar="CORPUS", help="pages of about 13 kB")
    parser.add_argument("--web", type=Path, metavar="CORPUS", help="real pages of the web")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", choices=OURS + PEERS)
    parser.add_argument("--pages", type=int, help="in place of each workload's own number")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="few pages, two peers, one round")
    options = parser.parse_args()
    if not (options.small or options.web):
        parser.error("give --small, --web or both")
    options.only = options.only or OURS + PEERS[: 2 if options.quick else None]
    if set(options.only) & set(PEERS):
        peer_python()  # They are installed while there is a network.
    network.enter()
    print("| Workload | Crawler | CPU µs/page | Ratio | Pages/s | MB | Pages | Same items |")
    print("|---|---|---|---|---|---|---|---|")
    differing = []
    for workload in options.workloads:
        count, kind, *_ = WORKLOADS[workload]
        if not (corpus := kind and getattr(options, kind)) and kind:
            continue
        count = options.pages or (count // 10 if options.quick else count)
        count += -count % PAGES_A_HOST
        names = [n for n in options.only if workload != "render" or n in (*OURS, "crawlee")]
        with (
            tempfile.TemporaryDirectory() as scratch,
            serving(workload, corpus, Path(scratch), count) as nginx,
        ):
            if not measure(workload, nginx, names, count, 1 if options.quick else options.rounds):
                differing.append(workload)
    if differing:
        print(f"Pages are missing, or items differ, in: {', '.join(differing)}", file=sys.stderr)
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
