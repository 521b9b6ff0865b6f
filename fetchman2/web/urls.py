"""URLs as browsers read them (WHATWG), and the canonical form that de-duplication compares."""

import re
from functools import lru_cache
from urllib.parse import quote, unquote

from upa_url import URL

from fetchman2.errors import UsageError
from fetchman2.secrets import redact

MAX_URL_LENGTH = 16_384
MAX_REFERRER_LENGTH = 4096
WEB_SCHEMES = ("http://", "https://")
LOGOUT = re.compile(r"(?i)[/=_.](log|sign)[-_]?(out|off)\b(?![-_])")
_NO_URL = (RuntimeError, TypeError)  # The second is for what is no text, or has half an emoji.
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_ROUTE = re.compile(r"!?/.|![^/]")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")


class DeadLink(str):
    """A link that no crawler can follow. A request for it is skipped and counted."""

    __slots__ = ()


def parse(url: str) -> str:
    """The normal form of a full http(s) URL."""
    try:
        normal: str = URL(url).href
    except _NO_URL:
        normal = ""
    if not normal.startswith(WEB_SCHEMES):
        raise UsageError(
            f"Cannot request {redact(str(url))[:200]!r}: expected a full http(s) URL. "
            "For a link found on a page, use response.follow(href)."
        )
    return normal


def parse_proxy(text: str) -> str:
    """A proxy's URL in normal form. `host:port` means HTTP; a SOCKS5 proxy resolves the names."""
    scheme, _, address = str(text).strip().rpartition("://")
    known = {
        "": "http",
        "http": "http",
        "https": "https",
        "socks5": "socks5h",
        "socks5h": "socks5h",
    }
    try:
        # Under a scheme that it does not know, the parser keeps even port 80 or 443.
        parts = URL(f"proxy://{address}")
        scheme = known[scheme.lower()]
        if not parts.hostname or parts.pathname.strip("/") or parts.search or parts.hash:
            raise ValueError
    except (*_NO_URL, ValueError, KeyError):
        raise UsageError(
            "A proxy is written http://user:password@host:port, or with https:// or socks5://. "
            "In a password, write @ / ? and # as %40 %2F %3F and %23."
        ) from None
    credentials = f"{parts.username}:{parts.password}@" if parts.username else ""
    port = parts.port or {"http": 80, "https": 443}.get(scheme, 1080)
    return f"{scheme}://{credentials}{parts.hostname.lower()}:{port}"


def join(base: str, href: str, encoding: str = "utf-8") -> str:
    """Resolve a link as a browser does. What is no http(s) URL comes back as a DeadLink."""
    if encoding != "utf-8" and not href.isascii():
        href = _encode_query(href, encoding)
    try:
        url: str = URL(href, base).href
    except _NO_URL:
        return DeadLink(href)
    return url if url.startswith(WEB_SCHEMES) else DeadLink(url)


def without_anchor(url: str) -> str:
    """A fragment names a place in a page. But to an app, `#/cart` or `#!cart` is another page."""
    page, _, fragment = url.partition("#")
    return url if fragment and _ROUTE.match(fragment) else page


def is_same_page(one: str, other: str) -> bool:
    """Whether the server is asked for the same thing."""
    return canonical(one.partition("#")[0]) == canonical(other.partition("#")[0])


def referrer_for(url: str, page: str) -> str:
    """What a browser tells this URL of the page that led there: strict-origin-when-cross-origin."""
    if not page or (page.startswith("https") and not url.startswith("https")):
        return ""
    if "@" in page or "#" in page:
        page = split_credentials(page)[0].partition("#")[0]
    root = page[: page.index("/", 8) + 1]
    return page if url.startswith(root) and len(page) <= MAX_REFERRER_LENGTH else root


def sending_codec(codec: str) -> str:
    """The codec that stands in for this one in queries and forms."""
    is_unusable = codec.startswith(("utf-16", "utf-32")) or codec == "replacement"
    return "utf-8" if is_unusable else "gb18030" if codec == "gbk" else codec


def _encode_query(href: str, encoding: str) -> str:
    """Browsers send a path in UTF-8 but a query in the page's encoding."""
    rest, hash_mark, fragment = href.partition("#")
    path, question_mark, query = rest.partition("?")

    def escape(match: re.Match[str]) -> str:
        return quote(match[0].encode(encoding, "xmlcharrefreplace"), safe="")

    return path + question_mark + re.sub(r"[^\0-\x7f]+", escape, query) + hash_mark + fragment


def origin_of(url: str) -> str:
    """Scheme, host and port of a URL in normal form."""
    return url[: url.index("/", 8)]


def host_of(url: str) -> str:
    """The host of a URL in normal form, without its port."""
    return _host_of_origin(url[: url.index("/", 8)])


@lru_cache(maxsize=4096)
def _host_of_origin(origin: str) -> str:
    authority = origin.partition("//")[2].rpartition("@")[2]
    host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
    return host.removesuffix(".")


def path_of(url: str) -> str:
    """The path of a URL in normal form."""
    return target_of(url).partition("?")[0]


def target_of(url: str, proxy: str | None = None) -> str:
    """What stands in the request's first line. An HTTP proxy that is no tunnel gets it all."""
    is_whole = url.startswith("http:") and proxy and proxy.startswith("http")
    return url[0 if is_whole else url.index("/", 8) :].partition("#")[0]


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """Take `user:password@` out of a URL in normal form, so that no log shows it."""
    origin = origin_of(url)
    if "@" not in origin:
        return url, None
    scheme, _, authority = origin.partition("//")
    credentials, _, host = authority.rpartition("@")
    user, _, password = credentials.partition(":")
    return f"{scheme}//{host}{url[len(origin) :]}", (unquote(user), unquote(password))


def canonical(url: str) -> str:
    """One spelling for URLs that name the same page. It is compared, never fetched."""
    if "%" in url:
        url = _ESCAPE.sub(_normal_escape, url)
    if "?" not in url or "#" in url:
        return url
    path, _, query = url.partition("?")
    # The sort is stable: the order of a repeated name's values can matter to a server.
    pairs = sorted(filter(None, query.split("&")), key=lambda pair: pair.partition("=")[0])
    return f"{path}?{'&'.join(pairs)}" if pairs else path


def _normal_escape(match: re.Match[str]) -> str:
    character = chr(int(match[0][1:], 16))
    return character if _UNRESERVED.match(character) else match[0].upper()
