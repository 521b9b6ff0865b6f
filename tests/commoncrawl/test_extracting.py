import gzip
import json
import os
import shutil
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from support.archives import http_answer, warc_record
from support.commoncrawl import Mirror, Page, read_folder, write_records
from support.crawling import crawl
from support.site import Reply

from fetchman2 import SpiderCore, UsageError
from fetchman2.commoncrawl import (
    BaseExtractor,
    Extract,
    HtmlFiles,
    PageFolder,
    ResponseExtractor,
    Router,
    SavePages,
)
from fetchman2.commoncrawl.steps import STRETCH

URL = "https://example.org/"
CZECH = "Příliš žluťoučký"


class Heading(ResponseExtractor):
    def extract_response(self, response, metadata):
        return {"url": metadata.domain_record.url, "h1": response.css("h1::text").get()}


class SoupHeading(BaseExtractor):
    def extract_soup(self, soup, metadata):
        return {"url": metadata.domain_record.url, "h1": soup.h1.string}


def numbered(count):
    return [Page(f"{URL}{n}", f"<h1>{n}</h1>") for n in range(count)]


def headings(result):
    return [item["h1"] for item in sorted(result.collected, key=lambda item: item["url"])]


@pytest.mark.parametrize("extractor", [Heading(), SoupHeading()])
def test_the_charset_comes_from_the_record_the_header_or_the_page(publish, extractor):
    body = f"<h1>{CZECH}</h1>".encode("cp1250")
    wrong = {"Content-Type": "text/html; charset=koi8-r"}
    pages = [
        Page(URL + "0", body, charset="windows-1250", headers=wrong),
        Page(URL + "1", body, headers={"content-type": "text/html; charset=windows-1250"}),
        Page(URL + "2", b"<meta charset=windows-1250>" + body),
        Page(URL + "3", f"<h1>{CZECH}</h1>", arc=True),
    ]
    assert headings(crawl(Extract(write_records(publish(pages)), extractor))) == [CZECH] * 4


def test_a_forced_encoding_comes_first_and_can_be_insisted_on(publish):
    pages = [
        Page(URL + "0", f"<h1>{CZECH}</h1>", charset="koi8-r"),
        Page(URL + "1", b"<h1>caf\xe9 au lait</h1>", charset="latin1"),
    ]
    file = write_records(publish(pages))
    assert headings(crawl(Extract(file, SoupHeading("utf_8")))) == [CZECH, "café au lait"]
    strict = crawl(Extract(file, SoupHeading("utf_8", raise_on_encoding=True)))
    assert (headings(strict), strict.exit_code) == ([CZECH], 1)


def test_what_json_has_no_type_for_becomes_its_text(publish):
    values = {
        "plain": ["a", "b"], "mixed": [1, None, date(2024, 5, 1)], "pair": (1.5, True),
        "nested": {"at": datetime(2024, 5, 1, 12), 2: {None: Decimal("1.10")}},
    }  # fmt: skip

    class Odd(ResponseExtractor):
        def extract_response(self, response, metadata):
            return values

    (item,) = crawl(Extract(write_records(publish(numbered(1))), Odd())).collected
    assert item == {"additional_info": {}, **json.loads(json.dumps(values, default=str))}


def test_truncated_captures_are_flagged_and_other_statuses_counted(publish):
    cut_in_arc = {"x-commoncrawl-ContentTruncated": "TruncatedInDownload"}
    pages = [
        Page(URL + "0", "<h1>0</h1>", warc_headers={"WARC-Truncated": "time"}),
        Page(URL + "1", "<h1>1</h1>".ljust(2**20)),
        Page(URL + "2", "<h1>2</h1>"),
        Page(URL + "3", "<h1>3</h1>", status=503),
        Page(URL + "4", "<h1>4</h1>", headers=cut_in_arc, arc=True),
    ]
    file = write_records(publish(pages))
    result = crawl(Extract(file, Heading()))
    flags = {item["h1"]: item["additional_info"].get("truncated") for item in result.collected}
    assert flags == {"0": "time", "1": "length", "2": None, "4": "length"}
    assert (result["truncated"], result["skipped/status 503"], result["retried"]) == (3, 1, 0)
    assert len(crawl(Extract(file, Heading(), only_200=False)).collected) == 5


def test_every_kind_of_broken_record_is_a_failure_and_the_rest_is_extracted(publish):
    good, *others = publish(numbered(7))
    damages = [{"offset": 1}, {"length": 50}, {"length": 0}, {"digest": good["digest"]}]
    damages += [{"filename": "gone.warc.gz"}, {"offset": 10**9}]
    file = write_records([good, *(r | damage for r, damage in zip(others, damages, strict=True))])
    with open(file, "a") as lines:
        lines.write('{"domain_record": {"filen')
    result = crawl(Extract(file, Heading()))
    assert (headings(result), result.exit_code) == (["0"], 1)
    assert result.under("failed/") == {"broken_record": 5, "http_404": 1, "http_416": 1}


def test_a_recorded_job_replays_without_the_gateway(publish):
    file = write_records(publish(numbered(3)))
    crawl(Extract(file, Heading()), record="recording")
    assert headings(crawl(Extract(file, Heading()), replay="recording")) == ["0", "1", "2"]
    assert len(publish.nginx.requests()) == 3


def test_a_record_file_as_people_save_it_reads_the_same(publish):
    [record] = publish(numbered(1))
    record |= {"timestamp": "2024-05-18 01:58:10", "offset": "0"}
    line = json.dumps(
        {"domain_record": record, "additional_info": {"by": CZECH}}, ensure_ascii=False
    )
    Path("A.JSONL.GZ").write_bytes(gzip.compress(f"\ufeff{line}\r\n\r\n{line}\r\n".encode()))
    assert crawl(Extract("A.JSONL.GZ", Heading())).collected == [
        {"url": URL + "0", "h1": "0", "additional_info": {"by": CZECH}}
    ]
    Path("other.jsonl").write_text('{"title": "no record"}')
    for name, cause in [("other.jsonl", "Line 1 of other.jsonl"), ("absent", "no file")]:
        with pytest.raises(UsageError, match=cause):
            Extract(name)


@pytest.fixture
def ranges(site, tmp_path, monkeypatch):
    """A gateway that first gives the answers in `site.script`."""
    mirror = Mirror(tmp_path / "mirror")
    site.file = write_records(mirror.add_crawl("CC-MAIN-2024-22", numbered(2)))
    site.script = []

    def answer(hit):
        first, last = map(int, hit.headers["Range"][6:].split("-"))
        part = (mirror.root / hit.path[1:]).read_bytes()[first : last + 1]
        reply = Reply(part, 206, {"Content-Range": f"bytes {first}-{last}/9999"})
        return site.script.pop() if site.script else reply

    site.default = answer
    monkeypatch.setenv("FETCHMAN2_CC_DATA_URL", site.url)
    return site


@pytest.mark.parametrize("status", [403, 429, 503])
def test_throttling_is_waited_out(ranges, status):
    ranges.script = [Reply("Please reduce your request rate.", status)] * 4
    result = crawl(Extract(ranges.file, Heading()))
    assert (headings(result), result.exit_code, result["retried"]) == (["0", "1"], 0, 4)


def test_a_whole_file_in_place_of_a_range_is_refused(ranges):
    ranges.script = [bytes(10**6)] * 2
    assert crawl(Extract(ranges.file, Heading())).under("failed/") == {"download": 2}


@pytest.mark.slow
@pytest.mark.parametrize(("where", "zipped"), [("local", False), ("url", True), ("gateway", False)])
def test_a_whole_archive_gives_every_page_and_lists_its_damage(serve, where, zipped):
    bodies = [f"<h1>{n}</h1>".encode() + os.urandom(STRETCH // 4) for n in range(10)]
    parts = [warc_record(f"{URL}{n}", http_answer(b), zipped=zipped) for n, b in enumerate(bodies)]
    parts[4] = parts[4][:900] + parts[4][1000:]
    parts[9] = parts[9][:-900]
    parts.insert(1, warc_record(URL, b"GET / HTTP/1.1\r\n\r\n", kind="request", zipped=zipped))
    mirror, name = Mirror("mirror"), "crawl-data/a.warc" + ".gz" * zipped
    (mirror.root / "crawl-data").mkdir()
    (mirror.root / name).write_bytes(b"".join(parts))
    source = {"local": f"mirror/{name}", "url": serve(mirror).url + name, "gateway": name}[where]
    result = crawl(Extract(source, Heading()))
    assert headings(result) == list("01235678")
    assert (result.exit_code, result.under("failed/")) == (1, {"broken_record": 2})


def test_many_archives_are_all_read_even_past_one_that_is_missing(site, caplog):
    for n in range(20):
        Path(f"{n}.warc.gz").write_bytes(warc_record(f"{URL}{n}", http_answer(b"<h1>" * bool(n))))
    result = crawl(Extract([site.url + "gone.warc.gz", *Path().glob("*.gz")], SoupHeading()))
    assert (result["items"], result.under("failed/")) == (19, {"unreadable": 1, "callback": 1})
    assert f"0.warc.gz#{URL}0" in caplog.text


def test_real_archives_and_record_files(data):
    folder = data / "common-crawl"
    for name in "whirlwind.warc.gz", "whirlwind.warc.wet.gz":
        [item] = crawl(Extract(folder / "whirlwind" / name)).collected
        assert item["url"] == "https://an.wikipedia.org/wiki/Escopete"
        assert "Guadalachara" in item["text"]
    assert crawl(Extract(folder / "cmoncrawl" / "mini.warc.gz", Heading()))["items"] == 1
    assert crawl(Extract(folder / "cmoncrawl" / "records.jsonl"), retries=0)["failed/retries"] == 5


def write_config(routes):
    Path("extractors/deep").mkdir(parents=True, exist_ok=True)
    for file, name in [("old.py", ""), ("deep/x.py", "NAME = 'new'")]:
        Path("extractors", file).write_text(
            f"from fetchman2.commoncrawl import BaseExtractor\n{name}\n"
            "class Own(BaseExtractor):\n"
            f"    def extract_soup(self, soup, metadata): return {{'by': {file!r}}}\n"
            "extractor = Own()\n"
        )
    Path("extractors/__init__.py").touch()
    config = {"extractors_path": "extractors", "routes": routes}
    Path("config.json").write_text(json.dumps(config), "utf-8-sig")
    return "config.json"


def test_routes_choose_by_regex_and_time(publish, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    choices = [
        {"name": "old", "to": "2020-01-01"},
        {"name": "new", "since": "2020-01-01T01:00+01:00"},
    ]
    router = Router.from_file(write_config([{"regexes": ["org", ".*/a"], "extractors": choices}]))
    pages = [Page(URL + "a", time="20191231235959"), Page(URL + "a", time="20200101000000")]
    result = crawl(Extract(write_records(publish([*pages, Page(URL + "b")])), router))
    assert sorted(item["by"] for item in result.collected) == ["deep/x.py", "old.py"]
    assert result["skipped/no route"] == 1
    for routes, cause in [
        ([{"regexes": ["."], "extractors": [{"name": "olf"}]}], "Did you mean 'old'"),
        ([{"regexes": ["("], "extractors": [{"name": "old"}]}], "no regular expression"),
        ([{"regex": ["."]}], "unknown field `regex`"),
    ]:
        with pytest.raises(UsageError, match=cause):
            Router.from_file(write_config(routes))


def test_saved_pages_have_safe_names_and_extract_to_the_same_values(publish):
    body = f"<meta charset=cp1250><link rel=canonical href={URL}c><h1>{CZECH}</h1>".encode("cp1250")
    pages = [
        Page(URL + "../" + "𝒜" * 200, body, warc_headers={"WARC-Truncated": "length"}),
        Page(URL + "a.pdf", b"%PDF\xff", headers={"Content-Type": "application/pdf"}),
    ]
    SpiderCore(SavePages(write_records(publish(pages))), output=PageFolder("out")).start()
    assert next(Path("out").glob("?_https:__example.org_a.pdf.pdf")).read_bytes() == b"%PDF\xff"
    item = {"h1": CZECH, "additional_info": {"truncated": "length"}}
    origins = Path("out/.origins")
    origins.write_bytes(b'{"file": "\xf0' + origins.read_bytes())  # As a crash leaves it.
    assert crawl(Extract(HtmlFiles("out"), SoupHeading())).collected == [
        item | {"url": pages[0].url}
    ]
    origins.unlink()
    assert crawl(Extract(HtmlFiles("out"), SoupHeading())).collected == [item | {"url": URL + "c"}]


def test_a_folder_stands_for_its_pages_however_their_endings_are_spelt():
    Path("saved").mkdir()
    for name in ("a.html", "b.htm", "c.HTML", "d.xhtml", "style.css"):
        Path("saved", name).write_text(f"<h1>{name[0]}</h1>")
    items = crawl(Extract(HtmlFiles("saved"), Heading())).collected
    assert sorted(item["h1"] for item in items) == list("abcd")


@pytest.mark.parametrize("name", ["a.warc.gz", "0_file.jsonl", "s3://mine/a.html"])
def test_what_is_no_saved_page_is_not_read_as_one(name):
    Path(Path(name).name).touch()
    with pytest.raises(UsageError, match=r"is no saved page\. The mode `html`"):
        HtmlFiles(name)


@pytest.mark.slow
def test_the_sample(gateway):
    shutil.copy(Path(__file__).parents[2] / "samples" / "common_crawl.py", "sample.py")
    subprocess.run([sys.executable, "sample.py", "zzz.pl"], check=True)
    assert {line["title"] for line in read_folder("titles")} == {
        f"https://zzz.pl/{n}" for n in range(9)
    }
