"""What is refused, and in which words."""

import re
from typing import Any

from scrapy.settings import BaseSettings, overridden_settings

from fetchman2.errors import Mistake

META_KEYS = frozenset(
    {"bindaddress", "body_file", "delay", "download_handler", "proxy_headers", "verbatim_url"}
)
# Scrapy's settings that are obeyed, or that cannot change an item. Any other one is refused.
_ACCEPTED = re.compile(
    r"""(AUTOTHROTTLE|COOKIES|CONCURRENT|DEFAULT|DEPTH|DNSCACHE|HTTPAUTH|HTTPERROR|LOG|MAIL|MEDIA
        |MEMDEBUG|MEMUSAGE|METAREFRESH|PERIODIC_LOG|REDIRECT|REFERRER|REMOTE_CONTROL|RETRY|SCHEDULER
        |SPIDER|TELNETCONSOLE|FILES|IMAGES|DOWNLOAD_DELAY|RESPONSE)_.*
    |HTTPCACHE_(?!ENABLED).*|CLOSESPIDER_(ITEM|PAGE)COUNT|FEEDS|FEED_(URI|FORMAT|STORE_EMPTY)
    |FEED_EXPORT_(ENCODING|FIELDS|INDENT)|DOWNLOADER_(MIDDLEWARES(_BASE)?|STATS)|ITEM_PIPELINES
    |DOWNLOAD_(DELAY|TIMEOUT|MAXSIZE|WARNSIZE|FAIL_ON_DATALOSS|VERIFY_CERTIFICATES)|DNS_TIMEOUT
    |ROBOTSTXT_(OBEY|USER_AGENT)|USER_AGENT|REFERER_ENABLED|URLLENGTH_LIMIT|STICKY_META_KEYS
    |RANDOMIZE_DOWNLOAD_DELAY|REQUEST_FINGERPRINTER_CLASS|DUPEFILTER_DEBUG|JOBDIR|BOT_NAME|EDITOR
    |CRAWLSPIDER_FOLLOW_LINKS|JSONVALIDATION_ENABLED|NEWSPIDER_MODULE|COMMANDS_MODULE|STATS_DUMP
    |TEMPLATES_DIR|LOGSTATS_INTERVAL|TWISTED_REACTOR(_ENABLED)?|REACTOR_THREADPOOL_MAXSIZE
    |ASYNCIO_EVENT_LOOP|WARN_ON_GENERATOR_RETURN_VALUE|SCRAPER_SLOT_MAX_ACTIVE_SIZE""",
    re.VERBOSE,
)
_TABLES = ("ADDONS", "EXTENSIONS", "DOWNLOAD_HANDLERS", "DOWNLOAD_HANDLERS_BY_NAME",
           "DOWNLOAD_SLOTS", "FEED_EXPORTERS", "FEED_STORAGES")  # fmt: skip
_INSTEAD = {"HTTPCACHE_ENABLED": "Turn it off, and give --cache DIR."}


def unsupported(what: str, instead: str = "") -> Mistake:
    return Mistake(f"Not supported in a Scrapy spider: {what}. {instead}".strip())


def name_of(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__name__}" if isinstance(thing, type) else str(thing)


def check_settings(settings: BaseSettings) -> None:
    """Name all that are refused at once. A project's own settings are its own affair."""
    changed = [name for name, _ in overridden_settings(settings) if not _ACCEPTED.fullmatch(name)]
    found = [f"the setting {name}" for name in changed if name not in _TABLES] + [
        f"{name_of(key)} in {table}"
        for table in _TABLES
        for key, value in settings.getdict(table).items()
        if value is not None
    ]
    if found:
        raise unsupported(", ".join(found), " ".join(_INSTEAD.get(name, "") for name in changed))
