"""The one contract, for every downloader."""

import gzip
import hashlib
import os
import socket
import threading
import time
import zlib
from pathlib import Path

import pytest
from support.crawling import Follow, crawl
from support.odd import cookies_of, outcome, outcomes, raw
from support.proxies import HttpProxy, SocksProxy
from support.services import free_port
from support.site import Reply, links, redirect

from fetchman2 import DownloadError, DownloadTimeout, Halt, Request

TEXT = {"Content-Type": "text/plain"}
pytestmark = pytest.mark.usefixtures("downloader")


def test_method_body_and_headers_arrive_and_the_answer_comes_back(site):
    site.default = Reply(b"\0\xff", 201, [("X-Two", "a"), ("X-Two", "b"), *TEXT.items()])
    post, head, get = outcomes(
        [
            Request(site.url + "a%2Fb?q=%252F", data=b"\0raw", headers={"X-Name": "é"}),
            Request(site.url + "head", method="HEAD"),
            site.url + "get",
        ],
        concurrency=1,
    )
    assert [(hit.method, hit.path, hit.body) for hit in site.hits] == [
        ("POST", "/a%2Fb?q=%252F", b"\0raw"), ("HEAD", "/head", b""), ("GET", "/get", b""),
    ]  # fmt: skip
    assert [hit.headers["X-Name"] for hit in site.hits] == ["é", None, None]
    assert (post.status_code, post.content, head.content, get.content) == (
        201, b"\0\xff", b"", b"\0\xff",
    )  # fmt: skip
    assert post.headers.getall("x-two") == ["a", "b"]


@pytest.mark.parametrize("is_proxied", [False, True])
def test_escapes_are_sent_as_written(site, is_proxied):
    paths = ["/a%2cb%7E%41%zz?q=%2c%7e", "/plain", "/%c3%a9"]
    proxy = {"use_proxy": [site.origin]} if is_proxied else {}  # The site stands in for one.
    outcomes([site.origin + path for path in paths], concurrency=1, **proxy)
    assert site.paths == [site.origin * is_proxied + path for path in paths]


def test_redirects_and_cookies_are_left_to_the_engine(site):
    site.pages["/a"] = redirect("/b", Set_Cookie="id=1")
    site.pages["/b"] = Reply("b", headers=TEXT)
    stopped, other = outcomes(
        [Request(site.url + "a", allow_redirects=False), Request(site.url + "b", session="other")],
        concurrency=1,
    )
    assert (stopped.status_code, other.text, site.paths) == (302, "b", ["/a", "/b"])
    assert cookies_of(site.hits[1]) == {}


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_body_is_decompressed_up_to_max_size(site, coding, pack):
    headers = {"Content-Encoding": coding, **TEXT}
    site.pages["/fits"] = Reply(pack(b"a" * 100_000), headers=headers)
    site.pages["/bomb"] = Reply(pack(b"a" * 100_001), headers=headers)
    fits, bomb = outcomes([site.url + "fits", site.url + "bomb"], max_size=100_000)
    assert (fits.content, bomb.reason) == (b"a" * 100_000, "max_size")
    assert len(site.hits_of("/bomb")) == 1


def test_one_deadline_ends_a_trickling_body(site):
    def trickle(hit):
        hit.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
        for _ in range(100_000):
            hit.connection.sendall(b"x")
            time.sleep(0.02)

    site.pages["/"] = trickle
    assert isinstance(outcome(site.url, timeout=0.2, retries=0), DownloadTimeout)


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 10\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
)
def test_a_short_body_is_retried_unless_it_is_wanted_or_a_redirect(site, rest):
    short = raw(b"HTTP/1.1 200 OK\r\n", rest)
    site.pages |= {"/again": [short, Reply("whole", headers=TEXT)], "/never": short, "/part": short}
    site.pages["/moved"] = raw(b"HTTP/1.1 302 Found\r\nLocation: /end\r\n", rest)
    site.pages["/end"] = Reply("end", headers=TEXT)
    part = Request(site.url + "part", allow_partial=True)
    again, never, moved, part = outcomes(
        [*(site.url + p for p in ("again", "never", "moved")), part]
    )
    assert (again.text, again.truncated, moved.text) == ("whole", False, "end")
    assert isinstance(never, DownloadError)
    assert (part.text, part.truncated) == ("half", True)


def test_too_many_header_bytes_are_refused_at_once(site):
    site.pages["/"] = raw(b"HTTP/1.1 200 OK\r\n", b"X-Big: %s\r\n" % (b"a" * 4000) * 200, b"\r\n")
    assert outcome(site.url).reason == "max_header_size"
    assert len(site.hits) == 1


def test_a_post_is_repeated_only_if_it_cannot_have_arrived(site):
    site.pages |= {"/warm": Reply("ok", headers=TEXT), "/post": raw()}
    dead = f"http://127.0.0.1:{free_port()}/"
    _, dropped, unreached = outcomes(
        [site.url + "warm", Request(site.url + "post", data="x"), Request(dead, data="x")],
        concurrency=1,
    )
    assert (dropped.sent, unreached.sent, len(site.hits_of("/post"))) == (True, False, 1)


def test_tls_is_verified(secure):
    refused = outcome(secure.url + "facts")
    assert isinstance(refused, DownloadError) and refused.permanent
    assert outcome(secure.url + "facts", ca_file=secure.certificate).status_code == 200


def test_connections_are_kept(secure):
    answers = outcomes(
        [f"{secure.url}facts?{n}" for n in range(4)], ca_file=secure.certificate, concurrency=1
    )
    assert len({answer.text.split("|")[1] for answer in answers}) == 1


def test_a_slow_download_does_not_stall_another(site):
    other_done = threading.Event()
    site.pages["/slow"] = lambda hit: Reply("", 200 if other_done.wait(60) else 400, TEXT)
    site.pages["/quick"] = lambda hit: other_done.set() or Reply("", headers=TEXT)
    site.pages["/first"] = Reply("", headers=TEXT)
    answers = outcomes([site.url + path for path in ("first", "slow", "quick")])
    assert [answer.status_code for answer in answers] == [200] * 3


@pytest.mark.parametrize("proxied", [False, True])
def test_a_page_cannot_lead_to_a_private_host_that_the_user_did_not_name(
    site, make_site, make_proxy, proxied
):
    inner = make_site("127.0.0.2")
    inner.default = Reply("inside", headers=TEXT)
    site.pages["/number"] = redirect(f"http://2130706434:{inner.port}/")
    site.pages["/name"] = redirect(f"http://localhost:{site.port}/inside")
    options = {"use_proxy": [make_proxy().url]} if proxied else {}
    errors = outcomes([site.url + "number", site.url + "name"], **options)
    assert [error.reason for error in errors] == ["private_address"] * 2
    assert (inner.hits, site.hits_of("/inside")) == ([], [])

    named = Follow(start_requests=site.url + "number", allowed_domains=[inner.host])
    assert crawl(named, **options)["done"] == 1


@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
def test_a_proxy_carries_the_request_and_a_dead_one_costs_no_retry(secure, make_proxy, kind):
    proxy = make_proxy(kind, ("user", "pass"))
    dead = proxy.url.replace(str(proxy.port), str(free_port()))
    options = {"ca_file": secure.certificate, "retries": 0}
    answer = outcome(secure.url + "facts", use_proxy=[dead, proxy.url], **options)
    assert answer.text.split("|")[2] == proxy.source


@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
def test_a_dead_or_silent_site_is_not_taken_for_a_dead_proxy(make_proxy, kind):
    options = {"use_proxy": [make_proxy(kind).url], "retries": 0, "max_defer": 5}
    error = outcome(f"https://127.0.0.1:{free_port()}/", **options)
    assert isinstance(error, DownloadError) and not error.sent
    # With its backlog full, this server leaves every further connection hanging.
    full = socket.create_server(("127.0.0.1", 0), backlog=0)
    with full, socket.create_connection(address := full.getsockname()):
        error = outcome(f"https://127.0.0.1:{address[1]}/", timeout=0.3, **options)
    assert isinstance(error, DownloadTimeout)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
def test_a_wrong_proxy_password_stops_the_crawl(secure, make_proxy, kind):
    wrong = make_proxy(kind, ("user", "pass")).url.replace("pass", "wrong")
    with pytest.raises(Halt, match="refuses its user name or password") as stop:
        outcome(secure.url + "facts", use_proxy=[wrong], ca_file=secure.certificate)
    assert "wrong" not in str(stop.value)


def test_a_file_is_saved_whole(site):
    content = os.urandom(1_000_000)
    site.pages["/file"] = content
    site.pages["/"] = Reply(links("/x"), 404)
    saved, _ = outcomes(
        [Request(site.url + "file", save_to="out/a.bin"), Request(site.url, save_to="out/b.bin")],
        max_size=1000,
    )
    assert saved.file == ("out/a.bin", len(content), hashlib.sha256(content).hexdigest())
    assert (os.listdir("out"), Path("out/a.bin").read_bytes()) == (["a.bin"], content)
