"""Groups stops from several sources under a common parent station."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from .._support.formatting import MAX_EXAMPLES, format_count
from ..errors import ConfigError, DataError
from .base import BuiltInTask, TaskRuntime

if TYPE_CHECKING:
    from ..transforms.station_clustering import RootStop


@dataclass
class GroupStops(BuiltInTask):
    """Assigns a parent station to the stops in `resource`, or to nearby stops with similar names.

    The CSV resource has the columns `station_id`, `stop_id` and optionally `station_name`. If a
    stop already has a parent station, all stops of that station move with it.
    """

    resource: str | None = None
    distance: float | None = None  # maximum distance from a group's first stop, in meters

    def __post_init__(self) -> None:
        if bool(self.resource) == (self.distance is not None):
            raise ConfigError("GroupStops requires exactly one of resource and distance")
        if not 0 <= (self.distance or 0) <= 10_000:
            raise ConfigError(f"distance must be from 0 to 10,000 m, got {self.distance}")

    def execute(self, r: TaskRuntime) -> None:
        from ..transforms import station_clustering

        root_stops = station_clustering.read_root_stops(r.context.finish_edits())
        if self.resource:
            assignments = list(_read_assignments(r, self.resource))
        else:
            candidates = station_clustering.find_candidates(
                r.context.store, root_stops, self.distance or 0
            )
            assignments = [(row.station_id, row.station_name, row.stop_id) for row in candidates]
        # In reverse order, so that a station's first non-empty name wins.
        station_names = {station_id: name for station_id, name, _ in reversed(assignments) if name}
        members = _collect_members(r, root_stops, assignments)
        _assign_parent_stations(r, members, station_names, root_stops)


def _read_assignments(r: TaskRuntime, resource: str) -> Iterator[tuple[str, str, str]]:
    """Yield (station_id, station_name, stop_id) for each row of the CSV `resource`."""
    file = r.resources[resource]
    for row in file.csv(columns=["station_id", "stop_id"], optional=["station_name"]):
        station_id, stop_id = row["station_id"], row["stop_id"]
        if not station_id or not stop_id:
            raise DataError(
                f"{resource}: the row with {station_id or stop_id!r} must have both "
                "station_id and stop_id"
            )
        yield station_id, row.get("station_name", ""), stop_id


def _collect_members(
    r: TaskRuntime, root_stops: dict[str, "RootStop"], assignments: list[tuple[str, str, str]]
) -> dict[str, list["RootStop"]]:
    """Return the root stops by station id. Skip those that cannot be grouped, with a warning."""
    station_id_by_stop: dict[RootStop, str] = {}
    members: dict[str, list[RootStop]] = defaultdict(list)
    skipped = []
    for station_id, _, stop_id in assignments:
        stop, station = root_stops.get(stop_id), root_stops.get(station_id)
        if station and (station.stop_id != station_id or not station.is_station):
            raise DataError(
                f"{station_id} cannot be a station_id: it is the id of a stop, not a station"
            )
        # The existing station, or else its first member, determines what is compatible.
        reference_stop = station or next(iter(members[station_id]), stop)
        if not stop or not reference_stop:
            skipped.append(f"{stop_id} (it is not in the feed)")
        elif reason := stop.exclusion_reason or reference_stop.exclusion_reason:
            skipped.append(f"{stop_id if stop.exclusion_reason else station_id} ({reason})")
        elif stop.timezone != reference_stop.timezone:
            skipped.append(f"{stop_id} (its stop_timezone differs from the station's)")
        elif stop in station_id_by_stop and station_id_by_stop[stop] != station_id:
            raise DataError(
                f"{stop_id} is assigned to both {station_id_by_stop[stop]} and {station_id}"
            )
        elif stop not in station_id_by_stop:
            station_id_by_stop[stop] = station_id
            members[station_id].append(stop)
    if skipped:
        examples = ", ".join(skipped[:MAX_EXAMPLES])
        r.logger.warning("%s not grouped: %s", format_count(len(skipped), "stop"), examples)
    return {station_id: group for station_id, group in members.items() if group}


def _assign_parent_stations(
    r: TaskRuntime,
    members: dict[str, list["RootStop"]],
    station_names: dict[str, str],
    root_stops: dict[str, "RootStop"],
) -> None:
    """Create the missing stations, set parent_station, and merge member stations into theirs."""
    from ..editing.join_rows import join_rows

    if not members:
        return
    new_stations = [
        (
            station_id,
            station_names.get(station_id, group[0].name),
            round(fmean(stop.position[0] for stop in group), 6),
            round(fmean(stop.position[1] for stop in group), 6),
            group[0].timezone,
        )
        for station_id, group in members.items()
        if station_id not in root_stops
    ]
    memberships = [(station_id, stop) for station_id, group in members.items() for stop in group]
    replaced_stations = {
        stop.stop_id: station_id for station_id, stop in memberships if stop.is_station
    }
    r.db.execute_many(
        """INSERT INTO stops (stop_id, stop_name, stop_lat, stop_lon, stop_timezone, location_type)
           VALUES (?, ?, ?, ?, ?, 1)""",
        new_stations,
    )
    r.db.execute(_PROPAGATE_WHEELCHAIR_BOARDING_SQL, [[*replaced_stations, *members]])
    r.db.execute_many(
        "UPDATE stops SET parent_station = ? WHERE stop_id = ?",
        [(station_id, stop.stop_id) for station_id, stop in memberships if not stop.is_station],
    )
    r.context.flush_edits()
    join_rows(r.context.edit_session.guard, "stops", replaced_stations)


# A stop with an empty or 0 wheelchair_boarding inherits its station's value. Move that value down
# to the current child stops, so that they keep it and new members do not inherit it.
_PROPAGATE_WHEELCHAIR_BOARDING_SQL = """
    UPDATE stops
    SET wheelchair_boarding = if(stops.stop_id = station.stop_id, NULL, station.wheelchair_boarding)
    FROM stops AS station
    WHERE station.stop_id IN (SELECT unnest(?::VARCHAR[]))
      AND station.wheelchair_boarding IS NOT NULL
      AND station.stop_id = coalesce(stops.parent_station, stops.stop_id)
      AND (stops.stop_id = station.stop_id
           OR coalesce(stops.wheelchair_boarding::VARCHAR, '0') = '0')"""
