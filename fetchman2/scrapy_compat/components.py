"""The project's pipelines and middlewares, and Scrapy's own, called in Scrapy's order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from inspect import isasyncgenfunction, signature
from typing import Any

from scrapy import Request
from scrapy.exceptions import CloseSpider, NotConfigured
from scrapy.http import Response
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import build_from_crawler, load_object

from fetchman2.errors import FetchmanError
from fetchman2.scrapy_compat.coroutines import as_async, each, settled
from fetchman2.scrapy_compat.crawler import Crawler
from fetchman2.scrapy_compat.refusals import name_of, unsupported

COOKIES = "scrapy.downloadermiddlewares.cookies.CookiesMiddleware"
ROBOTS = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
# The engine does the work of these, so a subclass's changes would have no effect.
_REPLACED = {
    COOKIES,
    ROBOTS,
    "scrapy.downloadermiddlewares.httpcache.HttpCacheMiddleware",
    "scrapy.downloadermiddlewares.httpcompression.HttpCompressionMiddleware",
    "scrapy.downloadermiddlewares.httpproxy.HttpProxyMiddleware",
    "scrapy.downloadermiddlewares.stats.DownloaderStats",
    "scrapy.spidermiddlewares.metacopy.MetaCopyDetectionMiddleware",
}
_MEDIA = "scrapy.pipelines.media.MediaPipeline"
Method = Callable[..., Any]


class Components:
    def __init__(self, crawler: Crawler, cookies: object) -> None:
        """`cookies` takes the place of Scrapy's cookie middleware."""
        self._crawler, self._cookies = crawler, cookies
        downloading, scraping = (
            self._built("DOWNLOADER_MIDDLEWARES"),
            self._built("SPIDER_MIDDLEWARES"),
        )
        pipelines, outward = self._built("ITEM_PIPELINES"), scraping[::-1]
        self.is_stock = all(type(one).__module__.startswith("scrapy.") for one in scraping)
        self.on_open = self._methods(pipelines, "open_spider")
        self.on_item = self._methods(pipelines, "process_item")
        self.on_close = self._methods(pipelines[::-1], "close_spider")
        self.on_input = self._methods(scraping, "process_spider_input")
        self.on_start = self._methods(outward, "process_start")
        self._on_request = self._methods(downloading, "process_request")
        self._on_response = self._methods(downloading[::-1], "process_response")
        self._on_exception = self._methods(downloading[::-1], "process_exception")
        self._on_output = [self._methods([one], "process_spider_output") for one in outward]
        self._on_error = [self._methods([one], "process_spider_exception") for one in outward]

    def _built(self, setting: str) -> list[Any]:
        built = []
        for path in listed(self._crawler, setting):
            if path == COOKIES and self._crawler.settings.getbool("COOKIES_ENABLED"):
                built.append(self._cookies)
            elif path not in _REPLACED:
                kind = load_object(path)
                for base in {*_REPLACED, _MEDIA}.intersection(map(name_of, kind.__mro__)):
                    raise unsupported(f"{name_of(kind)} in {setting}, which is a {base}")
                with suppress(NotConfigured):
                    built.append(build_from_crawler(kind, self._crawler))
        self._crawler.components += built
        return built

    def _methods(self, owners: list[Any], name: str) -> list[Method]:
        methods = []
        for method in (getattr(owner, name) for owner in owners if hasattr(owner, name)):
            spider = signature(method).parameters.get("spider")
            if spider and spider.default is spider.empty:
                method = partial(method, spider=self._crawler.spider)
            elif method.__module__.startswith("scrapy.") and hasattr(method, "__wrapped__"):
                # The wrapper only warns of a `spider` argument, and costs more than the method.
                method = partial(method.__wrapped__, method.__self__)
            methods.append(method)
        return methods

    def before_download(self, request: Request) -> Any:
        """None to send it; or else a response, another request or an exception."""
        try:
            for method in self._on_request:
                if (result := method(request=request)) is not None and (result := settled(result)):
                    return result
        except Exception as error:
            return _unless_ours(error)
        return None

    def after_download(self, request: Request, result: Any) -> Any:
        """Takes and returns a response, another request or an exception."""
        try:
            for method in self._on_exception:
                if isinstance(result, Exception) and not isinstance(result, CloseSpider):
                    result = settled(method(request=request, exception=result)) or result
            for method in self._on_response:
                if not isinstance(result, Response):
                    break
                result = settled(method(request=request, response=result))
        except Exception as error:
            return _unless_ours(error)
        return result or TypeError("A process_response returned no response and no request.")

    def output(self, response: Any, results: Iterable[Any], first: int = 0) -> Iterator[Any]:
        """A callback's results, through the spider middlewares from the `first` on."""
        recovered: list[Iterator[Any]] = []
        results = self._guarded(response, results, first, recovered)
        for after, methods in enumerate(self._on_output[first:], first + 1):
            for method in methods:
                given = as_async(results) if isasyncgenfunction(method) else results
                results = each(method(response=response, result=given))
                results = self._guarded(response, results, after, recovered)
        yield from results
        for more in recovered:
            yield from more

    def _guarded(
        self, response: Any, results: Iterable[Any], first: int, recovered: list[Iterator[Any]]
    ) -> Iterator[Any]:
        try:
            yield from results
        except Exception as error:
            if not vars(_unless_ours(error)).get("was_offered"):
                for after, methods in enumerate(self._on_error[first:], first + 1):
                    for method in methods:
                        if (instead := method(response=response, exception=error)) is not None:
                            recovered.append(self.output(response, each(instead), after))
                            return
                vars(error)["was_offered"] = True
            raise


def listed(crawler: Crawler, setting: str) -> list[Any]:
    paths = build_component_list(crawler.settings.get_component_priority_dict_with_base(setting))
    return [name_of(path) if name_of(path) in _REPLACED else path for path in paths]


def _unless_ours(error: Exception) -> Exception:
    if isinstance(error, FetchmanError):
        raise error
    return error
