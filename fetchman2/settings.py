"""Every setting. The command line beats FETCHMAN2_* variables, which beat code."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypedDict, get_args

from fetchman2.errors import UsageError, did_you_mean

PREFIX = "FETCHMAN2_"
BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
# These choose where traffic or data goes, so a slip must not pass for the default.
_ROUTES = (
    "redis", "state_dir", "replay", "record", "cache", "proxies",
    "cc_index_url", "cc_data_url", "cc_s3_url",
)  # fmt: skip


def _setting(default: Any, meaning: str, least: float = 0) -> Any:
    return field(default=default, metadata={"meaning": meaning, "least": least})


@dataclass(frozen=True)
class Settings:
    """Every setting, as an attribute. The reference lists them."""

    concurrency: int = _setting(256, "Requests that one worker handles at once", 1)
    host_concurrency: int = _setting(8, "Downloads at once from one host, over all workers", 1)
    host_delay: float = _setting(0.0, "Seconds between two requests to one host, over all workers")
    obey_robots: bool = _setting(True, "Obey robots.txt and its Crawl-delay")
    user_agent: str = _setting("fetchman2", "The User-Agent header, and the name in robots.txt")
    referer: bool = _setting(True, "Send the Referer header that a browser would")
    timeout: float = _setting(60.0, "Seconds for one whole download", 0.001)
    retries: int = _setting(3, "Further attempts after a failure that may pass")
    retry_delay: float = _setting(1.0, "Seconds before the first retry; it doubles each time")
    max_defer: float = _setting(600.0, "Seconds to wait for a host, store or Redis that is down")
    max_size: int = _setting(64 * 1024 * 1024, "Bytes of one body, after decompression", 1)
    max_redirects: int = _setting(20, "Redirects from one request")
    max_pages: int | None = _setting(None, "End the run when this many pages are done", 1)
    max_items: int | None = _setting(None, "Fetch no more once there are this many items", 1)
    max_depth: int | None = _setting(None, "Follow links this far from a start request")
    revisit_after: float = _setting(0.0, "Seconds after which a seen URL is new again; 0: never")
    stay_up: bool = _setting(False, "When the queue is empty, wait for pushed URLs")
    lease: float = _setting(30.0, "Seconds until a silent worker's requests go to others", 0.1)
    callback_timeout: float = _setting(300.0, "Seconds that one callback may take", 0.001)
    downloader: str = _setting("curl", "The downloader for requests that name none")
    html5: bool = _setting(False, "Select from the tree that a browser builds, not from parsel's")
    ca_file: str | None = _setting(None, "A PEM file of the certificate authorities to trust")
    proxies: str | None = _setting(None, "A file of proxies, or their URLs with spaces between")
    cookies_file: str | None = _setting(None, "A browser's cookies.txt to begin with")
    browser_path: str | None = _setting(None, "The Chromium to render with, if not on PATH")
    record: str | None = _setting(None, "Record every answer as WARC in this folder")
    replay: str | None = _setting(None, "Take every answer from this WARC file or folder")
    cache: str | None = _setting(None, "Answer from this folder's WARC; fetch and record the rest")
    incremental: bool = _setting(False, "Yield items only from pages that are new or changed")
    common_crawl: bool = _setting(False, "Take pages from Common Crawl, not from the live site")
    cc_crawls: str = _setting("3", "For common_crawl: how many of the newest crawls, or their ids")
    cc_index_url: str = _setting("https://index.commoncrawl.org", "Common Crawl's index server")
    cc_data_url: str = _setting("https://data.commoncrawl.org", "Common Crawl's data gateway")
    cc_s3_url: str = _setting("s3://commoncrawl", "Common Crawl's bucket")
    cc_index_rate: float = _setting(0.9, "Requests a second to that index, over all workers", 0.001)
    cc_data_rate: float = _setting(35.0, "Requests a second for that data, over all workers", 0.001)
    state_dir: str = _setting(".fetchman2", "Where SQLite keeps the queue")
    redis: str | None = _setting(None, "Keep the queue in the Redis at this URL")

    @classmethod
    def gather(cls, code: Mapping[str, Any], command_line: Mapping[str, Any] | None = None) -> Self:
        variables = {
            name.removeprefix(PREFIX).lower(): value
            for name, value in os.environ.items()
            if name.startswith(PREFIX) and (value or name.removeprefix(PREFIX).lower() in _ROUTES)
        }
        values = {}
        for layer, where in (
            (code, ""),
            (variables, f" (a {PREFIX} variable)"),
            (command_line, ""),
        ):
            for written, value in (layer or {}).items():
                name = written.strip().lower().replace("-", "_")
                values[name] = _checked(name, value, where)
        if values.get("replay"):
            values["retry_delay"] = 0.0  # Waiting cannot change a recorded answer.
        settings = cls(**values)
        if settings.cache and (settings.record or settings.replay):
            raise UsageError("cache both records and replays: give it without record and replay.")
        if settings.ca_file and not os.path.isfile(settings.ca_file):
            raise UsageError(f"ca_file: there is no file {settings.ca_file!r}.")
        return settings


class SettingNames(TypedDict, total=False):
    """The settings once more, for type checkers to hold SpiderCore's arguments against."""

    concurrency: int
    host_concurrency: int
    host_delay: float
    obey_robots: bool
    user_agent: str
    referer: bool
    timeout: float
    retries: int
    retry_delay: float
    max_defer: float
    max_size: int
    max_redirects: int
    max_pages: int | None
    max_items: int | None
    max_depth: int | None
    revisit_after: float
    stay_up: bool
    lease: float
    callback_timeout: float
    html5: bool
    ca_file: str | os.PathLike[str] | None
    proxies: str | os.PathLike[str] | None
    cookies_file: str | os.PathLike[str] | None
    browser_path: str | os.PathLike[str] | None
    record: str | os.PathLike[str] | None
    replay: str | os.PathLike[str] | None
    cache: str | os.PathLike[str] | None
    incremental: bool
    common_crawl: bool
    cc_crawls: str
    cc_index_url: str
    cc_data_url: str
    cc_s3_url: str
    cc_index_rate: float
    cc_data_rate: float
    state_dir: str | os.PathLike[str]
    redis: str | None


_FIELDS = {setting.name: setting for setting in fields(Settings)}
_FOR_SCRAPYS = {
    "download_delay": "host_delay",
    "concurrent_requests": "concurrency",
    "concurrent_requests_per_domain": "host_concurrency",
    "robotstxt_obey": "obey_robots",
    "download_timeout": "timeout",
    "download_maxsize": "max_size",
    "retry_times": "retries",
    "depth_limit": "max_depth",
    "closespider_pagecount": "max_pages",
    "closespider_itemcount": "max_items",
    "httpcache_enabled": "cache",
    "jobdir": "state_dir",
}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def _checked(name: str, value: Any, where: str) -> Any:
    if name not in _FIELDS:
        hint = did_you_mean(_FOR_SCRAPYS.get(name, name), list(_FIELDS))
        raise UsageError(f"Unknown setting {name!r}{where}. {hint}")
    setting = _FIELDS[name]
    kind, *optional = get_args(setting.type) or (setting.type,)
    text = str(value).strip()
    if name in _ROUTES and not text:  # Often an unset variable of the shell.
        raise UsageError(f"The setting {name}{where} is empty. Give it a value, or leave it out.")
    if optional and (value is None or not text or (kind is not str and text.lower() == "none")):
        return None
    try:
        if kind is str and not isinstance(value, str | os.PathLike):
            raise ValueError
        typed = BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise UsageError(
            f"The setting {name}{where} takes {_EXPECTED[kind]}, not {value!r}."
        ) from None
    if kind in (int, float) and not setting.metadata["least"] <= typed < math.inf:
        raise UsageError(
            f"The setting {name} must be {setting.metadata['least']} or more, not {text}."
        )
    return typed
