"""Processor time of the benchmarks' Scrapy spiders, unchanged, under Scrapy and under fetchman2.

python benchmarks/scrapy_spiders.py /usr/share/doc/postgresql-doc-15/html [--web PAGES.jsonl.gz]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import FETCHMAN2, Nginx, timed
from features import FEATURES, HERE, LOCATIONS, THEIRS, write_api
from sites import build, read_corpus, serving

TARGET = 0.4
# The scripts give these to Scrapy under `if __name__ == "__main__"`.
OPTIONS = ["-o", "items.jsonl", "-s", "concurrency=64", "-s", "host_concurrency=64"]


def compare(label: str, file: Path, name: str, *options: object, **variables: str) -> bool:
    """Both run in this environment, which needs the extra `scrapy`."""
    seconds, items = [], []
    ours = [*FETCHMAN2, "run", f"{file}:{name}", *OPTIONS, *options]
    for command in [sys.executable, file, name], ours:
        with tempfile.TemporaryDirectory() as folder:
            seconds.append(timed(command, folder, **variables).cpu)
            with open(Path(folder, "items.jsonl"), encoding="utf-8") as lines:
                items.append(sorted(json.dumps(json.loads(line)) for line in lines))
    if items[0] != items[1] or not items[0]:
        raise SystemExit(f"{label}: the items differ from Scrapy's.")
    share = seconds[1] / seconds[0]
    print(f"| {label} | {seconds[0]:.1f} | {seconds[1]:.1f} | {share:.0%} |", flush=True)
    return share <= TARGET


def main() -> int:
    labels = {"Plain": "One selector"} | FEATURES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=Path, help="a folder of HTML pages")
    parser.add_argument("--web", type=Path, metavar="CORPUS", help="real pages of the web")
    parser.add_argument("--pages", type=int, default=3000)
    parser.add_argument("--quick", action="store_const", dest="pages", const=100)
    parser.add_argument("--only", nargs="+", default=[*labels, "small", "web"])
    options, met = parser.parse_args(), []
    print("| Spider | Scrapy, CPU s | fetchman2, CPU s | Share |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        build(read_corpus(options.small), root := Path(folder, "root"), options.pages, zipped=False)
        write_api(root)
        with Nginx(Path(folder, "nginx"), root, extra=LOCATIONS) as nginx:
            site = {"ROOT": nginx.url, "PAGES": str(options.pages)}
            met += [compare(labels[n], THEIRS, n, **site) for n in labels if n in options.only]
        for name in ("small", "web"):
            if name in options.only and (corpus := getattr(options, name)):
                with serving(name, corpus, Path(folder, name), options.pages) as nginx:
                    trust = ["-s", f"ca_file={nginx.certificate}"] if name == "web" else []
                    site = {"START": nginx.url + "site/0.html", "WORKLOAD": name}
                    file = HERE / "with_scrapy.py"
                    met.append(compare(f"The {name} crawl", file, "Bench", *trust, **site))
    print(f"\n{sum(met)} of {len(met)} are within the target of {TARGET:.0%}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
