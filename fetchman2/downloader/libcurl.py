"""What goes into a libcurl handle and what comes out, whichever binding drives it."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pycurl

from fetchman2.downloader.body import Body, header_refusal
from fetchman2.downloader.contract import ProxyError, broken_off, timed_out
from fetchman2.errors import DownloadError, RequestError
from fetchman2.web.headers import Headers, wire_form
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

STALL_SECONDS = 120  # A file may take hours in all, but not this long without a byte.
FIXED_OPTIONS = (
    (pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS),
    (pycurl.NOSIGNAL, 1),
    (pycurl.ACCEPT_ENCODING, ""),
    (pycurl.BUFFERSIZE, 128 * 1024),
    (pycurl.NOPROXY, ""),
    (pycurl.LOW_SPEED_TIME, STALL_SECONDS),
)
_E_WEIRD_SERVER_REPLY, _E_PROXY, _E_TOO_LARGE = 8, 97, 100
_SOCKS_REFUSAL = re.compile("was rejected by|authentication method")
_UNREACHABLE = {pycurl.E_COULDNT_RESOLVE_PROXY, pycurl.E_COULDNT_CONNECT}
_NEVER_SENT = _UNREACHABLE | {
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_SSL_CONNECT_ERROR,
    pycurl.E_PEER_FAILED_VERIFICATION,
    _E_PROXY,
}
_PERMANENT = {
    pycurl.E_URL_MALFORMAT,
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
}


@lru_cache(maxsize=1)
def default_ca_file() -> str:
    import certifi

    return os.environ.get("SSL_CERT_FILE") or certifi.where()


def header_lines(headers: Headers) -> list[bytes]:
    lines = [f"{name}: {value}" if value else f"{name};" for name, value in headers.pairs()]
    # An empty value keeps libcurl from making up a header of its own.
    lines += [f"{name}:" for name in ("Expect", "Content-Type") if name not in headers]
    return list(map(wire_form, lines))


def options_for(request: Outgoing) -> Iterator[tuple[int, Any]]:
    """All but the URL and the headers."""
    ca_file = request.ca_file or default_ca_file()
    yield pycurl.TIMEOUT_MS, max(1, int(request.timeout * 1000)) if request.timeout else 0
    yield pycurl.LOW_SPEED_LIMIT, int(request.sink is not None)
    yield pycurl.PROXY, request.proxy or ""
    yield pycurl.CAINFO, ca_file
    yield pycurl.PROXY_CAINFO, ca_file
    yield pycurl.HTTPGET, 1
    yield pycurl.NOBODY, int(request.method == "HEAD")
    if request.body or request.method in ("POST", "PUT", "PATCH"):
        yield pycurl.POSTFIELDS, request.body
    yield pycurl.CUSTOMREQUEST, request.method


def response_of(curl: Any, request: Outgoing, lines: list[bytes], content: bytes) -> Response:
    # A proxy's answer and interim ones (100, 103) come first, each with headers of its own.
    for index in range(len(lines) - 2, 1, -1):
        if len(lines[index - 1]) <= 2 and lines[index].startswith(b"HTTP/"):
            lines = lines[index:]
            break
    status = curl.getinfo(pycurl.RESPONSE_CODE)
    return Response(request, status, Headers.from_lines(lines[1:]), content)


def is_odd_header(code: int, message: str) -> bool:
    """Whether libcurl gave up on a single line, where a browser would go on."""
    if code == _E_WEIRD_SERVER_REPLY:
        return "header" in message.lower()
    if code == pycurl.E_BAD_CONTENT_ENCODING:
        return "Unrecognized" in message
    return code == _E_TOO_LARGE and not message


def error_for(
    curl: Any, request: Outgoing, code: int, message: str, lines: list[bytes], body: Body
) -> RequestError:
    message = message or f"libcurl error {code}"
    if code == _E_TOO_LARGE or "large response headers" in message:
        return header_refusal()
    tunnel = curl.getinfo(pycurl.HTTP_CONNECTCODE)
    sent = code not in _NEVER_SENT and tunnel < 300 and curl.getinfo(pycurl.REQUEST_SIZE) > 0
    if request.proxy:
        if tunnel in (401, 407) or (code == _E_PROXY and _SOCKS_REFUSAL.search(message)):
            return ProxyError(message, wants_password=True)
        is_unreached = code == pycurl.E_OPERATION_TIMEDOUT and not curl.getinfo(pycurl.LOCAL_IP)
        if not tunnel and (code in _UNREACHABLE or (is_unreached and not sent)):
            return ProxyError(message)
    if code == pycurl.E_OPERATION_TIMEDOUT:
        return timed_out(request, sent=sent)
    has_headers = bool(lines) and len(lines[-1]) <= 2 and curl.getinfo(pycurl.RESPONSE_CODE) >= 200
    if sent and has_headers:
        return broken_off(message, response_of(curl, request, lines, b""), body)
    return DownloadError(message, sent=sent, permanent=code in _PERMANENT)
