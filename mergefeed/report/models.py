"""The data model of a run's report. Each field name is a key of report.json."""

import logging
from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ..engine.stage import StageRecord
from ..engine.validator import Validation
from ..gtfs.days import DayCounts, Span, add_days
from ..gtfs.service_loss import count_days_left
from ..merge.differences import Difference
from ..merge.findings import (
    Note,
    ReplacedLabel,
    SplitStop,
    StationCandidate,
    StopShift,
    Switch,
)
from ..workspace.records import Licence

logger = logging.getLogger("mergefeed.run")

_MAX_DAYS_FROM_TODAY = 3 * 366  # the range of `trips_per_day`, in each direction


# These models do not defer their schemas. Every run needs them all, and an outer model reuses the
# schemas of its inner ones only if those are complete.


class Problem(BaseModel):
    """A condition that every run reports until someone resolves it."""

    kind: Literal["held", "fallback", "failed", "undelivered", "expiring", "expired"]
    message: str
    version: str | None = None
    accept_with: str | None = None  # the flag that publishes the held data

    @property
    def needs_attention(self) -> bool:
        return self.kind != "expiring"

    def __str__(self) -> str:
        if self.accept_with:
            return f"{self.message}. If that is right, run again with {self.accept_with}"
        return self.message


class VersionReport(BaseModel):
    version: str
    start: date | None = None  # of the window; None leaves that side open
    end: date | None = None
    interruptions: list[tuple[date | None, date | None]] = []  # by temporary versions
    start_date: date | None = None
    start_source: str = ""
    feed_version: str | None = None  # from the version's own feed_info.txt
    leading: bool = False
    stands_in: bool = False  # True for a fallback: the newest content is unavailable or held
    status: Literal["cached", "built", "to build", "held", "failed"] = "cached"
    reasons: list[str] = []
    seconds: float = 0
    warnings: list[str] = []
    error: str | None = None


class FeedReport(BaseModel):
    """A merged feed: one source's, or the region's."""

    reasons: list[str] = []  # why it was merged in this run; empty if it was not
    changed: bool = False  # whether the merge changed the bytes of an output
    seconds: float = 0
    merged_at: datetime | None = None
    outputs: list[str] = []
    rows: dict[str, int] = {}
    merged: dict[str, int] = {}
    first_day: date | None = None
    last_day: date | None = None
    days_left: int = 0
    trips_per_day: dict[date, int] = {}
    gaps: list[tuple[date, date]] = []
    made_up_days: list[tuple[date, date]] = []  # the periods that ExtendCalendars added
    difference: Difference | None = None  # from the feed that was published before this run
    switches: list[Switch] = []
    shifts: list[StopShift] = []
    stops: list[tuple[float, float]] = []
    labels: list[ReplacedLabel] = []
    twins: list[SplitStop] = []
    station_candidates: list[StationCandidate] = []
    notes: list[Note] = []
    validation: Validation | None = None

    @classmethod
    def from_stage_record(
        cls, record: StageRecord, today: date, reasons: list[str]
    ) -> "FeedReport":
        """Build the report of a merge. `reasons` is empty if it ran in an earlier run."""
        result = record.result
        service_fields = _summarize_service(result.trips_per_day, today)
        findings = result.findings if reasons else result.findings | {"difference": None}
        try:
            report = cls.model_validate(findings | service_fields)
        except ValidationError as error:  # the record is corrupt, or another release wrote it
            logger.warning("the report omits the merge's findings, which are invalid: %s", error)
            report = cls.model_validate(service_fields)
        report.notes += [Note("task", message) for message in result.warnings]
        report.merged_at = record.finished_at
        report.outputs = list(result.outputs)
        report.rows = result.row_counts
        report.validation = result.validation
        report.made_up_days = list(result.extended_periods)
        if reasons:
            report.reasons = reasons
            report.changed = result.has_changed_output or not result.outputs
            report.seconds = round(result.seconds, 3)
        return report

    @classmethod
    def from_trip_counts(cls, trips: DayCounts, today: date) -> "FeedReport":
        """Build the report of a feed for which only the trip counts are known."""
        return cls.model_validate(_summarize_service(trips, today))


def _summarize_service(trips: DayCounts, today: date) -> dict[str, Any]:
    """Return the fields of FeedReport that are derived from `trips`."""
    if not trips:
        return {}
    days = trips.find_days()
    center = min(max(today, days.first), days.last)
    start = max(days.first, add_days(center, -_MAX_DAYS_FROM_TODAY))
    end = min(days.last, add_days(center, _MAX_DAYS_FROM_TODAY))
    return {
        "first_day": days.first,
        "last_day": days.last,
        "days_left": count_days_left(trips, today),
        "trips_per_day": {day: trips[day] for day in Span(start, end).to_days()},
    }


class SourceReport(BaseModel):
    name: str
    status: Literal["updated", "unchanged", "stale", "failed", "planned"] = "unchanged"
    error: str | None = None
    problems: list[Problem] = []
    today: date | None = None
    bytes: int = 0  # fetched in this run
    seconds: float = 0
    licence: Licence | None = None  # if it is from a catalogue
    versions: list[VersionReport] = []
    feed: FeedReport | None = None

    @property
    def needs_attention(self) -> bool:
        return any(problem.needs_attention for problem in self.problems)


class RunReport(BaseModel):
    """The data of a whole run. `Report` adds the methods that render it."""

    format: int = 1
    mergefeed: str
    started: datetime
    seconds: float = 0
    status: Literal["published", "up to date", "stale", "failed", "planned"] = "failed"
    error: str | None = None
    problems: list[Problem] = []  # of the regional feed itself, and of publishing
    delivered: list[str] = []  # the delivery steps that this run completed
    sources: list[SourceReport] = []
    left_out: dict[str, str] = {}  # by catalogue feed id, the reason why it is not a source
    region: FeedReport | None = None

    @property
    def failed_sources(self) -> list[SourceReport]:
        """The sources that failed, including those that fell back on cached data."""
        return [source for source in self.sources if source.error]

    @property
    def needs_attention(self) -> bool:
        """Whether any problem needs attention. The command then exits with status 3."""
        return any(problem.needs_attention for _, problem in self.list_problems())

    @property
    def is_regional(self) -> bool:
        return len(self.sources) != 1 or self.region is not None

    def list_problems(self) -> list[tuple[str, Problem]]:
        """Return each problem with its source's name, or "" for a sole source or the run."""
        source_problems = [
            (source.name if self.is_regional else "", problem)
            for source in self.sources
            for problem in source.problems
        ]
        return source_problems + [("", problem) for problem in self.problems]
