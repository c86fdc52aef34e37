"""Child processes that never outlive their parent, and the worker processes built on them.

multiprocessing would run the user's script again in each child. loky starts two more processes to
track resources, which delays every build on a machine with two CPUs.
"""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, TypeVar

from .._support import threads

R = TypeVar("R")

_READY_LINE = b"ready\n"
_WORKER_MODULES = ("engine.worker", "engine.artifacts", "db.load.reader", "tasks.load")
_prestarted_workers: list["WorkerProcess"] = []


class ChildProcess:
    """Runs `main()` of a module of this package, with pipes for stdin and stdout."""

    def __init__(self, module: str, **popen_options: Any) -> None:
        script = (
            "import sys; sys.path[:] = sys.argv[1:]; "
            f"from {__package__}.{module} import main; main()"
        )
        child_liveness_fd, self._liveness_fd = os.pipe()
        # In a new session the child gets no Ctrl-C, and can be killed along with its descendants.
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", script, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            pass_fds=[child_liveness_fd] if sys.platform == "linux" else [],
            **popen_options,
        )
        _kill_on_pipe_close(child_liveness_fd, self.process.pid)
        os.close(child_liveness_fd)
        self._stop_lock = threading.Lock()
        self._is_stopped = False

    def stop(self) -> None:
        """Kill the process and its descendants."""
        with self._stop_lock:
            if self._is_stopped:
                return
            self._is_stopped = True
            if self.process.returncode is None:  # once it is reaped, its pid may be reused
                _kill_process_group(self.process.pid)
                self.process.wait()
            os.close(self._liveness_fd)
            with suppress(OSError):
                self.process.stdin.close()
            self.process.stdout.close()


def _kill_on_pipe_close(read_fd: int, process_group: int) -> None:
    """Make Linux kill `process_group` when the pipe's write end closes, as on this process's exit.

    The child need not cooperate: it may be in a native call that Python cannot interrupt.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(read_fd, fcntl.F_SETOWN, -process_group)
        fcntl.fcntl(read_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_fd, fcntl.F_SETFL, os.O_ASYNC)


def _kill_process_group(pid: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


class WorkerProcess(ChildProcess):
    """A Python process that executes function calls for its parent, one at a time."""

    def __init__(self) -> None:
        super().__init__("process")
        self._is_ready = False

    @classmethod
    def acquire(cls) -> "WorkerProcess":
        """Return a prestarted worker, or else start a new one."""
        return _prestarted_workers.pop(0) if _prestarted_workers else cls()

    def wait_until_ready(self) -> None:
        """Block until the worker has imported its libraries, or has exited."""
        if not self._is_ready:
            # Earlier lines are skipped, because a library may print while it is imported.
            self._is_ready = any(line == _READY_LINE for line in self.process.stdout)

    def call(self, function: Callable[..., R], *arguments: object) -> R:
        """Call `function` in the worker. Raises OSError, EOFError or UnpicklingError if it dies."""
        self.wait_until_ready()
        interpreter_state = Path.cwd(), sys.path, sys.argv, sys.dont_write_bytecode
        pickle.dump((interpreter_state, function, arguments), self.process.stdin)
        self.process.stdin.flush()
        result: R = pickle.load(self.process.stdout)
        return result


@contextmanager
def prestart_workers(count: int) -> Iterator[None]:
    """Start `count` workers, so that they import their libraries while the parent does the same.

    This is for a command that is certain to need them. Unused workers are stopped after the block.
    """
    _prestarted_workers.extend(WorkerProcess() for _ in range(count))
    try:
        yield
    finally:
        while _prestarted_workers:
            _prestarted_workers.pop().stop()


def main() -> None:
    """Run the request loop of a worker process."""
    request_pipe, response_pipe = _detach_standard_streams()
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read_requests() -> None:
        try:
            while True:
                requests.put(pickle.load(request_pipe))
        finally:
            _kill_process_group(os.getpid())  # the parent has exited, for whatever reason

    threads.start_daemon(read_requests)
    gc.disable()  # imports allocate many objects and no garbage
    for module in _WORKER_MODULES:
        import_module(f"mergefeed.{module}")
    gc.freeze()
    gc.enable()
    response_pipe.write(b"\n" + _READY_LINE)
    response_pipe.flush()
    while True:
        interpreter_state, function, arguments = requests.get()
        working_directory, sys.path[:], sys.argv, sys.dont_write_bytecode = interpreter_state
        os.chdir(working_directory)
        pickle.dump(function(*arguments), response_pipe)
        response_pipe.flush()


def _detach_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return the request and response pipes, and detach them from stdin and stdout.

    User code then has an empty stdin, and prints to stderr.
    """
    request_pipe = os.fdopen(os.dup(0), "rb")
    response_pipe = os.fdopen(os.dup(1), "wb")
    null_fd = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_fd, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if hasattr(os, "register_at_fork"):
        # A fork by a task must not keep the pipe open, or the parent would not see the worker exit.
        os.register_at_fork(after_in_child=partial(os.dup2, null_fd, response_pipe.fileno()))
    return request_pipe, response_pipe
