"""Tells a bad page from a sick host.

A failure that may be the host's doing becomes final only once the host has answered a later request
well. Other pages usually give that word for nothing. Where failures run on, or no page follows, a
witness is asked: a page that worked a moment ago. If it fails too, the host is sick.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import gevent
from gevent.event import Event

from fetchman2.caches import make_room
from fetchman2.errors import FetchmanError, HttpError, Later, Refused
from fetchman2.fetch.capacity import BRIEF, Capacity
from fetchman2.fetch.evidence import EARNED, ENOUGH_TO_COMPARE, LONG_RUN, MAX_CREDIT, Host, Page
from fetchman2.fetch.pacing import Pacer
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.probing import address_of, may_ask_again, own_answers
from fetchman2.fetch.retries import (
    MAX_FREE_ATTEMPTS,
    asked_wait,
    may_pass,
    may_repeat,
    will_retry,
)
from fetchman2.fetch.slots import Symptom
from fetchman2.fetch.spells import Spells
from fetchman2.fetch.witnesses import Witnesses, symptom_of
from fetchman2.processor.base import BaseProcessor
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import NO_SLOT
from fetchman2.settings import Settings
from fetchman2.tracing import trace
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.response import Response

MAX_HOSTS = 10_000
MAX_DEBT = 3  # Of credit, for a look at a kind of failure that is new.


class HostIsSick(Later):
    """The request goes again, behind the others, so that each probe is another page."""


class Suspect(NamedTuple):
    request: Request
    permit: HeldPermit
    symptom: Symptom
    is_retried: bool = False  # Then it needs no second look.
    asked: float = 0.0  # Its Retry-After.
    status: int = 0
    is_common: bool = False  # Such failures may be many, so not each is worth a witness.


class HostHealth:
    def __init__(
        self,
        processor: BaseProcessor,
        settings: Settings,
        client: SchedulerClient,
        pacer: Pacer,
        capacity: Capacity,
        send: Callable[[Request, HeldPermit], Response],
    ) -> None:
        self._settings = settings
        self._client = client
        self._pacer = pacer
        self._capacity = capacity
        self._spells = Spells(client, settings, pacer)
        self._witnesses = Witnesses(processor, settings.max_redirects, client, self._spells, send)
        self._hosts: dict[str, Host] = {}

    def host(self, slot: str) -> Host:
        if (host := self._hosts.get(slot)) is None:
            make_room(self._hosts, MAX_HOSTS)
            host = self._hosts[slot] = Host(slot)
        return host

    def admit(self, request: Request, permit: HeldPermit, host: Host) -> None:
        """Before a request is sent. At a sick host, every other turn goes to a witness."""
        if own_answers.get() is not None:
            return
        if host.inquiry:
            began = time.monotonic()
            host.inquiry.wait(1)
            if host.spell_until > began:
                raise Later
        record = permit.record
        if record.symptom is None or record.closed_until > self._client.now():
            return
        host.spell_until = time.monotonic()  # A request may have left on a turn from before.
        self._spells.go_on(permit.slot, record)
        if record.probes % 2 or not may_ask_again(request):
            witnesses = self._witnesses.choose(host, request, record.symptom)[0]
            if witnesses:
                witness = witnesses[record.probes // 2 % len(witnesses)]
                if self._witnesses.is_well(witness, record.symptom, permit):
                    host.evidence(record.symptom.callback).good_at = permit.sent_at
                    self._spells.end(permit)
                raise HostIsSick

    def note_good(
        self, request: Request, permit: HeldPermit, page: Page | None, callback: str = ""
    ) -> None:
        """The host has answered it well; or, with a `callback`, that has accepted the answer."""
        if not self._is_judged(permit):
            return
        host, trail = self.host(permit.slot), request.trail
        if trail.chain and host.is_common_target(address_of(request.url)):
            page = None if host.answers.run else page  # It may be the notice of a closed site.
            if page is None:
                return
        evidence = host.evidence(callback) if callback else host.answers
        evidence.note_good(permit.sent_at, page if may_ask_again(request) else None, self._client)
        if not callback:
            if host.credit < MAX_CREDIT:
                host.credit += EARNED
            if host.spare < 1:
                host.spare += EARNED / 3
            if trail.attempts:  # So its failure was the host's.
                host.blame = max(min(host.blame, 0) - 3, -6)
        if (symptom := permit.record.symptom) and symptom.callback == callback:
            self._spells.end(permit)

    def is_pages_strain(self, host: Host, url: str, status: int) -> bool:
        """Whether a timeout or a throttling answer is the page's own, which slows nothing."""
        if host.failed_at.get(url, float("inf")) < host.answers.good_at:
            host.blame = min(host.blame + 1, 3)
            return True
        host.note_failure(url)
        return host.blame > 0 and status != 429

    def judge_failure(
        self,
        request: Request,
        permit: HeldPermit,
        error: FetchmanError,
        callback: str = "",
        *,
        in_callback: bool = False,
    ) -> None:
        """Raise HostIsSick if the page is not at fault, and may go again."""
        if (symptom := symptom_of(error, callback)) is None or not self._is_judged(permit):
            return
        response = error.response if isinstance(error, HttpError) else None
        suspect = Suspect(
            request,
            permit,
            symptom,
            may_pass(error) and self._settings.retries > 0,
            asked_wait(error) or 0.0,
            0 if response is None else response.status_code,
            is_common=in_callback and not may_pass(error),
        )
        is_urgent = response is not None and not self._pacer.is_believed(response)
        is_final = not will_retry(request, error, self._settings)
        if self._is_hosts_fault(suspect, is_final, is_urgent) and may_repeat(request, error):
            self._send_again(suspect)
        if response is not None and suspect.status == 403:
            response.throttled |= self.host(permit.slot).throttles_with_403(self._client)

    def judge_redirect(self, request: Request, permit: HeldPermit, hop: Request) -> None:
        """The same for a redirect. Once queued, all but the first would be duplicates."""
        address = address_of(hop.url)
        if not (self._is_judged(permit) and may_ask_again(request)) or hop.trail.again:
            return
        if _is_respelling(address_of(request.url), address):
            return
        host = self.host(permit.slot)
        host.note_redirect(request.url, address, permit.sent_at)
        sick = permit.record.symptom
        if sick and sick.address != address:
            return
        symptom = Symptom(f"its pages redirect to {address[:200]}", address=address)
        suspect = Suspect(request, permit, symptom, is_common=True)
        if self._is_hosts_fault(suspect, True, False):
            self._send_again(suspect)

    def _is_judged(self, permit: HeldPermit) -> bool:
        return bool(permit.sent_at) and permit.slot != NO_SLOT and own_answers.get() is None

    def _send_again(self, suspect: Suspect) -> None:
        """A page that makes its host sick again and again must fail in the end."""
        request, spells = suspect.request, suspect.request.trail.free_attempts
        if not suspect.permit.record.symptom:
            if suspect.status == 403:
                host = self.host(suspect.permit.slot)
                host.note_ban(suspect.permit.sent_at, self._settings, self._client)
            if spells >= MAX_FREE_ATTEMPTS:
                why = f"{suspect.permit.slot} fell sick each time: {suspect.symptom.cause}"
                raise Refused("host_down", why)
            request.trail = request.trail._replace(attempts=0, free_attempts=spells + 1)
        trace("Retrying %r once its host is well: %s", request, suspect.symptom.cause)
        raise HostIsSick

    def _is_hosts_fault(self, suspect: Suspect, is_final: bool, is_urgent: bool) -> bool:
        permit, symptom = suspect.permit, suspect.symptom
        host, failed_at = self.host(permit.slot), time.monotonic()
        host.credit = min(host.credit + EARNED, MAX_CREDIT)
        if permit.record.symptom:
            if suspect.asked:
                self._spells.go_on(permit.slot, permit.record, suspect.asked)
            return True
        evidence = host.evidence(symptom.callback)

        def is_alike() -> bool:
            return not symptom.address or host.is_common_target(symptom.address)

        def is_cleared() -> bool:
            sent_at, address = host.redirected if symptom.address else (0.0, "")
            is_other = address != symptom.address and sent_at > failed_at
            return evidence.good_at > failed_at or is_other

        if is_alike():
            evidence.run.add(suspect.request.url)
        in_run = len(evidence.run) > 1
        is_urgent = is_urgent or len(evidence.run) >= evidence.run_limit
        if not (is_final or is_urgent or host.inquiry or permit.sent_at <= host.spell_until):
            return False
        if has_asked := is_urgent and not host.inquiry and permit.sent_at > host.spell_until:
            self._inquire(host, suspect)
        while host.inquiry or not (permit.sent_at <= host.spell_until or is_cleared()):
            if self._await_word(host, failed_at, is_brief=suspect.is_common):
                continue
            evidence.adopt_shared(self._client)
            if host.inquiry or permit.sent_at <= host.spell_until or is_cleared():
                continue
            if suspect.is_common and not (symptom.address and is_alike()):
                if not self._can_spare(host):
                    return False
                self._inquire(host, suspect)
                host.spare -= permit.sent_at > host.spell_until
            else:
                self._inquire(host, suspect)
            has_asked = True
        if has_asked or permit.sent_at <= host.spell_until:
            return permit.sent_at <= host.spell_until
        return self._was_brief_spell(host, suspect, in_run)

    def _was_brief_spell(self, host: Host, suspect: Suspect, in_run: bool) -> bool:
        """The host is well now. Ask for the page again, as far as that can be afforded."""
        symptom = suspect.symptom
        if suspect.is_retried:
            return False
        with self._capacity.aside(), host.looking:
            if suspect.permit.sent_at <= host.spell_until:  # The look before this one has told.
                return True
            if symptom.address and not host.is_common_target(symptom.address):
                if not self._can_spare(host):
                    return False
                host.spare -= not (works := self._works_now(host, suspect))
                return works
            least = -MAX_DEBT if symptom.cause not in host.lasting else 1 if in_run else 2
            return host.credit >= least and self._works_now(host, suspect)

    def _can_spare(self, host: Host) -> bool:
        if host.answers.count < ENOUGH_TO_COMPARE:
            host.answers.adopt_shared(self._client)
        return host.spare >= 1 and host.answers.count >= ENOUGH_TO_COMPARE

    def _await_word(self, host: Host, since: float, *, is_brief: bool) -> bool:
        """Wait a little for other pages' answers. False if none is to be expected."""
        client, now = self._client, time.monotonic()
        with self._capacity.aside():
            if host.inquiry:
                host.inquiry.wait()
                return True
            if not host.downloads:
                client.sync()
                gevent.sleep(0.001)
            quiet = now - max(since, host.active_at)
            turn = max(self._settings.host_delay, host.delay) if client.grant.waiting else 0.0
            is_coming = host.downloads or quiet < (1.1 * turn if is_brief else BRIEF + 4 * turn)
            if is_coming := is_coming and now - since < 5 + 30 * turn:
                gevent.sleep(min(0.002 + (now - since) / 4, BRIEF))
        return bool(is_coming)

    def _inquire(self, host: Host, suspect: Suspect) -> None:
        """Ask the witnesses. Afterwards every failure so far is the host's, or else its page's."""
        evidence, began = host.evidence(suspect.symptom.callback), time.monotonic()
        host.inquiry = inquiry = Event()
        try:
            with self._capacity.aside():
                if self._is_sick(host, suspect) or (
                    evidence.count and self._works_now(host, suspect)
                ):
                    host.spell_until = time.monotonic()
                    host.blame = min(host.blame, 0)
                else:
                    evidence.good_at, evidence.run_limit = max(began, evidence.good_at), LONG_RUN
        finally:
            evidence.run.clear()
            host.inquiry = None
            inquiry.set()

    def _is_sick(self, host: Host, suspect: Suspect) -> bool:
        symptom, permit = suspect.symptom, suspect.permit
        evidence = host.evidence(symptom.callback)
        witnesses, are_proven = self._witnesses.choose(host, suspect.request, symptom)
        if not are_proven:
            if suspect.status == 429 and not self._settings.max_defer > suspect.asked:
                witnesses = []  # It has said that it means us, and nothing speaks against that.
            elif (
                not (suspect.asked or len(evidence.run) >= evidence.run_limit)
                or permit.record.is_tolerated
                or (symptom.address and not witnesses)
            ):
                return False
        for witness in witnesses:
            host.credit -= 1
            with self._witnesses.turn_at(host) as permit:
                if permit.record.symptom:  # Another worker was first.
                    return True
                if self._witnesses.is_well(witness, symptom, permit, follows=True):
                    return False
        self._spells.begin(permit, symptom, are_proven, suspect.asked)
        return True

    def _works_now(self, host: Host, suspect: Suspect) -> bool:
        """A second look, for a spell that was over before a witness could be asked."""
        if suspect.is_retried or not may_ask_again(suspect.request):
            return False
        with self._witnesses.turn_at(host) as permit:
            if permit.record.symptom or self._witnesses.is_well(
                suspect.request, suspect.symptom, permit, must_succeed=True
            ):
                host.spell_until = time.monotonic()
                return True
        host.credit -= 1
        host.note_lasting(suspect.symptom.cause)
        return False


def _is_respelling(source: str, target: str) -> bool:
    """Whether a redirect leads to the same page by another name, as most do."""
    old, new = (url[len(urls.origin_of(url)) :].rstrip("/").lower() for url in (source, target))
    name = old.rpartition("/")[2].partition(".")[0]
    return old == new or (len(name) > 3 and name in new)
