"""`follow_all`, and a LinkExtractor's `deny` and XPath."""

import pytest
from support.crawling import Follow, crawl

from fetchman2 import LinkExtractor, Request, Response, UsageError

PAGE = b"""<nav><a href="/a">A</a><p><a href="/b?sort=1">B</a></nav>
<a class="book" href="/c" data-to="/d">C</a><img src="/e.png">"""


@pytest.fixture
def page():
    return Response(Request("https://a.example/"), 200, {"Content-Type": "text/html"}, PAGE)


def paths(urls):
    return " ".join(url.removeprefix("https://a.example") for url in urls)


def test_follow_all_takes_links_or_a_selector(page):
    for requests in (
        page.follow_all(css="nav a"),
        page.follow_all(css="nav a::attr(href)"),
        page.follow_all(xpath="//nav//a"),
        page.follow_all(xpath="//nav//a/@href"),
        page.follow_all(page.css("nav a")),
        page.follow_all(iter(["a", "/b?sort=1"])),
    ):
        assert paths(request.url for request in requests) == "/a /b?sort=1"
    assert (len(page.follow_all("/one")), page.follow_all([]), page.follow_all(css="b")) == (
        1,
        [],
        [],
    )
    first, second = page.follow_all(["a", "b"], "book", cb_kwargs={"n": 1})
    first.cb_kwargs["n"] = 2
    assert (second.callback, second.cb_kwargs) == ("book", {"n": 1})
    for mistake in ({}, {"css": "a", "xpath": "//a"}):
        with pytest.raises(UsageError, match="one of urls, css and xpath"):
            page.follow_all(**mistake)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"deny": "sort="}, "/a /c"),
        ({"regex_str": ".", "deny": ["sort=", "/a$"]}, "/c /e.png"),
        ({"xpath_str": "//nav"}, "/a /b?sort=1"),
        ({"xpath_str": "//a[text()='C']"}, "/c"),
        ({"xpath_str": "//@data-to | //nav/a"}, "/a /d"),
        ({"xpath_str": "//nav", "css_str": "a.book", "deny": "/a$"}, "/c /b?sort=1"),
    ],
)
def test_a_link_extractor_denies_and_takes_xpath(page, arguments, expected):
    assert paths(LinkExtractor(**arguments).extract_links(page)) == expected


def test_a_bad_pattern_is_refused_where_it_is_written():
    for mistake in ({"deny": "("}, {"xpath_str": "//a["}):
        with pytest.raises(UsageError, match="LinkExtractor: bad"):
            LinkExtractor(**mistake)


def test_scrapys_names_on_a_response_or_a_request_say_what_to_write(page, site, caplog):
    for name, ours in {"urljoin": "nice_join", "body": "content", "status": "status_code"}.items():
        with pytest.raises(AttributeError, match=f"Write response.{ours}"):
            getattr(page, name)

    class Unfiltered(Follow):
        def process(self, response):
            yield response.follow("/", dont_filter=True)

    assert crawl(Unfiltered(start_requests=site.tree(1))).exit_code == 1
    assert "Write duplicate_remove=False" in caplog.text
