"""Snaps each stop to the nearest point of the street network."""

from typing import Any, NamedTuple

import numpy as np
import shapely

from .arrays import METERS_PER_DEGREE, compute_offsets_m, expand_ranges
from .elements import FloatArray, IntArray
from .graph import Graph

_MAX_ALTERNATIVE_EXTRA_M = 20  # how much farther than the nearest point the alternative may be
_STREET_BATCH_SIZE = 200_000


class SnapPoints(NamedTuple):
    """For N stops, snap point i is the nearest to stop i, and N + i is that stop's alternative.

    On a divided street or a double track, the nearest way may be one-way in the wrong direction.
    The alternative is the nearest point on a way that does not share that direction.
    """

    position: FloatArray  # per snap point; the stop's position if there is no such point
    # The other arrays have one row per street that a snap point lies on: several at a junction.
    snap_index: IntArray
    street: IntArray
    previous_point: IntArray  # the street's last point before the snap point
    cumulative_cost: FloatArray  # on the scale of Graph.cumulative_cost


def build_bounding_boxes(points: FloatArray, radius_m: FloatArray | float) -> Any:
    """Return a box for each point that contains every position within `radius_m` of it."""
    lat_radius = radius_m / METERS_PER_DEGREE
    max_lat = np.minimum(np.abs(points[:, 0]) + lat_radius, 89.99)
    lon_radius = lat_radius / np.cos(np.radians(max_lat))
    lat, lon = points.T
    return shapely.box(lat - lat_radius, lon - lon_radius, lat + lat_radius, lon + lon_radius)


def snap_stops(graph: Graph, stops: FloatArray, max_distance_m: float) -> SnapPoints:
    """Return the snap points of `stops` on the streets within `max_distance_m` of them."""
    # The candidates: the projection of each stop onto every segment of every nearby street.
    stop, street = _find_nearby_streets(graph, stops, max_distance_m)
    pair, offset = expand_ranges(graph.last_point[street] - graph.first_point[street])
    stop, street = stop[pair], street[pair]
    point = graph.first_point[street] + offset
    start, end = graph.points[point], graph.points[point + 1]
    segment, to_stop = compute_offsets_m(start, end), compute_offsets_m(start, stops[stop])
    fraction = np.clip((segment * to_stop).sum(1) / np.maximum((segment**2).sum(1), 1e-9), 0, 1)
    distance = np.hypot(*(to_stop - fraction[:, None] * segment).T)

    def select_nearest(candidates: IntArray) -> IntArray:
        """Return the nearest of `candidates` for each stop."""
        order = np.lexsort((point[candidates], distance[candidates], stop[candidates]))
        candidates = candidates[order]
        return candidates[np.diff(stop[candidates], prepend=-1) > 0]

    in_range = np.flatnonzero(distance <= max_distance_m)
    nearest_candidates = select_nearest(in_range)
    nearest_by_stop = np.zeros(len(stops), np.int64)
    nearest_by_stop[stop[nearest_candidates]] = nearest_candidates
    nearest = nearest_by_stop[stop[in_range]]  # for each candidate in range, its stop's nearest

    # If the nearest street is one-way, the alternative is the nearest without that direction.
    is_original = graph.original_edge == np.arange(len(graph.original_edge))
    # 1 or -1 for a one-way street, and 0 for a two-way street.
    one_way = np.bincount(graph.edge_street, graph.edge_direction * is_original)[street]
    heading = segment * one_way[:, None]
    is_opposite = (one_way[nearest] != 0) & ((heading[in_range] * heading[nearest]).sum(1) <= 0)
    is_close = distance[in_range] <= distance[nearest] + _MAX_ALTERNATIVE_EXTRA_M
    alternatives = select_nearest(in_range[is_opposite & is_close])

    # At a junction, the snap point lies on every street that touches it.
    projection = start + fraction[:, None] * (end - start)
    touching = in_range[np.abs(projection[in_range] - projection[nearest]).max(1) < 1e-9]
    selected = np.append(touching, alternatives)
    snap_index = np.append(stop[touching], stop[alternatives] + len(stops))
    position = np.tile(stops, (2, 1))
    position[snap_index] = projection[selected]
    previous_point = point[selected]
    start_cost = graph.cumulative_cost[previous_point]
    segment_cost = graph.cumulative_cost[previous_point + 1] - start_cost
    cumulative_cost = start_cost + fraction[selected] * segment_cost
    return SnapPoints(position, snap_index, street[selected], previous_point, cumulative_cost)


def _find_nearby_streets(
    graph: Graph, stops: FloatArray, max_distance_m: float
) -> tuple[IntArray, IntArray]:
    """Return the index pairs of a stop and a street that may be within `max_distance_m` of it."""
    tree = shapely.STRtree(build_bounding_boxes(stops, max_distance_m))
    pairs = [np.empty((2, 0), np.int64)]
    for batch_start in range(0, len(graph.first_point), _STREET_BATCH_SIZE):
        batch = slice(batch_start, batch_start + _STREET_BATCH_SIZE)
        first_point, last_point = graph.first_point[batch], graph.last_point[batch]
        line, offset = expand_ranges(last_point - first_point + 1)
        lines = shapely.linestrings(graph.points[first_point[line] + offset], indices=line)
        pairs.append(tree.query(lines) + np.array([[batch_start], [0]]))
    street, stop = np.concatenate(pairs, axis=1)
    return stop, street
