"""The worker's side of a job: the request, its execution, and the response."""

import importlib
import os
import pickle
import socket
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._support.formatting import format_error, is_user_file
from ..errors import BuildError, DataError, GateError, MergefeedError
from . import logs
from .job import FinishedJob


@dataclass
class WorkerRequest:
    """A job for a worker, and where the worker must write its log."""

    pickled_job: bytes
    log_path: Path
    log_level: int


@dataclass
class WorkerFailure:
    """A job's error as plain data, because the exception itself may not be picklable."""

    error_class: type[MergefeedError]
    message: str
    traceback: str


WorkerResponse = FinishedJob | WorkerFailure


class ProcessInfo(NamedTuple):
    """Identifies the process that sends a request."""

    host: str
    pid: int
    module_directories: list[str]  # the entries of `sys.path` that hold user modules

    @classmethod
    def from_current_process(cls) -> "ProcessInfo":
        directories = [path for path in map(os.path.abspath, sys.path) if is_user_file(path)]
        return cls(socket.gethostname(), os.getpid(), directories)


def run_request(request: WorkerRequest, concurrent_job_count: int = 1) -> WorkerResponse:
    """Run the job in `request`. Any exception is returned as a WorkerFailure."""
    with logs.write_to_file(request.log_path, request.log_level):
        try:
            finished: FinishedJob = pickle.loads(request.pickled_job).run(concurrent_job_count)
            return finished
        except BaseException as error:
            error_class = _select_error_class(error)
            return WorkerFailure(error_class, format_error(error), traceback.format_exc())


def _select_error_class(error: BaseException) -> type[MergefeedError]:
    """Return the class that the parent process raises for `error`."""
    if isinstance(error, GateError) and type(error).__module__.startswith("mergefeed."):
        return type(error)
    return DataError if isinstance(error, DataError) else BuildError


def run_request_on_executor(request: WorkerRequest, sender: ProcessInfo) -> WorkerResponse:
    """Like `run_request`, in a process of the user's executor, whose user modules may be stale."""
    current = ProcessInfo.from_current_process()
    if (sender.host, sender.pid) != (current.host, current.pid):
        sys.path += [path for path in sender.module_directories if path not in sys.path]
        sys.dont_write_bytecode = True
        _unload_user_modules(tuple(sender.module_directories))
    return run_request(request)


def _unload_user_modules(directories: tuple[str, ...]) -> None:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if not name.startswith("__") and file.startswith(directories) and is_user_file(file):
            sys.modules.pop(name, None)
    importlib.invalidate_caches()
