"""A big download's memory, beside Scrapy's, and what a request costs with each downloader.

python benchmarks/download.py [--quick]
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

from common import FETCHMAN2, Nginx, peer_python, timed

TARGET_MEGABYTES = 100

DOWNLOAD = """
from fetchman2 import BaseProcessor, Request

class Download(BaseProcessor):
    def start_requests(self):
        yield Request(self.url, save_to="saved.bin")
"""
DOWNLOAD_WITH_SCRAPY = """
import pathlib, sys, scrapy, scrapy.crawler

class Download(scrapy.Spider):
    name, start_urls = "download", [sys.argv[1]]

    def parse(self, response):
        pathlib.Path("saved.bin").write_bytes(response.body)

process = scrapy.crawler.CrawlerProcess({"DOWNLOAD_MAXSIZE": 0, "LOG_LEVEL": "ERROR"})
process.crawl(Download)
process.start()
"""
REQUESTS = """
from fetchman2 import BaseProcessor, Request

class Requests(BaseProcessor):
    settings = {"host_concurrency": 64}

    def start_requests(self):
        return (Request(f"{self.url}plain?{n}") for n in range(int(self.count)))

    def process(self, response):
        yield {"text": response.css("div p::text").get()}
"""
LOCATIONS = 'location /plain { default_type text/html; return 200 "<div><p>text</p></div>"; }'


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def big_download(folder: Path, nginx: Nginx, megabytes: int) -> bool:
    source, saved, url = folder / "big.bin", folder / "saved.bin", nginx.url + "big.bin"
    with source.open("wb") as file:  # Mostly a hole, so that it takes no room itself.
        for offset in range(megabytes):
            file.seek(offset << 20)
            file.write(os.urandom(16))
        file.truncate(megabytes << 20)
    (folder / "download.py").write_text(DOWNLOAD)
    ours = [*FETCHMAN2, "run", "download.py", "-a", f"url={url}", "-s"]
    commands = {f"fetchman2 ({n})": [*ours, f"downloader={n}"] for n in ("curl", "requests")}
    commands["Scrapy"] = [peer_python(), "-c", DOWNLOAD_WITH_SCRAPY, url]
    print(f"| Saving {megabytes:,} MB | Peak MB | Target | Seconds | CPU seconds | Same file |")
    print("|---|---|---|---|---|---|")
    expected, passed = checksum(source), True
    for name, command in commands.items():
        timing, is_ours = timed(command, folder), name != "Scrapy"
        same = checksum(saved) == expected
        saved.unlink()
        passed &= same and (not is_ours or timing.megabytes < TARGET_MEGABYTES)
        target = f"under {TARGET_MEGABYTES}" if is_ours else "-"
        figures = f"{timing.megabytes:,.0f} | {target} | {timing.wall:.1f} | {timing.cpu:.1f}"
        print(f"| {name} | {figures} | {'yes' if same else 'NO'} |", flush=True)
    return passed


def small_downloads(folder: Path, nginx: Nginx, count: int) -> bool:
    (folder / "many.py").write_text(REQUESTS)
    print(
        f"\n| {count:,} tiny pages | CPU µs/page, start-up included | Items right |\n|---|---|---|"
    )
    passed = True
    for name in ("curl", "impersonate", "requests"):
        arguments = ["-a", f"url={nginx.url}", "-a", f"count={count}", "-s", f"downloader={name}"]
        timing = timed([*FETCHMAN2, "run", "many.py", *arguments, "-o", "o.jsonl"], folder)
        items = list(map(json.loads, (folder / "o.jsonl").read_text().splitlines()))
        passed &= (right := items == [{"text": "text"}] * count)
        print(
            f"| {name} | {timing.cpu / count * 1e6:,.0f} | {'yes' if right else 'NO'} |", flush=True
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 MB and 2,000 pages")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with Nginx(folder / "nginx", folder, extra=LOCATIONS) as nginx:
            passed = big_download(folder, nginx, 200 if quick else 2048)
            passed &= small_downloads(folder, nginx, 2000 if quick else 10_000)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
