"""What a processor is given and may yield, on both schedulers."""

import datetime
import decimal

import pytest
from support.crawling import Follow, crawl, read_jsonl
from support.site import links, redirect

from fetchman2 import (
    BaseProcessor,
    LinkExtractor,
    Request,
    Retry,
    Rule,
    check,
)

pytestmark = pytest.mark.usefixtures("both_schedulers")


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
