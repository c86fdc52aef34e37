"""Lets versions share two stops only if they have the same transfer rules between them.

Rules that refer to a trip are not handled here: they are part of that trip's content.
"""

from collections import Counter, defaultdict
from itertools import product
from typing import NamedTuple

from ..inputs import Inputs, Relation
from ..plan import SourceId
from .stop_groups import MatchedFeed

TRANSFER_TIME_TOLERANCE_S = 59  # the largest difference in min_transfer_time of equivalent rules


class Rule(NamedTuple):
    """The transfer_type and min_transfer_time of a row of transfers.txt."""

    transfer_type: str
    seconds: int

    def is_equivalent_to(self, other: "Rule") -> bool:
        """Return whether the types are equal and the times are within the tolerance."""
        is_within_tolerance = abs(self.seconds - other.seconds) <= TRANSFER_TIME_TOLERANCE_S
        return is_within_tolerance and self.transfer_type == other.transfer_type


def _are_equivalent(left: list[Rule], right: list[Rule]) -> bool:
    return len(left) == len(right) and all(map(Rule.is_equivalent_to, left, right))


class _RuleScope(NamedTuple):
    """The match groups of the stops and routes to which a rule applies."""

    from_stop: SourceId
    to_stop: SourceId
    from_route: SourceId | None
    to_route: SourceId | None


class _TransferRow(NamedTuple):
    from_stop_id: str
    to_stop_id: str
    from_route_id: str | None
    to_route_id: str | None
    rule: Rule


_DEFAULT_RULE = Rule("0", 0)


def build_stop_transfers_sql(inputs: Inputs) -> Relation:
    """Return a query for the transfers without a trip, with normalized `type` and `seconds`."""
    return f"""(
        SELECT *, coalesce(transfer_type::VARCHAR, '0') AS type,
               coalesce(try_cast(min_transfer_time AS BIGINT), 0) AS seconds
        FROM {inputs.get_staged_relation("transfers")}
        WHERE from_trip_id IS NULL AND to_trip_id IS NULL)"""


def build_transfer_stops_sql(inputs: Inputs) -> str:
    """Return a query for (rank, stop_id) of the endpoints of the transfers without a trip."""
    transfers = build_stop_transfers_sql(inputs)
    return f"SELECT rank, unnest([from_stop_id, to_stop_id]) FROM {transfers}"


class TransferConstraint:
    """A `StopConstraint` that requires equivalent transfer rules between shared stops.

    It tracks the output's rules so far, and which ranks have each group of stops and of routes.
    """

    cause = "other transfer rules"

    def __init__(self, inputs: Inputs, route_matches: Relation) -> None:
        store = inputs.store
        self._output_rules: dict[_RuleScope, list[Rule]] = {}
        self._stop_ranks: dict[SourceId, set[int]] = defaultdict(set)
        self._route_ranks: dict[SourceId | None, set[int]] = defaultdict(set)
        # By rank and route_id. A rank that is absent is not checked.
        self._route_groups: dict[int, dict[str | None, SourceId | None]] = {}
        self._rows_by_rank: dict[int, list[_TransferRow]] = defaultdict(list)
        for rank, *ids, transfer_type, seconds in store.execute(f"""
            SELECT rank, from_stop_id, to_stop_id, from_route_id, to_route_id, type, seconds
            FROM {build_stop_transfers_sql(inputs)}
            ORDER BY ALL"""):
            row = _TransferRow._make([*ids, Rule(transfer_type, seconds)])
            self._rows_by_rank[rank].append(row)
        if not self._rows_by_rank:
            return
        # A version without any transfers inherits the leading version's, so it cannot conflict.
        checked_ranks = {0, *store.fetch_column("SELECT DISTINCT rank FROM staged.transfers")}
        self._route_groups = {rank: {None: None} for rank in checked_ranks}
        for rank, route_id, *group in store.execute(f"FROM {route_matches}"):
            if rank in checked_ranks:
                self._route_groups[rank][route_id] = SourceId(*group)

    def find_conflicts(self, feed: MatchedFeed) -> set[str]:
        """Return one stop_id of each pair of shared stops whose rules differ from the output's."""
        if feed.rank not in self._route_groups:
            return set()
        stop_ids = {group: stop.stop_id for stop, group in feed.iter_shared_stops()}
        route_groups = set(self._route_groups[feed.rank].values())
        rules_by_scope = self._collect_rules(feed)
        conflicting_pairs = []
        for scope in rules_by_scope.keys() | self._output_rules.keys():
            has_stops = scope.from_stop in stop_ids and scope.to_stop in stop_ids
            if not has_stops or not {scope.from_route, scope.to_route} <= route_groups:
                continue
            output_rules = self._output_rules.get(scope, [])
            if _are_equivalent(rules_by_scope.get(scope, []), output_rules):
                continue
            if output_rules or self._exists_in_lower_rank(scope):
                conflicting_pairs.append((stop_ids[scope.from_stop], stop_ids[scope.to_stop]))
        return _find_vertex_cover(conflicting_pairs, feed)

    def add_feed(self, feed: MatchedFeed) -> None:
        """Record the stops, routes and rules of `feed`. Rules of a lower rank take precedence."""
        if feed.rank not in self._route_groups:
            return
        self._output_rules = self._collect_rules(feed) | self._output_rules
        for stop_group in feed.groups.values():
            self._stop_ranks[stop_group].add(feed.rank)
        for route_group in self._route_groups[feed.rank].values():
            self._route_ranks[route_group].add(feed.rank)

    def _exists_in_lower_rank(self, scope: _RuleScope) -> bool:
        """Return whether one feed that was added has both stops and both routes of `scope`."""
        stop_ranks = self._stop_ranks[scope.from_stop] & self._stop_ranks[scope.to_stop]
        route_ranks = self._route_ranks[scope.from_route] & self._route_ranks[scope.to_route]
        return not stop_ranks.isdisjoint(route_ranks)

    def _collect_rules(self, feed: MatchedFeed) -> dict[_RuleScope, list[Rule]]:
        """Return the rules of `feed` by scope.

        `_DEFAULT_RULE` is equivalent to no rule, and is omitted unless it may override another.
        """
        stop_groups = feed.groups
        route_groups = self._route_groups[feed.rank]
        rows = [
            row
            for row in self._rows_by_rank[feed.rank]
            if row.from_stop_id in stop_groups and row.to_stop_id in stop_groups
            if row.from_route_id in route_groups and row.to_route_id in route_groups
        ]
        non_default_pairs = {
            (row.from_stop_id, row.to_stop_id) for row in rows if row.rule != _DEFAULT_RULE
        }
        rules_by_scope = defaultdict(list)
        for row in rows:
            from_ids = row.from_stop_id, feed.stops[row.from_stop_id].parent_id
            to_ids = row.to_stop_id, feed.stops[row.to_stop_id].parent_id
            if not non_default_pairs.isdisjoint(product(from_ids, to_ids)):
                scope = _RuleScope(
                    stop_groups[row.from_stop_id],
                    stop_groups[row.to_stop_id],
                    route_groups[row.from_route_id],
                    route_groups[row.to_route_id],
                )
                rules_by_scope[scope].append(row.rule)
        return dict(rules_by_scope)


def _find_vertex_cover(pairs: list[tuple[str, str]], feed: MatchedFeed) -> set[str]:
    """Greedily select a small set of stop ids that contains an endpoint of each of `pairs`.

    Splitting one endpoint resolves a conflict. Unused stops and stops in many pairs are preferred.
    """
    degrees = Counter(stop_id for pair in pairs for stop_id in pair)

    def compute_cost(stop_id: str) -> tuple[bool, int, int, str]:
        is_used = stop_id not in feed.unused_stop_ids
        return is_used, -degrees[stop_id], feed.stops[stop_id].location_type, stop_id

    cover = {from_id for from_id, to_id in pairs if from_id == to_id}
    for pair in sorted(pairs, key=lambda pair: sorted(map(compute_cost, pair))):
        if cover.isdisjoint(pair):
            cover.add(min(pair, key=compute_cost))
    return cover
