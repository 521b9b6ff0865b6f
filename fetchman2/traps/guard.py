"""The hook that keeps a record of each pattern of URLs, and skips those that have run dry.

Only a doubtful link is ever skipped: one that no page with something new has made. So a site that
goes on saying new things is crawled to its end, however large, and a trap cannot feed itself.
"""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import gevent

from fetchman2.caches import make_room
from fetchman2.errors import Skip, UsageError
from fetchman2.extension import Attempt, Crawl, Hook, Outcome
from fetchman2.result import Result, counted
from fetchman2.secrets import showable
from fetchman2.traps.novelty import MUCH, Novelty, Piece, key_of, novelty_of, pieces_of
from fetchman2.traps.patterns import Address
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.response import Response

TRAP = "trap"  # The reason under which requests are skipped.
_PIECES = "traps/pieces"  # The keys of all that has been read.
_LINKS = "traps/links"  # A URL -> nothing; or, if it is doubtful, the patterns that led to it.
_NEW = "traps/new"  # Counts by pattern: the pages that had, or led to, something new.
_DRY = "traps/dry"  # Counts by that count and pattern: the pages since then. No reset can race.
_SESSIONS = "traps/sessions"  # A URL without its session id -> the key of its page.
_HELD = "traps/held"  # The doubtful requests that were skipped.
_SKIPPED, _EXAMPLES = "traps/skipped", "traps/examples"  # By pattern.

DEEP = 200  # Links from a start. Beyond this, a page needs much that is new.
SESSION_PROOFS = 10  # Pages that were the same under a second session id.
_MAX_READ = 2_000_000  # Bytes of one page.
_MAX_PIECES = 2000  # Recorded for one page.
_MAX_FINDERS = 12
_MAX_CACHED = 100_000
_MAX_LISTED = 10


class TrapGuard(Hook):
    """Stops following a pattern of URLs once `patience` of its pages in a row had nothing new.

    `allow` holds patterns never to stop at: as the summary names them, or any URL with `*` in it.
    """

    def __init__(self, allow: str | Iterable[str] = (), patience: int = 100) -> None:
        if type(patience) is not int or patience < 1:
            raise UsageError(f"patience must be a whole number, 1 or more, not {patience!r}.")
        self._allowed = [one.strip() for one in ([allow] if isinstance(allow, str) else allow)]
        self._patience = patience
        self.advice = "If that is no trap, give its pattern to TrapGuard(allow=...)."

    def open(self, crawl: Crawl) -> None:
        self._crawl, self._state = crawl, crawl.state
        self._pieces: dict[str, str] = {}  # With the attempt that brought each, if it was ours.
        self._links: dict[str, bool] = {}  # Whether each is beyond doubt.
        self._sessions: dict[str, bytes] = {}
        self._under_way: dict[str, str] = {}  # By attempt: its URL without the session id.

    def spares(self, request: Request) -> bool:
        """Whether a request is sent whatever its pattern has brought."""
        trail = request.trail
        return request.method != "GET" or trail.start or trail.probe or bool(trail.chain)

    def before_request(self, request: Request) -> None:
        attempt = self._crawl.attempt
        if attempt is None or attempt.response is not None or attempt.request.url != request.url:
            return  # A callback's own `self.fetch`.
        address = Address(request.url)
        if not self.spares(request) and (pattern := self._trap_of(request.url, address)):
            self._state.increment(_SKIPPED, pattern)
            self._state.add(_EXAMPLES, pattern, showable(request.url[:300]).encode())
            self._state.put(_HELD, f"{attempt.key} {pattern}", attempt.as_queued().to_bytes())
            raise Skip(TRAP)
        if address.session:
            self._under_way[attempt.key] = address.session[1]

    def _trap_of(self, url: str, address: Address) -> str | None:
        pattern = self._idle_session(address) or self._dry_pattern(url, address)
        return None if pattern is None or self._is_allowed(url, pattern) else pattern

    def _is_allowed(self, url: str, pattern: str) -> bool:
        whole = (url, pattern)
        forms = [*whole, *(one[len(urls.origin_of(url)) :] for one in whole)]
        return any(
            fnmatchcase(form, allowed.replace("[", "[[]").replace("?", "[?]"))
            for allowed in self._allowed
            for form in forms
        )

    def _idle_session(self, address: Address) -> str | None:
        if address.session is None:
            return None
        pattern, bare_url = address.session
        new, same = self._record_of(f"session {pattern}")
        if new or same < SESSION_PROOFS:
            return None
        is_known = self._session(bare_url) is not None or bare_url in self._under_way.values()
        return pattern if is_known else None

    def _dry_pattern(self, url: str, address: Address) -> str | None:
        if self._state.get(_LINKS, _key_of_url(url)):
            for pattern in address.patterns:
                new, dry = self._record_of(pattern)
                if dry >= self._patience + new:
                    return pattern
                # Its own record counts for more than that of its neighbours. But among very many
                # combinations of parameters, some will have had a little luck.
                if new > (5 if address.parameters > 2 else 0):
                    break
        return None

    def _record_of(self, pattern: str) -> tuple[int, int]:
        new = int(self._state.get(_NEW, pattern) or 0)
        return new, int(self._state.get(_DRY, f"{new} {pattern}") or 0)

    def after_task(self, attempt: Attempt) -> None:
        is_over = attempt.outcome not in (Outcome.RETRIED, Outcome.POSTPONED, Outcome.REDIRECTED)
        if is_over and attempt.request.method == "GET" and attempt.reason != TRAP:
            self._judge(attempt)
        self._under_way.pop(attempt.key, None)

    def _judge(self, attempt: Attempt) -> None:
        response, request = attempt.response, attempt.request
        # A pattern is that of the link, wherever it redirects to.
        address, is_new = Address(request.first_url), False
        finders = (self._state.get(_LINKS, _key_of_url(request.first_url)) or b"").decode()
        trail = list(dict.fromkeys([*address.patterns, *finders.splitlines()]))[:_MAX_FINDERS]
        links = [child.url for child in attempt.children if type(child.url) is str]
        if response is not None and 200 <= response.status_code < 300:
            pieces = _pieces(response, address)
            is_new = self._is_new(pieces, address, attempt)
            if is_new:
                # A listing with no words of its own is worth as much as what it leads to. But a
                # picture that is made on request, such as a captcha, is new every time.
                is_made_up = "?" in request.url and not _is_text(response)
                for pattern in address.patterns if is_made_up else trail:
                    self._state.increment(_NEW, pattern)
            else:
                self._debit(address)
            self._compare_sessions(address, pieces, links, is_new)
        self._note_links(links, b"" if is_new else "\n".join(trail).encode())

    def _is_new(self, pieces: list[Piece], address: Address, attempt: Attempt) -> bool:
        known = self._pieces
        make_room(known, _MAX_CACHED)

        def is_known(key: str) -> bool:
            if key not in known and self._state.get(_PIECES, key) is not None:
                known[key] = ""
            return known.get(key, attempt.key) != attempt.key  # A redone page is no copy of itself.

        novelty = novelty_of(pieces, is_known)
        ours = [piece.key for piece in pieces if known.get(piece.key, attempt.key) == attempt.key]
        for key in ours[:_MAX_PIECES]:
            known[key] = attempt.key
            self._state.add(_PIECES, key)
        if novelty is Novelty.LITTLE:
            return address.is_simple and attempt.request.trail.depth <= DEEP
        return novelty is Novelty.MUCH

    def _debit(self, address: Address) -> None:
        for pattern in address.patterns:
            new, dry = self._record_of(pattern)
            self._state.increment(_DRY, f"{new} {pattern}")
            if dry * 10 >= self._patience:  # One bad pattern must not shut out its neighbours.
                break

    def _compare_sessions(
        self, address: Address, pieces: list[Piece], links: list[str], is_new: bool
    ) -> None:
        """An id is shown to be idle by pages that have the same words and links under another."""
        if address.session is None:
            return
        pattern, bare_url = address.session
        bare_links = {(Address(link).session or ("", link))[1] for link in links}
        wording = (piece.key for piece in pieces if piece.is_telling and piece.weight)
        page = key_of(repr(sorted({*bare_links, *wording}))).encode()
        before = self._session(bare_url)
        if before is not None and is_new:
            self._state.increment(_NEW, f"session {pattern}")
        elif before in (None, page):
            if before:
                self._state.increment(_DRY, f"0 session {pattern}")
            # Each page is proof only once.
            make_room(self._sessions, _MAX_CACHED)
            self._sessions[bare_url] = value = b"" if before else page
            self._state.put(_SESSIONS, key_of(bare_url), value)

    def _session(self, bare_url: str) -> bytes | None:
        stored = self._state.get(_SESSIONS, key_of(bare_url))
        return self._sessions.get(bare_url, stored)

    def _note_links(self, links: list[str], doubt: bytes) -> None:
        make_room(self._links, _MAX_CACHED)
        for url in links:
            was_sure = self._links.get(url)
            if was_sure is None or not (was_sure or doubt):
                self._links[url] = not doubt
                (self._state.add if doubt else self._state.put)(_LINKS, _key_of_url(url), doubt)

    def last_requests(self) -> Iterator[Request]:
        """What has been cleared since it was skipped. That may clear more, so it goes in rounds."""
        while True:
            is_done = True
            for key, stored in self._state.scan(_HELD):
                request = Request.from_bytes(stored)
                if self._trap_of(request.url, Address(request.url)) is None:
                    self._state.delete(_HELD, key)
                    self._state.increment(_SKIPPED, key.partition(" ")[2], -1)
                    self._state.inc_value(f"skipped/{TRAP}", -1)
                    request.duplicate_remove = is_done = False
                    yield request
            if is_done:
                return
            self._crawl.commit()
            while (queue := self._crawl.overview()).waiting or queue.leased:
                gevent.sleep(0.05)

    def review(self, crawl: Crawl, result: Result) -> None:
        skipped = crawl.state.counts(_SKIPPED)
        for pattern in sorted(skipped, key=lambda pattern: -skipped[pattern])[:_MAX_LISTED]:
            example = (crawl.state.get(_EXAMPLES, pattern) or b"").decode()
            result.notes.append(
                f"Trap: {showable(pattern)} brought nothing new. "
                f"Skipped {counted(skipped[pattern], 'URL')}, such as {example}"
            )
        if len(skipped) > _MAX_LISTED:
            result.notes.append(f"Trap: {len(skipped) - _MAX_LISTED:,} more patterns.")
        if skipped:
            result.notes.append(f"  {self.advice}")


def _key_of_url(url: str) -> str:
    return key_of(urls.canonical(url))


def _is_text(response: Response) -> bool:
    kind = response.media_type
    return response.file is None and (
        not kind or kind.startswith("text/") or kind.endswith(("xml", "json"))
    )


def _pieces(response: Response, address: Address) -> list[Piece]:
    if not _is_text(response):
        return [
            Piece(key_of(response.file.sha256 if response.file else response.content), MUCH, True)
        ]
    is_markup = not response.media_type or response.media_type.endswith("ml")
    return pieces_of(response.text[:_MAX_READ], address, is_markup=is_markup)
