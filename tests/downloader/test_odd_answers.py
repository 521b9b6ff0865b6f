"""Answers that bend HTTP, through the default downloader."""

import gzip

import pytest
from support.odd import outcome, outcomes, raw
from support.site import Reply

from fetchman2 import DownloadTimeout, Request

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
    "unknown transfer coding": b"Transfer-Encoding: utf8",
    "charset as coding": b"Content-Encoding: UTF-8",
}


@pytest.mark.parametrize("line", ODD_LINES.values(), ids=ODD_LINES)
def test_one_odd_header_loses_nothing(site, line):
    site.default = raw(b"HTTP/1.1 200\r\n", line, b"\r\nContent-Length: 2\r\nX-Last: 1\r\n\r\nok")
    response = outcome(site.url, retries=0, obey_robots=True)
    assert (response.text, response.headers["X-Last"]) == ("ok", "1")


@pytest.mark.parametrize("start", [b"\r\nHTTP/1.1 200", b"HTTP/1.1  200", b"HTTP/1.2 200"])
def test_an_odd_status_line_loses_nothing(site, start):
    site.pages["/"] = raw(start, b" OK\r\n\r\nok")
    site.pages["/hints"] = raw(b"HTTP/1.1 103\r\nLink: </a>\r\n\r\nHTTP/1.1 200\r\n\r\nok")
    site.pages["/mail"] = raw(b"220 mail ready\r\n\r\n")
    wanted = [site.origin + path for path in site.pages]
    page, hinted, mail = outcomes(wanted, retries=0, concurrency=1, host_concurrency=1)
    assert (page.text, hinted.text) == ("ok", "ok")
    assert "not HTTP" in str(mail)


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


def test_brotli_counts_against_max_size_once_expanded(site):
    # The Brotli form of 1,000,000 times "a".
    packed = bytes.fromhex("5b3f428f5f222c1e0b04f2731e00")
    site.default = Reply(packed, headers={"Content-Encoding": "br"})
    whole, capped = outcomes([site.url, Request(site.url + "capped", max_size=999_999)])
    assert (whole.content, capped.reason) == (b"a" * 1_000_000, "max_size")
