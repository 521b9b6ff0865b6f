"""The `crawler` that a spider and its components see: signals, stats and engine."""

import inspect
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from scrapy import Spider, crawler, signals
from scrapy.exceptions import CloseSpider, DontCloseSpider, IgnoreRequest
from scrapy.spiders import SitemapSpider
from scrapy.statscollectors import StatsCollector

from fetchman2.errors import FetchmanError
from fetchman2.extension import Crawl, State
from fetchman2.result import is_engines_stat
from fetchman2.scrapy_compat.coroutines import settled
from fetchman2.scrapy_compat.refusals import unsupported

log = logging.getLogger("fetchman2")
_SENT = ("engine_started", "engine_stopped", "spider_opened", "spider_idle", "spider_closed",
         "spider_error", "request_scheduled", "response_received", "item_scraped", "item_dropped",
         "item_error")  # fmt: skip
_UNSENT = {s: name for name, s in vars(signals).items() if type(s) is object and name not in _SENT}
_ENGINES_NAMES = {"item_scraped_count": "items", "item_dropped_count": "items_dropped",
                  "dupefilter/filtered": "duplicate"}  # fmt: skip


class Signals:
    def __init__(self, sender: object) -> None:
        self._sender = sender
        self.receivers: defaultdict[object, dict[Any, set[str] | None]] = defaultdict(dict)

    def connect(self, receiver: Callable[..., Any], signal: object, **_options: Any) -> None:
        if signal in _UNSENT:
            raise unsupported(f"the signal {_UNSENT[signal]}")
        parameters = inspect.signature(receiver).parameters
        takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        self.receivers[signal][receiver] = None if takes_all else set(parameters)

    def disconnect(self, receiver: Callable[..., Any], signal: object, **_options: Any) -> None:
        self.receivers[signal].pop(receiver, None)

    def send_catch_log(self, signal: object, **facts: Any) -> list[tuple[Any, Any]]:
        """Each receiver, with what it returned or raised."""
        answers = []
        for receiver, names in list(self.receivers[signal].items()):
            facts |= {"signal": signal, "sender": self._sender}
            try:
                wanted = facts if names is None else {n: facts[n] for n in names if n in facts}
                answers.append((receiver, settled(receiver(**wanted))))
            except FetchmanError:
                raise
            except Exception as error:
                answers.append((receiver, error))
                if not isinstance(error, IgnoreRequest | DontCloseSpider | CloseSpider):
                    log.exception("Error in the signal handler %r", receiver)
        return answers

    async def send_catch_log_async(self, signal: object, **facts: Any) -> list[tuple[Any, Any]]:
        return self.send_catch_log(signal, **facts)

    async def wait_for(self, signal: object) -> None:
        raise unsupported("signals.wait_for")


class Stats(StatsCollector):
    """The run's stats, over the whole fleet."""

    def __init__(self, owner: crawler.Crawler, crawl: Crawl) -> None:
        super().__init__(owner)
        self._crawl, self._highest = crawl, dict[str, Any]()

    def _state(self) -> State:
        """An attempt that ends in an errback begins its commit anew, and would drop the count."""
        attempt, state = self._crawl.attempt, self._crawl.state
        return state.detached if attempt is None or attempt.response is None else state

    def get_value(self, key: str, default: Any = None, spider: Any = None) -> Any:
        return self._crawl.stats.get_value(_ENGINES_NAMES.get(key) or _own(key), default)

    def get_stats(self, spider: Any = None) -> dict[str, Any]:
        self._crawl.commit()
        stats = self._crawl.stats.get_stats()
        stats |= {theirs: stats[ours] for theirs, ours in _ENGINES_NAMES.items() if stats.get(ours)}
        return {key.removeprefix("spider/"): stats[key] for key in stats if _own(key) == key}

    def set_value(self, key: str, value: Any, spider: Any = None) -> None:
        self._state().set_value(_own(key), value)

    def inc_value(self, key: str, count: Any = 1, start: Any = 0, spider: Any = None) -> None:
        if start or type(count) is not int:
            return self.set_value(key, self.get_value(key, start) + count)
        self._state().inc_value(_own(key), count)

    def max_value(self, key: str, value: Any, spider: Any = None) -> None:
        if key not in self._highest or value > self._highest[key]:  # It is asked for each link.
            self._highest[key] = max(self.get_value(key, value), value)
            self.set_value(key, self._highest[key])

    def min_value(self, key: str, value: Any, spider: Any = None) -> None:
        self.set_value(key, min(self.get_value(key, value), value))


def _own(key: str) -> str:
    return f"spider/{key}" if is_engines_stat(key) else key


class Engine:
    refusal: Exception | None = None  # Kept, since the caller may catch every exception.

    def __init__(self, crawl: Callable[..., None], close: Callable[[str], None]) -> None:
        self.crawl, self._close = crawl, close

    def close_spider(self, spider: Any = None, reason: str = "cancelled") -> None:
        self._close(reason)

    async def close_spider_async(self, *, reason: str = "cancelled") -> None:
        self._close(reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refusal = unsupported(f"crawler.engine.{name}")
        raise self.refusal


class Crawler(crawler.Crawler):
    signals: Any
    engine: Any

    def __init__(self, spider_class: Any, settings: Any) -> None:
        super().__init__(spider_class, settings)
        self.signals = Signals(self)
        self.components: list[Any] = []

    def make_spider(self, arguments: dict[str, Any]) -> Spider:
        # A SitemapSpider would leave robots.txt to Scrapy's middleware, and wait for its signal.
        name, settings = "ROBOTSTXT_OBEY", self.settings
        if is_hidden := issubclass(self.spidercls, SitemapSpider) and settings.getbool(name):
            settings.set(name, False, "cmdline")
        self.spider = self.spidercls.from_crawler(self, **arguments)
        if is_hidden:
            settings.set(name, True, "cmdline")
        return self.spider

    def send(self, signal: object, **facts: Any) -> list[Any]:
        if not self.signals.receivers[signal]:
            return []
        return [a for _, a in self.signals.send_catch_log(signal, spider=self.spider, **facts)]

    def get_item_pipeline(self, cls: type[Any]) -> Any:
        return next((one for one in self.components if isinstance(one, cls)), None)

    get_spider_middleware = get_downloader_middleware = get_item_pipeline
