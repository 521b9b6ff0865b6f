"""Redirects, and what goes along with them."""

from pathlib import Path

import pytest
from support.crawling import Follow, crawl
from support.odd import cookies_of, outcome, outcomes, raw
from support.site import Reply, links, redirect

from fetchman2 import Request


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


def meta(content):
    return f'<meta http-equiv="refresh" content="{content}">'


@pytest.mark.parametrize(
    "stub",
    [
        meta("0;url=next"),
        "<META CONTENT=\"1.5, URL = '/next'\" HTTP-EQUIV=Refresh>",
        "<base href=/dir/>" + meta("0 ../next"),
        f"<style>{' ' * 30_000}</style><body><p>Moved{meta(300)}{meta('0; next#part')}",
        Reply("", headers={"Refresh": "0; url=/next"}),
        Reply(meta("9; url=/other"), headers={"Refresh": "0;/next"}),
    ],
    ids=range(6),
)
def test_a_short_refresh_is_a_redirect(site, stub):
    site.pages |= {"/": stub, "/next": "end"}
    page = outcome(Request(site.url, data={"a": 1}))
    assert (page.url, page.text) == (site.url + "next", "end")
    assert (site.hits[1].method, site.hits[1].headers["Referer"]) == ("GET", site.url)


@pytest.mark.parametrize(
    "page",
    [
        meta("2; url=/next"),
        meta("0"),
        meta("0; url=/#top"),
        meta("url=/next"),
        meta("0; url=app://open"),
        f"<noscript><img src=a>{meta('0; url=/next')}</noscript>",
        f"<!--{meta('0; url=/next')}--><script>'{meta('0; url=/next')}'</script>",
        f"<template>{meta('0; url=/next')}</template>",
        Reply(meta("0; url=/next"), headers={"Content-Type": "text/plain"}),
        Reply("%PDF", headers={"Refresh": "0; url=/next", "Content-Type": "application/pdf"}),
        Reply("a,b", headers={"Refresh": "0; url=/next", "Content-Disposition": "attachment"}),
    ],
    ids=range(11),
)
def test_any_other_refresh_leaves_the_page_to_its_callback(site, page):
    site.pages["/"] = page
    assert (outcome(site.url).status_code, site.paths) == (200, ["/"])


def test_a_refresh_keeps_to_the_rules_of_redirects(site):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret\n" + meta("0; url=/ping")
    site.pages |= {"/ping": meta("0; url=/pong"), "/pong": meta("0; url=/ping")}
    site.pages |= {"/hidden": meta("0; url=/secret"), "/gone": Reply(meta("0; url=/ping"), 404)}
    kept = Request(site.url + "pong", allow_redirects=False, key="kept")
    requests = [site.url + "ping", site.url + "hidden", site.url + "gone", kept]
    loop, hidden, gone, stub = outcomes(requests, obey_robots=True, max_redirects=1)
    assert (loop.reason, hidden.reason) == ("max_redirects", "robots")
    assert (gone.response.status_code, stub.url) == (404, kept.url)


def test_a_stub_is_not_saved_in_place_of_the_file(site):
    site.pages |= {"/": meta("0; url=/file"), "/file": b"content", "/broken": meta("0; url=/gone")}
    outcomes([Request(site.url, save_to="good"), Request(site.url + "broken", save_to="bad")])
    assert (Path("good").read_bytes(), Path("bad").exists()) == (b"content", False)


def test_without_a_browser_a_route_is_no_other_page(site):
    site.pages["/"] = [redirect("/#/home"), links("#/a", "#!b", "/other#/c", "/other#/d")]
    site.pages["/other"] = ""
    result = crawl(site.url + "#/start")
    assert [item["path"] for item in result.collected] == ["/", "/other"]
    assert site.paths == ["/", "/", "/other"]
