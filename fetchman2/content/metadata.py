"""The title, language and date that a page states. Nothing is guessed from its text."""

import re
from collections.abc import Iterator
from datetime import date
from email.utils import parsedate
from functools import cached_property
from itertools import islice

from fetchman2.content.blocks import Blocks
from fetchman2.content.tree import Element

_TITLE_PARTS = re.compile(r" [-|\u2013\u2014·•»:/]{1,2} |[\uff5c|]|(?<=[^\0-\x7f])[_-]")
_LANGUAGE = re.compile(r"\s*([a-z]{2,3})((?:[-_][a-z0-9]{2,8}){0,4})\s*(?:[,;]|$)", re.IGNORECASE)
_DATE = re.compile(r"\s*(\d{4})(?:[-/.年](\d\d?)[-/.月](\d\d?)|(\d\d)(\d\d)(?!\d))")
_TYPE = re.compile(r'"@type"\s*:[\s\[]*"(\w+)')
_PUBLISHED = re.compile(r'"datePublished"\s*:\s*"([^"]{8,40})"')
_DATE_NAMES = (
    "article:published_time datepublished og:published_time citation_publication_date "
    "citation_date dcterms.issued dc.date.issued dcterms.created dcterms.date dc.date pubdate "
    "publishdate publish_date publish-date parsely-pub-date date"
)


class Metadata:
    def __init__(self, root: Element) -> None:
        self.root = root

    @cached_property
    def _meta(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for meta in self.root.iter("meta"):
            get = meta.get
            name = get("property") or get("name") or get("itemprop") or get("http-equiv")
            if name and (value := " ".join(get("content", "").split())):
                found.setdefault(name.lower(), value)
        return found

    @cached_property
    def _linked_data(self) -> list[str]:
        """Searched rather than parsed, since it is often not valid JSON."""
        scripts = self.root.iter("script")
        return [s.text or "" for s in scripts if s.get("type") == "application/ld+json"]

    @cached_property
    def title(self) -> str | None:
        """The heading that the page is named after, or else its name without the site's."""
        tag = next((t for t in self.root.iter("title") if t.getparent().tag != "svg"), None)
        written = "" if tag is None else " ".join((tag.text or "").split())
        names = [name for name in (self._meta.get("og:title"), written) if name]
        site = self._meta.get("og:site_name", "").casefold()
        # Some sites head every page with their own name, which then ends the title too.
        sites = {site, *map(str.casefold, _TITLE_PARTS.split(written)[1:][-1:])}
        headings = [
            text
            for heading in islice(self.root.iter("h1"), 5)
            if (text := heading_text(heading)) and text.casefold() not in sites
        ]
        for heading in sorted(headings, key=len, reverse=True):
            if any(_is_named_after(name, heading) for name in names):
                return heading
        if headings and (not names or len(headings[0].split()) > 2):
            return headings[0]
        if not names:
            return None
        name = names[0]
        cuts = list(_TITLE_PARTS.finditer(name))
        if not cuts:
            return name
        if name[: cuts[0].start()].casefold() == site:
            return name[cuts[0].end() :] or name
        head, last = name[: cuts[-1].start()].strip(), name[cuts[-1].end() :].strip()
        return (head if last.casefold() == site or name == written else name) or name

    def description(self) -> str:
        return self._meta.get("og:description") or self._meta.get("description", "")

    def kinds(self) -> str:
        """What the page calls itself in Open Graph and JSON-LD, such as "article product"."""
        types = [kind for data in self._linked_data for kind in _TYPE.findall(data)]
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

    def date(self) -> str | None:
        return next(filter(None, map(_iso_date, self._stated_dates())), None)

    def _stated_dates(self) -> Iterator[str]:
        yield from filter(None, map(self._meta.get, _DATE_NAMES.split()))
        for data in self._linked_data:
            yield from _PUBLISHED.findall(data)
        times = list(self.root.iter("time"))
        for time in times:
            marks = " ".join([*time.keys(), time.get("itemprop", ""), time.get("class", "")])
            # Among several unmarked times, most are those of comments or of other pages.
            if len(times) == 1 or re.search("pubdate|publish", marks, re.IGNORECASE):
                yield time.get("datetime") or time.text or ""


def _is_named_after(name: str, heading: str) -> bool:
    place = name.casefold().find(heading.casefold())
    return place == 0 or (place > 0 and len(heading) * 3 > len(name))


def heading_text(heading: Element) -> str:
    return " ".join(" ".join(Blocks(heading).texts).split())


def _iso_date(text: str) -> str | None:
    found = _DATE.match(text)
    parts = [int(part) for part in found.groups() if part] if found else parsedate(text[:60])
    try:
        return date(*parts[:3]).isoformat() if parts and parts[0] > 1000 else None
    except (ValueError, OverflowError):
        return None
