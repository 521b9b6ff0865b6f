"""`fetchman2 run`, and the options and the driver that every crawling command shares."""

import gc
import json
import logging
import resource
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click
import gevent

from fetchman2.cli.loading import is_folder, load_processor, spiders_named
from fetchman2.cli.terminal import progress_line, set_up_logging
from fetchman2.errors import FetchmanError, UsageError
from fetchman2.fleet import supervisor
from fetchman2.processor.base import BaseProcessor
from fetchman2.result import Result
from fetchman2.settings import Settings
from fetchman2.spider.core import SpiderCore
from fetchman2.spider.engine import Engine
from fetchman2.spider.runs import RunChoice
from fetchman2.stores.targets import Target
from fetchman2.usercode import short_traceback

log = logging.getLogger("fetchman2")


@dataclass
class RunOptions:
    output: Sequence[Target] = ()
    arguments: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    workers: int = 1
    run_id: str | None = None
    join: bool = False
    restart: bool = False
    stats: Path | None = None
    json_logs: bool = False
    quiet: bool = False
    verbose: bool = False

    def as_arguments(self) -> list[str]:
        """For another process's command line. `--stats` is left out."""
        flags = [option.name for option in fields(self) if getattr(self, option.name) is True]
        return [
            *(f"--output={target}" for target in self.output),
            *(f"--arg={name}={value}" for name, value in self.arguments.items()),
            *(f"--set={name}={value}" for name, value in self.settings.items()),
            f"--workers={self.workers}",
            *([f"--run-id={self.run_id}"] if self.run_id is not None else []),
            *(f"--{flag.replace('_', '-')}" for flag in flags),
        ]


def pairs(_context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise UsageError(f"{option.opts[0]} takes name=value, not {text!r}.")
    return dict(text.split("=", 1) for text in texts)


# Shorthands for the settings of the same names.
_SETTING_OPTIONS = {
    "redis": click.option("--redis", metavar="URL", help="Keep the queue in Redis."),
    "record": click.option("--record", metavar="DIR", help="Record every answer as WARC."),
    "replay": click.option("--replay", metavar="PATH", help="Crawl a recording, offline."),
    "cache": click.option(
        "--cache", metavar="DIR", help="Replay what DIR has; fetch and record the rest."
    ),
    "incremental": click.option(
        "--incremental", is_flag=True, help="Yield items only from new and changed pages."
    ),
    "common_crawl": click.option(
        "--common-crawl", is_flag=True, help="Crawl Common Crawl's captures, not the live site."
    ),
}
_OPTIONS = [
    click.option("-o", "--output", multiple=True, metavar="TARGET",
                 help="A file, - for stdout, or a database or S3 URL. It may hold "
                      "{spider}, {run} and {kind}. Repeatable."),
    click.option("-a", "--arg", "arguments", multiple=True, callback=pairs, metavar="NAME=VALUE",
                 help="An argument for the processor. Repeatable."),
    click.option("-s", "--set", "settings", multiple=True, callback=pairs, metavar="NAME=VALUE",
                 help="A setting. Repeatable."),
    *_SETTING_OPTIONS.values(),
    click.option("--workers", type=click.IntRange(1), default=1, metavar="N",
                 help="How many worker processes to run."),
    click.option("--run-id", metavar="ID", help="Join the run with this id, or begin it."),
    click.option("--join", is_flag=True, help="Only join an unfinished run; never begin one."),
    click.option("--restart", is_flag=True, help="Discard the queue and seen URLs first."),
    click.option("--stats", type=click.Path(dir_okay=False, path_type=Path),
                 help="Write the closing stats to this JSON file."),
    click.option("--json-logs", is_flag=True, help="Log one JSON object a line."),
    click.option("-q", "--quiet", is_flag=True, help="Log only warnings and errors."),
    click.option("-v", "--verbose", is_flag=True,
                 help="Log each fetch, redirect, retry, failure and drop, with its reason."),
]  # fmt: skip


def run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command all of `run`'s options, as one argument: `options: RunOptions`."""

    @wraps(command)
    def collected(**values: Any) -> Any:
        options = RunOptions(
            **{option.name: values.pop(option.name) for option in fields(RunOptions)}
        )
        options.settings |= {
            name: value
            for name in _SETTING_OPTIONS
            if (value := values.pop(name)) not in (None, False)
        }
        return command(options=options, **values)

    for option in reversed(_OPTIONS):
        collected = option(collected)
    return collected


def build(processor: BaseProcessor, options: RunOptions) -> SpiderCore:
    # Items that nothing else would take go to stdout.
    output = list(options.output) or ([] if processor.pipelines else ["-"])
    return SpiderCore(processor, output=output, overrides=options.settings)


def execute(
    processor: BaseProcessor, options: RunOptions, identity: Mapping[str, Any] | None = None
) -> Result:
    """Crawl, and report. `identity` holds inputs that, like `-a`, a resumed run must repeat.

    In a process that `--workers` or `submit` started, this does not return.
    """
    set_up_logging(as_json=options.json_logs, quiet=options.quiet, verbose=options.verbose)
    core, arguments = build(processor, options), {**options.arguments, **(identity or {})}
    _tune_process()
    choice = RunChoice(options.run_id, options.join, options.restart, arguments=arguments)
    if errand := supervisor.Errand.received():
        sys.exit(_run_errand(errand, core, choice, options))
    _require_stats_folder(options)

    def work(engine: Engine) -> None:
        live = sys.stderr.isatty() and not (options.quiet or options.json_logs)
        with progress_line(engine.crawl) if live else nullcontext():
            if options.workers > 1:
                supervisor.supervise(engine, options.workers)
            else:
                _work(engine)

    result, _ = core.drive(choice, work)
    _report(core, result, options)
    return result


def _require_stats_folder(options: RunOptions) -> None:
    if options.stats and not options.stats.absolute().parent.is_dir():
        raise UsageError(f"--stats: there is no folder {str(options.stats.parent)!r}.")


def _work(engine: Engine) -> None:
    try:
        engine.work()
    except FetchmanError:
        raise
    except Exception as error:  # From start_requests, a hook, or a pipeline's open or flush.
        raise FetchmanError(f"The crawl stopped, resumably:\n{short_traceback(error)}") from None


def _run_errand(
    errand: supervisor.Errand, core: SpiderCore, choice: RunChoice, options: RunOptions
) -> int:
    """Returns the exit status."""
    facts = {"spider_id": core.spider_id, "run_id": None}

    def work(engine: Engine) -> None:
        if errand.kind != "job":
            engine.parts.hooks.review.clear()
        if errand.kind == "open":
            facts["run_id"] = engine.crawl.run_id
        else:
            gevent.spawn(supervisor.end_with_supervisor, engine)
            _work(engine)

    if errand.answer_to:
        if errand.kind == "open":
            core.drive(choice, work)
        Path(errand.answer_to).write_text(json.dumps(facts))
        return 0
    joining = RunChoice(errand.run_id, join=True, resume=False, arguments=choice.arguments)
    try:
        result, _ = core.drive(joining, work)
    except FetchmanError as error:
        log.error("%s", error)
        is_mistake = errand.kind == "helper" and isinstance(error, UsageError)
        return supervisor.HELPER_MISTAKE if is_mistake else supervisor.HELPER_FAILED
    if errand.kind == "job":
        _report(core, result, options)
    failed = errand.kind == "job" and result.exit_code == 1
    return supervisor.HELPER_FAILED if failed else supervisor.HELPER_DONE


def _report(core: SpiderCore, result: Result, options: RunOptions) -> None:
    if result["failed"]:
        result.notes.append(f"See them with: fetchman2 failed {core.spider_id}")
    if not result.finished:
        result.notes.append("Run the same command to resume.")
    level = logging.WARNING if result.exit_code else logging.INFO
    log.log(level, "%s", result.summary(), extra={"fields": {"stats": result}})
    if options.stats:
        facts = {"run_id": result.run_id, "finished": result.finished, "seconds": result.seconds}
        options.stats.write_text(json.dumps(facts | result, indent=2, default=str) + "\n")


def _tune_process() -> None:
    """What a command may do to its own process, and a library may not."""
    gc.freeze()
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def _run_several(references: Sequence[str], at_once: int, options: RunOptions) -> int:
    from fetchman2.cli.several import Several, require_room_for_all

    if supervisor.Errand.received():
        raise UsageError("A job is one spider: submit each by itself.")
    _require_stats_folder(options)
    Settings.gather({}, options.settings)  # One message for a mistake, not one from each spider.
    require_room_for_all(options.output)
    several = Several(
        spiders_named(references), options.as_arguments(), json_logs=options.json_logs
    )
    exit_code = several.run(at_once)
    if options.stats:
        options.stats.write_text(json.dumps(several.facts(), indent=2) + "\n")
    return exit_code


@click.command()
@click.argument("spiders", nargs=-1, required=True, metavar="FILE[:Class]|SPIDER_ID|FOLDER...")
@click.option("--at-once", type=click.IntRange(1), default=4, show_default=True, metavar="N",
              help="Of several spiders, how many run at a time.")  # fmt: skip
@run_options
def run(spiders: tuple[str, ...], at_once: int, options: RunOptions) -> None:
    """Run a file's processor, a spider in processors/, or all in a folder. Name any number.

    An unfinished run is resumed or joined.
    """
    # Already here, since a processor may log as it is made.
    set_up_logging(as_json=options.json_logs, quiet=options.quiet, verbose=options.verbose)
    if len(spiders) > 1 or is_folder(spiders[0]):
        sys.exit(_run_several(spiders, at_once, options))
    sys.exit(execute(load_processor(spiders[0], options.arguments), options).exit_code)
