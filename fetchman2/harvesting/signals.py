"""What a page says about itself: do not keep me, I am elsewhere, I need JavaScript."""

import re

from fetchman2.content import Content
from fetchman2.harvesting.documents import kind_of
from fetchman2.harvesting.links import without_tracking
from fetchman2.web import urls
from fetchman2.web.refresh import refresh_of
from fetchman2.web.response import Response
from fetchman2.web.robots import product_token

_STUB_WORDS = 50  # A page with more has something to say.
_CANONICAL_HEADER = re.compile(r"""(?i)<([^<>]+)>[^,<]*\brel\s*=\s*["']?canonical\b""")
_PLEA = re.compile(
    r"(?i)\b(?:(?:en|dis)abled?|turn(?:ed)? o(?:n|ff)|requires?|required|without)\b"
    r"|a[ck]tiv|attiv|abilit|benötig|включ|启用|有効"
)
_LOADING = re.compile(r"(?i)\W*(?:loading|please wait)\b.{0,30}$")
_DIRECTIVES = ("max-snippet", "max-image-preview", "max-video-preview", "unavailable_after")


def is_noindex(response: Response, user_agent: str) -> bool:
    """What is addressed to another crawler by name does not count."""
    names = ("robots", product_token(user_agent))
    orders = []
    for value in response.headers.getall("x-robots-tag"):
        addressee = re.match(r"\s*([\w-]+)\s*:", value.lower())
        if addressee is None or addressee[1] in _DIRECTIVES:
            orders.append(value)
        elif addressee[1] in names:
            orders.append(value[addressee.end() :])
    if kind_of(response) == "html":
        for name in filter(re.compile(r"[\w-]+").fullmatch, names):
            orders += response.css(f"meta[name='{name}' i]::attr(content)").getall()
    said = re.sub(r":\s*", ":", " ".join(orders).lower())
    return not {"noindex", "none"}.isdisjoint(re.split(r"[\s,;]+", said))


def canonical_of(response: Response) -> str | None:
    """The other URL that the page calls its real one."""
    header = _CANONICAL_HEADER.search(", ".join(response.headers.getall("link")))
    href = header[1] if header else None
    if kind_of(response) == "html":
        href = response.css("link[rel~='canonical' i]::attr(href)").get() or href
    return _elsewhere(response, href)


def refresh_target(response: Response, page: Content) -> str | None:
    """Where a page leads that is only there to lead somewhere, however long it waits."""
    refresh = refresh_of(response) if page.word_count <= _STUB_WORDS else None
    return _elsewhere(response, refresh.url) if refresh else None


def needs_javascript(response: Response, page: Content) -> bool:
    if page.word_count > _STUB_WORDS:
        return False
    sentences = re.split(r"(?<=[.!?。])\s+|\n", page.text)
    rest = " ".join(one for one in sentences if not _is_plea(one))
    if _is_plea(page.text) and len(rest.split()) <= 10:
        return True
    if not response.css("script") or (page.text and not _LOADING.match(page.text)):
        return False
    shown = response.xpath(
        "//body//text()[not(ancestor::script | ancestor::noscript | ancestor::style)]"
    )
    pleas = response.css("noscript ::text").getall()
    return len(" ".join(shown.getall()).split()) < 10 or _is_plea(" ".join(pleas))


def _is_plea(text: str) -> bool:
    return "javascript" in text.lower() and _PLEA.search(text) is not None


def _elsewhere(response: Response, href: str | None) -> str | None:
    url = response.nice_join(href.strip()) if href else None
    if type(url) is not str:
        return None
    url = without_tracking(urls.split_credentials(url)[0].partition("#")[0])
    return None if is_same_url(url, response.url) else url


def is_same_url(one: str, other: str) -> bool:
    return urls.canonical(one) == urls.canonical(other)
