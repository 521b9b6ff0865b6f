"""The real commands: beside CmonCrawl, killed, and as a fleet."""

import json
import subprocess
import time
from pathlib import Path

import pytest
from support.commoncrawl import Page, cmon, read_folder, write_records
from support.crawling import fetchman2, read_jsonl, write_spider
from support.services import wait_until
from support.site import links

pytestmark = pytest.mark.slow

SOUP_EXTRACTOR = """
from datetime import date
from cmoncrawl.common.types import PipeMetadata
from cmoncrawl.processor.pipeline.extractor import BaseExtractor

class Own(BaseExtractor):
    def __init__(self):
        super().__init__(encoding="utf-8")

    def filter_raw(self, response, metadata):
        return "docs/01" not in response

    def filter_soup(self, soup, metadata):
        return not soup.title.string.endswith("02")

    def extract_soup(self, soup, metadata: PipeMetadata):
        return {
            "title": soup.title.string, "tag": soup.h1, "text": soup.get_text("|"),
            "day": date(2024, 1, 2), "time": metadata.domain_record.timestamp,
            "host": metadata.url_parsed.netloc, "type": metadata.rec_type,
            "http": metadata.http_header, "warc": metadata.warc_header,
        }

extractor = Own()
"""
PAGE_EXTRACTOR = """
from cmoncrawl.processor.pipeline.extractor import PageExtractor
from cmoncrawl.processor.extraction.utils import check_required, get_text_transform

NAME = "page"
extractor = PageExtractor(
    content_css_selector="h1", content_css_dict={"bold": "b", "none": "i"},
    content_extract_dict={"bold": [get_text_transform, str.upper], "none": get_text_transform},
    css_selectors_must_exist=["title"], css_selectors_must_not_exist=["form"],
    allowed_domain_prefixes=["example"], is_valid_extraction=check_required({"bold": True}, "page"),
)
"""
# Each worker waits at its first page until a second worker has one too.
MEETING_EXTRACTOR = """
import os, time
from pathlib import Path
from fetchman2.commoncrawl import ResponseExtractor

class Own(ResponseExtractor):
    def extract_response(self, response, metadata):
        Path(f"{os.getpid()}.pid").touch()
        while len(list(Path().glob("*.pid"))) < 2:
            time.sleep(0.02)
        return {"n": int(response.css("h1::text").get()), "pid": os.getpid()}

extractor = Own()
"""


def run_cmon(gateway, *arguments):
    subprocess.run([*cmon(gateway.url), *map(str, arguments)], check=True, capture_output=True)


def write_extractors(folder, package=None):
    Path(folder).mkdir()
    for name, source in [("soup", SOUP_EXTRACTOR), ("other", PAGE_EXTRACTOR)]:
        lines = [
            f"from {package} import {line.partition(' import ')[2]}"
            if package and line.startswith("from cmoncrawl")
            else line
            for line in source.splitlines()
        ]
        Path(folder, f"{name}.py").write_text("\n".join(lines))
    early, late = {"name": "soup", "to": "2024-05-10"}, {"name": "page", "since": "2024-05-10"}
    routes = [{"regexes": [".*/docs/"], "extractors": [early, late]}]
    Path(f"{folder}.json").write_text(json.dumps({"extractors_path": folder, "routes": routes}))
    return f"{folder}.json"


def lines_of(folder):
    return sorted(Path(folder, "0_file.jsonl").read_text().splitlines())


def test_cmoncrawl_and_we_read_each_others_records_and_extract_the_same(gateway, pywb):
    query = ["example.org/docs/", "--cc_server", *pywb.crawls, "--match_type", "prefix"]
    query += ["--limit", 1000, "--max_requests_per_second", 1000]
    run_cmon(gateway, "download", "their-records", *query, "record")
    fetchman2("cc", "download", "our-records", *query, "record")
    assert lines_of("our-records") == lines_of("their-records")
    assert len(lines_of("our-records")) == 90

    mode = ["record", "--max_requests_per_second", 1000]
    theirs, ours = write_extractors("theirs"), write_extractors("ours", "fetchman2.commoncrawl")
    run_cmon(gateway, "extract", theirs, "their-items", "our-records/0_file.jsonl", *mode)
    fetchman2("cc", "extract", ours, "our-items", "their-records/0_file.jsonl", *mode)
    assert lines_of("our-items") == lines_of("their-items")
    assert {"bold" in item for item in read_folder("our-items")} == {True, False}

    query = ["example.org/docs/07", "--cc_server", pywb.crawls[0], "--limit", 1, "html"]
    run_cmon(gateway, "download", "their-pages", *query)
    fetchman2("cc", "download", "our-pages", *query)
    [their_page], [our_page] = Path("their-pages").iterdir(), Path("our-pages").glob("*.html")
    assert our_page.name == their_page.name
    mode = ["html", "--url", "https://example.org/docs/07", "--date", "2024-06-01"]
    run_cmon(gateway, "extract", theirs, "their-html", our_page, *mode)
    fetchman2("cc", "extract", ours, "our-html", their_page, *mode)
    [their_item], [our_item] = read_folder("their-html"), read_folder("our-html")
    assert our_item["bold"] == their_item["bold"] == "ŽLUŤ"


def test_downloaded_pages_are_routed_by_their_own_urls_and_dates(gateway):
    query = ["example.org/docs/1*", "--aggregator", "cluster", "--cc_server", "CC-MAIN-2024-22"]
    fetchman2("cc", "download", "pages", "example.org", *query[1:], "html")
    fetchman2("cc", "download", "pages", *query, "--limit", 0, "--max_directory_size", 4, "html")
    config = write_extractors("ours", "fetchman2.commoncrawl")
    fetchman2("cc", "extract", config, "items", *Path("pages").glob("dir*/*.html"), "html")
    records = [item["domain_record"] for item in read_folder("items")]
    assert sorted((record["url"], record["timestamp"]) for record in records) == [
        (f"https://example.org/docs/{n}", f"2024-05-{n + 1}T12:00:00") for n in range(10, 20)
    ]
    [earlier] = Path("pages").glob("earlier.*")
    fetchman2("cc", "extract", "-", "texts", earlier, "html")
    assert "http://www.example.org/" in [item["url"] for item in read_folder("texts")]

    Path("bare.html").write_text("<h1>From nowhere</h1>")
    assert "--url" in fetchman2("cc", "extract", config, "no", "bare.html", "html", expect=1).stderr


def test_an_extractor_that_imports_cmoncrawl_is_told_what_to_import():
    Path("page.html").touch()
    done = fetchman2(
        "cc", "extract", write_extractors("theirs"), "out", "page.html", "html", expect=2
    )
    assert "from fetchman2.commoncrawl" in done.stderr


@pytest.fixture
def numbered(publish):
    records = publish([Page(f"https://example.org/{n}", f"<h1>{n}</h1>") for n in range(300)])
    Path("meeting.py").write_text(MEETING_EXTRACTOR)
    return write_records(records)


def test_a_killed_job_resumes_with_no_repeats(numbered, launch, both_schedulers):
    command = ["cc", "download", "out", "example.org/*", "html", "--aggregator", "cluster"]
    command += ["--limit", 250, "--max_directory_size", 100, "--max_requests_per_second", 100]
    for reached in (20, 120):
        process = launch(*command)
        wait_until(lambda: len(list(Path("out").rglob("*.html"))) >= reached)  # noqa: B023
        process.kill()
        process.wait()
    fetchman2(*command)
    pages = [path.read_text() for path in Path("out").rglob("*.html")]
    assert len(pages) == len(set(pages)) == 250
    assert sorted(path.name for path in Path("out").iterdir()) == [
        f"directory_{n}" for n in range(3)
    ]


@pytest.mark.parametrize("source", ["records.jsonl", "mirror/crawl-data/*/*/*/warc/*.gz"])
def test_one_file_is_split_among_the_processes(numbered, source):
    [file] = Path().glob(source)
    fetchman2(
        "cc", "extract", "meeting.py", "out", file, "record", "--n_proc", 2, "-o", "all.jsonl"
    )
    items = read_folder("out")
    assert sorted(item["n"] for item in items) == list(range(300))
    assert len({item["pid"] for item in items}) == 2
    assert read_jsonl("all.jsonl") == items


def test_a_job_spreads_over_rq_workers_within_one_budget(numbered, redis_url, launch, publish):
    job = [
        "cc",
        "extract",
        "meeting.py",
        "out",
        numbered,
        "record",
        "--max_requests_per_second",
        30,
    ]
    fetchman2("submit", "--redis", redis_url, "--workers", 2, "--", *job)
    workers = [launch("worker", "--burst", "--redis", redis_url) for _ in range(2)]
    wait_until(lambda: len(list(Path().glob("*.pid"))) == 2)
    before, began = len(publish.nginx.requests()), time.monotonic()
    wait_until(lambda: len(publish.nginx.requests()) == 300)
    # A lower bound, which a loaded machine only makes easier. A budget each would halve the time.
    assert time.monotonic() - began > 0.8 * (300 - before) / 30
    assert [worker.wait() for worker in workers] == [0, 0]
    assert sorted(item["n"] for item in read_folder("out")) == list(range(300))


def test_with_no_extractor_the_main_text_comes_out(publish):
    text = "The tide comes in twice a day, and each time it covers the causeway for an hour. " * 5
    body = f"<title>Tides</title><nav>{links('/a', '/b')}</nav><article><p>{text}</p></article>"
    records = write_records(publish([Page("https://example.org/", body)]))
    fetchman2("cc", "-v", 0, "extract", "-", "out", records, "record")
    [item] = read_folder("out")
    assert (item["title"], item["text"]) == ("Tides", text.strip())


def test_run_with_common_crawl(publish):
    publish([Page(f"https://a.invalid/{n}", f"<h1>{n}</h1>{links((n + 1) % 3)}") for n in range(3)])
    spider = write_spider()
    fetchman2("run", spider, "-a", "url=https://a.invalid/0", "--common-crawl", "-o", "items.jsonl")
    assert read_jsonl("items.jsonl") == [{"n": 0}, {"n": 1}, {"n": 2}]
