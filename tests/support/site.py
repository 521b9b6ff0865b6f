"""A real HTTP server on loopback, in threads of the test's process."""

import contextlib
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Reply:
    body: Any = ""
    status: int = 200
    headers: Any = field(default_factory=dict)  # A dict, or pairs.
    delay: float = 0


@dataclass
class Hit:
    method: str
    path: str
    headers: Any
    body: bytes
    at: float
    active: int  # Requests being answered at its arrival, itself included.
    connection: Any


def redirect(to, status=302, **headers):
    return Reply(
        "", status, {"Location": to, **{k.replace("_", "-"): v for k, v in headers.items()}}
    )


def links(*hrefs):
    return "".join(f'<a href="{href}">link</a>' for href in hrefs)


class Site:
    """`pages[path]` is text, bytes, a Reply, or a function from a Hit to one of them.

    A list answers with its entries in turn, and then keeps to the last. A function that returns
    None has written to `hit.connection` itself. `default` answers for paths not in `pages`.
    """

    def __init__(self, host="127.0.0.1", port=0, tls=None):
        self.pages, self.hits = {}, []
        self.default = Reply("not found", 404)
        self._active, self._lock = 0, threading.Lock()
        self._server = _Server((host, port), _Handler)
        self._server.site = self
        if tls:  # An SSLContext.
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.host, self.port = host, self._server.server_port
        self.origin = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self.url = self.origin + "/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def paths(self):
        """What was asked for, in order, robots.txt aside."""
        return [hit.path for hit in self.hits if hit.path != "/robots.txt"]

    def hits_of(self, path):
        return [hit for hit in self.hits if hit.path == path]

    def tree(self, pages, fan_out=4, delay=0):
        """Pages /0 to /N-1, each linked from exactly one other, so a lost page loses a branch."""
        for n in range(pages):
            children = range(n * fan_out + 1, min(n * fan_out + fan_out + 1, pages))
            body = f"<h1>{n}</h1>" + links(*(f"/{child}" for child in children))
            self.pages[f"/{n}"] = Reply(body, delay=delay)
        return self.url + "0"

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _reply_to(self, hit):
        page = self.pages.get(hit.path, self.default)
        if isinstance(page, list):
            page = page[min(len(self.hits_of(hit.path)), len(page)) - 1]
        if callable(page):
            page = page(hit)
        return Reply(page) if isinstance(page, str | bytes) else page


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def server_bind(self):
        super(ThreadingHTTPServer.__mro__[2], self).server_bind()  # Skips a DNS look-up.
        self.server_port = self.server_address[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(
            ConnectionError, ssl.SSLError
        ):  # Tests kill crawlers in mid-request.
            super().handle()

    def answer(self):
        site = self.server.site
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        with site._lock:
            site._active += 1
            now = time.monotonic()
            hit = Hit(
                self.command, self.path, self.headers, body, now, site._active, self.connection
            )
            site.hits.append(hit)
        try:
            reply = site._reply_to(hit)
            time.sleep(reply.delay if reply else 0)
        finally:
            with site._lock:
                site._active -= 1
        if reply is None:
            self.close_connection = True
            return
        content = reply.body.encode() if isinstance(reply.body, str) else reply.body
        headers = list(reply.headers.items() if isinstance(reply.headers, dict) else reply.headers)
        if not any(name.lower() == "content-type" for name, _ in headers):
            headers.append(("Content-Type", "text/html"))
        self.send_response(reply.status)
        for name, value in [*headers, ("Content-Length", len(content))]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
