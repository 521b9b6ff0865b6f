"""Between Scrapy's objects and the engine's, for what is sent and what comes back."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import scrapy
from scrapy import exceptions
from scrapy.responsetypes import responsetypes

from fetchman2.errors import DownloadError, DownloadTimeout, Refused
from fetchman2.scrapy_compat.queueing import check_meta
from fetchman2.web import urls
from fetchman2.web.headers import Headers, wire_form
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

UNSENT_COOKIES = "scrapy/unsent"  # The session of requests that keep no cookies.


def add_cookies(request: scrapy.Request, outgoing: Outgoing) -> None:
    """From the engine's jars, which the fleet shares and a resumed run still has."""
    if request.meta.get("dont_merge_cookies"):
        return
    jar = request.meta.get("cookiejar")
    outgoing.session = "" if jar is None else repr(jar)
    if request.cookies:
        outgoing.jar.receive(outgoing.url, list(_set_cookies(request)), outgoing.session)
    request.headers.pop(b"Cookie", None)
    if cookies := outgoing.jar.header_for(outgoing.url, outgoing.session):
        request.headers[b"Cookie"] = cookies.encode("latin-1", "replace")


def _set_cookies(request: scrapy.Request) -> Iterator[str]:
    given: Any = request.cookies
    if isinstance(given, dict):
        given = [{"name": name, "value": value} for name, value in given.items()]
    for cookie in given:
        text = {key: _latin(value) for key, value in cookie.items() if value is not None}
        if "name" in text and "value" in text:
            scope = "".join(f"; {key}={text[key]}" for key in ("domain", "path") if key in text)
            secure = "; Secure" * bool(cookie.get("secure", request.url.startswith("https")))
            yield f"{text['name']}={text['value']}{scope}{secure}"


def _latin(value: Any) -> str:
    return (value if isinstance(value, bytes) else str(value).encode()).decode("latin-1")


def headers_of(request: scrapy.Request) -> Headers:
    fields = dict.items(request.headers)
    return Headers([(name.decode("latin-1"), one) for name, values in fields for one in values])


def address(request: scrapy.Request, outgoing: Outgoing) -> None:
    """Send it as the middlewares left it."""
    check_meta(meta := request.meta)
    outgoing.headers, outgoing.method = headers_of(request), request.method
    outgoing.timeout = float(meta.get("download_timeout") or 0) or outgoing.timeout
    outgoing.max_size = meta.get("download_maxsize") or outgoing.max_size
    if "download_fail_on_dataloss" in meta:
        outgoing.allow_partial = not meta["download_fail_on_dataloss"]
    login = outgoing.headers.pop("Proxy-Authorization", "")  # The site must never see it.
    if proxy := meta.get("proxy"):
        if login and "@" not in proxy:
            scheme, _, host = proxy.rpartition("://")
            proxy = f"{scheme or 'http'}://{quote(b64decode(login.split()[-1]), ':')}@{host}"
        outgoing.proxy = urls.parse_proxy(proxy)


def response_for(request: scrapy.Request, response: Response) -> scrapy.http.Response:
    fields = [pair for pair in response.headers.pairs() if pair[0].lower() != "content-encoding"]
    made = scrapy.http.Headers([(wire_form(n), wire_form(v)) for n, v in fields])
    kind = responsetypes.from_args(headers=made, url=request.url, body=response.content)
    answer = kind(request.url, response.status_code, body=response.content)
    answer.headers = made
    return answer


def exception_for(error: Exception) -> Exception:
    if isinstance(error, Refused) and error.reason == "robots":
        return exceptions.IgnoreRequest("Forbidden by robots.txt")
    if isinstance(error, DownloadTimeout):
        return exceptions.DownloadTimeoutError(str(error))
    if not isinstance(error, DownloadError):
        return exceptions.DownloadCancelledError(str(error))
    if "resolve" in str(error).lower():
        return exceptions.CannotResolveHostError(str(error))
    if error.sent or error.permanent:
        return exceptions.DownloadFailedError(str(error))
    return exceptions.DownloadConnectionRefusedError(str(error))
