"""Applies turn restrictions to the turns of a graph."""

from collections import defaultdict

import numpy as np

from .elements import IntArray, Relation

_MAX_VIA_EDGES = 500


class TurnTable:
    """The allowed turns between edges.

    A restriction with via ways applies only to traffic that enters them from one particular edge,
    so the via edges are duplicated for that approach.
    """

    def __init__(
        self,
        turn_from: IntArray,
        turn_to: IntArray,
        edge_end_node: IntArray,
        edge_street: IntArray,
        edge_way: IntArray,
    ) -> None:
        """The turns must be sorted by `turn_from`. Nodes and ways are OpenStreetMap ids."""
        self._turn_from = turn_from
        self._turn_to = turn_to
        self._edge_end_node = edge_end_node
        self._edge_street = edge_street
        self._edge_way = edge_way
        self._edges_by_way = np.argsort(edge_way, kind="stable")
        self._sorted_ways = edge_way[self._edges_by_way]
        # By path of edges: the kind of each restriction at its end, and the exit edges it names.
        self._rules: dict[tuple[int, ...], list[tuple[str, set[int]]]] = defaultdict(list)

    def _get_successors(self, edge: int) -> list[int]:
        low, high = np.searchsorted(self._turn_from, [edge, edge + 1])
        return [*self._turn_to[low:high].tolist()]

    def _get_way_edges(self, way_id: int) -> list[int]:
        low, high = np.searchsorted(self._sorted_ways, [way_id, way_id + 1])
        return [*self._edges_by_way[low:high].tolist()]

    def add_restriction(self, kind: str, relation: Relation) -> None:
        """Add a restriction of `kind` "no" or "only". One that matches no edges is ignored."""

        def get_member_ids(role: str, member_type: str) -> set[int]:
            return {m.id for m in relation.members if (m.role, m.type) == (role, member_type)}

        via_nodes, via_ways = get_member_ids("via", "n"), get_member_ids("via", "w")
        if not via_nodes and not via_ways:
            return
        from_ways, to_ways = get_member_ids("from", "w"), get_member_ids("to", "w")
        from_edges = [edge for way in sorted(from_ways) for edge in self._get_way_edges(way)]
        for from_edge in from_edges:
            if via_nodes and self._edge_end_node[from_edge] not in via_nodes:
                continue
            path = self._find_via_path(from_edge, via_ways)
            successors = self._get_successors(path[-1])
            exits = {edge for edge in successors if self._edge_way[edge] in to_ways}
            is_u_turn = self._edge_way[from_edge] in to_ways and not via_ways
            if is_u_turn:
                from_street = self._edge_street[from_edge]
                exits = {edge for edge in exits if self._edge_street[edge] == from_street}
            if not exits or {int(self._edge_way[edge]) for edge in path[1:]} != via_ways:
                continue
            self._rules[tuple(path)].append((kind, exits))
            if kind == "only":  # also forbid leaving the path before its end
                for length in range(1, len(path)):
                    self._rules[tuple(path[:length])].append((kind, {path[length]}))

    def _find_via_path(self, from_edge: int, via_ways: set[int]) -> list[int]:
        """Return the path of edges that starts with `from_edge` and follows `via_ways`."""
        path = [from_edge]
        while via_ways and len(path) < _MAX_VIA_EDGES:
            next_edge = self._find_next_via_edge(path, via_ways)
            if next_edge is None:
                break
            path.append(next_edge)
        return path

    def _find_next_via_edge(self, path: list[int], via_ways: set[int]) -> int | None:
        last_street = self._edge_street[path[-1]]
        for edge in self._get_successors(path[-1]):
            is_unvisited_via = self._edge_way[edge] in via_ways and edge not in path
            if is_unvisited_via and self._edge_street[edge] != last_street:
                return edge
        return None

    def apply_restrictions(self) -> tuple[IntArray, IntArray, IntArray]:
        """Return the original edge of each vertex, and each allowed turn's source and target."""
        edge_count = len(self._edge_way)
        prefixes = {path[:length] for path in self._rules for length in range(1, len(path) + 1)}
        paths = sorted(prefixes)
        copied_paths = [path for path in paths if len(path) > 1]
        vertex_by_path = {path: path[0] for path in paths}
        vertex_by_path |= {path: edge_count + index for index, path in enumerate(copied_paths)}
        turns = []
        for path in paths:
            # The rules of every suffix also apply at the end of the path.
            suffixes = [path[start:] for start in range(len(path))]
            allowed = set(self._get_successors(path[-1]))
            for suffix in suffixes:
                for kind, exits in self._rules.get(suffix, ()):
                    allowed = allowed & exits if kind == "only" else allowed - exits
            for edge in sorted(allowed):
                # Enter the vertex of the longest restricted path that this turn continues.
                extended_paths = ((*suffix, edge) for suffix in suffixes)
                targets = (vertex_by_path[p] for p in extended_paths if p in vertex_by_path)
                turns.append((vertex_by_path[path], next(targets, edge)))
        restricted_turns = np.array(turns, np.int64).reshape(-1, 2)
        is_unrestricted = ~np.isin(self._turn_from, [path[0] for path in paths])
        copied_edges = np.array([path[-1] for path in copied_paths], np.int64)
        return (
            np.concatenate([np.arange(edge_count), copied_edges]),
            np.concatenate([self._turn_from[is_unrestricted], restricted_turns[:, 0]]),
            np.concatenate([self._turn_to[is_unrestricted], restricted_turns[:, 1]]),
        )
