"""Routes each leg, the part of a trip from one stop to the next."""

from collections import defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np

from .arrays import compute_distances_m, find_equal_pairs
from .elements import FloatArray, IntArray
from .graph import Graph
from .search import PathSearch
from .snapping import SnapPoints, snap_stops


class LegLines(NamedTuple):
    """The concatenated polylines of all legs. A leg without a route is a straight line."""

    points: FloatArray
    point_leg: IntArray  # per point: the index of its leg
    is_routed: IntArray  # per leg


def route_legs(graph: Graph, stops: FloatArray, legs: IntArray, max_snap_m: float) -> LegLines:
    """Return a polyline for each row of `legs`, which holds two indexes into `stops`."""
    snaps = snap_stops(graph, stops, max_snap_m)
    lines = _route_snapped_legs(graph, snaps, legs)
    unrouted_stops = np.unique(legs[~lines.is_routed])
    has_alternative = np.isin(unrouted_stops + len(stops), snaps.snap_index)
    retry_stops = unrouted_stops[has_alternative]
    if not len(retry_stops):
        return lines
    return _retry_with_alternatives(graph, snaps, legs, lines, retry_stops)


def _retry_with_alternatives(
    graph: Graph, snaps: SnapPoints, legs: IntArray, lines: LegLines, retry_stops: IntArray
) -> LegLines:
    """Return `lines`, updated for the `retry_stops` that move to their alternative snap point.

    A stop moves if that routes more of its legs, and no leg loses its route.
    """
    stop_count = len(snaps.position) // 2
    snap_choices = {stop: (stop, stop + stop_count) for stop in retry_stops.tolist()}
    is_affected = np.isin(legs, retry_stops).any(1)
    trial_legs: list[tuple[int, int]] = []
    legs_by_stop = defaultdict(list)
    for start, end in legs[is_affected].tolist():
        trial_legs += product(snap_choices.get(start, [start]), snap_choices.get(end, [end]))
        legs_by_stop[start].append((start, end))
        legs_by_stop[end].append((start, end))
    trial_lines = _route_snapped_legs(graph, snaps, np.array(trial_legs))
    is_trial_routed = dict(zip(trial_legs, trial_lines.is_routed.tolist(), strict=True))
    stop_snap = np.arange(stop_count)

    def find_routed_legs(stop: int) -> set[tuple[int, int]]:
        return {
            (start, end)
            for start, end in legs_by_stop[stop]
            if is_trial_routed[stop_snap[start], stop_snap[end]]
        }

    for stop, (nearest, alternative) in snap_choices.items():
        routed_before = find_routed_legs(stop)
        stop_snap[stop] = alternative
        if not find_routed_legs(stop) > routed_before:
            stop_snap[stop] = nearest

    # Select each leg's line from the concatenation of `lines` and `trial_lines`.
    line_by_trial_leg = {leg: len(legs) + index for index, leg in enumerate(trial_legs)}
    leg_line = np.arange(len(legs))
    snapped_legs = stop_snap[legs[is_affected]].tolist()
    leg_line[is_affected] = [line_by_trial_leg[start, end] for start, end in snapped_legs]
    point_line = np.append(lines.point_leg, len(legs) + trial_lines.point_leg)
    point_leg, point_index = find_equal_pairs(leg_line, point_line)
    points = np.concatenate([lines.points, trial_lines.points])
    is_routed = np.append(lines.is_routed, trial_lines.is_routed)
    return LegLines(points[point_index], point_leg, is_routed[leg_line])


def _route_snapped_legs(graph: Graph, snaps: SnapPoints, legs: IntArray) -> LegLines:
    """Return a polyline for each row of `legs`, which holds two snap point indexes."""
    starts, ends = snaps.position[legs.T]
    straight_m = compute_distances_m(starts, ends)
    max_length_m = np.maximum(4 * straight_m, straight_m + 1500)  # longer is an excessive detour
    is_routed = legs[:, 0] == legs[:, 1]
    is_snapped = np.isin(legs, snaps.snap_index).all(1)
    search = PathSearch(graph, snaps, legs, np.flatnonzero(is_snapped & ~is_routed))
    # Most legs are nearly straight, so the searches start with a low cost limit.
    for cost_limits in (1.5 * straight_m + 100, 2.5 * straight_m + 500, 2 * max_length_m + 1000):
        pending_legs = np.flatnonzero(is_snapped & ~is_routed)
        is_routed[search.find_paths(pending_legs, cost_limits)] = True

    path_points, path_point_leg = search.collect_path_points()
    point_leg = np.concatenate([np.arange(len(legs)), path_point_leg, np.arange(len(legs))])
    is_endpoint = np.repeat([True, False, True], [len(legs), len(path_points), len(legs)])
    order = np.argsort(point_leg, kind="stable")
    points = np.concatenate([starts, path_points, ends])[order]
    point_leg, is_endpoint = point_leg[order], is_endpoint[order]

    is_same_leg = point_leg[1:] == point_leg[:-1]
    segment_lengths_m = compute_distances_m(points[:-1], points[1:]) * is_same_leg
    is_routed &= np.bincount(point_leg[1:], segment_lengths_m) <= max_length_m + 1
    is_retained = is_endpoint | is_routed[point_leg]
    return LegLines(points[is_retained], point_leg[is_retained], is_routed)
