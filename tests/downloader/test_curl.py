"""The default downloader reuses its handles, and hands out finished answers in batches."""

import socket
from contextlib import closing
from random import Random

import gevent
import pytest
from support.odd import outcomes, raw
from support.services import Nginx

from fetchman2 import Outgoing, Request
from fetchman2.downloader.curl import CurlDownloader


def test_answers_and_headers_stay_with_their_requests_while_others_are_abandoned(site):
    site.default = lambda hit: f"{hit.path} {hit.headers['X-Own']}"
    answered, abandoned, random = {}, [], Random(1)

    def fetch(number, patience):
        headers = {"X-Own": str(number)} if number % 3 else None
        request = Outgoing.of(Request(f"{site.url}{number}", headers=headers), may_be_private=True)
        with gevent.Timeout(patience, False):
            answered[number] = downloader.download(request).text
            return
        abandoned.append(number)

    def fetch_many(start):
        for number in range(start, start + 30):
            fetch(number, random.choice([None, 1e-6, 0.001, 0.005]))

    with closing(CurlDownloader()) as downloader:
        gevent.joinall([gevent.spawn(fetch_many, n * 30) for n in range(12)], 60, raise_error=True)
    assert answered and abandoned and len(answered) + len(abandoned) == 360
    assert answered == {n: f"/{n} {n if n % 3 else None}" for n in answered}


def test_a_kept_connection_that_the_server_has_closed_costs_no_retry(site):
    def close_afterwards(hit):
        hit.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        hit.connection.shutdown(socket.SHUT_RDWR)

    site.default = close_afterwards
    site.pages |= {"/kept": "ok", "/race": [raw(), "ok"]}
    paths = ["a", "b", "c", "kept", "race"]
    answers = outcomes([site.url + path for path in paths], concurrency=1, retries=0)
    assert [answer.text for answer in answers] == ["ok"] * 5


def test_large_bodies_wait_on_disk_and_all_arrive(tmp_path):
    content = Random(1).randbytes(3_000_000)
    (tmp_path / "large").write_bytes(content)
    for tls in (False, True):
        with Nginx(tmp_path / "nginx", tmp_path, tls=tls) as server:
            wanted = [Request(f"{server.url}large?{n}", timeout=30) for n in range(9)]
            answers = outcomes(wanted, ca_file=getattr(server, "certificate", None), retries=0)
        assert [answer.content == content for answer in answers] == [True] * 9


@pytest.mark.slow
def test_with_more_hosts_than_connections_each_is_connected_to_once(tmp_path, both_schedulers):
    hosts = [f"127.1.{n // 250}.{n % 250 + 1}" for n in range(800)]
    (tmp_path / "page").write_text("ok")
    server = Nginx(tmp_path / "nginx", tmp_path, extra="add_header X-Connection $connection;")
    settings = tmp_path / "nginx" / "nginx.conf"
    listen = "".join(f"listen {host}:{server.port};" for host in hosts)
    settings.write_text(settings.read_text().replace("server {", "server {" + listen))
    with server:
        wanted = [f"http://{host}:{server.port}/page?{n}" for host in hosts for n in range(3)]
        answers = outcomes(wanted, concurrency=8, host_concurrency=1)
    assert len({answer.headers["X-Connection"] for answer in answers}) <= 1.2 * len(hosts)


def test_http2_and_gzip_share_one_connection(secure):
    wanted = [secure.url + "page.html", *(f"{secure.url}facts?{n}" for n in range(20))]
    page, *facts = outcomes(wanted, ca_file=secure.certificate)
    assert (page.headers["Content-Encoding"], page.css("h1::text").get()) == ("gzip", "Secure")
    ((protocol, _connection),) = {tuple(answer.text.split("|")[:2]) for answer in facts}
    assert protocol == "HTTP/2.0"
