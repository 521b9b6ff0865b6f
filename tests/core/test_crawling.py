"""What a user writes, crawled over a real socket on both schedulers."""

import dataclasses
import datetime
import decimal
import json
import threading

import attrs
import gevent
import pydantic
import pytest
from support.crawling import Collect, Follow, crawl, fetchman2, read_jsonl
from support.site import Reply, links, redirect

from fetchman2 import (
    BaseProcessor,
    DropItem,
    HttpError,
    ItemPipeline,
    LinkExtractor,
    Refused,
    Request,
    Retry,
    Rule,
    SpiderCore,
    UsageError,
    check,
    item_key,
    pipeItem,
)

pytestmark = pytest.mark.usefixtures("both_schedulers")


def test_every_page_is_fetched_once_and_every_request_is_accounted_for(site):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    site.pages["/"] = links(
        "/a", "/a#part", "a", "/old", "/gone", "/secret", "mailto:x@y.example", "http://[x",
        "http://elsewhere.invalid/",
    )  # fmt: skip
    site.pages["/a"] = site.pages["/new"] = links("/")
    site.pages["/old"] = redirect("/new")

    result = crawl(Follow(start_requests=[site.url], allowed_domains=[site.host]))

    assert sorted(item["path"] for item in result.collected) == ["/", "/a", "/new"]
    assert sorted(site.paths) == ["/", "/a", "/gone", "/new", "/old"]
    assert len(site.hits_of("/robots.txt")) == 1
    assert result.outcomes() == {
        "done": 3, "redirected": 1, "duplicate": 4, "out_of_scope": 1, "robots": 1,
        "bad_link": 2, "failed": 1,
    }  # fmt: skip
    assert result.exit_code == 0


def test_higher_priority_goes_first_and_then_the_older(site):
    site.default = "page"
    order = [("a", 0), ("b", 5), ("c", -1), ("d", 5), ("e", 0)]
    crawl([Request(site.url + name, priority=priority) for name, priority in order], concurrency=1)
    assert site.paths == ["/b", "/d", "/a", "/e", "/c"]


def test_a_slow_page_does_not_hold_up_the_rest(site):
    others_done = threading.Event()
    start = site.tree(30)
    site.pages["/slow"] = lambda hit: "late" if others_done.wait(60) else Reply("", 400)
    site.pages["/29"] = lambda hit: others_done.set() or "last"
    result = crawl([site.url + "slow", start], concurrency=2)
    assert (result["done"], result["failed"]) == (31, 0)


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


def test_meta_comes_back_with_its_types(site):
    site.default = "ok"
    meta = {"price": decimal.Decimal("1.10"), "day": datetime.date(2020, 1, 2), "n": {1: (2, b"x")}}

    class Meta(BaseProcessor):
        start_requests = [Request(site.url, meta=meta)]

        def process(self, response):
            return response.meta

    assert crawl(Meta()).collected == [meta]


def test_a_meta_that_cannot_be_stored_is_an_error_at_its_yield(site, caplog):
    site.default = "ok"

    class Careless(BaseProcessor):
        start_requests = [site.url]

        def process(self, response):
            yield response.follow("/next", meta={"response": response})

    assert crawl(Careless()).exit_code == 1
    assert "it holds a Response" in caplog.text
    assert "Yielded at" in caplog.text


def test_a_callback_error_is_logged_with_its_url_and_the_crawl_goes_on(site, caplog):
    class Fragile(Follow):
        def process(self, response):
            yield from super().process(response)
            if response.url.endswith("/1"):
                raise KeyError("price")

    result = crawl(Fragile(start_requests=[site.tree(10)]))

    assert (len(result.collected), result["failed/callback"], result.exit_code) == (10, 1, 1)
    assert f"{site.url}1" in caplog.text
    assert "KeyError: 'price'" in caplog.text
    assert caplog.text.count('File "') == 1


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
    assert [len(site.hits_of(path)) for path in ("/flaky", "/broken", "/absent")] == [3, 3, 1]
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


def test_check_and_retry_refetch_without_keeping_what_was_yielded(site):
    site.pages["/bare"] = [" ", "<h1>bare</h1>"]
    site.pages["/css"] = ["<p>wait</p>", "<h1>css</h1>"]
    site.pages["/test"] = ["captcha", "<h1>test</h1>"]
    site.pages["/raise"] = ["<h1>early</h1>", "<h1>raise</h1>"]

    class Checked(BaseProcessor):
        start_requests = [
            Request(site.url + n, callback=f"by_{n}") for n in ("bare", "css", "test", "raise")
        ]

        @check
        def by_bare(self, response):
            yield {"h1": response.css("h1::text").get()}

        @check(css="h1")
        def by_css(self, response):
            return self.by_bare(response)

        @check(lambda response: "captcha" not in response.text)
        def by_test(self, response):
            return self.by_bare(response)

        def by_raise(self, response):
            yield from self.by_bare(response)
            if "early" in response.text:
                raise Retry("too early")

    assert crawl(Checked(), output="out.jsonl")["retried"] == 4
    assert sorted(item["h1"] for item in read_jsonl("out.jsonl")) == [
        "bare",
        "css",
        "raise",
        "test",
    ]


def test_handled_statuses_and_unfollowed_redirects_reach_the_callback(site):
    site.pages["/moved"] = redirect("/elsewhere")

    class Statuses(BaseProcessor):
        handle_statuses = [404]
        start_requests = [site.url + "absent", Request(site.url + "moved", allow_redirects=False)]

        def process(self, response):
            yield {"status": response.status_code}

    assert sorted(item["status"] for item in crawl(Statuses()).collected) == [302, 404]


def test_rules(site):
    site.default = "leaf"
    site.pages["/"] = (
        links("/book/1", "/page/2", "/page/3", "/book/skip", "/other")
        + '<div class="more"><a href="/extra">x</a></div><script>open("/script/9")</script>'
    )

    class Ruled(BaseProcessor):
        start_requests = [site.url]
        rules = [
            Rule(LinkExtractor(regex_str=r"/book/\d")),
            Rule(LinkExtractor(regex_str="/book/"), "book", "unless_skipped", priority=1),
            Rule(LinkExtractor(regex_str="/page/"), only_first=True),
            Rule(LinkExtractor(css_str="div.more")),
            Rule(
                LinkExtractor(
                    process_value=lambda text: (
                        text.split('open("')[-1].split('"')[:1] * ("open(" in text)
                    )
                )
            ),
        ]

        def unless_skipped(self, request):
            return None if "skip" in request.url else request

        def book(self, response):
            yield {"book": response.url, "priority": response.request.priority}

    assert crawl(Ruled()).collected == [{"book": site.url + "book/1", "priority": 1}]
    assert sorted(site.paths) == ["/", "/book/1", "/extra", "/page/2", "/script/9"]


def test_pipelines_run_in_order_and_may_replace_drop_or_be_chosen(site):
    site.default, calls = "ok", []

    class Double(ItemPipeline):
        def open(self):
            calls.append("open")

        def process_item(self, item):
            if item["n"] == 2:
                raise DropItem("two")
            return {"n": item["n"] * 10}

        def flush(self):
            calls.append("flush")

        def close(self):
            calls.append("close")

    class Numbers(BaseProcessor):
        start_requests = [site.url]
        pipelines = [Double()]

        def process(self, response):
            yield from ({"n": 1}, {"n": 2}, pipeItem(["last"], {"n": 3}))

    last = Collect()
    result = SpiderCore(Numbers(), output="out.jsonl").set_pipeline(last, "last").start()

    assert last.items == read_jsonl("out.jsonl") == [{"n": 10}, {"n": 3}]
    assert (result["items"], result["items_dropped"], calls) == (2, 1, ["open", "flush", "close"])


def test_an_unknown_pipeline_name_is_an_error(site, caplog):
    site.default = "ok"

    class Astray(BaseProcessor):
        start_requests = [site.url]

        def process(self, response):
            yield pipeItem(["Colect"], {})

    assert crawl(Astray()).exit_code == 1
    assert "Did you mean 'Collect'?" in caplog.text


def test_item_keys_are_the_same_when_a_page_is_redone(site):
    site.default, keys = "ok", []

    class Keys(ItemPipeline):
        def process_item(self, item):
            keys.append(item_key())

    class Twice(BaseProcessor):
        start_requests = [site.url]
        pipelines = [Keys()]

        def process(self, response):
            yield from ({}, {})
            if len(keys) == 2:
                raise Retry

    result = crawl(Twice())
    assert keys[:2] == keys[2:]
    assert [(key.run, key.ordinal) for key in keys[:2]] == [(result.run_id, 0), (result.run_id, 1)]


def test_items_may_be_dataclasses_attrs_or_pydantic_objects(site):
    site.default = "ok"
    kinds = [
        dataclasses.make_dataclass("D", ["n"]),
        attrs.make_class("A", ["n"]),
        pydantic.create_model("P", n=(object, ...)),
    ]

    class Typed(BaseProcessor):
        start_requests = [site.url]

        def process(self, response):
            return [kind(n=kinds[0](n=1)) for kind in kinds]

    SpiderCore(Typed(), output="out.jsonl").start()
    assert read_jsonl("out.jsonl") == [{"n": {"n": 1}}] * 3


def test_a_refreshed_header_reaches_queued_requests(site):
    site.default = "ok"

    class Refreshing(BaseProcessor):
        start_requests = [site.url + "a", site.url + "b"]
        headers = {"Authorization": "old"}

        def process(self, response):
            self.headers = {"Authorization": "new"}

    crawl(Refreshing(), concurrency=1)
    assert [hit.headers["Authorization"] for hit in site.hits[1:]] == ["old", "new"]


def test_limits_end_the_run_exactly(site):
    start = site.tree(100)
    assert crawl(start, max_pages=7)["done"] == len(site.paths) == 7
    assert len(crawl(start, max_items=3).collected) == 3
    assert len(crawl(start, max_depth=1).collected) == 5
    assert len(crawl(start, test=True).collected) == 1


def test_start_requests_are_read_lazily(site):
    site.default = "ok"

    class Endless(Follow):
        def start_requests(self):
            for n in range(10**9):
                yield Request(f"{site.url}{n}")

    assert crawl(Endless(), max_pages=1).exit_code == 0


def test_a_stopped_crawl_resumes_and_a_finished_one_begins_anew(site):
    class Stopping(Follow):
        def process(self, response):
            yield from super().process(response)
            if response.url.endswith("/5") and len(site.hits_of("/5")) == 1:
                spider.stop()

    spider = SpiderCore(Stopping(start_requests=[site.tree(60)]), output="out.jsonl", concurrency=2)
    first = spider.start()
    assert (first.finished, first.exit_code) == (False, 130)
    assert len(read_jsonl("out.jsonl")) == first["items"] < 60

    second = spider.start()
    assert (second.run_id, second["items"], len(site.paths)) == (first.run_id, 60, 60)
    assert len({item["path"] for item in read_jsonl("out.jsonl")}) == 60

    assert spider.start().run_id != first.run_id
    assert (len(site.paths), len(read_jsonl("out.jsonl"))) == (120, 60)


def test_fetch_in_every_callback_at_once_does_not_deadlock(site):
    site.default = lambda hit: hit.path

    class Inline(BaseProcessor):
        start_requests = [f"{site.url}{n}" for n in range(12)]

        def process(self, response):
            yield {"detail": self.fetch(Request(response.url + "/detail")).text}

    result = crawl(Inline(), concurrency=4, host_concurrency=1)
    assert {item["detail"] for item in result.collected} == {f"/{n}/detail" for n in range(12)}
    assert max(hit.active for hit in site.hits) == 1


def test_mistakes_are_raised_before_any_page_is_fetched(site):
    with pytest.raises(UsageError, match=r"no callback 'proces'\. Did you mean 'process'"):
        crawl(Request(site.url, callback="proces"))
    with pytest.raises(UsageError, match="not a method"):
        crawl(Request(site.url, callback=lambda response: None))
    with pytest.raises(UsageError, match="Did you mean 'concurrency'"):
        crawl(site.url, concurency=3)
    assert site.hits == []


def test_one_bad_item_costs_nothing_else_and_its_retry_repeats_nothing(site):
    site.default, broken = "ok", {1}

    class InPlace(ItemPipeline):
        def process_item(self, item):
            assert item["n"] not in broken
            item["n"] += 10

    class Listing(BaseProcessor):
        start_requests = [site.url]
        pipelines = [InPlace()]

        def process(self, response):
            yield from ({"n": n} for n in range(3))

    spider = SpiderCore(Listing(), output="out.jsonl")
    assert spider.start().exit_code == 1
    assert read_jsonl("out.jsonl") == [{"n": 10}, {"n": 12}]
    broken.clear()
    fetchman2("retry", "listing")
    assert spider.start()["items"] == 3
    assert read_jsonl("out.jsonl") == [{"n": 10}, {"n": 12}, {"n": 11}]


def test_pages_are_not_done_until_a_pipeline_has_flushed_their_items(site):
    class Buffering(Collect):
        flushed, full = [], True

        def flush(self):
            if self.full:
                raise OSError("no space")
            self.flushed += self.items
            self.items = []

    spider = SpiderCore(Follow(start_requests=[site.tree(9)])).set_pipeline(buffer := Buffering())
    with pytest.raises(OSError, match="no space"):
        spider.start()
    buffer.full, buffer.items = False, []
    assert spider.start().finished
    assert len(buffer.flushed) == 9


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
