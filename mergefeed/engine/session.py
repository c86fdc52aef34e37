"""The state that all stages of one run share: the workspace, the fetcher and the worker pool."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module

from .._support import progress, threads
from ..options import PipelineOptions
from ..resources.fetcher import Fetcher
from ..workspace.layout import Workspace
from ..workspace.libraries import hash_common_code
from .job import FinishedJob, Job
from .time_limit import enforce_timeout
from .workers import WorkerPool


@dataclass
class Session:
    options: PipelineOptions
    workspace: Workspace
    fetcher: Fetcher
    workers: WorkerPool
    now: datetime
    run_id: str  # the same in the sessions of `prepare()` and of the pipelines that it returns
    # Imported in the background once a worker has a job, while this process only waits.
    preload_modules: Sequence[str] = ()
    # Limits how many feeds this process loads at once to read their metadata, to bound its memory.
    metadata_semaphore: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(2))

    @classmethod
    @contextmanager
    def open(
        cls,
        options: PipelineOptions,
        workspace: Workspace,
        run_id: str = "",
        preload_modules: Sequence[str] = (),
    ) -> Iterator["Session"]:
        """Open a session, and stop its workers and downloads afterwards."""
        with (
            closing(WorkerPool(options)) as workers,
            closing(Fetcher(max_queued_builds=2 * options.worker_count)) as fetcher,
        ):
            now = options.clock().astimezone(UTC)
            hash_common_code()  # cached before there are threads, so that it is computed once
            run_id = run_id or os.urandom(8).hex()
            yield cls(options, workspace, fetcher, workers, now, run_id, preload_modules)

    # Each of the next three methods can be a stage's `run_job`.

    def run_build(self, job: Job) -> FinishedJob:
        """Run a version's build on `options.executor`, or else in a worker."""
        return self._run_in_pool(job, self.options.executor, f"Building {job.name}")

    def run_merge_in_worker(self, job: Job) -> FinishedJob:
        """Run a stage of one source's merge in a worker, in parallel with other sources."""
        return self._run_in_pool(job, None, f"Merging {job.name}")

    def run_merge_in_process(self, job: Job) -> FinishedJob:
        """Run a stage of the final merge in this process, with all memory and without pickling."""
        threads.start_daemon(self.workers.stop_idle_workers)
        with progress.show_bar("Merging"), enforce_timeout(self.options.timeout):
            return job.run()

    def _run_in_pool(self, job: Job, executor: Executor | None, progress_label: str) -> FinishedJob:
        with ExitStack() as while_queued, ExitStack() as while_running:
            while_queued.enter_context(self.fetcher.track_queued_build())

            def on_start() -> None:
                while_queued.close()
                threads.start_daemon(self._import_preload_modules)
                while_running.enter_context(progress.show_bar(progress_label))

            return self.workers.run_job(job, executor, on_start)

    def _import_preload_modules(self) -> None:
        for module in self.preload_modules:
            import_module(module)
