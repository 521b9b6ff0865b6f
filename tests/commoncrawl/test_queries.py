"""The CDX API and cluster.idx. Athena, and all three side by side, are in test_aws.py."""

import base64
import json
import subprocess
from datetime import datetime
from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commoncrawl import Page, pywb_programs, read_folder, write_records
from support.crawling import crawl, fetchman2
from support.site import Reply

from fetchman2 import Settings, SpiderCore, UsageError
from fetchman2.cli.control import scheduler_at
from fetchman2.commoncrawl import ClusterIndex, Extract, JsonLinesFolder, ListRecords, Query
from fetchman2.commoncrawl.surt import surt
from fetchman2.fleet.control import Fleet

MAY = "CC-MAIN-2024-22"


def records(query, index=None, **options):
    result = crawl(ListRecords(query, index=index or ClusterIndex(), **options))
    assert result.exit_code == 0, result.summary()
    return [item["domain_record"] for item in result.collected]


def urls(*arguments, only_200=True, **options):
    found = records(Query(*arguments, **{"crawls": MAY, **options}), only_200=only_200)
    return [record["url"].partition("://")[2] for record in found]


def test_each_match_type_finds_its_urls_and_not_their_neighbours(gateway):
    assert urls("example.org") == ["example.org/", "www.example.org/"]
    assert urls("example.org/docs/", "prefix") == [f"example.org/docs/{n:02}" for n in range(45)]
    assert urls("example.org/docs*")[0] == "example.org/docs-old"
    host = urls("WWW.example.org/any", "host")
    assert len(host) == 49
    assert (
        urls("example.org", "domain") == urls("*.example.org") == [*host, "blog.example.org/post"]
    )
    assert urls("https://example.org/o'brien?a=1&b=2") == ["example.org/o'brien?b=2&a=1"]
    assert urls(["aaa.com/0", "zzz.pl/8", "a.aa", "zzzz.zz"]) == ["aaa.com/0", "zzz.pl/8"]


def test_only_pages_come_unless_more_is_asked_for(gateway):
    others = set(urls("example.org", "host", only_200=False)) - set(urls("example.org", "host"))
    assert others == {f"example.org/{path}" for path in ("moved", "missing", "robots.txt")}
    assert urls("example.org/robots.txt") == ["example.org/robots.txt"]


def test_overlapping_urls_give_each_capture_once(gateway):
    overlapping = ["example.org/docs/07", "www.example.org/", "example.org/docs*", "*.example.org"]
    assert urls(overlapping) == urls("*.example.org")


def test_crawls_are_chosen_by_their_dates_and_the_limit_ends_the_search(gateway):
    def times(**options):
        return [record["timestamp"][:10] for record in records(Query("example.org", **options))]

    assert times(limit=2) == ["2024-05-01", "2024-05-02"]
    assert times(since="2024-05-02T14:00+02:00") == ["2024-05-02"]
    assert times(unique_urls=True) == ["2024-05-01", "2024-05-02"]
    assert times(limit=3) == ["2024-05-01", "2024-05-02", "2024-02-01"]
    assert times(to=datetime(2024, 2, 1, 12)) == ["2024-02-01"]
    february = [line for line in gateway.requests() if "2024-10/indexes/cluster.idx" in line]
    assert len(february) == 3


def test_a_large_cluster_idx_is_bisected_not_downloaded(publish):
    stem = "https://example.org/" + "x" * 900
    publish([Page(f"{stem}{n:04}") for n in range(1500)], lines_per_block=1)
    assert len(urls([f"{stem}0000", f"{stem}0001"])) == 2
    sent = sum(int(line.split()[9]) for line in publish.nginx.requests())
    assert sent < next(publish.mirror.root.rglob("cluster.idx")).stat().st_size / 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"urls": []}, "at least one URL"),
        ({"urls": "http://"}, "http://"),
        ({"match_type": "fuzzy"}, "match_type"),
        ({"since": "01/02/2024"}, "ISO"),
        ({"since": "2024-02-01", "to": "2023-01-01"}, "later"),
        ({"crawls": "2024' OR 1=1"}, "names no crawl"),
        ({"limit": 0}, "limit"),
    ],
)
def test_a_wrong_query_is_refused_with_its_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        Query(**{"urls": "example.org", **options})


_URLS = st.builds(
    "{}{}/{}{}".format,
    st.sampled_from(["", "*."]),
    st.sampled_from(["a.org", "www.a.org", "b.a.org", "a-b.org", "org"]),
    st.text("ab/", max_size=3),
    st.sampled_from(["", "*"]),
)


@given(st.lists(_URLS, min_size=1, max_size=5))
def test_merged_scopes_cover_the_same_keys_without_overlap(named):
    merged = Query(named).scopes
    assert all(first.end <= second.start for first, second in pairwise(merged))
    for [scope] in (Query(url).scopes for url in named):
        assert any(kept.start <= scope.start and scope.end <= kept.end for kept in merged)


@pytest.mark.slow
def test_surt_keys_are_those_of_the_index_servers_own_software():
    hosts = ["Example.COM", "www2.a.b.co.uk:8080", "u:p@bücher.example:80", "192.0.2.1", "a.org."]
    paths = ["", "/A/b/", "//a//b/../c", "/%7Ea%20b%2520c", "/é中", "/a%23b%3Fc", "/100%", "/{a}|"]
    paths += ["/a/(S(" + "x" * 24 + "))/b.aspx", "/a;b=c#d"]
    queries = ["", "?", "?b=2&A=1&a", "?a-b=1&a=2&a=1", "?q=a+b%26c&é", "?a=1&&b=/"]
    queries += [f"?PHPSESSID={'a1' * 16}&z=1", f"?z=1&jsessionid={'a1' * 16}", "?cfid=1&cftoken=2"]
    cases = [f"http://{host}{path}{query}" for host in hosts for path in paths for query in queries]
    script = "import json, sys, surt; print(json.dumps([*map(surt.surt, json.load(sys.stdin))]))"
    theirs = subprocess.check_output(
        [pywb_programs() / "python", "-c", script], input=json.dumps(cases), text=True
    )
    assert dict(zip(cases, map(surt, cases), strict=True)) == dict(
        zip(cases, json.loads(theirs), strict=True)
    )


def row(n):
    fields = {"timestamp": "20240518015810", "url": f"http://example.org/{n}", "status": "200"}
    return json.dumps(fields | {"filename": "f/warc/0.gz", "offset": str(n), "length": "9"}) + "\n"


@pytest.fixture
def index_server(site, monkeypatch):
    """Three pages of one row each. `site.script[page]` lists other answers to give first."""
    site.script = {}

    def answer(hit):
        page = dict(parse_qsl(urlsplit(hit.path).query)).get("page")
        if site.script.get(page):
            return site.script[page].pop(0)
        return '{"pages": 3, "pageSize": 5, "blocks": 15}' if page is None else row(int(page))

    site.default = answer
    monkeypatch.setenv("FETCHMAN2_CC_INDEX_URL", site.url)
    return site


def cdx_offsets(**settings):
    result = crawl(ListRecords(Query("example.org/*", crawls=MAY)), **settings)
    return result, [item["domain_record"]["offset"] for item in result.collected]


@pytest.mark.parametrize(
    "trouble",
    [row(1) + row(7)[:50], "<html>Hello</html>", *(Reply("", s) for s in (403, 429, 503, 504))],
)
def test_a_cut_off_or_refused_index_page_is_fetched_again(index_server, trouble):
    index_server.script["1"] = [trouble] * 2
    result, offsets = cdx_offsets()
    assert (result.exit_code, offsets) == (0, [0, 1, 2])
    assert "/robots.txt" not in [hit.path for hit in index_server.hits]


def test_paging_goes_on_after_a_page_that_the_filters_emptied(index_server):
    index_server.script["1"] = [Reply('{"message": "No Captures found for: example.org/"}', 404)]
    result, offsets = cdx_offsets()
    assert (result.exit_code, offsets) == (0, [0, 2])


def test_a_crawl_that_does_not_exist_is_a_failure_and_not_an_empty_result(index_server):
    index_server.script[None] = [Reply('{"message": "No index found"}', 404)]
    result, offsets = cdx_offsets()
    assert (result.exit_code, result["failed/index"], offsets) == (1, 1, [])


def test_an_empty_list_of_crawls_or_count_of_pages_is_asked_for_again(index_server):
    index_server.script[None] = [""]
    index_server.pages["/collinfo.json"] = ["[]", json.dumps([{"id": MAY}], indent=2)]
    assert len(crawl(ListRecords(Query("example.org/*"))).collected) == 3


@pytest.mark.slow
def test_an_index_page_that_keeps_failing_is_listed_exits_1_and_can_be_retried(index_server):
    def offsets():
        return [line["domain_record"]["offset"] for line in read_folder("out")]

    index_server.script["1"] = [row(1)[:50]] * 2
    command = ["cc", "download", "out", "example.org/*", "record", "--cc_server", MAY]
    fetchman2(*command, "--max_retry", 1, expect=1)
    assert offsets() == [0, 2]
    assert "cut off" in fetchman2("failed", "cc-out").stdout
    fetchman2("retry", "cc-out")
    fetchman2(*command)
    assert offsets() == [0, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "total"), [(1, 1), (4, 4), (6, 6), (9, 7)])
def test_retried_index_pages_share_what_is_left_of_the_limit(index_server, limit, total):
    def page(*numbers):  # Slow, so that both are asked for before either has an answer.
        return Reply("".join(map(row, numbers)), delay=0.3)

    index_server.script = {"0": ["{"] * 9, "1": ["{"] * 9}

    def download():
        job = ListRecords(Query("example.org/*", crawls=MAY, limit=limit))
        job.spider_id = "records"
        return SpiderCore(job, output=JsonLinesFolder("out"), retries=0).start().exit_code

    assert download() == 1
    index_server.script = {"0": [page(10, 11, 12)], "1": [page(20, 21, 22)]}
    with Fleet(scheduler_at(None, None), "records") as fleet:
        fleet.retry()
    assert download() == 0
    offsets = [line["domain_record"]["offset"] for line in read_folder("out")]
    assert len(offsets) == len(set(offsets)) == total


def test_the_default_budgets_are_within_what_common_crawl_asks_for():
    assert Settings().cc_index_rate < 1
    assert Settings().cc_data_rate < 40


def test_recorded_replies_of_the_real_services(data, site, monkeypatch):
    folder = data / "common-crawl" / "cdx_toolkit"
    replies = list(map(json.loads, (folder / "replies.jsonl").read_text().splitlines()))
    by_status = {}
    for reply in replies:
        by_status.setdefault(int(reply["response_status_code"]), []).append(reply)
    pages = [r["response_text"] for r in by_status[200] if "urlkey" in r["response_text"]]
    rows = [json.loads(line) for page in pages for line in page.splitlines()]
    site.pages["/collinfo.json"] = (folder / "collinfo.json").read_text()
    count = json.dumps({"pages": len(pages) + 1})
    troubles = [Reply(by_status[status][0]["response_text"], status) for status in (504, 404)]
    answers = iter([count, *troubles, *pages])
    site.default = lambda _hit: next(answers)
    monkeypatch.setenv("FETCHMAN2_CC_INDEX_URL", site.url)
    query = Query("commoncrawl.org/*", since="2008-01-01", limit=len(rows))
    result = crawl(ListRecords(query, only_200=False))
    found = [item["domain_record"] for item in result.collected]
    assert [(r["url"], r["offset"]) for r in found] == [(r["url"], int(r["offset"])) for r in rows]
    assert [surt(r["url"]) for r in rows] == [r["urlkey"] for r in rows]
    assert site.paths[1].startswith("/CC-MAIN-2025-33-index?")

    site.hits.clear()
    site.default = Reply(by_status[404][0]["response_text"], 404)
    crawl(ListRecords(Query("example.com", since="2009-01-01", to="2012-03-01")))
    asked = [path.partition("-index")[0] for path in site.paths[1:]]
    assert asked == ["/CC-MAIN-2012", "/CC-MAIN-2009-2010", "/CC-MAIN-2008-2009"]

    wanted = []
    for reply in by_status[206]:
        path, stored = urlsplit(reply["url"]).path, base64.b64decode(reply["response_text"])
        record = next(r for r in found if (f"/{r['filename']}", r["length"]) == (path, len(stored)))
        span = f"bytes {record['offset']}-{record['offset'] + len(stored) - 1}/999999999"
        site.pages[path] = Reply(stored, 206, {"Content-Range": span})
        wanted.append(record)
    monkeypatch.setenv("FETCHMAN2_CC_DATA_URL", site.url)
    result = crawl(Extract(write_records(wanted)))
    assert (result.exit_code, result["items"], result["skipped/status 301"]) == (0, 2, 1)
    assert "Example Domain" in [item["title"] for item in result.collected]
