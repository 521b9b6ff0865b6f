"""A Scrapy spider from its opening, through `start` and `spider_idle`, to its closing."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import gevent
import scrapy
from gevent.lock import RLock
from scrapy import exceptions, signals
from scrapy.settings import BaseSettings
from scrapy.utils.misc import build_from_crawler, load_object

from fetchman2.extension import Crawl
from fetchman2.processor.base import BaseProcessor
from fetchman2.scrapy_compat.components import ROBOTS, Components, listed
from fetchman2.scrapy_compat.coroutines import each, settled
from fetchman2.scrapy_compat.crawler import Crawler, Engine, Stats
from fetchman2.scrapy_compat.queueing import Copier
from fetchman2.scrapy_compat.refusals import check_settings, unsupported
from fetchman2.scrapy_compat.settings import engine_settings
from fetchman2.web.request import Request

CLOSING = "scrapy/closing"  # The state space of the reason, once the spider has closed itself.
STARTS_AT_ONCE = 100


class Turn:
    """Scrapy runs one piece of a project's code at a time, even if that blocks. So do we."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl, self._lock = crawl, RLock()

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            with self._crawl.waiting():
                self._lock.acquire()

    def __exit__(self, *_error: object) -> None:
        self._lock.release()


class RunningSpider(BaseProcessor):
    spider_class: type[scrapy.Spider]

    def __init__(self, project: BaseSettings, arguments: dict[str, Any]) -> None:
        kind = self.spider_class
        if hasattr(kind, "start_requests") and kind.start is scrapy.Spider.start:
            raise unsupported(
                "start_requests, which Scrapy no longer calls", "Write async def start."
            )
        self._crawler = crawler = Crawler(kind, project)
        self._spider = self.__wrapped__ = crawler.make_spider(arguments)
        spider, settings = self._spider, crawler.settings
        check_settings(settings)
        self.settings = engine_settings(settings, spider)
        self.settings["obey_robots"] &= ROBOTS in listed(crawler, "DOWNLOADER_MIDDLEWARES")
        self.allowed_domains = [
            name for name in getattr(spider, "allowed_domains", None) or () if name
        ]
        self.credential_origins = getattr(spider, "credential_origins", ())
        self.idempotent = getattr(spider, "idempotent", False)
        self._copier = Copier(spider)
        self._reason, self._reason_read_at, self._is_open = "", 0.0, False

    def allows(self, request: Request) -> bool:
        return True  # Scrapy's offsite middleware has decided.

    def _open_spider(self, crawl: Crawl, cookies: object) -> None:
        self._crawl, crawler, settings = crawl, self._crawler, self._crawler.settings
        for ours, theirs in ("user_agent", "USER_AGENT"), ("timeout", "DOWNLOAD_TIMEOUT"):
            if (given := getattr(crawl.settings, ours)) != self.settings[ours]:
                settings.set(theirs, given, "cmdline")
        settings.freeze()
        self._turn = Turn(crawl)
        logging.getLogger(self._spider.name).setLevel(logging.getLogger("fetchman2").level)
        if settings["JOBDIR"]:
            vars(self._spider)["state"] = crawl.values
        self._engine: Any = Engine(self._schedule, self._close_spider)
        crawler.engine, crawler.stats = self._engine, Stats(crawler, crawl)
        fingerprinter = load_object(settings["REQUEST_FINGERPRINTER_CLASS"])
        crawler.request_fingerprinter = build_from_crawler(fingerprinter, crawler)
        self._parts = Components(crawler, cookies)
        crawler.stats.min_value("start_time", datetime.now(UTC))
        for open_spider in self._parts.on_open:
            settled(open_spider())
        self._is_open = True
        self._announce(signals.spider_opened)
        self._announce(signals.engine_started)

    def _announce(self, signal: object) -> list[Any]:
        for answer in (answers := self._crawler.send(signal)):
            if isinstance(answer, exceptions.CloseSpider):
                self._close_spider(answer.reason)
        self._check_engine()
        return answers

    def _check_engine(self) -> None:
        if "twisted.internet.reactor" in sys.modules:
            raise unsupported("twisted.internet.reactor")
        if self._engine.refusal:
            raise self._engine.refusal

    def _close(self) -> None:
        if not self._is_open:
            return
        crawl, stats, limits = self._crawl, self._crawler.stats, self._crawl.settings
        reason = "shutdown" if crawl.overview().waiting or crawl.overview().leased else "finished"
        for name, counter, limit in (
            ("page", "done", limits.max_pages),
            ("item", "items", limits.max_items),
        ):
            if limit and crawl.stats.get_value(counter, 0) >= limit:
                reason = f"closespider_{name}count"
        reason = (crawl.state.latest(CLOSING, "") or reason.encode()).decode()
        for close_spider in self._parts.on_close:
            settled(close_spider())
        stats.set_value("finish_reason", reason)
        stats.set_value("finish_time", datetime.now(UTC))
        self._crawler.send(signals.spider_closed, reason=reason, error=False)
        self._crawler.send(signals.engine_stopped)

    def _close_spider(self, reason: str) -> None:
        self._reason = self._reason or str(reason or "cancelled")
        self._crawl.state.add(CLOSING, "", self._reason.encode())

    def _is_closing(self) -> bool:
        if not self._reason and (now := time.monotonic()) > self._reason_read_at + 0.2:
            self._reason_read_at, stored = now, self._crawl.state.get(CLOSING, "")
            self._reason = self._reason or (stored or b"").decode()
        return bool(self._reason)

    def start_requests(self) -> Iterator[Request]:
        start: Any = self._spider.start()
        for process_start in self._parts.on_start:
            start = process_start(start)
        results = each(start)
        try:
            while not self._is_closing():
                with self._turn:
                    if not (some := list(islice(results, STARTS_AT_ONCE))):
                        break
                    if not all(one is None or isinstance(one, scrapy.Request) for one in some):
                        raise unsupported("an item that start() yields")
                    requests = list(self._queued(filter(None, some)))
                yield from requests
        except exceptions.CloseSpider as closing:
            self._close_spider(closing.reason)
        while self._crawler.signals.receivers[signals.spider_idle] and not self._is_closing():
            if not self._is_idle():
                gevent.sleep(0.1)
                continue
            with self._turn:
                answers = self._announce(signals.spider_idle)
            if self._is_idle():
                if not any(isinstance(one, exceptions.DontCloseSpider) for one in answers):
                    return
                gevent.sleep(1)

    def _is_idle(self) -> bool:
        self._crawl.commit()
        return not ((queue := self._crawl.overview()).waiting or queue.leased)

    def _queued(
        self, requests: Iterable[scrapy.Request], shared: Iterable[Any] = ()
    ) -> Iterator[Request]:
        return self._copier.queued(list(filter(self._is_wanted, requests)), shared)

    def _is_wanted(self, request: scrapy.Request) -> bool:
        answers = self._crawler.send(signals.request_scheduled, request=request)
        return not any(isinstance(one, exceptions.IgnoreRequest) for one in answers)

    def _schedule(self, request: scrapy.Request) -> None:
        """`crawler.engine.crawl`."""
        for ours in self._queued([request]):
            self._crawl.enqueue(ours)
