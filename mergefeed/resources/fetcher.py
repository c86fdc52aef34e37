"""Runs fetches with concurrency limits, retries, a deadline, and backpressure from builds."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from .._support import files, threads
from ..errors import FetchError
from .base import Resource, Retries, TemporaryError, Validators, build_deadline_error

logger = logging.getLogger(__name__)
R = TypeVar("R")

MAX_FETCHES_PER_HOST = 4
MAX_CONCURRENT_FETCHES = 64


class Fetcher:
    """Schedules the fetches of one run.

    No fetch starts while `max_queued_builds` builds are waiting for a worker, because downloads
    would otherwise fill the disk.
    """

    def __init__(self, max_queued_builds: int = 8) -> None:
        self._max_queued_builds = max_queued_builds
        self._queued_build_count = 0
        self._global_semaphore = threading.Semaphore(MAX_CONCURRENT_FETCHES)
        self._semaphores_by_host = defaultdict[str, threading.Semaphore](
            lambda: threading.Semaphore(MAX_FETCHES_PER_HOST)
        )
        self._condition = threading.Condition()
        self._is_closed = False

    def close(self) -> None:
        """Make every fetch that has not started raise FetchError."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    @contextmanager
    def track_queued_build(self) -> Iterator[None]:
        """Count one build as queued for the duration of the `with` block."""
        with self._condition:
            self._queued_build_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._queued_build_count -= 1
                self._condition.notify_all()

    @contextmanager
    def acquire_permit(self, host: str) -> Iterator[None]:
        """Block until a fetch from `host` may start, and hold its permit in the `with` block."""
        with self._condition:
            host_semaphore = self._semaphores_by_host[host]
        # A semaphore wakes one thread; the condition would wake the thread of every version.
        with host_semaphore, self._global_semaphore:
            with self._condition:
                self._condition.wait_for(
                    lambda: self._is_closed or self._queued_build_count < self._max_queued_builds
                )
            if self._is_closed:
                raise FetchError("the fetch was canceled because the run stopped")
            yield

    def run_with_retries(self, resource: Resource, attempt: Callable[[], R]) -> R:
        """Call `attempt` with the retry policy of `resource`, and return its result.

        The permit is released between attempts, so that other fetches can run.
        """
        retries: Retries = getattr(resource, "retries", Retries())
        seconds_left = retries.deadline
        for attempt_number in count(1):
            with self.acquire_permit(getattr(resource, "host", "")):
                start_time = time.monotonic()
                future = threads.start_daemon(attempt)
                if not threads.wait_until_done(future, seconds_left):
                    raise build_deadline_error(resource, retries)
            error = future.exception()
            if not isinstance(error, TemporaryError):
                break
            delay = max(error.wait, retries.backoff * 2 ** (attempt_number - 1))
            seconds_left -= time.monotonic() - start_time + delay
            if attempt_number >= retries.attempts:
                raise FetchError(f"{error} ({attempt_number} attempts)")
            if seconds_left <= 0:
                raise FetchError(
                    f"{error}; a retry in {delay:g} s would exceed the deadline of "
                    f"{retries.deadline:g} s"
                )
            logger.info("%s; retrying in %g s", error, delay)
            time.sleep(delay)
        return future.result()

    def fetch(self, resource: Resource, to: Path, previous: Validators) -> Validators | None:
        """Call `resource.fetch` with the concurrency limits and retries."""
        return self.run_with_retries(resource, partial(attempt_fetch, resource, to, previous))


def attempt_fetch(resource: Resource, to: Path, previous: Validators) -> Validators | None:
    """Delete any partial result at `to`, and call `resource.fetch` once."""
    files.remove_path(to)
    return resource.fetch(to, previous)
