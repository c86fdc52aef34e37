"""Writes Fares v2: the rules of every fare set, with the planned networks and timeframes."""

from ..._support.formatting import MAX_EXAMPLES, format_count
from ..findings import Note
from ..inputs import Relation
from ..output import Output
from ..plan import FaresV2Plan
from .passthrough import build_is_canonical_sql, copy_rows

_DEFINITION_TABLES = ("areas", "networks", "fare_media", "rider_categories")


def write_for_versions(output: Output) -> None:
    plan, ids = output.plan.fares_v2, output.plan.ids
    if not plan:
        return
    for table in _DEFINITION_TABLES:
        copy_rows(output, table, "is_canonical")
    copy_rows(
        output, "fare_products", build_is_canonical_sql(ids["fare_product"], "fare_product_id")
    )
    is_priced = f"""(rank, area_id) IN (
        SELECT (rank, output_id) FROM {ids["area"]}
        SEMI JOIN {plan.priced_areas} USING (rank, source_id))"""
    copy_rows(output, "stop_areas", f"references_same_feed OR {is_priced}")
    if output.inputs.has_table("route_networks", "route_id"):
        members = f"(FROM {output.build_rows_sql('route_networks')} WHERE network_id IS NOT NULL)"
        copy_rows(output, "route_networks", "true", members)
    _write_timeframes(output)
    if output.inputs.has_table("fare_leg_rules"):
        copy_rows(output, "fare_leg_rules", "true", _build_leg_rules_sql(output, plan))
    copy_rows(output, "fare_transfer_rules", "references_same_feed")
    copy_rows(output, "fare_leg_join_rules", _build_join_rule_condition(plan, ids["network"]))
    _note_mispriced_routes(output, plan)


def _build_leg_rules_sql(output: Output, plan: FaresV2Plan) -> Relation:
    """Return the leg rules, each with the timeframe group that restricts it to its dates."""
    if not output.store.count_rows(plan.dated_groups):
        return output.build_rows_sql("fare_leg_rules")
    output.inputs.declare_columns("fare_leg_rules", "from_timeframe_group_id")
    keep_source_group = {"from_timeframe_group_id": "t.from_timeframe_group_id"}
    return f"""(
        SELECT t.* REPLACE (coalesce(dated.output_id, undated.output_id) AS from_timeframe_group_id)
        FROM {output.build_rows_sql("fare_leg_rules", keep_source_group)} AS t
        LEFT JOIN {plan.dated_groups} AS dated
            ON dated.rank = t.rank AND dated.network_id = t.network_id
           AND dated.source_id = coalesce(from_timeframe_group_id, '')
        LEFT JOIN {output.plan.ids["timeframe_group"]} AS undated
            ON undated.rank = t.rank AND undated.source_id = from_timeframe_group_id)"""


def _write_timeframes(output: Output) -> None:
    inputs, services = output.inputs, output.plan.services
    assert services
    planned = services.timeframes
    if not output.store.count_rows(planned):
        return
    inputs.declare_columns("timeframes", "timeframe_group_id", "service_id")
    is_whole_day = "planned.start_time = 0 AND planned.end_time = 86400"
    if output.store.count_rows(f"{planned} AS planned WHERE NOT ({is_whole_day})"):
        inputs.declare_columns("timeframes", "start_time", "end_time")
    has_no_times = f"{is_whole_day} AND t.start_time IS NULL"
    output.write_table(
        "timeframes",
        f"""
        SELECT t.* REPLACE (group_id AS timeframe_group_id,
                            coalesce(planned.service_id, t.service_id) AS service_id,
                            if({has_no_times}, NULL, planned.start_time) AS start_time,
                            if({has_no_times}, NULL, planned.end_time) AS end_time)
        FROM {planned} AS planned
        LEFT JOIN {output.build_rows_sql("timeframes", {"timeframe_group_id": "NULL"})} AS t
            USING (rank, source_row)""",
    )


def _build_join_rule_condition(plan: FaresV2Plan, network_ids: Relation) -> str:
    """Return the SQL condition for writing a row of fare_leg_join_rules.

    Timeframes cannot restrict these rules to dates. A rule is written only if it is for a stop that
    the leading version lacks, or if no fare set of lower rank has both of its networks.
    """
    networks = f"(FROM {network_ids} JOIN {plan.fare_sets} USING (rank))"
    return f"""
        (references_non_leading AND from_stop_id IS NOT NULL) OR NOT EXISTS (
            FROM {networks} AS from_network
            JOIN {networks} AS to_network USING (fare_set)
            WHERE from_network.output_id = t.from_network_id
              AND to_network.output_id = t.to_network_id
              AND fare_set < (SELECT fare_set FROM {plan.fare_sets} AS rule_set
                          WHERE rule_set.rank = t.rank))"""


def _note_mispriced_routes(output: Output, plan: FaresV2Plan) -> None:
    route_count = len(plan.mispriced_routes)
    if not route_count:
        return
    message = (
        f"on {format_count(route_count, 'route')}, trips of two versions overlap on the night of "
        "a fare change. Timeframes depend on the time of day, so those trips have the same price"
    )
    examples = [f"{route_id} on {day}" for day, route_id in plan.mispriced_routes[:MAX_EXAMPLES]]
    output.notes.add_note(Note("fares", message, route_count, examples))
