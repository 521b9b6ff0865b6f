"""The default downloader reuses its handles, and hands out finished answers in batches."""

import socket
from contextlib import closing
from random import Random

import gevent
from support.odd import outcomes, raw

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


def test_http2_and_gzip_share_one_connection(secure):
    wanted = [secure.url + "page.html", *(f"{secure.url}facts?{n}" for n in range(20))]
    page, *facts = outcomes(wanted, ca_file=secure.certificate)
    assert (page.headers["Content-Encoding"], page.css("h1::text").get()) == ("gzip", "Secure")
    ((protocol, _connection),) = {tuple(answer.text.split("|")[:2]) for answer in facts}
    assert protocol == "HTTP/2.0"
