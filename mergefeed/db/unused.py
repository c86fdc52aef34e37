"""Decides which stops to delete when no trip serves them. Both the merge and tasks use this."""

from collections.abc import Collection, Iterator, Mapping
from typing import Protocol, TypeVar

from ..gtfs.schema import PLATFORM, STATION

_MAX_HIERARCHY_DEPTH = 3  # station, platform, boarding area


class StopNode(Protocol):
    """A stop as a node of the `parent_station` hierarchy."""

    @property
    def stop_id(self) -> str: ...
    @property
    def parent_id(self) -> str | None: ...
    @property
    def location_type(self) -> int: ...


S = TypeVar("S", bound=StopNode)


def iter_stop_layers(stops: Mapping[str, S]) -> Iterator[list[S]]:
    """Yield the stops by depth in the hierarchy: stations, then platforms, then boarding areas.

    Stops in a `parent_station` cycle are in the last layer.
    """
    visited_ids: set[str] = set()
    remaining = list(stops.values())
    while remaining:
        layer = [s for s in remaining if s.parent_id not in stops or s.parent_id in visited_ids]
        if not layer:  # only cycles and their descendants remain
            layer = remaining
        visited_ids.update(stop.stop_id for stop in layer)
        remaining = [stop for stop in remaining if stop.stop_id not in visited_ids]
        yield layer


def find_station_id(stop_id: str | None, stops: Mapping[str, StopNode]) -> str | None:
    """Return the id of the station that is the stop itself or its ancestor, or None."""
    for _ in range(_MAX_HIERARCHY_DEPTH):
        if stop_id is None or stop_id not in stops:
            return None
        if stops[stop_id].location_type == STATION:
            return stop_id
        stop_id = stops[stop_id].parent_id
    return None


def find_unused_stops(
    stops: Mapping[str, StopNode], unserved_ids: Collection[str], pathway_stop_ids: Collection[str]
) -> set[str]:
    """Return the ids of the stops to delete, given the `unserved_ids` that have no stop times.

    A station is deleted with its last platform, and so are its other descendants. A retained
    station that contains any of `pathway_stop_ids` keeps all of its platforms, because the path to
    a served platform may pass through an unserved one.
    """
    unused_ids = set(unserved_ids)
    platforms = [s for s in stops.values() if s.parent_id and s.location_type == PLATFORM]
    unused_ids |= {s.parent_id for s in platforms if s.parent_id and s.stop_id in unserved_ids}
    unused_ids -= {s.parent_id for s in platforms if s.stop_id not in unserved_ids}
    pathway_station_ids = {find_station_id(stop_id, stops) for stop_id in pathway_stop_ids}
    for layer in iter_stop_layers(stops):
        for stop in layer:
            if stop.parent_id in unused_ids:
                unused_ids.add(stop.stop_id)
            elif stop.parent_id and stop.parent_id in pathway_station_ids:
                unused_ids.discard(stop.stop_id)
    return unused_ids
