"""The `fetchman2` command. A subcommand's module is imported only when it is run."""

import gc
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from fetchman2.catalog import load
from fetchman2.errors import FetchmanError, UsageError

COMMANDS = {
    "run": ("run", "Run one or several spiders, or resume or join their unfinished runs."),
    "list": ("listing:list_spiders", "Show the spiders in a project's processors/."),
    "status": ("control", "Show a run's progress, workers and hosts, or all runs in brief."),
    "failed": ("control", "List the requests that failed, and why."),
    "retry": ("control", "Queue the failed requests again."),
    "pause": ("control", "Have all workers take no new requests."),
    "resume": ("control", "Undo a pause."),
    "stop": ("control", "Have all workers exit, resumably."),
    "push": ("control", "Add URLs to a running crawl."),
    "health": ("health", "Show fill rates and selector hits, against the previous run."),
    "dashboard": ("dashboard", "Serve a live page of all spiders, and Prometheus metrics."),
    "new": ("new", "Lay out a project, with a processor and a passing test."),
    "shell": ("shell", "Fetch a URL and open Python with `response` ready."),
    "harvest": ("harvest", "Store the main text of every page in a site's sitemaps."),
    "cc": ("cc", "Query, download and extract from Common Crawl."),
    "migrate": ("migrate", "Move a site into Plone 6, Markdown or a folder."),
    "submit": ("jobs", "Hand a crawl to a pool of machines, now or on a schedule."),
    "worker": ("jobs", "Take submitted crawls from Redis."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        patch_for_gevent(cmd_name)
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = load(f"fetchman2.cli.{module}:{name or cmd_name}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fetchman2", message="fetchman2 %(version)s")
def cli() -> None:
    """Crawl fast and politely, and never lose a page."""


def patch_for_gevent(command: str) -> None:
    """First of all, so that blocking libraries in callbacks cooperate."""
    if command == "worker":  # rq's worker misses its stop commands when patched.
        return
    from importlib import metadata

    from gevent import monkey

    if not monkey.is_anything_patched():
        # gevent would read every installed package's entry points again for each module that
        # it patches, which is a third of our start-up.
        read_all = metadata.entry_points
        metadata.entry_points = read_all().select
        try:
            monkey.patch_all()
        finally:
            metadata.entry_points = read_all


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    gc.set_threshold(20_000)  # Imports and pages make many objects, and hardly any cycles.
    try:
        cli.main(arguments, "fetchman2")
    except FetchmanError as error:
        click.echo(f"fetchman2: {error}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def run_project(run_py: str, default: str) -> NoReturn:
    """For run.py: `python run.py [NAME... | --all] [options]` runs processors/NAME.py."""
    from itertools import takewhile
    from pathlib import Path

    from fetchman2.errors import did_you_mean

    folder = Path(run_py).resolve().parent / "processors"
    names = list(takewhile(lambda argument: not argument.startswith("-"), sys.argv[1:]))
    options, references = sys.argv[1 + len(names) :], []
    if "--all" in options:
        options.remove("--all")
        main(["run", str(folder), *options])
    for written in names or [default]:
        name, colon, class_name = written.partition(":")
        file = folder / f"{name.removesuffix('.py')}.py"
        if not file.is_file():
            hint = did_you_mean(name, [path.stem for path in folder.glob("[!_]*.py")])
            click.echo(f"No processor {name!r} in processors/. {hint}", err=True)
            sys.exit(2)
        references.append(f"{file}{colon}{class_name}")
    main(["run", *references, *options])
