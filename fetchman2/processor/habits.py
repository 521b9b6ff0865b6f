"""Refuses Scrapy's names where they would have no effect, and says what ours are."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fetchman2.errors import Mistake
from fetchman2.web.request import Request

if TYPE_CHECKING:
    from fetchman2.processor.own_code import OwnCode

_INSTEAD_OF_ATTRIBUTE = {
    "start_urls": "Name it start_requests.",
    "custom_settings": "Name it settings, and use our names in it, such as host_delay.",
    "download_delay": 'Write settings = {"host_delay": ...}.',
    "max_concurrent_requests": 'Write settings = {"host_concurrency": ...}.',
    "user_agent": 'Write settings = {"user_agent": ...}.',
    "handle_httpstatus_list": "Name it handle_statuses.",
    "http_user": "Write auth = (user, password).",
    "sitemap_urls": "Name it sitemaps, in a SitemapProcessor.",
    "sitemap_rules": "Write sitemap_callbacks = {regex: callback}, in a SitemapProcessor.",
}
_INSTEAD_OF_METHOD = {
    "parse": "The default callback is named process.",
    "start": "Write def start_requests(self), a plain generator.",
    "closed": "Write def run_finished(self, result).",
    "parse_start_url": "Write a process that also yields from self.follow_rules(response).",
    "sitemap_filter": "Write def wants(self, entry), in a SitemapProcessor.",
    "update_settings": "Write settings = {...}.",
    "from_crawler": "Use __init__, and hooks.",
}
_INSTEAD_OF_META = {
    "dont_redirect": "Write Request(allow_redirects=False).",
    "handle_httpstatus_list": "Set handle_statuses on the processor, or give it an errback.",
    "handle_httpstatus_all": "Set handle_statuses = range(600) on the processor.",
    "dont_retry": "Use the setting retries.",
    "max_retry_times": "Use the setting retries.",
    "download_timeout": "Write Request(timeout=...).",
    "download_maxsize": "Write Request(max_size=...).",
    "download_slot": "Override slot_for(request).",
    "proxy": "Write Request(proxy=...).",
    "cookiejar": "Write Request(session=...).",
    "dont_merge_cookies": "Give it a Request(session=...) of its own.",
    "dont_obey_robotstxt": "Write Request(obey_robots=False).",
    "dont_cache": 'Write meta={"cache": False}.',
    "allow_offsite": "Override allows(request).",
    "playwright": "Write Request(render=True).",
}
_META_KEYS = frozenset(_INSTEAD_OF_META)


class Habits:
    """A processor whose own code reads such a name has a purpose for it, and is left alone."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor

    @cached_property
    def _code(self) -> "OwnCode":
        from fetchman2.processor.own_code import OwnCode  # Slow, and needed only on a suspicion.

        return OwnCode(self._processor)

    def check_processor(self) -> None:
        processor = self._processor
        advice = [
            self._no_effect(name, instead)
            for name, instead in (_INSTEAD_OF_ATTRIBUTE | _INSTEAD_OF_METHOD).items()
            if self._looks_like_scrapys(name) and not self._code.reads_attribute(name)
        ]
        if advice:
            raise Mistake("\n".join(advice))
        for name in ("start_requests", "process", "run_finished"):
            refuse_if_async(processor, name, inspect.getattr_static(processor, name))

    def _looks_like_scrapys(self, name: str) -> bool:
        found = inspect.getattr_static(self._processor, name, None)
        asks_nothing = type(found) in (bool, int, float, str, list, tuple, dict) and not found
        if found is None or asks_nothing or not self._code.exists:
            return False
        if name == "start":
            return _is_async(found) or inspect.isgeneratorfunction(found)
        if name == "parse" and self._code.defines("process"):
            return False
        return name in _INSTEAD_OF_ATTRIBUTE or inspect.isroutine(found)

    def check_default_callback(self) -> None:
        """For a page that no callback was named for, and that no rule or `process` will read."""
        if inspect.isroutine(getattr(self._processor, "parse", None)):
            raise Mistake(
                f"{type(self._processor).__name__}.parse is not called for a request that names "
                f"no callback. {_INSTEAD_OF_METHOD['parse']}"
            )

    def check_meta(self, request: Request, meta: Mapping[str, Any]) -> None:
        for key in _META_KEYS.intersection(meta):
            asks_nothing = (
                meta[key] is None or meta[key] is False or (key == "proxy" and request.proxy)
            )
            if not asks_nothing and self._code.exists and not self._code.reads_key(key):
                raise Mistake(
                    f"meta[{key!r}] of {request!r} is Scrapy's, and has no effect here. "
                    + _INSTEAD_OF_META[key]
                )

    def _no_effect(self, name: str, instead: str) -> str:
        owner = type(self._processor).__name__
        return f"{owner}.{name} is Scrapy's, and has no effect here. {instead}"


def refuse_if_async(processor: object, name: str, method: Any) -> None:
    if _is_async(method):
        raise Mistake(
            f"{type(processor).__name__}.{name} is async. Write a plain def, "
            "with self.fetch(request) in place of await."
        )


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
