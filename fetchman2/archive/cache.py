"""`--cache DIR`: replay what the folder has, and fetch and record the rest."""

import re

from fetchman2.archive.record import Recorder
from fetchman2.archive.recording import SESSION_HEADER
from fetchman2.archive.replay import Recording
from fetchman2.archive.scrub import recorded_name, sends_password
from fetchman2.extension import Crawl
from fetchman2.result import Result, counted
from fetchman2.secrets import MASK
from fetchman2.tracing import trace
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

HITS = "cache/hits"
_LASTING_ERRORS = (404, 410)
_LEADS_ON = ("location", "link", "refresh")
_NAMES_A_TOKEN = re.compile(
    rb'(?i)"(?:(?:api|bearer|session|csrf|xsrf)[_-]?)?(?:token|jwt)"\s*:\s*"'
)
_LONGEST_GRANT = 8192  # Bytes. A longer answer is data, whatever its fields are called.


class Cache(Recorder):
    _recording: Recording | None = None

    def open(self, crawl: Crawl) -> None:
        super().open(crawl)
        self._stats = crawl.state.detached
        self._recording = Recording(self.folder, crawl.settings.max_size, may_be_empty=True)

    def cached_answer(self, request: Outgoing) -> Response | None:
        assert self._recording is not None
        if (response := self._recording.answer(request)) is None:
            return None
        if why := _why_not(request, response):
            trace("Passed over the cache for %r: %s", request, why)
            return None
        trace("Cached %r: %d, %d bytes", request, response.status_code, len(response.content))
        self._stats.inc_value(HITS)
        return response

    def review(self, crawl: Crawl, result: Result) -> None:
        super().review(crawl, result)
        result.notes.append(f"{counted(result[HITS], 'answer')} came from the cache.")

    def close(self) -> None:
        super().close()
        if self._recording is not None:
            self._recording.close()


def _why_not(request: Outgoing, response: Response) -> str | None:
    """A recording has no cookies or tokens, and the live site wants real ones."""
    if not (request.given("meta") or {}).get("cache", True):
        return "its meta says so"
    if request.is_probe:
        return "it asks whether the host is well"
    if request.of_login or sends_password(request):
        return "it is part of the login"
    if request.trail.attempts or request.trail.free_attempts:
        return "it is a retry"
    if response.status_code >= 400 and response.status_code not in _LASTING_ERRORS:
        return f"the answer was {response.status_code}"
    in_header = any(
        MASK in value and (name.lower() in _LEADS_ON or "token" in name.lower())
        for name, value in response.headers.pairs()
    )
    if in_header or ("json" in response.media_type and f'"{MASK}'.encode() in response.content):
        return "a token in the answer is masked"
    is_short_json = "json" in response.media_type and len(response.content) <= _LONGEST_GRANT
    if is_short_json and _NAMES_A_TOKEN.search(response.content):
        return "its token may have expired"
    return _why_the_session_needs(request, response)


def _why_the_session_needs(request: Outgoing, response: Response) -> str | None:
    """Many sites set a cookie with every page, so that alone cannot rule an answer out."""
    names = set(response.headers.get(SESSION_HEADER, "").split())
    if not request.safe_to_repeat and (names or "cookie" in request.headers):
        return "it may change the session, and is not idempotent"
    if not names:
        return None
    if "location" in response.headers:
        return "it is a redirect that sets a cookie"
    held = request.jar.cookies_for(request.url, request.session, any_path=True)
    if lacking := names.difference(map(recorded_name, held)):
        return f"it sets the cookie {min(lacking)}, which this run lacks"
    return None
