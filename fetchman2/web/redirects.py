"""A redirect becomes the next request, so that every rule holds on every hop."""

import re
from collections.abc import Callable
from string import punctuation
from urllib.parse import quote

from fetchman2.errors import Refused
from fetchman2.tracing import trace
from fetchman2.web import urls
from fetchman2.web.refresh import refresh_of
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.trail import Trail

REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})
REFRESH_STATUSES = frozenset({200, 201, 202, 203})
MAX_REFRESH_DELAY = 1  # A page that waits longer than this is meant to be read.
_OF_A_POST = re.compile("(?i)content-|origin$")


def is_redirect(response: Response) -> bool:
    return response.status_code in REDIRECT_STATUSES and "location" in response.headers


def refreshes_to(request: Request, response: Response) -> str | None:
    """Where a page that is only a stub leads. An error page stays an error, wherever it points."""
    if not (response.status_code in REFRESH_STATUSES and request.allow_redirects):
        return None
    refresh = refresh_of(response)
    if refresh is None or refresh.delay > MAX_REFRESH_DELAY or request.is_for_robots_txt:
        return None
    return refresh.url


def next_hop(request: Request, response: Response, max_redirects: int) -> Request | None:
    """The request that this answer leads to, or None if it is no redirect to follow."""
    status, trail = response.status_code, request.trail
    if target := refreshes_to(request, response):
        keeps_method, referrer = request.method in ("GET", "HEAD"), response.url
    elif is_redirect(response) and request.allow_redirects:
        # The bytes are escaped as they came: their encoding is the server's own affair.
        location = response.headers.getall("location")[0]
        target = urls.join(request.url, quote(location, punctuation + " ", "latin-1", "replace"))
        if type(target) is urls.DeadLink:
            why = f"It redirects to {target[:200]!r}, which is no http(s) URL"
            raise Refused("bad_redirect", why)
        if "#" in request.url and "#" not in target:
            target += "#" + request.url.partition("#")[2]
        is_post = request.method == "POST"
        keeps_method = status > 303 or request.method == "HEAD" or (status < 303 and not is_post)
        # What one hop was not told, no later hop is.
        referrer = urls.referrer_for(request.url, trail.referrer)
    else:
        return None
    if len(trail.chain) >= max_redirects:
        raise Refused("max_redirects", f"More than {max_redirects} redirects")
    target = urls.split_credentials(target)[0].removesuffix("#")
    if not request.render:
        target = urls.without_anchor(target)

    hop = request.with_trail(None)
    hop.move_to(target)
    hop.reset("cookies")  # The jar has them.
    if not keeps_method and (request.method != "GET" or request.body):
        hop.reset("method", "body", "idempotent")
        for name in list(filter(_OF_A_POST.match, hop.headers)):
            del hop.headers[name]
    elif request.body and "origin" in hop.headers and not _share_origin(request.url, target):
        hop.headers["Origin"] = "null"  # The next site must not take it for the first one's wish.
    if request.key is not None:
        hop.key = f"{request.key} {target}"
    chain = (*trail.chain, request.url)
    # A cookie gate leads back into its own chain; and what follows a POST depends on that POST.
    again = request.method != hop.method or any(urls.is_same_page(target, url) for url in chain)
    hop.trail = Trail(
        trail.depth,
        chain=chain,
        from_start=trail.start or trail.from_start,
        again=trail.again or again,
        probe=trail.probe,
        emitted=trail.emitted,
        claimed=trail.claimed,
        attempts=trail.attempts if trail.redo else 0,
        free_attempts=trail.free_attempts if trail.redo else 0,
        first=trail.first,
        redo=trail.redo,
        is_part=trail.is_part,
        referrer=referrer,
    )
    return hop


def _share_origin(one: str, other: str) -> bool:
    return urls.origin_of(one) == urls.origin_of(other)


def from_the_start(hop: Request) -> Request:
    """What to send again in a failed request's place. The redirect itself may have been wrong."""
    if not (trail := hop.trail).first:
        return hop
    first = Request.from_bytes(trail.first)
    first.trail = first.trail._replace(
        attempts=trail.attempts,
        free_attempts=trail.free_attempts,
        emitted=trail.emitted,
        claimed=trail.claimed,
        redo=tuple({*trail.redo, *trail.chain[1:], hop.url}),
    )
    return first


def trace_redirect(request: Request, response: Response, hop: Request) -> None:
    trace("Redirected %r: %d to %s", request, response.status_code, hop.url)


def follow_redirects(
    request: Request, send: Callable[[Request], Response], max_redirects: int
) -> Response:
    """The last answer, for a caller that waits for it."""
    while hop := next_hop(request, response := send(request), max_redirects):
        trace_redirect(request, response, hop)
        request = hop
    return response
