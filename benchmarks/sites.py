"""The two workloads' sites, built from a corpus of pages."""

import gzip
import json
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

from common import Nginx

PAGES = {"small": 12_000, "web": 5_000}
LINKS = 20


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


def build(corpus: list[bytes], root: Path, count: int, *, zipped: bool) -> None:
    """Each page links to the next two of a tree, so all are reached, and to others at random."""
    (root / "site").mkdir(parents=True)
    choose = random.Random(1)
    for number, page in zip(range(count), cycle(corpus)):
        targets = [(2 * number + step) % count for step in (1, 2)]
        targets += [choose.randrange(count) for _ in range(LINKS - 2)]
        anchors = "".join(f'<a href="/site/{n}.html">page {n}</a>' for n in targets).encode()
        page = re.sub(rb"(?i)<base\s[^>]*>", b"", page).replace(b'href="/site/', b'href="/x/')
        body = re.search(rb"(?is)</head>.*?<body[^>]*>", page)
        at = body.end() if body else 0
        page = page[:at] + anchors + page[at:]
        if zipped:
            (root / "site" / f"{number}.html.gz").write_bytes(gzip.compress(page, 6))
        else:
            (root / "site" / f"{number}.html").write_bytes(page)


@contextmanager
def serving(workload: str, corpus: Path, folder: Path, count: int) -> Iterator[Nginx]:
    """`small` is plain HTTP; `web` is HTTPS with gzip."""
    is_web = workload == "web"
    build(read_corpus(corpus), folder / "root", count, zipped=is_web)
    extra = "charset utf-8;" + (" gzip_static always;" if is_web else "")
    with Nginx(folder / "nginx", folder / "root", tls=is_web, extra=extra) as server:
        yield server
