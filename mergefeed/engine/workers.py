"""Sends jobs to other processes, and forwards their log records and errors to this one."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from .._support import files, threads
from ..errors import BuildError
from ..options import PipelineOptions
from . import logs
from .job import FinishedJob, Job
from .process import WorkerProcess
from .time_limit import make_timeout_error
from .worker import (
    ProcessInfo,
    WorkerFailure,
    WorkerRequest,
    WorkerResponse,
    run_request,
    run_request_on_executor,
)

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.05

StartCallback = Callable[[], None]


class WorkerPool:
    """A pool of worker processes. They start on demand, and `close` stops them all."""

    def __init__(self, options: PipelineOptions) -> None:
        self._options = options
        self._semaphore = threading.Semaphore(options.worker_count)
        self._lock = threading.Lock()
        self._processes: set[WorkerProcess] = set()
        self._idle_processes: list[WorkerProcess] = []
        self._executor_futures: set[Future[WorkerResponse]] = set()
        self._active_job_ids: set[int] = set()  # the id() of each queued or running job
        self._is_closed = False

    def prestart_worker(self) -> None:
        """Start one more worker, unless the pool is full, so that it is ready for the next job."""
        with self._lock:
            is_full = len(self._processes) >= self._options.worker_count
            if not is_full and not self._options.executor and not self._is_closed:
                process = WorkerProcess.acquire()
                self._idle_processes.append(process)
                self._processes.add(process)

    def stop_idle_workers(self) -> None:
        """Stop the idle workers, to free their memory."""
        with self._lock:
            idle_processes, self._idle_processes = self._idle_processes, []
        threads.run_concurrently(WorkerProcess.stop, idle_processes)
        with self._lock:
            self._processes.difference_update(idle_processes)

    def close(self) -> None:
        """Stop all workers, including busy ones, and cancel the jobs queued on the executor."""
        with self._lock:
            self._is_closed = True
            self._idle_processes = list(self._processes)
        for future in list(self._executor_futures):
            future.cancel()
        self.stop_idle_workers()

    def run_job(self, job: Job, executor: Executor | None, on_start: StartCallback) -> FinishedJob:
        """Run `job` on `executor`, or else on the next free worker, and wait for the result.

        `on_start` is called when the job leaves the queue.
        """
        import cloudpickle

        options = job.options.copy_for_worker()
        job = replace(job, options=options, process_count=self._options.worker_count)
        log_path = files.make_temp_path(job.scratch_directory)
        try:
            request = WorkerRequest(cloudpickle.dumps(job), log_path, _get_log_level())
        except Exception as error:
            message = "%s cannot be pickled (%s), so it runs in the main process with no timeout"
            logger.warning(message, job.name, error)
            with self._semaphore:
                on_start()
                return job.run()
        self._active_job_ids.add(id(job))
        try:
            if executor:
                response = self._run_on_executor(executor, request, on_start)
            else:
                response = self._run_in_worker(request, on_start)
        finally:
            self._active_job_ids.remove(id(job))
            logs.replay_file(log_path, job.name)
        if isinstance(response, WorkerFailure):
            logger.debug("%s", response.traceback)
            raise response.error_class(response.message)
        return response

    def _run_in_worker(self, request: WorkerRequest, on_start: StartCallback) -> WorkerResponse:
        with self._semaphore, self._acquire_process() as process:
            on_start()
            process.wait_until_ready()  # after this, the job count includes the other queued jobs
            call_worker = partial(process.call, run_request, request, self._concurrent_job_count)
            return self._wait_for_response(threads.start_daemon(call_worker))

    @property
    def _concurrent_job_count(self) -> int:
        """The number of jobs among which the CPUs are divided, for a job that starts now.

        Each of the last jobs may use all CPUs, so that none is idle when another job finishes.
        """
        worker_count = self._options.worker_count
        return worker_count if len(self._active_job_ids) >= 2 * worker_count else 1

    @contextmanager
    def _acquire_process(self) -> Iterator[WorkerProcess]:
        """Yield an idle or a new process. If the block raises, the process is stopped."""
        with self._lock:
            if self._is_closed:
                raise BuildError("the run was stopped before this job started")
            if self._idle_processes:
                process = self._idle_processes.pop(0)
            else:
                process = WorkerProcess.acquire()
            self._processes.add(process)
        try:
            yield process
        except BaseException:
            process.stop()
            with self._lock:
                self._processes.discard(process)
            raise
        with self._lock:
            self._idle_processes.append(process)

    def _run_on_executor(
        self, executor: Executor, request: WorkerRequest, on_start: StartCallback
    ) -> WorkerResponse:
        try:
            sender = ProcessInfo.from_current_process()
            future = executor.submit(run_request_on_executor, request, sender)
        except Exception as error:
            raise BuildError(f"cannot submit the job to the executor: {error}") from None
        self._executor_futures.add(future)
        # The timeout starts when a worker creates the log file, so it excludes time in the queue.
        while not request.log_path.exists():
            if threads.wait_until_done(future, _POLL_INTERVAL_SECONDS):
                break
        on_start()
        return self._wait_for_response(future)

    def _wait_for_response(self, future: Future[WorkerResponse]) -> WorkerResponse:
        if not threads.wait_until_done(future, self._options.timeout):
            future.cancel()
            raise make_timeout_error(self._options.timeout)
        if error := future.exception():
            logger.debug("%s", error)
            raise BuildError("its worker died: it crashed, was killed or ran out of memory")
        return future.result()


def _get_log_level() -> int:
    """Return the lowest level enabled in this process, but at most WARNING, which reports need."""
    levels = [logging.getLogger(name).getEffectiveLevel() for name in ("", "mergefeed.task")]
    return min(logging.WARNING, *levels)
