"""The commands that look at a run, or act on its whole fleet."""

import mimetypes
import sys
import textwrap
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from fetchman2.cli.terminal import table
from fetchman2.errors import FetchmanError, UsageError
from fetchman2.fleet.control import Fleet
from fetchman2.scheduler import choose_scheduler
from fetchman2.scheduler.contract import Scheduler
from fetchman2.scheduler.failures import Failure
from fetchman2.secrets import showable
from fetchman2.settings import Settings
from fetchman2.stores.formats import to_json
from fetchman2.textfiles import decoded
from fetchman2.web.request import Request


def scheduler_at(redis: str | None, state_dir: str | None) -> Scheduler:
    given = {"redis": redis, "state_dir": state_dir}
    settings = Settings.gather(
        {}, {name: value for name, value in given.items() if value is not None}
    )
    return choose_scheduler(settings.redis, settings.state_dir)


def fleet_command(
    function: Callable[..., Any], for_all: Callable[..., None] | None = None
) -> click.Command:
    """A command on SPIDER_ID. The function gets the Fleet, and `as_json`.

    With `for_all` the id may be left out, and then that gets the scheduler.
    """

    @wraps(function)
    def command(spider_id: str, redis: str | None, state_dir: str | None, **options: Any) -> None:
        if for_all and spider_id is None:
            return for_all(scheduler_at(redis, state_dir), **options)
        with Fleet(scheduler_at(redis, state_dir), spider_id) as fleet:
            function(fleet, **options)

    built = click.command()(command)
    built.params[:0] = [
        click.Argument(["spider_id"], required=not for_all),
        click.Option(["--redis"], metavar="URL", help="The Redis that holds the queue."),
        click.Option(["--state-dir"], metavar="DIR", help="Where SQLite keeps the queue."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."),
    ]
    return built


def say(as_json: bool, text: str, **facts: Any) -> None:
    click.echo(to_json(facts).decode() if as_json else text)


def _status_of_all(scheduler: Scheduler, as_json: bool) -> None:
    rows: list[list[Any]] = []
    for spider_id in sorted(scheduler.spiders()):
        try:
            with Fleet(scheduler, spider_id) as fleet:
                facts = fleet.status(hosts=0)
        except FetchmanError as error:  # One damaged queue must not hide the others.
            click.echo(f"{spider_id}: {error}", err=True)
            continue
        if as_json:
            say(True, "", **facts)
        counts = [facts["stats"].get(name, 0) for name in ("items", "done", "failed")]
        sizes = facts["waiting"] + facts["leased"], len(facts["workers"])
        rows.append([spider_id, facts["run_id"], facts["status"], *counts, *sizes])
    head = ["spider", "run", "status", "items", "pages", "failed", "waiting", "workers"]
    if not as_json:
        click.echo(table([head, *rows]) if rows else f"No run is stored in {scheduler.location}.")


@partial(fleet_command, for_all=_status_of_all)
def status(fleet: Fleet, as_json: bool) -> None:
    """Show a run's progress, workers and slowest hosts. With no SPIDER_ID, all runs in brief."""
    facts = fleet.status()
    stats = facts["stats"]
    lines = [
        f"{facts['spider_id']}: run {facts['run_id']} is {facts['status']}, "
        f"with {len(facts['workers'])} workers",
        f"queue   {facts['waiting']:,} waiting ({facts['delayed']:,} delayed), "
        f"{facts['leased']:,} in hand" + ("" if facts["seeded"] else ", still being seeded"),
        f"pages   {stats.get('done', 0):,} done, {stats.get('failed', 0):,} failed",
        f"items   {stats.get('items', 0):,}, of which {facts['unexported']:,} not yet written",
        *(f"worker  {worker}" for worker in facts["workers"]),
        *(
            f"host    {host['host']}: {host['active']} active, delay {host['delay']:g} s"
            + (", given up" if host["given_up"] else ", sick" if host["sick"] else "")
            + (f" ({host['why']})" if host["why"] else "")
            for host in facts["hosts"]
        ),
    ]
    say(as_json, "\n".join(lines), **facts)


@fleet_command
@click.option(
    "--pages",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the saved pages go.  [default: .fetchman2/SPIDER_ID.failed]",
)
@click.option("--items", is_flag=True, help="List the rejected items instead, with the reasons.")
@click.option("--last", is_flag=True, help="List those of the run before this one.")
def failed(fleet: Fleet, as_json: bool, pages: Path | None, items: bool, last: bool) -> None:
    """List the failed requests: URL, cause, traceback and a saved copy of the page."""
    if items:
        for reason, item in fleet.rejected_items():
            say(as_json, showable(f"{reason}\n    {item!r}"), reason=reason, item=item)
        return
    for key, failure in fleet.failures(last=last):
        page = _write_page(pages or Path(".fetchman2", f"{fleet.spider_id}.failed"), key, failure)
        details = [failure.traceback or failure.cause, *([f"Saved page: {page}"] if page else [])]
        text = f"{failure.method} {failure.url}\n" + textwrap.indent("\n".join(details), "    ")
        say(
            as_json, text, url=failure.url, method=failure.method, kind=failure.kind,
            cause=failure.cause, status=failure.status or None, traceback=failure.traceback,
            page=page,
        )  # fmt: skip


def _write_page(folder: Path, key: str, failure: Failure) -> str | None:
    if not (content := failure.page):
        return None
    media_type = failure.content_type.partition(";")[0].strip().lower()
    is_text = media_type.endswith(("html", "json", "xml"))
    path = folder / (
        key.rpartition(" ")[2] + ((is_text and mimetypes.guess_extension(media_type)) or ".txt")
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Choose a folder with --pages."
        ) from None
    return str(path)


@fleet_command
@click.option("--kind", help="Only failures of this kind, such as callback or http_403.")
def retry(fleet: Fleet, as_json: bool, kind: str | None) -> None:
    """Queue the failed requests again. The run goes on with its output kept."""
    count = fleet.retry(kind)
    idle = count and not fleet.status(hosts=0)["workers"]
    text = f"Queued {count:,} requests again." + (" Run the crawl to fetch them." if idle else "")
    if count and (limit := fleet.reached_limit()):
        text += f" The run has reached its {limit}, so give it a higher one."
    say(as_json, text, queued=count)


@fleet_command
def pause(fleet: Fleet, as_json: bool) -> None:
    """Have all workers finish what they hold and take nothing new."""
    fleet.pause()
    say(as_json, f"Paused {fleet.spider_id}.", status="paused")


@fleet_command
def resume(fleet: Fleet, as_json: bool) -> None:
    """Undo a pause."""
    fleet.resume()
    say(as_json, f"Resumed {fleet.spider_id}.", status="running")


@fleet_command
def stop(fleet: Fleet, as_json: bool) -> None:
    """Have all workers exit. Running the crawl again resumes it."""
    fleet.stop()
    say(as_json, f"Told the workers of {fleet.spider_id} to stop.", status="stopped")


@fleet_command
@click.argument("urls", nargs=-1, required=True)
@click.option("--callback", metavar="NAME", help="The method that handles them.")
@click.option("--priority", type=click.IntRange(-(10**12), 10**12), default=0)
@click.option("--again", is_flag=True, help="Fetch them even if the run has seen them.")
def push(
    fleet: Fleet,
    as_json: bool,
    urls: tuple[str, ...],
    callback: str | None,
    priority: int,
    again: bool,
) -> None:
    """Add URLS to an unfinished run. With -, they are read from stdin, one a line."""
    if urls == ("-",):
        lines = decoded(sys.stdin.buffer.read()).splitlines()
        urls = tuple(line for line in map(str.strip, lines) if line and not line.startswith("#"))
    fleet.push(
        [
            Request(url, callback=callback, priority=priority, duplicate_remove=not again)
            for url in urls
        ]
    )
    say(as_json, f"Pushed {len(urls):,} URLs.", pushed=len(urls))
