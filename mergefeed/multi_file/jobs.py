"""MultiFile and Region: the jobs that users create and run."""

import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from ..engine.session import Session
from ..options import PipelineOptions
from ..publish.delivery import Publish
from ..report import Report
from ..run.region import RegionRun
from ..run.run import ReportPaths, Run
from ..run.source import SourceRun
from ..run.spec import RegionSpec
from ..versions.spec import SourceSpec
from ..workspace.layout import DATABASES, INPUTS, Workspace
from .pipelines import Pipelines, Preparation


class _Job(ABC):
    """The ways to run a MultiFile or a Region."""

    options: PipelineOptions
    publish: Publish | None
    last_report: Report | None = None  # of the latest run, even if that raised

    def run(self) -> Report:
        """Do the whole job, building each version as it arrives. Being up to date is no error."""
        root = self.options.workspace_directory
        return self._run(Workspace.open_locked(root), ReportPaths.from_workspace(root))

    def run_once(self, report: str | os.PathLike[str] | None = None) -> Report:
        """Do the job without a workspace: nothing is cached, and nothing is compared.

        If `report` is a path, the report is written there, with its page and the id map beside it.
        """
        workspace_context = Workspace.open_temporary(needs_id_map=bool(report))
        return self._run(
            workspace_context, ReportPaths.from_report_path(report) if report else None
        )

    def dry_run(self) -> Report:
        """Fetch the inputs, and report what `run` would do. Builds nothing and changes nothing."""
        run = Run(self.options)
        self.last_report = run.report
        workspace_context = Workspace.open_shadow_copy(self.options.workspace_directory)
        with run.open_session(workspace_context, None) as session:
            self._create_runner(run, session).plan_dry_run()
            run.finish(is_dry_run=True)
        return run.report

    def _run(
        self, workspace_context: AbstractContextManager[Workspace], report_paths: ReportPaths | None
    ) -> Report:
        run = Run(self.options, self.publish)
        self.last_report = run.report
        with run.open_session(workspace_context, report_paths) as session:
            self._create_runner(run, session).update()
            run.finish()
        return run.report

    @abstractmethod
    def _create_runner(self, run: Run, session: Session) -> SourceRun | RegionRun: ...


@dataclass
class MultiFile(SourceSpec, _Job):
    """Merges the versions that a provider lists, and rebuilds only what changed."""

    # In a region, only the region's own is used.
    publish: Publish | None = field(default=None, kw_only=True)

    def prepare(self) -> Pipelines:
        """Refresh the inputs, and return the work that remains. Raises InputNotModified if none."""
        return Preparation(self, self.publish, self._set_last_report).prepare()

    def intermediate_inputs_path(self) -> Path:
        return self.options.workspace_directory / INPUTS

    def intermediate_dbs_path(self) -> Path:
        return self.options.workspace_directory / DATABASES

    def _set_last_report(self, report: Report) -> None:
        self.last_report = report

    def _create_runner(self, run: Run, session: Session) -> SourceRun:
        return run.create_source_run(session, self)


@dataclass
class Region(RegionSpec, _Job):
    """Many sources in one run, side by side in one feed. Their own `options` are not used.

    A source's failure is in the report. A run raises only if no source has any data.
    """

    publish: Publish | None = field(default=None, kw_only=True)

    def _create_runner(self, run: Run, session: Session) -> RegionRun:
        return run.create_region_run(session, self)
