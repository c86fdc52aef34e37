"""The interface through which a merge job produces its part of the run report.

The engine stores the findings as opaque JSON in the stage record, and `report` validates them.
"""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ..tasks.context import TaskContext

if TYPE_CHECKING:
    from ..db.store import Store

Findings = dict[str, Any]  # JSON


class FindingsCollector(Protocol):
    """Collects the findings of one job. It must be picklable, because the job may go to a worker.

    The methods are listed in the order of their first call.
    """

    def prepare_context(self, context: TaskContext) -> None:
        """Add to `context` whatever the tasks can reuse from the previous run's findings."""

    def compare_outlines(self, store: "Store", previous_outline: Path, outline: Path) -> None:
        """Record the difference between two outline files. This runs in a background thread."""

    def get_gaps(self, context: TaskContext) -> list[tuple[date, date]]:
        """Return the first and last date of each gap in service, for the --strict gate."""

    def export_findings(self, context: TaskContext) -> Findings:
        """Return all findings as JSON, after the last task."""
