"""Enforces the timeout on a job in the current process. A worker process is killed instead."""

import faulthandler
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import BuildError

_GRACE_SECONDS = 5
_MAX_TIMER_SECONDS = 10**8  # setitimer does not accept infinity
_STDERR_FD = 2


class _TimeoutInterrupt(BaseException):
    """Derives from BaseException, so that `except Exception` in a task does not catch it."""


def make_timeout_error(seconds: float) -> BuildError:
    return BuildError(f"timed out after {seconds:g} s; to allow more time, increase timeout")


@contextmanager
def enforce_timeout(seconds: float) -> Iterator[None]:
    """Raise BuildError if the block runs longer than `seconds`. Only works in the main thread.

    If the block is in a call that no signal interrupts, the process exits with status 1 instead.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not hasattr(signal, "setitimer"):
        yield
        return
    seconds = min(seconds, _MAX_TIMER_SECONDS)
    start_time = time.monotonic()
    timed_out = threading.Event()

    def handle_alarm(*_: object) -> None:
        faulthandler.cancel_dump_traceback_later()
        timed_out.set()
        raise _TimeoutInterrupt

    previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
    previous_seconds, previous_interval = signal.setitimer(signal.ITIMER_REAL, seconds)
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, file=_STDERR_FD, exit=True)
    try:
        yield
    except BaseException:
        if timed_out.is_set():  # DuckDB replaces _TimeoutInterrupt with its own exception
            raise make_timeout_error(seconds) from None
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler or signal.SIG_DFL)
        if previous_seconds:  # restore the calling program's timer
            remaining_seconds = max(previous_seconds - (time.monotonic() - start_time), 0.001)
            signal.setitimer(signal.ITIMER_REAL, remaining_seconds, previous_interval)
