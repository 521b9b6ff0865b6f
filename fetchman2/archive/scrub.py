"""Takes credentials out of what is recorded, in a way that a replayed crawl can repeat.

A password becomes `***`. A token becomes `***` and a short digest: too short to give it away,
yet enough to tell two page tokens apart. Scrubbing twice changes nothing, so a token that a
callback reads from a scrubbed answer still finds the request that it was recorded with.
"""

import json
import re
import time
from typing import Any
from urllib.parse import quote, unquote_plus

from fetchman2.secrets import MASK, is_password, is_secret
from fetchman2.web.headers import Headers
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.request import digest
from fetchman2.web.response import Response
from fetchman2.web.set_cookie import Cookie, parse_set_cookie

_MENTIONS_PASSWORD = re.compile(
    rb"""(?i)(?:passw\w{0,20}|client_?secret)\\?["']?\s{0,9}[:=>]|name="[^"]{0,99}passw"""
)
_GRANTS_TOKEN = re.compile(rb'(?i)"(?:access|refresh|id|auth)_?token"')
_MASKED_PASSWORD = re.compile(rb'\*\*\*(?:["&]|$)')
_MASKED_TOKEN = re.compile(r"\*\*\*(?:[0-9a-f]{8})?")
_URL_PAIR = re.compile(r"(?<=[?&;#])([^?&;#=\s]{1,200})=([^&#\s>]*)")
_FORM_PAIR = re.compile(r"(?:^|(?<=&))([^&=]+)=([^&]*)")
_FORM = re.compile(rb"[\w.%+*\[\]$:-]+=\S*")
_URL_HEADERS = ("location", "referer", "link", "refresh", "content-location")


def _masked(name: str, value: str) -> str:
    if value and is_password(name):
        return MASK
    if not value or _MASKED_TOKEN.fullmatch(value):
        return value
    return MASK + digest(value.encode(errors="replace")).hex()[:8]


def _scrub_pairs(text: str, pairs: re.Pattern[str] = _URL_PAIR, within: str = "") -> str:
    """A URL or a form, with the values of its secret parameters masked."""

    def scrubbed(pair: re.Match[str]) -> str:
        name = within or unquote_plus(pair[1])
        return f"{pair[1]}={_masked(name, unquote_plus(pair[2]))}" if is_secret(name) else pair[0]

    return pairs.sub(scrubbed, text) if "=" in text else text


def _scrub_value(value: Any, name: str, within: str) -> Any:
    if isinstance(value, dict):
        return {
            inner: _scrub_value(member, within or inner, within) for inner, member in value.items()
        }
    if isinstance(value, list):
        return [_scrub_value(member, name, within) for member in value]
    if isinstance(value, str) and _MENTIONS_PASSWORD.search(value.encode(errors="replace")):
        return MASK  # Such as a GraphQL mutation with the password written into it.
    if isinstance(value, str) and is_secret(name):
        return _masked(name, value)
    return MASK if type(value) is int and is_password(name) else value


def _scrub_json(body: bytes, within: str) -> bytes | None:
    """None if it is no JSON. The bytes stay as they are unless there is something to mask."""
    try:
        value = json.loads(body)
        scrubbed = _scrub_value(value, within, within)
    except (ValueError, RecursionError):
        return None
    return body if scrubbed == value else json.dumps(scrubbed).encode()


def scrub_request(request: Outgoing) -> Outgoing:
    # Every field of a login counts as a password, whatever it is called.
    body, within = request.body, "password" if request.of_login else ""
    if body and (as_json := _scrub_json(body, within)) is not None:
        body = as_json
    elif _FORM.fullmatch(body):
        body = _scrub_pairs(body.decode("latin-1"), _FORM_PAIR, within).encode("latin-1")
    elif body and (within or _MENTIONS_PASSWORD.search(body)):
        body = MASK.encode()  # In XML or multipart there is no telling where it ends.
    url = _scrub_pairs(request.url)
    if (url, body) == (request.url, request.body):
        return request
    return Outgoing.of(request, url=url, body=body)


def sends_password(request: Outgoing) -> bool:
    return _MASKED_PASSWORD.search(scrub_request(request).body) is not None


def scrub_answer(response: Response, scrubbed: Outgoing) -> bytes:
    """The body, without the tokens that a login was granted."""
    body = response.content
    if "json" in response.media_type and (
        scrubbed.of_login or _MASKED_PASSWORD.search(scrubbed.body) or _GRANTS_TOKEN.search(body)
    ):
        return _scrub_json(body, "") or body
    return body


def scrub_headers(headers: Headers, *, sent: bool) -> list[tuple[str, str]]:
    """Credentials that were sent, and cookies, are left out. Tokens in an answer are masked."""
    pairs = []
    for name, value in headers.pairs():
        if not is_secret(name):
            pairs.append((name, _scrub_pairs(value) if name.lower() in _URL_HEADERS else value))
        elif not sent and "cookie" not in name.lower():
            pairs.append((name, _masked(name, value)))
    return pairs


def names_of_cookies_set(response: Response) -> list[str]:
    """All that is kept of them. Those that a jar would refuse, or that delete one, do not count."""
    headers, now = response.headers.getall("set-cookie"), time.time()
    cookies = filter(None, (parse_set_cookie(header, response.url) for header in headers))
    return sorted({recorded_name(c) for c in cookies if not c.expires or c.expires > now})


def recorded_name(cookie: Cookie) -> str:
    return quote(cookie.name, errors="replace") or "="
