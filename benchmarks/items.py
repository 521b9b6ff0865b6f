"""The loader beside Scrapy's; replay beside the live crawl; the cost of record and incremental.

python benchmarks/items.py --small /usr/share/doc/postgresql-doc-15/html --web PAGES.jsonl.gz
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import FETCHMAN2, peer_python, timed
from sites import read_corpus, serving

HERE = Path(__file__).resolve().parent / "crawlers"


def compare_loaders(name: str, corpus: Path, count: int, folder: Path) -> bool:
    pages = [page.decode(errors="replace") for page in read_corpus(corpus)[:count]]
    (folder / "pages.json").write_text(json.dumps(pages))
    results = []
    for python, library in ((sys.executable, "fetchman2"), (peer_python(), "scrapy")):
        command = [python, HERE / "loading.py", library, folder / "pages.json"]
        results.append(json.loads(subprocess.check_output(command)))
    (ours, our_items), (theirs, their_items) = results
    same = sum(a == b for a, b in zip(our_items, their_items, strict=True)) / len(pages)
    print(
        f"| {name}, {len(pages):,} pages | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | "
        f"{theirs / ours:.1f} | 2 | {same:.1%} |",
        flush=True,
    )
    return same >= 0.99


def compare_modes(workload: str, corpus: Path, count: int, folder: Path) -> bool:
    modes = {
        "live": [],
        "--record": ["--record", folder / "recording"],
        "--replay": ["--replay", folder / "recording"],
        "--incremental, first run": ["--incremental"],
        "--incremental, nothing changed": ["--incremental"],
    }
    agreed, live, live_items = True, None, None
    with serving(workload, corpus, folder, count) as nginx:
        for file in (folder / "root/site").iterdir():
            os.utime(file, (1e9, 1e9))  # A page from this very second gets no conditional request.
        output = folder / "items.jsonl"
        variables = {"START": nginx.url + "site/0.html", "WORKLOAD": workload}
        command = [*FETCHMAN2, "run", HERE / "with_fetchman2.py", "-o", output]
        command += ["-s", f"ca_file={nginx.certificate}"] if workload == "web" else []
        for mode, options in modes.items():
            timing = timed([*command, *options], folder, **variables)
            items = sorted(output.read_bytes().splitlines())
            output.unlink()
            live, live_items = live or timing, live_items or items
            right = items == ([] if "nothing" in mode else live_items) and len(live_items) == count
            agreed = agreed and right
            print(
                f"| {workload}, {count:,} pages | {mode} | {count / timing.wall:,.0f} | "
                f"{live.wall / timing.wall:.2f} | {'over 1' if mode == '--replay' else '-'} | "
                f"{timing.cpu / count * 1e6:,.0f} | {len(items):,} | {'yes' if right else 'NO'} |",
                flush=True,
            )
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=Path, metavar="CORPUS", help="pages of about 13 kB")
    parser.add_argument("--web", type=Path, metavar="CORPUS", help="real pages of the web")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    sizes = {"small": 2000, "web": 500} if options.quick else {"small": 12_000, "web": 3000}
    corpora = {name: path.resolve() for name in sizes if (path := getattr(options, name))}
    if not corpora:
        parser.error("give --small, --web or both")
    agreed = []
    with tempfile.TemporaryDirectory() as scratch:
        print("| Ten-field loader | CPU µs/page | Scrapy's | Ratio | Target | Same items |")
        print("|---|---|---|---|---|---|")
        for name, corpus in corpora.items():
            pages = 150 if options.quick else 1000
            agreed.append(compare_loaders(name, corpus, pages, Path(scratch)))
        print("\n| Site | Mode | Pages/s | Ratio to live | Target | CPU µs/page | Items | Right |")
        print("|---|---|---|---|---|---|---|---|")
        for name, corpus in corpora.items():
            agreed.append(compare_modes(name, corpus, sizes[name], Path(scratch, name)))
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
