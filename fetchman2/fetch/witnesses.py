"""Asks a host for a page that worked a moment ago, and says whether it shows a symptom too."""

from collections.abc import Callable

import gevent

from fetchman2.errors import DownloadError, FetchmanError, HttpError, Later, Refused, Retry
from fetchman2.fetch.evidence import Host
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.probing import address_of, probe
from fetchman2.fetch.retries import asked_wait, may_pass
from fetchman2.fetch.slots import Symptom
from fetchman2.fetch.spells import Spells
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.callbacks import Callbacks
from fetchman2.processor.check import FailedCheck
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import STATS
from fetchman2.web import urls
from fetchman2.web.redirects import next_hop
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.trail import Trail

MAX_ROUNDS = 3  # A probe that comes to one address more often than this is in a loop.


def symptom_of(error: FetchmanError | None, callback: str = "") -> Symptom | None:
    if isinstance(error, HttpError):
        if error.status_code >= 500 or may_pass(error):
            asked = asked_wait(error)
            return Symptom(f"{error} with Retry-After {asked:g} s" if asked else str(error), True)
        return Symptom(str(error)) if error.status_code == 403 else None
    if isinstance(error, Retry) and not error.free:
        return Symptom(str(error), callback=callback, is_checked=isinstance(error, FailedCheck))
    is_outage = isinstance(error, DownloadError) and not error.permanent
    return Symptom(str(error), True) if is_outage else None


class Witnesses:
    def __init__(
        self,
        processor: BaseProcessor,
        max_redirects: int,
        client: SchedulerClient,
        spells: Spells,
        send: Callable[[Request, HeldPermit], Response],
    ) -> None:
        self._processor = processor
        self._max_redirects = max_redirects
        self._client = client
        self._spells = spells
        self._send = send

    def choose(self, host: Host, request: Request, symptom: Symptom) -> tuple[list[Request], bool]:
        """The pages to ask for, and whether they are known to have worked."""
        evidence = host.evidence(symptom.callback)
        evidence.adopt_shared(self._client)
        known = evidence.witnesses()
        if proven := [page for page in known if address_of(page.url) != symptom.address]:
            return proven[:2], True  # One alone may be a link that works only once.
        home = Request(
            urls.origin_of(request.url) + "/",
            session=request.session,
            downloader=request.downloader,
            proxy=request.proxy,
        ).with_trail(Trail(start=request.trail.start))
        return [] if known or symptom.callback or home.url == symptom.address else [home], False

    def turn_at(self, host: Host) -> HeldPermit:
        return HeldPermit(self._client, self._client.acquire(host.slot))

    def is_well(
        self,
        page: Request,
        symptom: Symptom,
        permit: HeldPermit,
        *,
        follows: bool = False,
        must_succeed: bool = False,
    ) -> bool:
        """Whether it is free of the symptom. `follows`: in case a redirect leads back to it."""
        self._client.batch.counts[STATS, "probes"] += 1
        visited: list[str] = []
        if page.render and not symptom.callback:  # What the server sends tells enough.
            page = page.with_trail(page.trail)
            page.reset("render")

        def ask(request: Request) -> None:
            response = self._answer(request, permit)
            while hop := next_hop(request, response, self._max_redirects):
                visited.append(address_of(hop.url))
                if not (follows and symptom.address in visited and self._processor.allows(hop)):
                    break
                if visited.count(visited[-1]) > MAX_ROUNDS:
                    break
                permit.renew()
                request, response = hop, self._answer(hop, permit)
            if not response.ok:
                raise HttpError(response)
            if symptom.callback and not visited:
                Callbacks(self._processor).rehearse(response, only_check=symptom.is_checked)

        error = probe(ask, page)[1]
        if (asked := asked_wait(error)) and permit.record.symptom:
            self._spells.go_on(permit.slot, permit.record, asked)
        if symptom.address in visited and visited[-1] != address_of(page.url):
            return False  # Whatever became of it there: that address may be forbidden, or dead.
        is_down = isinstance(error, Refused) and error.reason == "host_down"
        # A link that works only once may fail in another way the second time.
        return error is None if must_succeed else not is_down and symptom_of(error) is None

    def _answer(self, request: Request, permit: HeldPermit) -> Response:
        while True:
            try:
                return self._send(request, permit)
            except Later as later:
                permit.give_back()
                gevent.sleep(later.delay)
                permit.renew()
