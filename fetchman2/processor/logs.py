"""`self.logger`, whose `info` shows even in a program that has not set logging up."""

import logging
import sys


class _UntilLoggingIsSetUp(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not (logging.root.handlers or logging.getLogger("fetchman2").handlers):
            print(self.format(record), file=sys.stderr)


def logger_for(spider_id: str) -> logging.Logger:
    logger = logging.getLogger(f"fetchman2.spider.{spider_id}")
    if not logger.hasHandlers():
        logger.addHandler(_UntilLoggingIsSetUp())
        logger.setLevel(logger.level or logging.INFO)
    return logger
