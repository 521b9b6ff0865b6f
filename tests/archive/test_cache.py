import gzip
import json
from pathlib import Path

import pytest
from support.crawling import Follow, crawl
from support.site import Reply, links, redirect

from fetchman2 import BaseProcessor, Request, UsageError, check


def as_json(**fields):
    return Reply(json.dumps(fields), headers={"Content-Type": "application/json"})


def test_a_spider_grows_against_its_own_cache(site):
    url = site.tree(21)
    site.pages |= {"/robots.txt": "User-agent: *\nDisallow: /20", "/5": redirect("/gone")}
    crawl(url, cache="cache", max_depth=1)
    site.hits.clear()
    grown = crawl(url, cache="cache")
    new = {"/gone", *(f"/{n}" for n in range(5, 20))}
    assert new <= set(site.paths) and len(site.hits) == len(new) + grown["probes"]
    site.hits.clear()
    # With a delay on each answer, this would outlast the test's own time limit.
    again = crawl(Request(url), cache="cache", host_delay=600)
    assert (site.hits, again["cache/hits"], again["robots"]) == ([], 22, 1)
    by_path = lambda result: sorted(result.collected, key=str)  # noqa: E731
    assert by_path(again) == by_path(grown) == by_path(crawl(url, replay="cache"))


def test_a_bad_answer_is_not_kept_for_good(site):
    class Checking(Follow):
        @check(css="h1")
        def process(self, response):
            yield from super().process(response)

    site.pages["/"] = "<h1>Home</h1>" + links("/busy", "/banned", "/blank")
    site.pages |= {"/busy": Reply("", 500), "/banned": Reply("", 403), "/blank": "Please wait"}
    crawl(Checking(start_requests=site.url), cache="cache", retries=0)
    site.pages |= dict.fromkeys(("/busy", "/banned", "/blank"), "<h1>Fine</h1>")
    for expected in (["/banned", "/blank", "/busy"], []):
        site.hits.clear()
        assert crawl(Checking(start_requests=site.url), cache="cache")["items"] == 4
        assert sorted(site.paths) == expected


def test_tokens_and_cookies_come_from_the_live_site(site):
    class Api(BaseProcessor):
        def start_requests(self):
            self.fetch(Request(site.url, meta={"cache": False}))
            token = self.fetch(Request(site.url + "token", data={"id": 1})).json()["access_token"]
            for page in range(self.pages):
                yield Request(f"{site.url}{page}", headers={"Authorization": token})

        def process(self, response):
            yield response.json()

    site.pages["/robots.txt"] = ""
    site.pages["/"] = Reply(headers={"Set-Cookie": "visit=1"})
    site.pages["/token"] = [as_json(access_token="first"), as_json(access_token="second")]
    site.default = lambda hit: as_json(by=hit.headers["Authorization"][:1] + hit.headers["Cookie"])
    crawl(Api(pages=1), cache="cache")
    assert crawl(Api(pages=2), cache="cache").collected == [{"by": "fvisit=1"}, {"by": "svisit=1"}]


def test_another_workers_unfinished_file_does_no_harm(site):
    Path("cache").mkdir()
    Path("cache/other.warc.gz.open").touch()
    assert crawl(site.tree(3), cache="cache")["items"] == 3


def test_it_does_not_go_with_record_or_replay(site):
    with pytest.raises(UsageError, match="without record and replay"):
        crawl(site.url, cache="a", record="b")


class Members(BaseProcessor):
    """Goes through `steps`, and then reads the first `pages` pages."""

    def start_requests(self):
        for step in self.steps:
            self.fetch(step)
        yield from (f"{self.url}{page}" for page in range(self.pages))

    def process(self, response):
        yield {"as": response.text}


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        ({}, Reply(headers={"Set-Cookie": "member=1"})),
        ({}, Reply("", 302, {"Set-Cookie": "id=member", "Location": "/"})),
        ({"data": {"code": "7"}}, Reply(headers={"Set-Cookie": "id=member"})),
        (
            {"data": {"password": "p"}, "idempotent": True},
            Reply(headers={"Set-Cookie": "id=member"}),
        ),
    ],
    ids=["new cookie", "redirect", "post", "password"],
)
def test_pages_beyond_the_cache_are_fetched_in_the_same_session(site, step, answer):
    site.pages |= {"/robots.txt": "", "/": "", "/enter": answer}
    site.pages["/form"] = Reply(headers={"Set-Cookie": "id=guest"})
    site.default = lambda hit: "member" if "member" in (hit.headers["Cookie"] or "") else "guest"
    steps = [site.url + "form", Request(site.url + "enter", **step)]
    for pages in (1, 3):
        result = crawl(Members(url=site.url, steps=steps, pages=pages), cache="cache")
        assert result.collected == [{"as": "member"}] * pages
    assert len(site.hits_of("/0")) == 1


def test_a_post_that_changes_the_session_on_the_server_is_sent_again(site):
    site.pages["/form"], site.default = Reply(headers={"Set-Cookie": "id=1"}), "page"
    steps = [site.url + "form", Request(site.url + "town", data={"town": "Bath"})]
    steps.append(Request(site.url + "search", data={"q": "tea"}, idempotent=True))
    for _ in range(2):
        crawl(Members(url=site.url, steps=steps, pages=0), cache="cache")
    assert [len(site.hits_of(path)) for path in ("/town", "/search")] == [2, 1]


def test_a_site_that_sets_cookies_on_every_page_is_asked_for_one(site):
    cookies = [("Set-Cookie", "visit=hush-hush"), ("Set-Cookie", "old=; Max-Age=0")]
    site.pages["/robots.txt"], site.default = "", Reply("page", headers=cookies)
    for _ in range(2):
        site.hits.clear()
        crawl(Members(url=site.url, steps=[site.url], pages=5), cache="cache")
    assert site.paths == ["/"]
    recorded = b"".join(gzip.decompress(f.read_bytes()) for f in Path("cache").glob("*.gz"))
    assert b"visit" in recorded and b"hush-hush" not in recorded


@pytest.mark.parametrize(("field", "asked"), [("token", 2), ("apiToken", 2), ("next_token", 1)])
def test_a_token_that_may_have_expired_is_fetched_again(site, field, asked):
    site.pages["/"] = as_json(**{field: "abc"})
    for _ in range(2):
        crawl(Members(steps=[Request(site.url, json={"client": "me"})], pages=0), cache="cache")
    assert len(site.hits_of("/")) == asked
