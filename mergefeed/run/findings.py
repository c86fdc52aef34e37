"""Connects the merge and the feed comparison to the engine, which imports neither."""

import logging
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.findings import Findings
from ..merge.differences import Difference, Position
from ..merge.findings import MergeFindings, Switch
from ..merge.settings import MergeSettings
from ..tasks.context import TaskContext

if TYPE_CHECKING:
    from ..db.store import Store

logger = logging.getLogger("mergefeed.run")

# A merge follows every build, so these are imported while the main process waits for its workers.
MERGE_MODULES = ("mergefeed.merge.driver", "mergefeed.db.feed_metadata", "pyproj", "jinja2")


class MergeFindingsCollector:
    """The `FindingsCollector` of a merge stage. Its JSON keys are fields of `FeedReport`."""

    def __init__(self, previous_findings: Findings) -> None:
        self._previous_switches = _parse_switches(previous_findings)
        self._difference: Difference | None = None  # from the previous outline
        self._sampled_stops: list[Position] = []  # the background of that difference's map

    def prepare_context(self, context: TaskContext) -> None:
        context.previous_switches = self._previous_switches

    def compare_outlines(self, store: "Store", previous_outline: Path, outline: Path) -> None:
        from ..diffing.feeds import compare_outlines

        outlines = [("the last feed", previous_outline), ("this one", outline)]
        max_distance_m = MergeSettings.distance_between_similar_stops_m
        try:
            with store.open_small_store() as empty_store:
                self._difference, self._sampled_stops = compare_outlines(
                    empty_store, outlines, max_distance_m, list_all_changes=False
                )
        except MemoryError as error:  # the comparison is optional, and must not block the feed
            logger.warning("the feed is not compared with the last one: %s", error)

    def get_gaps(self, context: TaskContext) -> list[tuple[date, date]]:
        return context.merge_findings.gaps if context.merge_findings else []

    def export_findings(self, context: TaskContext) -> Findings:
        from pydantic_core import to_jsonable_python

        fields = dict(vars(context.merge_findings or MergeFindings()))
        fields["difference"] = self._difference
        if context.merge_findings and self._difference and self._difference.changed:
            fields["stops"] = self._sampled_stops
        findings: Findings = to_jsonable_python(fields)
        return findings


def _parse_switches(findings: Findings) -> list[Switch]:
    """Return the switches in `findings`. Invalid ones are discarded, and so computed again."""
    if not findings.get("switches"):
        return []
    from pydantic import TypeAdapter, ValidationError  # late: workers import this module too

    try:
        return TypeAdapter(list[Switch]).validate_python(findings["switches"])
    except ValidationError:
        return []
