"""SURT keys, by which Common Crawl's indexes are sorted: `com,example)/path?a=1`."""

import re
from string import punctuation
from urllib.parse import quote, unquote_to_bytes, urlsplit

from fetchman2.errors import UsageError
from fetchman2.web import urls

_KEPT = punctuation.replace("%", "").replace("#", "")
_WWW = re.compile(r"^www\d*\.")
_ASP_SESSION = re.compile(r"(?<=/)\((?:(?:[a-z]\([0-9a-z]{24}\))+|[0-9a-z]{24})\)/(?=.+\.aspx)")
_SESSION_PARAMETER = re.compile(
    r"(?:(?:jsessionid|phpsessid|sid)=[0-9a-z]{32}|aspsessionid[a-z]{8}=[a-z]{24}"
    r"|cfid=[^&]+&cftoken=[^&]+)(?:&|$)"
)


def surt(url: str) -> str:
    """Scheme, `www.`, case, a closing slash, session ids and the query's order are all dropped."""
    try:
        parts = urlsplit(urls.parse(url if re.match(r"(?i)[a-z]+://", url) else f"http://{url}"))
    except UsageError:
        raise UsageError(f"{url!r} is no web address, such as example.com/page.") from None
    host = _WWW.sub("", (parts.hostname or "").strip("."))
    port = f":{parts.port}" if parts.port else ""
    path = _ASP_SESSION.sub("", re.sub("/+", "/", _escaped_once(parts.path)))
    query = _SESSION_PARAMETER.sub("", _escaped_once(parts.query))
    query = "&".join(sorted(query.split("&"), key=lambda pair: pair.split("=", 1)))
    key = f"{','.join(reversed(host.split('.')))}{port}){path.removesuffix('/') or '/'}"
    return f"{key}?{query}" if query else key


def _escaped_once(text: str) -> str:
    raw = text.encode()
    while (plainer := unquote_to_bytes(raw)) != raw:
        raw = plainer
    return quote(raw, _KEPT).lower()
