"""Runs the processor's `login` once for the fleet: before the crawl, and when it has lapsed.

A login that returns quietly may still have failed, and public pages look logged-in either way.
So logins count against the limit until there is proof that one has worked.
"""

import inspect
import logging
import re
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gevent
from gevent.lock import Semaphore

from fetchman2.caches import make_room
from fetchman2.errors import Halt, Later, Refused, RequestError, SchedulerError, UsageError
from fetchman2.fetch.permit import HeldPermit
from fetchman2.fetch.probing import address_of, apart, may_ask_again, own_answers, probe
from fetchman2.fetch.retries import backoff
from fetchman2.fetch.trust import ANONYMOUS, before_any_page
from fetchman2.packing import pack, unpack
from fetchman2.processor.base import BaseProcessor
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.contract import STATS, Change
from fetchman2.secrets import showable
from fetchman2.settings import Settings
from fetchman2.web import urls
from fetchman2.web.cookies import CookieJar
from fetchman2.web.headers import Headers
from fetchman2.web.redirects import is_redirect, next_hop
from fetchman2.web.request import Request
from fetchman2.web.response import Response

log = logging.getLogger("fetchman2")
LOGIN = "login"  # The role, and the state space.
TARGETS = "redirect_targets"  # The state space of the first page to lead to each.
MAX_LOGINS = 3
MAX_REMEMBERED = 10_000
WITNESSES = 4
_LOGIN_LIKE = re.compile(r"(?i)[/_-](log[-_]?[io]n|sign[-_]?in|auth|authorize|sso)(\.\w+)?/?$")


class Account(NamedTuple):
    """What the fleet knows of one login."""

    attempts: int = 0
    forgiven: int = 0  # The last attempt that is known to have worked, or that ended a run.
    is_ready: bool = False


class Witness(NamedTuple):
    """A page that looked logged-in."""

    request: Request
    attempt: int


def logins_for(
    processor: BaseProcessor,
    settings: Settings,
    client: SchedulerClient,
    jar: CookieJar,
    fetch: Callable[[Request], Response],
) -> "Logins | None":
    login = getattr(processor, "login", None)
    parameters = inspect.signature(login).parameters if callable(login) else None
    if parameters is not None:
        needed = {name for name, p in parameters.items() if p.default is p.empty}
        if needed <= {"session"}:  # Otherwise it is a callback that happens to have this name.
            if inspect.isgeneratorfunction(login) or inspect.iscoroutinefunction(login):
                raise UsageError("login must be a plain method: call self.fetch, and do not yield.")
            return Logins(
                processor, settings, client, jar, fetch, per_session="session" in parameters
            )
    if hasattr(processor, "logged_out"):
        raise UsageError("logged_out needs a method login(self) or login(self, session).")
    return None


class Logins:
    def __init__(
        self,
        processor: BaseProcessor,
        settings: Settings,
        client: SchedulerClient,
        jar: CookieJar,
        fetch: Callable[[Request], Response],
        per_session: bool,
    ) -> None:
        self._processor: Any = processor
        self._settings = settings
        self._client = client
        self._jar = jar
        self._fetch = fetch
        self._per_session = per_session
        self._logged_out: Callable[[Response], Any] = getattr(
            processor, "logged_out", lambda response: response.status_code == 401
        )
        self._shared: dict[str, bytes] = {}
        self._adopted: dict[str, bytes] = {}
        self._lock = Semaphore()
        self._renewing: str | None = None
        self._halt: Halt | None = None
        self._recent = defaultdict[str, deque[Witness]](lambda: deque(maxlen=WITNESSES))
        self._landings: dict[str, list[Witness]] = {}  # Where each account's login ended.
        self._private: dict[tuple[str, str], Witness] = {}  # By session and origin.

    def begin(self) -> None:
        """Log in ahead of the start requests, which may need what it brings."""
        while not self._per_session and not self._account("").is_ready:
            try:
                self._log_in_first("")
            except Later as later:
                gevent.sleep(later.delay)

    def admit(self, request: Request, permit: HeldPermit) -> int:
        """The attempt under which the request is sent; 0 for the login's own, -1 for a probe."""
        if own_answers.get() is not None:
            return 0 if before_any_page.get() else -1
        name = self._name_of(request)
        account = self._account(name)
        if account.is_ready and self._renewing != name and not self._halt:
            return account.attempts
        permit.give_back()  # The login needs the slot.
        self._log_in_first(name)
        raise Later

    def review(self, response: Response, attempt: int) -> Response:
        """Pass a good answer on. Otherwise log in, and have the request sent again."""
        request = response.request
        if (answers := own_answers.get()) is not None:
            answers.append(response)
            return response
        name, first = self._name_of(request), request.replace(url=request.first_url)
        page, is_out = f"page/{first.fingerprint().hex()}", self._logged_out(response)
        if not (is_out or self._leads_to_login(response, page, attempt)):
            return self._accept(response, name, page, attempt)
        if is_out and request.trail.chain and response.status_code == 200:
            # This is the login page. What is to be tried again is the page that led here.
            self._share(f"form/{address_of(response.url)}", True)
            return Response(request, 302, {"Location": first.url})
        with self._turn(name, lambda: self._account(name).attempts == attempt) as is_needed:
            if is_needed:
                self._renew(first, name, page)
        raise Later

    def _accept(self, response: Response, name: str, page: str, attempt: int) -> Response:
        request, account = response.request, self._account(name)
        # An answer from before the latest login must not undo that login's cookies.
        if account.attempts == attempt:
            cookies = response.headers.getall("set-cookie")
            self._jar.receive(response.url, cookies, request.session)
        make_room(self._recent, MAX_REMEMBERED)
        self._recent[request.session].extendleft(_witnesses([response], attempt))
        if page in self._shared and not is_redirect(response):  # It was logged out, and is not now.
            self._share(page, None)
            self._note_proof(name, attempt)
        return response

    def _note_proof(self, name: str, attempt: int) -> None:
        self._share(f"worked/{name}", max(attempt, self._value(f"worked/{name}", 0)))

    def _renew(self, request: Request, name: str, page: str) -> None:
        """Log in again, unless it is the page that is at fault."""
        attempts, first_seen = self._account(name).attempts, self._value(page, None)
        private = self._private.get((request.session, urls.origin_of(request.url)))
        witnesses = [private] if private else []
        if first_seen is not None:  # A login has not helped it.
            witnesses += [*self._landings.get(name, ()), *self._recent[request.session]]
        has_stopped_a_run = first_seen is not None and attempts - first_seen >= 2 * MAX_LOGINS - 1
        if self._is_logged_in(witnesses, name) or (has_stopped_a_run and self._left(name) <= 0):
            self._share(page, None)
            raise Refused("logged_out", "It looks logged out, and no login helps")
        self._share(page, first_seen or attempts)
        self._log_in(name, f"{request!r} still looks logged out")

    def _is_logged_in(self, witnesses: list[Witness], name: str) -> bool:
        """Whether a page that strangers cannot see is still shown to us."""
        for witness in witnesses:
            page = witness.request
            if self._probe(Request(page.url, session=ANONYMOUS, downloader=page.downloader)):
                self._note_proof(name, witness.attempt)
                if self._probe(page) is not False:
                    return False
                self._private[page.session, urls.origin_of(page.url)] = witness
                self._note_proof(name, self._account(name).attempts)
                return True
        return False

    def _probe(self, request: Request) -> bool | None:
        """Whether any answer on the way looks logged out; None if no answer came."""
        answers, error = probe(self._fetch, request)
        return any(map(self._logged_out, answers)) or (None if error else False)

    def _leads_to_login(self, response: Response, page: str, attempt: int) -> bool:
        """Look behind a likely redirect now: once queued, all but the first would be duplicates."""
        request = response.request
        hop = next_hop(request, response, self._settings.max_redirects)
        if hop is None or hop.method != "GET":
            return False
        address, name = address_of(hop.url), self._name_of(request)
        is_known = (key := f"form/{address}") in self._shared
        if is_known and page not in self._shared:  # After a login it is looked at afresh.
            return True
        is_likely = is_known or _LOGIN_LIKE.search(address)
        is_home = address.count("/") == 3 and address.endswith("/")  # It has been seen already.
        if not (is_likely or is_home) and self._is_first_to(address, page):
            return False
        # Without its query, so that the visit cannot spend a one-time link.
        look = Request(address, session=request.session)
        verdict = self._probe(look) if self._processor.allows(look) else None
        if verdict is None:  # It is out of reach, so its URL is all there is to go by.
            verdict = is_known or bool(is_likely and self._logged_out(Response(look)))
        if self._account(name).attempts != attempt:
            return True  # A login came between, so the answer tells nothing.
        self._share(key, verdict or None)
        return verdict

    def _is_first_to(self, address: str, page: str) -> bool:
        self._client.batch.changes.append(Change("add", TARGETS, address, page.encode()))
        self._client.sync()
        return self._client.scheduler.get(TARGETS, address) == page.encode()

    def _log_in_first(self, name: str) -> None:
        with self._turn(name, lambda: not self._account(name).is_ready) as is_needed:
            if is_needed:
                self._log_in(name, "an earlier attempt was cut short")

    @contextmanager
    def _turn(self, name: str, is_needed: Callable[[], bool]) -> Iterator[bool]:
        """Be the only one in the fleet who may log in."""
        client = self._client
        with self._lock:
            if self._halt:
                raise self._halt
            if not is_needed():
                yield False
                return
            self._renewing = name
            try:
                client.sync()  # A resignation must not share an exchange with the next claim.
                client.hold(LOGIN)
                if client.grant.status == "stopped":
                    raise Later(0.25)
                yield is_needed()
            except Halt as halt:
                self._halt = halt  # The role is kept, so that no other worker tries meanwhile.
                raise
            finally:
                self._renewing = None
                if not self._halt and LOGIN in client.roles:
                    client.resign(LOGIN)

    def _left(self, name: str) -> int:
        account = self._account(name)
        since = max(account.forgiven, self._value(f"worked/{name}", 0))
        return MAX_LOGINS - (account.attempts - since)

    def _log_in(self, name: str, why: str) -> None:
        failures = 0
        while self._left(name) > 0:
            if failures:
                log.warning("The login failed, and is tried again: %s", why)
                gevent.sleep(backoff(failures - 1, self._settings))
            account = self._account(name)
            account = Account(account.attempts + 1, account.forgiven)
            self._share(f"account/{name}", list(account))
            self._client.batch.counts[STATS, "logins"] += 1
            self._client.sync()  # It counts even if this worker dies of it.
            if (failure := self._attempt(name, account.attempts)) is None:
                return self._share(f"account/{name}", list(account._replace(is_ready=True)))
            why, failures = failure, failures + 1
        attempts = self._account(name).attempts
        self._share(f"account/{name}", list(Account(attempts, attempts)))
        raise Halt(
            f"The login{f' of session {name!r}' if name else ''} failed {MAX_LOGINS} times in a "
            f"row, so the crawl stops before the account is locked. The last time: {why}"
        )

    def _attempt(self, name: str, number: int) -> str | None:
        """Why it failed, or None."""
        processor, answers = self._processor, list[Response]()
        before = Headers(processor.headers)

        def log_in() -> Any:
            before_any_page.set(True)
            return processor.login(session=name) if self._per_session else processor.login()

        try:
            verdict = apart(answers, log_in)
            if not isinstance(verdict, bool) and answers and self._logged_out(answers[-1]):
                return f"its last answer, {answers[-1]!r}, looks logged out"
            for answer in answers[:-1]:
                if answer.status_code == 200 and self._logged_out(answer):
                    self._share(f"form/{address_of(answer.url)}", True)
            after = Headers(processor.headers)
        except (Halt, SchedulerError):
            raise
        except RequestError as error:
            return showable(str(error))
        except Exception as error:
            # No traceback: it would quote the line with the password.
            line = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "login"][-1:]
            where = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in line)
            return showable(f"{type(error).__name__}: {error}{where}")
        if verdict is False:
            return "it returned False"
        for header in {*before, *after}:
            if before.get(header) != after.get(header):
                self._share(f"header/{header}", after.getall(header))
                self._adopted[f"header/{header}"] = pack(after.getall(header))
        self._landings[name] = _witnesses(answers[-1:], number)
        return None

    def _name_of(self, request: Request) -> str:
        return request.session if self._per_session else ""

    def _account(self, name: str) -> Account:
        if LOGIN in self._client.stale:
            self._shared = self._client.reload(LOGIN)
            self._adopt_headers()
        return Account(*self._value(f"account/{name}", ()))

    def _adopt_headers(self) -> None:
        """Take on the headers that another worker's login has set, each value once."""
        for key, stored in self._shared.items():
            if key.startswith("header/") and self._adopted.get(key) != stored:
                self._adopted[key] = stored
                header, headers = key.removeprefix("header/"), Headers(self._processor.headers)
                headers.pop(header, None)
                for value in unpack(stored):
                    headers.add(header, value)
                self._processor.headers = dict(headers)

    def _value(self, key: str, default: Any) -> Any:
        return unpack(self._shared[key]) if key in self._shared else default

    def _share(self, key: str, value: Any) -> None:
        stored = None if value is None else pack(value)
        if stored != self._shared.pop(key, None):
            self._client.share(LOGIN, key, stored)
        if stored is not None:
            self._shared[key] = stored


def _witnesses(answers: list[Response], attempt: int) -> list[Witness]:
    """Those that can be asked for again without harm or great cost."""
    return [
        Witness(answer.request.replace(), attempt)
        for answer in answers
        if answer.status_code == 200 and may_ask_again(answer.request)
        if not (answer.request.save_to or answer.request.render)
    ]
