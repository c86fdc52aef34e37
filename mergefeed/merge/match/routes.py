"""Matches routes with equal agency, type, name, continuous stopping and cEMV support.

`fares_v1` may split the resulting match groups.
"""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from ...db.hashes import hash_values_sql
from ..inputs import Inputs, Relation
from ..plan import MATCH_COLUMNS, DroppedRows, SourceId


class Route(NamedTuple):
    """The attributes of an input route that matching needs."""

    rank: int
    route_id: str
    key: int  # a hash of the columns that must be equal
    is_unused: bool


def match_routes(inputs: Inputs, dropped: DroppedRows, agency_ids: Relation) -> Relation:
    """Match routes with equal keys: first by id, then if each side has exactly one candidate."""
    groups_by_key_and_id: dict[tuple[int, str], SourceId] = {}  # has the id of every member
    groups_by_key: dict[int, list[SourceId]] = defaultdict(list)
    matches = []
    routes = _read_routes(inputs, dropped, agency_ids)
    for rank, version_routes in groupby(routes, lambda route: route.rank):
        routes_by_group: dict[SourceId, Route] = {}
        unmatched_by_key = defaultdict(list)
        for route in version_routes:
            group = groups_by_key_and_id.get((route.key, route.route_id))
            if group and group not in routes_by_group:
                routes_by_group[group] = route
            else:
                unmatched_by_key[route.key].append(route)
        for key, candidates in unmatched_by_key.items():
            free_groups = [group for group in groups_by_key[key] if group not in routes_by_group]
            if len(free_groups) == len(candidates) == 1:
                routes_by_group[free_groups[0]] = candidates[0]
                continue
            for route in candidates:
                if not route.is_unused:
                    new_group = SourceId(rank, route.route_id)
                    routes_by_group[new_group] = route
                    groups_by_key[key].append(new_group)
        for group, route in routes_by_group.items():
            groups_by_key_and_id.setdefault((route.key, route.route_id), group)
            matches.append((rank, route.route_id, *group))
    return inputs.create_table_from_rows("steps.route_matches", MATCH_COLUMNS, matches)


def _read_routes(inputs: Inputs, dropped: DroppedRows, agency_ids: Relation) -> list[Route]:
    """Return the routes of all feeds, ordered by rank and route_id."""
    # With only one agency, agency_id is optional, so some versions may omit it.
    has_one_agency = f"(SELECT count(DISTINCT output_id) = 1 FROM {agency_ids})"
    key_sql = hash_values_sql(
        f"CASE WHEN NOT {has_one_agency} THEN agency.output_id END",
        "route_type",
        "coalesce(route_short_name, route_long_name)",
        "nullif(continuous_pickup, '1')",
        "nullif(continuous_drop_off, '1')",
        "nullif(cemv_support, '0')",
    )
    rows = inputs.store.execute(f"""
        SELECT t.rank, route_id, {key_sql}, unused.source_id IS NOT NULL
        FROM staged.routes AS t
        LEFT JOIN {agency_ids} AS agency ON agency.rank = t.rank AND agency.source_id = agency_id
        LEFT JOIN {dropped.build_unused_ids_sql("route")} AS unused
            ON unused.rank = t.rank AND unused.source_id = route_id
        ORDER BY t.rank, route_id""")
    return list(map(Route._make, rows))
