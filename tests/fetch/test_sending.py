"""What is sent, and how often, on both schedulers."""

import json

import gevent
import pytest
from support.crawling import Follow, crawl
from support.site import Reply

from fetchman2 import (
    BaseProcessor,
    HttpError,
    Refused,
    Request,
)

pytestmark = pytest.mark.usefixtures("both_schedulers")


def test_requests_carry_method_body_headers_cookies_and_params(site):
    site.default = "ok"
    crawl([
        Request(site.url + "form", data={"q": "a b", "tag": [1, 2]}),
        Request(site.url + "json", json={"é": 1}, method="put", headers={"X-One": "1"}),
        Request(site.url + "get?a=1", params={"b": "é"}, cookies={"id": "7"}, auth=("u", "p")),
        Request(site.url + "head", method="HEAD"),
        Request(site.url + "delete", method="DELETE"),
    ], concurrency=1)  # fmt: skip
    form, put, get, head, delete = site.hits[1:]
    assert (form.method, form.body) == ("POST", b"q=a+b&tag=1&tag=2")
    assert form.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert (put.method, json.loads(put.body), put.headers["X-One"]) == ("PUT", {"é": 1}, "1")
    assert (get.method, get.path, get.body) == ("GET", "/get?a=1&b=%C3%A9", b"")
    assert (get.headers["Cookie"], get.headers["Authorization"]) == ("id=7", "Basic dTpw")
    assert (head.method, delete.method, delete.headers["Authorization"]) == ("HEAD", "DELETE", None)


def test_passing_failures_are_retried_and_then_reach_the_errback(site):
    site.pages["/flaky"] = [Reply("", 500), Reply("", 502), "fine"]
    site.pages["/broken"] = Reply("", 500)

    class Careful(Follow):
        start_requests = [
            Request(site.url + path, errback="failed", required=False)
            for path in ("flaky", "broken", "absent")
        ]

        def failed(self, request, error):
            assert isinstance(error, HttpError)
            yield {"path": error.status_code}

    result = crawl(Careful(), retries=2)

    assert {item["path"] for item in result.collected} == {"/flaky", 500, 404}
    hits = [len(site.hits_of(path)) for path in ("/flaky", "/broken", "/absent")]
    assert hits == [3 + result["probes"], 3, 1]  # The page that worked shows that the host is well.
    assert result.exit_code == 1


def test_a_post_that_may_have_arrived_is_repeated_only_if_it_is_safe(site):
    site.pages["/warm"] = "keeps a connection open"
    site.pages["/pay"] = site.pages["/search"] = lambda hit: None
    result = crawl([
        site.url + "warm",
        Request(site.url + "pay", data={"a": 1}),
        Request(site.url + "search", data={"a": 1}, idempotent=True),
    ], retries=2, concurrency=1)  # fmt: skip
    assert (len(site.hits_of("/pay")), len(site.hits_of("/search"))) == (1, 3)
    assert result["failed/maybe_sent"] == 1


def test_a_refreshed_header_reaches_queued_requests(site):
    site.default = "ok"

    class Refreshing(BaseProcessor):
        start_requests = [site.url + "a", site.url + "b"]
        headers = {"Authorization": "old"}

        def process(self, response):
            self.headers = {"Authorization": "new"}

    crawl(Refreshing(), concurrency=1)
    assert [hit.headers["Authorization"] for hit in site.hits[1:]] == ["old", "new"]


def test_fetch_in_every_callback_at_once_does_not_deadlock(site):
    site.default = lambda hit: hit.path

    class Inline(BaseProcessor):
        start_requests = [f"{site.url}{n}" for n in range(12)]

        def process(self, response):
            yield {"detail": self.fetch(Request(response.url + "/detail")).text}

    result = crawl(Inline(), concurrency=4, host_concurrency=1)
    assert {item["detail"] for item in result.collected} == {f"/{n}/detail" for n in range(12)}
    assert max(hit.active for hit in site.hits) == 1


def test_a_greenlet_that_a_callback_spawns_cannot_reach_an_unnamed_private_host(site, make_site):
    site.default, inner = "ok", make_site("127.0.0.2")

    class Spawning(BaseProcessor):
        start_requests = [site.url]

        def process(self, response):
            yield {"reason": gevent.spawn(self.attempt).get()}

        def attempt(self):
            try:
                self.fetch(inner.url)
            except Refused as refusal:
                return refusal.reason

    assert (crawl(Spawning()).collected, inner.hits) == ([{"reason": "private_address"}], [])
