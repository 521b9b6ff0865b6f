"""Recognises an author's name, in a line of text or in an element that is marked as one."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from fetchman2.content.blocks import Blocks
from fetchman2.content.dates import find_dates
from fetchman2.content.tree import Element

_WRITTEN = "written|post(?:ed)?|published|submitted|authored|started|words|story|text|article"
BY = (
    rf"(?:(?:{_WRITTEN}) )?by"
    r"|authors?|von|par|por|door|oleh|autor(?:in|a)?|auteur|автор|作者|记者|撰文|著者"
)
BY_LABEL = re.compile(rf"(?:{BY})(?:\s*[:\uff1a]\s*|\s+|$)", re.IGNORECASE)
_BY_IN_LINE = re.compile(
    # Not "Trusted by", "Sort by" or "Photo by".
    rf"(?:^(?:von|par|por|door|oleh) |(?:^|[^\w ] ?|\d |\b[ap]m |\bago |\b(?:{_WRITTEN}) )by:? "
    r"|(?:\bauthors?|\bautor|\bauteur|автор|作者|记者|撰文|著者) ?[:\uff1a] ?)",
    re.IGNORECASE,
)
SIGNATURE = re.compile(r"(?:written|posted) by |author: |作者[:\uff1a]", re.IGNORECASE)
_AFTER_NAME = re.compile(
    r"\s[-\u2013\u2014/]\s|[|·•»\n(<\uff5c]|\s(?:on|in|at|for|am|le|el)(?:\s|$)|,?\s\d"
    r"|\b(?i:(?:last )?updated|published|posted|(?:medically )?reviewed|edited|follow)\b"
    r"|\s(?:来源|时间|日期|编辑|发布)"
)
_NO_NAME = re.compile(
    r"https?:|www\.|^\W*$|^[\d.]+$|^.$|[{}:*]|\bby$"
    r"|^(?:jan|feb|mar|apr|ju[nl]|aug|sep|oct|nov|dec|account|article|privacy policy|click here)$"
    r"|^(?:about|view|see|more|read|all|meet|follow|share|log ?in"
    r"|sign|unknown|null|none|undefined|profile|home|posts?|authors?|written|posted)\b",
    re.IGNORECASE,
)
_AUTHOR_MARK = re.compile(
    r"author(?!i[zst])|byline|writer|user-?name|creator|poster\b", re.IGNORECASE
)
_PROFILE = re.compile(r"/(?:authors?|contributors?|writers?|by|users?|u|members?)/[^/]|user\?id=")
_OF_OTHERS = re.compile(r"comment(?!s-(?:open|closed))|related|sidebar|recommend", re.IGNORECASE)


def may_sign(text: str) -> bool:
    """A sentence that starts "By default" or speaks of "a book by Ann Lee" is no byline."""
    found = _BY_IN_LINE.search(text)
    if not found or (text[-1] in ".:" and len(text.split()) > 6):
        return False
    return found.start() < 20 or any(find_dates(text))


def name_in_line(text: str) -> str | None:
    found = _BY_IN_LINE.search(text)
    name = name_at_start(text[found.end() :]) if found else None
    return name if name and not (name[0].islower() and " " in name) else None


def name_at_start(text: str) -> str | None:
    """The name that the text starts with, without a "By" before it or a date after it."""
    text = text[:400].strip()
    if label := BY_LABEL.match(text):
        text = text[label.end() :]
    text = text[: next((start for start, _, _ in find_dates(text)), None)]
    name = _AFTER_NAME.split(text, maxsplit=1)[0].strip(" ,;:-@\u2013\u2014")
    name = name.replace(" ,", ",")
    longest = max(map(len, re.split(",| and | & ", name)))
    return None if longest > 45 or _NO_NAME.search(name) else name


def marked_names(
    elements: Iterable[Element], is_marked: Callable[[Element], bool]
) -> Iterator[str]:
    for element in islice(filter(is_marked, elements), 8):
        if not is_of_others(element) and next(islice(element.iter(), 40, None), None) is None:
            # The innermost first: the box of an author also holds a job title and a life story.
            inner = [e for e in element.iterdescendants("*") if _is_name(e)]
            for part in sorted([*inner, element], key=lambda e: not _is_name(e)):
                if len(part) < 4:
                    yield from Blocks(part).texts[:2]


def _is_name(element: Element) -> bool:
    get = element.get
    return element.tag == "a" or "name" in f"{get('class')} {get('itemprop')}".lower()


def is_author(element: Element) -> bool:
    get = element.get
    return bool(_AUTHOR_MARK.search(f"{get('class')} {get('rel')} {get('itemprop')}"))


def is_author_or_profile(element: Element) -> bool:
    return is_author(element) or bool(_PROFILE.search(element.get("href", "")))


def is_of_others(element: Element) -> bool:
    """Whether it stands in a comment or a teaser, whose author and date are not the page's."""
    around = chain([element], islice(element.iterancestors(), 5))
    return any(
        (e.tag in ("nav", "footer", "aside") and e.getparent().tag != "article")
        or (e.tag not in ("body", "html", "article") and _OF_OTHERS.search(e.get("class", "")))
        for e in around
    )
