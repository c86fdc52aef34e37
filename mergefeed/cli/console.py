"""Console output: logging, progress bars, and the conversion of exceptions to exit statuses."""

import argparse
import io
import json
import logging
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from .._support import progress, secrets
from .._support.formatting import format_error
from ..errors import ConfigError

if TYPE_CHECKING:
    from rich.progress import Progress

EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
EXIT_NEEDS_ATTENTION = 3
EXIT_INTERRUPTED = 130


def run_command(command: Callable[[], int], args: argparse.Namespace) -> int:
    """Call `command` with logging configured, print any error, and return the exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _configure_logging(args):
        try:
            return command()
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return EXIT_INTERRUPTED
        except Exception as error:
            if args.verbose:
                print(secrets.mask(traceback.format_exc()), end="", file=sys.stderr)
            print(f"error: {format_error(error)}", file=sys.stderr)
            if args.json and not getattr(args, "has_printed_json", False):
                print(json.dumps({"status": "failed", "error": format_error(error)}))
            # For `diff --exit-code`, status 1 means that the feeds differ, so a failure is 2.
            is_usage_error = isinstance(error, ConfigError) or getattr(args, "exit_code", False)
            return EXIT_USAGE_ERROR if is_usage_error else EXIT_FAILURE


class _StderrHandler(logging.Handler):
    """Prints records of `min_level` or above, and all records of `mergefeed.attention`."""

    def __init__(self, min_level: int) -> None:
        super().__init__()
        self._min_level = min_level

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < self._min_level and record.name != "mergefeed.attention":
            return
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Look up sys.stderr on each call, because the progress bars replace it.
        print(prefix + secrets.mask(self.format(record)), file=sys.stderr)


@contextmanager
def _configure_logging(args: argparse.Namespace) -> Iterator[None]:
    root_logger = logging.getLogger()
    handler = _StderrHandler(logging.ERROR if args.quiet else logging.NOTSET)
    # Warnings are logged even with --quiet, because the report collects them.
    root_logger.setLevel(logging.WARNING if args.quiet else logging.INFO)
    logging.getLogger("mergefeed").setLevel(logging.DEBUG if args.verbose else logging.NOTSET)
    for name in ("urllib3", "distributed"):  # urllib3 would log URLs with their API keys
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # The report that is printed at the end repeats these messages.
    logging.getLogger("mergefeed.run").setLevel(logging.NOTSET if args.verbose else logging.ERROR)
    root_logger.addHandler(handler)
    try:
        yield
    finally:
        root_logger.removeHandler(handler)


@contextmanager
def show_progress_bars(args: argparse.Namespace) -> Iterator[None]:
    """Show a progress bar for each running operation, if stderr is a terminal."""
    if args.quiet or not sys.stderr.isatty():
        yield
        return
    with closing(_ProgressBars()) as bars, progress.use_display(bars.show_bar):
        yield


class _ProgressBars:
    """Renders bars with rich, which is imported for the first bar. An up-to-date run has none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Progress | None = None

    @contextmanager
    def show_bar(self, label: str, total: int | None) -> Iterator[progress.Advance]:
        with self._lock:
            display = self._display = self._display or _start_display()
        task_id = display.add_task(label, total=total)
        try:
            yield lambda amount: display.advance(task_id, amount)
        finally:
            display.remove_task(task_id)

    def close(self) -> None:
        if self._display:
            self._display.stop()


def _start_display() -> "Progress":
    import rich.console
    import rich.progress

    display = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    display.start()
    return display
