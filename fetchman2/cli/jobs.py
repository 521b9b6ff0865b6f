"""`fetchman2 submit` and `fetchman2 worker`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click
from redis import RedisError
from rq import Queue

from fetchman2.cli.main import COMMANDS
from fetchman2.errors import SchedulerError, UsageError
from fetchman2.fleet import jobs
from fetchman2.scheduler.redis_client import redis_client
from fetchman2.secrets import redact

_redis_option = click.option(
    "--redis", envvar=jobs.REDIS_VARIABLE, required=True, metavar="URL", help="The shared Redis."
)
_queue_option = click.option("--queue", default="fetchman2", help="The name of the rq queue.")


@contextmanager
def _opened(url: str, name: str) -> Iterator[Queue]:
    os.environ[jobs.REDIS_VARIABLE] = url
    try:
        with redis_client(url, socket_timeout=None) as redis:
            redis.ping()
            yield jobs.queue_on(redis, name)
    except RedisError as error:
        raise SchedulerError(f"Cannot use Redis at {redact(url)}: {error}") from None


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="FILE [RUN OPTIONS]...")
@click.option("--workers", type=click.IntRange(1), default=1, metavar="N", help="How many jobs.")
@click.option("--cron", metavar="EXPR", help="Run it on this schedule, in place of any other.")
@click.option("--cancel", metavar="SPIDER_ID", help="End this spider's schedule.")
@_redis_option
@_queue_option
def submit(
    command: tuple[str, ...], workers: int, cron: str | None, cancel: str | None, redis: str,
    queue: str,
) -> None:  # fmt: skip
    """Hand a crawl to the machines that run `fetchman2 worker`.

    Give FILE and `run`'s options, or another crawling command: submit -- harvest URL -o TARGET
    """
    if bool(command) == bool(cancel):
        raise UsageError("Give a FILE to submit, or --cancel SPIDER_ID.")
    with _opened(redis, queue) as opened:
        if cancel:
            jobs.unschedule(opened.connection, cancel)
            return click.echo(f"Cancelled the schedule of {cancel}.")
        arguments = list(command) if command[0] in COMMANDS else ["run", *command]
        facts = jobs.submit(opened, jobs.Submission(arguments, os.getcwd(), workers, cron))
    if cron:
        click.echo(f"Scheduled {facts['spider_id']}; it first runs at {facts['next']}.")
    elif facts["run_id"]:
        click.echo(
            f"Queued {facts['queued']} jobs for run {facts['run_id']} of {facts['spider_id']}."
        )


@click.command()
@click.option("--burst", is_flag=True, help="Exit when no job is waiting.")
@_redis_option
@_queue_option
def worker(burst: bool, redis: str, queue: str) -> None:
    """Take submitted crawls, one at a time, and fire their schedules. Run one for each core."""
    with _opened(redis, queue) as opened:
        jobs.work(opened, burst=burst)
