"""Finding the pages that a rule, written or learned, has read wrongly."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fetchman2.content import extract
from fetchman2.migrate import markup
from fetchman2.migrate.items import Item, html_fields, is_page, title_of
from fetchman2.migrate.step import Step

_REPEATS, _MANY_REPEATS, _SHARE = 3, 10, 0.1
_LEAST_WORDS = 20  # Of main text. A page with less may be as good as empty on the old site too.
_MEDIA = ".//img | .//video | .//audio | .//iframe | .//object | .//embed | .//svg"
_HEADINGS = ".//h1 | .//h2 | .//h3 | .//h4 | .//h5 | .//h6 | .//script | .//style"
_PLAINLY_TEXT = re.compile(r"<p(?: [^<>]*)?>\s*[^<\s]")
_EXAMPLES = 3


class Audit(Step):
    """Reports as problems a title that many pages share, and pages that have lost their text."""

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        # For each title, one page for each different text: a copy of a page rightly shares it.
        titled: defaultdict[str, dict[int, str]] = defaultdict(dict)
        texts: set[int] = set()
        for item in items:
            if is_page(item) and "_matched" in item and self.applies(item):
                text = hash(tuple(item[key] for key in html_fields(item)))
                titled[title_of(item)].setdefault(text, item["_path"])
                if _is_emptied(item):
                    self.problem(item["_path"], f"{item['_matched']} has left none of its text.")
                elif text in texts and _is_mostly_lost(item):
                    cause = "has left only a text that other pages have too"
                    self.problem(item["_path"], f"{item['_matched']} {cause}.")
                texts.add(text)
            yield item
        total = sum(map(len, titled.values()))
        for title, pages in titled.items():
            if len(pages) >= max(_REPEATS, min(_MANY_REPEATS, total * _SHARE)):
                some = ", ".join(f"/{path}" for path in list(pages.values())[:_EXAMPLES])
                self.migration.problem(
                    f"{self.name}: {len(pages):,} pages have the title {title[:200]!r}, such as "
                    f"{some}. Give them a rule for `title`, or leave them out."
                )


def _is_emptied(item: Item) -> bool:
    for key in html_fields(item):
        if _PLAINLY_TEXT.search(item[key]):  # It spares most pages a parse.
            return False
        tree = _without(item[key], _HEADINGS)
        if tree.xpath(f"normalize-space() or {_MEDIA}"):
            return False
    return _has_main_words(item, _LEAST_WORDS)


def _is_mostly_lost(item: Item) -> bool:
    kept = sum(len(markup.text_of(markup.parse(item[key])).split()) for key in html_fields(item))
    return _has_main_words(item, _LEAST_WORDS + 2 * kept)


def _has_main_words(item: Item, least: int) -> bool:
    if len(item.get("_content", "").split()) < least:  # It spares small pages the extraction.
        return False
    # Links and headings are all that some pages are.
    main = _without(extract(item.get("_content", "")).html, f"{_HEADINGS} | .//a")
    return len(markup.text_of(main).split()) >= least


def _without(html: str, unwanted: str) -> markup.Element:
    tree = markup.parse(html)
    for element in tree.xpath(unwanted):
        element.drop_tree()
    return tree
