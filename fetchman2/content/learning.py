"""Learns a site's templates from its pages.

Pages are clustered by the outline of their markup, and a sample of each cluster is kept.
Text that the samples share is the site's frame. The rest counts as content as far as the block
classifier believes in it. The rule that best selects such text, over a whole cluster, wins.
"""

import random
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from operator import or_
from statistics import fmean

from fetchman2.catalog import load
from fetchman2.content.blocks import Blocks
from fetchman2.content.metadata import Metadata, heading_text
from fetchman2.content.templates import Template, Templates, find
from fetchman2.content.tree import HEADINGS, INLINE, UNREAD, Element, parse
from fetchman2.errors import UsageError

_MOST_CLUSTERS = 24
_SAMPLES_A_CLUSTER = 24
_OUTLINE_DEPTH = 5
_OUTLINE_SIZE = 400
_SAME_LAYOUT = 0.5  # The share of their outlines that two pages have in common.
_RULES_TRIED = 40
_LONGEST_BAR = 300  # Characters.
_AS_GOOD = 0.01  # Rules this close in score are told apart by how well they will last.
_RIGHT_TITLES = 0.9  # A rule that finds fewer does worse than each page's own title.
_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
# Names with long numbers belong to one page, as in "post-1234".
_VALUE = re.compile(r"(?!.*\d{3})[\w :.-]{1,60}")
_LANDMARKS = ("main", "article", "body", "nav", "aside", "header", "footer")


def learn_templates(pages: Iterable[str]) -> Templates:
    """Learn from the HTML of any number of one site's pages, which is read once."""
    if isinstance(pages, str | bytes):
        raise UsageError("learn_templates takes many pages: pass a list of their HTML.")
    clusters = _cluster(pages)
    shared = _shared_texts(clusters)
    learned: list[tuple[Template, list[_Cluster]]] = []
    for cluster in clusters:
        samples = [_Sample(root, shared) for root in cluster.roots()]
        best = _best_template(samples)
        for number, (template, members) in enumerate(learned):
            if _score(template, samples) >= _score(best, samples) - _AS_GOOD:
                learned[number] = replace(template, pages=template.pages + cluster.pages), members
                members.append(cluster)
                break
        else:
            learned.append((replace(best, pages=cluster.pages), [cluster]))
    return Templates(_told_apart(learned))


@dataclass
class _Cluster:
    outline: frozenset[str]
    pages: int = 0
    samples: list[bytes] = field(default_factory=list)

    def add(self, html: str, chance: random.Random) -> None:
        """Every page is as likely to be among the samples as any other."""
        self.pages += 1
        place = self.pages - 1 if self.pages <= _SAMPLES_A_CLUSTER else chance.randrange(self.pages)
        if place < _SAMPLES_A_CLUSTER:
            self.samples[place : place + 1] = [zlib.compress(html.encode(errors="replace"), 1)]

    def roots(self) -> Iterator[Element]:
        return (parse(zlib.decompress(sample).decode()) for sample in self.samples)


def _cluster(pages: Iterable[str]) -> list[_Cluster]:
    """The largest first."""
    clusters: list[_Cluster] = []
    chance = random.Random(0)
    for html in pages:
        if not (outline := _outline(parse(html))):
            continue
        likeness = [len(outline & c.outline) / len(outline | c.outline) for c in clusters]
        if max(likeness, default=0) < _SAME_LAYOUT and len(clusters) < _MOST_CLUSTERS:
            clusters.append(_Cluster(outline))
            likeness.append(1)
        clusters[likeness.index(max(likeness))].add(html, chance)
    return sorted(clusters, key=lambda cluster: -cluster.pages)


def _outline(root: Element) -> frozenset[str]:
    """The paths of the page's outer containers."""
    paths: set[str] = set()
    level = [(body, "") for body in root.iterchildren("body")]
    paths.update("body" for _ in level)
    for _ in range(_OUTLINE_DEPTH):
        children = (
            (child, f"{path}/{child.tag}.{_first_name(child)}")
            for parent, path in level
            for child in parent
            if child.tag in ("div", "table", "tr", "td", "form", "section", *_LANDMARKS)
        )
        level = list(islice(children, _OUTLINE_SIZE))
        paths.update(path for _, path in level)
    return frozenset(paths)


def _first_name(element: Element) -> str:
    # A section's id is mostly made from its heading.
    names = element.get("class") or (element.tag != "section" and element.get("id")) or ""
    found = re.search(r"[^\W\d]+", names[:60])
    return found[0] if found else ""


def _shared_texts(clusters: list[_Cluster]) -> set[int]:
    """The hashes of the texts that stand on many of the pages of any cluster, or of the site."""
    shared: set[int] = set()
    everywhere: Counter[int] = Counter()
    total = 0
    for cluster in clusters:
        pages = {frozenset(map(hash, Blocks(root).texts)) for root in cluster.roots()}
        counts = Counter(text for page in pages for text in page)
        shared.update(text for text, n in counts.items() if n > max(2, len(pages) / 2))
        everywhere += counts
        total += len(pages)
    return shared | {text for text, n in everywhere.items() if n > max(1, total / 2)}


class _Sample:
    """A page with an estimate of how much content each of its elements holds."""

    def __init__(self, root: Element, shared: set[int]) -> None:
        self.root = root
        metadata = Metadata(root)
        self.title = metadata.title or ""
        blocks = Blocks(root)
        chances = load("fetchman2.content.classifier:chances")(blocks, metadata)
        sizes = [len(text) for text in blocks.texts]
        frame = _frame(blocks, shared)
        is_heading = [blocks.tags[box] in HEADINGS for box in blocks.owners]
        if all(map(or_, frame, is_heading)):  # No page is its headings alone.
            frame = [it and chance < 0.5 for it, chance in zip(frame, chances, strict=True)]
        worths = [
            0 if in_frame else size * (0.4 + 0.6 * chance)
            for size, chance, in_frame in zip(sizes, chances, frame, strict=True)
        ]
        size, worth = [0, *accumulate(sizes)], [0, *accumulate(worths)]
        self.worth: float = worth[-1]
        self.boxes: dict[Element, tuple[int, float]] = {
            box: (size[end] - size[first], worth[end] - worth[first])
            for box, first, end in zip(blocks.boxes, blocks.firsts, blocks.ends, strict=True)
        }

    def holders(self) -> list[Element]:
        """The elements with much of the content."""
        much = [box for box, (_, worth) in self.boxes.items() if worth >= self.worth * 0.3]
        return [box for box in much[1:_RULES_TRIED] if box.tag not in HEADINGS]

    def score(self, template: Template) -> float:
        """The F1 that the template is expected to reach."""
        elements = template.locate(self.root)
        dropped = find(" | ".join(template.drop), self.root) if template.drop else []
        size = worth = 0.0
        for sign, group in [(1, elements), (-1, _within(dropped, elements))]:
            for element in group:
                its_size, its_worth = self.boxes.get(element, (0, 0))
                size, worth = size + sign * its_size, worth + sign * its_worth
        return 2 * worth / (size + self.worth) if size else 0


def _frame(blocks: Blocks, shared: set[int]) -> list[bool]:
    """Which blocks are shared text, or sit in a bar of mostly shared links, as titles often do."""
    frame = [hash(text) in shared for text in blocks.texts]
    pairs = zip(frame, blocks.linked, strict=True)
    links = [0, *accumulate(in_frame and linked > 0.5 for in_frame, linked in pairs)]
    sizes = [0, *accumulate(map(len, blocks.texts))]
    longest = min(_LONGEST_BAR, sizes[-1] / 2)
    for first, end in zip(blocks.firsts, blocks.ends, strict=True):
        if sizes[end] - sizes[first] < longest and links[end] - links[first] > (end - first) / 2:
            frame[first:end] = [True] * (end - first)
    # A heading such as "Options" is shared, but belongs to what it heads.
    for block, box in enumerate(blocks.owners[:-1]):
        if blocks.tags[box] in HEADINGS[1:]:
            frame[block] = frame[block] and frame[block + 1]
    return frame


def _within(elements: list[Element], containers: list[Element]) -> list[Element]:
    outer = set(containers)
    return [element for element in elements if not outer.isdisjoint(element.iterancestors())]


def _score(template: Template, samples: list[_Sample]) -> float:
    return fmean(sample.score(template) for sample in samples)


def _best_template(samples: list[_Sample]) -> Template:
    rules = _common(
        {rule for box in sample.holders() for rule in _rules(box)} for sample in samples
    )
    scores = {rule: _score(Template(rule), samples) for rule in ["//body", *rules]}
    near = [rule for rule in scores if scores[rule] >= max(scores.values()) - _AS_GOOD]
    template = Template(min(near, key=lambda rule: (_frailty(rule), -scores[rule], len(rule))))
    return replace(_with_drops(template, samples), title=_title_rule(template, samples))


def _with_drops(template: Template, samples: list[_Sample]) -> Template:
    """Drop the named parts of the content that most pages have and that hold little of it."""
    found = []
    for sample in samples:
        poor = [box for box, (size, worth) in sample.boxes.items() if worth < size * 0.45]
        poor = _within(poor[:_OUTLINE_SIZE], template.locate(sample.root))
        found.append({rule for box in poor if box.tag not in HEADINGS for rule in _names(box)})
    score = _score(template, samples)
    for rule in _common(found, least=max(2, len(samples) / 2)):
        tried = replace(template, drop=[*template.drop, rule])
        if (better := _score(tried, samples)) > score + _AS_GOOD / 2:
            template, score = tried, better
    return template


def _title_rule(template: Template, samples: list[_Sample]) -> str | None:
    """A rule that finds the heading which the page is named after, on nearly every page."""
    inside = template.content
    rules = [f"{inside}//h1", "//h1", f"{inside}//h2"]
    rules.append(f"{inside}//*[self::h1 or self::h2 or self::h3]")
    rules += _common(
        {
            rule
            for box, (size, _) in sample.boxes.items()
            if size == len(sample.title) and heading_text(box) == sample.title
            for rule in _names(box)
        }
        for sample in samples
    )

    def fits(rule: str) -> int:
        titled = replace(template, title=rule)
        pairs = {(titled.read_title(sample.root), sample.title) for sample in samples}
        # One text for pages of different names is the site's name, or a menu's.
        uses = Counter(found for found, _ in pairs)
        return sum(
            uses[found] == 1 and (found in named or named in found)
            for found, named in pairs
            if found and named
        )

    best = max(rules, key=fits)
    return best if fits(best) >= _RIGHT_TITLES * len({it.title for it in samples}) else None


def _told_apart(learned: list[tuple[Template, list[_Cluster]]]) -> list[Template]:
    """Order the templates, and give a `match` to each that would take the pages of a later one."""
    learned = sorted(learned, key=lambda pair: pair[0].pages)
    templates: list[Template] = []
    last: list[Template] = []
    for number, (template, clusters) in enumerate(learned):
        marks: set[str] | None = None
        for root in (root for cluster in clusters for root in cluster.roots()):
            named = {rule for box in islice(root.iter("*"), 2000) for rule in _names(box)}
            marks = named if marks is None else marks & named
        usable = sorted(marks or (), key=lambda rule: (_frailty(rule), len(rule), rule))[:200]
        clashes = False
        for _, others in learned[number + 1 :]:
            for root in (root for cluster in others for root in cluster.roots()):
                if template.locate(root):
                    clashes = True
                    usable = [rule for rule in usable if not find(rule, root)]
        if not clashes:
            templates.append(template)
        elif usable:
            templates.append(replace(template, match=usable[0]))
        else:
            last.insert(0, template)
    return templates + last


def _common(found: Iterable[set[str]], least: float = 1) -> list[str]:
    counts = Counter(rule for rules in found for rule in rules)
    ranked = sorted(counts, key=lambda rule: (-counts[rule], _frailty(rule), len(rule), rule))
    return [rule for rule in ranked[:_RULES_TRIED] if counts[rule] >= least]


def _names(element: Element) -> Iterator[str]:
    """Rules that find the element by what it is called."""
    tag = element.tag
    if tag in UNREAD or tag in INLINE or not _NAME.fullmatch(tag):
        return
    if tag in _LANDMARKS:
        yield f"//{tag}"
    for attribute in ("id", "role", "itemprop", "class"):
        if _VALUE.fullmatch(value := element.get(attribute, "")[:61]):
            yield f"//{tag}[@{attribute}='{value}']"
    if len(classes := element.get("class", "").split()) > 1:
        for name in filter(_VALUE.fullmatch, classes[:4]):
            yield f"//{tag}[contains(concat(' ', normalize-space(@class), ' '), ' {name} ')]"


def _rules(element: Element) -> Iterator[str]:
    """Rules that find the element by name, or by its place under an ancestor with a name."""
    yield from _names(element)
    steps = ""
    for parent in islice(element.iterancestors(), 4):
        if not _NAME.fullmatch(element.tag):
            return
        alike = parent.findall(element.tag)
        place = f"[{alike.index(element) + 1}]" if len(alike) > 1 else ""
        steps = f"/{element.tag}{place}{steps}"
        if name := next(_names(parent), None):
            yield name + steps
            return
        element = parent


def _frailty(rule: str) -> int:
    """Rules that count children break first when a page differs, and then those on classes."""
    return 4 * len(re.findall(r"\[\d+\]", rule)) + 2 * rule.count("/") + ("@class" in rule)
