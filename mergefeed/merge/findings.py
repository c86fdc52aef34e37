"""The results of a merge that the report shows to the publisher."""

from dataclasses import dataclass, field
from datetime import date

from .differences import Difference


@dataclass
class Note:
    """A report message about data that was omitted, could not be merged, or needs review."""

    kind: str
    message: str
    count: int = 1
    examples: list[str] = field(default_factory=list)
    warning: bool = True


@dataclass
class Change:
    count: int = 0
    examples: list[str] = field(default_factory=list)


@dataclass
class Switch:
    """The changes on the date when one version replaces another."""

    day: date
    before: str
    after: str
    changes: dict[str, Change] = field(default_factory=dict)
    difference: Difference | None = None  # set only for the switches nearest to today
    key: str = ""  # a hash of both versions' content, so that the next run can reuse this result


@dataclass
class StopShift:
    """A stop whose position changes in the next version."""

    stop_id: str
    name: str | None
    version: str
    lat: float
    lon: float
    metres: float
    merged: bool


@dataclass
class ReplacedLabel:
    """A rider-facing value that the output takes from a version nearer to the leading one.

    The replacement also applies on the dates of the version that had another value.
    """

    table: str
    id: str  # the output id
    column: str
    version: str  # the nearest version whose value was replaced
    was: str | None
    now: str | None


@dataclass
class SplitStop:
    """A stop that has the same id in consecutive versions, and is two stops in the output."""

    stop_id: str
    name: str | None
    day: date  # the date of the switch
    before: str  # the output ids before and after the switch
    after: str
    cause: str
    linked: bool


@dataclass
class StationCandidate:
    """A suggested row for the CSV file that GroupStops reads."""

    station_id: str
    station_name: str
    stop_id: str
    stop_name: str


@dataclass
class MergeFindings:
    merged: dict[str, int] = field(default_factory=dict)  # the number of merged rows, by table
    gaps: list[tuple[date, date]] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)
    shifts: list[StopShift] = field(default_factory=list)
    # A sample of stop positions, as the background of the map of `shifts`.
    stops: list[tuple[float, float]] = field(default_factory=list)
    labels: list[ReplacedLabel] = field(default_factory=list)
    twins: list[SplitStop] = field(default_factory=list)
    station_candidates: list[StationCandidate] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
