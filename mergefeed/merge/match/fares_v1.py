"""Matches Fares v1. They have no dates, so a route whose prices differ between versions is split.

fare set
    The feeds that have the same fares. Its id is the lowest of their ranks.
offer
    One way to use a fare: its attributes with a route, an origin, a destination and the zones
    passed through, each of which may be blank.
leak
    An offer that another fare set lacks, but that would apply to a route of that fare set. That
    route is then split, and the fare is *route-restricted*: each of its rules names a route.
"""

from collections import defaultdict
from typing import NamedTuple

from ...db.hashes import hash_rows_sql, hash_values_sql
from ..inputs import Inputs, Relation
from ..plan import MATCH_COLUMNS, NO_IDS, DroppedRows, FaresV1Plan, Ids, SourceId
from ..renaming import build_renamed_rows_sql
from .generic import match_by_key

_OFFER_COLUMNS = "content, origin, destination, contains"
_CONTENT_COLUMNS = ("price", "currency_type", "payment_method", "transfers", "transfer_duration")


class FareMatches(NamedTuple):
    """The matches of routes, after splitting by price, the matches of fares, and the plan."""

    routes: Relation
    fares: Relation
    plan: FaresV1Plan


def match_fares_v1(
    inputs: Inputs, dropped: DroppedRows, ids: Ids, route_matches: Relation, *, is_exact: bool
) -> FareMatches:
    """Match the versions' fares, and split the route groups whose prices differ.

    `ids` has the ids of agencies, stops and zones. `route_matches` does not yet consider fares.
    If `is_exact` is false, the leading version's prices apply to all of its routes and zones.
    """
    members = _create_route_members(inputs, dropped, route_matches)
    ids = {**ids, "route": f"(SELECT *, route AS output_id FROM {members})"}
    dropped_rules = _find_dropped_rules(inputs, ids, members, is_exact=is_exact)
    offers = _create_offers(inputs, ids, dropped_rules)
    fares = _summarize_fares(inputs, offers)
    fare_sets = _assign_fare_sets(inputs, fares)
    route_zones = build_route_zones_sql(inputs, dropped, ids, fare_sets)
    leaks = _find_leaks(inputs, offers, fares, fare_sets, route_zones, is_exact=is_exact)
    fare_matches = _match_fares(inputs, fares, leaks)
    restricted_fares = _find_restricted_fares(inputs, fares, fare_matches, leaks)
    final_matches = _split_routes(inputs, members, fare_sets, leaks)
    split_routes = f"(FROM {final_matches} WHERE rank = canonical_rank EXCEPT FROM {route_matches})"
    plan = FaresV1Plan(fare_sets, dropped_rules, restricted_fares, split_routes)
    return FareMatches(final_matches, fare_matches, plan)


def plan_source_fares(inputs: Inputs) -> FaresV1Plan:
    """Plan the fares of a regional merge, in which each source is its own fare set.

    Only a fare that applies without a route or zone is route-restricted. The other fares already
    refer to ids of their source.
    """
    return FaresV1Plan(
        fare_sets="(SELECT rank, rank AS fare_set, true AS has_fares FROM summaries.feeds)",
        dropped_rules="(SELECT 0 AS rank, 0 AS source_row WHERE false)",
        route_restricted_fares=f"""(
            SELECT DISTINCT rank, fare_id AS source_id
            FROM staged.fare_attributes
            LEFT JOIN {inputs.get_staged_relation("fare_rules")} AS rules USING (rank, fare_id)
            WHERE coalesce(rules.route_id, origin_id, destination_id, contains_id) IS NULL)""",
    )


def build_route_zones_sql(
    inputs: Inputs, dropped: DroppedRows, ids: Ids, fare_sets: Relation
) -> Relation:
    """Return a query for (fare_set, route, agency, zone) of each zone that an active route serves.

    Each such route also has a row with the zone ''. A route that exists only in feeds without
    fares belongs to the leading version's fare set.
    """
    return f"""(
        WITH stop_zones AS (
            SELECT stop.rank, stop.source_id AS id, zone.output_id AS zone
            FROM {ids["stop"]} AS stop
            JOIN staged.stops AS canonical
                ON canonical.rank = stop.canonical_rank AND canonical.stop_id = stop.canonical_id
            JOIN {ids.get("zone", NO_IDS)} AS zone
                ON zone.rank = canonical.rank AND zone.source_id = canonical.zone_id),
        pattern_zones AS (
            SELECT DISTINCT rank, pattern, zone
            FROM summaries.patterns JOIN stop_zones USING (rank, id)
            WHERE id_kind = 'stop'),
        active_routes AS (
            SELECT t.rank, pattern, fare_set, route.output_id AS route, agency.output_id AS agency
            FROM {_build_active_patterns_sql(dropped)} AS t
            JOIN {fare_sets} USING (rank)
            JOIN staged.routes USING (rank, route_id)
            JOIN {ids["route"]} AS route ON route.rank = t.rank AND route.source_id = t.route_id
            LEFT JOIN {ids["agency"]} AS agency
                ON agency.rank = t.rank AND agency.source_id = routes.agency_id
            QUALIFY has_fares = bool_or(has_fares) OVER (PARTITION BY route.output_id))
        SELECT fare_set, route, agency, zone
        FROM active_routes JOIN pattern_zones USING (rank, pattern)
        UNION
        SELECT fare_set, route, agency, '' FROM active_routes)"""


def _build_active_patterns_sql(dropped: DroppedRows) -> Relation:
    """Return a query for (rank, route_id, pattern) of the trips that run in their window."""
    return f"""(
        SELECT DISTINCT rank, route_id, pattern FROM summaries.profiles
        ANTI JOIN {dropped.inactive_services} USING (rank, service_id))"""


def _create_route_members(
    inputs: Inputs, dropped: DroppedRows, route_matches: Relation
) -> Relation:
    """Create a table of `route_matches` with a key for each match group in the column `route`.

    `affects_fares` is false for a non-canonical route without active trips, so that its prices
    cannot split a group.
    """
    return inputs.create_table(
        "steps.route_members",
        f"""
        SELECT *, canonical_rank || ':' || canonical_id AS route,
               rank = canonical_rank OR (rank, source_id) IN (
                   SELECT (rank, route_id) FROM {_build_active_patterns_sql(dropped)})
                   AS affects_fares
        FROM {route_matches}""",
    )


def _find_dropped_rules(inputs: Inputs, ids: Ids, members: Relation, *, is_exact: bool) -> Relation:
    """Return (rank, source_row) of the fare rules to omit.

    The `contains_id` rules of one journey are retained or dropped together.
    """
    is_needed = "true" if is_exact else "bool_or(references_non_leading) OVER journey"
    return inputs.create_table(
        "plan.dropped_fare_rules",
        f"""
        WITH rules AS (FROM {inputs.get_staged_relation("fare_rules")} WHERE rank > 0),
        renamed AS (
            SELECT rank, source_row, references_non_leading
            FROM {_build_renamed_rules_sql(inputs, {"zone": ids["zone"], "route": ids["route"]})}),
        journeys AS (
            SELECT rank, source_row, bool_and(renamed.rank IS NOT NULL) OVER journey AS is_complete,
                   {is_needed} AS is_needed
            FROM (FROM rules WHERE contains_id IS NOT NULL OR NOT {is_exact})
            LEFT JOIN renamed USING (rank, source_row)
            WINDOW journey AS (
                PARTITION BY rank, fare_id, route_id, origin_id, destination_id,
                             contains_id IS NULL))
        SELECT rank, source_row FROM journeys WHERE NOT (is_complete AND is_needed)
        UNION
        SELECT rank, source_row FROM rules
        SEMI JOIN (SELECT rank, source_id AS route_id FROM {members} WHERE NOT affects_fares)
            USING (rank, route_id)""",
    )


def _build_renamed_rules_sql(inputs: Inputs, ids: Ids) -> Relation:
    """Return a query for the fare rules with `ids` applied. `fare_id` remains the source id."""
    if not inputs.has_table("fare_rules"):
        empty_rules = inputs.get_staged_relation("fare_rules")
        return f"(SELECT *, false AS references_non_leading FROM {empty_rules})"
    return build_renamed_rows_sql(inputs, "fare_rules", ids)


def _create_offers(inputs: Inputs, ids: Ids, dropped_rules: Relation) -> Relation:
    """Create the table of offers, with '' for a blank. A fare without rules has one blank offer."""
    has_one_agency = f"(SELECT count(DISTINCT output_id) = 1 FROM {ids['agency']})"
    agency = f"CASE WHEN NOT {has_one_agency} THEN agency_id END"
    return inputs.create_table(
        "steps.offers",
        f"""
        WITH fares AS (
            SELECT rank, fare_id, {agency} AS agency,
                   {hash_values_sql(*_CONTENT_COLUMNS, agency)} AS content,
                   transfers::VARCHAR IS DISTINCT FROM '0' AS has_transfers
            FROM {build_renamed_rows_sql(inputs, "fare_attributes", {"agency": ids["agency"]})}),
        rules AS (
            SELECT rank, fare_id, coalesce(route_id, '') AS route,
                   coalesce(origin_id, '') AS origin, coalesce(destination_id, '') AS destination,
                   contains_id
            FROM {_build_renamed_rules_sql(inputs, ids)}
            ANTI JOIN {dropped_rules} USING (rank, source_row)),
        journeys AS (
            SELECT * EXCLUDE (contains_id), '' AS contains, '' AS contained_zone FROM rules
            WHERE contains_id IS NULL
            UNION ALL
            SELECT * EXCLUDE (contains_id), list_sort(list(contains_id))::VARCHAR, min(contains_id)
            FROM rules
            WHERE contains_id IS NOT NULL
            GROUP BY ALL
            UNION ALL
            SELECT rank, fare_id, '', '', '', '', '' FROM fares
            ANTI JOIN {inputs.get_staged_relation("fare_rules")} USING (rank, fare_id))
        FROM fares JOIN journeys USING (rank, fare_id)""",
    )


def _summarize_fares(inputs: Inputs, offers: Relation) -> Relation:
    """Create a row for each fare, with hashes of its offers and of their zones alone."""
    zones_hash = hash_values_sql("origin", "destination", "contains")
    return inputs.create_table(
        "steps.fares",
        f"""
        SELECT rank, fare_id, content, {hash_rows_sql("zones_hash", "route")} AS offers_hash,
               sum(DISTINCT zones_hash >> 24) AS zones_hash,
               (bool_or(route = ''), bool_or(route <> '')) AS route_usage,
               bool_or(route || origin || destination || contains = '') AS is_unconditional
        FROM (SELECT *, {zones_hash} AS zones_hash FROM {offers})
        GROUP BY rank, fare_id, content""",
    )


def _assign_fare_sets(inputs: Inputs, fares: Relation) -> Relation:
    """Return (rank, has_fares, fare_set). A version without fares is in fare set 0."""
    return inputs.create_table(
        "plan.fare_v1_sets",
        f"""
        SELECT rank, rank = 0 OR fares_hash IS NOT NULL AS has_fares,
               if(has_fares, min(rank) FILTER (has_fares) OVER (PARTITION BY fares_hash), 0)
                   AS fare_set
        FROM summaries.feeds
        LEFT JOIN (SELECT rank, {hash_rows_sql("content", "offers_hash")} AS fares_hash
                   FROM {fares}
                   GROUP BY rank) USING (rank)""",
    )


def _find_leaks(
    inputs: Inputs,
    offers: Relation,
    fares: Relation,
    fare_sets: Relation,
    route_zones: Relation,
    *,
    is_exact: bool,
) -> Relation:
    """Return a row for each fare of a `source_set` and `route` of a `target_set` that it leaks to.

    The query finds the offers that the target set lacks, retains those that could apply to its
    routes, and discards those for which it has an equivalent. Some trip planners ignore a fare's
    agency, so leaks to another agency's routes are included, with `is_other_agency` set.
    """
    return inputs.create_table(
        "steps.fare_leaks",
        f"""
        WITH fare_sets AS (
            SELECT DISTINCT fare_set AS target_set FROM {fare_sets} WHERE {is_exact}),
        offers AS (FROM {offers} SEMI JOIN fare_sets ON target_set = rank),
        route_zones AS (FROM {route_zones}),
        missing_offers AS (
            SELECT offers.*, fare_sets.target_set,
                   coalesce(nullif(origin, ''), nullif(destination, ''), contained_zone)
                       AS first_zone,
                   coalesce(nullif(destination, ''), first_zone) AS last_zone
            FROM offers
            JOIN fare_sets ON fare_sets.target_set <> offers.rank
            ANTI JOIN (SELECT rank AS target_set, route, {_OFFER_COLUMNS} FROM offers)
                USING (target_set, route, {_OFFER_COLUMNS})),
        applicable_offers AS (
            SELECT t.* REPLACE (first_leg.route AS route), t.route = '' AS is_routeless,
                   coalesce(t.agency <> first_leg.agency, false) AS is_other_agency
            FROM missing_offers AS t
            JOIN route_zones AS first_leg
                ON first_leg.fare_set = target_set AND first_leg.zone = first_zone
            -- If the fare allows transfers, any route may serve the last zone.
            SEMI JOIN (SELECT fare_set, zone, unnest([route, '']) AS route
                       FROM route_zones) AS last_leg
                ON last_leg.fare_set = target_set AND last_leg.zone = last_zone
               AND last_leg.route = if(has_transfers, '', first_leg.route)
            WHERE t.route IN ('', first_leg.route)),
        -- The target set may have the same offer with an explicit route, or with a blank one.
        leaks AS (
            SELECT DISTINCT rank, fare_id, is_routeless, target_set, route, is_other_agency
            FROM applicable_offers
            ANTI JOIN (SELECT rank AS target_set, route, {_OFFER_COLUMNS} FROM offers
                       WHERE route <> '')
                USING (target_set, route, {_OFFER_COLUMNS})
            ANTI JOIN (SELECT rank AS target_set, {_OFFER_COLUMNS} FROM offers WHERE route = '')
                USING (target_set, {_OFFER_COLUMNS}))
        SELECT rank AS source_set, content, offers_hash, leaks.* EXCLUDE (rank, fare_id)
        FROM leaks JOIN {fares} USING (rank, fare_id)""",
    )


def _match_fares(inputs: Inputs, fares: Relation, leaks: Relation) -> Relation:
    """Match fares with equal offers, and then those with the same id and attributes.

    Trip planners combine any of a fare's routes with any of its zones. If one of the candidates
    leaks, they therefore match only if they have the same zones.
    """
    offer_matches = match_by_key(f"SELECT rank, fare_id, (content, offers_hash) FROM {fares}")
    keys_sql = f"""
        SELECT rank, source_id,
               (canonical_id, content,
                if(bool_or(has_leak) OVER (PARTITION BY canonical_id, content), zones_hash, 0))
        FROM {offer_matches}
        JOIN (SELECT *, fare_id AS source_id,
                     (content, offers_hash) IN (SELECT (content, offers_hash) FROM {leaks})
                         AS has_leak
              FROM {fares}) USING (rank, source_id)"""
    return inputs.create_table(
        "steps.fare_matches",
        f"""
        FROM {match_by_key(keys_sql)}
        UNION ALL
        SELECT DISTINCT 0, fare_id, 0, fare_id FROM staged.fare_attributes
        ANTI JOIN {fares} USING (rank, fare_id)
        WHERE rank = 0 AND fare_id IS NOT NULL""",
    )


def _find_restricted_fares(
    inputs: Inputs, fares: Relation, fare_matches: Relation, leaks: Relation
) -> Relation:
    """Return (rank, source_id) of the fares whose rules must each name a route.

    These are the match groups that leak through a rule without a route, or whose members differ
    in how they use routes.
    """
    return inputs.create_table(
        "plan.route_restricted_fares",
        f"""
        SELECT rank, source_id
        FROM {fare_matches}
        JOIN (SELECT *, fare_id AS source_id FROM {fares}) USING (rank, source_id)
        WINDOW match_group AS (PARTITION BY canonical_rank, canonical_id)
        QUALIFY count(DISTINCT (route_usage, is_unconditional)) OVER match_group > 1
             OR bool_or((content, offers_hash) IN (
                    SELECT (content, offers_hash) FROM {leaks} WHERE is_routeless))
                OVER match_group""",
    )


def _split_routes(
    inputs: Inputs, members: Relation, fare_sets: Relation, leaks: Relation
) -> Relation:
    """Split each route group until no subgroup has two fare sets with a leak between them."""
    leak_rows = inputs.store.execute(
        f"SELECT DISTINCT route, source_set, target_set FROM {leaks} WHERE NOT is_other_agency"
    )
    conflicts = {(route, frozenset(fare_set_pair)) for route, *fare_set_pair in leak_rows}
    if not conflicts:
        return f"(SELECT rank, source_id, canonical_rank, canonical_id FROM {members})"

    def has_conflict(route: str, left_sets: set[int], right_sets: set[int]) -> bool:
        pairs = (frozenset((left, right)) for left in left_sets for right in right_sets)
        return any((route, pair) in conflicts for pair in pairs)

    # By route group and subgroup, the fare sets of the subgroup's members.
    subgroups: dict[str, dict[SourceId, set[int]]] = defaultdict(dict)
    matches = []
    for rank, route_id, route, fare_set, affects_fares in inputs.store.execute(f"""
        SELECT rank, source_id, route, fare_set, affects_fares AND has_fares
        FROM {members} JOIN {fare_sets} USING (rank)
        ORDER BY rank, source_id"""):
        member_sets = {fare_set} if affects_fares else set()
        compatible_subgroups = (
            subgroup
            for subgroup, subgroup_sets in subgroups[route].items()
            if not has_conflict(route, member_sets, subgroup_sets)
        )
        subgroup = next(compatible_subgroups, SourceId(rank, route_id))
        subgroups[route].setdefault(subgroup, set()).update(member_sets)
        matches.append((rank, route_id, *subgroup))
    return inputs.create_table_from_rows("steps.route_matches_by_fares", MATCH_COLUMNS, matches)
