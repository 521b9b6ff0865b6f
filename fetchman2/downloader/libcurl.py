"""What goes into a libcurl handle and what comes out, whichever binding drives it."""

import os
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pycurl

from fetchman2.downloader.body import NO_LIMIT, Body, header_refusal
from fetchman2.downloader.codings import ACCEPTED, size_refusal
from fetchman2.downloader.contract import ProxyError, UnknownIssuer, timed_out
from fetchman2.downloader.names import Place
from fetchman2.errors import DownloadError, RequestError
from fetchman2.web import urls
from fetchman2.web.headers import Headers, wire_form
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

STALL_SECONDS = 120  # A file may take hours in all, but not this long without a byte.
FIXED_OPTIONS = (
    (pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS),
    (pycurl.NOSIGNAL, 1),
    (pycurl.ACCEPT_ENCODING, ACCEPTED),
    (pycurl.HTTP_CONTENT_DECODING, 0),
    (pycurl.BUFFERSIZE, 128 * 1024),
    (pycurl.NOPROXY, ""),
    (pycurl.LOW_SPEED_TIME, STALL_SECONDS),
)
_E_PROXY, E_TOO_LARGE = 97, 100
# These have no code of their own. The tests meet each, and so fail if libcurl rewords one.
REFUSED_STREAM = re.compile(rb"HTTP/2 stream \d+ refused by server")
PLAIN_CLOSE = re.compile("missing close_notify|closed abruptly|unexpected eof")
_NO_ISSUER = "unable to get local issuer"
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


Failure = tuple[int, str]  # libcurl's code and message.


class Head(list[bytes]):
    """The header lines that have come so far."""

    def final(self) -> list[bytes]:
        """A proxy's answer and interim ones (100, 103) come first, each with lines of its own."""
        if self.count(b"\r\n") == 1 and self[-1] == b"\r\n" and b"\n" not in self:
            return self
        for index in range(len(self) - 1, 1, -1):
            if len(self[index - 1]) <= 2 and self[index].startswith(b"HTTP/"):
                return self[index:]
        return self

    def headers(self) -> Headers:
        return Headers.from_lines(self.final()[1:])

    @property
    def is_whole(self) -> bool:
        return bool(self) and len(self[-1]) <= 2


@lru_cache(maxsize=1)
def default_ca_file() -> str:
    import certifi

    return os.environ.get("SSL_CERT_FILE") or certifi.where()


def header_lines(headers: Headers) -> list[bytes]:
    lines = [*map(_header_line, headers.pairs())]
    # An empty value keeps libcurl from making up a header of its own.
    if "expect" not in headers:
        lines.append(b"Expect:")
    if "content-type" not in headers:
        lines.append(b"Content-Type:")
    return lines


@lru_cache(maxsize=128)
def _header_line(header: tuple[str, str]) -> bytes:
    name, value = header
    return wire_form(f"{name}: {value}" if value else f"{name};")


def milliseconds_left(request: Outgoing, began: float) -> int:
    """0 if there is no limit."""
    if not request.timeout:
        return 0
    return max(1, int((began + request.timeout - time.monotonic()) * 1000))


def pinned(place: Place | None) -> list[str]:
    """For the option RESOLVE: keep to these addresses, whatever DNS says next."""
    if place is None:
        return []
    listed = ",".join([f"[{one}]" if ":" in one else one for one in place.addresses])
    return [f"+{place.host}:{place.port}:{listed}"]


def exact_target(request: Outgoing) -> str | None:
    """libcurl would put a path's escapes in upper case, which some servers take for another."""
    return urls.target_of(request.url, request.proxy) if "%" in request.url else None


def options_for(request: Outgoing) -> Iterator[tuple[int, Any]]:
    """All but the URL, the headers and the timeout."""
    ca_file = request.ca_file or default_ca_file()
    limit = min(request.max_size or 0, NO_LIMIT)
    yield pycurl.MAXFILESIZE_LARGE, 0 if request.method == "HEAD" else limit
    yield pycurl.LOW_SPEED_LIMIT, int(request.sink is not None)
    yield pycurl.PROXY, request.proxy or ""
    yield pycurl.CAINFO, ca_file
    yield pycurl.PROXY_CAINFO, ca_file
    yield pycurl.HTTPGET, 1
    yield pycurl.NOBODY, int(request.method == "HEAD")
    if request.body or request.method in ("POST", "PUT", "PATCH"):
        yield pycurl.POSTFIELDS, request.body
    yield pycurl.CUSTOMREQUEST, request.method


def response_of(curl: Any, request: Outgoing, head: Head) -> Response:
    return Response(request, curl.getinfo(pycurl.RESPONSE_CODE), head.headers())


def outcome_of(curl: Any, request: Outgoing, failure: Failure, head: Head, body: Body) -> Response:
    """Raises the error that a failure amounts to, unless a browser would see none."""
    code, message = failure
    has_head = head.is_whole and curl.getinfo(pycurl.RESPONSE_CODE) >= 200
    response = response_of(curl, request, head) if has_head else None
    if response and PLAIN_CLOSE.search(message) and not head.final()[0].startswith(b"HTTP/2"):
        headers = response.headers
        if (
            "content-length" not in headers
            and "chunked" not in headers.get("transfer-encoding", "").lower()
        ):
            return body.fill(
                response
            )  # Closing is how such a body ends, with TLS's farewell or not.
    raise _error_for(curl, request, code, message, response, body)


def _error_for(
    curl: Any, request: Outgoing, code: int, message: str, response: Response | None, body: Body
) -> RequestError:
    message = message or f"libcurl error {code}"
    if code == E_TOO_LARGE or "large response headers" in message:
        return header_refusal()
    if code == pycurl.E_FILESIZE_EXCEEDED:
        return size_refusal(request.max_size or NO_LIMIT)
    if code == pycurl.E_PEER_FAILED_VERIFICATION and _NO_ISSUER in message:
        return UnknownIssuer(message)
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
    if sent and response:
        return body.broken_off(message, response)
    return DownloadError(message, sent=sent, permanent=code in _PERMANENT)
