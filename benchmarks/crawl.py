"""Crawl the same sites with fetchman2 and its peers, compare their items, and print the ratios.

python benchmarks/crawl.py --small /usr/share/doc/postgresql-doc-15/html --web PAGES.jsonl.gz
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import FETCHMAN2, Nginx, RedisServer, Timing, peer_python, timed
from sites import PAGES, serving

HERE = Path(__file__).resolve().parent / "crawlers"
OURS = ["fetchman2-sqlite", "fetchman2-redis"]
PEERS = ["scrapling", "crawlee", "scrapy", "scrapy-redis"]


def crawl_with(name: str, workload: str, nginx: Nginx, folder: Path) -> tuple[Timing, dict]:
    output = folder / "items.jsonl"
    variables = {"START": nginx.url + "site/0.html", "OUTPUT": str(output), "WORKLOAD": workload}
    with RedisServer(folder / "redis") as redis:
        if name in OURS:
            command = [*FETCHMAN2, "run", HERE / "with_fetchman2.py", "-o", output]
            command += ["--redis", redis.url] if "redis" in name else []
            command += ["-s", f"ca_file={nginx.certificate}"] if workload == "web" else []
        else:
            command = [peer_python(), HERE / f"with_{name.partition('-')[0]}.py"]
            variables |= {"REDIS": redis.url} if "redis" in name else {}
        timing = timed(command, folder, **variables)
    with output.open(encoding="utf-8") as lines:
        return timing, {item["url"]: comparable(item) for item in map(json.loads, lines)}


def comparable(item: dict) -> int:
    """White space aside, since parsers differ in which blank text they keep."""
    return hash(tuple("".join("".join(item[field]).split()) for field in sorted(item)))


def measure(workload: str, corpus: Path, names: list[str], count: int) -> bool:
    print(f"\n{workload}: {count:,} pages", flush=True)
    results = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(workload, corpus, Path(scratch), count) as nginx,
    ):
        for name in names:
            results[name] = crawl_with(name, workload, nginx, Path(scratch, name))
    # A crawler that misses a page scores nothing.
    rates = {n: count / t.wall if len(items) == count else 0 for n, (t, items) in results.items()}
    fastest = max((rates[name] for name in names if name in PEERS), default=0)
    reference = results[names[0]][1]
    print(
        "| Crawler | Pages/s | Ratio to the fastest peer | CPU µs/page | MB | Pages | Same items |"
    )
    print("|---|---|---|---|---|---|---|")
    agreed = True
    for name, (timing, items) in results.items():
        same = sum(reference.get(url) == values for url, values in items.items())
        agreed = agreed and same >= 0.99 * count
        ratio = f"{rates[name] / fastest:.1f}" if fastest else "-"
        print(
            f"| {name} | {rates[name]:,.0f} | {ratio} | {timing.cpu / count * 1e6:,.0f} | "
            f"{timing.megabytes:.0f} | {len(items):,} | {same / count:.2%} |",
            flush=True,
        )
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, metavar="CORPUS", help="pages of about 13 kB")
    parser.add_argument("--web", type=Path, metavar="CORPUS", help="real pages of the web")
    parser.add_argument("--only", nargs="+", choices=OURS + PEERS, default=OURS + PEERS)
    parser.add_argument("--pages", type=int, help="in place of 12,000 and 5,000")
    options = parser.parse_args()
    corpora = {name: path for name in PAGES if (path := getattr(options, name))}
    if not corpora:
        parser.error("give --small, --web or both")
    agreed = [
        measure(n, path, options.only, options.pages or PAGES[n]) for n, path in corpora.items()
    ]
    if not all(agreed):
        print("The crawlers' items differ on more than 1% of the pages.", file=sys.stderr)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
