"""Which downloader a request takes, and so which slot. Each is opened on first use."""

from contextlib import ExitStack

from fetchman2.downloader.contract import Downloader, downloader_named
from fetchman2.extension import Crawl
from fetchman2.processor.base import BaseProcessor
from fetchman2.scheduler.contract import NO_SLOT
from fetchman2.sharing import borrowed
from fetchman2.web import urls
from fetchman2.web.request import Request


class Downloaders:
    def __init__(
        self, processor: BaseProcessor, default: Downloader | str, stand_in: Downloader | None
    ) -> None:
        """A `stand_in` takes the place of the live site, and of all but the ones that it `uses`."""
        self._processor = processor
        self._stand_in = stand_in
        self._default = stand_in or (self._named(default) if isinstance(default, str) else default)
        self._usual = default
        self._by_name: dict[str, Downloader] = {}
        self._opened = ExitStack()

    def open(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._default = self._open(self._default)

    def close(self) -> None:
        self._opened.close()

    def _open(self, downloader: Downloader) -> Downloader:
        downloader = self._opened.enter_context(borrowed(downloader, _close))
        if hasattr(downloader, "open"):
            downloader.open(self._crawl)
        return downloader

    def for_request(self, request: Request) -> Downloader:
        name = request.downloader or ("browser" if request.render else None)
        if name is None or (self._stand_in and name not in getattr(self._stand_in, "uses", ())):
            return self._default
        if name not in self._by_name:
            chosen = self._named(name)
            self._by_name[name] = chosen if chosen is self._default else self._open(chosen)
        return self._by_name[name]

    def renders(self, request: Request) -> bool:
        """Whether its answer is a page as a browser left it, live or from a recording."""
        chosen = request.downloader or ("browser" if request.render else self._usual)
        if isinstance(chosen, str):
            chosen = self._processor.downloaders.get(chosen, chosen)
        return chosen == "browser" or getattr(chosen, "renders", False)

    def _named(self, name: str) -> Downloader:
        return self._processor.downloaders.get(name) or downloader_named(name)

    def without_idle_route(self, request: Request) -> Request:
        """Only a browser has a use for the `#/route` of a URL."""
        if "#" not in request.url or request.render or self.renders(request):
            return request
        if urls.without_anchor(request.url) != request.url:
            return request  # No route, but a label for logs, such as Common Crawl's requests have.
        plain = request.with_trail(request.trail)
        plain.url = request.url.partition("#")[0]
        return plain

    def slot_for(self, request: Request) -> str:
        downloader = self.for_request(request)
        if getattr(downloader, "offline", False):
            return NO_SLOT
        return getattr(downloader, "slot", None) or self._processor.slot_for(request)


def _close(downloader: Downloader) -> None:
    if hasattr(downloader, "close"):
        downloader.close()
