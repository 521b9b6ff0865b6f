"""How much of their content the pages of some manuals lose. None was used in training.

python benchmarks/long_documents.py [--root FOLDER] [--most PAGES]
"""

import argparse
import sys
from collections import Counter
from statistics import fmean

from common import ROOT

from fetchman2.content import extract

sys.path.insert(0, str(ROOT / "training"))

from labels import split
from manuals import HELD_OUT, rows


def shares(row: dict) -> tuple[int, float, float, float]:
    """The content's words; the share in the title and text, and in the text; and its precision."""
    page = extract(row["html"], row["url"])
    wanted, text = Counter(split(row["text"])), Counter(split(page.text))
    with_title = text + Counter(split(page.title or ""))
    size, right = max(1, wanted.total()), (wanted & text).total()
    return size, (wanted & with_title).total() / size, right / size, right / max(1, text.total())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="/", help="where the packages are unpacked")
    parser.add_argument("--most", type=int, help="pages of each manual, drawn at random")
    options = parser.parse_args()
    print("| Manual | Pages | Lose a tenth | Of 50 words or more | Title as lost | Precision |")
    print("|---|---|---|---|---|---|")
    for name, manual in HELD_OUT.items():
        pages = map(shares, rows({name: manual}, options.root, options.most))
        sizes, kept, in_text, precision = zip(*pages, strict=True)
        longer = [share for size, share in zip(sizes, kept, strict=True) if size >= 50] or kept
        lose = [f"{fmean(s < 0.9 for s in column):.1%}" for column in (kept, longer, in_text)]
        print(f"| {name} | {len(kept)} | {' | '.join(lose)} | {fmean(precision):.3f} |", flush=True)


if __name__ == "__main__":
    main()
