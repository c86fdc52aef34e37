"""The work that `MultiFile.prepare()` finds, as pipelines that a script can edit and run."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from ..engine.pipeline import Pipeline
from ..engine.session import Session
from ..errors import BuildError, InputNotModified, WorkspaceError
from ..options import PipelineOptions
from ..publish.delivery import Publish
from ..report import Report
from ..run.run import ReportPaths, Run
from ..run.source import SourceRun
from ..tasks.base import AnyTask
from ..tasks.merging import DatabaseToMerge, Merge
from ..versions.model import LoadLevel, Version
from ..versions.resolver import RunCache
from ..versions.spec import SourceSpec
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.layout import Workspace
from ..workspace.source_records import Publication, VersionId


@dataclass
class _WorkspacePipeline(Pipeline):
    """A pipeline whose result belongs to a source's workspace."""

    action: Callable[[Pipeline], None] = field(kw_only=True, repr=False)

    @classmethod
    def from_pipeline(
        cls, pipeline: Pipeline, action: Callable[[Pipeline], None]
    ) -> "_WorkspacePipeline":
        tasks, resources = pipeline.tasks, pipeline.resources
        return cls(tasks, resources, pipeline.options, pipeline.name, pipeline.feed, action=action)

    def run(self) -> None:
        self.action(self)


class Pipelines(NamedTuple):
    intermediates: list[Pipeline]
    final: Pipeline

    def run(self) -> None:
        """Build the intermediates in parallel, then run the final pipeline."""
        self.final.run()  # it builds whatever is not built yet


class Preparation:
    """Lasts from `prepare()` until its pipelines have run. Each of those takes the lock anew."""

    def __init__(
        self, spec: SourceSpec, publish: Publish | None, set_last_report: Callable[[Report], None]
    ) -> None:
        self._spec = spec
        self._publish = publish
        self._set_last_report = set_last_report
        self._root = spec.options.workspace_directory
        self._run_cache = RunCache()
        self._run_id = ""
        self._last_publication: Publication | None = None  # as the previous session left it

    def prepare(self) -> Pipelines:
        run = self._create_run(self._spec.options)
        report_paths = ReportPaths.from_workspace(self._root)
        with run.open_session(Workspace.open_locked(self._root), report_paths) as session:
            self._run_id = session.run_id
            source = run.create_source_run(session, self._spec, self._run_cache)
            self._last_publication = source.publisher.state.value.published
            source.open_resolver(LoadLevel.DATES)
            source.select_versions()
            if source.get_stale_reasons():
                intermediates = list(map(self._wrap_build, source.get_unbuilt_versions()))
                final = _WorkspacePipeline.from_pipeline(
                    source.get_final_pipeline(), self._run_final
                )
                self._snapshot = _PlanSnapshot(final.tasks)
                return Pipelines(intermediates, final)
            source.publish()
            run.finish()
        problems = "".join(f"; {problem}" for _, problem in run.report.list_problems())
        state = "up to date" if run.report.status == "up to date" else "unchanged"
        raise InputNotModified(f"the output is {state}{problems}")

    def _create_run(self, options: PipelineOptions) -> Run:
        run = Run(options, self._publish, self._run_id)
        self._set_last_report(run.report)
        return run

    def _resume_source(self, run: Run, session: Session) -> SourceRun:
        source = run.create_source_run(session, self._spec, self._run_cache)
        if source.publisher.state.value.published != self._last_publication:
            raise WorkspaceError("another run has published since prepare(); call it again")
        return source

    def _wrap_build(self, version: Version) -> Pipeline:
        """Return the version's build as a pipeline that runs in the workspace."""
        pipelines = self._run_cache.build_pipelines
        action = partial(self._run_build, version.id)
        pipelines[version.id] = _WorkspacePipeline.from_pipeline(pipelines[version.id], action)
        return pipelines[version.id]

    def _run_build(self, version_id: VersionId, pipeline: Pipeline) -> None:
        """Build one version. If that fails, and something is published, the final run holds it."""
        run = Run(pipeline.options, run_id=self._run_id)
        with run.open_session(Workspace.open_locked(self._root), None) as session:
            resolver = self._resume_source(run, session).open_resolver(LoadLevel.BUILT)
            failure = resolver.build_version(version_id)
            if failure and not self._last_publication:
                raise BuildError(f"{version_id.name}: {failure.message}")

    def _run_final(self, pipeline: Pipeline) -> None:
        run = self._create_run(pipeline.options)
        report_paths = ReportPaths.from_workspace(self._root)
        with run.open_session(Workspace.open_locked(self._root), report_paths) as session:
            source = self._resume_source(run, session)
            source.open_resolver(LoadLevel.BUILT)
            plan = source.select_versions()
            source.publish(self._adapt_to_plan(pipeline, source) if plan.versions else None)
            run.finish()
            self._last_publication = source.publisher.state.value.published

    def _adapt_to_plan(self, edited: Pipeline, source: SourceRun) -> Pipeline:
        """Return the user's final pipeline, for the versions that are planned after the builds.

        A build can show that a version starts later than it seemed, or must be held.
        """
        snapshot, replanned = self._snapshot, source.get_final_pipeline()
        if _PlanSnapshot(replanned.tasks).plan == snapshot.plan:
            return edited
        new_merge, *new_tasks = replanned.tasks
        assert isinstance(new_merge, Merge)
        tasks: list[AnyTask] = [
            snapshot.apply_edits(task, new_merge) if isinstance(task, Merge) else task
            for task in edited.tasks
        ]
        if snapshot.has_same_final_tasks(edited.tasks):
            tasks[1:] = new_tasks  # their factory was given the versions
        return replace(edited, tasks=tasks)


class _PlanSnapshot:
    """A final pipeline's tasks as they were created, to detect later what a script has edited."""

    def __init__(self, tasks: list[AnyTask]) -> None:
        merge, *final_tasks = tasks
        assert isinstance(merge, Merge)
        self._windows = {d.resource_name: d.window for d in merge.databases_to_merge}
        self._leading = merge.leading
        self._final_tasks = final_tasks
        self._fingerprint = compute_fingerprint(final_tasks)
        version_details = [
            (
                str(database.pre_merge_pipeline and database.pre_merge_pipeline.feed.resource),
                database.new_routes_from,
                database.has_stale_feed_info,
            )
            for database in merge.databases_to_merge
        ]
        self.plan = self._windows, self._leading, version_details

    def has_same_final_tasks(self, tasks: list[AnyTask]) -> bool:
        are_same_objects = list(map(id, tasks[1:])) == list(map(id, self._final_tasks))
        return are_same_objects and compute_fingerprint(tasks[1:]) == self._fingerprint

    def apply_edits(self, edited: Merge, replanned: Merge) -> Merge:
        """Return `edited` with the versions, windows and leading version of `replanned`."""
        edited_databases = {
            database.resource_name: database for database in edited.databases_to_merge
        }
        # Start with the databases that the script has added.
        databases = [
            database for name, database in edited_databases.items() if name not in self._windows
        ]
        for database in replanned.databases_to_merge:
            name = database.resource_name
            if name not in self._windows:
                databases.append(database)
            elif name in edited_databases:
                databases.append(self._copy_window(database, edited_databases[name]))
        leading = replanned.leading if edited.leading == self._leading else edited.leading
        return replace(edited, databases_to_merge=databases, leading=leading)

    def _copy_window(self, replanned: DatabaseToMerge, edited: DatabaseToMerge) -> DatabaseToMerge:
        """Return `edited` with the window of `replanned`, unless the script has set its own."""
        pipeline, planned = edited.pre_merge_pipeline, replanned.pre_merge_pipeline
        window_is_edited = edited.window != self._windows[edited.resource_name]
        if window_is_edited or not isinstance(pipeline, Pipeline) or not planned:
            return edited
        pipeline = copy(pipeline)
        pipeline.tasks = [planned.tasks[0], *pipeline.tasks[1:]]
        return replace(replanned, prefix=edited.prefix, pre_merge_pipeline=pipeline)
