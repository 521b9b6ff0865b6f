"""Which of a page's links a harvest follows, and in what form."""

import re
from collections.abc import Iterator
from functools import lru_cache

from fetchman2.web import urls
from fetchman2.web.refresh import refresh_of
from fetchman2.web.response import Response

_LINKS = (
    "a::attr(href), area::attr(href), frame::attr(src), iframe::attr(src), "
    "link[rel=next]::attr(href), link[rel=prev]::attr(href)"
)
_TRACKING = re.compile(
    r"(?i)(?:(?:utm|mtm|hsa)_\w+|pk_(?:campaign|kwd|source|medium|content)|_g[al]|_hs(?:enc|mi)"
    r"|__hs(?:tc|sc|fp)|(?:g|d|fb|ms|y|tw|tt|msc)cl(?:k?id|src)|[gw]braid|gad_source|srsltid|igshid"
    r"|mc_[ce]id|mkt_tok|vero_id|oly_(?:anon|enc)_id|phpsessid|jsessionid)(?:=|$)"
)
_PATH_SESSION = re.compile(r"(?i);jsessionid=[^/?]*")
_NO_TEXT = re.compile(
    r"(?i)\.(?:jpe?g|png|gif|webp|avif|svgz?|ico|bmp|tiff?|mp[34g]|m4[av]|og[gv]|wav|flac|webm|mov"
    r"|avi|mkv|zip|t?gz|bz2|xz|zst|7z|rar|tar|iso|dmg|exe|msi|deb|rpm|apk|jar|whl|woff2?|ttf"
    r"|docx?|xlsx?|pptx?|od[tsp]|epub)$"
)
_DOCUMENT = re.compile(r"(?i)\.(?:pdf|txt|md|rst)$")


def links_of(response: Response) -> Iterator[tuple[str, bool]]:
    """Each URL that may hold text, and whether the page marks its link as nofollow."""
    unendorsed = set(response.css("a[rel~=nofollow]::attr(href)").getall())
    hrefs = response.css(_LINKS).getall()
    if refresh := refresh_of(response):
        hrefs.append(refresh.url)
    for href in dict.fromkeys(hrefs):
        url = response.follow(href).url
        if type(url) is str and _may_hold_text(url):
            yield url, href in unendorsed


@lru_cache(maxsize=32_768)
def _may_hold_text(url: str) -> bool:
    # A wiki's page about a picture is named after it, but behind a colon.
    path = path_of(url)
    return not _NO_TEXT.search(path) or ":" in path


def is_document(url: str) -> bool:
    return _DOCUMENT.search(path_of(url)) is not None


def without_tracking(url: str) -> str:
    if "?" not in url and ";" not in url:
        return url
    address, _, query = url.partition("?")
    pairs = query.split("&")
    kept = [pair for pair in pairs if not _TRACKING.match(pair)]
    rest = url[len(address) :] if kept == pairs else "?" * bool(kept) + "&".join(kept)
    return _PATH_SESSION.sub("", address) + rest


def is_same_host(url: str, other: str) -> bool:
    """With or without TLS and www."""
    ours, theirs = (urls.origin_of(u).partition("//")[2].removeprefix("www.") for u in (url, other))
    return ours == theirs


def is_under(url: str, folder: str) -> bool:
    return folder == "/" or folder_of(path_of(url)).startswith(folder)


def path_of(url: str) -> str:
    return url[len(urls.origin_of(url)) :].partition("?")[0]


def folder_of(path: str) -> str:
    """/docs, /docs/ and /docs/index.html are all /docs/."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/" if not name or re.search(r"\.[a-zA-Z]\w*$", name) else f"{path}/"
