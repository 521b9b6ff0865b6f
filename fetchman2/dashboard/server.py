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

_FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
} | {
    f"/{name}.js": (f"{name}.js", "text/javascript")
    for name in ("app", "dom", "failures", "plot", "sections", "server")
}
_ON_A_SPIDER: dict[tuple[str, str], Callable[[Fleet, Query], Any]] = {
    ("GET", "/api/spider"): lambda fleet, _: views.spider(fleet),
    ("GET", "/api/failures"): lambda fleet, query: views.failures(
        fleet, *(query.get(name, "") for name in ("kind", "search", "after"))
    ),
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
    "X-Fetchman2": "1",  # By this the page tells our answers from a proxy's.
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
    """A WSGI application. With `open_metrics`, /metrics needs no token under a loopback name."""

    def __init__(self, scheduler: Scheduler, token: str, *, open_metrics: bool = False) -> None:
        self.roster = views.Roster(scheduler)
        self._token, self._open_metrics = token, open_metrics

    def __call__(self, request: dict[str, Any], start: Callable[..., Any]) -> list[bytes]:
        try:
            answer = self._refusal(request) or self._answer(request)
        except UsageError as error:
            answer = _error(HTTPStatus.BAD_REQUEST, str(error))
        except FetchmanError as error:
            answer = _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except views.UNREADABLE as error:
            answer = _error(HTTPStatus.SERVICE_UNAVAILABLE, f"The state is unreadable: {error!r}")
        headers = _HEADERS | {"Content-Type": answer.content_type}
        if answer.status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        start(f"{answer.status.value} {answer.status.phrase}", list(headers.items()))
        return [answer.body]

    def _refusal(self, request: dict[str, Any]) -> Answer | None:
        path = request["PATH_INFO"]
        if path in _FILES:  # Those hold no data, and the page must load to send the token.
            return None
        # The name counts, or else a site could point its own at 127.0.0.1 and read the answer.
        is_local = is_loopback(re.sub(r":\d+$", "", request.get("HTTP_HOST", "")))
        if path == "/metrics" and self._open_metrics and is_local:
            return None
        given = request.get("HTTP_AUTHORIZATION", "").partition(" ")[2].encode("latin-1")
        if hmac.compare_digest(given, self._token.encode()):
            return None
        return _error(HTTPStatus.UNAUTHORIZED, "This dashboard needs its token.")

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
