"""Captures a job's log records, and forwards them from a worker to the parent process."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._support import secrets


class _ThreadHandler(logging.Handler):
    """Handles only the records of the thread that created it: other threads run other jobs."""

    def __init__(self, callback: Callable[[logging.LogRecord], object], level: int) -> None:
        super().__init__(level)
        self._callback = callback
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            self._callback(record)


@contextmanager
def collect_warnings(warnings: list[str]) -> Iterator[None]:
    """Append this thread's warnings to `warnings`, except records marked `is_in_report`."""

    def collect_record(record: logging.LogRecord) -> None:
        if not hasattr(record, "is_in_report"):
            warnings.append(record.getMessage())
        if not logging.getLogger().handlers and logging.lastResort:
            logging.lastResort.handle(record)  # as would happen without this handler

    logger = logging.getLogger("mergefeed")
    handler = _ThreadHandler(collect_record, logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def write_to_file(log_path: Path, level: int) -> Iterator[None]:
    """Write this thread's log records to `log_path`, where they survive a crash or a kill."""
    with log_path.open("a", encoding="utf-8", buffering=1) as file:

        def write_record(record: logging.LogRecord) -> None:
            file.write(json.dumps([record.name, record.levelno, handler.format(record)]) + "\n")

        root = logging.getLogger()
        handler = _ThreadHandler(write_record, level)
        root.addHandler(handler)
        root.setLevel(min(level, root.level))
        try:
            yield
        finally:
            root.removeHandler(handler)


def replay_file(log_path: Path, job_name: str) -> None:
    """Log the records that a worker wrote to `log_path`, each prefixed with `job_name`."""
    with suppress(OSError, ValueError), log_path.open(encoding="utf-8") as lines:
        for logger_name, level, message in map(json.loads, lines):
            logging.getLogger(logger_name).log(level, "%s: %s", job_name, secrets.mask(message))
