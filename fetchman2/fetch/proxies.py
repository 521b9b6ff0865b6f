"""The proxies that requests go through: in turn, resting the bad ones, and never direct."""

import csv
import logging
import os
import re
import time
from collections import deque
from typing import Any
from urllib.parse import quote
from urllib.request import (  # type: ignore[attr-defined]
    getproxies_environment,
    proxy_bypass_environment,
)

import gevent

from fetchman2.downloader.contract import ProxyError
from fetchman2.errors import DownloadError, Halt, Later, Retry, UsageError
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.retries import backoff
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import NO_SLOT, STATS
from fetchman2.secrets import redact
from fetchman2.settings import Settings
from fetchman2.textfiles import read_text
from fetchman2.web import urls
from fetchman2.web.request import Request, digest
from fetchman2.web.response import Response

log = logging.getLogger("fetchman2")
TIES = "proxy_ties"  # The state space of the sessions that have had to move: session -> proxy.
GATEWAY_STATUSES = (407, 502, 504)  # A proxy gives these, but so may a site behind it.
REMINDER = 30.0
# The start of `host,port[,user,password]`. Sellers of proxies list them with colons.
_COLUMNS = re.compile(r'(\w+://)?"?[\w.-]+"? *([,:;\t]) *"?\d+"? *(?:\2|$)')


class Proxy:
    def __init__(self, url: str, pool: "ProxyPool") -> None:
        self.url = url
        self.name = re.sub("//.*@", "//", url)
        self.mark = digest(url.encode())
        self.rests_until = 0.0
        self.failures = 0  # In a row.
        self.is_proven = False  # Its last download was good.
        self.wants_password = False
        self.cause = ""
        self._pool = pool

    @property
    def is_awake(self) -> bool:
        return self.rests_until <= time.monotonic()

    def judge(self, request: Request, outcome: Response | DownloadError) -> None:
        """If the proxy is to blame, rest it and have the request sent again at no cost."""
        pool = self._pool
        if isinstance(outcome, Response):
            if outcome.status_code not in GATEWAY_STATUSES:
                self.is_proven, self.wants_password, self.failures = True, False, 0
                return pool.note_success()
            cause, may_repeat = f"HTTP {outcome.status_code}", request.safe_to_repeat
            is_first_hop = request.url.startswith("http:") and self.url.startswith("http")
            if outcome.status_code == 407 and is_first_hop and not self.is_proven:
                outcome = ProxyError(cause, wants_password=True)
        else:
            cause, may_repeat = str(outcome), request.safe_to_repeat or not outcome.sent
        if isinstance(outcome, ProxyError):
            self._rest(cause, outcome.wants_password)
            raise Later
        # The site may be at fault. Once a second proxy that has been working fails too, it is.
        is_suspect = not (self.is_proven and request.trail.free_attempts)
        if may_repeat and is_suspect and pool.has_another(self, request):
            self._rest(cause, False)
            raise Retry(f"{cause}, through {self.name}", free=True)

    def _rest(self, cause: str, wants_password: bool) -> None:
        self.is_proven, self.wants_password, self.cause = False, wants_password, redact(cause)
        if self.is_awake:  # Otherwise this is the same failure, met by another request.
            if not self.failures:
                log.warning("The proxy %s is rested: %s", self.name, self.cause)
            self.rests_until = time.monotonic() + backoff(self.failures, self._pool.settings)
            self.failures += 1
            self._pool.client.batch.counts[STATS, "proxy_rests"] += 1


class ProxyPool:
    def __init__(
        self, settings: Settings, client: SchedulerClient, addresses: list[str], ties_all: bool
    ) -> None:
        self.settings = settings
        self.client = client
        self._proxies = deque(Proxy(url, self) for url in dict.fromkeys(addresses))
        self._ties_all = ties_all
        self._moved: dict[str, bytes] = {}
        self._down_since = self._reminded = 0.0

    def choose(self, session: str) -> Proxy | None:
        if session or self._ties_all:
            return self._tied_to(session)
        for _ in range(len(self._proxies)):
            self._proxies.rotate(-1)
            if self._proxies[-1].is_awake:
                return self._proxies[-1]
        return None

    def _tied_to(self, session: str) -> Proxy | None:
        """The same in every worker. A session moves only when its proxy cannot be used."""
        if TIES in self.client.stale:
            self._moved = self.client.reload(TIES)
        moved_to, name = self._moved.get(session), session.encode()

        def rank(proxy: Proxy) -> tuple[bool, bytes]:
            return proxy.mark == moved_to, digest(name + proxy.mark)

        if (own := max(self._proxies, key=rank)).is_awake:
            return own
        if other := max((p for p in self._proxies if p.is_awake), key=rank, default=None):
            self._moved[session] = other.mark
            self.client.share(TIES, session, other.mark)
        return other

    def has_another(self, proxy: Proxy, request: Request) -> bool:
        """A slow page is no reason to move a session, but a proxy that has never worked is."""
        if (request.session or self._ties_all) and proxy.is_proven and not request.trail.attempts:
            return False
        return any(other.is_awake for other in self._proxies if other is not proxy)

    def note_success(self) -> None:
        if self._down_since:
            self._down_since = self._reminded = 0.0
            log.warning("A proxy works again, and the crawl goes on.")

    def wait(self) -> None:
        """Every proxy is resting."""
        now, first = time.monotonic(), min(self._proxies, key=lambda proxy: proxy.rests_until)
        self._down_since = self._down_since or now
        example = f"{first.name}: {first.cause}"
        if all(proxy.wants_password for proxy in self._proxies):
            raise Halt(f"Every proxy refuses its user name or password ({example}).")
        if now - self._down_since > (limit := self.settings.max_defer):
            raise Halt(f"Every proxy has been down for max_defer, {limit:g} s ({example}).")
        if not self._reminded or now - self._reminded >= REMINDER:
            self._reminded = now
            log.warning("Every proxy is down, so the crawl waits (%s).", example)
        gevent.sleep(min(max(first.rests_until - now, 0.01), 1.0))


class Proxies:
    """Those that the user listed, or else those of the usual environment variables."""

    def __init__(
        self, settings: Settings, client: SchedulerClient, use_proxy: Any, has_login: bool
    ) -> None:
        self._pools: dict[str, ProxyPool] = {}  # By the scheme that they serve.
        self._variables: dict[str, str] = {}
        source = settings.proxies or use_proxy
        if not (source is None or isinstance(source, bool)):
            pool = ProxyPool(settings, client, read_proxies(source), ties_all=has_login)
            self._pools = {"http": pool, "https": pool}
            return
        self._variables = getproxies_environment()
        for scheme in ("http", "https"):
            name = scheme if scheme in self._variables else "all"
            if address := self._variables.get(name):
                listed = [_proxy_url(address, f"The variable {name}_proxy")]
                self._pools[scheme] = ProxyPool(settings, client, listed, ties_all=False)
        if source and not self._pools:
            raise UsageError("use_proxy=True needs the setting proxies. Or pass a list or a file.")

    def assign(self, request: Request, permit: HeldPermit) -> Proxy | None:
        """Set the request's proxy. While there is none to be had, give up the permit and wait."""
        pool = self._pools.get(request.url.partition(":")[0])
        if pool is None or request.proxy or permit.slot == NO_SLOT or self._is_exempt(request):
            return None
        if (proxy := pool.choose(request.session)) is None:
            permit.give_back()
            pool.wait()
            raise Later
        request.proxy = proxy.url
        return proxy

    def _is_exempt(self, request: Request) -> bool:
        if "no" not in self._variables:
            return False
        host = urls.origin_of(request.url).partition("//")[2]
        return bool(proxy_bypass_environment(host, self._variables))


def read_proxies(source: Any) -> list[str]:
    """From a list, a file, or a text with spaces between them."""
    if isinstance(source, str) and not os.path.exists(source) and re.search("[:,]", source):
        source = source.split()
    if isinstance(source, str | os.PathLike):
        where, entries = f"{source}, line", read_text(source, "proxies").splitlines()
    else:
        where = "Proxy number"
        entries = [e if isinstance(e, str) else _row(e) for e in source]
    found = [
        _proxy_url(entry.strip(), f"{where} {number}")
        for number, entry in enumerate(entries, 1)
        if entry.strip(" \t,;") and not entry.lstrip().startswith("#")
    ]
    if not found:
        raise UsageError("The list of proxies is empty.")
    return found


def _row(cells: Any) -> str:
    return ",".join('"{}"'.format(str(cell).replace('"', '""')) for cell in cells)


def _proxy_url(entry: str, where: str) -> str:
    """An error never shows the entry, since it may hold a password."""
    if columns := _COLUMNS.match(entry):
        prefix, separator = columns.groups("")
        row = entry.removeprefix(prefix).rstrip(separator)
        (cells,) = csv.reader([row], delimiter=separator, skipinitialspace=True)
        host, port, *login = cells
        user, password = "".join(login[:1]).strip(), separator.join(login[1:])
        credentials = f"{quote(user, safe='')}:{quote(password, safe='')}@" if user else ""
        entry = f"{prefix}{credentials}{host.strip()}:{port.strip()}"
    try:
        if not re.search(r"://|:\d+/?$", entry):
            raise UsageError("Write host,port or host,port,user,password or a URL.")
        return urls.parse_proxy(entry)
    except UsageError as error:
        raise UsageError(f"{where} is no proxy. {error}") from None
