"""Who wrote a page and when, and which blocks say so: the title, the byline and the date line."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from urllib.parse import urlsplit

from fetchman2.content import authors
from fetchman2.content.blocks import Blocks
from fetchman2.content.dates import find_dates, first_date
from fetchman2.content.metadata import Metadata, comparable, heading_text
from fetchman2.content.tree import HEADINGS

_LINE = 160  # Characters. A longer block is prose.
_BEFORE, _AFTER = 6, 25  # How many blocks from the title a byline may stand.
_MOST_DATES = 3
_NEVER_A_BYLINE = ("pre", "td", "th", "dt", "h2", "h3")  # Changelogs head their entries by date.
_PUBLICATION = re.compile(
    r"pubdate|publi[sécq]|posted|submitted|created|(?:post|entry)-?date|veröffentlicht"
    r"|发布|发表|投稿",
    re.IGNORECASE,
)
_CHANGE = re.compile(r"updat|modif|edited|revis|reviewed|aktualis|mis à jour|更新", re.IGNORECASE)
_OTHER_EVENT = re.compile(rf"{_CHANGE.pattern}|join|regist|since|expire|until|注册", re.IGNORECASE)
_DATE_IN_PATH = re.compile(r"/((?:19|20)\d\d)[-/]?(\d\d)[-/]?(\d\d)(?!\d)")
# What else a byline holds, beside a name and a date.
_TRIMMINGS = re.compile(
    rf"\b(?:{authors.BY}|last|first|originally|updated?|published|posted|modified|date|on|at|in|and"
    r"|min(?:ute)?s?|read(?:ing)?|time|comments?|[ap]\.?m|[a-z]{1,2}[sd]t|utc|gmt|am|um|uhr|le"
    r"|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?)\b"
    r"|发布|时间|日期|更新|来源|[\W\d_]+",
    re.IGNORECASE,
)


class Byline:
    """What the markup states comes first, then what a reader sees around the title."""

    def __init__(self, blocks: Blocks, metadata: Metadata) -> None:
        self._blocks, self._metadata = blocks, metadata

    def author(self) -> str | None:
        """Several names are parted by commas."""
        site = comparable(self._metadata.site)
        found = filter(
            None, chain(self._stated_authors, map(authors.name_at_start, self._shown_authors()))
        )
        first = next(found, None)
        # Many sites put their own name in the markup, and the writer's only on the page.
        if first and comparable(first) == site:
            return next((name for name in found if comparable(name) != site), first)
        return first

    def date(self, url: str | None) -> str | None:
        metadata, language = self._metadata, self._metadata.language()
        everywhere = range(len(self._blocks.texts))
        written = chain(
            metadata.published(),
            self._shown_dates(self._near_title, None),
            self._times(),
            ("-".join(parts) for parts in _DATE_IN_PATH.findall(_path(url))),
            self._shown_dates(everywhere, _PUBLICATION),
            metadata.modified(),
            self._shown_dates(chain(self._near_title, everywhere), _CHANGE),
        )
        lines = [b for b in self._near_title[:6] if self._is_byline(self._blocks.texts[b])]
        # Many sites put the day of their last build in the markup, or the day in Greenwich.
        days = [
            next(filter(None, (first_date(text, language) for text in texts)), None)
            for texts in (written, self._shown_dates(lines, None))
        ]
        return min(filter(None, days), default=None)

    def without_lines(self, kept: list[bool], title: str | None) -> list[bool]:
        """Leave out the blocks that hold nothing but the title, the author or the date."""
        blocks = self._blocks
        lines = set(self._own_titles if title == self._metadata.title else self._titles(title))
        bylines = [
            block
            for block in self._near_title
            if kept[block]
            and blocks.tags[blocks.owners[block]] not in _NEVER_A_BYLINE
            and self._is_byline(blocks.texts[block])
        ]
        dated = [block for block in bylines if any(find_dates(blocks.texts[block]))]
        # More dates than a page has of its own are a list of them, such as a timetable.
        lines |= set(bylines).difference(dated if len(dated) > _MOST_DATES else ())
        return [keep and block not in lines for block, keep in enumerate(kept)]

    @cached_property
    def _own_titles(self) -> list[int]:
        return self._titles(self._metadata.title)

    def _titles(self, title: str | None) -> list[int]:
        """A later heading of the same words starts a section, as `close()` may in "Close"."""
        wanted, blocks = comparable(title or ""), self._blocks
        if not title or not wanted:
            return []
        low, high = len(title) - 8, len(title) + 8
        same = [
            block
            for block, text in enumerate(blocks.texts)
            if low < len(text) < high and comparable(text) == wanted
        ]
        tags = [blocks.tags[blocks.owners[block]] for block in same]
        rank = [HEADINGS.index(tag) if tag in HEADINGS else len(HEADINGS) for tag in tags]
        last = rank.index(min(rank)) if same else -1
        return [b for n, b in enumerate(same) if n <= last or tags[n] == "h1"]

    @cached_property
    def _near_title(self) -> list[int]:
        """The short blocks from the title to the first paragraphs, then those just before it."""
        blocks = self._blocks
        titles = self._own_titles
        h1s = (blocks.firsts[box] for box, tag in enumerate(blocks.tags) if tag == "h1")
        title = titles[-1] if titles else next(h1s, -1)
        near, paragraphs = [], 0
        for block, text in enumerate(blocks.texts[title + 1 : title + _AFTER], title + 1):
            if len(text) <= _LINE:
                near.append(block)
            elif (paragraphs := paragraphs + 1) == 2:  # The first may be a summary.
                break
        before = range(title - 1, max(-1, title - _BEFORE), -1)
        return near + [block for block in before if len(blocks.texts[block]) <= _LINE]

    def _is_byline(self, text: str) -> bool:
        rest = text
        for start, end, _ in reversed(list(find_dates(text))):
            rest = f"{rest[:start]} {rest[end:]}"
        for names in [
            *self._stated_authors,
            authors.name_in_line(rest) if authors.may_sign(rest) else None,
        ]:
            for name in names.split(", ") if names else ():
                rest = rest.replace(name, " ")
        return rest != text and len(_TRIMMINGS.sub("", rest)) < 4

    @cached_property
    def _stated_authors(self) -> list[str]:
        groups = (
            dict.fromkeys(filter(None, map(authors.name_at_start, g)))
            for g in self._metadata.authors()
        )
        return [", ".join(names) for names in groups if names]

    def _shown_authors(self) -> Iterator[str]:
        blocks = self._blocks
        for block in self._near_title:
            text = blocks.texts[block]
            if authors.BY_LABEL.fullmatch(text) and not authors.is_of_others(
                blocks.boxes[blocks.owners[block]]
            ):
                yield from blocks.texts[block + 1 : block + 2]
            elif authors.may_sign(text) and (name := authors.name_in_line(text)):
                # A link shows where the name ends and a job title starts.
                links = map(heading_text, islice(blocks.boxes[blocks.owners[block]].iter("a"), 5))
                several = re.search(", | and | & ", name)
                yield next((t for t in links if t and name.startswith(t) and not several), name)
        boxes = dict.fromkeys(blocks.boxes[blocks.owners[block]] for block in self._near_title)
        inside = (element for box in boxes for element in islice(box.iter("*"), 30))
        yield from authors.marked_names(inside, authors.is_author_or_profile)
        yield from authors.marked_names(
            blocks.root.iter("a", "span", "div", "p"), authors.is_author
        )
        for text in blocks.texts:
            if len(text) < _LINE and authors.SIGNATURE.match(text):
                yield authors.name_in_line(text) or ""

    def _shown_dates(self, blocks: Iterable[int], label: re.Pattern[str] | None) -> Iterator[str]:
        """The dates in these blocks that have such a label, or that have none of another event."""
        texts = self._blocks.texts
        for block in blocks:
            text = texts[block]
            if len(text) > _LINE or (
                text.endswith(".") and text.count(" ") > 8 and not authors.may_sign(text)
            ):
                continue
            above = texts[block - 1] if block and len(texts[block - 1]) < 25 else ""
            end = 0
            for start, next_end, _ in find_dates(text):
                before, end = text[end:start][-30:] or above, next_end
                if label.search(before) if label else not _OTHER_EVENT.search(before):
                    yield text[max(0, start - 12) : end]

    def _times(self) -> Iterator[str]:
        """What <time> elements near the title hold, since they may show only "2 days ago"."""
        blocks = self._blocks
        for block in self._near_title:
            box = blocks.owners[block]
            if blocks.ends[box] - blocks.firsts[box] < 4 and not _OTHER_EVENT.search(
                blocks.texts[block]
            ):
                yield from (time.get("datetime", "") for time in blocks.boxes[box].iter("time"))
        times = [
            time for time in islice(blocks.root.iter("time"), 50) if not authors.is_of_others(time)
        ]
        for time in times:
            marks = " ".join([*time.keys(), time.get("itemprop", ""), time.get("class", "")])
            # Among several unmarked times, most are those of comments or of other pages.
            if len(times) == 1 or _PUBLICATION.search(marks):
                yield time.get("datetime") or time.text or ""


def _path(url: str | None) -> str:
    try:
        return urlsplit(url or "").path
    except ValueError:
        return ""
