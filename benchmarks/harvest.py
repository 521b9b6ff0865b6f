"""Harvest one site beside trafilatura's sitemap command, and measure memory on a huge index.

python benchmarks/harvest.py --web PAGES.jsonl.gz [--quick] [--only speed|memory]
"""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from common import FETCHMAN2, Nginx, Timing, peer_python, timed
from sites import build, read_corpus

NAMESPACE = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'
KEEP_ALL = ["-a", "keep=copies,noindex,empty"]  # These sites repeat their pages.
# No sleep between requests, and leave to fetch from the loopback server that this script starts.
PEER_SETTINGS = {"SLEEP_TIME": "0", "SSRF_PROTECTION": "off"}
# Its default gives text alone. Our rows also have a title, a date and keywords.
PEER_MODES = {"trafilatura --sitemap": [], "the same --with-metadata": ["--with-metadata"]}


def write_sitemap(path: Path, urls: Iterable[str], root: str = "urlset") -> None:
    tag = "url" if root == "urlset" else "sitemap"
    rows = (f"<{tag}><loc>{url}</loc><lastmod>2024-05-01</lastmod></{tag}>\n" for url in urls)
    path.write_text(f'<?xml version="1.0"?>\n<{root} {NAMESPACE}>\n{"".join(rows)}</{root}>')


def overlap(one: str, other: str) -> float:
    """Word F1 between two texts."""
    ours, theirs = Counter(re.findall(r"\w+", one)), Counter(re.findall(r"\w+", other))
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total() or 1)


def run_peer(sitemap: str, options: list[str], folder: Path) -> tuple[Timing, list[str]]:
    programs = Path(peer_python("trafilatura", ["trafilatura==2.4.0"])).parent
    defaults = next(programs.parent.glob("lib/*/site-packages/trafilatura/settings.cfg"))
    settings = defaults.read_text()
    for name, value in PEER_SETTINGS.items():
        settings = re.sub(rf"(?m)^{name} =.*", f"{name} = {value}", settings)
    folder.mkdir()
    (folder / "peer.cfg").write_text(settings)
    command = [programs / "trafilatura", "--sitemap", sitemap, "--config-file", "peer.cfg"]
    timing = timed([*command, *options, "-o", "out"], folder)
    return timing, [path.read_text() for path in (folder / "out").rglob("*.txt")]


def speed(corpus: Path, count: int, folder: Path) -> bool:
    """The site repeats the corpus. To save minutes, the peer gets each of its pages only once."""
    pages = read_corpus(corpus)
    build(pages, folder / "root", count, zipped=False)
    once = min(count, len(pages))
    (folder / "root" / "index.html").write_text("<html>Home</html>")
    with Nginx(folder / "nginx", folder / "root", extra="charset utf-8;") as nginx:
        urls = [f"{nginx.url}site/{number}.html" for number in range(count)]
        write_sitemap(folder / "root" / "sitemap.xml", urls)
        write_sitemap(folder / "root" / "peer-sitemap.xml", urls[:once])
        command = [*FETCHMAN2, "harvest", nginx.url + "sitemap.xml", *KEEP_ALL]
        ours = timed([*command, "-o", "rows.jsonl"], folder)
        peers = {
            name: run_peer(nginx.url + "peer-sitemap.xml", options, folder / f"peer-{len(options)}")
            for name, options in PEER_MODES.items()
        }
    with (folder / "rows.jsonl").open(encoding="utf-8") as lines:
        rows = {row["url"]: row["content"] for row in map(json.loads, lines)}
    our_text, complete = " ".join(rows.get(url, "") for url in urls[:once]), set(rows) == set(urls)
    print("| Harvester | Pages | Texts | CPU ms/page | Times ours (target 4) | Word overlap | MB |")
    print("|---|---|---|---|---|---|---|")
    print(
        f"| fetchman2 harvest | {count:,} | {sum(map(bool, rows.values())):,} | "
        f"{ours.cpu / count * 1000:.1f} | | | {ours.megabytes:.0f} |"
    )
    for name, (timing, texts) in peers.items():
        cost, together = timing.cpu / once, overlap(our_text, " ".join(texts))
        complete = complete and len(texts) >= 0.9 * once and together > 0.6
        print(
            f"| {name} | {once:,} | {len(texts):,} | {cost * 1000:.1f} | "
            f"{cost / (ours.cpu / count):.1f} | {together:.2f} | {timing.megabytes:.0f} |"
        )
    print(flush=True)
    return complete


def memory(sitemaps: int, folder: Path) -> bool:
    """Every URL passes through the queue. robots.txt stops 999 in 1,000 just before sending."""
    root, each = folder / "root", 50_000
    root.mkdir(parents=True)
    (root / "robots.txt").write_text("User-agent: *\nDisallow: /closed/\n")
    (root / "page.html").write_text("<title>A page</title><p>" + "Some words to keep. " * 100)
    with Nginx(
        folder / "nginx", root, extra="location /open/ { try_files /page.html =404; }"
    ) as web:
        for number in range(sitemaps):
            paths = (f"{'closed' if n % 1000 else 'open'}/{number}/{n}" for n in range(each))
            urls = (f"{web.url}{path}/the-title-of-an-article-of-usual-length" for path in paths)
            write_sitemap(root / f"{number}.xml", urls)
        names = (f"{web.url}{number}.xml" for number in range(sitemaps))
        write_sitemap(root / "index.xml", names, "sitemapindex")
        command = [*FETCHMAN2, "harvest", web.url + "index.xml", *KEEP_ALL, "-o", "rows.jsonl"]
        timing = timed([*command, "--stats", "stats.json"], folder)
    stats = json.loads((folder / "stats.json").read_text())
    print(
        "| URLs in the index | Through the queue | Fetched | CPU seconds | Peak MB (target 200) |"
    )
    print("|---|---|---|---|---|")
    passed = stats["robots"] + stats["items"]
    print(
        f"| {sitemaps * each:,} | {passed:,} | {stats['items']:,} | {timing.cpu:.0f} | "
        f"{timing.megabytes:.0f} |"
    )
    return passed == sitemaps * each


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--web", type=Path, metavar="CORPUS", help="real pages of the web")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    if options.only != "memory" and not options.web:
        parser.error("give --web")
    complete = []
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "memory":
            count = 200 if options.quick else 5000
            complete.append(speed(options.web, count, Path(scratch, "speed")))
        if options.only != "speed":
            complete.append(memory(2 if options.quick else 20, Path(scratch, "memory")))
    if not all(complete):
        print("Pages are missing, or the two harvesters' texts are far apart.", file=sys.stderr)
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())
