"""Runs functions in daemon threads, so that an unresponsive server cannot block process exit."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def start_daemon(function: Callable[[], R]) -> Future[R]:
    """Call `function` in a new daemon thread, and return the future of its result."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def run_concurrently(function: Callable[[T], R], items: Iterable[T]) -> list[Future[R]]:
    """Call `function` on each item in its own thread, and wait until all futures are done."""
    futures = [start_daemon(partial(function, item)) for item in items]
    for future in futures:
        future.exception()
    return futures


def wait_until_done(future: Future[R], timeout_seconds: float) -> bool:
    """Wait for at most `timeout_seconds`, and return whether `future` is done."""
    with suppress(TimeoutError):
        future.exception(max(0, timeout_seconds))
    return future.done()
