"""A small bookshop on loopback, for the demo, the samples and the docs.

    python samples/demo_site.py [--port 8000] [--redesign]

/ and /page/N list 30 books, ten a page; /book/N shows one; /cover/N.svg is its picture.
/sitemap.xml and /robots.txt describe the site; /api/books?page=N is the catalogue as JSON.
/account needs a login at /login (reader, secret). /app fills itself in with JavaScript.
After --redesign, or a POST to /redesign, the price moves from `.price` to `.amount`.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

SUBJECTS = ["Bridges", "Tides", "Clocks", "Orchards", "Glaciers", "Maps"]
SERIES = ["A Short History of", "Notes on", "The Book of", "Thinking about", "A Field Guide to"]
BOOKS = [
    {"id": n, "title": f"{series} {subject}", "price": f"{8 + n * 7 % 23}.{n * 13 % 100:02}"}
    for n, (series, subject) in enumerate(((a, b) for a in SERIES for b in SUBJECTS), 1)
]
PAGES = range(1, len(BOOKS) // 10 + 1)
LOGIN_FORM = """<form method="post" action="/login"><input type="hidden" name="csrf" value="t0k3n">
<input name="user"><input type="password" name="password"><button>Log in</button></form>"""
APP = """<ul id="books"></ul><script>fetch("/api/books").then(r => r.json()).then(page => {
for (const book of page.books) books.appendChild(document.createElement("li")).textContent =
book.title; });</script>"""


def page(title: str, main: str) -> str:
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{title}</title></head>
<body><nav><a href="/">Bookshop</a> <a href="mailto:shop@books.example">Write to us</a></nav>
<main><h1>{title}</h1>
{main}
</main><footer>A made-up shop with made-up books.</footer></body></html>"""


def listing(number: int) -> str:
    shown = BOOKS[number * 10 - 10 : number * 10]
    rows = [f'<li><a class="book" href="/book/{b["id"]}">{b["title"]}</a></li>' for b in shown]
    more = f'<a class="next" href="/page/{number + 1}">Next</a>' if number + 1 in PAGES else ""
    return page(f"Books, page {number}", f"<ul>{''.join(rows)}</ul>{more}")


def book_page(book: dict, redesigned: bool) -> str:
    subject = book["title"].split()[-1].lower()
    return page(
        book["title"],
        f"""<img class="cover" src="/cover/{book["id"]}.svg" alt="Cover">
<p class="{"amount" if redesigned else "price"}"> £{book["price"]} </p>
<div class="description"><p>This book explains how {subject} came to be, why they look the way they
do, and what keeps them going. Each chapter takes one example and follows it for a year.</p>
<p>It needs no earlier knowledge of {subject}, and it ends with a list of places to see them.</p>
</div>""",
    )


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    redesigned = False

    def do_GET(self) -> None:
        origin, url = f"http://{self.headers['Host']}", urlsplit(self.path)
        pages = {"/": listing(1), "/login": page("Log in", LOGIN_FORM), "/app": page("App", APP)}
        pages |= {f"/page/{number}": listing(number) for number in PAGES}
        books = {f"/book/{book['id']}": book_page(book, Shop.redesigned) for book in BOOKS}
        if html := (pages | books).get(url.path):
            self.answer(html)
        elif url.path == "/account" and "session=welcome" in self.headers.get("Cookie", ""):
            self.answer(page("Your account", '<p class="orders">3 orders</p>'))
        elif url.path == "/account":
            self.answer("", 302, Location="/login")
        elif url.path == "/robots.txt":
            rules = f"User-agent: *\nDisallow: /admin\nSitemap: {origin}/sitemap.xml\n"
            self.answer(rules, kind="text/plain")
        elif url.path == "/sitemap.xml":
            rows = "".join(f"<url><loc>{origin}{path}</loc></url>" for path in books)
            namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
            self.answer(f'<urlset xmlns="{namespace}">{rows}</urlset>', kind="application/xml")
        elif url.path == "/api/books":
            number = int(parse_qs(url.query).get("page", ["1"])[0])
            following = f"/api/books?page={number + 1}" if number + 1 in PAGES else None
            found = {"books": BOOKS[number * 10 - 10 : number * 10], "next": following}
            self.answer(json.dumps(found), kind="application/json")
        elif url.path.startswith("/cover/"):
            shape = f'<rect width="60" height="90" fill="#{sum(url.path.encode()) % 900 + 100}"/>'
            svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="60" height="90">{shape}</svg>'
            self.answer(svg, kind="image/svg+xml")
        else:
            self.answer(page("Not found", ""), 404)

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode())
        if self.path == "/redesign":
            Shop.redesigned = True
            self.answer("")
        elif form == {"csrf": ["t0k3n"], "user": ["reader"], "password": ["secret"]}:
            self.answer("", 303, Location="/account", **{"Set-Cookie": "session=welcome; Path=/"})
        else:
            self.answer(page("Log in", LOGIN_FORM), 401)

    def answer(self, text: str, status: int = 200, kind: str = "text/html", **headers: str) -> None:
        body = text.encode()
        self.send_response(status)
        headers |= {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(*options: str) -> Iterator[str]:
    """Run the shop in a process of its own, and give its URL."""
    with subprocess.Popen([sys.executable, __file__, *options], stdout=subprocess.PIPE) as shop:
        try:
            yield shop.stdout.readline().decode().strip()
        finally:
            shop.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--redesign", action="store_true")
    arguments = parser.parse_args()
    Shop.redesigned = arguments.redesign
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", arguments.port), Shop)
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
