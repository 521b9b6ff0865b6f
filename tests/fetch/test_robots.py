"""robots.txt, as a site serves it."""

import time

import pytest
from support.crawling import crawl
from support.odd import outcomes
from support.site import Reply, redirect


@pytest.mark.parametrize(
    ("rules", "barred", "allowed"),
    [
        ("\ufeffUser-agent: *\nDisallow: /a", "a", "b"),
        ("User-agent: *\r\nDisallow: /*s=", "?s=asd", "?t=1"),
        (
            "User-agent: *\nDisallow: /\nAllow: /*/filter/page=*/$",
            "a/filter/page=1/x",
            "a/filter/page=1/",
        ),
        ("User-agent: *\nDisallow: /caf%c3%a9", "café", "cafe"),
        ("User-agent: *\nDisallow: /\n\nuser-agent: Fetchman2\nDisallow: /a", "a", "b"),
    ],
)
def test_robots_rules(site, rules, barred, allowed):
    site.pages["/robots.txt"], site.default = rules, "page"
    refusal, page = outcomes([site.url + barred, site.url + allowed], obey_robots=True)
    assert (refusal.reason, page.text, len(site.paths)) == ("robots", "page", 1)


def test_a_failing_robots_txt_defers_its_pages_for_a_bounded_time(site):
    down = Reply("<h1>Oops</h1>", 500)
    site.default, site.pages["/robots.txt"] = "page", [down, down, Reply("", 403)]
    assert crawl(site.url)["done"] == 1
    assert [hit.path for hit in site.hits] == ["/robots.txt"] * 3 + ["/"]

    site.pages["/robots.txt"] = down
    result = crawl(site.url + "other", max_defer=0.1)
    assert (result["failed/host_down"], result.exit_code, site.paths) == (1, 1, ["/"])


def test_a_redirected_robots_txt_is_obeyed_and_so_is_its_delay(site):
    site.pages["/robots.txt"] = redirect("/rules")
    site.pages["/rules"], site.default = "User-agent: *\nDisallow: /a\nCrawl-delay: 0.2", "page"
    began = time.monotonic()
    result = crawl([site.url + path for path in "abc"])
    assert (result["done"], site.hits_of("/a")) == (2, [])
    assert site.hits[-1].at - began >= 0.2
