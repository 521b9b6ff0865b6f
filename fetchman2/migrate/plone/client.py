"""Calls to plone.restapi, sent by the engine."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from fetchman2.errors import FetchmanError, RequestError, UsageError
from fetchman2.processor.base import BaseProcessor
from fetchman2.spider.core import SpiderCore
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.response import Response

PAGE_SIZE = 1000
_SHARED_SETTINGS = ("ca_file", "timeout", "retries", "retry_delay", "max_defer", "user_agent")
# Whatever FETCHMAN2_* variables say of the crawl, these calls go straight to the target.
_UNSET = "redis", "record", "replay", "cache", "proxies", "max_pages", "cookies_file"
_DIRECT: dict[str, str | None] = dict.fromkeys(_UNSET)
_DIRECT |= {"downloader": "curl", "common_crawl": "no", "incremental": "no", "stay_up": "no"}


class Rejected(FetchmanError):
    """Plone said no to one item. The others go on."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Client(BaseProcessor):
    spider_id = "plone"
    settings = {"timeout": 300, "max_defer": 60, "max_size": 2**31}

    def __init__(self, target: str, settings: Mapping[str, Any]) -> None:
        """Raises UsageError, which never repeats the target."""
        try:
            url, self._auth = urls.split_credentials(urls.parse(target))
        except UsageError:
            url = "@"
        if re.search("[@?#]", url) or not self._auth:
            raise UsageError(
                "expected http(s)://USER:PASSWORD@HOST/SITE, with any / ? # or @ in the "
                "password written as %2F %3F %23 or %40."
            )
        if self._auth[1] == "***":
            raise UsageError("--show-pipeline hid the password. Put it back in place of ***.")
        self.url, self.user = url.rstrip("/"), self._auth[0]
        self._overrides = {n: settings[n] for n in _SHARED_SETTINGS if n in settings} | _DIRECT

    def while_connected(self, work: Callable[[], None]) -> None:
        """Run `work` inside a crawl of no pages, which is where `fetch` can be used."""

        def start_requests() -> Iterator[Request]:
            work()
            yield from ()

        self.start_requests = start_requests
        with tempfile.TemporaryDirectory() as folder:
            result = SpiderCore(self, overrides=self._overrides | {"state_dir": folder}).start()
        if not result.finished:
            raise KeyboardInterrupt

    def send(
        self,
        method: str,
        url: str,
        accept: str = "application/json",
        *,
        once: bool = False,
        **how: Any,
    ) -> Response:
        """`once` is for a call after which its URL may lead to another object."""
        # No redirect is followed: an alias would lead a write to another object. Repeating is
        # safe, since a second creation is refused for its id, and all else sets a state.
        headers = {"Accept": accept, "Prefer": "return=representation"}
        request = Request(
            url, method=method, headers=headers, auth=self._auth,
            allow_redirects=False, idempotent=not once, **how,
        )  # fmt: skip
        request.obey_robots = False
        try:
            return self.fetch(request)
        except RequestError as error:
            raise FetchmanError(f"Cannot reach {self.url}: {error}. Run again to resume.") from None

    def call(
        self, method: str, url: str, json: Any = None, *, once: bool = False, **params: Any
    ) -> Any:
        """The answer's JSON, or None if it has no body."""
        response = self.send(method, url, once=once, json=json, params=params)
        answer = None
        if "json" in response.media_type:
            with suppress(ValueError):
                answer = response.json()
        status = response.status_code
        if status >= 300:
            said = answer.get("error") or answer if isinstance(answer, dict) else {}
            why = said.get("message", "") if isinstance(said, dict) else said
            raise Rejected(f"Plone answered {status}. {str(why)[:300]}".strip(), status)
        if answer is None and status != 204:
            raise Rejected(f"The answer ({status}) is not from plone.restapi.", status)
        return answer

    def search(self, url: str, **query: Any) -> Iterator[dict[str, Any]]:
        start, total = 0, 1
        while start < total:
            batch: dict[str, Any] = {"b_start": start, "b_size": PAGE_SIZE, "show_inactive": 1}
            answer = self.call("GET", f"{url}/@search", **query, **batch)
            yield from answer["items"]
            start, total = start + PAGE_SIZE, answer["items_total"]
