"""The one cookie jar (RFC 6265bis), above every downloader and shared by every worker."""

import time
from collections.abc import Mapping
from typing import Any, Protocol

from fetchman2.errors import UsageError
from fetchman2.packing import pack, unpack
from fetchman2.web import urls
from fetchman2.web.domains import domains_of, site_of_host
from fetchman2.web.set_cookie import Cookie, parse_set_cookie

MAX_COOKIES_PER_DOMAIN = 180
MAX_LOADED_DOMAINS = 10_000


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
        """What a request to this URL carries, longest path first, and then oldest first."""
        host, origin, path = urls.host_of(url), urls.origin_of(url), urls.path_of(url)
        found = [
            cookie
            for domain in domains_of(host)
            for cookie in self._cookies(_space(session, domain)).values()
            if (domain == host or not cookie.host_only)
            and (any_path or _path_matches(cookie.path, path))
            and (not cookie.secure or url.startswith("https"))
            and not _has_expired(cookie)
            and cookie.origin in ("", origin)
        ]
        return sorted(found, key=lambda cookie: (-len(cookie.path), cookie.created))

    def receive(self, url: str, set_cookie_headers: list[str], session: str = "") -> None:
        for header in set_cookie_headers:
            if cookie := parse_set_cookie(header, url):
                self.accept(cookie, url, session)

    def accept(self, cookie: Cookie, url: str, session: str = "") -> None:
        """Take a cookie from the page at this URL. Plain HTTP must not displace a secure one."""
        if cookie.secure or url.startswith("https") or not self._hides_secure(cookie, session):
            self.set(cookie, session)

    def _hides_secure(self, cookie: Cookie, session: str) -> bool:
        listed = self._cookies(_space(session, _secure_domains_in(cookie.domain))).values()
        below = [entry.name for entry in listed if entry.name.endswith(f".{cookie.domain}")]
        return any(
            other.secure
            and other.name == cookie.name
            and _path_matches(other.path, cookie.path)
            and not _has_expired(other)
            for domain in (*domains_of(cookie.domain), *below)
            for other in self._cookies(_space(session, domain)).values()
        )

    def give(self, url: str, cookies: Mapping[Any, Any], session: str = "") -> None:
        """Add cookies that the user supplied for this URL's origin."""
        for pair in cookies.items():
            name, value = (p.decode("latin-1") if isinstance(p, bytes) else str(p) for p in pair)
            if any(character in name + value for character in ";\r\n\0"):
                raise UsageError(f"The cookie {name!r} holds a semicolon or a line break.")
            self.set(Cookie(name, value, urls.host_of(url), origin=urls.origin_of(url)), session)

    def set(self, cookie: Cookie, session: str = "") -> None:
        space, key = _space(session, cookie.domain), _key(cookie)
        cookies = self._keep(space, self._cookies(space))
        # The user did not say of which kind a given cookie is, so it stands for both.
        twin = cookies.get(_key(cookie, of_twin=True))
        if twin and (twin.origin or cookie.origin):
            self._drop(space, cookies, twin)
        known = cookies.get(key)
        if _has_expired(cookie):
            if known:
                self._drop(space, cookies, known)
        elif _is_news(cookie, known):
            is_renewed = known and known.value == cookie.value and not _has_expired(known)
            cookie = cookie._replace(created=known.created if known and is_renewed else time.time())
            cookies[key] = cookie
            self._state.share(space, key, pack(list(cookie)))
            if len(cookies) > MAX_COOKIES_PER_DOMAIN:
                self._drop(space, cookies, min(cookies.values(), key=_worth))
            is_newly_secure = cookie.secure and not (known and known.secure)
            if is_newly_secure and cookie.domain != site_of_host(cookie.domain):
                self.set(Cookie(cookie.domain, "", _secure_domains_in(cookie.domain)), session)

    def _drop(self, space: str, cookies: dict[str, Cookie], cookie: Cookie) -> None:
        del cookies[_key(cookie)]
        self._state.share(space, _key(cookie), None)

    def _cookies(self, space: str) -> dict[str, Cookie]:
        if space not in self._state.stale:
            return self._loaded.get(space, {})
        stored, cookies = self._state.reload(space), {}
        for key, packed in stored.items():
            cookie = Cookie(*unpack(packed))
            if key != (proper := _key(cookie)):  # Stored by 0.1.0, which had one key for twins.
                self._state.share(space, key, None)
                if proper in stored:
                    continue
                self._state.share(space, proper, packed)
            cookies[proper] = cookie
        return self._keep(space, cookies)

    def _keep(self, space: str, cookies: dict[str, Cookie]) -> dict[str, Cookie]:
        if space not in self._loaded and len(self._loaded) >= MAX_LOADED_DOMAINS:
            oldest = next(iter(self._loaded))
            del self._loaded[oldest]
            self._state.stale.add(oldest)
        self._loaded[space] = cookies
        return cookies


def _key(cookie: Cookie, *, of_twin: bool = False) -> str:
    return f"{'' if cookie.host_only != of_twin else '='}{cookie.name};{cookie.path}"


def _has_expired(cookie: Cookie) -> bool:
    return bool(cookie.expires) and cookie.expires <= time.time()


def _worth(cookie: Cookie) -> tuple[bool, bool, float]:
    """A flood of cookies over plain HTTP must not push a secure one out."""
    return not _has_expired(cookie), cookie.secure, cookie.created


def _is_news(cookie: Cookie, known: Cookie | None) -> bool:
    """Many sites renew a lifetime with every page. That is worth sharing only now and then."""
    if known is None or known.value != cookie.value:
        return True
    if known._replace(expires=cookie.expires, created=cookie.created) != cookie:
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


def _space(session: str, domain: str) -> str:
    return f"cookies/{domain}/{session}"


def _secure_domains_in(domain: str) -> str:
    """A name that no host has. Its cookies name the subdomains that have secure ones."""
    return f"secure@{site_of_host(domain)}"


def _path_matches(scope: str, path: str) -> bool:
    return path.startswith(scope) and (scope.endswith("/") or path[len(scope) :][:1] in ("", "/"))
