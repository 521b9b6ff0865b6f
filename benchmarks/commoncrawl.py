"""`cc extract` beside CmonCrawl 1.1.8, per CPU-second with start-up, and its memory as input grows.

python benchmarks/commoncrawl.py [--quick] [--megabytes N] [--corpus pages.jsonl.gz]

The captures are pages of Debian's postgresql-doc-15, or of the corpus, served by nginx on loopback.
"""

import argparse
import json
import tempfile
from base64 import b32encode
from collections import Counter, defaultdict
from dataclasses import dataclass
from email.utils import formatdate
from hashlib import sha1
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median
from uuid import UUID

from common import FETCHMAN2, Nginx, Timing, timed
from sites import read_corpus
from support.archives import http_answer
from support.commoncrawl import Mirror, Page, cmon, read_folder, write_records

MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")
SOUP = """
from {package} import BaseExtractor

class Fields(BaseExtractor):
    def extract_soup(self, soup, metadata):
        title = soup.select_one("title")
        links = [a["href"] for a in soup.select("a[href]")] if {with_links} else []
        return dict(url=metadata.domain_record.url, title=title and title.get_text(), links=links)

extractor = Fields()
"""
CSS = """
from {package} import ResponseExtractor

class Fields(ResponseExtractor):
    def extract_response(self, response, metadata):
        title = response.css("title::text").get()
        links = response.css("a::attr(href)").getall() if {with_links} else []
        return dict(url=metadata.domain_record.url, title=title, links=links)

extractor = Fields()
"""
CMON_PACKAGE = "cmoncrawl.processor.pipeline.extractor"


def captured(number: int, body: bytes) -> Page:
    """With as many header lines as a real capture has: 12 of WARC and 13 of HTTP."""
    random = Random(number)
    ids = [f"<urn:uuid:{UUID(int=random.getrandbits(128))}>" for _ in range(3)]
    dates = [formatdate(1_716_000_000 - random.randrange(10**7), usegmt=True) for _ in range(2)]
    warc_headers = {
        "WARC-Record-ID": ids[0],
        "WARC-Warcinfo-ID": ids[1],
        "WARC-Concurrent-To": ids[2],
        "WARC-IP-Address": f"192.0.2.{number % 256}",
        "WARC-Identified-Payload-Type": "text/html",
    }
    headers = {
        "Content-Type": "text/html; charset=utf-8",
        "Date": dates[0],
        "Server": "nginx",
        "Last-Modified": dates[1],
        "ETag": f'"{random.randbytes(8).hex()}"',
        "Cache-Control": f"public, max-age={random.randrange(86_400)}",
        "Vary": "Accept-Encoding",
        "Set-Cookie": f"visit={random.randbytes(16).hex()}; Path=/; HttpOnly",
        "Strict-Transport-Security": "max-age=31536000; includeSubDomains",
        "X-Content-Type-Options": "nosniff",
        "X-Crawler-Content-Encoding": "gzip",
        "X-Crawler-Transfer-Encoding": "chunked",
    }
    block_digest = sha1(http_answer(body, headers=headers)).digest()
    warc_headers["WARC-Block-Digest"] = "sha1:" + b32encode(block_digest).decode()
    url = f"https://example.org/manual/{random.randbytes(6).hex()}/page-{number}.html"
    return Page(url, body, headers=headers, warc_headers=warc_headers, charset="UTF-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--megabytes", type=int, default=100, help="of pages to extract from")
    parser.add_argument("--corpus", type=Path, default=MANUAL)
    options = parser.parse_args()
    bodies = read_corpus(options.corpus)
    megabytes, rounds = (4, 1) if options.quick else (options.megabytes, 3)
    count = megabytes * 10**6 * len(bodies) // sum(map(len, bodies))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mirror = Mirror(folder / "mirror")
        pages = [captured(n, body) for n, body in enumerate(islice(cycle(bodies), count))]
        records = mirror.add_crawl("CC-MAIN-2024-22", pages, lines_per_block=3000)
        listed = write_records(records, folder / "records.jsonl")
        archive = mirror.root / records[0]["filename"]
        with Nginx(folder / "nginx", mirror.root) as nginx:
            for with_links in (False, True):
                compare(Extraction(folder, nginx.url, with_links), listed, archive, count, rounds)
            measure_memory(Extraction(folder, nginx.url, False), records)


@dataclass
class Extraction:
    folder: Path
    url: str
    with_links: bool

    def run(self, command: list, source: str, package: str, file: Path) -> tuple[Timing, dict]:
        place = Path(tempfile.mkdtemp(dir=self.folder))
        (place / "extractors").mkdir()
        code = source.format(package=package, with_links=self.with_links)
        (place / "extractors/fields.py").write_text(code)
        routes = [{"regexes": [".*"], "extractors": [{"name": "fields"}]}]
        config = {"extractors_path": "extractors", "routes": routes}
        (place / "config.json").write_text(json.dumps(config))
        arguments = ["extract", "config.json", "out", file, "record"]
        timing = timed(
            [*command, *arguments, "--max_requests_per_second", 10**6],
            place,
            FETCHMAN2_CC_DATA_URL=self.url,
            FETCHMAN2_CC_INDEX_URL=self.url,
        )
        return timing, Counter(
            (item["url"], *(item["title"] or "").split(), *item["links"])
            for item in read_folder(place / "out")
        )

    def ours(self, source: str, file: Path) -> tuple[Timing, dict]:
        return self.run([*FETCHMAN2, "cc"], source, "fetchman2.commoncrawl", file)


def compare(extraction: Extraction, listed: Path, archive: Path, count: int, rounds: int) -> None:
    """A machine's speed drifts, so each ratio is to CmonCrawl's run of the same round."""
    contenders = [
        ("fetchman2, the same extractor", SOUP, listed, 1),
        ("fetchman2, `response.css`", CSS, listed, 3),
        ("... from a local WARC file", CSS, archive, 1),
    ]
    seconds, ratios, same = defaultdict(list), defaultdict(list), defaultdict(lambda: count)
    for _ in range(rounds):
        peer, expected = extraction.run(cmon(extraction.url), SOUP, CMON_PACKAGE, listed)
        assert len(expected) == count
        seconds["peer"].append(peer.cpu)
        for name, source, file, times in contenders:
            for timing, found in (extraction.ours(source, file) for _ in range(times)):
                assert sum(found.values()) == count
                seconds[name].append(timing.cpu)
                ratios[name].append(peer.cpu / timing.cpu)
                same[name] = min(same[name], len(expected.items() & found.items()))
    fields = "title and links" if extraction.with_links else "title"
    print(f"\n| {count:,} captures: {fields} | Pages a CPU-second | Ratio | Range | Same values |")
    print("|---|---|---|---|---|")
    print(f"| CmonCrawl 1.1.8, with soup | {count / median(seconds['peer']):,.0f} | | | |")
    for name, source, _, _ in contenders:
        print(
            f"| {name} | {count / median(seconds[name]):,.0f} | {median(ratios[name]):.1f} | "
            f"{min(ratios[name]):.1f} to {max(ratios[name]):.1f} | {same[name] / count:.2%} |",
            flush=True,
        )
        # Only links may differ: the scan finds those in a <template>, and `soup.select` does not.
        may_differ = extraction.with_links and source is CSS
        if same[name] < (0.95 * count if may_differ else count):
            raise SystemExit(f"{name}: the values differ from CmonCrawl's")


def measure_memory(extraction: Extraction, records: list[dict]) -> None:
    print("\n| Records | Peak MB (target: flat, once the queue has its 32 MB cache) |\n|---|---|")
    for times in (1, 5, 25):
        many = extraction.folder / f"{times}.jsonl"
        with many.open("w") as lines:
            for n in range(times):  # Another additional_info makes it another record.
                for record in records:
                    line = {"domain_record": record, "additional_info": {"n": n}}
                    print(json.dumps(line), file=lines)
        timing, found = extraction.ours(CSS, many)
        assert sum(found.values()) == times * len(records)
        print(f"| {times * len(records):,} | {timing.megabytes:.0f} |")


if __name__ == "__main__":
    main()
