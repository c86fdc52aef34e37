"""Builds the routing graph of one vehicle profile as arrays, cache_path by the map file's hash.

A *street* runs from one junction to the next, and an *edge* is a street in one direction. Edges
are the graph's vertices and turns are its arcs, so a forbidden turn is a missing arc.
"""

import os
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from .._support import files
from ..errors import DataError
from .arrays import compute_offsets_m, find_equal_pairs
from .elements import Batch, FloatArray, IntArray, Relation, Select, Way
from .profiles import PROFILES, Profile
from .reader import read_osm_sync
from .restrictions import TurnTable

_CACHE_TTL_SECONDS = 30 * 86400


@dataclass
class Graph:
    """A routing graph. Points, streets and edges are identified by their array indexes."""

    points: FloatArray  # the latitude and longitude of the points of all ways, concatenated
    cumulative_cost: FloatArray  # per point: the total cost of all segments before it
    first_point: IntArray  # per street
    last_point: IntArray  # per street
    edge_street: IntArray
    edge_direction: IntArray  # 1 if the edge runs from the street's first point to its last, or -1
    original_edge: IntArray  # the edge itself, unless it is a copy made for a restriction
    turn_from: IntArray
    turn_to: IntArray
    turn_cost: FloatArray  # includes the cost of the edge `turn_to`


def load_graph(path: Path, profile: str, cache_directory: Path, code_hash: str) -> Graph:
    """Return the graph of the map at `path` for `profile`, from the cache if possible.

    `code_hash` identifies the code that builds graphs, and is part of the cache key.
    """
    cache_directory.mkdir(parents=True, exist_ok=True)
    content_hash = files.compute_sha256(path)
    cache_path = cache_directory / f"{content_hash[:32]}-{code_hash[:8]}-{profile}.npz"
    # Versions are built in parallel. The first builds the graph, and the others wait for it.
    with FileLock(cache_directory / f"{profile}.lock"):
        graph = _read_cached_graph(cache_path)
        if not graph:
            graph = _build_graph(path, PROFILES[profile])
            temp_path = cache_directory / f"{profile}.tmp"
            with temp_path.open("wb") as file:
                np.savez(file, **vars(graph))
            temp_path.replace(cache_path)  # no fsync: the zip checksums detect corruption
            _delete_expired_graphs(cache_directory, profile)
    return graph


def _read_cached_graph(cache_path: Path) -> Graph | None:
    read_errors = (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile)
    with suppress(*read_errors), cache_path.open("rb") as file, np.load(file) as arrays:
        graph = Graph(**arrays)
        os.utime(cache_path)  # postpones its expiry
        return graph
    return None


def _build_graph(path: Path, profile: Profile) -> Graph:
    builder = _GraphBuilder(profile)
    keys = [profile.key, "restriction", *(f"restriction:{mode}" for mode in profile.modes)]
    read_osm_sync(path, Select(("way", "relation"), keys, locations=True), builder.add_batch)
    return builder.build_graph()


def _delete_expired_graphs(cache_directory: Path, profile: str) -> None:
    for cache_path in cache_directory.glob(f"{'?' * 32}-{'?' * 8}-{profile}.npz"):
        if cache_path.stat().st_mtime < time.time() - _CACHE_TTL_SECONDS:
            cache_path.unlink()


class _GraphBuilder:
    """Collects the ways and restrictions that apply to one profile, and builds their graph."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._node_chunks = [np.empty(0, np.int64)]
        self._point_chunks = [np.empty((0, 2))]
        # Per way: its id, node count and cost factor, and whether it allows each direction.
        self._ways: list[tuple[int, int, float, bool, bool]] = []
        self._restrictions: list[tuple[str, Relation]] = []

    def add_batch(self, batch: Batch) -> None:
        profile = self._profile
        usable_ways = []
        for element in batch:
            if isinstance(element, Way) and (cost_factor := profile.get_cost_factor(element.tags)):
                directions = profile.get_allowed_directions(element.tags)
                self._ways.append((element.id, len(element.nodes), cost_factor, *directions))
                usable_ways.append(element)
            elif isinstance(element, Relation) and (
                kind := profile.get_restriction_kind(element.tags)
            ):
                self._restrictions.append((kind, element))
        if usable_ways:
            self._node_chunks.append(np.concatenate([way.nodes for way in usable_ways]))
            self._point_chunks.append(np.concatenate([way.points for way in usable_ways]))

    def build_graph(self) -> Graph:
        nodes, points = np.concatenate(self._node_chunks), np.concatenate(self._point_chunks)
        if (nodes < 0).any():
            raise DataError(
                "the map has negative node ids; save it as .osm, or run `osmium renumber`"
            )
        way_columns = np.array(self._ways, float).reshape(-1, 5).T
        way_ids, node_counts, cost_factors, allows_forward, allows_backward = way_columns
        point_way = np.repeat(np.arange(len(way_ids)), node_counts.astype(np.int64))

        # The segments between consecutive points.
        offsets_m = compute_offsets_m(points[:-1], points[1:])
        length_m = np.maximum(np.hypot(*offsets_m.T), 0.01)
        is_same_way = point_way[:-1] == point_way[1:]
        is_segment = is_same_way & np.isfinite(length_m) & (nodes[:-1] != nodes[1:])
        cumulative_cost = np.concatenate(
            [[0], np.where(is_segment, length_m * cost_factors[point_way[1:]], 0).cumsum()]
        )
        first_point, last_point = _split_into_streets(nodes, is_segment)

        # The edges: each street in each direction that its way allows.
        forward_streets = np.flatnonzero(allows_forward[point_way[first_point]])
        backward_streets = np.flatnonzero(allows_backward[point_way[first_point]])
        street = np.concatenate([forward_streets, backward_streets])
        direction = np.repeat([1, -1], [len(forward_streets), len(backward_streets)])
        start = np.concatenate([first_point[forward_streets], last_point[backward_streets]])
        end = np.concatenate([last_point[forward_streets], first_point[backward_streets]])
        turn_from, turn_to = find_equal_pairs(nodes[end], nodes[start])
        edge_way = way_ids.astype(int)[point_way[start]]
        turns = TurnTable(turn_from, turn_to, nodes[end], street, edge_way)
        for kind, relation in self._restrictions:
            turns.add_restriction(kind, relation)
        original_edge, turn_from, turn_to = turns.apply_restrictions()
        street, direction = street[original_edge], direction[original_edge]
        start, end = start[original_edge], end[original_edge]

        # The cost of a turn is that of its target edge, plus a penalty if the turn is sharp.
        bearing = np.arctan2(*offsets_m.T)
        start_bearing = bearing[start - (direction < 0)] + np.pi * (direction < 0)
        end_bearing = bearing[end - (direction > 0)] + np.pi * (direction < 0)
        bearing_change = start_bearing[turn_to] - end_bearing[turn_from]
        angle = np.abs((bearing_change + np.pi) % (2 * np.pi) - np.pi)
        is_sharp = angle > np.radians(self._profile.sharp_turn_degrees)
        edge_cost = np.abs(cumulative_cost[end] - cumulative_cost[start])
        return Graph(
            points=points,
            cumulative_cost=cumulative_cost,
            first_point=first_point,
            last_point=last_point,
            edge_street=street,
            edge_direction=direction,
            original_edge=original_edge,
            turn_from=turn_from,
            turn_to=turn_to,
            turn_cost=edge_cost[turn_to] + is_sharp * self._profile.sharp_turn_penalty_m,
        )


def _split_into_streets(nodes: IntArray, is_segment: IntArray) -> tuple[IntArray, IntArray]:
    """Return each street's first and last point.

    `is_segment` is true for each point that is connected to the next one.
    """
    _, unique_index, use_counts = np.unique(nodes, return_inverse=True, return_counts=True)
    has_next, has_previous = np.append(is_segment, False), np.insert(is_segment, 0, False)
    if len(nodes):
        is_interior = has_next & has_previous & (use_counts[unique_index] == 1)
    else:
        is_interior = has_next
    return np.flatnonzero(has_next & ~is_interior), np.flatnonzero(has_previous & ~is_interior)
