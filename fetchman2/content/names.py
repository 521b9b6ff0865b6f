"""What a page's author called its elements, and the words that its blocks start with."""

import re
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from string import digits, punctuation

from fetchman2.content.tree import Element
from fetchman2.content.unseen import HIDING

# Elements are flagged by their tag, and by the words of their names.
_TAG_FLAGS = [
    *("p", "h1", "h1 h2 h3 h4 h5 h6", "li", "table dl", "pre", "blockquote", "figure"),
    *("button label", "form", "article", "main", "section", "header", "footer", "nav", "aside"),
]
_WORD_FLAGS = [
    "comment comments reply replies review reviews testimonial testimonials",
    "modal dialog alertdialog popup cookie cookies consent drawer lightbox tooltip "
    "overlay dropdown",
    "undisplayed unspoken hidden hide",
    "related recommend recommended recommendations similar popular latest trending recent more "
    "excerpt teaser promo",
    "nav navbar navigation menu submenu footer breadcrumb breadcrumbs sidebar banner share social "
    "newsletter subscribe",
    "author meta byline signature profile user bio",
    "caption credit <figcaption>",
    "quote quoted",
    "disclaimer disclosure legal footnote footnotes references sponsor sponsored advertisement cta",
]
_FLAGS = [[f"<{tag}>" for tag in tags.split()] for tags in _TAG_FLAGS]
_FLAGS += [words.split() for words in _WORD_FLAGS]
_BITS = {
    word: sum(1 << bit for bit, words in enumerate(_FLAGS) if word in words)
    for flag in _FLAGS
    for word in flag
}
FLAG_COUNT = len(_FLAGS)
TAG_BITS = (1 << len(_TAG_FLAGS)) - 1
STRUCTURE_BITS = _BITS["<h2>"] | _BITS["<li>"] | _BITS["<table>"] | _BITS["<pre>"]
COMMENT, RELATED = len(_TAG_FLAGS), len(_TAG_FLAGS) + 3
H1, HEADING, ARTICLE, MAIN = 1, 2, _TAG_FLAGS.index("article"), _TAG_FLAGS.index("main")

_WORD = re.compile(r"[A-Z]?[a-z]{2,}")
_STEM = itemgetter(slice(6))
_NAMING = frozenset(["id", "role", "itemprop", "data-testid"])
_WORDS_ONLY = bytes.maketrans(
    f"{punctuation}\n\t{digits}".encode(), b" " * (len(punctuation) + 2) + b"0" * 10
)


@dataclass(slots=True)
class Name:
    words: tuple[str, ...]
    flags: int
    kind: tuple[str, ...]  # Elements of one kind play the same part in a page.


def name_of(element: Element) -> str:
    """The tag, the classes, and whatever else names or hides the element."""
    classes = rest = ""
    for key in element.keys():  # noqa: SIM118 (iterating an element gives its children)
        if key == "class":
            classes = element.get(key)[:120]
        elif key in _NAMING:
            # Without their numbers, the ids of a list's items are one name.
            rest += f" {element.get(key)[:60].rstrip(digits)}"
        elif key == "hidden" or (key == "style" and HIDING.search(element.get(key))):
            rest += " undisplayed"
        elif key == "aria-hidden" and element.get(key) == "true":
            rest += " unspoken"
    return f"{element.tag[:40]} {classes}{rest}"


@lru_cache(4096)  # A site's pages share most of their names.
def read_name(name: str) -> Name:
    tag, _, rest = name.partition(" ")
    words = (f"<{tag}>", *dict.fromkeys(map(str.lower, _WORD.findall(rest))))
    flags = 0
    for bits in filter(None, map(_BITS.get, words)):
        flags |= bits
    # By its start, "commentlist" is known to be like "comments".
    stems = dict.fromkeys(map(_STEM, words[1:]))
    return Name((words[0], *stems), flags, words[:4])


def first_words(texts: list[str]) -> list[list[str]]:
    starts = "\0".join([text[:60] for text in texts]).lower().encode().translate(_WORDS_ONLY)
    return list(map(str.split, starts.decode().split("\0")))
