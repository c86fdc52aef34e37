"""The state of a running job, as the built-in tasks use it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..options import PipelineOptions
from ..reads import Dependencies
from ..workspace.outputs import OutputTransaction
from .managed_resource import ManagedResource

if TYPE_CHECKING:
    from ..db.store import Store
    from ..editing.session import EditSession
    from ..gtfs.zip_blocks import BlockCache
    from ..merge.findings import MergeFindings, Switch


@dataclass
class TaskContext:
    """`r.context`. It is not for user tasks: reads through it are not tracked as dependencies."""

    store: "Store"
    resources: dict[str, ManagedResource]
    options: PipelineOptions
    now: datetime
    feed: Any = None  # the IntermediateFeed that is being built
    # The digest of each resource that is an earlier stage's database, and so has a summary.
    summarized_digests: Mapping[str, str] = field(default_factory=dict)
    previous_switches: "Sequence[Switch]" = ()  # from the previous run, for reuse
    dependencies: Dependencies = field(default_factory=Dependencies)
    outputs: OutputTransaction = field(default_factory=OutputTransaction)
    problems: list[str] = field(default_factory=list)  # from `r.error`
    merge_findings: "MergeFindings | None" = None
    extended_periods: list[tuple[date, date]] = field(default_factory=list)  # by ExtendCalendars
    open_block_cache: "Callable[[Path], BlockCache | None]" = lambda _: None  # given a zip path
    # Steps that only read the feed in its current state, and so can run while it is saved.
    deferred_steps: "list[Callable[[Store], None]]" = field(default_factory=list)
    leading_version: str | None = None  # its name, after a merge
    fetch_time: datetime | None = None  # of the leading version

    @staticmethod
    def wrap_resources(paths: Mapping[str, Path], store: "Store") -> dict[str, ManagedResource]:
        """Return a ManagedResource for each of `paths`, for tasks that run on `store`."""
        return {
            name: ManagedResource(name, path, store.scratch_directory)
            for name, path in paths.items()
        }

    @cached_property
    def edit_session(self) -> "EditSession":
        """The session that backs `r.db`. A job that only loads and saves never creates it."""
        from ..editing.session import EditSession

        return EditSession(self.store, self.dependencies, self.options.workspace_directory)

    def prepare_for_changes(self) -> None:
        """Run the deferred steps, drop the summary and detach the input databases.

        Call this before a task that may change the feed, which is any task except a save.
        """
        from ..db import summary

        for step in self.pop_deferred_steps():
            step(self.store)
        summary.drop_summary(self.store)
        self.store.detach_databases()

    def pop_deferred_steps(self) -> "list[Callable[[Store], None]]":
        steps, self.deferred_steps = self.deferred_steps, []
        return steps

    def flush_edits(self) -> None:
        """Write the pending edits to the store."""
        if "edit_session" in vars(self):
            self.edit_session.flush()

    def finish_edits(self) -> "Store":
        """Write and check all edits, and return the store for use without `r.db`."""
        if "edit_session" in vars(self):
            self.edit_session.finish_task()
        return self.store

    def copy_for_store(self, store: "Store", paths: Mapping[str, Path], feed: Any) -> "TaskContext":
        """Return a context for `store` that shares this one's dependencies and outputs."""
        resources = self.resources | self.wrap_resources(paths, store)
        return replace(self, store=store, resources=resources, feed=feed, deferred_steps=[])
