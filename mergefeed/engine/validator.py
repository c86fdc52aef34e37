"""Validates a feed with gtfs-guru, and rejects it if it has a new error code.

gtfs-guru can need a hundred times the feed's size in memory, so it runs in a monitored process.
"""

import json
import logging
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._support import files, threads
from .._support.limits import MB
from ..errors import DataError, GateError
from ..tasks.context import TaskContext
from .gates import Gates
from .process import ChildProcess

if TYPE_CHECKING:
    from ..db.store import Store

logger = logging.getLogger("mergefeed.validator")

_MIN_MEMORY_BYTES = 200 * MB
_REMAINING_TIME_FRACTION = 0.8  # of the job's remaining time; it needs the rest to finish
_POLL_INTERVAL_SECONDS = 0.02


@dataclass
class Notice:
    """All of the validator's notices with one code."""

    code: str
    severity: str  # "error", "warning" or "info"
    count: int
    example: str


@dataclass
class Validation:
    notices: list[Notice] = field(default_factory=list)
    unfinished: str | None = None  # why the validator was stopped


class ResourceLimits(NamedTuple):
    memory_bytes: int  # for this process and the validator together
    deadline: float  # of the job, on the monotonic clock


class _ValidatorAbortedError(Exception):
    """The validator exceeded a limit, or crashed."""


def validate_feed(context: TaskContext, gates: Gates, limits: ResourceLimits) -> Validation | None:
    """Validate the feed that is about to be published. Return None if validation is disabled.

    Raises GateError if the feed has an error code that neither the last output nor any input has,
    or if `options.validate` is True and the validator cannot finish.
    """
    is_required = context.options.validate
    if is_required is False or not find_spec("gtfs_guru"):
        return None
    now = time.monotonic()
    limits = limits._replace(deadline=now + (limits.deadline - now) * _REMAINING_TIME_FRACTION)
    validation = Validation()
    try:
        feed, last_output = _prepare_output_zips(context)
        validation.notices = _run_validator(feed, gates, limits)
        new_errors = {
            notice.code: notice for notice in validation.notices if notice.severity == "error"
        }
        if new_errors:
            # Each baseline feed is built and validated only if some error is still unexplained.
            for baseline in _iter_baseline_feeds(context.store, last_output, gates):
                for notice in _run_validator(baseline, gates, limits):
                    new_errors.pop(notice.code, None)
                if not new_errors:
                    break
    except _ValidatorAbortedError as error:
        message = f"the validator could not finish: {error}"
        if is_required:
            raise GateError(f"{message}, so nothing is published") from None
        logger.warning("%s", message, extra={"is_in_report": True})
        validation.unfinished = str(error)
        return validation
    if new_errors:
        details = "; ".join(f"{code} ({new_errors[code].example})" for code in sorted(new_errors))
        raise GateError(
            f"the validator found new kinds of error: {details}. To publish the feed anyway, "
            "run once with --no-validate (validate=False in Python)."
        )
    return validation


def _prepare_output_zips(context: TaskContext) -> tuple[Path, Path | None]:
    """Return the new feed as a zip, and the zip that it replaces if there is one."""
    for path, output in context.outputs.staged.items():
        if path.suffix.lower() == ".zip":
            feed = _make_temp_zip_path(context.store)
            files.copy_path(output.staged, feed)  # gtfs-guru requires the suffix .zip
            return feed, path if path.exists() else None
    return _write_temp_zip(context.store), None


def _iter_baseline_feeds(store: "Store", last_output: Path | None, gates: Gates) -> Iterator[Path]:
    """Yield the feeds whose error codes are not new: `last_output`, and then each input."""
    from ..db.export import duckdb_files
    from ..db.load import reader

    if last_output:
        yield last_output
    for database, original in gates.inputs:
        # gtfs-guru cannot parse some files that mergefeed can, so each input is exported again.
        # After a DataError, only the version's own tasks can read it, so its database is used.
        with store.open_separate_store() as original_store, suppress(DataError):
            if original:
                reader.load_feed(original_store, original)
                yield _write_temp_zip(original_store)
                continue
        with store.open_separate_store() as built_store:
            duckdb_files.load_duckdb(built_store, database, database.name)
            yield _write_temp_zip(built_store)


def _make_temp_zip_path(store: "Store") -> Path:
    return files.make_temp_path(store.scratch_directory).with_suffix(".zip")


def _write_temp_zip(store: "Store") -> Path:
    from ..db.export import writer

    path = _make_temp_zip_path(store)
    writer.write_zip(store, path)
    return path


def _run_validator(feed: Path, gates: Gates, limits: ResourceLimits) -> list[Notice]:
    """Run `validator_process` on `feed`, and kill it if it exceeds one of `limits`."""
    import psutil

    max_memory_bytes = max(
        _MIN_MEMORY_BYTES, limits.memory_bytes - psutil.Process().memory_info().rss
    )
    child = ChildProcess("validator_process", stderr=subprocess.DEVNULL)
    try:
        request = json.dumps([str(feed), str(gates.today)]).encode()
        response = threads.start_daemon(lambda: child.process.communicate(request)[0])
        while not threads.wait_until_done(response, _POLL_INTERVAL_SECONDS):
            if time.monotonic() > limits.deadline:
                raise _ValidatorAbortedError("it needs more time than timeout allows")
            with suppress(psutil.Error):  # the process has just exited
                if psutil.Process(child.process.pid).memory_info().rss > max_memory_bytes:
                    raise _ValidatorAbortedError(
                        f"it needs more memory than the {max_memory_bytes // MB} MB that "
                        "memory_limit allows"
                    )
        if child.process.returncode:
            raise _ValidatorAbortedError(
                f"it crashed or ran out of memory (exit status {child.process.returncode})"
            )
        return [Notice(**notice) for notice in json.loads(response.result())]
    finally:
        child.stop()
