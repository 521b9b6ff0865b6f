"""Faults that other crawlers have had, each against a real server."""

import codecs
import gzip
import socket
import time

import pytest
from support.crawling import Follow, crawl
from support.odd import cookies_of, outcome, outcomes, raw
from support.site import Reply, links, redirect

from fetchman2 import DownloadTimeout, Refused, Request, Response


def html(body, charset=None):
    return Reply(body, headers={"Content-Type": f"text/html; charset={charset}"} if charset else {})


def test_only_scheme_and_host_are_folded(site):
    site.default = "page"
    origin = f"http://localhost:{site.port}"
    site.pages["/"] = links("/Product/ABC", "/product/abc", f"{origin.upper()}/product/abc")
    crawl(origin)
    assert sorted(site.paths) == ["/", "/Product/ABC", "/product/abc"]


def test_method_and_body_tell_requests_apart(site):
    site.default = "page"
    bodies = [{"data": {"page": n}} for n in (1, 2, 1)]
    bodies += [{"json": {"a": 1, "b": 2}}, {"json": {"b": 2, "a": 1}}, {}, {"method": "POST"}]
    assert crawl([Request(site.url, **body) for body in bodies])["done"] == 5


def test_a_cookie_gate_is_passed_and_a_loop_is_ended(site):
    site.pages["/a"] = lambda hit: "in" if cookies_of(hit) else redirect("/a", Set_Cookie="k=1")
    site.pages |= {"/ping": redirect("/pong"), "/pong": redirect("/ping")}
    gate, loop = outcomes([site.url + "a", site.url + "ping"], max_redirects=5)
    assert (gate.text, loop.reason, len(site.paths)) == ("in", "max_redirects", 2 + 6)


@pytest.mark.parametrize("elsewhere", ["127.0.0.1", "127.0.0.2"], ids=["port", "host"])
@pytest.mark.parametrize("status", [302, 307])
def test_credentials_do_not_follow_a_redirect_to_another_origin(site, make_site, elsewhere, status):
    other = make_site(elsewhere)
    site.pages |= {"/": redirect("/same", status), "/same": redirect(other.url, status)}
    other.pages["/"] = "there"
    names = ["Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key"]
    request = Request(
        site.url, headers=dict.fromkeys([*names, "X-Plain"], "a=1"), cookies={"b": "2"}
    )
    domains = [site.host, other.host]
    crawl(Follow(start_requests=request, allowed_domains=domains, headers={"X-Token": "t"}))
    assert all(site.hits_of("/same")[0].headers[name] for name in [*names, "X-Token"])
    assert not any(hit.headers[name] for hit in other.hits for name in [*names, "X-Token"])
    assert other.hits_of("/")[0].headers["X-Plain"] == "a=1"


@pytest.mark.parametrize("given", [{"cookies": {"a": "1"}}, {"headers": {"Cookie": "a=1"}}])
def test_the_next_hop_carries_the_new_cookie(site, given):
    site.pages |= {"/": redirect("/next", Set_Cookie="a=2"), "/next": "end"}
    outcome(Request(site.url, **given))
    assert [hit.headers["Cookie"] for hit in site.hits] == ["a=1", "a=2"]


@pytest.mark.parametrize(
    ("status", "method", "body"), [(301, "GET", b""), (303, "GET", b""), (308, "POST", b"a=1")]
)
def test_a_redirected_post_changes_as_in_a_browser(site, status, method, body):
    site.pages |= {"/": redirect("/next", status), "/next": "end"}
    outcome(Request(site.url, data={"a": 1}))
    assert (site.hits[1].method, site.hits[1].body) == (method, body)


@pytest.mark.parametrize(
    ("location", "path"),
    [(b"/\xd8\xa7", "/%D8%A7"), (b"/\xe9?q=\xa0", "/%E9?q=%A0"), (b"/a b%20c", "/a%20b%20c")],
)
def test_a_raw_location_is_escaped_as_it_came(site, location, path):
    site.pages["/"] = raw(b"HTTP/1.1 301\r\nLocation: ", location, b"\r\nContent-Length: 0\r\n\r\n")
    site.default = "end"
    outcome(site.url)
    assert site.paths == ["/", path]


def test_scope_and_robots_hold_on_every_hop_and_ports_do_not_matter(site, make_site):
    off_site, other_port = make_site("127.0.0.2"), make_site()
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    site.pages["/"], other_port.pages["/"] = links("/off", "/hidden", "/port", "/file"), "in scope"
    site.pages |= {"/off": redirect(off_site.url), "/hidden": redirect("/secret")}
    site.pages |= {"/port": redirect(other_port.url), "/file": redirect("file:///nothing")}
    result = crawl(Follow(start_requests=site.url, allowed_domains=[f"127.0.0.1:{site.port}"]))
    assert (off_site.hits, site.hits_of("/secret"), other_port.paths) == ([], [], ["/"])
    assert (result["out_of_scope"], result["robots"], result["failed/bad_redirect"]) == (1, 1, 1)


ODD_LINES = {
    "no colon": b"this is no header",
    "equal lengths": b"Content-Length: 2",
    "curly quotes": "“X-Name”: 1".encode(),
    "long": b"X-Long: " + b"a" * 90_000,
    "very long": b"X-Long: " + b"a" * 250_000,
    "NUL": b"X-Odd: a\0b",
    "lone CR": b"X-Odd: a\rb",
    "folded": b"X-Odd: a\r\n b",
    "two locations": b"Location: /a\r\nLocation: /b",
    "charset as coding": b"Content-Encoding: UTF-8",
}


@pytest.mark.parametrize("line", ODD_LINES.values(), ids=ODD_LINES)
def test_one_odd_header_loses_nothing(site, line):
    site.default = raw(b"HTTP/1.1 200\r\n", line, b"\r\nContent-Length: 2\r\nX-Last: 1\r\n\r\nok")
    response = outcome(site.url, retries=0, obey_robots=True)
    assert (response.text, response.headers["X-Last"]) == ("ok", "1")


def test_odd_headers_are_read_through_tls_and_a_proxy(secure, make_proxy):
    proxy = make_proxy()
    page = outcome(secure.url + "odd", ca_file=secure.certificate, use_proxy=[proxy.url])
    assert page.text == proxy.source


def test_a_server_with_odd_headers_gets_the_same_care_as_any(site):
    head, packed = b"HTTP/1.1 200 OK\r\nno colon\r\n", gzip.compress(b"a" * 5000)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed)
    site.default = raw(head, b"Content-Encoding: gzip\r\n", chunked)
    site.pages["/short"] = raw(head, b"Content-Length: 9\r\n\r\nhalf")
    site.pages["/huge"] = raw(head, b"X: %s\r\n" % (b"a" * 400_000), b"\r\n")
    site.pages["/slow"] = Reply(delay=30)
    page, post, bomb, short, huge, slow = outcomes(
        [
            site.url,
            Request(site.url + "post?a=1", data="body"),
            Request(site.url + "bomb", max_size=4999),
            Request(site.url + "short", allow_partial=True),
            site.url + "huge",
            Request(site.url + "slow", timeout=0.1),
        ],
        concurrency=1,
        retries=0,
    )
    assert page.text == post.text == "a" * 5000
    assert [hit.body for hit in site.hits_of("/post?a=1")] == [b"body"]
    assert (bomb.reason, huge.reason, short.truncated) == ("max_size", "max_header_size", True)
    assert isinstance(slow, DownloadTimeout)


def test_interim_answers_are_passed_over(site):
    site.pages["/"] = raw(
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.0 200 OK\r\nX-Real: 1\r\n\r\nok"
    )
    response = outcome(site.url)
    assert (response.status_code, dict(response.headers), response.text) == (
        200,
        {"X-Real": "1"},
        "ok",
    )


def test_brotli_counts_against_max_size_once_expanded(site):
    # The Brotli form of 1,000,000 times "a".
    packed = bytes.fromhex("5b3f428f5f222c1e0b04f2731e00")
    site.default = Reply(packed, headers={"Content-Encoding": "br"})
    whole, capped = outcomes([site.url, Request(site.url + "capped", max_size=999_999)])
    assert (whole.content, capped.reason) == (b"a" * 1_000_000, "max_size")


def test_a_kept_connection_that_the_server_has_closed_costs_no_retry(site):
    def close_afterwards(hit):
        hit.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        hit.connection.shutdown(socket.SHUT_RDWR)

    site.default = close_afterwards
    site.pages |= {"/kept": "ok", "/race": [raw(), "ok"]}
    paths = ["a", "b", "c", "kept", "race"]
    answers = outcomes([site.url + path for path in paths], concurrency=1, retries=0)
    assert [answer.text for answer in answers] == ["ok"] * 5


def test_http2_and_gzip_share_one_connection(secure):
    wanted = [secure.url + "page.html", *(f"{secure.url}facts?{n}" for n in range(20))]
    page, *facts = outcomes(wanted, ca_file=secure.certificate)
    assert (page.headers["Content-Encoding"], page.css("h1::text").get()) == ("gzip", "Secure")
    ((protocol, _connection),) = {tuple(answer.text.split("|")[:2]) for answer in facts}
    assert protocol == "HTTP/2.0"


@pytest.mark.parametrize(
    ("body", "charset", "text"),
    [
        (codecs.BOM_UTF8 + "<p>Привет".encode(), "cp1251", "Привет"),
        ("<p>Привет".encode("utf-16"), "cp1251", "Привет"),
        ('<meta charset="utf-8"><p>Привет'.encode("cp1251"), "cp1251", "Привет"),
        ('<meta charset="koi8-r"><p>Привет'.encode("koi8-r"), "no-such-charset", "Привет"),
        (b"<p>\x93caf\xe9\x94", '"ISO-8859-1"', "“café”"),
        ("<p>镕𠀀".encode("gb18030") + b"\x80", "gb2312", "镕𠀀€"),
        (
            b'<meta httpequiv="ContentType" content="text/html; charset=gbk"><p>'
            + "中华人民共和国".encode("gbk"),
            None,
            "中华人民共和国",
        ),
    ],
)
def test_pages_are_decoded_as_browsers_do(site, body, charset, text):
    site.pages["/"] = html(body, charset)
    page = outcome(site.url)
    assert page.css("p::text").get() == page.css("p").xpath("text()").get() == text
    assert page.text.endswith(text) and page.text.startswith("<")


@pytest.mark.parametrize(
    "obstacle",
    [b"\0", b"x" * 21_000_000, b"</body></html>", b"</html>\n<!-- c -->", b"<div>" * 2000],
    ids=["NUL", "21 MB of text", "early end", "comment after the end", "deep"],
)
def test_the_rest_of_a_page_is_not_dropped(site, obstacle):
    site.pages["/"] = b"<html><body><p>first</p>" + obstacle + b"<p>last</p>"
    page = outcome(site.url)
    assert (
        page.css("p::text").getall() == page.css("p").xpath("text()").getall() == ["first", "last"]
    )


@pytest.mark.parametrize(
    ("kind", "body", "read"),
    [
        ("text/html", "<div>" * 100_000, lambda page: page.css("div")),
        ("text/xml", "<a>" * 100_000, lambda page: page.css("a")),
        ("application/json", "[" * 100_000, lambda page: page.json()),
    ],
    ids=["html", "xml", "json"],
)
def test_nesting_past_the_limit_is_a_named_failure(site, kind, body, read):
    site.pages["/"] = Reply(body, headers={"Content-Type": kind})
    with pytest.raises(Refused) as refusal:
        read(outcome(site.url))
    assert refusal.value.reason == "max_nesting"


def test_xml_entities_read_no_file(site, tmp_path):
    (tmp_path / "own.txt").write_text("private")
    body = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{tmp_path}/own.txt">]><a>text&e;</a>'
    site.pages["/"] = Reply(body, headers={"Content-Type": "text/xml"})
    assert outcome(site.url).xpath("string(/a)").get() == "text"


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


def test_hooks_run_in_order_and_may_change_replace_or_answer(site):
    site.default, order = "from the site", []

    class Hook:
        def before_request(self, request):
            order.append("hook")
            request.headers["X-Signed"] = request.headers["X-Signed"] + " twice"

        def after_response(self, response):
            return Response(response.request, content=b"<h1>%s</h1>" % response.content)

    class Hooked(Follow):
        hooks = [Hook()]

        def before_request(self, request):
            order.append("processor")
            request.headers["X-Signed"] = "signed"
            return Response(request, content=b"made up") if "cached" in request.url else None

    result = crawl(Hooked(start_requests=[site.url, site.url + "cached"]), concurrency=1)
    assert [item["h1"] for item in result.collected] == ["from the site", "made up"]
    assert (site.paths, site.hits[-1].headers["X-Signed"]) == (["/"], "signed twice")
    assert order[-3:] == ["processor", "hook", "processor"]
