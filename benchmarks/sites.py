"""The workloads' sites, built from a corpus of pages."""

import gzip
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

import markup
from common import Nginx, Server

Markup = Callable[[Random, int, int], str]
LATENCY = 0.3
BODY = re.compile(rb"(?is)<!--.*?-->|<(script|noscript|style)\b.*?</\1|(<body\b[^>]*>)")


class Workload(NamedTuple):
    pages: int
    corpus: str | None  # Without one, a page holds only the markup.
    markup: Markup
    is_secure: bool = True  # HTTPS with gzip, or else plain HTTP.


WORKLOADS = {
    "small": Workload(4000, "small", markup.links, is_secure=False),
    "web": Workload(800, "web", markup.links),
    "listing": Workload(400, "web", markup.rows),
    "tree": Workload(300, "web", markup.rows),
    "details": Workload(400, "web", markup.table),
    "embedded": Workload(600, "web", markup.scripts),
    "discovery": Workload(240, "small", markup.new_links),
    "api": Workload(240, None, markup.products),
    "broad": Workload(1200, "web", markup.links_of_host),
    "slow": Workload(1200, "web", markup.links_of_host),
    "soup": Workload(80, "web", markup.links),
    "render": Workload(24, None, markup.scripted_rows, is_secure=False),
}
LIKE_A_REAL_HOST = """
    add_header Set-Cookie "visit=$request_id; Path=/; Secure; HttpOnly";
    add_header Set-Cookie "region=eu; Domain=$host; Path=/; Expires=Sat, 01 Jan 2039 00:00:00 GMT";
    location = /robots.txt { return 200 "User-agent: *\\nDisallow: /cart\\nDisallow: /*?sort="; }
"""


def read_corpus(path: Path) -> list[bytes]:
    """A folder of .html files, or a .jsonl.gz whose rows have an "html" field."""
    if path.is_dir():
        pages = [file.read_bytes() for file in sorted(path.rglob("*.html"))]
    else:
        with gzip.open(path) as lines:
            pages = [json.loads(line)["html"].encode(errors="replace") for line in lines]
    if not pages:
        raise SystemExit(f"There are no pages in {path}.")
    return pages


def build(
    corpus: list[bytes], root: Path, count: int, *, zipped: bool, added: Markup = markup.links
) -> None:
    (root / "site").mkdir(parents=True)
    dice = Random(1)
    for number, page in zip(range(count), cycle(corpus)):
        page = re.sub(rb"(?i)<base\s[^>]*>", b"", page).replace(b'href="/site/', b'href="/x/')
        at = next((found.end() for found in BODY.finditer(page) if found[2]), 0)
        page = page[:at] + added(dice, number, count).encode() + page[at:]
        if zipped:
            (root / "site" / f"{number}.html.gz").write_bytes(gzip.compress(page, 6))
        else:
            (root / "site" / f"{number}.html").write_bytes(page)


@contextmanager
def serving(name: str, corpus: Path | None, folder: Path, count: int) -> Iterator[Nginx]:
    _, _, added, is_secure = WORKLOADS[name]
    pages = read_corpus(corpus) if corpus else [b""]
    build(pages, folder / "root", count, zipped=is_secure, added=added)
    extra = "charset utf-8;" + (" gzip_static always;" if is_secure else "")
    if name == "api":
        extra += " types { application/json html; }"
    if name in ("broad", "slow"):
        extra += LIKE_A_REAL_HOST
    with ExitStack() as stack:
        if name == "slow":  # Before each page, nginx waits for this server's answer.
            late = Server(folder / "late")
            script = Path(__file__).with_name("many_hosts.py")
            late.command = [sys.executable, script, late.port, LATENCY]
            stack.enter_context(late)
            extra += " location /site/ { auth_request /wait; }"
            extra += f" location = /wait {{ proxy_pass http://127.0.0.1:{late.port}; }}"
        nginx = Nginx(
            folder / "nginx", folder / "root", tls=is_secure, extra=extra, names=["*.bench.test"]
        )
        if not os.geteuid():  # In a user namespace there is nobody else.
            nginx.command += ["-g", "user root;"]
        yield stack.enter_context(nginx)


def starts(name: str, root: str, count: int) -> list[str]:
    if name in ("broad", "slow"):
        return [
            root.replace("127.0.0.1", f"{name}{n}.bench.test") + f"site/{n}.html"
            for n in range(0, count, markup.PAGES_A_HOST)
        ]
    return [f"{root}site/{n}.html" for n in range(1 if name in ("small", "web") else count)]
