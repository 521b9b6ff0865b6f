"""Rules: which links to follow, stated rather than coded."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fetchman2.errors import UsageError
from fetchman2.web.request import Callback, Request
from fetchman2.web.response import Response

Regex = str | re.Pattern[str]
_LINKS_AND_FRAMES = "a::attr(href), area::attr(href), frame::attr(src), iframe::attr(src)"


class LinkExtractor:
    """Finds links for a `Rule`. By default every `<a>` and `<area>` link, and every frame."""

    def __init__(
        self,
        regex_str: Regex | None = None,
        css_str: str | None = None,
        process_value: Callable[[str], Iterable[str] | None] | None = None,
        *,
        deny: Regex | Iterable[Regex] = (),
        xpath_str: str | None = None,
    ) -> None:
        self._regex = compiled(regex_str, "LinkExtractor") if regex_str else None
        denied = [deny] if isinstance(deny, str | re.Pattern) else deny
        self._denied = [compiled(regex, "LinkExtractor") for regex in denied if regex]
        self._xpath = _link_path(xpath_str) if xpath_str else ""
        self._process_value = process_value
        css = css_str or ("" if xpath_str else "*" if regex_str else "a, area")
        self._query = css and _link_query(css)

    def extract_links(self, response: Response) -> list[str]:
        """Full http(s) URLs, each once, in the page's order."""
        return self._matching(self._links(response))

    def _links(self, response: Response) -> list[str]:
        hrefs: Iterable[str]
        if self._process_value is None:
            hrefs = response.css(self._query).getall() if self._query else []
            if self._xpath:
                hrefs = [*hrefs, *response.xpath(self._xpath).getall()]
        else:
            found = self._process_value(response.text) or ()
            hrefs = [found] if isinstance(found, str) else found
        links = (response.follow(href).url for href in dict.fromkeys(hrefs))
        return [link for link in dict.fromkeys(links) if type(link) is str]

    def _matching(self, links: list[str]) -> list[str]:
        if self._regex is not None:
            links = _found(self._regex, links)
        if self._denied:
            denied = {url for regex in self._denied for url in _found(regex, links)}
            links = [url for url in links if url not in denied]
        return links


def compiled(regex: Regex, where: str) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except (re.error, TypeError) as error:
        raise UsageError(f"{where}: bad regex {regex!r}: {error}") from None


def _found(regex: re.Pattern[str], links: list[str]) -> list[str]:
    search = regex.search  # A pattern may name a route, or end where the page's URL does.
    return [url for url in links if search(url) or ("#" in url and search(url.split("#")[0]))]


def _link_path(xpath: str) -> str:
    """The XPath for the values that this one chooses, and for the links in its elements."""
    from lxml import etree

    try:
        etree.XPath(xpath)
    except etree.XPathSyntaxError as error:
        raise UsageError(f"LinkExtractor: bad XPath {xpath!r}: {error}") from None
    within = f"({xpath})/descendant-or-self::*"
    return f"({xpath})[not(self::*)] | {within}/@href | {within}/@src"


@lru_cache(maxsize=256)
def _link_query(css: str) -> str:
    """The selector for the `href` and `src` of the chosen elements."""
    if css in ("*", "a, area"):
        return "::attr(href), ::attr(src)" if css == "*" else _LINKS_AND_FRAMES
    import cssselect

    try:
        selectors = cssselect.parse(css)
    except cssselect.SelectorError as error:
        raise UsageError(f"LinkExtractor: bad CSS {css!r}: {error}") from None
    parts = []
    for selector in selectors:
        text = selector.canonical()
        # With a space, the links inside a chosen container count as well as its own.
        parts += [text] if selector.pseudo_element else [f"{text} ::attr(href), {text} ::attr(src)"]
    return ", ".join(parts)


@dataclass
class Rule:
    """Follows the links that an extractor finds, and says which callback gets their pages."""

    link_extractor: LinkExtractor
    callback: Callback | None = None
    process_request: Callable[[Request], Request | None] | str | None = None
    priority: int = 0
    only_first: bool = False


def apply_rules(rules: Sequence[Rule], response: Response, processor: Any) -> Iterator[Request]:
    if "html" not in response.media_type and response.media_type.startswith(
        ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")
    ):
        return
    taken: set[str] = set()
    links_by_source: dict[Any, list[str]] = {}  # Rules that differ only in regex share the work.
    for rule in sorted(rules, key=lambda rule: -rule.priority):
        extractor = rule.link_extractor
        source = extractor._process_value or (extractor._query, extractor._xpath)
        if source not in links_by_source:
            links_by_source[source] = extractor._links(response)
        links = extractor._matching(links_by_source[source])
        process = rule.process_request
        adjust = getattr(processor, process) if isinstance(process, str) else process
        for link in links[:1] if rule.only_first else links:
            if link in taken:
                continue
            taken.add(link)
            request = response.follow(link, rule.callback)
            if rule.priority:
                request.priority = rule.priority
            if adjusted := request if adjust is None else adjust(request):
                yield adjusted
