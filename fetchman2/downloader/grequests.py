"""`RequestsDownLoader`: grequests, for any `requests` auth or adapter.

Importing this applies gevent's monkey patches, as importing grequests always does.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import cache
from http.client import BadStatusLine, HTTPException, HTTPResponse, LineTooLong, UnknownProtocol
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import gevent
from gevent.monkey import MonkeyPatchWarning

from fetchman2.sharing import OnePerCrawl
from fetchman2.web.outgoing import Outgoing

with warnings.catch_warnings():
    warnings.simplefilter("ignore", MonkeyPatchWarning)  # What it warns of is put right below.
    import grequests

import ssl

import requests
import urllib3
from requests.adapters import BaseAdapter, HTTPAdapter

from fetchman2.downloader.body import Body, header_refusal
from fetchman2.downloader.codings import ACCEPTED
from fetchman2.downloader.contract import ProxyError, UnknownIssuer, timed_out
from fetchman2.downloader.curl import CurlDownloader
from fetchman2.downloader.guard import is_private
from fetchman2.downloader.libcurl import default_ca_file, exact_target
from fetchman2.errors import DownloadError, Refused, RequestError
from fetchman2.web.headers import Headers, wire_form
from fetchman2.web.response import Response

CHUNK = 64 * 1024
KEPT_HOSTS, KEPT_CONNECTIONS = 32, 8
_MAX_INTERIM = 100
_NO_ISSUER = 20  # OpenSSL's "unable to get local issuer certificate".
_target: ContextVar[str | None] = ContextVar("target", default=None)

# If urllib3 was imported before the patches, it holds a class that now recurses without end.
urllib3.util.ssl_.SSLContext = ssl.SSLContext  # type: ignore[assignment]


class _Session(requests.Session):
    """Redirects, cookies and proxies are the engine's."""

    def __init__(self, adapter: BaseAdapter, adapters: Mapping[str, BaseAdapter]) -> None:
        super().__init__()
        self.trust_env = False
        self.headers["Accept-Encoding"] = ACCEPTED
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for prefix, mounted in {"http://": adapter, "https://": adapter, **adapters}.items():
            self.mount(prefix, mounted)

    def resolve_redirects(self, *_: Any, **__: Any) -> Iterator[Any]:  # type: ignore[override]
        return iter(())


class _FinalResponse(HTTPResponse):
    """Of the interim answers, http.client passes over only 100, and not 103 Early Hints."""

    def begin(self) -> None:
        super().begin()
        for _ in range(_MAX_INTERIM):
            if not 102 <= self.status < 200:
                return
            self.headers = None  # type: ignore[assignment]  # Which makes `begin` read again.
            super().begin()


@cache
def _as_written(connection: Any) -> type:
    class Connection(connection):  # type: ignore[misc]
        keeps_escapes = True
        response_class = _FinalResponse

        def request(self, method: str, url: str, *arguments: Any, **options: Any) -> None:
            super().request(method, _target.get() or url, *arguments, **options)

    return Connection


class _Adapter(HTTPAdapter):
    """requests and urllib3 each spell a URL's escapes anew. Its connections undo that."""

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        if not hasattr(pool.ConnectionCls, "keeps_escapes"):
            pool.ConnectionCls = _as_written(pool.ConnectionCls)
        return pool


def _public_only(pool: Any) -> type:
    """DNS may answer differently the second time, so the connection itself is checked too.

    `_new_conn` is private to urllib3, which has no public step between connecting and the TLS
    handshake. tests/downloader/test_processes.py fails if urllib3 stops calling it.
    """

    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        def _new_conn(self) -> Any:
            connection = super()._new_conn()
            if is_private(address := connection.getpeername()[0]):
                connection.close()
                raise Refused("private_address", f"{self.host} is at the private address {address}")
            return connection

    return type(pool.__name__, (pool,), {"ConnectionCls": Connection})


class RequestsDownLoader(OnePerCrawl):
    """Downloads with `requests`, for its auth classes, adapters and client certificates."""

    def __init__(
        self,
        auth: Any = None,
        adapters: Mapping[str, BaseAdapter] | None = None,
        cert: str | tuple[str, str] | None = None,
    ) -> None:
        """`auth` and `cert` are as in `requests`; `adapters` are mounted at their URL prefixes."""
        self._credentials = {"auth": auth, "cert": cert}
        self._curl = CurlDownloader()
        plain, guarded = (_Adapter(KEPT_HOSTS, KEPT_CONNECTIONS) for _ in range(2))
        pools = guarded.poolmanager.pool_classes_by_scheme
        guarded.poolmanager.pool_classes_by_scheme = {s: _public_only(p) for s, p in pools.items()}
        self._plain, self._guarded = (_Session(one, adapters or {}) for one in (plain, guarded))

    def download(self, request: Outgoing) -> Response:
        return self._curl.issuers.download(self._download, request)

    def _download(self, request: Outgoing) -> Response:
        with gevent.Timeout(request.timeout, timed_out(request)), self._send(request) as answer:
            raw = answer.raw
            fields = getattr(raw, "headers", None) or answer.headers
            headers = Headers.from_lines(wire_form(f"{k}: {v}") for k, v in fields.items())
            response = Response(request, answer.status_code, headers)
            try:
                if isinstance(raw, urllib3.HTTPResponse) and not raw.closed:
                    body = Body(request, lambda: headers)
                    body.expect(raw.length_remaining)
                    # As they come: `iter_content` would lose the last part of a broken body.
                    chunks = iter(lambda: raw.read1(CHUNK, decode_content=False), b"")
                else:  # An adapter or an auth has had its hands on it, and it is decoded already.
                    body, chunks = Body(request, None), answer.iter_content(CHUNK)
                for chunk in chunks:
                    body.write(chunk)
            except (OSError, urllib3.exceptions.HTTPError) as error:
                raise body.broken_off(str(error), response) from None
        return body.fill(response)

    def _send(self, request: Outgoing) -> requests.Response:
        is_trusted = request.reach.may_have_credentials(request)
        if not request.may_be_private:
            self._curl.names.place_of(request)
        # An `auth` may sign or change the URL, and does so in the spelling of requests.
        _target.set(None if is_trusted and self._credentials["auth"] else exact_target(request))
        call = grequests.request(
            request.method,
            request.url,
            session=self._plain if request.may_be_private or request.proxy else self._guarded,
            headers={k: wire_form(v).decode("latin-1").strip() for k, v in request.headers.items()},
            data=request.body or None,
            proxies={"all": request.proxy} if request.proxy else {},
            verify=request.ca_file or default_ca_file(),
            allow_redirects=False,
            **(self._credentials if is_trusted else {}),
        ).send(stream=True)
        if call.response is None:
            raise _translated(call.exception, request) from None
        answer: requests.Response = call.response
        return answer

    def close(self) -> None:
        self._plain.close()
        self._guarded.close()
        self._curl.close()


def _translated(error: BaseException, request: Outgoing) -> BaseException:
    if not isinstance(error, OSError | urllib3.exceptions.HTTPError):
        return error
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)

    def involves(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    for cause in causes:
        if isinstance(cause, RequestError):
            return cause
    message = str(causes[-1]) or type(causes[-1]).__name__
    is_unsent = involves(urllib3.exceptions.NewConnectionError) or "Tunnel conn" in str(error)
    if involves(LineTooLong) or (involves(HTTPException) and "more than" in message):
        return header_refusal()
    if involves(BadStatusLine, UnknownProtocol) and not involves(ConnectionResetError):
        message = f"The answer's first line is not HTTP as `requests` reads it: {message[:80]!r}"
    if any(getattr(cause, "verify_code", None) == _NO_ISSUER for cause in causes):
        return UnknownIssuer(message)
    if involves(ssl.SSLCertVerificationError):
        return DownloadError(message, sent=False, permanent=True)
    if request.proxy and is_unsent:
        if any(
            sign in str(error) for sign in ("failed: 407", "failed: 401", "SOCKS5 authentication")
        ):
            return ProxyError(message, wants_password=True)
        if involves(ConnectionError, gevent.socket.gaierror):
            return ProxyError(message)
    return DownloadError(message, sent=not is_unsent)
