"""`cc extract` beside CmonCrawl 1.1.8, per CPU-second with start-up, and its memory as input grows.

python benchmarks/commoncrawl.py [--quick] [--corpus pages.jsonl.gz]

The captures are pages of Debian's postgresql-doc-15, or of the corpus, served by nginx on loopback.
"""

import argparse
import json
import tempfile
from itertools import cycle, islice
from pathlib import Path

from common import FETCHMAN2, Nginx, timed
from sites import read_corpus
from support.commoncrawl import Mirror, Page, cmon, read_folder, write_records

MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")
UTF_8 = {"Content-Type": "text/html; charset=utf-8"}
SOUP = """
from {package} import BaseExtractor

class Titles(BaseExtractor):
    def extract_soup(self, soup, metadata):
        title = soup.select_one("title")
        return dict(url=metadata.domain_record.url, title=title and title.get_text())

extractor = Titles()
"""
CSS = """
from {package} import ResponseExtractor

class Titles(ResponseExtractor):
    def extract_response(self, response, metadata):
        return dict(url=metadata.domain_record.url, title=response.css("title::text").get())

extractor = Titles()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--corpus", type=Path, default=MANUAL)
    options = parser.parse_args()
    bodies = read_corpus(options.corpus)
    megabytes = 4 if options.quick else 100
    count = megabytes * 10**6 * len(bodies) // sum(map(len, bodies))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mirror = Mirror(folder / "mirror")
        pages = [
            Page(f"https://example.org/{n}", body, headers=UTF_8)
            for n, body in enumerate(islice(cycle(bodies), count))
        ]
        records = mirror.add_crawl("CC-MAIN-2024-22", pages, lines_per_block=3000)
        listed = write_records(records, folder / "records.jsonl")
        archive = mirror.root / records[0]["filename"]
        with Nginx(folder / "nginx", mirror.root) as nginx:
            compare(folder, nginx.url, listed, archive, records)


def compare(folder: Path, url: str, listed: Path, archive: Path, records: list[dict]) -> None:
    def extract(label, command, source, package, *files):
        (folder / label).mkdir()
        (folder / label / "titles.py").write_text(source.format(package=package))
        routes = [{"regexes": [".*"], "extractors": [{"name": "titles"}]}]
        config = folder / f"{label}.json"
        config.write_text(json.dumps({"extractors_path": label, "routes": routes}))
        arguments = ["extract", config, f"{label}-out", *files, "record"]
        timing = timed(
            [*command, *arguments, "--max_requests_per_second", 10**6],
            folder,
            FETCHMAN2_CC_DATA_URL=url,
            FETCHMAN2_CC_INDEX_URL=url,
        )
        items = read_folder(folder / f"{label}-out")
        return timing, sorted((item["url"], (item["title"] or "").split()) for item in items)

    def ours(label, source, *files):
        return extract(label, [*FETCHMAN2, "cc"], source, "fetchman2.commoncrawl", *files)

    count = len(records)
    peer, expected = extract(
        "cmon", cmon(url), SOUP, "cmoncrawl.processor.pipeline.extractor", listed
    )
    assert len(expected) == count
    print(f"| {count:,} captures | Pages a CPU-second | Against CmonCrawl | Target |")
    print("|---|---|---|---|")
    print(f"| CmonCrawl 1.1.8, soup extractor | {count / peer.cpu:,.0f} | | |")
    for label, title, source, file, target in [
        ("soup", "the same extractor", SOUP, listed, "2x"),
        ("css", "`response.css`", CSS, listed, "20x"),
        ("warc", "`response.css`, from a local WARC file", CSS, archive, ""),
    ]:
        timing, found = ours(label, source, file)
        if found != expected:
            raise SystemExit(f"{title}: the values differ from CmonCrawl's")
        ratio = peer.cpu / timing.cpu
        print(f"| fetchman2, {title} | {count / timing.cpu:,.0f} | {ratio:.1f}x | {target} |")

    print("\n| Records | Peak MB (target: flat, once the queue has its 32 MB cache) |\n|---|---|")
    for times in (1, 5):
        many = folder / f"{times}.jsonl"
        with many.open("w") as lines:
            for n in range(times):  # Another additional_info makes it another record.
                for record in records:
                    print(
                        json.dumps({"domain_record": record, "additional_info": {"n": n}}),
                        file=lines,
                    )
        timing, found = ours(f"memory{times}", CSS, many)
        assert len(found) == times * count
        print(f"| {times * count:,} | {timing.megabytes:.0f} |")


if __name__ == "__main__":
    main()
