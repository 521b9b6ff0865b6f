"""Train the block classifier of fetchman2.content, or cross-validate it by site.

    python training/train.py PAGES.jsonl.gz... --weights fetchman2/content/weights.json
    python training/train.py PAGES.jsonl.gz... --predictions out.jsonl

PAGES has a row {id, url, html, text} for each page, where `text` is its right main text.
"""

import argparse
import gzip
import json
import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The matrices are too small to share out.

from fitting import Page, fit, folds

from fetchman2.content.classifier import Classifier

CREDIT = (
    "Made by training/train.py from WCXB v1.0 (CC-BY-4.0, (c) 2026 Murrough Foley), "
    "the benchmark of magic-html (Apache-2.0, OpenDataLab) and manuals packaged by Debian."
)


def cross_validate(pages, count, seed):
    """Each page's text as found by a classifier that learned nothing from its site."""
    for known, unseen in folds(pages, count, seed):
        classifier = Classifier(fit(known))
        for page in unseen:
            yield {"id": page.id, "text": page.text_by(classifier)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("pages", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path, help="write weights learned from all the pages")
    parser.add_argument("--predictions", type=Path, help="write cross-validated texts as JSONL")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1, help="of the split into folds")
    options = parser.parse_args()
    if not options.weights and not options.predictions:
        parser.error("give --weights, --predictions or both")
    pages = []
    for path in options.pages:
        with gzip.open(path) as lines:
            pages += [Page(json.loads(line)) for line in lines]
    if options.weights:
        entries = ({"credit": CREDIT} | fit(pages)).items()
        lines = [
            f'"{k}":{json.dumps(v, ensure_ascii=False, separators=(",", ":"))}' for k, v in entries
        ]
        options.weights.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    if options.predictions:
        rows = cross_validate(pages, options.folds, options.seed)
        options.predictions.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
