"""One execution of a list of tasks. A job and its result are small, and can be pickled."""

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._support import files
from ..gtfs.days import DayCounts
from ..gtfs.feed_metadata import FeedMetadata
from ..gtfs.zip_blocks import BlockCache
from ..options import PipelineOptions, get_cpu_count
from ..reads import Dependencies
from ..tasks.base import AnyTask
from ..tasks.context import TaskContext
from ..tasks.runner import run_tasks
from ..tasks.save import SaveGTFS
from ..workspace.libraries import get_library_fingerprint, hash_common_code
from ..workspace.names import make_hashed_name
from . import logs, validator
from .findings import Findings, FindingsCollector
from .gates import Gates
from .validator import Validation

if TYPE_CHECKING:
    from ..db.store import Store
    from .artifacts import ArtifactBuilder

_MIN_BYTES_PER_THREAD = 100_000_000  # with less, DuckDB runs out of memory instead of spilling
_MIN_GC_THRESHOLD = 100_000

# The dependencies of all user code that has run in this process, by the run's scratch directory.
# User code may cache what it read in one job, as `functools.cache` does, and use it in the next
# job without a read that could be tracked.
_process_dependencies: dict[Path, Dependencies] = {}


@dataclass
class JobResult:
    """What a job computed and wrote. It is stored in the stage record."""

    seconds: float = 0
    outputs: dict[str, str | None] = field(default_factory=dict)  # checksums by path
    has_changed_output: bool = False
    id_maps: dict[str, str | None] = field(default_factory=dict)  # checksums by file name
    warnings: list[str] = field(default_factory=list)
    row_counts: dict[str, int] = field(default_factory=dict)  # by table
    timezone: str | None = None
    metadata: FeedMetadata | None = None  # set if the job has gates, or keeps its database
    validation: Validation | None = None
    extended_periods: list[tuple[date, date]] = field(default_factory=list)  # by ExtendCalendars
    gaps: list[tuple[date, date]] = field(default_factory=list)  # for the --strict gate
    findings: Findings = field(default_factory=dict)

    @property
    def trips_per_day(self) -> DayCounts:
        return self.metadata.trips_per_day if self.metadata else DayCounts()


@dataclass
class FinishedJob:
    """A job's result, with the dependencies and scratch files that only its stage needs."""

    result: JobResult
    dependencies: Dependencies
    database: Path | None
    outline: Path | None


@dataclass
class Job:
    """A list of tasks, with everything that is needed to run them in any process."""

    name: str
    tasks: Sequence[AnyTask]
    resources: Mapping[str, Path]
    options: PipelineOptions
    now: datetime
    scratch_directory: Path
    feed: Any = None
    summarized_digests: Mapping[str, str] = field(default_factory=dict)  # see TaskContext
    keeps_database: bool = False  # with a summary, as input for a merge
    keeps_outline: bool = False  # as input for a comparison
    previous_outline: Path | None = None  # from the stage's previous run
    # Holds the indexes with which a zip output reuses the previous zip's compressed blocks.
    block_index_directory: Path | None = None
    id_map_paths: Sequence[Path] = ()  # each suffix selects the file format
    gates: Gates | None = None
    findings_collector: FindingsCollector | None = None
    process_count: int = 1  # how many processes share the memory limit

    def run(self, concurrent_job_count: int = 1) -> FinishedJob:
        """Run the tasks on an empty database. `concurrent_job_count` jobs share the CPUs."""
        from .artifacts import ArtifactBuilder

        start_time = time.monotonic()
        deadline = start_time + self.options.timeout
        # An executor may run a job twice, so each attempt uses its own paths.
        database = files.make_temp_path(self.scratch_directory) if self.keeps_database else None
        outline = files.make_temp_path(self.scratch_directory) if self.keeps_outline else None
        result = JobResult()
        with (
            _raise_gc_threshold(),
            logs.collect_warnings(result.warnings),
            self._open_store(database, concurrent_job_count) as store,
        ):
            context = self._create_context(store)
            artifacts = ArtifactBuilder(
                context, self.id_map_paths, outline, self.previous_outline, self.findings_collector
            )
            dependencies = _JobExecution(self, context, artifacts, result, deadline).run()
        result.seconds = time.monotonic() - start_time
        return FinishedJob(result, dependencies, database, outline)

    def _open_store(self, database: Path | None, concurrent_job_count: int) -> "Store":
        from ..db.store import Store

        memory_limit = self.options.compute_database_memory(self.process_count)
        cpu_count = get_cpu_count() // concurrent_job_count
        return Store(
            database,
            scratch_directory=self.scratch_directory,
            memory_limit=memory_limit,
            thread_count=max(1, min(cpu_count, memory_limit // _MIN_BYTES_PER_THREAD)),
        )

    def _create_context(self, store: "Store") -> TaskContext:
        context = TaskContext(
            store,
            TaskContext.wrap_resources(self.resources, store),
            self.options,
            self.now,
            self.feed,
            self.summarized_digests,
            open_block_cache=self._open_block_cache,
        )
        context.dependencies.record_write(self.scratch_directory)
        if self.findings_collector:
            self.findings_collector.prepare_context(context)
        return context

    def _open_block_cache(self, target: Path) -> BlockCache | None:
        if not self.block_index_directory:
            return None
        index_path = self.block_index_directory / f"{make_hashed_name(target.name)}.json"
        if self.options.force_run:
            index_path.unlink(missing_ok=True)
        code_hash = f"{hash_common_code()} {get_library_fingerprint(SaveGTFS.__module__)}"
        return BlockCache(target, index_path, code_hash)


@dataclass
class _JobExecution:
    """The state of a running job."""

    job: Job
    context: TaskContext
    artifacts: "ArtifactBuilder"
    result: JobResult
    deadline: float  # on the monotonic clock
    dependencies_at_last_save: Dependencies | None = None

    def run(self) -> Dependencies:
        """Run the tasks, populate `result`, and return the dependencies of what the job wrote."""
        outputs, id_maps = self.context.outputs, self.artifacts.id_maps
        succeeded = False
        try:
            with closing(self.artifacts):
                run_tasks(
                    self.job.tasks, self.context, self.artifacts.start, self._publish_staged_outputs
                )
                self._finish_publishing()
                self._complete_result()
            succeeded = True
        finally:
            outputs.close(succeeded=succeeded)
            id_maps.close(succeeded=succeeded)
        for path in id_maps.published:
            self.result.id_maps[path.name] = files.compute_checksum(path)
        for path in outputs.published:
            self.result.outputs[files.decode_path(path)] = files.compute_checksum(path)
        self.result.has_changed_output = outputs.has_changes
        return self._finalize_dependencies()

    def _publish_staged_outputs(self) -> None:
        """Check the gates, and then publish the staged outputs and the id maps."""
        if not self.context.outputs.staged:
            return
        self._check_gates()
        self.context.outputs.publish()
        self.artifacts.id_maps.publish()
        self.dependencies_at_last_save = self.context.dependencies.copy()

    def _check_gates(self) -> None:
        """Finish the artifacts, and raise GateError unless the feed may be published."""
        from ..db.feed_metadata import read_feed_metadata

        job, store, result = self.job, self.context.store, self.result
        self.artifacts.start()
        if job.gates:
            result.metadata = read_feed_metadata(store)
            job.gates.check_service(store, result.metadata)
        # A deferred step computes the gaps, and the validator needs the memory that the steps use.
        self.artifacts.finish()
        if job.gates:
            job.gates.check_strict_mode(job.options, result.trips_per_day, self._get_gaps())
            memory_bytes = job.options.usable_memory // job.process_count
            limits = validator.ResourceLimits(memory_bytes, self.deadline)
            result.validation = validator.validate_feed(self.context, job.gates, limits)

    def _get_gaps(self) -> list[tuple[date, date]]:
        collector = self.job.findings_collector
        return collector.get_gaps(self.context) if collector else []

    def _finish_publishing(self) -> None:
        """Publish what is still staged after the last task, and finish the artifacts."""
        from ..db import summary

        if self.job.keeps_database:
            summary.create_summary(self.context.store)
        self._publish_staged_outputs()
        if self.artifacts.is_finished:
            return
        # No task saved an output. A database that a region will use must still pass the gates.
        if self.job.keeps_database:
            self._check_gates()
        else:
            self.artifacts.finish()
        self.artifacts.id_maps.publish()

    def _complete_result(self) -> None:
        from ..db import summary
        from ..db.feed_metadata import read_feed_metadata, read_timezone

        job, store, result = self.job, self.context.store, self.result
        result.extended_periods = self.context.extended_periods
        result.gaps = self._get_gaps()
        if job.findings_collector:
            result.findings = job.findings_collector.export_findings(self.context)
        if (job.gates or job.keeps_database) and not result.metadata:
            result.metadata = read_feed_metadata(store)
        result.timezone = result.metadata.timezone if result.metadata else read_timezone(store)
        for table in store.read_layout():
            result.row_counts[table] = summary.count_rows(store, table)
        if job.keeps_database:
            store.detach_databases()

    def _finalize_dependencies(self) -> Dependencies:
        dependencies = self.context.dependencies
        dependencies.refresh_written_paths()
        if self.dependencies_at_last_save and not self.job.keeps_database:
            # A task after the last save, such as an upload, cannot change the outputs.
            dependencies.intersect_external(self.dependencies_at_last_save)
        if dependencies.ran_user_code:
            if inherited := _process_dependencies.get(self.job.scratch_directory):
                dependencies.merge_external(inherited)
            _process_dependencies.clear()
            _process_dependencies[self.job.scratch_directory] = dependencies
        return dependencies


@contextmanager
def _raise_gc_threshold() -> Iterator[None]:
    """Make garbage collection rare inside the block.

    Tasks allocate millions of rows and almost no reference cycles, and each collection visits them.
    """
    original_thresholds = gc.get_threshold()
    is_disabled = original_thresholds[0] == 0
    gc.set_threshold(0 if is_disabled else max(original_thresholds[0], _MIN_GC_THRESHOLD))
    try:
        yield
    finally:
        gc.set_threshold(*original_thresholds)
