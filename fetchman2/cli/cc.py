"""`fetchman2 cc download|extract`, with CmonCrawl's arguments."""

import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from fetchman2.catalog import load
from fetchman2.cli.run import RunOptions, execute, run_options
from fetchman2.commoncrawl.cdx import CdxIndex
from fetchman2.commoncrawl.cluster import ClusterIndex
from fetchman2.commoncrawl.folders import JsonLinesFolder, PageFolder
from fetchman2.commoncrawl.jobs import Extract, ListRecords, SavePages
from fetchman2.commoncrawl.processor import CaptureProcessor
from fetchman2.commoncrawl.query import CRAWL_NAME, Index, MatchType, Query
from fetchman2.commoncrawl.routing import Router
from fetchman2.commoncrawl.sources import HtmlFiles
from fetchman2.errors import UsageError
from fetchman2.settings import Settings

_MODE = click.argument("mode", type=click.Choice(["record", "html"]), metavar="record|html")
_POSITIVE = click.FloatRange(0, min_open=True)
_SHARED_OPTIONS = [
    click.option("--max_crawls_per_file", type=click.IntRange(1), default=500_000, metavar="N",
                 help="Lines in one .jsonl file."),
    click.option("--max_directory_size", type=click.IntRange(1), metavar="N",
                 help="Files in one directory."),
    click.option("--download_method", type=click.Choice(["api", "s3"]), default="api",
                 help="The HTTP gateway, or S3 with your AWS credentials."),
    click.option("--filter_non_200/--all_statuses", "only_200", default=True,
                 help="Take only pages that answered 200 (the default), or all captures."),
    click.option("--max_retry", type=click.IntRange(0), metavar="N", help="As -s retries=N."),
    click.option("--sleep_base", type=_POSITIVE, metavar="SECONDS", help="As -s retry_delay."),
    click.option("--max_requests_per_second", type=_POSITIVE, metavar="N",
                 help="For data, over all workers."),
    click.option("--n_proc", type=click.IntRange(1), metavar="N", help="As --workers."),
]  # fmt: skip


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = run_options(command)
    for option in reversed(_SHARED_OPTIONS):
        command = option(command)
    return command


class _Download(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--cc_server A B` takes several values, which click has no way to say."""
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--cc_server"] and CRAWL_NAME.fullmatch(word):
                spread.append("--cc_server")
            spread.append(word)
        return super().parse_args(ctx, spread)


@click.group()
@click.option("-v", "--verbosity", type=click.IntRange(0, 2), default=1, help="0 is as --quiet.")
@click.option("--aws_profile", metavar="NAME", help="As the variable AWS_PROFILE.")
def cc(verbosity: int, aws_profile: str | None) -> None:
    """Query, download and extract from Common Crawl."""
    if aws_profile:
        os.environ["AWS_PROFILE"] = aws_profile
    logging.getLogger("warcio").setLevel(logging.WARNING if verbosity == 2 else logging.ERROR)


@cc.command(cls=_Download)
@click.argument("out")
@click.argument("urls", nargs=-1, required=True, metavar="URL...")
@_MODE
@click.option("--limit", type=click.IntRange(0), default=5, metavar="N", show_default=True,
              help="Captures in all; 0 for no limit.")  # fmt: skip
@click.option("--since", metavar="DATE", help="The earliest capture, in ISO form.")
@click.option("--to", metavar="DATE", help="The latest capture, in ISO form.")
@click.option("--match_type", type=click.Choice([m.value for m in MatchType]), default="exact")
@click.option("--cc_server", multiple=True, metavar="CRAWL...", help="Crawls' ids or index URLs.")
@click.option("--aggregator", type=click.Choice(["gateway", "cluster", "athena"]),
              default="gateway", help="The index server, its files, or Athena.")  # fmt: skip
@click.option("--s3_bucket", metavar="NAME", help="Keep and reuse Athena's results here.")
@click.option("--workgroup", metavar="NAME", help="Run Athena's queries in this workgroup.")
@click.option("--where", metavar="SQL", help="A further condition for Athena.")
@click.option("--unique_urls", is_flag=True, help="Only the first capture found of each URL.")
@click.option("--encoding", metavar="NAME", help="html: decode every page with this.")
@_shared_options
def download(out: str, urls: tuple[str, ...], mode: str, **given: Any) -> None:
    """Find the captures of URLs, and write their records or their HTML to the folder OUT."""
    query = Query(
        urls, given["match_type"], since=given["since"], to=given["to"],
        limit=given["limit"] or None, crawls=given["cc_server"], unique_urls=given["unique_urls"],
    )  # fmt: skip
    options = {"index": _index(given), **_processor_options(given)}
    if mode == "record":
        _run(ListRecords(query, **options), out, given)
    folder = PageFolder(out, given["max_directory_size"])
    _run(SavePages(query, given["encoding"], **options), out, given, folder)


def _index(given: dict[str, Any]) -> Index:
    if given["aggregator"] == "athena":
        athena = load("fetchman2.commoncrawl.athena:AthenaIndex")
        index: Index = athena(given["s3_bucket"], given["where"], given["workgroup"])
        return index
    if given["s3_bucket"] or given["where"] or given["workgroup"]:
        raise UsageError("--s3_bucket, --workgroup and --where go only with --aggregator athena.")
    is_cluster = given["aggregator"] == "cluster"
    return ClusterIndex(given["download_method"]) if is_cluster else CdxIndex()


@cc.command()
@click.argument("config")
@click.argument("out")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@_MODE
@click.option("--url", metavar="URL", help="html: the pages' URL, if not the one they came from.")
@click.option("--date", metavar="DATE", help="html: when they were captured, if not as downloaded.")
@_shared_options
def extract(config: str, out: str, files: tuple[str, ...], mode: str, **given: Any) -> None:
    """Run extractors over captures, and write JSON Lines to the folder OUT.

    CONFIG is a config.json, one extractor's .py file, or - for each page's main text.
    With `record`, a FILE is a record file or a local or remote WARC or ARC file.
    """
    source = HtmlFiles(files, given["url"], given["date"]) if mode == "html" else files
    router = None if config == "-" else Router.from_file(config)
    _run(Extract(source, router, **_processor_options(given)), out, given, config=config)


def _processor_options(given: dict[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in ("download_method", "only_200")}


def _run(
    processor: CaptureProcessor,
    out: str,
    given: dict[str, Any],
    pages: PageFolder | None = None,
    config: str = "",
) -> NoReturn:
    options: RunOptions = given["options"]
    if options.arguments:
        raise UsageError("`fetchman2 cc` takes no -a arguments.")
    folder = pages or JsonLinesFolder(
        out, given["max_crawls_per_file"], given["max_directory_size"]
    )
    folder.require_apart_from(processor.files)
    rate = given["max_requests_per_second"]
    shorthands = {
        "retries": given["max_retry"],
        "retry_delay": given["sleep_base"],
        "cc_data_rate": rate,
        "cc_index_rate": rate if rate and rate < Settings.cc_index_rate else None,
    }
    options.settings = {k: v for k, v in shorthands.items() if v is not None} | options.settings
    options.output = [folder, *options.output]
    options.workers = given["n_proc"] or options.workers
    group = click.get_current_context().parent
    options.quiet |= group is not None and group.params["verbosity"] == 0
    # Jobs with different folders are different spiders, so each resumes on its own.
    processor.spider_id = "cc-" + re.sub(r"[^\w.-]+", "-", os.path.normpath(out))[-90:].strip("-")
    identity = processor.identity() | {"config": config, "encoding": given.get("encoding")}
    sys.exit(execute(processor, options, identity).exit_code)
