"""One run from start to finish: its session, its status, its deliveries, its log and its report."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from .. import __version__
from .._support import files
from .._support.formatting import format_error
from ..engine.session import Session
from ..errors import WorkspaceError
from ..options import PipelineOptions
from ..publish.delivery import Deliverer, Publish
from ..publish.run_log import append_run
from ..report import Problem, Report, SourceReport
from ..versions.resolver import RunCache
from ..versions.spec import SourceSpec
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.layout import ID_MAP, REPORT, Workspace
from ..workspace.source_directories import assign_directories
from .findings import MERGE_MODULES
from .merge_stages import MergeTarget
from .region import RegionRun
from .source import SourceRun
from .spec import RegionSpec

# The command prints this logger's messages even with --quiet.
attention_logger = logging.getLogger("mergefeed.attention")


@dataclass(frozen=True)
class ReportPaths:
    json: Path
    html: Path
    id_map: Path | None = None  # where to copy it, if the workspace is temporary

    @classmethod
    def from_workspace(cls, root: Path) -> "ReportPaths":
        return cls(root / REPORT, (root / REPORT).with_suffix(".html"))

    @classmethod
    def from_report_path(cls, report_path: str | os.PathLike[str]) -> "ReportPaths":
        path = Path(report_path)
        json_path = path.with_suffix(".json") if path.suffix == ".html" else path
        return cls(json_path, path.with_suffix(".html"), path.with_name(ID_MAP))


class Run:
    """One run of a job. `report` keeps partial results if the run raises."""

    def __init__(
        self, options: PipelineOptions, publish: Publish | None = None, run_id: str = ""
    ) -> None:
        self.options = options
        self.report = Report(mergefeed=__version__, started=options.clock().astimezone(UTC))
        self._publish = publish
        self._run_id = run_id
        self._sources: list[SourceRun] = []
        self._start_time = time.monotonic()
        self._is_finished = False

    @contextmanager
    def open_session(
        self, workspace_context: AbstractContextManager[Workspace], report_paths: ReportPaths | None
    ) -> Iterator[Session]:
        """Open the workspace. If the run fails or finishes in the block, deliver and report it.

        Without `report_paths`, neither the report nor the run log is written.
        """
        with ExitStack() as stack:
            try:
                workspace = stack.enter_context(workspace_context)
            except Exception as error:  # another run may hold the lock, so nothing is written there
                self._fail(error)
                with Workspace.open_temporary() as temporary_workspace:
                    self._run_problem_hook(temporary_workspace)
                raise
            session = stack.enter_context(
                Session.open(self.options, workspace, self._run_id, MERGE_MODULES)
            )
            try:
                yield session
            except Exception as error:
                self._fail(error)
                raise
            finally:
                self.report.seconds = round(time.monotonic() - self._start_time, 3)
                if self._is_finished:
                    self._deliver_and_report(workspace, report_paths)

    def create_source_run(
        self, session: Session, spec: SourceSpec, run_cache: RunCache | None = None
    ) -> SourceRun:
        """Return the run of a source that is the job's only one."""
        directory = _assign_directories(session, {spec.name: spec})[spec.name]
        self.report.sources = [SourceReport(name=spec.name)]
        target = MergeTarget(session.run_merge_in_process, writes_id_map=True)
        source = SourceRun(spec, session, directory, self.report.sources[0], target, run_cache)
        self._sources = [source]
        return source

    def create_region_run(self, session: Session, spec: RegionSpec) -> RegionRun:
        region = RegionRun(spec, session, _assign_directories(session, spec.sources), self.report)
        self._sources = region.sources
        return region

    def finish(self, *, is_dry_run: bool = False) -> None:
        """Apply retention and set the status, once everything has been merged."""
        for source in self._sources:
            source.apply_retention()
        report = self.report
        feeds = [source.feed for source in report.sources if source.feed]
        if report.region:  # then a source's merge counts only if it has an output of its own
            feeds = [report.region, *(feed for feed in feeds if feed.outputs)]
        is_stale = any(p.kind in ("held", "fallback", "failed") for _, p in report.list_problems())
        if is_dry_run:
            report.status = "planned"
        elif any(feed.changed for feed in feeds):
            report.status = "published"
        else:
            report.status = "stale" if is_stale else "up to date"
        self._is_finished = True

    def _fail(self, error: Exception) -> None:
        report = self.report
        report.status, report.error = "failed", format_error(error)
        if not report.is_regional:
            report.sources[0].status, report.sources[0].error = "failed", report.error
        self._is_finished = True

    def _deliver_and_report(self, workspace: Workspace, report_paths: ReportPaths | None) -> None:
        if self._publish and not self.report.error:
            self._create_deliverer(workspace).deliver_outputs()
        if report_paths and not workspace.is_temporary:
            self._append_to_run_log(workspace)
        self._run_problem_hook(workspace)
        self._log_problems()
        if not report_paths:
            return
        try:
            self._write_report(workspace, report_paths)
        except OSError:
            if not self.report.error:  # otherwise the first error, such as a full disk, is raised
                raise

    def _create_deliverer(self, workspace: Workspace) -> Deliverer:
        assert self._publish
        return Deliverer(self._publish, workspace, self.report, self.options.workspace_directory)

    def _run_problem_hook(self, workspace: Workspace) -> None:
        has_problem = self.report.error or self.report.needs_attention
        if has_problem and self._publish and self._publish.on_problem:
            self._create_deliverer(workspace).run_problem_hook()

    def _append_to_run_log(self, workspace: Workspace) -> None:
        inputs = {
            source.directory: source_inputs
            for source in self._sources
            if (source_inputs := source.build_run_log_inputs())
        }
        try:
            append_run(workspace.root, self.report, inputs)
        except (OSError, WorkspaceError) as error:
            message = f"this run is missing from the run log: {format_error(error)}"
            self.report.problems.append(Problem(kind="failed", message=message))

    def _log_problems(self) -> None:
        for source_name, problem in self.report.list_problems():
            if problem.message not in (self.report.error or ""):
                level = logging.ERROR if problem.needs_attention else logging.WARNING
                text = f"{source_name}: {problem}" if source_name else str(problem)
                attention_logger.log(level, "%s", text)

    def _write_report(self, workspace: Workspace, paths: ReportPaths) -> None:
        from ..report import html

        paths.json.parent.mkdir(parents=True, exist_ok=True)
        scratch = paths.json.parent if workspace.is_temporary else workspace.scratch
        files.write_atomically(paths.json, self.report.as_json(), scratch)
        files.write_atomically(
            paths.html, html.render_report(self.report, workspace.private_directory), scratch
        )
        if paths.id_map and (workspace.root / ID_MAP).exists():
            staged = files.make_temp_path(scratch)
            files.copy_path(workspace.root / ID_MAP, staged)
            files.commit_path(staged, paths.id_map)


def _assign_directories(session: Session, specs: Mapping[str, SourceSpec]) -> dict[str, Path]:
    """Return the directory of each source, by its name."""
    url_hashes = {}
    for name, spec in specs.items():
        url = getattr(spec.intermediate_provider, "address", None)
        url_hashes[name] = compute_fingerprint(str(url)) if url else None  # the URL may hold a key
    return assign_directories(session.workspace, url_hashes)
