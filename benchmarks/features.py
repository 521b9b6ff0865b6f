"""Each of the engine's features and interfaces beside Scrapy, start-up times, and a long crawl.

python benchmarks/features.py CORPUS [width] [endurance] [--quick]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import FETCHMAN2, Nginx, RedisServer, Timing, peer_python, timed
from sites import build, read_corpus

HERE = Path(__file__).resolve().parent / "crawlers"
OURS, THEIRS = HERE / "features_fetchman2.py", HERE / "features_scrapy.py"
FEATURES = {
    "Rules": "Rules, beside CrawlSpider",
    "Nested": "Nested selectors",
    "XPath": "XPath on a tree",
    "Json": "A JSON API, 20 items a page",
    "Post": "POST",
    "Cookies": "A new cookie on every page",
    "Proxy": "An HTTP proxy",
}
LOCATIONS = """
    charset utf-8;
    location /form { default_type text/html; return 200 "<title>Form</title>"; }
    location /cookie/ {
        default_type text/html;
        add_header Set-Cookie "visit=$request_id; Path=/";
        return 200 "<title>Cookie</title>";
    }"""


def write_api(root: Path) -> None:
    rows = [
        {"id": n, "name": f"Product {n}", "tags": ["a", "b"], "price": n / 4} for n in range(20)
    ]
    (root / "api.json").write_text(json.dumps({"rows": rows}))


def crawl(command: list[object], url: str, pages: int) -> tuple[Timing, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "processors")
        project.mkdir()
        shutil.copy(OURS, project / "bench.py")
        runner = "from fetchman2.cli.main import run_project\nrun_project(__file__, 'bench:Plain')"
        Path(folder, "run.py").write_text(runner)
        timing = timed(command, folder, ROOT=url, PAGES=str(pages))
        with open(Path(folder, "items.jsonl"), encoding="utf-8") as lines:
            return timing, sorted(json.dumps(json.loads(line)) for line in lines)


def run(name: str, *options: object) -> list[object]:
    return [*FETCHMAN2, "run", f"{OURS}:{name}", "-o", "items.jsonl", *options]


def width(nginx: Nginx, pages: int) -> None:
    print("| Feature | fetchman2 pages/s | Scrapy pages/s | Ratio |\n|---|---|---|---|")

    def compare(label: str, command: list[object], peer: tuple[Timing, list[str]]) -> None:
        timing, items = crawl(command, nginx.url, pages)
        if items != peer[1] or len(items) < pages:
            raise SystemExit(f"{label}: the items differ from Scrapy's.")
        rates = f"{pages / timing.wall:,.0f} | {pages / peer[0].wall:,.0f}"
        print(f"| {label} | {rates} | {peer[0].wall / timing.wall:.1f} |", flush=True)

    plain = crawl([peer_python(), THEIRS, "Plain"], nginx.url, pages)
    compare("One selector, by `fetchman2 run`", run("Plain"), plain)
    compare("... by `run.py`", [sys.executable, "run.py", "-o", "items.jsonl"], plain)
    compare("... by `start()`, unpatched", [sys.executable, OURS], plain)
    with RedisServer(nginx.folder / "redis") as redis:
        compare("... by `start()`, unpatched, on Redis", [sys.executable, OURS, redis.url], plain)
    compare(
        "... at the default `host_concurrency=8`", run("Plain", "-s", "host_concurrency=8"), plain
    )
    for name, label in FEATURES.items():
        compare(label, run(name), crawl([peer_python(), THEIRS, name], nginx.url, pages))

    def median(command: list[object]) -> float:
        return statistics.median(crawl(command, nginx.url, 1)[0].wall for _ in range(5))

    helping = statistics.median(timed([*FETCHMAN2, "--help"]).wall for _ in range(9))
    ours, theirs = median(run("Plain")), median([peer_python(), THEIRS, "Plain"])
    print(f"\n`fetchman2 --help`: {helping * 1000:.0f} ms (target 150).")
    print(f"One page: {ours:.2f} s, {ours / theirs:.0%} of Scrapy's {theirs:.2f} s (target 50%).")


def endurance(nginx: Nginx, pages: int) -> None:
    print("\n| Pages | CPU µs a page | MB at 25, 50, 75, 95% of the time | Open files then |")
    print("|---|---|---|---|")
    for size in (pages // 10, pages):
        with tempfile.TemporaryDirectory() as folder:
            variables = os.environ | {"ROOT": nginx.url, "PAGES": str(size)}
            worker = subprocess.Popen(
                list(map(str, run("Endless", "-q"))), cwd=folder, env=variables
            )
            samples = []
            while not (ended := os.wait4(worker.pid, os.WNOHANG))[0]:
                resident = int(Path(f"/proc/{worker.pid}/statm").read_text().split()[1])
                files = len(os.listdir(f"/proc/{worker.pid}/fd"))
                samples.append((resident * os.sysconf("SC_PAGE_SIZE") >> 20, files))
                time.sleep(0.2)
            with open(Path(folder, "items.jsonl"), "rb") as lines:
                if ended[1] or sum(1 for _ in lines) != size:
                    raise SystemExit("The long crawl did not yield every item.")
        taken = [samples[int(len(samples) * share)] for share in (0.25, 0.5, 0.75, 0.95)]
        memory, files = (", ".join(map(str, column)) for column in zip(*taken, strict=True))
        cpu = (ended[2].ru_utime + ended[2].ru_stime) / size * 1e6
        print(f"| {size:,} | {cpu:.0f} | {memory} | {files} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of HTML pages")
    parser.add_argument("parts", nargs="*", default=["width", "endurance"])
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    pages = 300 if options.quick else 3000
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        build(read_corpus(options.corpus), root, pages, zipped=False)
        write_api(root)
        with Nginx(Path(folder, "nginx"), root, extra=LOCATIONS) as nginx:
            if "width" in options.parts:
                width(nginx, pages)
            if "endurance" in options.parts:
                endurance(nginx, 50_000 if options.quick else 1_000_000)


if __name__ == "__main__":
    main()
