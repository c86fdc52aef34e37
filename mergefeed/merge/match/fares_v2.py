"""Matches Fares v2. Differing prices are dated with timeframes, so no stop or route is split.

The versions of one fare set share its areas, networks, timeframes, products and leg groups.
Different fare sets have separate ones, and a rule for a network that several fare sets share
applies only in the timeframe in which its fare set is in force.
"""

from typing import NamedTuple

from ..ids import assign_ids
from ..inputs import Inputs, Relation
from ..plan import NO_MATCHES, DroppedRows, FaresV2Plan, Ids, Timeframe
from ..renaming import build_renamed_rows_sql
from ..wildcards import expand_fares_v2_wildcards
from . import flex
from .cutovers import Cutovers, find_cutovers
from .generic import match_by_key
from .networks import match_networks
from .normalized_fares import NormalizedFares, build_leg_rule_references_sql, normalize_fares
from .timeframes import plan_timeframes

_FARES_V2_TABLES = (
    "fare_leg_rules",
    "fare_products",
    "fare_media",
    "rider_categories",
    "timeframes",
    "areas",
    "networks",
    "route_networks",
)


class FaresV2Result(NamedTuple):
    """The id tables of the Fares v2 id kinds, the plan, and the output's timeframe rows."""

    ids: Ids
    plan: FaresV2Plan
    timeframes: list[Timeframe]


def has_fares_v2(inputs: Inputs) -> bool:
    """Return whether any feed has a Fares v2 table or the column `routes.network_id`."""
    return any(map(inputs.has_table, _FARES_V2_TABLES)) or inputs.has_table("routes", "network_id")


def match_fares_v2(inputs: Inputs, dropped: DroppedRows, ids: Ids) -> FaresV2Result:
    """Match all Fares v2 entities and assign their ids. `ids` has the ids of stops and routes."""
    normalized = normalize_fares(inputs, ids)
    fare_sets = dict(inputs.store.execute(f"SELECT rank, fare_set FROM {normalized.fare_sets}"))
    cutovers = Cutovers()
    if len(set(fare_sets.values())) > 1:
        expand_fares_v2_wildcards(inputs, shares_stops=True)
        cutovers = find_cutovers(inputs, fare_sets, ids["route"])

    priced_areas_sql = _build_priced_areas_sql(inputs, normalized)
    priced_areas = inputs.create_table("plan.priced_areas", priced_areas_sql)
    network_plan = match_networks(inputs, normalized, ids["route"], cutovers)
    matches_by_kind = {
        "area": flex.match_areas(inputs, dropped, ids["stop"], priced_areas),
        "fare_media": _match_by_normalized_value(inputs, "fare_media", normalized.media),
        "rider_category": _match_by_normalized_value(
            inputs, "rider_category", normalized.categories
        ),
        "fare_product": _match_products(inputs, normalized),
    }
    fare_ids = {"network": network_plan.ids}
    for id_kind, matches in matches_by_kind.items():
        fare_ids[id_kind] = assign_ids(inputs, id_kind, matches)
    leg_group_matches = _match_leg_groups(inputs, normalized, fare_ids)
    fare_ids["leg_group"] = assign_ids(inputs, "leg_group", leg_group_matches)
    timeframe_plan = plan_timeframes(inputs, normalized, fare_sets, network_plan, cutovers)
    fare_ids["timeframe_group"] = timeframe_plan.ids
    plan = FaresV2Plan(
        normalized.fare_sets,
        priced_areas,
        network_plan.route_networks,
        timeframe_plan.dated_ids,
        cutovers.mispriced_routes,
    )
    return FaresV2Result(fare_ids, plan, timeframe_plan.rows)


def _build_priced_areas_sql(inputs: Inputs, normalized: NormalizedFares) -> str:
    """Return a query for the areas that leg rules refer to, each with its match `key`."""
    return f"""
        SELECT rank, source_id, (fare_set, coalesce(normalized_value, source_id))::VARCHAR AS key
        FROM {build_leg_rule_references_sql(inputs, "area")}
        JOIN {normalized.fare_sets} USING (rank)
        LEFT JOIN {normalized.areas} USING (rank, source_id)"""


def _match_by_normalized_value(
    inputs: Inputs, id_kind: str, normalized_values: Relation
) -> Relation:
    if not inputs.find_defining_columns(id_kind):
        return NO_MATCHES
    return match_by_key(f"SELECT rank, source_id, normalized_value FROM {normalized_values}")


def _match_products(inputs: Inputs, normalized: NormalizedFares) -> Relation:
    """Match products by price within a fare set, and by price and id between fare sets.

    A product that no rule refers to cannot be dated, so a product with the same id in a version of
    lower rank supersedes it.
    """
    if not inputs.find_defining_columns("fare_product"):
        return NO_MATCHES
    products = f"(FROM {normalized.products} JOIN {normalized.fare_sets} USING (rank))"
    set_matches = match_by_key(
        f"SELECT rank, source_id, (fare_set, normalized_value) FROM {products}"
    )
    keys_sql = f"""
        SELECT rank, source_id, (canonical_id, normalized_value)
        FROM {set_matches} JOIN {products} USING (rank, source_id)"""
    leg_rules = inputs.get_staged_relation("fare_leg_rules")
    transfer_rules = inputs.get_staged_relation("fare_transfer_rules")
    superseded_products = f"""(
        SELECT rank, source_id
        FROM (FROM {products} QUALIFY rank > min(rank) OVER (PARTITION BY source_id))
        EXCEPT SELECT rank, fare_product_id FROM {leg_rules}
        EXCEPT SELECT rank, fare_product_id FROM {transfer_rules})"""
    return match_by_key(keys_sql, superseded_products)


def _match_leg_groups(inputs: Inputs, normalized: NormalizedFares, ids: Ids) -> Relation:
    """Match the leg groups of a fare set that have equal rules.

    A leg group is omitted if all of its rules are dropped when `ids` is applied.
    """
    if not inputs.has_table("fare_leg_rules"):
        return NO_MATCHES
    retained_rules = build_renamed_rows_sql(inputs, "fare_leg_rules", ids)
    return match_by_key(f"""
        SELECT rank, source_id, (fare_set, normalized_value)
        FROM {normalized.leg_groups}
        JOIN {normalized.fare_sets} USING (rank)
        SEMI JOIN (SELECT rank, leg_group_id AS source_id FROM {retained_rules})
            USING (rank, source_id)""")
