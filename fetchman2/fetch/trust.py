"""What the user named: hosts that may be private, and origins that get the credentials."""

from contextvars import ContextVar

from fetchman2.caches import make_room
from fetchman2.processor.base import BaseProcessor
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import Change
from fetchman2.web import urls
from fetchman2.web.request import Request

NAMED = "named"  # The state space of the start requests' hosts and origins.
ANONYMOUS = "(anonymous)"  # The session that gets no credentials.
MAX_CACHED = 50_000

# True in `start_requests` and `login`, where the URL of a `self.fetch` is one that the user named.
before_any_page = ContextVar("before_any_page", default=False)


def naming(request: Request) -> list[Change]:
    """What a start request adds to the shared state."""
    names = urls.host_of(request.url), urls.origin_of(request.url)
    return [Change("add", NAMED, name) for name in names]


class Trust:
    def __init__(self, client: SchedulerClient, processor: BaseProcessor) -> None:
        self._client = client
        self._processor = processor
        self._origins = {urls.origin_of(urls.parse(url)) for url in processor.credential_origins}
        self._cache: dict[str, bool] = {}

    def may_be_private(self, request: Request) -> bool:
        host = urls.host_of(request.url)
        return request.trail.start or host in self._processor.named_hosts or self._is_named(host)

    def may_have_credentials(self, request: Request) -> bool:
        if request.session == ANONYMOUS:
            return False
        origin = urls.origin_of(request.url)
        return request.trail.start or origin in self._origins or self._is_named(origin)

    def name_host(self, request: Request) -> None:
        """The user's code fetches this URL, perhaps before any start request is queued."""
        if not self._cache.get(host := urls.host_of(request.url)):
            self._cache[host] = True
            self._client.batch.changes.append(Change("add", NAMED, host))

    def _is_named(self, name: str) -> bool:
        if (named := self._cache.get(name)) is None:
            grant = self._client.grant
            named = self._client.scheduler.get(NAMED, name) is not None
            make_room(self._cache, MAX_CACHED)
            if named or (grant.seeded and NAMED not in self._client.stale):  # Else it may yet be.
                self._cache[name] = named
        elif not named and NAMED in self._client.stale:  # A URL has been pushed since.
            del self._cache[name]
            return self._is_named(name)
        return named
