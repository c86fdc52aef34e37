"""Writes Fares v1. Every rule of a route-restricted fare references a route of its own feed."""

from ..inputs import Relation
from ..match.fares_v1 import build_route_zones_sql
from ..output import Output
from .passthrough import copy_rows

_JOURNEY_KEY = "fare_set, fare_id, origin, destination"


def write_fares(output: Output) -> None:
    inputs, plan = output.inputs, output.plan.fares_v1
    if not plan:
        return
    copy_rows(output, "fare_attributes", "is_canonical")
    if inputs.store.count_rows(plan.route_restricted_fares):
        inputs.declare_columns("fare_rules", "fare_id", "route_id")
    if not inputs.has_table("fare_rules"):
        return
    all_rules = output.build_rows_sql("fare_rules")
    rules = f"(FROM {all_rules} ANTI JOIN {plan.dropped_rules} USING (rank, source_row))"
    if inputs.store.count_rows(plan.route_restricted_fares):
        rules = _build_route_rules_sql(output, rules)
    column_list = inputs.build_column_list_sql("fare_rules")
    output.write_table("fare_rules", f"SELECT DISTINCT {column_list} FROM {rules}")


def _build_route_rules_sql(output: Output, rules: Relation) -> Relation:
    """Return `rules`, with a route_id in every rule of a route-restricted fare.

    Trip planners treat a fare's routes and its origin-destination pairs as independent sets. So a
    pair needs only the routes that serve it, or one arbitrary route if none does. If a fare allows
    transfers, every route must be listed once.
    """
    inputs, plan = output.inputs, output.plan
    assert plan.fares_v1
    fare_sets = plan.fares_v1.fare_sets
    restricted_fares = inputs.create_table(
        "steps.route_restricted_fares",
        f"""
        SELECT rank, fare_set, fare_id, agency_id AS agency,
               transfers::VARCHAR IS DISTINCT FROM '0' AS has_transfers,
               (rank, source_id) NOT IN (SELECT (rank, fare_id) FROM staged.fare_rules)
                   AS has_no_rules
        FROM {output.build_rows_sql("fare_attributes", {"source_id": "t.fare_id"})}
        SEMI JOIN {plan.fares_v1.route_restricted_fares} USING (rank, source_id)
        JOIN {fare_sets} USING (rank)""",
    )
    routeless_rules = inputs.create_table(
        "steps.routeless_fare_rules",
        f"""
        SELECT DISTINCT fare_set, agency, has_transfers,
               {inputs.build_column_list_sql("fare_rules")},
               coalesce(origin_id, '') AS origin, coalesce(destination_id, '') AS destination
        FROM (FROM {rules} WHERE route_id IS NULL
              UNION ALL BY NAME
              SELECT rank, fare_id FROM {restricted_fares} WHERE has_no_rules)
        JOIN {restricted_fares} USING (rank, fare_id)""",
    )
    route_zones = inputs.create_table(
        "steps.route_zones",
        f"FROM {build_route_zones_sql(inputs, plan.dropped, plan.ids, fare_sets)}",
    )
    # A fare without rules would apply everywhere, so every fare set needs at least one route.
    inputs.store.execute(f"""
        INSERT INTO {route_zones}
        SELECT fare_set, min(output_id), NULL, ''
        FROM {plan.ids["route"]} JOIN {fare_sets} USING (rank)
        WHERE NOT is_dangling AND fare_set NOT IN (SELECT fare_set FROM {route_zones})
        GROUP BY fare_set""")
    matches_agency = "coalesce(t.agency = served.agency, true)"
    return f"""(
        WITH journeys AS (
            SELECT DISTINCT {_JOURNEY_KEY}, agency, has_transfers FROM {routeless_rules}),
        direct_routes AS (
            SELECT t.fare_set, fare_id, origin, destination, served.route
            FROM journeys AS t
            JOIN {route_zones} AS served ON served.fare_set = t.fare_set AND served.zone = origin
            SEMI JOIN {route_zones} AS served_destination
                ON served_destination.fare_set = t.fare_set
               AND served_destination.route = served.route
               AND served_destination.zone = destination
            WHERE {matches_agency}),
        first_journeys AS (
            SELECT fare_set, fare_id, agency, has_transfers,
                   min(origin) AS origin, arg_min(destination, (origin, destination)) AS destination
            FROM journeys
            GROUP BY fare_set, fare_id, agency, has_transfers),
        routes AS (
            SELECT t.fare_set, fare_id, origin, destination, route, has_transfers,
                   {matches_agency} AS matches_agency
            FROM first_journeys AS t
            JOIN {route_zones} AS served ON served.fare_set = t.fare_set AND served.zone = ''),
        journey_routes AS (
            FROM direct_routes
            UNION ALL
            SELECT {_JOURNEY_KEY}, route
            FROM (FROM journeys ANTI JOIN direct_routes USING ({_JOURNEY_KEY}))
            JOIN (SELECT fare_set, fare_id, arg_min(route, (NOT matches_agency, route)) AS route
                  FROM routes
                  GROUP BY fare_set, fare_id) USING (fare_set, fare_id)
            UNION ALL
            SELECT {_JOURNEY_KEY}, route FROM routes
            ANTI JOIN direct_routes USING (fare_set, fare_id, route)
            WHERE has_transfers AND matches_agency)
        SELECT t.* REPLACE (route AS route_id)
        FROM {routeless_rules} AS t
        JOIN journey_routes USING ({_JOURNEY_KEY})
        UNION ALL BY NAME
        FROM {rules}
        WHERE route_id IS NOT NULL
           OR (rank, fare_id) NOT IN (SELECT (rank, fare_id) FROM {restricted_fares}))"""
