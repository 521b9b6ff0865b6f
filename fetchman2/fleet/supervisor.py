"""`--workers N`: runs the same command in fresh processes, and replaces one that dies."""

import json
import logging
import os
import signal
import subprocess
import sys
from typing import NamedTuple

import gevent

from fetchman2.errors import Halt, Mistake
from fetchman2.scheduler.contract import read_counts
from fetchman2.spider.engine import Engine

log = logging.getLogger("fetchman2")

_ERRAND_VARIABLE = "_FETCHMAN2_ERRAND"
# A helper that ends in order says so with these, which a crashing callback is unlikely to use.
HELPER_DONE, HELPER_FAILED, HELPER_MISTAKE = _IN_ORDER = 85, 86, 87
MAX_FRUITLESS_DEATHS = 10  # For each worker, with nothing committed in between.


class Errand(NamedTuple):
    """Why another process started this one with a user's command line.

    helper  work on the run, and leave the report to the supervisor
    job     work on the run, and report
    open    only open the run, and answer which it is
    check   only load the processor, and answer whose it is
    """

    kind: str
    run_id: str | None = None
    answer_to: str = ""  # A file.

    def as_variable(self) -> dict[str, str]:
        return {_ERRAND_VARIABLE: json.dumps(self)}

    @classmethod
    def received(cls) -> "Errand | None":
        # Taken out, so that a crawl which a callback starts is not mistaken for this one.
        given = os.environ.pop(_ERRAND_VARIABLE, None)
        return cls(*json.loads(given)) if given else None


def end_with_supervisor(engine: Engine) -> None:
    """In a helper: stop cleanly when the supervisor has been killed."""
    supervisor = os.getppid()
    while os.getppid() == supervisor:
        gevent.sleep(1)
    engine.parts.stop_requests += 1


def supervise(engine: Engine, count: int) -> None:
    def launch() -> subprocess.Popen[bytes]:
        # A fresh interpreter, since a forked one would run this one's greenlets. In a session
        # of its own, so that Ctrl-C reaches it once, through us.
        return subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]],
            env=os.environ | Errand("helper", engine.crawl.run_id).as_variable(),
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    helpers = [launch() for _ in range(count)]
    signals_passed, deaths, counts, statuses = 0, 0, None, set[int]()
    try:
        while helpers:
            gevent.sleep(0.05)
            if engine.parts.stop_requests > signals_passed:
                signals_passed += 1
                for helper in helpers:
                    helper.send_signal(signal.SIGTERM if signals_passed == 1 else signal.SIGINT)
            for helper in [helper for helper in helpers if helper.poll() is not None]:
                helpers.remove(helper)
                statuses.add(helper.returncode)
                if helper.returncode in _IN_ORDER or engine.parts.stop_requests:
                    continue
                before, counts = counts, read_counts(engine.scheduler)
                deaths = deaths + 1 if counts == before else 0
                if deaths > MAX_FRUITLESS_DEATHS * count:
                    raise Halt("Workers keep dying before they get anything done.")
                log.warning(
                    "Worker %d died (status %d); replacing it.", helper.pid, helper.returncode
                )
                helpers.append(launch())
    finally:
        for helper in helpers:
            helper.terminate()
    run = engine.scheduler.run()
    if statuses & {HELPER_FAILED, HELPER_MISTAKE} and run is not None and run.status != "finished":
        kind = Mistake if HELPER_MISTAKE in statuses else Halt
        raise kind("The workers stopped for the reason above. Run the same command to resume.")
