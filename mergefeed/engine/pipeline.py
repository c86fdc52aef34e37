"""A list of tasks that run in order on one database."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..errors import FetchError, InputNotModified
from ..options import PipelineOptions
from ..resources import LocalResource, Resource
from ..tasks.base import AnyTask
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.layout import PIPELINES, STAGES, Workspace
from ..workspace.names import make_portable_file_name
from .job import Job
from .resource_cache import ResourceCache
from .session import Session
from .stage import Stage


@dataclass
class Pipeline:
    """Runs tasks on a temporary database that starts empty. A task must save any output."""

    tasks: list[AnyTask]
    resources: Mapping[str, Resource] = field(default_factory=dict)
    options: PipelineOptions = field(default_factory=PipelineOptions)
    name: str = "pipeline"
    feed: Any = None  # `r.feed` in the tasks

    def run(self) -> None:
        """Run every task. Only remote resources need the workspace, which caches them."""
        if all(isinstance(resource, LocalResource) for resource in self.resources.values()):
            workspace_context = Workspace.open_temporary()
        else:
            workspace_context = Workspace.open_locked(self.options.workspace_directory)
        with self._open_stage(workspace_context) as stage:
            stage.run(["run() was called"])

    def run_if_changed(self) -> list[str]:
        """Run every task if the pipeline is stale, and return the reasons why it was.

        Raises InputNotModified if the tasks, their dependencies and their outputs are unchanged.
        """
        with self._open_stage(Workspace.open_locked(self.options.workspace_directory)) as stage:
            reasons = self._get_run_reasons(stage)
            if not reasons:
                raise InputNotModified("up to date")
            stage.run(reasons)
            return reasons

    def dry_run(self) -> list[str]:
        """Return the reasons why `run_if_changed` would run, without changing any file."""
        workspace_context = Workspace.open_shadow_copy(self.options.workspace_directory)
        with self._open_stage(workspace_context) as stage:
            return self._get_run_reasons(stage)

    def _get_run_reasons(self, stage: Stage) -> list[str]:
        return stage.get_stale_reasons() or (
            ["from_cache is set"] if self.options.from_cache else []
        )

    @contextmanager
    def _open_stage(self, workspace_context: AbstractContextManager[Workspace]) -> Iterator[Stage]:
        with workspace_context as workspace, Session.open(self.options, workspace) as session:
            directory = workspace.root / PIPELINES / make_portable_file_name(self.name)
            cache = ResourceCache(session, directory)
            resources = cache.fetch_all(self.resources)
            # A pipeline has no report, so a fallback to a cached copy would go unnoticed.
            FetchError.raise_if_any(cache.fetch_log.failures.values())
            yield Stage(
                session,
                self.name,
                directory / STAGES / "pipeline.json",
                self.tasks,
                {"the tasks": None if workspace.is_temporary else compute_fingerprint(self.tasks)},
                resources,
                run_job=Job.run,
                feed=self.feed,
            )
            cache.delete_unused()
