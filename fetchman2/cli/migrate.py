"""`fetchman2 migrate`, which takes funnelweb's arguments."""

import inspect
import logging
import os
import sys
from contextlib import ExitStack, suppress

import click
import gevent

from fetchman2.cli.run import pairs
from fetchman2.cli.terminal import progress_line, set_up_logging
from fetchman2.errors import SchedulerError
from fetchman2.extension import Crawl, Hook
from fetchman2.migrate.config import Config
from fetchman2.migrate.migration import Migration
from fetchman2.migrate.step import PROGRESS_INTERVAL

log = logging.getLogger("fetchman2")


class _Progress(ExitStack):
    """A hook that shows the live line during the crawl."""

    def open(self, crawl: Crawl) -> None:
        self.enter_context(progress_line(crawl))


class _LoggedProgress(Hook):
    """Its counterpart for a log file."""

    def open(self, crawl: Crawl) -> None:
        self._logger = gevent.spawn(self._log, crawl)

    def _log(self, crawl: Crawl) -> None:
        while True:
            gevent.sleep(PROGRESS_INTERVAL)
            with suppress(SchedulerError):  # The crawl reports it.
                counts = crawl.state.counts()
                figures = counts.get("done", 0), crawl.overview().waiting, counts.get("failed", 0)
                log.info("crawler: %d answers, %d waiting, %d failed", *figures)

    def close(self) -> None:
        self._logger.kill()


def _help(context: click.Context, config: Config) -> str:
    formatter = context.make_formatter()
    context.command.format_help(context, formatter)
    for name in config.pipeline:
        with formatter.section(name):
            formatter.write_text((inspect.getdoc(config.blueprint(name)) or "").partition("\n")[0])
            rows = [
                (
                    f"--{name}:{option}",
                    f"{meaning}  [{' '.join(value.split())}]" if value else meaning,
                )
                for option, value, meaning in config.described(name)
                if option != "blueprint"
            ]
            if rows:
                formatter.write_dl(rows)
    return formatter.getvalue()


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.option("--pipeline", metavar="FILE", help="The pipeline file.")
@click.option("--show-pipeline", is_flag=True, help="Print the whole pipeline, and stop.")
@click.option("--dry-run", is_flag=True, help="Crawl and report, but change no output.")
@click.option("-s", "--set", "settings", multiple=True, callback=pairs, metavar="NAME=VALUE",
              help="A setting for the crawl, as for `run`. Repeatable.")  # fmt: skip
@click.option("-q", "--quiet", is_flag=True, help="Log only warnings and errors.")
@click.option("-h", "--help", "show_help", is_flag=True, help="List every step and option.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[--STEP:OPTION=VALUE]...")
@click.pass_context
def migrate(
    context: click.Context,
    pipeline: str | None,
    show_pipeline: bool,
    dry_run: bool,
    settings: dict[str, str],
    quiet: bool,
    show_help: bool,
    arguments: tuple[str, ...],
) -> None:
    """Move a site into Plone 6, Markdown or a folder of HTML.

    Repeat an option to give it several lines. --ploneupload=URL is short for its target.
    """
    set_up_logging(quiet=quiet)
    sys.path.append(os.getcwd())  # For the user's own steps.
    hooks = [] if quiet else [_Progress() if sys.stderr.isatty() else _LoggedProgress()]
    migration = Migration(pipeline, arguments, dry_run=dry_run, settings=settings, hooks=hooks)
    if show_help or show_pipeline:
        click.echo(_help(context, migration.config) if show_help else migration.config.show())
        return
    try:
        migration.run()
    except KeyboardInterrupt:
        log.warning("Stopped. Run the same command to resume.")
        sys.exit(130)
    log.log(logging.WARNING if migration.problems else logging.INFO, "%s", migration.summary())
    sys.exit(1 if migration.problems else 0)
