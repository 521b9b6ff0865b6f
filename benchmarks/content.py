"""Score and time main-text extraction beside trafilatura, and score learned site templates.

python benchmarks/content.py PAGES.jsonl.gz... [--metadata LABELS.jsonl] [--quick]
"""

import argparse
import gzip
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from common import ROOT, peer_python
from support.manuals import MANUALS, try_templates, word_f1

# Each tool sees each page once, in a fresh process. The first page pays for imports, untimed.
TIMER = """
import gzip, json, sys, time
{setup}
rows = [json.loads(line) for line in gzip.open(sys.argv[1])]
read(rows[0]["html"], rows[0]["url"])
began = time.process_time()
texts = {{row["id"]: read(row["html"], row["url"]) or "" for row in rows}}
json.dump([(time.process_time() - began) / len(rows), texts], sys.stdout)
"""
PEER = "import trafilatura; read = lambda html, url: trafilatura.extract(html, url)"
PEER_WITHOUT_COMMENTS = PEER.removesuffix(")") + ", include_comments=False)"
FIELDS = ("title", "author", "date")
PEER_FIELDS = f"""import trafilatura
from operator import attrgetter
read = lambda html, url: attrgetter(*{FIELDS})(trafilatura.extract_metadata(html, url))"""
OUR_FIELDS = f"""from fetchman2.content import extract
from operator import attrgetter
read = lambda html, url: attrgetter(*{FIELDS})(extract(html, url))"""
OURS = "from fetchman2.content import extract; read = lambda html, url: extract(html, url).text"
WHOLE_ROW = """from fetchman2.content import extract
def read(html, url):
    page = extract(html, url)
    page.title, page.keywords, page.word_count, page.language, page.date, page.author
    return page.text"""


def run(python: str, setup: str, pages: Path) -> tuple[float, dict[str, str]]:
    command = [python, "-c", TIMER.format(setup=setup), pages]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def cross_validated(pages: Path, manuals: list[Path]) -> dict[str, str]:
    """The shipped weights have seen these pages, so their own score would mean nothing."""
    output = pages.with_name("predictions.jsonl")
    train = ROOT / "training" / "train.py"
    subprocess.run([sys.executable, train, pages, *manuals, "--predictions", output], check=True)
    return {row["id"]: row["text"] for row in map(json.loads, output.read_text().splitlines())}


def compare(rows: list[dict], pages: Path, manuals: list[Path]) -> None:
    trafilatura = peer_python("trafilatura", ["trafilatura==2.4.0"])
    peer_time, peer_texts = run(trafilatura, PEER, pages)
    print("| Work | CPU ms a page | Times trafilatura's speed | Target |\n|---|---|---|---|")
    print(f"| trafilatura: text | {peer_time * 1000:.1f} | 1 | |")
    for name, setup, target in [("text", OURS, 4), ("text, keywords and metadata", WHOLE_ROW, "")]:
        seconds, texts = run(sys.executable, setup, pages)
        assert texts.keys() == peer_texts.keys()
        print(
            f"| fetchman2: {name} | {seconds * 1000:.1f} | {peer_time / seconds:.1f} | {target} |"
        )

    our_texts = cross_validated(pages, manuals)
    articles = {row["id"] for row in rows if "article" in row["page_type"]}
    without_comments = run(trafilatura, PEER_WITHOUT_COMMENTS, pages)[1]
    peer_texts |= {name: without_comments[name] for name in articles}
    scores = {
        r["id"]: [word_f1(t[r["id"]], r["text"]) for t in (our_texts, peer_texts)] for r in rows
    }
    print("\n| Pages | Count | F1, cross-validated by site | trafilatura's F1 | Target |")
    print("|---|---|---|---|---|")
    for kind in ["all", *sorted({row["page_type"] for row in rows})]:
        group = [scores[row["id"]] for row in rows if kind in ("all", row["page_type"])]
        ours, theirs = map(fmean, zip(*group, strict=True))
        target = {"article": "trafilatura's + 0.02"}.get(kind, "")
        print(f"| {kind} | {len(group)} | {ours:.3f} | {theirs:.3f} | {target} |")

    answers = [run(sys.executable, OUR_FIELDS, pages)[1], run(trafilatura, PEER_FIELDS, pages)[1]]
    print("\n| Field | Labelled pages | Right | trafilatura |\n|---|---|---|---|")
    for place, field in enumerate(FIELDS):
        if labelled := [row for row in rows if row.get(field)]:
            ours, theirs = (
                fmean(words(found[r["id"]][place]) == words(r[field]) for r in labelled)
                for found in answers
            )
            print(f"| {field} | {len(labelled)} | {ours:.0%} | {theirs:.0%} |")


def words(text: str | None) -> list[str]:
    """A field is right if it has the label's words, whatever parts them."""
    return [word for word in re.findall(r"\w+", (text or "").lower()) if word != "and"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, nargs="+")
    parser.add_argument("--metadata", type=Path, help="rows of {id, author, date}")
    parser.add_argument("--manuals", type=Path, nargs="*", default=[], help="to train on as well")
    parser.add_argument("--quick", action="store_true", help="too few pages to train well on")
    options = parser.parse_args()
    every = 9 if options.quick else 1
    lines = [line for p in options.pages for line in gzip.decompress(p.read_bytes()).splitlines()]
    lines = lines[::every]
    labels = options.metadata.read_text("utf-8").splitlines() if options.metadata else []
    by_id = {label["id"]: label for label in map(json.loads, labels)}
    rows = [row | by_id.get(row["id"], {}) for row in map(json.loads, lines)]
    with tempfile.TemporaryDirectory() as folder:
        pages = Path(folder, "pages.jsonl.gz")
        pages.write_bytes(gzip.compress(b"\n".join(lines), 1))
        compare(rows, pages, options.manuals)

    print("\n| Site | Unseen pages | Templates | F1 | Target |\n|---|---|---|---|---|")
    for name, (folder, rule) in MANUALS.items():
        templates, scores = try_templates(folder, rule, every)
        print(
            f"| {name} | {len(scores)} | {len(templates)} | {fmean(scores.values()):.3f} | 0.97 |"
        )


if __name__ == "__main__":
    main()
