"""Loads optional parts by name, so that nobody pays for what they do not use."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from fetchman2.errors import UsageError

DOWNLOADERS = {
    "curl": "fetchman2.downloader.curl:CurlDownloader",
    "requests": "fetchman2.downloader.grequests:RequestsDownLoader",
    "impersonate": "fetchman2.downloader.impersonate:ImpersonateDownloader",
    "browser": "fetchman2.downloader.browser:BrowserDownloader",
    "cc-index": "fetchman2.commoncrawl.gateways:IndexGateway",
    "cc-data": "fetchman2.commoncrawl.gateways:DataGateway",
    "cc-s3": "fetchman2.commoncrawl.aws:S3Gateway",
}
FILE_OF_ENDING = {
    f"{ending}{zipped}": f"fetchman2.stores.formats:{store}"
    for ending, store in {
        ".jsonl": "JsonLinesStore",
        ".json": "JsonStore",
        ".csv": "CsvStore",
    }.items()
    for zipped in ("", ".gz")
} | {".parquet": "fetchman2.stores.parquet:ParquetStore"}
DATABASE_OF_SCHEME = {
    scheme: f"fetchman2.stores.{store}"
    for store, schemes in {
        "sql:SqlStore": ["sqlite", "postgresql", "postgres", "mysql", "mariadb"],
        "mongo:MongoStore": ["mongodb"],
        "redis:RedisStore": ["redis", "rediss"],
    }.items()
    for scheme in schemes
}
PARTS = {
    "sqlite": "fetchman2.scheduler.sqlite:SqliteScheduler",
    "redis": "fetchman2.scheduler.redis:RedisScheduler",
    "s3": "fetchman2.stores.s3:S3Store",
    "main_text": "fetchman2.content:extract",
    "health": "fetchman2.health.monitor:Monitor",
    "resuming": "fetchman2.lifecycle.resuming:Resuming",
    "ending": "fetchman2.lifecycle.ending:Ending",
    "verbose": "fetchman2.lifecycle.verbose:Verbose",
    "cache": "fetchman2.archive.cache:Cache",
    "record": "fetchman2.archive.record:Recorder",
    "replay": "fetchman2.archive.replay:ReplayDownloader",
    "replay_report": "fetchman2.archive.replay:LackReport",
    "incremental": "fetchman2.incremental.hook:Incremental",
    "scrapy_file": "fetchman2.scrapy_compat.loading:load_file",
    "scrapy_project": "fetchman2.scrapy_compat.loading:spiders_of_project",
    "scrapy_spider": "fetchman2.scrapy_compat.loading:processor_for",
    "common_crawl": "fetchman2.commoncrawl.captures:CapturesDownloader",
}
EXTRA_OF_MODULE = {
    "boto3": "aws",
    "botocore": "aws",
    "curl_cffi": "impersonate",
    "playwright": "browser",
    "psycopg": "postgres",
    "pyarrow": "parquet",
    "pymongo": "mongo",
    "bson": "mongo",
    "pymysql": "mysql",
    "scrapy": "scrapy",
}


def load(path: str) -> Any:
    """Import "module" or "module:name"."""
    module_name, _, name = path.partition(":")
    with naming_missing_extras():
        module = import_module(module_name)
    return getattr(module, name) if name else module


@contextmanager
def naming_missing_extras() -> Iterator[None]:
    """Turns the failed import of an extra into the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in EXTRA_OF_MODULE:
            raise
        raise UsageError(
            f"This needs {missing}. Add it, in fetchman2's folder, with: "
            f'pip install ".[{EXTRA_OF_MODULE[missing]}]"'
        ) from None
