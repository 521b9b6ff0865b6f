"""Generated walks over several sites: each request must be the one that Chromium makes.

Every step sets some cookies, and leads on by a redirect, a refresh, a link or a form. What the
"Standards" table of the manual lists as a departure is not generated.
"""

import html
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from urllib.parse import urljoin

import pytest
from support.crawling import crawl
from support.services import make_certificate

from fetchman2 import BaseProcessor, Request

HOSTS = ["a.example", "www.a.example", "in.www.a.example", "other.a.example", "b.example"]
PATHS = ["/", "/dir", "/dir/", "/dir/page", "/dir/sub/", "/directory", "/a%2cb/é", "/dir/../x y"]
NAMES = ["k", "k", "k", "K", "id", "a b", "__Host-k", "__Secure-k", "__secure-k", "__Http-k"]
VALUES = ["N", "N", "same", "", " N ", '"N x"', "N=,", "é N"]
ATTRIBUTES = [
    *["Secure", "secure=no", "HttpOnly", "SameSite=None", "Secure; Path=/", "unknown=1", ""],
    *["Path=/", "path = /dir", "Path=/dir/", "Path=dir", "Path=", "Path=/" + "x" * 1030],
    *["Domain=a.example", "Domain=.A.example", "Domain=www.a.example", "Domain=example"],
    *["Max-Age=0", "Max-Age=-5", "Max-Age=999", "Max-Age=9x", "Max-Age=" + "9" * 30],
    *["Expires=Sat, 15-Apr-17 21:01:22", "Expires=Sat, 15-Apr-68 21:01:22 GMT", "Expires=0"],
    *["Expires=Apr 15 21:01:22 2017", "Expires=31 Feb 2017 21:01:22", "Expires=15 Apr 2017"],
    *["expires=Thu, 01 Jan 1970 00:00:00 GMT", "Expires=1 january 1999 1:2:3 +0100"],
]
REFRESHES = ["0;url={}", "0; URL = '{}'", '0,"{}"', " 0 {}", "0.0;{}", ".0; url={}", "0;url='{}"]
STATUSES = [301, 302, 303, 307, 308]
GO = "<link rel=icon href=data:,><script>onload = () => go.click()</script>"


class Web(ThreadingHTTPServer):
    """A proxy that plays every site itself, so that no host is special as localhost is."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.certificate, key = make_certificate(folder, *HOSTS)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate, key)
        self.answers, self.seen = {}, {}

    def handle_error(self, *_):
        """Chromium drops the connections that it opened in advance."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, tunnel = "HTTP/1.1", True, ""

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.server.tls.wrap_socket(self.connection, server_side=True) as self.request:
            self.tunnel = f"https://{self.path}"
            self.setup()
            self.handle()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        step = "".join(re.findall(r"step=([\d-]+)", self.path))
        told = [self.headers[name] for name in ("Referer", "Origin", "Cookie", "Content-Type")]
        status, headers, page = self.server.answers.get(step, (404, [], ""))
        if step in self.server.seen:  # The crawler checks on a host's health, beside the walk.
            headers = [header for header in headers if header[0] != "Set-Cookie"]
        elif step:
            self.server.seen[step] = self.command, self.tunnel + self.path, body, *told
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(page.encode()))]:
            self.send_header(name, str(value).encode().decode("latin-1"))
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(page.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path):
    with Web(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def cookie(dice):
    pair = dice.choice([f"{dice.choice(NAMES)}={dice.choice(VALUES)}"] * 9 + ["bareN"])
    attributes = dice.choices(ATTRIBUTES, k=dice.choice([0, 1, 1, 2, 3]))
    return "; ".join([re.sub("N", str(dice.randrange(1000)), pair), *attributes])


def answer(dice, way, link):
    """The status, headers and page that lead to this link."""
    headers = [("Set-Cookie", cookie(dice)) for _ in range(dice.randrange(6))]
    refresh = dice.choice(REFRESHES).format(link)
    if way == "redirect":
        return dice.choice(STATUSES), [*headers, ("Location", link)], ""
    if way == "header":
        return 200, [*headers, ("Refresh", refresh)], "<p>Moved"
    pages = {
        "meta": f'<noscript><meta http-equiv=refresh content="0;/wrong"></noscript>'
        f'<meta content="{html.escape(refresh)}" HTTP-EQUIV=Refresh>',
        "link": f'{GO}<meta http-equiv=refresh content="99;/wrong"><a id=go href="{link}">on</a>',
        "form": f'{GO}<form method=post action="{link}"><button id=go name=q value=1>on</button>',
    }
    return 200, headers, pages[way]


def walk(web, seed, ways, length):
    """Lays out the answers of one walk, and returns its first URL."""
    dice, follows_form = Random(seed), False
    first = url = f"http://{dice.choice(HOSTS)}/?step={seed}-0"
    for number in range(length):
        way = dice.choice(ways)
        follows_form = way == "form" or (follows_form and way == "redirect")
        # Chromium asks its user before a form goes from HTTPS to HTTP.
        scheme = "https" if follows_form else dice.choice(["http", "https"])
        host = dice.choice(HOSTS)
        origin = dice.choice(["", f"{scheme}://{host}", f"{scheme}://{host}:8000", f"//{host}"])
        fragment = dice.choice(["", "", "#part", "#/route"])
        link = f"{origin}{dice.choice(PATHS)}?step={seed}-{number + 1}{fragment}"
        if follows_form and url.startswith("http:"):
            link = urljoin(url, link).replace("http:", "https:")
        web.answers[f"{seed}-{number}"], url = answer(dice, way, link), urljoin(url, link)
    web.answers[f"{seed}-{length}"] = 200, [], "<h1 id=end>The end</h1>"
    return first


class Walker(BaseProcessor):
    def process(self, response):
        if href := response.css("a::attr(href)").get():
            yield response.follow(href, session=response.request.session)
        elif response.css("form"):
            yield response.form()


@pytest.mark.parametrize(
    ("ways", "seeds", "length"),
    [
        (["redirect"], range(12), 15),
        (["redirect", "redirect", "redirect", "header", "meta", "link", "form"], range(4), 15),
    ],
    ids=["redirects", "every way"],
)
def test_each_request_of_a_walk_is_chromium_s(chromium, web, ways, seeds, length):
    starts = [walk(web, seed, ways, length) for seed in seeds]
    with chromium.new_context(proxy={"server": web.url}, ignore_https_errors=True) as context:
        tab = context.new_page()
        for start in starts:
            context.clear_cookies()
            tab.goto(start, wait_until="commit")
            tab.wait_for_selector("#end")
            tab.evaluate("document.querySelector('#end').remove()")
    theirs, web.seen = web.seen, {}
    assert theirs.keys() == web.answers.keys()

    walker = Walker(start_requests=[Request(url, session=url) for url in starts])
    crawl(walker, use_proxy=[web.url], ca_file=web.certificate, obey_robots=False)
    for step, request in theirs.items():
        seed, number = map(int, step.split("-"))
        assert web.seen.get(step) == request, web.answers.get(f"{seed}-{number - 1}")
