"""The hook that commits `self.state`, and calls `run_finished` once in the whole fleet."""

import logging
import os
from inspect import isgeneratorfunction

from fetchman2.errors import UsageError
from fetchman2.extension import Attempt, Crawl
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.state import ProcessorState
from fetchman2.result import Result
from fetchman2.usercode import short_traceback

log = logging.getLogger("fetchman2")
CLAIMS = "processor/finished"


class Ending:
    _values: ProcessorState | None = None

    def __init__(self, processor: BaseProcessor) -> None:
        if isgeneratorfunction(processor.run_finished):
            raise UsageError("run_finished cannot yield: the outputs are complete by then.")

    def open(self, crawl: Crawl) -> None:
        self._values = crawl.values

    def after_task(self, attempt: Attempt) -> None:
        if self._values is not None and self._values.keys_held:
            self._values.save(attempt)

    def close(self) -> None:
        if self._values is not None:
            self._values.save()

    def review(self, crawl: Crawl, result: Result) -> None:
        processor = crawl.processor
        is_wanted = type(processor).run_finished is not BaseProcessor.run_finished
        has_ended = result.finished and result.run_id == crawl.run_id
        if not (is_wanted and has_ended and _is_first(crawl, result)):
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
        crawl.commit()
        result.update(crawl.stats.get_stats())


def _is_first(crawl: Crawl, result: Result) -> bool:
    """Every worker sees the end. A run that `retry` has brought more pages ends anew."""
    ending, claim = str(result["done"]), os.urandom(16)
    crawl.state.add(CLAIMS, ending, claim)
    crawl.commit()
    return crawl.state.get(CLAIMS, ending) == claim
