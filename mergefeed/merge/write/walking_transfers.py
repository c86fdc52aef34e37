"""Adds walking transfers between nearby stops of different agencies.

In a station with pathways, the walk follows the pathways and passes through an entrance.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from math import ceil
from typing import NamedTuple

from ...db import integrity
from ...geo.distance import Point, compute_distance_m
from ...geo.spatial_index import GridIndex, filter_near_other_sources
from ...gtfs.schema import BOARDING_AREA, ENTRANCE
from ..output import Output

_MINIMUM_TIME_TRANSFER_TYPE = 2


class _AccessPoint(NamedTuple):
    """A street-level entrance or exit of a stop, with the walking time between the two."""

    position: Point
    seconds: float = 0


class _Stop(NamedTuple):
    stop_id: str
    position: Point
    ranks: frozenset[int]  # the sources that serve the stop
    exits: list[_AccessPoint]
    entrances: list[_AccessPoint]

    @property
    def points(self) -> set[Point]:
        return {self.position, *(access.position for access in (*self.exits, *self.entrances))}


def add_walking_transfers(output: Output) -> None:
    inputs, settings = output.inputs, output.settings
    max_distance_m = max(settings.walking_transfers_m, settings.distance_between_similar_stops_m)
    has_positions = all(inputs.has_table("stops", column) for column in ("stop_lat", "stop_lon"))
    if len(inputs.feeds) == 1 or not has_positions:
        return
    transfer_rows = []
    for first, second in _find_nearby_pairs(output, max_distance_m):
        for start, end in ((first, second), (second, first)):
            durations = [
                exit_.seconds
                + compute_distance_m(exit_.position, entrance.position) / settings.walking_speed
                + entrance.seconds
                for exit_, entrance in product(start.exits, end.entrances)
            ]
            if durations:
                seconds = ceil(max(settings.min_transfer_time, min(durations)))
                transfer_rows.append(
                    (start.stop_id, end.stop_id, _MINIMUM_TIME_TRANSFER_TYPE, seconds)
                )
    if not transfer_rows:
        return
    columns = """from_stop_id VARCHAR, to_stop_id VARCHAR,
                 transfer_type INTEGER, min_transfer_time BIGINT"""
    table = inputs.create_table_from_rows("steps.walking_transfers", columns, transfer_rows)
    new_transfers = f"SELECT transfer_rows.* FROM {table} AS transfer_rows"
    if inputs.has_table("transfers", "from_stop_id"):
        new_transfers += " ANTI JOIN transfers USING (from_stop_id, to_stop_id)"
    output.store.append_query("transfers", new_transfers)


def _find_nearby_pairs(output: Output, max_distance_m: float) -> Iterator[tuple[_Stop, _Stop]]:
    """Yield the pairs of served stops within `max_distance_m` that have no source in common.

    The distance is measured between the stops or their access points.
    """
    served_stops = output.store.execute(f"""
        SELECT output_id, (stop_lat, stop_lon), list(DISTINCT rank)
        FROM (SELECT DISTINCT rank, id AS source_id FROM summaries.patterns WHERE id_kind = 'stop')
        JOIN {output.plan.ids["stop"]} USING (rank, source_id)
        JOIN (SELECT stop_id, stop_lat, stop_lon FROM stops) ON stop_id = output_id
        WHERE stop_lat + stop_lon IS NOT NULL
        GROUP BY ALL
        ORDER BY output_id""")
    exits, entrances = _find_access_points(output)
    stops = []
    for stop_id, position, ranks in served_stops:
        at_stop = [_AccessPoint(position)]
        access_points = exits.get(stop_id, at_stop), entrances.get(stop_id, at_stop)
        stops.append(_Stop(stop_id, position, frozenset(ranks), *access_points))
    all_points = [(stop, stop.ranks, point) for stop in stops for point in stop.points]
    candidates = {
        stop.stop_id: stop
        for stop in filter_near_other_sources(output.store, all_points, max_distance_m)
    }
    grid: GridIndex[_Stop] = GridIndex(max_distance_m)
    for stop in candidates.values():
        points = stop.points
        neighbors = {
            neighbor.stop_id: neighbor
            for point in points
            for _, neighbor in grid.find_nearby(point)
            if neighbor.ranks.isdisjoint(stop.ranks)
        }
        yield from ((stop, neighbor) for neighbor in neighbors.values())
        for point in points:
            grid.add(point, stop)


def _find_access_points(
    output: Output,
) -> tuple[dict[str, list[_AccessPoint]], dict[str, list[_AccessPoint]]]:
    """Return the exits and the entrances, by stop_id, for stations with pathways and entrances."""
    if not output.inputs.has_table("pathways"):
        return {}, {}
    import networkx

    layout = output.store.read_layout()
    stops = integrity.build_standard_table_sql(layout, "stops")
    pathways = integrity.build_standard_table_sql(layout, "pathways")
    nodes = {
        stop_id: (position, parent_id, location_type)
        for stop_id, position, parent_id, location_type in output.store.execute(f"""
            SELECT stop_id, if(stop_lat + stop_lon IS NULL, NULL, (stop_lat, stop_lon)),
                   parent_station, try_cast(location_type AS INTEGER)
            FROM {stops}
            WHERE stop_id IN (SELECT unnest([from_stop_id, to_stop_id]) FROM {pathways})""")
    }
    pathway_graph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
    for start, end, is_bidirectional, seconds, length in output.store.execute(f"""
        SELECT from_stop_id, to_stop_id, is_bidirectional::VARCHAR = '1',
               try_cast(traversal_time AS DOUBLE), try_cast(length AS DOUBLE)
        FROM {pathways}"""):
        if start in nodes and end in nodes:
            endpoints = nodes[start][0], nodes[end][0]
            length = length or (compute_distance_m(*endpoints) if all(endpoints) else 0)
            seconds = max(0, seconds or length / output.settings.walking_speed)
            pathway_graph.add_edge(start, end, weight=seconds)
            if is_bidirectional:
                pathway_graph.add_edge(end, start, weight=seconds)

    exits: dict[str, list[_AccessPoint]] = defaultdict(list)
    entrances: dict[str, list[_AccessPoint]] = defaultdict(list)
    for entrance_id, (position, _, location_type) in nodes.items():
        if location_type != ENTRANCE or not position or entrance_id not in pathway_graph:
            continue
        for access_points, graph in (
            (entrances, pathway_graph),
            (exits, pathway_graph.reverse(copy=False)),
        ):
            durations = networkx.single_source_dijkstra_path_length(graph, entrance_id)
            for node_id, seconds in durations.items():
                _, parent_id, node_type = nodes[node_id]
                stop_id = parent_id if node_type == BOARDING_AREA else node_id
                access_points[stop_id].append(_AccessPoint(position, seconds))
    # A stop that is reachable in only one direction gets an empty list for the other.
    stop_ids = exits.keys() | entrances.keys()
    exits_by_stop = {stop_id: exits[stop_id] for stop_id in stop_ids}
    entrances_by_stop = {stop_id: entrances[stop_id] for stop_id in stop_ids}
    return exits_by_stop, entrances_by_stop
