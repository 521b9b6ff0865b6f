"""The dashboard's HTTP side: who may ask, and which view or action answers."""

import hmac
import re
from collections.abc import Callable
from http import HTTPStatus
from importlib.resources import files
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from fetchman2.dashboard import metrics, views
from fetchman2.errors import FetchmanError, UsageError
from fetchman2.fleet.control import Fleet
from fetchman2.scheduler.contract import Scheduler
from fetchman2.stores.formats import to_json

Query = dict[str, str]

# Another site's page cannot send a header of its own without CORS, which is never granted.
OWN_HEADER = "HTTP_X_FETCHMAN2"
_FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/app.js": ("app.js", "text/javascript"),
    "/dom.js": ("dom.js", "text/javascript"),
    "/plot.js": ("plot.js", "text/javascript"),
    "/sections.js": ("sections.js", "text/javascript"),
}
_ON_A_SPIDER: dict[tuple[str, str], Callable[[Fleet, Query], Any]] = {
    ("GET", "/api/spider"): lambda fleet, _: views.spider(fleet),
    ("GET", "/api/failures"): lambda fleet, query: views.failures(fleet, query.get("kind")),
    ("GET", "/api/page"): lambda fleet, query: views.saved_page(fleet, query.get("key", "")),
    ("POST", "/api/pause"): lambda fleet, _: fleet.pause(),
    ("POST", "/api/resume"): lambda fleet, _: fleet.resume(),
    ("POST", "/api/retry"): lambda fleet, query: fleet.retry(query.get("kind")),
}
_HEADERS = {
    # With trusted types and no policy, the browser refuses to parse any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Answer(NamedTuple):
    body: bytes
    content_type: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Dashboard:
    """A WSGI application. With no token, it answers only to a loopback name."""

    def __init__(self, scheduler: Scheduler, token: str | None = None) -> None:
        self.roster = views.Roster(scheduler)
        self._token = token

    def __call__(self, request: dict[str, Any], start: Callable[..., Any]) -> list[bytes]:
        try:
            answer = self._refusal(request) or self._answer(request)
        except UsageError as error:
            answer = _error(HTTPStatus.BAD_REQUEST, str(error))
        except FetchmanError as error:
            answer = _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        headers = _HEADERS | {"Content-Type": answer.content_type}
        if answer.status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        start(f"{answer.status.value} {answer.status.phrase}", list(headers.items()))
        return [answer.body]

    def _refusal(self, request: dict[str, Any]) -> Answer | None:
        path = request["PATH_INFO"]
        if self._token is None:
            # Or else a site could point its own name at 127.0.0.1, and count as our origin.
            if not is_loopback(re.sub(r":\d+$", "", request.get("HTTP_HOST", ""))):
                hint = "To reach it by another name, start it with --token-file."
                return _error(HTTPStatus.FORBIDDEN, f"Open the dashboard as localhost. {hint}")
        elif path not in _FILES:  # Those hold no data, and the page must load to send the token.
            given = request.get("HTTP_AUTHORIZATION", "").partition(" ")[2].encode("latin-1")
            if not hmac.compare_digest(given, self._token.encode()):
                return _error(HTTPStatus.UNAUTHORIZED, "This dashboard needs its token.")
        if path.startswith("/api/") and OWN_HEADER not in request:
            return _error(HTTPStatus.FORBIDDEN, "Only the dashboard's own page may ask this.")
        return None

    def _answer(self, request: dict[str, Any]) -> Answer:
        method, path = route = request["REQUEST_METHOD"], request["PATH_INFO"]
        if method == "GET" and path in _FILES:
            name, media_type = _FILES[path]
            content = files(__package__).joinpath("page", name).read_bytes()
            return Answer(content, f"{media_type}; charset=utf-8")
        if route == ("GET", "/metrics"):
            text = metrics.exposition(self.roster.each(views.measures))
            return Answer(text.encode(errors="replace"), metrics.CONTENT_TYPE)
        if route == ("GET", "/api/spiders"):
            return Answer(to_json(views.spiders(self.roster)))
        if route not in _ON_A_SPIDER:
            return _error(HTTPStatus.NOT_FOUND, "There is no such page.")
        query = dict(parse_qsl(request.get("QUERY_STRING", "")))
        with Fleet(self.roster.scheduler, query.get("spider", "")) as fleet:
            return Answer(to_json(_ON_A_SPIDER[route](fleet, query)))


def _error(status: HTTPStatus, message: str) -> Answer:
    return Answer(to_json({"error": message}), status=status)
