"""Turns a request into what is sent: headers, credentials, cookies and limits."""

from base64 import b64encode

from fetchman2.downloader.contract import DEFAULT_ACCEPT
from fetchman2.fetch.trust import Trust
from fetchman2.processor.base import BaseProcessor
from fetchman2.settings import Settings
from fetchman2.web import urls
from fetchman2.web.cookies import CookieJar, merged_cookies
from fetchman2.web.headers import Headers
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.request import Request
from fetchman2.web.sink import Sink

FILE_MAX_SIZE, FILE_TIMEOUT = 64 * 1024**3, 6 * 3600.0  # In place of the settings, for `save_to`.


class Addresser:
    def __init__(
        self, processor: BaseProcessor, settings: Settings, trust: Trust, jar: CookieJar
    ) -> None:
        self._processor = processor
        self._settings = settings
        self._trust = trust
        self._jar = jar
        self._defaults = Headers({"User-Agent": settings.user_agent, "Accept": DEFAULT_ACCEPT})

    def outgoing(self, request: Request, sink: Sink | None = None) -> Outgoing:
        settings = self._settings
        return Outgoing.of(
            request,
            headers=self._headers(request),
            timeout=request.timeout or (FILE_TIMEOUT if sink else settings.timeout),
            max_size=request.max_size or (FILE_MAX_SIZE if sink else settings.max_size),
            sink=sink,
            ca_file=settings.ca_file,
            may_be_private=self._trust.may_be_private(request),
            jar=self._jar,
            reach=self._trust,
        )

    def _headers(self, request: Request) -> Headers:
        processor, headers, auth = self._processor, self._defaults.copy(), request.auth
        if self._settings.referer and (
            referrer := urls.referrer_for(request.url, request.trail.referrer)
        ):
            headers["Referer"] = referrer
        if processor.headers or processor.auth:
            shared = Headers(processor.headers)
            if self._trust.may_have_credentials(request):
                headers.overlay(shared)
                auth = auth or processor.auth
            else:
                headers.overlay(shared.without_credentials())
        if auth:
            headers["Authorization"] = "Basic " + b64encode(":".join(auth).encode()).decode()
        if own := request.given("headers"):
            headers.overlay(own)
        if given := request.given("cookies"):
            self._jar.give(request.url, given, request.session)
        if cookies := self._jar.header_for(request.url, request.session):
            headers["Cookie"] = merged_cookies(headers.get("Cookie", ""), cookies)
        return headers
