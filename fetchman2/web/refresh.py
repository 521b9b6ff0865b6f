"""Where a Refresh header or a `<meta http-equiv="refresh">` leads, as a browser reads it."""

import re
from typing import NamedTuple

from fetchman2.web import urls
from fetchman2.web.response import Response

SEARCHED_BYTES = 32 * 1024  # Every page pays for this search.
_HINT = re.compile(rb"""-(?i:equiv\s*=\s*["']?refresh)""")
_INSTRUCTION = re.compile(
    r"(?ais)\s*+(?=[\d.])(\d*+)[\d.]*+(?:$|(?=[\s;,])\s*+[;,]?\s*+(?:url\s*+=\s*+)?(.*))"
)
_SHOWN_AS_PAGE = ("text/html", "application/xhtml+xml", "")


class Refresh(NamedTuple):
    delay: float
    url: str


def refresh_of(response: Response) -> Refresh | None:
    """None also if the page only reloads itself, or leads to no http(s) URL."""
    found = []
    is_page = response.media_type in _SHOWN_AS_PAGE
    if "refresh" in response.headers and (is_page or response.media_type == "text/plain"):
        header = response.headers.getall("refresh")[0]
        found += [Refresh(delay, urls.join(response.url, href)) for delay, href in _read(header)]
    if is_page and _HINT.search(response.content, 0, SEARCHED_BYTES):
        found += [Refresh(delay, response.nice_join(href)) for delay, href in _in_tags(response)]
    if not found or response.headers.get("content-disposition", "").lower().startswith("attach"):
        return None
    first = min(reversed(found), key=lambda refresh: refresh.delay)  # A later one wins a tie.
    if type(first.url) is urls.DeadLink or urls.is_same_page(first.url, response.url):
        return None
    return first


def _in_tags(response: Response) -> list[tuple[float, str]]:
    import turbohtml

    # With scripting on, a refresh in <noscript> is only text, as it is to a visitor.
    page = turbohtml.parse(response.text[: 2 * SEARCHED_BYTES], scripting=True)
    return [
        (delay, href or response.url)
        for tag in page.select("meta[http-equiv=refresh i]:not(template *)")
        for delay, href in _read(tag.attr("content") or "")
    ]


def _read(instruction: str) -> list[tuple[float, str]]:
    """The delay and the link, if it is well formed."""
    if not (match := _INSTRUCTION.match(instruction)):
        return []
    href = match[2] or ""
    if href.startswith(("'", '"')):
        href = href[1:].rsplit(href[0], 1)[0]
    return [(float(match[1] or 0), href)]
