"""A source's final pipeline, and the stages that run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from ..engine.gates import Gates
from ..engine.job import FinishedJob, Job
from ..engine.pipeline import Pipeline
from ..engine.session import Session
from ..engine.stage import Stage, StageFile
from ..merge.settings import MergeSettings
from ..providers.feed import LocalFeed
from ..tasks.base import AnyTask
from ..tasks.calendars import TruncateCalendars
from ..tasks.merging import DatabaseToMerge, Merge
from ..versions.builds import Builds
from ..versions.model import PlannedVersion, SourcePlan
from ..versions.spec import SourceSpec, call_task_factory, user_code_lock
from ..versions.start_dates import has_stale_feed_info
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.layout import MERGE_RECORD, STAGES
from .findings import MergeFindingsCollector

_OUTLINE = Path(STAGES, "outline.db")
BUILT_PREFIX = "built:"  # starts the resource name of a version's database


@dataclass(frozen=True)
class MergeTarget:
    """Where a source's merge runs, and what it leaves there beside its outputs."""

    run_job: Callable[[Job], FinishedJob]
    database: Path | None = None  # for a region
    writes_id_map: bool = False


def get_version_labels(versions: Sequence[PlannedVersion]) -> list[str]:
    """Return each version's name in the output. If names repeat, earlier ones get their hashes."""
    last_by_name = {planned.version.name: planned.version for planned in versions}
    return [
        version.name
        if last_by_name[version.name] is version
        else f"{version.name}~{version.content_hash[:8]}"
        for version in (planned.version for planned in versions)
    ]


def create_final_pipeline(
    spec: SourceSpec, session: Session, plan: SourcePlan, feeds: list[LocalFeed]
) -> Pipeline:
    """Return a Merge of the planned versions, followed by the user's final tasks.

    `feeds` has the planned versions, and then the undated ones.
    """
    labels = get_version_labels(plan.versions)
    databases = []
    for planned, feed, label in zip(plan.versions, feeds, labels, strict=False):
        window = planned.window
        tasks: list[AnyTask] = [TruncateCalendars(window.start, window.end)]
        tasks += call_task_factory(spec.pre_merge_pipeline_tasks_factory, feed)
        name = f"{label} before the merge"
        options = session.options.copy_for_worker()  # a region sends the Merge to a worker
        pipeline = Pipeline(tasks, dict(spec.additional_resources), options, name, feed)
        databases.append(
            DatabaseToMerge(
                BUILT_PREFIX + label,
                label,
                pipeline,
                window.interruptions,
                _get_new_routes_start(planned),
                has_stale_feed_info(planned.version),
            )
        )
    leading_label = labels[plan.versions.index(plan.leading)] if plan.leading else None
    merge = Merge(databases, leading=leading_label, **spec.merge_settings.get_arguments_for(Merge))
    tasks = [merge, *call_task_factory(spec.final_pipeline_tasks_factory, feeds)]
    return Pipeline(tasks, dict(spec.additional_resources), session.options, "final")


def _get_new_routes_start(planned: PlannedVersion) -> date | None:
    """Return the date from which routes that only this version has may run before its window."""
    metadata, start = planned.version.metadata, planned.window.start
    if not (planned.is_start_inferred and start and metadata and metadata.trips_per_day):
        return None
    # The dates before a capture was first seen keep the earlier content.
    first_day = max(
        metadata.trips_per_day.find_days().first, planned.version.feed.captured or date.min
    )
    return first_day if first_day < start else None


class MergeStages:
    """The stages of a final pipeline: one for each version's pre-merge tasks, and the merge."""

    def __init__(
        self,
        pipeline: Pipeline,
        builds: Builds,
        build_stages: Mapping[str, Stage],
        target: MergeTarget,
    ) -> None:
        """`build_stages` has each version's build, by its resource name in the Merge."""
        self.pre_merge: dict[str, Stage] = {}  # by the same names
        self._pipeline = pipeline
        self._builds = builds
        self._build_stages = build_stages
        self._target = target
        self._tasks = [
            self._stage_pre_merge_tasks(task) if isinstance(task, Merge) else task
            for task in pipeline.tasks
        ]

    def _stage_pre_merge_tasks(self, merge: Merge) -> Merge:
        """Create each version's pre-merge stage, and return a Merge of their results."""
        databases = []
        for database in merge.databases_to_merge:
            name, pipeline = database.resource_name, database.pre_merge_pipeline
            if pipeline and database.pre_merge_tasks and name in self._build_stages:
                resources = self._builds.fetch_resources(pipeline.resources, scope=name)
                self.pre_merge[name] = self._builds.create_pre_merge_stage(
                    self._build_stages[name],
                    database.pre_merge_tasks,
                    resources,
                    self._target.run_job,
                )
                truncation = TruncateCalendars(database.window.start, database.window.end)
                database = replace(
                    database, pre_merge_pipeline=Pipeline([truncation], feed=pipeline.feed)
                )
            databases.append(database)
        return replace(merge, databases_to_merge=databases)

    def create_merge_stage(
        self, session: Session, name: str, directory: Path, gates: Gates
    ) -> Stage:
        """Return the last stage. The pre-merge ones must be up to date."""
        stages = {**self._build_stages, **self.pre_merge}
        databases = {resource: stage.as_resource() for resource, stage in stages.items()}
        resources = self._builds.fetch_resources(self._pipeline.resources, scope="final")
        return Stage(
            session,
            name,
            directory / MERGE_RECORD,
            self._tasks,
            self._fingerprint_inputs(databases),
            resources | databases,
            self._target.run_job,
            database=self._target.database,
            outline=None if session.workspace.is_temporary else directory / _OUTLINE,
            writes_id_map=self._target.writes_id_map,
            gates=gates,
            create_findings_collector=MergeFindingsCollector,
        )

    def _fingerprint_inputs(self, files: Mapping[str, StageFile]) -> dict[str, str | None]:
        """Fingerprint the tasks in parts, so that the report can say which has changed."""
        merges = [task for task in self._tasks if isinstance(task, Merge)]
        databases = [database for merge in merges for database in merge.databases_to_merge]
        artifact_flags = bool(self._target.database), self._target.writes_id_map
        parts = {
            "the list of versions": [(d.resource_name, d.prefix) for d in databases],
            "a window": [
                f"{d.window} {d.new_routes_from} {d.has_stale_feed_info}" for d in databases
            ],
            "the leading version": [merge.leading for merge in merges],
            "a version's database": [file.digest for file in files.values()],
            "a setting": [artifact_flags, *map(MergeSettings.from_attributes, merges)],
            "a task": [
                [type(task) if isinstance(task, Merge) else task for task in self._tasks],
                [
                    d.pre_merge_pipeline.tasks
                    for d in databases
                    if d.pre_merge_pipeline and d.pre_merge_tasks
                ],
            ],
        }
        with user_code_lock:
            return {name: compute_fingerprint(part) for name, part in parts.items()}
