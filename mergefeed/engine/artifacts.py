"""Builds a job's artifacts: the id maps, the outline, and the comparison with the previous outline.

These steps only read the feed, so they run in the background while it is saved. The steps that
tasks have deferred run with them.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .._support import files
from ..db import id_map, summary
from ..db.export import realtime_map
from ..db.outline import write_outline
from ..db.store import Store
from ..tasks.context import TaskContext
from ..workspace.outputs import OutputTransaction
from .findings import FindingsCollector

_ID_MAP_WRITERS = {".csv": id_map.write_csv, ".duckdb": realtime_map.write_realtime_map}


class ArtifactBuilder:
    """Builds the artifacts of one job. The feed must not change between `start` and `finish`."""

    def __init__(
        self,
        context: TaskContext,
        id_map_paths: Sequence[Path],
        outline_path: Path | None,
        previous_outline_path: Path | None,
        findings_collector: FindingsCollector | None,
    ) -> None:
        """The two outlines are compared only if there is a `findings_collector`."""
        self.id_maps = OutputTransaction()
        self.is_finished = False
        self._context = context
        self._store = context.store
        self._id_map_paths = id_map_paths
        self._outline_path = outline_path
        self._previous_outline_path = previous_outline_path
        self._findings_collector = findings_collector
        self._exit_stack = ExitStack()
        self._futures: list[Future[None]] = []

    def start(self) -> None:
        """Start the background steps, unless they are already running."""
        if self._futures:
            return
        if steps := self._collect_steps():
            # Created on the main connection, which would not know of another connection's summary.
            summary.create_summary(self._store)
            background = self._store.submit_background(lambda store, step: step(store), steps)
            self._futures = self._exit_stack.enter_context(background)

    def finish(self) -> None:
        """Start the steps if necessary, and wait for them. The id maps are then staged."""
        self.start()
        for future in self._futures:
            future.result()
        self.close()
        self.is_finished = True

    def close(self) -> None:
        """Cancel the steps that are still running."""
        self._futures = []
        self._exit_stack.close()

    def _collect_steps(self) -> list[Callable[[Store], None]]:
        steps = self._context.pop_deferred_steps()
        if self._outline_path:
            # Listed now, because a save task may temporarily add tables of its own.
            tables = list(self._store.read_layout())
            steps.append(
                partial(self._write_and_compare_outline, tables=tables, path=self._outline_path)
            )
        if self._id_map_paths and id_map.has_id_map(self._store):
            steps += [
                partial(_ID_MAP_WRITERS[path.suffix], path=self.id_maps.stage(path))
                for path in self._id_map_paths
            ]
        return steps

    def _write_and_compare_outline(self, store: Store, tables: list[str], path: Path) -> None:
        files.remove_path(path)  # an earlier save in this job may have written it
        write_outline(store, tables, path)
        if self._findings_collector and self._previous_outline_path:
            self._findings_collector.compare_outlines(store, self._previous_outline_path, path)
