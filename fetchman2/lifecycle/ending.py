"""The hook that commits `self.state`, and calls `run_finished` once in the whole fleet."""

import logging
from inspect import isgeneratorfunction

from fetchman2.errors import UsageError
from fetchman2.extension import Attempt, Crawl
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.state import ProcessorState
from fetchman2.result import Result
from fetchman2.scheduler.closing import CLAIMS, CLOSED, WANTED, free_claim
from fetchman2.scheduler.workers import new_worker_name
from fetchman2.usercode import short_traceback

log = logging.getLogger("fetchman2")


class Ending:
    _values: ProcessorState | None = None

    def __init__(self, processor: BaseProcessor) -> None:
        if isgeneratorfunction(processor.run_finished):
            raise UsageError("run_finished cannot yield: the outputs are complete by then.")

    def open(self, crawl: Crawl) -> None:
        self._values = crawl.values
        if type(crawl.processor).run_finished is not BaseProcessor.run_finished:
            crawl.state.put(CLAIMS, WANTED, b"1")

    def after_task(self, attempt: Attempt) -> None:
        if self._values is not None and self._values.keys_held:
            self._values.save(attempt)

    def close(self) -> None:
        if self._values is not None:
            self._values.save()

    def review(self, crawl: Crawl, result: Result) -> None:
        processor = crawl.processor
        has_ended = result.finished and result.run_id == crawl.run_id
        if not has_ended or (claim := _claim(crawl)) is None:
            return
        processor.engine = crawl
        try:
            processor.run_finished(result)
            crawl.values.save()
        except Exception as error:
            log.error("Error in run_finished\n%s", short_traceback(error))
            result.problems.append(f"run_finished failed with {type(error).__name__}.")
        finally:
            processor.engine = None
        crawl.state.put(CLAIMS, claim, CLOSED)
        crawl.commit()
        result.update(crawl.stats.get_stats())


def _claim(crawl: Crawl) -> str | None:
    """Every worker sees the end. The first to claim it gets the claim's key."""
    if (key := free_claim(crawl.state.get)) is None:
        return None
    name = new_worker_name().encode()
    crawl.state.add(CLAIMS, key, name)
    crawl.commit()
    return key if crawl.state.get(CLAIMS, key) == name else None
