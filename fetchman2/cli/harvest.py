"""`fetchman2 harvest`."""

import sys
from pathlib import Path
from typing import Any

import click

from fetchman2.cli.run import RunOptions, execute, run_options
from fetchman2.errors import UsageError, did_you_mean
from fetchman2.harvesting import api
from fetchman2.harvesting.sieve import KEEPABLE


@click.command()
@click.argument("sitemaps", nargs=-1, metavar="[SITEMAP]...")
@click.option(
    "--from-file",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A text file of sitemaps or sites, one a line.",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help="Stop at N rows. With no -o, just show them.",
)
@click.option(
    "--site-limit",
    type=click.IntRange(1),
    metavar="N",
    help="Fetch at most N pages for each input.",
)
@click.option("--include", multiple=True, metavar="REGEX", help="Only URLs that match. Repeatable.")
@click.option("--exclude", multiple=True, metavar="REGEX", help="No URLs that match. Repeatable.")
@click.option("--since", metavar="DATE", help="No pages whose lastmod is earlier.")
@click.option("--until", metavar="DATE", help="No pages whose lastmod is later.")
@click.option(
    "--allow-domain",
    "allowed_domains",
    multiple=True,
    metavar="DOMAIN",
    help="Another domain to take pages from. Repeatable.",
)
@click.option("--follow-links", is_flag=True, help="Follow links even where there is a sitemap.")
@click.option(
    "--not-a-trap",
    multiple=True,
    metavar="PATTERN",
    help="Follow these links even if they bring nothing new. Repeatable.",
)
@click.option(
    "--keep",
    multiple=True,
    type=click.Choice(KEEPABLE, case_sensitive=False),
    help="Store these pages too. Repeatable.",
)
@click.option("--render", is_flag=True, help="Run each page's JavaScript in Chromium.")
@click.option("--content", metavar="SELECTOR", help="CSS or XPath for where the content is.")
@click.option("--learn", is_flag=True, help="Learn where the content is from a sample of pages.")
@click.option("--markdown", is_flag=True, help="Add a column with the content as Markdown.")
@click.option("--templates", metavar="FILE", help="Site templates that say where the content is.")
@click.option("--user-agent", metavar="TEXT", help="The User-Agent header.")
@click.option("--id", "spider_id", metavar="ID", help="The spider id.  [default: from the inputs]")
@run_options
def harvest(
    sitemaps: tuple[str, ...], files: tuple[Path, ...], limit: int | None, user_agent: str | None,
    spider_id: str | None, options: RunOptions, **choices: Any,
) -> None:  # fmt: skip
    """Store the main text of every page of a site.

    A SITEMAP is the URL of a sitemap, an index, a feed or a robots.txt; a site's address; or a
    text file of these. Where a site has no sitemap, its links are followed.
    """
    for name in options.arguments.keys() - choices.keys():
        raise UsageError(f"harvest has no argument {name!r}. {did_you_mean(name, list(choices))}")
    choices = {name: value for name, value in choices.items() if value} | options.arguments
    is_preview = limit is not None and not options.output
    processor = api.harvester([*sitemaps, *files], spider_id, choices, preview=is_preview)
    if is_preview and not (spider_id or options.join or options.run_id):
        options.restart = True
    options.settings |= api.settings_for(limit, user_agent)
    options.output = api.stores_for(options.output, processor.spider_id)
    identity = choices | {"sitemaps": sorted(processor.inputs.addresses)}
    sys.exit(execute(processor, options, identity).exit_code)
