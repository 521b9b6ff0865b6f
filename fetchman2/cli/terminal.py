"""What a crawl writes to stderr: its log, and on a terminal one live line of progress."""

import json
import logging
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import gevent

from fetchman2.errors import SchedulerError
from fetchman2.extension import Crawl
from fetchman2.scheduler.contract import STATS

_ERASE_LINE = "\r\x1b[K"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": record.created,
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": super().format(record),
        }
        return json.dumps(entry | getattr(record, "fields", {}), default=str)


def set_up_logging(*, as_json: bool = False, quiet: bool = False, verbose: bool = False) -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter((_ERASE_LINE if sys.stderr.isatty() else "") + "%(message)s")
    handler.setFormatter(_JsonFormatter() if as_json else plain)
    logging.basicConfig(handlers=[handler], force=True)
    level = logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO
    logging.getLogger("fetchman2").setLevel(level)


def table(rows: Sequence[Sequence[str | int]]) -> str:
    """Columns of text to the left, and those of numbers to the right."""
    columns = []
    for values in zip(*rows, strict=True):
        cells = [value if isinstance(value, str) else f"{value:,}" for value in values]
        align = str.ljust if isinstance(values[-1], str) else str.rjust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


@contextmanager
def progress_line(crawl: Crawl) -> Iterator[None]:
    painter = gevent.spawn(_paint, crawl)
    try:
        yield
    finally:
        painter.kill()
        sys.stderr.write(_ERASE_LINE)


def _paint(crawl: Crawl) -> None:
    def count(name: str) -> int:
        return int(crawl.state.get(STATS, name) or 0)

    samples: list[tuple[float, int]] = []
    while True:
        with suppress(SchedulerError):  # The crawl reports it.
            overview, done = crawl.overview(), count("done")
            samples = [*samples[-9:], (time.monotonic(), done)]
            rate = (done - samples[0][1]) / max(samples[-1][0] - samples[0][0], 0.001)
            line = (
                f"{done:,} pages ({rate:,.0f}/s) | {count('items'):,} items | "
                f"{overview.waiting:,} waiting | {overview.leased:,} in hand | "
                f"{count('failed'):,} failed"
            )
            # The cursor goes back, so that data on stdout overwrites the line from its start.
            sys.stderr.write(f"{_ERASE_LINE}{line[: shutil.get_terminal_size().columns - 1]}\r")
            sys.stderr.flush()
        gevent.sleep(0.5)
