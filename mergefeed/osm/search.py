"""Finds the shortest paths of many legs at once.

One call to scipy's Dijkstra costs as much as a pass over the whole graph, while the search for one
leg covers a few blocks. So each call starts from many sources, chosen so that none interferes with
another's search.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from .arrays import expand_ranges, find_equal_pairs
from .elements import FloatArray, IntArray
from .graph import Graph
from .snapping import SnapPoints, build_bounding_boxes

_BOX_BATCH_SIZE = 1000


class PathSearch:
    """A graph extended with vertices for the snap points, and the paths found in it so far.

    Each snap point gets a source and a sink vertex. The other added vertices are partial edges:
    from a snap point, to a snap point, or between two snap points on the same street.
    """

    def __init__(
        self, graph: Graph, snaps: SnapPoints, legs: IntArray, searchable_legs: IntArray
    ) -> None:
        """`legs` holds pairs of snap point indexes, and `searchable_legs` indexes into `legs`."""
        self._graph, self._snaps, self._legs = graph, snaps, legs
        # Per vertex: its first point, last point and direction.
        self._point_ranges: list[tuple[IntArray, IntArray, IntArray]] = []
        # Per vertex of a path: the leg, a sequence number and the vertex.
        self._path_steps = [np.empty((3, 0), np.int64)]
        edge_count = len(graph.edge_street)
        street_ends = graph.first_point[graph.edge_street], graph.last_point[graph.edge_street]
        edge_start, edge_end = np.where(graph.edge_direction > 0, street_ends, street_ends[::-1])
        self._add_vertices(edge_start, edge_end, graph.edge_direction)
        # Sources and sinks have no points: their range, from 1 up to 0, is empty.
        zeros = np.zeros(len(snaps.position), np.int64)
        self._sources = self._add_vertices(zeros + 1, zeros, zeros + 1)
        self._sinks = self._add_vertices(zeros + 1, zeros, zeros + 1)
        # Each group of arcs is three arrays: tail vertices, head vertices and costs.
        turn_arcs = graph.turn_from, graph.turn_to, graph.turn_cost
        arcs = [turn_arcs]

        # These arrays have one row for each combination of a snap point and an edge it lies on.
        snap_row, edge = find_equal_pairs(snaps.street, graph.edge_street)
        snap = snaps.snap_index[snap_row]
        direction = graph.edge_direction[edge]
        end_cost = graph.cumulative_cost[edge_end[edge]]
        remaining_cost = np.abs(end_cost - snaps.cumulative_cost[snap_row])
        next_point = snaps.previous_point[snap_row] + (direction > 0)
        # A path cannot start on a copied edge, which is reserved for one particular approach.
        is_original = graph.original_edge[edge] == edge

        # From a snap point to the end of its edge, and then into the turns there.
        departures = self._add_vertices(next_point, edge_end[edge], direction)
        sources = self._sources[snap[is_original]]
        arcs.append((sources, departures[is_original], remaining_cost[is_original]))
        row, turn = _find_equal_pairs_sparse(edge, graph.turn_from, edge_count)
        departure_turn_arcs = departures[row], graph.turn_to[turn], graph.turn_cost[turn]
        arcs.append(departure_turn_arcs)

        # From the start of an edge to a snap point on it.
        arrivals = self._add_vertices(edge_start[edge], next_point - direction, direction)
        arcs.append((arrivals, self._sinks[snap], np.zeros(len(snap))))
        # Every turn into the edge, from a whole edge or from a departure, can end at the point.
        for tails, heads, costs in (turn_arcs, departure_turn_arcs):
            row, turn = _find_equal_pairs_sparse(edge, heads, edge_count)
            arrival_cost = np.maximum(costs[turn] - remaining_cost[row], 0)
            arcs.append((tails[turn], arrivals[row], arrival_cost))

        # From a leg's start directly to its end, if that lies ahead on the same edge.
        original_snap = np.where(is_original, snap, -1)
        leg, start_row = find_equal_pairs(legs[searchable_legs, 0], original_snap)
        pair, end_row = find_equal_pairs(legs[searchable_legs[leg], 1], snap)
        start_row = start_row[pair]
        is_ahead = edge[start_row] == edge[end_row]
        is_ahead &= remaining_cost[start_row] > remaining_cost[end_row] - 1e-6
        start_row, end_row = start_row[is_ahead], end_row[is_ahead]
        last_point = next_point[end_row] - direction[end_row]
        direct = self._add_vertices(next_point[start_row], last_point, direction[start_row])
        direct_cost = np.abs(remaining_cost[start_row] - remaining_cost[end_row])
        arcs.append((self._sources[snap[start_row]], direct, direct_cost))
        arcs.append((direct, self._sinks[snap[end_row]], np.zeros(len(end_row))))

        tails, heads, costs = map(np.concatenate, zip(*arcs, strict=True))
        vertex_count = self._count_vertices()
        coordinates = tails.astype(np.int32), heads.astype(np.int32)
        self._matrix = csr_array((costs, coordinates), (vertex_count, vertex_count))

    def _count_vertices(self) -> int:
        return sum(len(first_point) for first_point, *_ in self._point_ranges)

    def _add_vertices(
        self, first_point: IntArray, last_point: IntArray, direction: IntArray
    ) -> IntArray:
        """Add a vertex for each range of points, and return the vertex indexes."""
        first_vertex = self._count_vertices()
        self._point_ranges.append((first_point, last_point, direction))
        return first_vertex + np.arange(len(first_point))

    def find_paths(self, pending_legs: IntArray, cost_limits: FloatArray) -> IntArray:
        """Search, and return those of `pending_legs` that have a path within their cost limit."""
        starts, ends = self._legs[pending_legs].T
        source_limits = np.zeros(len(self._sources))
        np.maximum.at(source_limits, starts, cost_limits[pending_legs])
        # A call takes one limit, so a source with a lower one starts with the difference as a cost.
        matrix, max_limit = self._matrix, source_limits.max()
        row_offsets = matrix.indptr[self._sources[0] : self._sources[-1] + 2]
        source_arcs = slice(row_offsets[0], row_offsets[-1])
        original_costs = matrix.data[source_arcs].copy()
        matrix.data[source_arcs] += np.repeat(max_limit - source_limits, np.diff(row_offsets))
        solved_legs = [pending_legs[:0]]
        for group in _group_independent_legs(self._snaps.position, starts, ends, source_limits):
            sources, sinks = self._sources[starts[group]], self._sinks[ends[group]]
            _, predecessors, nearest_source = dijkstra(
                matrix,
                indices=np.unique(sources),
                return_predecessors=True,
                limit=max_limit,
                min_only=True,
            )
            is_reached = nearest_source[sinks] == sources
            solved_legs.append(pending_legs[group][is_reached])
            self._trace_paths(solved_legs[-1], sinks[is_reached], predecessors)
        matrix.data[source_arcs] = original_costs
        return np.concatenate(solved_legs)

    def _trace_paths(self, legs: IntArray, sinks: IntArray, predecessors: IntArray) -> None:
        """Record the vertices of each leg's path, following `predecessors` back from its sink."""
        vertices = sinks
        sequence = 0
        while len(legs):
            sequence -= 1
            self._path_steps.append(np.stack([legs, np.full(len(legs), sequence), vertices]))
            vertices = predecessors[vertices]
            legs, vertices = legs[vertices >= 0], vertices[vertices >= 0]

    def collect_path_points(self) -> tuple[FloatArray, IntArray]:
        """Return the points of all paths in order, and the leg index of each point."""
        leg, sequence, vertex = np.concatenate(self._path_steps, axis=1)
        order = np.lexsort((sequence, leg))
        range_columns = map(np.concatenate, zip(*self._point_ranges, strict=True))
        first_point, last_point, direction = (column[vertex[order]] for column in range_columns)
        step, offset = expand_ranges(np.maximum((last_point - first_point) * direction + 1, 0))
        return self._graph.points[first_point[step] + offset * direction[step]], leg[order][step]


def _find_equal_pairs_sparse(
    left: IntArray, right: IntArray, value_limit: int
) -> tuple[IntArray, IntArray]:
    """Like `find_equal_pairs`, but sort only the values of `right` that occur in `left`.

    All values must be below `value_limit`.
    """
    is_in_left = np.zeros(value_limit, bool)
    is_in_left[left] = True
    candidates = np.flatnonzero(is_in_left[right])
    left_index, candidate_index = find_equal_pairs(left, right[candidates])
    return left_index, candidates[candidate_index]


def _group_independent_legs(
    positions: FloatArray, starts: IntArray, ends: IntArray, source_limits: FloatArray
) -> Iterator[IntArray]:
    """Partition the legs into groups in which no source can reach the target of another source.

    `starts` and `ends` hold each leg's snap points. Each group is an array of indexes into them.
    """
    targets_by_source: dict[int, list[int]] = defaultdict(list)
    for source, target in zip(starts.tolist(), ends.tolist(), strict=True):
        targets_by_source[source].append(target)
    sources, targets = np.unique(starts), np.unique(ends)
    tree = shapely.STRtree(shapely.points(positions[targets]))
    # Two bit masks per snap point: the groups that can reach it, and those that target it.
    reaching_groups, targeting_groups = [0] * len(positions), [0] * len(positions)
    source_group = np.zeros(len(positions), np.int64)
    for batch_start in range(0, len(sources), _BOX_BATCH_SIZE):
        batch = sources[batch_start : batch_start + _BOX_BATCH_SIZE]
        boxes = build_bounding_boxes(positions[batch], source_limits[batch])
        box_index, target_index = tree.query(boxes)
        offsets = np.searchsorted(box_index, range(len(batch) + 1)).tolist()
        targets_in_boxes = targets[target_index].tolist()
        for source, low, high in zip(batch.tolist(), offsets, offsets[1:], strict=False):
            nearby_targets = targets_in_boxes[low:high]
            conflicts = 0
            for target in nearby_targets:
                conflicts |= targeting_groups[target]
            for target in targets_by_source[source]:
                conflicts |= reaching_groups[target]
            group_bit = ~conflicts & (conflicts + 1)  # the lowest bit that is not set
            source_group[source] = group_bit.bit_length()
            for target in nearby_targets:
                reaching_groups[target] |= group_bit
            for target in targets_by_source[source]:
                targeting_groups[target] |= group_bit
    groups = range(1, source_group.max() + 1)
    return (np.flatnonzero(source_group[starts] == group) for group in groups)
