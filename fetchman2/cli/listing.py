"""`fetchman2 list`."""

import json
import sys
from pathlib import Path

import click

from fetchman2.cli.loading import spiders_in
from fetchman2.cli.terminal import table
from fetchman2.usercode import PROJECT_FOLDER


@click.command("list")
@click.argument("folder", default=PROJECT_FOLDER, type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_spiders(folder: Path, as_json: bool) -> None:
    """Show the spiders in FOLDER, by default processors/: id, FILE:Class and description."""
    spiders = spiders_in(folder)
    rows = [spider[:3] for spider in spiders if not spider.error]
    if as_json:
        for row in rows:
            click.echo(json.dumps(dict(zip(("spider_id", "file", "about"), row, strict=True))))
    elif rows:
        click.echo(table(rows))
    if errors := [spider.error for spider in spiders if spider.error]:
        click.echo("\n".join(errors), err=True)
        sys.exit(1)
