"""`fetchman2 run A B ...`: each spider in a process of its own, a few at a time."""

import json
import signal
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import gevent
from gevent import subprocess
from gevent.pool import Pool

from fetchman2.cli.loading import Spider, refuse_shared_ids
from fetchman2.cli.terminal import table
from fetchman2.errors import UsageError
from fetchman2.stores.database import DatabaseStore
from fetchman2.stores.targets import store_for

STOPPED = 130


@dataclass
class Ending:
    spider: Spider
    exit_code: int | None = None  # None if it was never started.
    stats: dict[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        words = {None: "not started", 0: "complete", 2: "mistake", STOPPED: "stopped"}
        return words.get(self.exit_code, "incomplete" if self.stats.get("finished") else "failed")


def require_room_for_all(outputs: Iterable[Any]) -> None:
    for target in outputs:
        store = store_for(target, spider="spider")
        is_shared = isinstance(getattr(store, "pattern", store), DatabaseStore) or target == "-"
        if not (is_shared or "{spider}" in target):
            raise UsageError(
                f"Several spiders cannot write to the one file {store.name}. "
                "Put {spider} in its name, or use a database."
            )


class Several:
    def __init__(self, spiders: Sequence[Spider], options: list[str], *, json_logs: bool) -> None:
        refuse_shared_ids(list(spiders))
        self.endings = [Ending(spider) for spider in spiders]
        self._options, self._json_logs = options, json_logs
        self._running: set[Any] = set()
        self._stopping = False

    def run(self, at_once: int) -> int:
        """Returns the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        Pool(at_once).map(self._run_one, self.endings)
        self._report()
        codes = {ending.exit_code for ending in self.endings} - {0}
        if (self._stopping and codes & {None, STOPPED}) or codes == {STOPPED}:
            return STOPPED
        return 0 if not codes else 2 if all(e.exit_code == 2 for e in self.endings) else 1

    def _stop(self, *_signal: object) -> None:
        self._stopping = True
        for process in list(self._running):
            process.terminate()

    def _run_one(self, ending: Ending) -> None:
        if self._stopping:
            return
        with tempfile.TemporaryDirectory() as folder:
            stats = Path(folder, "stats.json")
            command = ["run", ending.spider.reference, *self._options, f"--stats={stats}"]
            # In a session of its own, so that Ctrl-C reaches it once, through us.
            with subprocess.Popen(
                [sys.executable, "-m", "fetchman2", *command], start_new_session=True,
                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            ) as process:  # fmt: skip
                self._running.add(process)
                if self._stopping:
                    process.terminate()
                logs = gevent.spawn(self._pass_on_log, ending.spider.id, process.stderr)
                for line in process.stdout:  # Whole lines, or two spiders' items could mix.
                    sys.stdout.buffer.write(line)
                    sys.stdout.buffer.flush()
                logs.join()
            self._running.discard(process)
            was_starting = self._stopping and process.returncode == -signal.SIGTERM
            ending.exit_code = STOPPED if was_starting else process.returncode
            with suppress(FileNotFoundError):
                ending.stats = json.loads(stats.read_text())

    def _pass_on_log(self, spider_id: str, lines: Iterable[bytes]) -> None:
        for line in lines:
            text = line.decode(errors="replace").rstrip("\n")
            if self._json_logs:
                entry = {"message": text}
                with suppress(ValueError, TypeError):
                    entry |= json.loads(text)
                click.echo(json.dumps({"spider": spider_id} | entry), err=True)
            else:
                click.echo(f"[{spider_id}] {text}", err=True)

    def facts(self) -> dict[str, Any]:
        return {e.spider.id: {"exit_code": e.exit_code} | e.stats for e in self.endings}

    def _report(self) -> None:
        if self._json_logs:
            return click.echo(json.dumps({"spiders": self.facts()}), err=True)
        rows = [
            [e.spider.id, e.verdict, *(e.stats.get(n, 0) for n in ("items", "done", "failed")),
             round(e.stats.get("seconds", 0))]
            for e in self.endings
        ]  # fmt: skip
        head = ["spider", "result", "items", "pages", "failed", "seconds"]
        click.echo("\n" + table([head, *rows]), err=True)
