"""Reads a Set-Cookie header as a browser does (RFC 6265bis)."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from fetchman2.web import urls
from fetchman2.web.domains import domains_of, is_public_suffix

MAX_COOKIE_BYTES, MAX_ATTRIBUTE_BYTES = 8192, 1024
MAX_LIFETIME = 400 * 24 * 3600
EXPIRED = 1.0
_CONTROL = re.compile(r"[\0-\x08\n-\x1f\x7f]")
_PREFIX = re.compile(r"(?ai)__(secure|host-http|host|http)-")
_MAX_AGE = re.compile(r"(?a)[+-]?\d+")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE_DELIMITERS = re.compile(r"[\t -/;-@\[-`{-~]+")
_DATE_PARTS = {  # A word is the first of these that it can be, and that is not yet known.
    "time": re.compile(r"(?a)\d\d?:\d\d?:\d\d?(?!\d)"),
    "day": re.compile(r"(?a)\d\d?(?!\d)"),
    "month": re.compile("|".join(_MONTHS)),
    "year": re.compile(r"(?a)\d{2,4}(?!\d)"),
}


class Cookie(NamedTuple):
    """It is stored as a list: add fields at the end only."""

    name: str
    value: str
    domain: str
    path: str = "/"
    host_only: bool = True
    secure: bool = False
    expires: float = 0.0  # 0: with the run.
    origin: str = ""  # A cookie that the user gave is a credential, and stays with its origin.
    http_only: bool = False
    created: float = 0.0


def parse_set_cookie(header: str, url: str) -> Cookie | None:
    """None for a cookie that a browser would refuse from this URL."""
    pair, *parts = header.split(";")
    name, value = pair.split("=", 1) if "=" in pair else ("", pair)
    name, value = name.strip(" \t"), value.strip(" \t")
    if not 0 < len(name) + len(value) <= MAX_COOKIE_BYTES or _CONTROL.search(header):
        return None
    attributes = {}
    for part in parts:
        key, _, text = part.partition("=")
        if len(text := text.strip(" \t")) <= MAX_ATTRIBUTE_BYTES:
            attributes[key.strip(" \t").lower()] = text
    host = urls.host_of(url)
    domain = attributes.get("domain", "").removeprefix(".").lower()
    if domain == host and (is_public_suffix(host) or len(domains_of(host)) == 1):
        domain = ""
    if domain and (domain not in domains_of(host) or is_public_suffix(domain)):
        return None
    path = attributes.get("path", "")
    if not path.startswith("/"):
        path = urls.path_of(url).rpartition("/")[0] or "/"
    cookie = Cookie(
        name, value, domain or host, path, not domain,
        "secure" in attributes, _expiry(attributes), http_only="httponly" in attributes,
    )  # fmt: skip
    return cookie if _keeps_its_promises(cookie, attributes, url) else None


def _keeps_its_promises(cookie: Cookie, attributes: dict[str, str], url: str) -> bool:
    """A server relies on what `Secure` and a name's prefix say of where a cookie came from."""
    prefix = found[1].lower() if (found := _PREFIX.match(cookie.name or cookie.value)) else ""
    if not cookie.secure:
        return not prefix and attributes.get("samesite", "").lower() != "none"
    return (
        url.startswith("https")
        and bool(cookie.name or not prefix)
        and ("host" not in prefix or (cookie.host_only and attributes.get("path") == "/"))
        and ("http" not in prefix or cookie.http_only)
    )


def _expiry(attributes: dict[str, str]) -> float:
    now = time.time()
    if _MAX_AGE.fullmatch(age := attributes.get("max-age", "")):
        return now + min(int(age), MAX_LIFETIME) if int(age) > 0 else EXPIRED
    moment = parse_date(attributes["expires"]) if "expires" in attributes else None
    return 0.0 if moment is None else max(min(moment, now + MAX_LIFETIME), EXPIRED)


@lru_cache(maxsize=256)
def parse_date(text: str) -> float | None:
    """The parts may come in any order, and any time zone is taken for UTC."""
    found: dict[str, str] = {}
    for word in _DATE_DELIMITERS.split(text.lower()):
        for kind, pattern in _DATE_PARTS.items():
            if kind not in found and (part := pattern.match(word)):
                found[kind] = part[0]
                break
    with suppress(KeyError, ValueError):
        year, month = int(found["year"]), _MONTHS.index(found["month"]) + 1
        year += 2000 if year < 70 else 1900 if year < 100 else 0
        hour, minute, second = map(int, found["time"].split(":"))
        return datetime(year, month, int(found["day"]), hour, minute, second, 0, UTC).timestamp()
    return None
