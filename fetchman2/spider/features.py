"""The optional features that settings and processors turn on. Each is a hook or a downloader."""

from typing import Any

from fetchman2.catalog import load
from fetchman2.downloader.contract import Downloader
from fetchman2.processor.base import BaseProcessor
from fetchman2.settings import Settings


def feature_hooks(processor: BaseProcessor, settings: Settings) -> list[Any]:
    """In the order that they are called: a run's health decides whether it is built upon."""
    hooks = [load("fetchman2.health.monitor:Monitor")(processor)]
    if settings.record:
        hooks.append(load("fetchman2.archive.record:Recorder")(settings.record))
    if settings.replay:
        hooks.append(load("fetchman2.archive.replay:LackReport")())
    if settings.incremental:
        hooks.append(load("fetchman2.incremental.hook:Incremental")())
    return hooks


def stand_in_downloader(settings: Settings) -> Downloader | None:
    """The downloader that takes the place of the live site, if any does."""
    chosen: Downloader | None = None
    if settings.replay:
        replaying = load("fetchman2.archive.replay:ReplayDownloader")
        chosen = replaying(settings.replay, settings.max_size)
    elif settings.common_crawl:
        chosen = load("fetchman2.commoncrawl.captures:CapturesDownloader")()
    return chosen
