"""The optional features that settings and processors turn on. Each is a hook or a downloader."""

from typing import Any

from fetchman2.downloader.contract import Downloader
from fetchman2.lazy import load
from fetchman2.processor.base import BaseProcessor
from fetchman2.spider.settings import Settings


def feature_hooks(processor: BaseProcessor, settings: Settings) -> list[Any]:
    return []


def stand_in_downloader(settings: Settings) -> Downloader | None:
    """The downloader that takes the place of the live site, if any does."""
    if settings.common_crawl:
        captures: Downloader = load("fetchman2.commoncrawl.captures:CapturesDownloader")()
        return captures
    return None
