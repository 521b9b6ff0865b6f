"""Migration: time and memory against size, and uploading beside bare REST calls.

python benchmarks/migrate.py [--quick] [--only local|plone]
"""

import argparse
import base64
import http.client
import json
import random
import tempfile
import time
from pathlib import Path

from common import FETCHMAN2, Nginx, timed
from support.plone import PASSWORD, Plone

RULES = ["--template1:title=text //h1", "--template1:text=html //main"]
GUESSES = [f"--{step}guess:condition=python:True" for step in ("index", "title", "attachment")]
WORDS = [f"{a}{b}{c}" for a in "bdfklmnprst" for b in "aeiou" for c in ("n", "ra", "list", "ment")]


def path_of(number: int) -> str:
    return f"Part{number // 100}/Page{number}.html" if number else "index.html"


def body_of(number: int, count: int, link=lambda n: f"/{path_of(n)}") -> str:
    """About 5 kB. It links to the next two pages of a tree, so all are reached, and to others."""
    choose = random.Random(number)
    targets = [(2 * number + step) % count for step in (1, 2)] + choose.choices(range(count), k=8)
    return "".join(
        f'<p>{" ".join(choose.choices(WORDS, k=80))} <a href="{link(n)}">Page {n}</a>.</p>'
        for n in targets
    )


def build(root: Path, count: int) -> None:
    menu = "".join(f'<li><a href="/{path_of(n)}">Section {n}</a></li>' for n in range(10))
    for number in range(count):
        file = root / path_of(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f"<!doctype html><title>Page {number}</title><nav><ul>{menu}</ul></nav>"
            f"<h1>Page {number}</h1><main>{body_of(number, count)}</main><footer>Foot</footer>"
        )


def local(folder: Path, sizes: list[int]) -> None:
    cases = {
        "HTML": (["--localupload:output=out"], "*.html"),
        "Markdown, with the guessing steps": (["--markdown:output=out", *GUESSES], "*.md"),
    }
    print("| Output | Pages | Seconds | CPU ms a page | Pages a second | Peak MB |")
    print("|---|---|---|---|---|---|")
    for count in sizes:
        build(root := folder / f"site-{count}", count)
        with Nginx(folder / f"nginx-{count}", root) as server:
            for name, (options, pattern) in cases.items():
                work = Path(tempfile.mkdtemp(dir=folder))
                command = [*FETCHMAN2, "migrate", f"--crawler:url={server.url}", *RULES, *options]
                took = timed(command, work)
                if (written := len(list((work / "out").rglob(pattern)))) != count:
                    raise SystemExit(f"{name}: {written} of {count} pages were written.")
                print(
                    f"| {name} | {count:,} | {took.wall:.1f} | {took.cpu / count * 1000:.1f} "
                    f"| {count / took.wall:.0f} | {took.megabytes:.0f} |",
                    flush=True,
                )
    print("\nTargets: no more time a page at the larger size; 100 pages a second; under 300 MB.\n")


def bare_calls(plone: Plone, target: str, count: int) -> float:
    """The least that gives the same site: create, publish and alias, over one connection."""
    connection = http.client.HTTPConnection("127.0.0.1", plone.port)
    headers = {"Accept": "application/json", "Content-Type": "application/json"}
    headers["Authorization"] = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()

    def post(path: str, body: object = None) -> None:
        connection.request("POST", path, json.dumps(body or {}), headers)
        answer = connection.getresponse()
        if (said := answer.read()) is not None and answer.status >= 300:
            raise SystemExit(f"{path}: {said[:300]!r}")

    def new_path(number: int) -> str:
        return path_of(number).lower().removesuffix(".html")

    began, folders = time.perf_counter(), {target}
    for number in range(count):
        parent, _, name = (path := f"{target}/{new_path(number)}").rpartition("/")
        if parent not in folders:
            folders.add(parent)
            post(target, {"@type": "Folder", "id": parent.rpartition("/")[2], "title": "Part"})
            post(f"{parent}/@workflow/publish")
        up = "../" * bool(number)
        text = {
            "data": body_of(number, count, lambda n, up=up: up + new_path(n)),
            "content-type": "text/html",
        }
        post(parent, {"@type": "Document", "id": name, "title": f"Page {number}", "text": text})
        post(f"{path}/@workflow/publish")
        old = f"{target.removeprefix('/classic')}/{path_of(number)}"
        post(f"{path}/@aliases", {"items": [{"path": old}]})
    return time.perf_counter() - began


def upload(folder: Path, count: int) -> None:
    build(folder / "small", count)
    seconds, run = {"bare": 0.0, "fetchman2": 0.0}, random.randbytes(3).hex()
    with Plone(folder / "plone") as plone:
        # Plone warms up and its catalog grows, so each side goes both early and late.
        for turn, who in enumerate(["warm-up", "bare", "fetchman2", "fetchman2", "bare"]):
            name = f"run-{run}-{turn}"
            plone.ask("POST", "/classic", {"@type": "Folder", "id": name, "title": name})
            target = f"/classic/{name}"
            if who == "warm-up":
                bare_calls(plone, target, 10)
                continue
            if who == "bare":
                seconds[who] += bare_calls(plone, target, count)
            else:
                options = ["--crawler:url=file:small", f"--ploneupload={plone.target(target)}"]
                seconds[who] += timed([*FETCHMAN2, "migrate", *RULES, *options], folder).wall
            found = plone.get(f"{target}/@search?portal_type=Document&review_state=published")
            if found["items_total"] != count:
                raise SystemExit(f"{who}: {found['items_total']} of {count} pages are published.")
    print("| Upload to Plone Classic | Pages a second |\n|---|---|")
    print(f"| Bare REST calls | {2 * count / seconds['bare']:.1f} |")
    print(f"| fetchman2, with start-up and crawl | {2 * count / seconds['fetchman2']:.1f} |")
    print(f"\nThat is {seconds['bare'] / seconds['fetchman2']:.0%} of the bare rate. Target: 80%.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", choices=["local", "plone"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if arguments.only != "plone":
            local(Path(temporary), [200, 1000] if arguments.quick else [1000, 10_000])
        if arguments.only != "local":
            upload(Path(temporary), 15 if arguments.quick else 100)
