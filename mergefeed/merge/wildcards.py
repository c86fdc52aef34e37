"""Expands wildcards (empty values) in staged rows, which would match other feeds' entities too.

The semantics of each feed are preserved. After expansion, its Fares v2 rules reference its own
networks and leg groups explicitly.
"""

from ..db.sql import build_in_sql, quote_value
from ..gtfs import schema
from .inputs import Inputs, Relation, quote_staged_name

_DEFAULT_NETWORK_ID = "other routes"
_DEFAULT_AREA_IDS = {"from_area_id": "other origins", "to_area_id": "other destinations"}


def expand_wildcards(
    inputs: Inputs, table: str, column: str, choices: str, where: str = "true"
) -> None:
    """Replace each row whose `column` is NULL with one row per id of the same feed.

    `choices` is a query for (rank, id). Only rows that meet the SQL condition `where` are expanded.
    """
    inputs.declare_columns(table, column)
    inputs.store.execute(f"""
        CREATE OR REPLACE TABLE staged.{table} AS
        FROM staged.{table} WHERE NOT ({column} IS NULL AND {where})
        UNION ALL
        SELECT t.* REPLACE (choices.id AS {column})
        FROM (FROM staged.{table} WHERE {column} IS NULL AND {where}) AS t
        JOIN (SELECT DISTINCT rank, id FROM ({choices}) AS c(rank, id) WHERE id IS NOT NULL)
            AS choices USING (rank)""")


def expand_fares_v2_wildcards(inputs: Inputs, *, shares_stops: bool) -> None:
    """Expand the wildcards of fare_leg_rules and fare_transfer_rules.

    `shares_stops` is true if stops are merged, so that one stop can be in areas of several feeds.
    """
    # With rule_priority, an empty value matches any id. Without it, an empty value matches the ids
    # that no rule lists.
    ranks_with_priority = inputs.find_ranks_with_column("fare_leg_rules", "rule_priority")
    lacks_priority = f"NOT {build_in_sql('rank', ranks_with_priority)}"
    original_rules = inputs.create_table("steps.original_leg_rules", "FROM staged.fare_leg_rules")
    _assign_route_networks(inputs)
    unlisted_networks = f"""
        SELECT rank, network_id FROM staged.routes
        EXCEPT SELECT rank, network_id FROM staged.fare_leg_rules WHERE {lacks_priority}"""
    expand_wildcards(inputs, "fare_leg_rules", "network_id", unlisted_networks)

    # A rule whose wildcard matched no network has been removed, and may have been the only rule
    # that listed an area.
    removed_rules = f"{original_rules} ANTI JOIN staged.fare_leg_rules USING (rank, source_row)"
    area_rules = f"{original_rules} WHERE coalesce(from_area_id, to_area_id) IS NOT NULL"
    if inputs.store.count_rows(area_rules) and (
        ranks_with_priority or shares_stops or inputs.store.count_rows(removed_rules)
    ):
        _copy_station_areas_to_platforms(inputs)
        _expand_area_wildcards(inputs, f"(FROM {original_rules} WHERE {lacks_priority})")
    _drop_duplicate_keys(inputs, "fare_leg_rules", "rule_priority DESC NULLS LAST")
    if inputs.has_table("fare_transfer_rules"):
        _expand_leg_group_wildcards(inputs)


def build_route_networks_sql(inputs: Inputs) -> Relation:
    """Return (rank, route_id, network_id) for every route, from routes or route_networks."""
    return f"""(
        SELECT rank, route_id, coalesce(min(routes.network_id), min(t.network_id)) AS network_id
        FROM staged.routes
        LEFT JOIN {inputs.get_staged_relation("route_networks")} AS t USING (rank, route_id)
        GROUP BY rank, route_id)"""


def _assign_route_networks(inputs: Inputs) -> None:
    """Set routes.network_id, using a generated network for routes that only a wildcard matches."""
    inputs.declare_columns("routes", "network_id")
    has_wildcard = "t.rank IN (SELECT rank FROM staged.fare_leg_rules WHERE network_id IS NULL)"
    default_network_id = quote_value(inputs.make_unique_id("network", _DEFAULT_NETWORK_ID))
    inputs.store.execute(f"""
        UPDATE staged.routes AS t
        SET network_id = coalesce(assigned.network_id,
                                  if({has_wildcard}, {default_network_id}, NULL))
        FROM {build_route_networks_sql(inputs)} AS assigned
        WHERE assigned.rank = t.rank AND assigned.route_id = t.route_id""")


def _copy_station_areas_to_platforms(inputs: Inputs) -> None:
    """Add each platform that has no area to the areas of its station.

    Otherwise the platform would stop inheriting them once another feed assigns it an area.
    """
    inputs.declare_columns("stop_areas", "area_id", "stop_id")
    inputs.store.execute("""
        INSERT INTO staged.stop_areas
        SELECT t.* REPLACE (stops.stop_id AS stop_id)
        FROM staged.stop_areas AS t
        JOIN staged.stops ON stops.rank = t.rank AND stops.parent_station = t.stop_id
        ANTI JOIN staged.stop_areas AS existing
            ON existing.rank = t.rank AND existing.stop_id = stops.stop_id
        WHERE coalesce(location_type::VARCHAR, '0') = '0'""")


def _expand_area_wildcards(inputs: Inputs, unprioritized_rules: Relation) -> None:
    """Rewrite the rules of feeds without rule_priority, so that adding it changes no fare."""
    inputs.declare_columns("areas", "area_id")
    inputs.declare_columns("fare_leg_rules", "rule_priority")
    unexpanded_rules = inputs.create_table(
        "steps.unexpanded_leg_rules",
        f"FROM staged.fare_leg_rules SEMI JOIN {unprioritized_rules} USING (rank)",
    )
    for column, name in _DEFAULT_AREA_IDS.items():
        area_id = quote_value(inputs.make_unique_id("area", name))
        ranks = f"""
            SELECT rank FROM {unprioritized_rules}
            GROUP BY rank
            HAVING count({column}) BETWEEN 1 AND count(*) - 1"""
        inputs.store.execute(f"""
            INSERT INTO staged.areas (rank, source_row, area_id)
            SELECT rank, -1, {area_id} FROM ({ranks});

            INSERT INTO staged.stop_areas (rank, source_row, area_id, stop_id)
            SELECT rank, -1, {area_id}, stop_id FROM staged.stops
            ANTI JOIN (FROM staged.stop_areas
                       SEMI JOIN (SELECT rank, {column} AS area_id FROM {unprioritized_rules})
                           USING (rank, area_id)) USING (rank, stop_id)
            WHERE rank IN ({ranks}) AND coalesce(location_type::VARCHAR, '0') = '0';

            UPDATE staged.fare_leg_rules SET {column} = {area_id}
            WHERE {column} IS NULL AND rank IN ({ranks})""")
    if inputs.has_table("locations"):
        _keep_wildcards_for_flex(inputs, unexpanded_rules)


def _keep_wildcards_for_flex(inputs: Inputs, unexpanded_rules: Relation) -> None:
    """Keep the area wildcards of networks with Flex routes, at a lower priority than other rules.

    An area cannot contain a Flex zone, so the expanded rules would not match those routes.
    """
    flex_networks = """
        SELECT DISTINCT rank, network_id FROM summaries.profiles
        SEMI JOIN (FROM summaries.patterns WHERE field = 'location_id')
            USING (rank, pattern)
        JOIN staged.routes USING (rank, route_id)"""
    area_count = "(from_area_id IS NOT NULL)::INTEGER + (to_area_id IS NOT NULL)::INTEGER"
    flex_rules = f"""
        SELECT * REPLACE ({area_count} AS rule_priority) FROM {unexpanded_rules}
        SEMI JOIN ({flex_networks}) USING (rank, network_id)"""
    inputs.store.execute(f"""
        UPDATE staged.fare_leg_rules SET rule_priority = 2
        WHERE (rank, network_id) IN (SELECT (rank, network_id) FROM ({flex_rules}));
        INSERT INTO staged.fare_leg_rules {flex_rules}""")


def _expand_leg_group_wildcards(inputs: Inputs) -> None:
    table = "fare_transfer_rules"
    wildcard_rules = f"staged.{table} WHERE from_leg_group_id || to_leg_group_id IS NULL"
    if not inputs.store.count_rows(wildcard_rules):
        return
    for column in ("from_leg_group_id", "to_leg_group_id"):
        unlisted_groups = f"""
            SELECT rank, leg_group_id FROM staged.fare_leg_rules
            EXCEPT SELECT rank, {column} FROM staged.{table}"""
        expand_wildcards(inputs, table, column, unlisted_groups)
    # GTFS requires transfer_count if the two leg groups are equal, and forbids it otherwise.
    inputs.declare_columns(table, "transfer_count")
    inputs.store.execute(f"""
        UPDATE staged.{table} SET transfer_count =
        CASE WHEN from_leg_group_id = to_leg_group_id THEN coalesce(transfer_count, '-1') END""")
    _drop_duplicate_keys(inputs, table, "source_row")


def _drop_duplicate_keys(inputs: Inputs, table: str, priority_order: str) -> None:
    """Keep one row per feed and primary key: the first by the SQL ordering `priority_order`."""
    key_columns = schema.get_columns(table, schema.get_key(table, inputs.layout[table]))
    key = ", ".join(map(quote_staged_name, key_columns))
    inputs.store.execute(f"""
        CREATE OR REPLACE TABLE staged.{table} AS FROM staged.{table}
        QUALIFY row_number() OVER (
            PARTITION BY rank, {key} ORDER BY {priority_order}, source_row) = 1""")
