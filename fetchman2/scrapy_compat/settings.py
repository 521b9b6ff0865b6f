"""Scrapy's settings as ours, and its feeds as our outputs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Spider
from scrapy.settings import BaseSettings

from fetchman2.catalog import FILE_OF_ENDING, load
from fetchman2.scrapy_compat.refusals import unsupported
from fetchman2.settings import Settings

_NO_LIMIT = 2**40
_ENDINGS = {"json": ".json", "csv": ".csv"} | dict.fromkeys(("jsonlines", "jsonl", "jl"), ".jsonl")
_FEED_OPTIONS = {"format", "encoding", "indent", "overwrite", "store_empty"}
_OF_ATTRIBUTE = {
    "download_delay": "DOWNLOAD_DELAY",
    "max_concurrent_requests": "CONCURRENT_REQUESTS_PER_DOMAIN",
}


def engine_settings(settings: BaseSettings, spider: Spider) -> dict[str, Any]:
    for attribute, name in _OF_ATTRIBUTE.items():
        if hasattr(spider, attribute) and name not in (spider.custom_settings or ()):
            settings.set(name, getattr(spider, attribute), "spider")
    concurrency = settings.getint("CONCURRENT_REQUESTS") or Settings.concurrency
    per_host = settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN") or concurrency
    if settings.getbool("AUTOTHROTTLE_ENABLED"):
        per_host = min(per_host, int(settings.getfloat("AUTOTHROTTLE_TARGET_CONCURRENCY")) or 1)
    agent = getattr(spider, "user_agent", settings["USER_AGENT"])
    return {
        "concurrency": concurrency,
        "host_concurrency": per_host,
        "host_delay": settings.getfloat("DOWNLOAD_DELAY"),
        "obey_robots": settings.getbool("ROBOTSTXT_OBEY"),
        "user_agent": settings["ROBOTSTXT_USER_AGENT"] or agent or Settings.user_agent,
        "timeout": settings.getfloat("DOWNLOAD_TIMEOUT") or 180.0,
        "max_size": getattr(spider, "download_maxsize", settings["DOWNLOAD_MAXSIZE"]) or _NO_LIMIT,
        "max_pages": settings.getint("CLOSESPIDER_PAGECOUNT") or None,
        "max_items": settings.getint("CLOSESPIDER_ITEMCOUNT") or None,
        "retries": 0,  # Scrapy's retry middleware decides, or the project's own in its place.
    }


def feeds(settings: BaseSettings, spider: Spider) -> Iterator[Any]:
    single = {settings["FEED_URI"]: {"format": settings["FEED_FORMAT"]}}
    for uri, options in (settings.getdict("FEEDS") | single).items():
        if uri:
            yield _output(str(uri), options, settings["FEED_EXPORT_ENCODING"], spider)


def _output(uri: str, options: Mapping[str, Any], encoding: str | None, spider: Spider) -> Any:
    def filled(found: re.Match[str]) -> str:
        return "{run}" if found[1] == "time" else str(getattr(spider, found[1]))

    for option in {name for name, value in options.items() if value} - _FEED_OPTIONS:
        raise unsupported(f"the option {option} in FEEDS")
    if (ending := _ENDINGS.get(form := options.get("format") or uri.rpartition(".")[2])) is None:
        raise unsupported(f"the format {form} in FEEDS")
    if (encoding := options.get("encoding") or encoding) and not re.match("(?i)utf.?8", encoding):
        raise unsupported(f"the encoding {encoding} in FEEDS")
    target = re.sub(r"%\((\w+)\)s", filled, uri.removeprefix("file://"))
    if target in ("stdout:", "-"):
        return "-"
    if target.endswith(ending):
        return target
    if "://" in target or "{" in target:
        raise unsupported(f"a name in FEEDS that does not end in {ending}")
    return load(FILE_OF_ENDING[ending])(target)


def exported(item: Any, fields: Mapping[str, str]) -> Any:
    """As a feed would have it: through its fields' serializers, and cut to FEED_EXPORT_FIELDS."""
    if type(item) is not dict and ItemAdapter.is_item(item):
        adapter = ItemAdapter(item)
        serializers = {name: adapter.get_field_meta(name).get("serializer") for name in adapter}
        if fields or any(serializers.values()):
            item = {n: s(adapter[n]) if s else adapter[n] for n, s in serializers.items()}
    return {to: item[name] for name, to in fields.items() if name in item} if fields else item
