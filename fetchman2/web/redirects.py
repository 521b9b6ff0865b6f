"""A redirect becomes the next request, so that every rule holds on every hop."""

import re
from collections.abc import Callable
from string import punctuation
from urllib.parse import quote

from fetchman2.errors import Refused
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.trail import Trail

REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})
_BODY_HEADER = re.compile("(?i)content-")


def is_redirect(response: Response) -> bool:
    return response.status_code in REDIRECT_STATUSES and "location" in response.headers


def next_hop(request: Request, response: Response, max_redirects: int) -> Request | None:
    """The request that this answer leads to, or None if it is no redirect to follow."""
    if not (is_redirect(response) and request.allow_redirects):
        return None
    status, locations = response.status_code, response.headers.getall("location")
    if len(request.trail.chain) >= max_redirects:
        raise Refused("max_redirects", f"More than {max_redirects} redirects")
    # The bytes are escaped as they came: their encoding is the server's own affair.
    target = urls.join(request.url, quote(locations[0], punctuation + " ", "latin-1", "replace"))
    if type(target) is urls.DeadLink:
        raise Refused("bad_redirect", f"It redirects to {target[:200]!r}, which is no http(s) URL")
    target, _, fragment = urls.split_credentials(target)[0].partition("#")
    if request.render and (fragment := fragment or request.url.partition("#")[2]):
        target += f"#{fragment}"

    trail, hop = request.trail, request.with_trail(None)
    hop.move_to(target)
    hop.reset("cookies")  # The jar has them.
    if request.method != "HEAD" and (status == 303 or (status < 303 and request.method == "POST")):
        hop.reset("method", "body", "idempotent")
        for name in list(filter(_BODY_HEADER.match, hop.headers)):
            del hop.headers[name]
    if request.key is not None:
        hop.key = f"{request.key} {target}"
    chain = (*trail.chain, request.url)
    # A cookie gate leads back into its own chain; and what follows a POST depends on that POST.
    again = request.method != hop.method or urls.canonical(target) in map(urls.canonical, chain)
    hop.trail = Trail(
        trail.depth,
        chain=chain,
        from_start=trail.start or trail.from_start,
        again=trail.again or again,
        probe=trail.probe,
        emitted=trail.emitted,
    )
    return hop


def follow_redirects(
    request: Request, send: Callable[[Request], Response], max_redirects: int
) -> Response:
    """The last answer, for a caller that waits for it."""
    while hop := next_hop(request, response := send(request), max_redirects):
        request = hop
    return response
