"""Each origin's robots.txt, fetched once for the fleet and kept in the shared state."""

import logging
import zlib
from collections.abc import Callable
from typing import NamedTuple

from fetchman2.caches import make_room
from fetchman2.downloader.contract import ProxyError
from fetchman2.errors import DownloadError, Later, Refused
from fetchman2.fetch.retries import backoff, retry_after
from fetchman2.packing import pack, unpack
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import NOTES, Change
from fetchman2.secrets import showable
from fetchman2.settings import Settings
from fetchman2.web import urls
from fetchman2.web.response import Response
from fetchman2.web.robots import MAX_ROBOTS_BYTES, RobotsRules

log = logging.getLogger("fetchman2")

ROBOTS = "robots"
LIFETIME = 24 * 3600
MAX_CACHED = 10_000


class Stored(NamedTuple):
    expires: float
    content: bytes = b""  # Compressed.
    cause: str = ""  # Why it could not be read, if so.
    attempts: int = 0
    waited: float = 0.0
    given_up: bool = False


class Robots:
    def __init__(self, client: SchedulerClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._cache: dict[str, tuple[float, RobotsRules]] = {}
        self._fetching: set[str] = set()

    def known(self, origin: str) -> RobotsRules | None:
        """The rules, or None if the caller is now to `learn` them. May raise Later or Refused."""
        expires, rules = self._cache.get(origin, (0.0, None))
        if expires > self._client.now():
            return rules
        stored = self._stored(origin)
        if origin in self._fetching:
            raise Later(0.1)
        if (left := stored.expires - self._client.now()) <= 0:
            self._fetching.add(origin)
            return None
        if stored.given_up:
            raise Refused("host_down", f"Cannot read {origin}/robots.txt: {stored.cause}")
        if stored.cause:
            raise Later(left)
        return self._remember(origin, stored.expires, zlib.decompress(stored.content))

    def learn(self, origin: str, fetch: Callable[[], Response | None]) -> RobotsRules | None:
        """Record what `fetch` brings; None from it means that there is no robots.txt."""
        try:
            response = fetch()
            status = 404 if response is None else response.status_code
            if status >= 500 or status == 429:
                self._defer(origin, f"HTTP {status}", retry_after(response))
                return None
            content = response.content[:MAX_ROBOTS_BYTES] if response and status < 300 else b""
            expires = self._client.now() + LIFETIME
            self._store(origin, Stored(expires, zlib.compress(content)))
            return self._remember(origin, expires, content)
        except ProxyError:  # It says nothing of the site.
            raise
        except DownloadError as error:
            self._defer(origin, str(error), tries=0 if error.permanent else self._settings.retries)
            return None
        finally:
            self._fetching.discard(origin)

    def _defer(
        self, origin: str, cause: str, asked: float | None = None, tries: int | None = None
    ) -> None:
        """A server that answers is waited for; one that cannot be reached gets `tries` more."""
        before, limit = self._stored(origin), self._settings.max_defer
        pause = max(backoff(before.attempts, self._settings), asked or 0.0, 0.01)
        given_up = before.waited + pause > limit or (tries is not None and before.attempts >= tries)
        if not before.attempts and not given_up:
            log.warning("Cannot read %s/robots.txt (%s), so its pages wait.", origin, cause)
        if given_up:
            host = urls.host_of(f"{origin}/")
            note = showable(f"{host} was given up: cannot read {origin}/robots.txt ({cause}).")
            self._client.batch.changes.append(Change("put", NOTES, f"down/{host}", note.encode()))
        expires = self._client.now() + (max(limit, pause) if given_up else pause)
        self._store(
            origin,
            Stored(expires, b"", cause, before.attempts + 1, before.waited + pause, given_up),
        )
        self._client.sync()  # A failure is not cached here, so that `retry` can clear it.

    def _stored(self, origin: str) -> Stored:
        stored = self._client.scheduler.get(ROBOTS, origin)
        return Stored(*unpack(stored)) if stored else Stored(0.0)

    def _store(self, origin: str, stored: Stored) -> None:
        self._client.batch.changes.append(Change("put", ROBOTS, origin, pack(list(stored))))

    def _remember(self, origin: str, expires: float, content: bytes) -> RobotsRules:
        make_room(self._cache, MAX_CACHED)
        rules = RobotsRules(content, self._settings.user_agent)
        self._cache[origin] = expires, rules
        return rules
