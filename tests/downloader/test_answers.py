"""Answers that browsers take, through every downloader that can meet them."""

import gzip
import socket
import ssl
import threading
from pathlib import Path

import pytest
from support.codings import PACKERS, odd_bodies
from support.odd import outcome, outcomes, raw
from support.services import Nginx, make_certificate
from support.site import Reply

from fetchman2 import DownloadError, Request

TEXT = {"Content-Type": "text/plain"}
OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
CONTENT = b"".join(b"line %d\n" % number for number in range(2000))


def encoded(coding, body, status=200):
    return Reply(body, status, {"Content-Encoding": coding, **TEXT})


def test_every_coding_is_asked_for_and_undone(downloader, site):
    bodies = odd_bodies(CONTENT)
    site.pages |= {f"/{n}": encoded(*sent) for n, sent in enumerate(bodies.values())}
    answers = outcomes([f"{site.url}{n}" for n in range(len(bodies))], retries=0)
    got = dict(zip(bodies, (getattr(one, "content", one) for one in answers), strict=True))
    assert got == dict.fromkeys(bodies, CONTENT)
    assert site.hits[0].headers["Accept-Encoding"] == "gzip, deflate, br, zstd"


def test_a_browsers_accept_encoding_may_be_copied(downloader, site):
    site.default = encoded("zstd", PACKERS["zstd"](CONTENT))
    assert outcome(Request(site.url, headers={"accept-encoding": "zstd"})).content == CONTENT
    assert site.hits[0].headers.get_all("Accept-Encoding") == ["zstd"]


def test_max_size_bounds_every_coding_in_memory_and_on_disk(downloader, site):
    site.pages |= {f"/{coding}": encoded(coding, pack(CONTENT)) for coding, pack in PACKERS.items()}
    for short_by, expected in (0, len(CONTENT)), (1, "max_size"):
        answers = outcomes(
            [
                Request(site.url + coding, max_size=len(CONTENT) - short_by, save_to=path)
                for coding in PACKERS
                for path in (None, f"{coding}.txt")
            ]
        )
        assert [getattr(one, "reason", None) or len(one.content) for one in answers] == [
            expected
        ] * 8
    assert {Path(f"{coding}.txt").read_bytes() for coding in PACKERS} == {CONTENT}


def test_a_damaged_body_fails_a_page_but_keeps_the_status_of_an_error(downloader, site):
    half = gzip.compress(CONTENT)[:2000]
    site.default = encoded("gzip", half)
    site.pages["/robots.txt"] = encoded("gzip", b"\0\1\2", 403)
    page, saved, partial = outcomes(
        [site.url, Request(site.url, save_to="a"), Request(site.url + "a", allow_partial=True)],
        obey_robots=True,
        retries=0,
    )
    assert str(page) == str(saved) == "The gzip body is cut short"
    assert partial.truncated and partial.content and CONTENT.startswith(partial.content)
    assert not Path("a").exists()


def test_a_gz_file_stays_one_whatever_it_is_labelled(http_downloader, site):
    packed = gzip.compress(CONTENT)
    site.pages["/labelled.tar.gz"] = encoded("gzip", packed)
    site.pages["/drawing.svgz"] = encoded("gzip", packed)
    site.pages["/twice.gz"] = encoded("gzip", gzip.compress(packed))
    site.pages["/brotli.tgz"] = encoded("br", PACKERS["br"](packed))
    site.pages["/get"] = Reply(
        packed, 200, {"Content-Encoding": "gzip", "Content-Type": "application/x-gzip"}
    )
    saved = outcomes([Request(site.origin + path, save_to="files/") for path in site.pages])
    assert [Path(one.file.path).read_bytes() for one in saved] == [packed] * 5


@pytest.mark.parametrize("odd", [b"", b"Content-Length: none\r\n"], ids=["plain", "lenient"])
def test_a_stated_length_over_the_limit_is_refused_before_the_body_comes(downloader, site, odd):
    def head_alone(hit):
        hit.connection.sendall(OK + b"Connection: close\r\nContent-Length: 1001\r\n\r\n")
        hit.connection.recv(1)

    site.default = head_alone
    site.pages["/first"] = raw(OK, odd, b"\r\n")
    site.pages["/same"] = raw(b"HTTP/1.1 304 Not Modified\r\nContent-Length: 1001\r\n\r\n")
    _, page, file, head, same = outcomes(
        [
            site.url + "first",
            site.url,
            Request(site.url, save_to="a", max_size=1000),
            Request(site.url, method="HEAD"),
            site.url + "same",
        ],
        max_size=1000,
        concurrency=1,
        retries=0,
        timeout=20,
    )
    assert (page.reason, file.reason, head.status_code, same.status_code) == (
        "max_size", "max_size", 200, 304,
    )  # fmt: skip


@pytest.mark.parametrize("length", [b"", b"two", b"-1", b"2, 2"])
def test_a_length_that_is_no_plain_number_loses_nothing(downloader, site, length):
    site.default = raw(OK, b"Content-Length: ", length, b"\r\n\r\nok")
    assert outcome(site.url, retries=0, obey_robots=True).text == "ok"


def test_two_different_lengths_are_an_error_as_in_a_browser(downloader, site):
    site.default = raw(OK, b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nok")
    assert isinstance(outcome(site.url, retries=0), DownloadError)


@pytest.mark.parametrize("header", ["Upgrade h2,h2c", "Keep-Alive timeout=5"])
def test_http2_with_a_header_of_http1(downloader, tmp_path, header):
    extra = f'default_type text/plain; add_header {header} always; return 200 "$connection";'
    with Nginx(tmp_path / "nginx", tmp_path, tls=True, extra=extra) as server:
        wanted = [server.url + "a", server.url + "b", Request(server.url, data="x")]
        options = {"ca_file": server.certificate, "obey_robots": True, "host_concurrency": 1}
        first, second, post = outcomes(wanted, retries=0, **options)
    assert (first.text, post.status_code) == (second.text, 200)  # On one connection.


@pytest.fixture
def abrupt(tmp_path):
    """A TLS server that sends `abrupt.answers[path]`, and closes with no close_notify."""
    certificate, key = make_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        while True:
            try:
                plain = listener.accept()[0]
            except OSError:
                return
            with context.wrap_socket(plain, server_side=True) as connection:
                connection.sendall(serve.answers[connection.recv(65536).split()[1].decode()])

    serve.url, serve.certificate = f"https://127.0.0.1:{listener.getsockname()[1]}/", certificate
    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield serve
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("odd", [b"", b"Content-Length:\r\n"], ids=["plain", "lenient"])
def test_a_plain_close_ends_a_tls_body_unless_more_was_promised(downloader, abrupt, odd):
    packed = gzip.compress(CONTENT)
    abrupt.answers = {
        "/whole": OK + odd + b"\r\n" + CONTENT,
        "/packed": OK + b"Content-Encoding: gzip\r\n\r\n" + packed,
        "/short": OK + b"Content-Length: 9\r\n\r\nhalf",
        "/chunk": OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
        "/cut": OK + b"Content-Encoding: gzip\r\n\r\n" + packed[:2000],
    }
    wanted = [abrupt.url + path[1:] for path in abrupt.answers]
    whole, unpacked, *cut = outcomes(wanted, ca_file=abrupt.certificate, retries=0, concurrency=1)
    assert whole.content == unpacked.content == CONTENT
    assert [isinstance(one, DownloadError) for one in cut] == [True] * 3


@pytest.mark.parametrize("per_connection", [2, 30])
def test_a_post_on_a_stream_that_goaway_refused_goes_again(
    http_downloader, tmp_path, per_connection
):
    log = tmp_path / "posts.log"
    extra = f"keepalive_requests {per_connection}; access_log {log}; return 200 ok;"
    with Nginx(tmp_path / "nginx", tmp_path, tls=True, extra=extra) as server:
        posts = [Request(f"{server.url}{n}", data="x") for n in range(100)]
        answers = outcomes(posts, ca_file=server.certificate, host_concurrency=16, retries=0)
    assert [getattr(one, "text", one) for one in answers] == ["ok"] * 100
    served = [line.split()[6] for line in log.read_text().splitlines()]
    assert sorted(served) == sorted(f"/{n}" for n in range(100))


def test_a_server_that_closes_its_connections_gets_all_of_host_concurrency(http_downloader, site):
    together = threading.Barrier(6, timeout=30)

    def wait_for_the_others(_hit):
        together.wait()
        return Reply("ok", headers={"Connection": "close"})

    site.default = wait_for_the_others
    site.pages["/first"] = Reply("ok", headers={"Connection": "close"})
    wanted = [site.url + "first", *(f"{site.url}{n}" for n in range(12))]
    answers = outcomes(wanted, host_concurrency=6, retries=0)
    assert [one.text for one in answers] == ["ok"] * 13


def test_interim_answers_are_passed_over(http_downloader, site):
    interim = b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    site.pages["/"] = raw(interim, b"HTTP/1.0 200 OK\r\nX-Real: 1\r\n\r\nok")
    page = outcome(site.url)
    assert (page.status_code, dict(page.headers), page.text) == (200, {"X-Real": "1"}, "ok")


def test_an_answer_that_is_not_http_is_called_so(http_downloader, site):
    site.pages["/"] = raw(b"220 mail ready\r\n\r\n")
    assert "not HTTP" in str(outcome(site.url, retries=0))


def test_a_very_long_header_line_is_read(http_downloader, site):
    site.pages["/"] = raw(OK, b"X-Long: " + b"a" * 120_000, b"\r\n\r\nok")
    page = outcome(site.url, retries=0)
    if http_downloader == "requests":
        assert page.reason == "max_header_size"
    else:
        assert page.text == "ok"
