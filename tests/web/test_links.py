"""How a page's links become requests."""

import random

import pytest
from support.crawling import Follow, crawl
from support.site import Reply, links

from fetchman2 import Request, Response


def html(body, charset=None):
    return Reply(body, headers={"Content-Type": f"text/html; charset={charset}"} if charset else {})


@pytest.mark.parametrize(
    ("head", "path"),
    [
        ('<!-- <base href="/x/"> -->', "/a"),
        (f'<!-- {"x" * 9000} --><base href="/x/">', "/x/a"),
        ('<base target="_top"><base href="x/"><base href="/y/">', "/x/a"),
        ('<script>"<base href=/x/>"</script><base href="http://[bad">', "/a"),
    ],
    ids=["in a comment", "late", "the first", "unusable"],
)
def test_base(site, head, path):
    site.pages["/"] = head + links("a")
    crawl(site.url)
    assert site.paths == ["/", path]


def test_bad_links_are_counted_and_the_others_followed(site):
    bad = ["http://[x", "http://a..b/", "http://a b/", "http://x:99999/", "javascript:go()"]
    site.pages["/"] = links(*bad, "/" + "x" * 20_000, "/good")
    result = crawl(Follow(start_requests=site.url, allowed_domains=[site.host]))
    assert (site.paths, result["url_too_long"]) == (["/", "/good"], 1)
    assert result["bad_link"] + result["out_of_scope"] == 5


def test_hosts_that_browsers_accept_are_requested(site):
    """The site stands in as the proxy, so that no name is looked up."""
    site.default = "page"
    hosts = ["a_b.example", "hg--69.example", "i❤.example"]
    crawl([f"http://{host}/" for host in hosts], use_proxy=[site.origin], obey_robots=False)
    assert {hit.headers["Host"] for hit in site.hits} == {*hosts[:2], "xn--i-7iq.example"}


def test_links_keep_their_escapes_and_queries_take_the_page_s_encoding(site):
    hrefs = ["/AC%252FDC", "/中?q=中", "/%7Euser?b=1&a=2", " /sp\nace d "]
    site.pages["/"] = html(links(*hrefs).encode("gbk"), "gbk")
    crawl(site.url, concurrency=1)
    assert site.paths[1:] == ["/AC%252FDC", "/%E4%B8%AD?q=%D6%D0", "/%7Euser?b=1&a=2", "/space%20d"]


def test_a_link_known_from_other_pages_leads_where_it_would_alone(monkeypatch):
    monkeypatch.setattr("fetchman2.web.links.MAX_KNOWN", 200)
    dice = random.Random(1)
    pages = ["", "a", "a/", "a/b?q=/x/", "a/b/", "a/c#/route/"]
    hrefs = ["/p", "p", "p/", "../p", ".", "?n=2", "#top", "#/cart", "//c.example/p", " /p", ""]
    hrefs += ["http://c.example", "http:p", "http://u:pw@c.example/", "/@me", "mailto:x", "/é"]
    options = [{}, {"meta": {"n": 1}, "priority": -1}, {"cb_kwargs": {"n": 1}}, {"timeout": 3}]
    for _ in range(600):
        site = dice.choice(["http://a.example/", "https://a.example/", "http://b.example:81/"])
        response = Response(Request(site), url=site + dice.choice(pages))
        for href in dice.sample(hrefs, 5):
            given = dice.choice(options)
            alone = Request(response.nice_join(href), callback="page", **given)
            assert vars(response.follow(href, "page", **given).with_trail(None)) == vars(alone)
