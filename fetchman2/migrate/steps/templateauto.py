"""Reading pages by learned rules, each page's result checked against the page itself."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, islice

from fetchman2.content import Content, Template, extract, learn_templates
from fetchman2.content.blocks import Blocks
from fetchman2.content.metadata import comparable, heading_text
from fetchman2.content.tree import HEADINGS, parse
from fetchman2.migrate import markup
from fetchman2.migrate.items import Item, is_unmatched
from fetchman2.migrate.step import Spool, Step
from fetchman2.migrate.titles import Candidates, choose_titles

_SAMPLED_PAGES = 200
_FRAME = 0.1  # A text on more than this share of the pages belongs to none of them.
_LEADING_HEADINGS = 3
_NOTABLE_WORDS = 15
_EXCERPTS, _EXCERPT_LENGTH = 5, 160


class TemplateAuto(Step):
    """Learns templates from the pages that no rule matched, and prints them as rules."""

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        wanted: list[bool] = []
        spool = Spool(items, lambda it: wanted.append(is_unmatched(it) and self.applies(it)))
        numbers = [number for number, is_wanted in enumerate(wanted) if is_wanted]
        if not numbers:
            yield from spool
            return
        self._templates = list(learn_templates(spool[number]["_content"] for number in numbers))
        self._print()
        sample = numbers[:: 1 + len(numbers) // _SAMPLED_PAGES]
        self._frame = _frame_of(spool[number]["_content"] for number in sample)
        self._pages: list[Candidates] = []
        self._misfits = 0
        read = Spool(
            self._read(it) if is_wanted else it for it, is_wanted in zip(spool, wanted, strict=True)
        )
        if self._misfits:
            self.say(f"{self._misfits:,} pages were read without the rules, which lost their text.")
        titles = iter(choose_titles(self._pages))
        for item, is_wanted in zip(read, wanted, strict=True):
            if is_wanted and "_learned" in item:
                _set_title(item, next(titles))
                self.debug(item, f"read by {item['_learned']}")
            yield item

    def _read(self, item: Item) -> Item:
        root = parse(item["_content"])
        fitting = ((n, it) for n, it in enumerate(self._templates, 1) if it.locate(root))
        number, template = next(fitting, (0, None))
        if template is None:
            return item
        own = [text for text in Blocks(root).texts if hash(text) not in self._frame]
        html, title = template.read(root).html, template.read_title(root)
        item |= {"_learned": f"learned rule {number}", "_rule": _rules(template, number)}
        better = self._better_text(item["_content"], html, own)
        if template.pages == 1 and self._frame:
            better = self._all_own_text(item["_content"], better or html) or better
        if better is not None:
            self._misfits += 1
            html = better
            item["_learned"], item["_rule"] = "its own main text", "No learned rule fitted."
        tree = parse(html)
        headings = [heading_text(it) for it in islice(tree.iter(*HEADINGS), _LEADING_HEADINGS)]
        candidates = [title or "", Content(root).title or "", *headings]
        if tree.find(".//h1") is not None:
            candidates.insert(0, heading_text(tree.find(".//h1")))
        tops = [heading_text(it) for it in root.iter("h1")]
        self._pages.append(Candidates(item["_path"], item.get("_title", ""), candidates, tops))
        kept = set(Blocks(tree).texts)
        lost = [text for text in own if text not in kept and text not in candidates]
        longest = sorted(lost, key=len, reverse=True)[:_EXCERPTS]
        item["_dropped"] = [_words(lost), [_shortened(text) for text in longest]]
        return item | {"text": markup.inner_html(markup.parse(html)), "_matched": self.name}

    def _better_text(self, page: str, html: str, own: list[str]) -> str | None:
        """None unless the rule has left out most of the page's main text."""
        read = Blocks(parse(html))
        kept = set(read.texts)
        has_body = any(read.tags[box] not in HEADINGS for box in read.owners)
        size = _words(text for text in own if text in kept)
        if has_body and size * 2 >= _words(own):
            return None
        main = Blocks(parse(extract(page).html))
        # On a very small site, even the body text of the pages may be the same.
        is_content = [
            hash(text) not in self._frame or not (has_body or linked or main.tags[box] in HEADINGS)
            for text, linked, box in zip(main.texts, main.linked, main.owners, strict=True)
        ]
        chosen = set(compress(main.texts, is_content))
        if _words(chosen - kept) <= size * has_body:
            return None
        if _words(text for text in own if text in chosen) * 2 < _words(own):
            main = Blocks(parse(page))  # Such as a list of links, which has little main text.
            is_content = [hash(text) not in self._frame for text in main.texts]
        return Content(main.root, main=main.prune(is_content)).html

    def _all_own_text(self, page: str, html: str) -> str | None:
        """For a page with a layout of its own, such as a home page. No other page has borne its
        rule out, so if that loses text, all is kept from its first own text to its last."""
        kept = set(Blocks(parse(html)).texts)
        whole = Blocks(parse(page))
        # A table of contents lists what other pages have in their headers, but in other tags.
        places = [n for n, mark in enumerate(_tagged(whole)) if mark not in self._frame]
        if _words(whole.texts[n] for n in places if whole.texts[n] not in kept) < _NOTABLE_WORDS:
            return None
        is_content = [places[0] <= n <= places[-1] for n in range(len(whole.texts))]
        return Content(whole.root, main=whole.prune(is_content)).html

    def _print(self) -> None:
        lines = [
            f"# {template.pages:,} pages\n{_rules(template, number)}"
            for number, template in enumerate(self._templates, 1)
        ]
        self.say(
            "\n".join(["found these rules:", "[template1]", *lines]) if lines else "none found."
        )


def _rules(template: Template, number: int) -> str:
    content = f"({template.content})[{template.match}]" if template.match else template.content
    lines = [f"{number}-text = html {content}"]
    lines += [f"{number}-title = optionaltext ({template.title})[1]"] * bool(template.title)
    lines += [f"{number}-_drop{n} = delete {rule}" for n, rule in enumerate(template.drop)]
    return "\n".join(lines)


def _frame_of(pages: Iterable[str]) -> set[int]:
    """Hashes of the texts that many pages have, alone and with their tags."""
    blocks = (Blocks(parse(page)) for page in pages)
    distinct = {frozenset(map(hash, it.texts)): _tagged(it) for it in blocks}
    counts = Counter(text for page, tagged in distinct.items() for text in {*page, *tagged})
    return {text for text, count in counts.items() if count > max(1, len(distinct) * _FRAME)}


def _tagged(blocks: Blocks) -> list[int]:
    pairs = zip(blocks.owners, blocks.texts, strict=True)
    return [hash((blocks.tags[box], text)) for box, text in pairs]


def _set_title(item: Item, title: str) -> None:
    """The outputs show the title above the text, so a heading that repeats it goes."""
    if not title:
        return
    item["title"], tree = title, markup.parse(item["text"])
    for heading in islice(tree.iter(*HEADINGS), _LEADING_HEADINGS):
        if (
            comparable(markup.text_of(heading)) == comparable(title)
            and heading.find(".//img") is None
        ):
            markup.leave_anchors(heading)
            heading.drop_tree()
            item["text"] = markup.inner_html(tree)
            return


def _words(texts: Iterable[str]) -> int:
    # By length too, for scripts that have no spaces.
    return sum(max(len(text.split()), len(text) // 12) for text in texts)


def _shortened(text: str) -> str:
    return text if len(text) <= _EXCERPT_LENGTH else text[:_EXCERPT_LENGTH] + "…"
