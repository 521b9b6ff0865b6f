"""`run FILE --common-crawl`. The site's host is under .invalid, so only captures can answer."""

from support.commoncrawl import Mirror, Page
from support.crawling import Follow, crawl
from support.site import links

from fetchman2 import Request

SITE = "https://shop.invalid"


def page(path, heading, *hrefs, **options):
    return Page(SITE + path, f"<h1>{heading}</h1>{links(*hrefs)}", **options)


def headings(result):
    return sorted((item["path"], item["h1"]) for item in result.collected)


def test_any_processor_crawls_the_newest_captures(serve):
    mirror = Mirror("mirror")
    mirror.add_crawl("CC-MAIN-2024-10", [page("/", "old home"), page("/gone", "only old")])
    hrefs = "/gone", "/moved", "/dir", "/dir/", "/ABC", "/abc", "/Abc", "/loop", "/never"
    pages = [
        page("/", "early home", time="20240501000000"),
        page("/", "home", *hrefs),
        page("/gone", "an error", status=503),
        page("/moved", "", status=301, headers={"Location": "/new"}),
        page("/loop", "", status=301, headers={"Location": "/loop/"}),
        page("/new", "new"),
        page("/dir/", "dir", "inner"),
        page("/dir/inner", "inner"),
        page("/ABC", "upper"),
        page("/abc", "lower"),
    ]
    mirror.add_crawl("CC-MAIN-2024-22", pages, lines_per_block=100)
    nginx = serve(mirror)
    result = crawl("http://www.shop.invalid/", common_crawl=True)
    assert headings(result) == [
        ("/", "home"), ("/ABC", "upper"), ("/abc", "lower"), ("/dir/", "dir"),
        ("/dir/inner", "inner"), ("/gone", "only old"), ("/new", "new"),
    ]  # fmt: skip
    assert (result.exit_code, result.under("failed/")) == (0, {"not_captured": 3})
    assert len([line for line in nginx.requests() if "/cc-index/" in line]) == 4

    for crawls, heading in [("CC-MAIN-2024-10", "old home"), ("1", "home")]:
        result = crawl(SITE, common_crawl=True, cc_crawls=crawls, max_depth=0)
        assert headings(result) == [("/", heading)]


def test_a_request_that_names_a_downloader_gets_a_capture_too(site, publish):
    publish([Page(site.url + path, f"<h1>{path}</h1>") for path in ("rendered", "named")])
    requests = [
        Request(site.url + "rendered", render=True),
        Request(site.url + "named", downloader="curl"),
    ]
    result = crawl(requests, common_crawl=True)
    assert headings(result) == [("/named", "named"), ("/rendered", "rendered")]
    assert site.hits == []


def test_an_outage_fails_the_run_and_the_archive_gets_no_credentials(site, monkeypatch):
    monkeypatch.setenv("FETCHMAN2_CC_DATA_URL", site.url)
    starts = [SITE, Request(SITE, data={"a": 1})]
    processor = Follow(start_requests=starts, headers={"X-Shop": "secret"}, auth=("me", "secret"))
    result = crawl(processor, common_crawl=True, cc_crawls="CC-MAIN-2024-22")
    assert (result.exit_code, result.under("failed/")) == (1, {"download": 1, "not_captured": 1})
    [hit] = site.hits
    assert not {"X-Shop", "Authorization"} & set(hit.headers)
