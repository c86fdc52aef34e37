"""The result types of a semantic comparison of two feeds, which `diffing/` computes."""

from dataclasses import dataclass, field
from datetime import date

Position = tuple[float, float]  # latitude, longitude

TRIP_CHANGES = ("added", "removed", "retimed", "rerouted", "redated", "edited", "expired")
MAX_PLOTTED_STOPS = 1500  # per map in a report


@dataclass
class ComparedFeed:
    name: str
    feed_version: str | None
    first_day: date | None  # the first date with a trip
    last_day: date | None


@dataclass
class RowChange:
    """An added, removed or edited row.

    `change` can also be "moved" for a stop, and "renamed" for a stop or a route.
    """

    table: str
    change: str
    old: dict[str, str] | None  # the non-empty values, by column name
    new: dict[str, str] | None
    columns: list[str] = field(default_factory=list)  # the columns whose values differ
    metres: float | None = None  # the distance by which a stop moved

    # Set only for stops and routes:
    old_id: str | None = None
    new_id: str | None = None
    name: str = ""


@dataclass
class TripChange:
    change: str  # one of TRIP_CHANGES
    old_id: str | None
    new_id: str | None
    old_departure: str | None  # from the first stop, as HH:MM:SS
    new_departure: str | None


@dataclass
class RouteTrips:
    """The changes to the trips of one route."""

    old_id: str | None  # the route_id, or None if that feed lacks the route
    new_id: str | None
    name: str
    unchanged: int
    counts: dict[str, int]  # the number of trips per entry of TRIP_CHANGES
    changes: list[TripChange]
    # The stop positions of the most common stop pattern among the changed trips.
    old_path: list[Position] = field(default_factory=list)
    new_path: list[Position] = field(default_factory=list)


@dataclass
class DayChange:
    """A date that both feeds cover, on which their departures differ."""

    day: date
    old: int  # the number of departures
    new: int


@dataclass
class Difference:
    changed: bool
    old: ComparedFeed
    new: ComparedFeed
    counts: dict[str, int] = field(default_factory=dict)  # such as {"stops moved": 2}
    stops: list[RowChange] = field(default_factory=list)
    routes: list[RowChange] = field(default_factory=list)
    trips: list[RouteTrips] = field(default_factory=list)
    service: list[DayChange] = field(default_factory=list)
    fares: list[RowChange] = field(default_factory=list)
    transfers: list[RowChange] = field(default_factory=list)
    other: list[RowChange] = field(default_factory=list)
