"""The jar's rules, and cookies from a browser's file."""

import random
import time
from pathlib import Path

import pytest
from support.crawling import Follow, crawl
from support.odd import outcomes
from support.site import Reply

from fetchman2 import Request, SpiderCore, UsageError
from fetchman2.packing import pack
from fetchman2.web.cookies import CookieJar
from fetchman2.web.set_cookie import MAX_COOKIE_BYTES, MAX_LIFETIME, parse_set_cookie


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
        ("http://a.example/", "Expires=Sat, 15-Apr-17 21:01:22", "http://a.example/", False),
        ("http://a.example/", "Expires=Sat, 15-Apr-69 21:01:22", "http://a.example/", True),
        ("http://a.example/", "Expires=21:1:2 2017/april/15th", "http://a.example/", False),
        ("http://a.example/", "Expires=31 Feb 2017 21:01:22", "http://a.example/", True),
        ("http://a.example/", "SameSite=None", "http://a.example/", False),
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


class Shelf:
    """Shared state in a dict. Each jar made from it is another worker's, and has read nothing."""

    def __init__(self, **spaces):
        self.spaces = spaces

    def jar(self):
        self.stale = set(self.spaces)
        return CookieJar(self)

    def reload(self, space):
        self.stale.discard(space)
        return dict(self.spaces[space])

    def share(self, space, key, value):
        self.spaces.setdefault(space, {})[key] = value
        if value is None:
            del self.spaces[space][key]


def after(*steps, at="https://www.a.example/dir/"):
    shelf = Shelf()
    for url, *headers in steps:
        shelf.jar().receive(url, headers)
    return shelf.jar().header_for(at)


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("http://www.a.example/", ["k=plain"]),
        ("http://www.a.example/", ["k=plain; Secure"]),
        ("http://www.a.example/", ["k=plain; Path=/dir"]),
        ("http://www.a.example/", ["k=; Max-Age=0"]),
        ("http://www.a.example/", ["k=plain; Domain=www.a.example"]),
        ("http://other.a.example/", ["k=plain; Domain=a.example"]),
        ("http://www.a.example/", [*(f"n{n}=1; Path=/x" for n in range(200)), "k=plain"]),
    ],
)
def test_plain_http_cannot_displace_a_secure_cookie(url, headers):
    assert after(("https://www.a.example/", "k=safe; Secure"), (url, *headers)) == "k=safe"


def test_https_can_replace_a_secure_cookie():
    url = "https://www.a.example/"
    assert after((url, "k=1; Secure", "k=2"), ("http://www.a.example/", "k=3")) == "k=3"


@pytest.mark.parametrize(
    ("header", "is_taken"),
    [
        ("__Host-k=1; Secure; Path=/", True),
        ("__Host-k=1; Path=/", False),
        ("__HOST-k=1; Secure", False),
        ("__Host-k=1; Secure; Path=/; Domain=a.example", False),
        ("__Secure-k=1; Secure; Domain=a.example", True),
        ("__secure-k=1", False),
        ("=__Host-k; Secure; Path=/", False),
    ],
)
def test_a_name_s_prefix_is_a_promise(header, is_taken):
    assert bool(after(("https://www.a.example/", header))) == is_taken
    assert after(("http://www.a.example/", header)) == ""


def test_twins_are_two_cookies():
    twins = "https://www.a.example/", "k=host", "k=domain; Domain=www.a.example"
    assert after(twins) == "k=host; k=domain"
    assert after(twins, at="https://sub.www.a.example/") == "k=domain"
    assert after((*twins, "k=; Max-Age=0")) == "k=domain"


def test_a_given_cookie_may_be_bytes_and_gives_way_to_either_twin():
    jar, url = Shelf().jar(), "http://a.example/"
    jar.give(url, {b"k": b"given"})
    assert jar.header_for(url) == "k=given"
    jar.receive(url, ["k=site; Domain=a.example"])
    assert jar.header_for(url) == "k=site"


@pytest.mark.parametrize(("header", "left"), [("k=new", "k=new"), ("k=; Max-Age=0", "")])
def test_a_jar_of_the_first_release_opens_and_its_cookies_can_be_replaced(header, left):
    stored = pack(["k", "old", "a.example", "/", False, False, 0.0, "", False])
    shelf, url = Shelf(**{"cookies/a.example/": {"k;/": stored}}), "http://www.a.example/"
    assert shelf.jar().header_for(url) == shelf.jar().header_for(url) == "k=old"
    shelf.jar().receive(url, [f"{header}; Domain=a.example"])
    assert shelf.jar().header_for(url) == left


def test_any_header_gives_a_sound_cookie_or_none():
    dice, taken = random.Random(6265), 0
    pieces = [
        *"=;;; \t,.:/-\"\0\n\x7f\xa0\xff²", "k=v", "__Host-", "; Secure", "; Path=", "; Domain=",
        "a.example", "example", "; Max-Age=", "; Expires=", "Feb ", "29 ", "0000 ", "9999 ",
        "23:59:60 ", "1:2:3 ", "9" * 1000, "9" * 5000, "1:" * 5000,
    ]  # fmt: skip
    for _ in range(10_000):
        header = "".join(dice.choices(pieces, k=dice.randrange(12)))
        if cookie := parse_set_cookie(header, "https://www.a.example/dir/page?q=/#/x"):
            taken += 1
            pair = cookie.name + cookie.value
            assert 0 < len(pair) <= MAX_COOKIE_BYTES and not set(pair) & set(";\0\n\x7f")
            assert cookie.domain in ("www.a.example", "a.example") and cookie.path[0] == "/"
            assert 0 <= cookie.expires <= time.time() + MAX_LIFETIME
    assert taken > 2000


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
