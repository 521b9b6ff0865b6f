"""The jar's rules, and cookies from a browser's file."""

from pathlib import Path

import pytest
from support.crawling import Follow, crawl
from support.odd import outcomes
from support.site import Reply

from fetchman2 import Request, SpiderCore, UsageError


def sent(site, set_at, header, ask_at):
    """The site stands in as the proxy, so that any host can be played without a look-up."""
    site.default = Reply("", headers={"Set-Cookie": header})
    outcomes([set_at, ask_at + "?second"], use_proxy=[site.origin], concurrency=1)
    return site.hits[-1].headers["Cookie"]


@pytest.mark.parametrize(
    ("set_at", "attributes", "ask_at", "is_sent"),
    [
        ("http://a.example/", "", "http://a.example:81/x", True),
        ("http://a.example/", "", "http://sub.a.example/", False),
        ("http://www.a.example/", "Domain=.A.example", "http://sub.a.example/", True),
        ("http://a.example/", "Domain=a.example", "http://nota.example/", False),
        ("http://a.example/", "Domain=b.example", "http://b.example/", False),
        ("http://a.example/", "Domain=example", "http://b.example/", False),
        ("http://a.example/dir/page", "", "http://a.example/dir/other", True),
        ("http://a.example/dir/page", "", "http://a.example/directory", False),
        ("http://a.example/dir/page", "path=/", "http://a.example/x", True),
        ("http://a.example/", "Secure", "http://a.example/", False),
        ("http://a.example/", "Expires=Thu, 01-Jan-1970 00:00:00 GMT", "http://a.example/", False),
        ("http://a.example/", "Expires=Mon, 01 Jan 0001 00:00:00 GMT", "http://a.example/", False),
        ("http://a.example/", "Expires=Wed, 31 Dec 1969 23:59:59 GMT", "http://a.example/", False),
        ("http://a.example/", "Expires=Fri, 31 Dec 9999 23:59:59 GMT", "http://a.example/", True),
        ("http://a.example/", "Expires=Mon, 01 Foo 2020 00:00:00 GMT", "http://a.example/", True),
        ("http://a.example/", "Max-Age=99; Expires=1 Jan 1999 00:00:00", "http://a.example/", True),
        ("http://a.example/", "Max-Age=-1", "http://a.example/", False),
        ("http://a.example/", "Max-Age=²; Expires=soon", "http://a.example/", True),
    ],
)
def test_where_a_cookie_goes(site, set_at, attributes, ask_at, is_sent):
    assert sent(site, set_at, f"k=v; {attributes}", ask_at) == ("k=v" if is_sent else None)


@pytest.mark.parametrize("pair", ['k="a b"', 'k={"a":1,"b":[2]}', "k=a=b==", "bare", "k=Ã\xa0"])
def test_a_cookie_goes_back_byte_for_byte(site, pair):
    assert sent(site, "http://a.example/", pair, "http://a.example/") == pair


def test_a_site_cannot_fill_the_jar_without_end(site):
    site.pages["/"] = Reply("", headers=[("Set-Cookie", f"k{n}=v") for n in range(1000)])
    outcomes([site.url, site.url + "next"], concurrency=1)
    assert site.hits[-1].headers["Cookie"].count("=") == 180


FILE = """# Netscape HTTP Cookie File

127.0.0.1\tFALSE\t/\tFALSE\t0\tplain\t1
#HttpOnly_127.0.0.1\tFALSE\t/\tFALSE\t99999999999\thidden\t2
127.0.0.1\tFALSE\t/\tFALSE\t1000\texpired\t3
127.0.0.1\tFALSE\t/\tTRUE\t0\tsecure\t4
127.0.0.1\tFALSE\t/\tFALSE\t0\tempty\t
.other.example\tTRUE\t/\tFALSE\t0\tforeign\t5
"""


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\t", "  ").encode("utf-16"),
        FILE.lower().partition("\n")[2].encode(),
    ],
    ids=["clean", "Windows", "pasted", "lower case"],
)
def test_a_browser_s_cookies_are_sent(site, saved):
    Path("cookies.txt").write_bytes(saved)
    crawl(site.url, cookies_file="cookies.txt")
    assert site.hits[-1].headers["Cookie"] == "plain=1; hidden=2; empty="


def test_on_resume_the_file_counts_only_if_it_has_changed(site):
    line = "127.0.0.1\tFALSE\t/\tFALSE\t0\tid\t{}\n"
    site.default = Reply("", headers={"Set-Cookie": "id=from-site"})

    class OneAtATime(Follow):
        start_requests = [Request(f"{site.url}{n}") for n in range(3)]

        def process(self, response):
            core.stop()

    for value in ("first", "first", "second"):
        Path("cookies.txt").write_text(line.format(value))
        core = SpiderCore(
            OneAtATime(), cookies_file="cookies.txt", concurrency=1, obey_robots=False
        )
        core.start()
    assert [hit.headers["Cookie"] for hit in site.hits] == ["id=first", "id=from-site", "id=second"]


@pytest.mark.parametrize(
    ("text", "message"), [('[{"name": "a"}]', "line 1: not a line"), ("# none\n", "no cookies")]
)
def test_another_kind_of_file_is_an_error(site, text, message):
    Path("cookies.txt").write_text(text)
    with pytest.raises(UsageError, match=message):
        crawl(site.url, cookies_file="cookies.txt")
    assert site.hits == []
