"""Plans the output's networks. A route can be in only one network, regardless of the date.

If fare sets group their routes differently, a network is therefore split until each part is a
subset of one network of every fare set. A fare set's rules then refer to all parts of the network.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..ids import assign_group_ids
from ..inputs import Inputs, Relation
from ..plan import SourceId
from ..wildcards import build_route_networks_sql
from .cutovers import Cutovers, PeriodStarts
from .normalized_fares import NormalizedFares

# By fare set, the normalized value of a route's network, or None if it is in no network there.
Membership = dict[int, str | None]
_NetworkKey = tuple[int, str]  # a fare set, and the normalized value of one of its networks


@dataclass(eq=False)
class Network:
    """A network of the output."""

    membership: Membership
    period_starts: PeriodStarts
    route_ids: list[str] = field(default_factory=list)  # output ids
    sources: list[SourceId] = field(default_factory=list)  # the input networks that it is part of
    output_id: str = ""

    def is_compatible(self, membership: Membership, period_starts: PeriodStarts) -> bool:
        """Return whether a route with this `membership` and `period_starts` can be added."""
        has_same_networks = all(
            self.membership.get(fare_set, value) == value for fare_set, value in membership.items()
        )
        return has_same_networks and period_starts == self.period_starts

    @property
    def is_shared(self) -> bool:
        """Whether its routes exist in several fare sets."""
        return len(self.membership) > 1


class NetworkPlan(NamedTuple):
    """The output's networks, the plan's table of their ids, and each route's network."""

    networks: list[Network]
    ids: Relation
    route_networks: Relation  # (rank, route_id, network_id), with the output's network_id


def match_networks(
    inputs: Inputs, normalized: NormalizedFares, route_ids: Relation, cutovers: Cutovers
) -> NetworkPlan:
    """Partition the output's routes into networks, and assign the networks' ids."""
    keys_by_source = _read_networks(inputs, normalized)
    networks: list[Network] = []
    parts_by_key: dict[tuple[int, str | None], list[Network]] = defaultdict(list)
    for route_id, membership in _read_routes(inputs, normalized, route_ids, keys_by_source):
        route_keys = [(fare_set, value) for fare_set, value in membership.items() if value]
        if not route_keys:
            continue
        period_starts = cutovers.get_period_starts(route_id)
        candidates = (part for key in route_keys for part in parts_by_key[key])
        compatible = (part for part in candidates if part.is_compatible(membership, period_starts))
        network = next(compatible, None)
        if not network:
            network = Network({}, period_starts)
            networks.append(network)
        for key in membership.items() - network.membership.items():
            parts_by_key[key].append(network)
        network.membership |= membership
        network.route_ids.append(route_id)
    for source, key in keys_by_source.items():
        # The leading version's networks are retained even if they have no routes.
        if source.rank == 0 and not parts_by_key[key]:
            fare_set, value = key
            networks.append(Network({fare_set: value}, cutovers.default_starts))
            parts_by_key[key].append(networks[-1])
        for network in parts_by_key[key]:
            network.sources.append(source)

    members = {network: network.sources for network in networks}
    ids, output_ids = assign_group_ids(inputs, "network", members)
    for network in networks:
        network.output_id = output_ids[network]
    return NetworkPlan(networks, ids, _create_route_networks(inputs, networks, route_ids))


def _create_route_networks(
    inputs: Inputs, networks: list[Network], route_ids: Relation
) -> Relation:
    """Create plan.route_networks, which has the output network of each input route."""
    rows = [(route_id, network.output_id) for network in networks for route_id in network.route_ids]
    if rows:
        inputs.declare_columns("routes", "network_id")
    output_networks = inputs.create_table_from_rows(
        "steps.route_networks", "output_id VARCHAR, network_id VARCHAR", rows
    )
    return inputs.create_table(
        "plan.route_networks",
        f"""
        SELECT rank, source_id AS route_id, network_id
        FROM {route_ids} JOIN {output_networks} USING (output_id)""",
    )


def _read_networks(inputs: Inputs, normalized: NormalizedFares) -> dict[SourceId, _NetworkKey]:
    """Return each input network's key, in order of rank.

    The normalized value of a network that no rule refers to is derived from its id.
    """
    rows = inputs.store.execute(f"""
        SELECT t.rank, t.source_id, fare_set,
               coalesce(referenced.normalized_value, '=' || t.source_id)
        FROM (FROM {inputs.build_defined_ids_sql("network")}
              UNION SELECT rank, network_id FROM {build_route_networks_sql(inputs)}) AS t
        JOIN {normalized.fare_sets} USING (rank)
        LEFT JOIN {normalized.networks} AS referenced
            ON referenced.rank = if(has_fares, t.rank, 0) AND referenced.source_id = t.source_id
        WHERE t.source_id IS NOT NULL
        ORDER BY t.rank, t.source_id""")
    return {
        SourceId(rank, network_id): (fare_set, value) for rank, network_id, fare_set, value in rows
    }


def _read_routes(
    inputs: Inputs,
    normalized: NormalizedFares,
    route_ids: Relation,
    keys_by_source: dict[SourceId, _NetworkKey],
) -> Iterator[tuple[str, Membership]]:
    """Yield each output route's id and membership.

    Within a fare set, the lowest-ranked version that has fares determines the route's network.
    """
    memberships: dict[str, Membership] = defaultdict(dict)
    for route_id, fare_set, rank, network_id in inputs.store.execute(f"""
        SELECT output_id, fare_set, rank, network_id
        FROM (SELECT *, source_id AS route_id FROM {route_ids})
        JOIN {build_route_networks_sql(inputs)} USING (rank, route_id)
        JOIN {normalized.fare_sets} USING (rank)
        ORDER BY NOT has_fares, rank, route_id"""):
        value = keys_by_source[SourceId(rank, network_id)][1] if network_id else None
        memberships[route_id].setdefault(fare_set, value)
    yield from memberships.items()
