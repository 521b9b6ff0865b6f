"""The one cookie jar (RFC 6265), above every downloader and shared by every worker."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from fetchman2.errors import UsageError
from fetchman2.packing import pack, unpack
from fetchman2.web import urls
from fetchman2.web.domains import domains_of, is_public_suffix

MAX_COOKIE_BYTES = 8192
MAX_COOKIES_PER_DOMAIN = 180
MAX_LOADED_DOMAINS = 10_000


class Cookie(NamedTuple):
    name: str
    value: str
    domain: str
    path: str = "/"
    host_only: bool = True
    secure: bool = False
    expires: float = 0.0  # 0: with the run.
    origin: str = ""  # A cookie that the user gave is a credential, and stays with its origin.
    http_only: bool = False


class SharedState(Protocol):
    """The part of the crawl's state that the jar needs."""

    stale: set[str]  # The spaces whose stored content is newer than this worker's copy.

    def reload(self, space: str) -> dict[str, bytes]: ...
    def share(self, space: str, key: str, value: bytes | None) -> None: ...


class CookieJar:
    def __init__(self, state: SharedState) -> None:
        self._state = state
        self._loaded: dict[str, dict[str, Cookie]] = {}

    def header_for(self, url: str, session: str = "") -> str:
        if not self._loaded and not self._state.stale:
            return ""
        return "; ".join(
            f"{cookie.name}={cookie.value}" if cookie.name else cookie.value
            for cookie in self.cookies_for(url, session)
        )

    def cookies_for(self, url: str, session: str = "", *, any_path: bool = False) -> list[Cookie]:
        """What a request to this URL carries, longest path first."""
        host, origin, path, now = urls.host_of(url), urls.origin_of(url), _path_of(url), time.time()
        found = [
            cookie
            for domain in domains_of(host)
            for cookie in self._cookies(_space(session, domain)).values()
            if (domain == host or not cookie.host_only)
            and (any_path or _path_matches(cookie.path, path))
            and (not cookie.secure or url.startswith("https"))
            and (not cookie.expires or cookie.expires > now)
            and cookie.origin in ("", origin)
        ]
        return sorted(found, key=lambda cookie: -len(cookie.path))

    def receive(self, url: str, set_cookie_headers: list[str], session: str = "") -> None:
        for header in set_cookie_headers:
            if cookie := parse_set_cookie(header, url):
                self.set(cookie, session)

    def give(self, url: str, cookies: Mapping[str, Any], session: str = "") -> None:
        """Add cookies that the user supplied for this URL's origin."""
        for name, value in cookies.items():
            if any(character in f"{name}{value}" for character in ";\r\n\0"):
                raise UsageError(f"The cookie {name!r} holds a semicolon or a line break.")
            self.set(
                Cookie(name, str(value), urls.host_of(url), origin=urls.origin_of(url)), session
            )

    def set(self, cookie: Cookie, session: str = "") -> None:
        space, key = _space(session, cookie.domain), f"{cookie.name};{cookie.path}"
        cookies = self._keep(space, self._cookies(space))
        if cookie.expires and cookie.expires <= time.time():
            if cookies.pop(key, None):
                self._state.share(space, key, None)
        elif _is_news(cookie, cookies.get(key)):
            cookies[key] = cookie
            self._state.share(space, key, pack(list(cookie)))
            if len(cookies) > MAX_COOKIES_PER_DOMAIN:
                oldest = next(iter(cookies))
                del cookies[oldest]
                self._state.share(space, oldest, None)

    def _cookies(self, space: str) -> dict[str, Cookie]:
        if space in self._state.stale:
            stored = self._state.reload(space)
            return self._keep(space, {key: Cookie(*unpack(value)) for key, value in stored.items()})
        return self._loaded.get(space, {})

    def _keep(self, space: str, cookies: dict[str, Cookie]) -> dict[str, Cookie]:
        if space not in self._loaded and len(self._loaded) >= MAX_LOADED_DOMAINS:
            oldest = next(iter(self._loaded))
            del self._loaded[oldest]
            self._state.stale.add(oldest)
        self._loaded[space] = cookies
        return cookies


def _is_news(cookie: Cookie, known: Cookie | None) -> bool:
    """Many sites renew a lifetime with every page. That is worth sharing only now and then."""
    if known is None or known._replace(expires=cookie.expires) != cookie:
        return True
    return abs(cookie.expires - known.expires) > max(known.expires - time.time(), 0) / 100


def merged_cookies(older: str, newer: str) -> str:
    """Two Cookie headers as one."""
    return "; ".join(filter(None, [older and cookies_except(older, newer), newer]))


def cookies_except(header: str, other: str) -> str:
    """The cookies of one header whose names the other lacks."""
    names = {pair.partition("=")[0] for pair in other.split("; ")}
    pairs = (pair.strip() for pair in header.split(";"))
    return "; ".join(pair for pair in pairs if pair and pair.partition("=")[0] not in names)


def parse_set_cookie(header: str, url: str) -> Cookie | None:
    """None for a cookie that a browser would refuse from this URL."""
    pair, *parts = header.split(";")
    name, value = pair.split("=", 1) if "=" in pair else ("", pair)
    if len(pair) > MAX_COOKIE_BYTES or not pair.strip() or any(c in pair for c in "\r\n\0"):
        return None
    attributes = {k.strip().lower(): v.strip() for k, _, v in (p.partition("=") for p in parts)}
    host = urls.host_of(url)
    domain = attributes.get("domain", "").removeprefix(".").lower()
    if domain and is_public_suffix(domain) and domain == host:
        domain = ""
    if domain and (domain not in domains_of(host) or is_public_suffix(domain)):
        return None
    path = attributes.get("path", "")
    if not path.startswith("/"):
        path = _path_of(url).rpartition("/")[0] or "/"
    return Cookie(
        name.strip(" \t"), value.strip(" \t"), domain or host, path, not domain,
        "secure" in attributes, _expiry(attributes), http_only="httponly" in attributes,
    )  # fmt: skip


def _expiry(attributes: dict[str, str]) -> float:
    if (age := attributes.get("max-age", "")[:18]).removeprefix("-").isdecimal():
        return time.time() + int(age) if int(age) > 0 else 1.0
    if "expires" in attributes:
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError, IndexError):
            if moment := parsedate_tz(attributes["expires"]):
                return max(float(mktime_tz(moment)), 1.0)
    return 0.0


def _space(session: str, domain: str) -> str:
    return f"cookies/{domain}/{session}"


def _path_of(url: str) -> str:
    return url[url.index("/", 8) :].partition("?")[0]


def _path_matches(scope: str, path: str) -> bool:
    return path.startswith(scope) and (scope.endswith("/") or path[len(scope) :][:1] in ("", "/"))
