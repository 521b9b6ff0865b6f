"""The optional features that settings and processors turn on. Each is a hook or a downloader."""

from typing import Any

from fetchman2.catalog import PARTS, load
from fetchman2.downloader.contract import Downloader
from fetchman2.processor.base import BaseProcessor
from fetchman2.settings import Settings
from fetchman2.tracing import is_tracing


def feature_hooks(processor: BaseProcessor, settings: Settings) -> list[Any]:
    """In the order that they are called: a run's health decides whether it is built upon."""
    hooks = [load(PARTS["health"])(processor), load(PARTS["resuming"])()]
    if settings.cache:
        hooks.append(load(PARTS["cache"])(settings.cache))
    if settings.record:
        hooks.append(load(PARTS["record"])(settings.record))
    if settings.replay:
        hooks.append(load(PARTS["replay_report"])())
    if settings.incremental:
        hooks.append(load(PARTS["incremental"])())
    if is_tracing():  # First, since another hook may end the attempt.
        hooks.insert(0, load(PARTS["verbose"])())
    return [*hooks, load(PARTS["ending"])(processor)]


def stand_in_downloader(settings: Settings) -> Downloader | None:
    """The downloader that takes the place of the live site, if any does."""
    chosen: Downloader | None = None
    if settings.replay:
        replaying = load(PARTS["replay"])
        chosen = replaying(settings.replay, settings.max_size)
    elif settings.common_crawl:
        chosen = load(PARTS["common_crawl"])()
    return chosen
