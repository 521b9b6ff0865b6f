"""What a page states of itself in its title, its meta tags and its JSON-LD."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from html import unescape
from itertools import islice

from fetchman2.content.blocks import Blocks
from fetchman2.content.tree import Element
from fetchman2.errors import Refused
from fetchman2.web import structured

_TITLE_PARTS = re.compile(r" [-|\u2013\u2014·•»:/]{1,2} |[\uff5c|]|(?<=[^\0-\x7f])[_-]")
_BRACKETED = re.compile(r" \[([^][]+)\]$")
_LANGUAGE = re.compile(r"\s*([a-z]{2,3})((?:[-_][a-z0-9]{2,8}){0,4})\s*(?:[,;]|$)", re.IGNORECASE)
# The names of meta tags, the most trusted first.
_PUBLISHED = [
    re.compile("article:published_time|datepublished"),
    re.compile("publi(?:sh|cation)|pub.?date|issued|citation_date|release.?date"),
    re.compile("created|creation|(?:^|[.:])date$"),
]
_MODIFIED = re.compile("modified|updated")
_AUTHORS = (
    "citation_author author article:author dc.creator dcterms.creator parsely-author "
    "sailthru.author og:article:author byl"
)
_OF_OTHERS = ("Comment", "Review", "Answer", "ImageObject", "VideoObject", "Product", "Book")
_PASSAGES = ("description", "articleBody", "text")
_LONGEST_SUMMARY = 10_000
_HOME = re.compile(r"/|https?://[^/?]+/?")
_HEADLINES = ("div", "span", "p", "td", "b", "strong", "font", "h2", "h3", "h4")
_ALIKE = 0.3
_NOT_A_LETTER = re.compile(r"\W+")


class Metadata:
    def __init__(self, root: Element) -> None:
        self.root = root

    @cached_property
    def _elements(self) -> dict[str, list[Element]]:
        """By tag, from one pass over the tree."""
        found: dict[str, list[Element]] = {tag: [] for tag in ("meta", "script", "title", "h1")}
        for element in self.root.iter(*found):
            found[element.tag].append(element)
        return found

    @cached_property
    def _meta(self) -> dict[str, str]:
        return {name: values[0] for name, values in self._all_meta.items()}

    @cached_property
    def _all_meta(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for meta in self._elements["meta"]:
            get = meta.get
            name = get("property") or get("name") or get("itemprop") or get("http-equiv")
            if name and (value := " ".join(get("content", "").split())):
                found.setdefault(name.lower(), []).append(value)
        return found

    @cached_property
    def _linked_data(self) -> list[structured.Thing]:
        scripts = self._elements["script"]
        texts = [s.text or "" for s in scripts if "ld+json" in s.get("type", "").lower()]
        try:
            return structured.things(texts, None, "", None)
        except Refused:
            return []

    @cached_property
    def _linked(self) -> dict[str, list[str]]:
        return structured.properties(self._linked_data)

    def _things(self) -> list[structured.Thing]:
        """What the JSON-LD describes, without the things that are only parts of those."""
        things = list(self._linked_data)
        for thing in things:
            main = thing.get("mainEntity")
            things += [
                m for m in (main if isinstance(main, list) else [main]) if isinstance(m, dict)
            ]
        return things

    @property
    def site(self) -> str:
        return self._meta.get("og:site_name", "")

    @cached_property
    def title(self) -> str | None:
        """The heading that the page is named after, or else its name without the site's."""
        tag = next((t for t in self._elements["title"] if t.getparent().tag != "svg"), None)
        written = "" if tag is None else " ".join((tag.text or "").split())
        names = [name for name in (self._meta.get("og:title"), written) if name]
        # Some sites head every page with their own name, which then ends the title too.
        endings = [*_TITLE_PARTS.split(written)[1:][-1:], *_BRACKETED.findall(written)]
        sites = {comparable(name) for name in (self.site, *endings)}
        headings = [
            text for text in _headings(self._elements["h1"][:5]) if comparable(text) not in sites
        ]
        for heading in sorted(headings, key=len, reverse=True):
            if any(_is_named_after(name, heading) for name in names):
                return heading
        if not names:
            return next(iter(headings), None)
        for heading in headings:
            if len(heading.split()) > 2 and _shared_words(heading, " ".join(names)) > _ALIKE:
                return heading
        # A wiki puts the page's id before its own name, as in "wiki:syntax [Our Wiki]".
        if headings and _BRACKETED.search(names[0]) and " " not in names[0].rpartition(" [")[0]:
            return headings[0]
        name = self._without_site(names[0], is_tag=names[0] == written)
        # A site that gives all its pages its own name tells them apart by heading.
        if headings and comparable(name) in sites:
            return headings[0]
        return name

    def _without_site(self, name: str, *, is_tag: bool) -> str:
        cuts = list(_TITLE_PARTS.finditer(name))
        if not cuts:
            return name
        first, rest = name[: cuts[0].start()], name[cuts[0].end() :].strip()
        head, last = name[: cuts[-1].start()].strip(), name[cuts[-1].end() :]
        if site := comparable(self.site):
            if comparable(first) == site:
                return rest or name
            if comparable(last) == site:
                return head or name
        # A bar may belong to the headline, and the site's name may come first. The page shows.
        body = self.root.find("body")
        if body is not None and name in map(str.strip, body.itertext(*_HEADLINES)):
            return name
        subheadings = [comparable(text) for text in _headings(islice(self.root.iter("h2"), 3))]
        if len(rest) > len(first) and comparable(rest) in subheadings:
            return rest
        return (head if is_tag else name) or name

    def description(self) -> str:
        return self._meta.get("og:description") or self._meta.get("description", "")

    def summaries(self) -> str:
        """The passages of the page that its markup repeats."""
        quoted = [text for name in _PASSAGES for text in self._linked.get(name, ())]
        return " ".join([self.description(), *quoted])[:_LONGEST_SUMMARY]

    def tag_count(self) -> int:
        return len(self._meta)

    def kinds(self) -> str:
        """What the page calls itself in Open Graph and JSON-LD, such as "article product"."""
        types = self._linked.get("@type", ())
        return " ".join([self._meta.get("og:type", ""), *types]).lower()

    def language(self) -> str | None:
        stated = [self.root.get("lang"), self.root.get("xml:lang")]
        stated += map(self._meta.get, ["content-language", "og:locale", "dc.language", "language"])
        for value in stated:
            if found := _LANGUAGE.match(value or ""):
                rest = re.split("[-_]", found[2])[1:]
                cased = [{2: p.upper(), 4: p.title()}.get(len(p), p.lower()) for p in rest]
                return "-".join([found[1].lower(), *cased])
        return None

    def authors(self) -> Iterator[list[str]]:
        """The names in each statement of who wrote the page, the most trusted first."""
        things = self._things()
        by_id = {str(thing["@id"]): thing for thing in things if "@id" in thing}
        for thing in things:
            if (authors := thing.get("author")) and thing.get("@type") not in _OF_OTHERS:
                names = (
                    a.get("name") or by_id.get(str(a.get("@id")), {}).get("name")
                    if isinstance(a, dict)
                    else a
                    for a in (authors if isinstance(authors, list) else [authors])
                )
                yield [" ".join(unescape(name).split()) for name in names if isinstance(name, str)]
        yield from filter(None, map(self._all_meta.get, _AUTHORS.split()))

    def published(self) -> Iterator[str]:
        """Each statement of when the page came out, as it is written."""
        yield from self._named(_PUBLISHED[0])
        yield from self._linked.get("datePublished", ())
        for names in _PUBLISHED[1:]:
            yield from self._named(names)
        yield from self._linked.get("dateCreated", ())

    def modified(self) -> Iterator[str]:
        yield from self._named(_MODIFIED)
        yield from self._linked.get("dateModified", ())

    def _named(self, names: re.Pattern[str]) -> Iterator[str]:
        return (value for name, value in self._meta.items() if names.search(name))


def comparable(text: str) -> str:
    """Without case, spaces and punctuation, in which copies of a title or a name often differ."""
    return _NOT_A_LETTER.sub("", text).casefold()


def _headings(elements: Iterable[Element]) -> Iterator[str]:
    """Not those that link to the home page, which are the site's logo."""
    for heading in elements:
        links = [*islice(heading.iter("a"), 1), heading.getparent()]
        if not any(map(_leads_home, links)) and (text := heading_text(heading)):
            yield text


def _leads_home(link: Element | None) -> bool:
    if link is None or (target := link.get("href")) is None:
        return False
    # A wiki's home page has an address like any other.
    return (
        bool(_HOME.fullmatch(target)) or link.get("rel") == "home" or link.get("accesskey") == "h"
    )


def _is_named_after(name: str, heading: str) -> bool:
    place = name.casefold().find(heading.casefold())
    return place == 0 or (place > 0 and len(heading) * 3 > len(name))


def _shared_words(text: str, other: str) -> float:
    """The share of the text's words that the other has too."""
    words, others = (set(_NOT_A_LETTER.split(t.casefold())) - {""} for t in (text, other))
    return len(words & others) / max(1, len(words))


def heading_text(heading: Element) -> str:
    return " ".join(
        (" ".join(Blocks(heading).texts) if len(heading) else heading.text or "").split()
    )
