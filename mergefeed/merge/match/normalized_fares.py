"""Normalizes each version's Fares v2, so that they can be compared regardless of ids and names.

Versions whose normalized fares are equal form a *fare set*. Its id is the lowest of their ranks.
"""

from dataclasses import dataclass

from ...db.hashes import hash_rows_sql, hash_values_sql
from ...db.sql import build_in_sql
from ...gtfs import schema
from ..inputs import Inputs, Relation
from ..plan import Ids
from ..wildcards import build_route_networks_sql


@dataclass(frozen=True)
class NormalizedFares:
    """Every relation except `fare_sets` has the columns (rank, source_id, normalized_value)."""

    # (rank, has_fares, fare_set). A version without fares is in the leading version's fare set.
    fare_sets: Relation
    media: Relation
    categories: Relation
    products: Relation
    leg_groups: Relation
    # These three have rows only for the ids that leg rules refer to.
    areas: Relation
    networks: Relation
    timeframe_groups: Relation


def normalize_fares(inputs: Inputs, ids: Ids) -> NormalizedFares:
    """Compute the normalized values and the fare sets. `ids` has the ids of stops and routes."""
    stop_areas = inputs.get_staged_relation("stop_areas")
    route_networks = build_route_networks_sql(inputs)
    area_members = _create_members(inputs, "area", stop_areas, "stop", ids)
    network_members = _create_members(inputs, "network", route_networks, "route", ids)
    areas = _normalize_by_members(inputs, "area", area_members)
    networks = _normalize_by_members(inputs, "network", network_members)
    timeframe_groups = _normalize_timeframe_groups(inputs)
    media = _build_column_values_sql(inputs, "fare_media", "fare_media_id", "fare_media_type")
    categories = _build_column_values_sql(
        inputs,
        "rider_categories",
        "rider_category_id",
        "rider_category_name, nullif(is_default_fare_category, '0')",
    )

    references = {"fare_media": media, "rider_category": categories}
    product_rows = _build_row_hashes_sql(inputs, "fare_products", "fare_product_id", references)
    products = _aggregate_row_hashes(inputs, "product", product_rows)

    references = {
        "area": areas,
        "network": networks,
        "timeframe_group": timeframe_groups,
        "fare_product": products,
    }
    leg_rows = _build_row_hashes_sql(inputs, "fare_leg_rules", "leg_group_id", references)
    leg_groups = _aggregate_row_hashes(inputs, "leg_group", leg_rows)

    references = {"leg_group": leg_groups, "fare_product": products}
    transfer_rows = _build_row_hashes_sql(inputs, "fare_transfer_rules", "NULL", references)

    rules_sql = f"FROM {leg_rows} UNION ALL FROM {leg_groups} UNION ALL FROM {transfer_rows}"
    values_by_members = {area_members: areas, network_members: networks}
    fare_sets = _assign_fare_sets(inputs, rules_sql, values_by_members)
    return NormalizedFares(
        fare_sets, media, categories, products, leg_groups, areas, networks, timeframe_groups
    )


def build_leg_rule_references_sql(inputs: Inputs, id_kind: str) -> Relation:
    """Return a query for (rank, source_id) of the ids of `id_kind` that leg rules refer to."""
    columns = schema.TABLES["fare_leg_rules"].values()
    column_names = [column.name for column in columns if column.id_kind == id_kind]
    return f"""(
        SELECT DISTINCT rank, unnest([{", ".join(column_names)}]) AS source_id
        FROM {inputs.get_staged_relation("fare_leg_rules")})"""


def _build_ranks_with_fares_sql(inputs: Inputs) -> Relation:
    """Return a query for the ranks that have leg rules. It always includes the leading version."""
    leg_rules = inputs.get_staged_relation("fare_leg_rules")
    return f"(SELECT 0 AS rank UNION SELECT rank FROM {leg_rules})"


def _create_members(
    inputs: Inputs, id_kind: str, memberships: Relation, member_kind: str, ids: Ids
) -> Relation:
    """Create (rank, member, source_id, is_in_all_versions) for the versions that have fares.

    `member` is the output id of a stop or route, as `member_kind` says. `source_id` is an area or
    network that contains it according to `memberships` and that leg rules refer to, or NULL.
    """
    ranks_with_fares = _build_ranks_with_fares_sql(inputs)
    return inputs.create_table(
        f"steps.{id_kind}_members",
        f"""
        WITH referenced AS (
            FROM (SELECT rank, {id_kind}_id AS source_id, {member_kind}_id AS member_id
                  FROM {memberships})
            SEMI JOIN {build_leg_rule_references_sql(inputs, id_kind)} USING (rank, source_id))
        SELECT ids.rank, output_id AS member, referenced.source_id,
               count(DISTINCT ids.rank) OVER (PARTITION BY output_id)
                   = (SELECT count(*) FROM {ranks_with_fares}) AS is_in_all_versions
        FROM (FROM {ids[member_kind]} SEMI JOIN {ranks_with_fares} USING (rank)) AS ids
        LEFT JOIN referenced ON referenced.rank = ids.rank AND referenced.member_id = ids.source_id
        WHERE EXISTS (FROM referenced)""",
    )


def _normalize_by_members(inputs: Inputs, id_kind: str, members: Relation) -> Relation:
    """Normalize each area or network to a hash of its members that exist in every version.

    If it has no such member, its id is its normalized value.
    """
    return _create_disambiguated_values(
        inputs,
        id_kind,
        f"""
        SELECT rank, source_id, coalesce(hash::VARCHAR, source_id)
        FROM {build_leg_rule_references_sql(inputs, id_kind)}
        LEFT JOIN (SELECT rank, source_id, {hash_rows_sql("member")} AS hash FROM {members}
                   WHERE is_in_all_versions GROUP BY rank, source_id) USING (rank, source_id)""",
    )


def _normalize_timeframe_groups(inputs: Inputs) -> Relation:
    """Normalize each timeframe group to a hash of its times of day.

    Dates are ignored, because each version's dates are preserved in the output in any case.
    """
    times_hash = hash_values_sql("coalesce(start_time, '0')", "coalesce(end_time, '86400')")
    timeframes = inputs.get_staged_relation("timeframes")
    return _create_disambiguated_values(
        inputs,
        "timeframe_group",
        f"""
        SELECT rank, source_id, sum(DISTINCT {times_hash} >> 24)
        FROM (SELECT *, timeframe_group_id AS source_id FROM {timeframes})
        SEMI JOIN {build_leg_rule_references_sql(inputs, "timeframe_group")} USING (rank, source_id)
        GROUP BY rank, source_id""",
    )


def _create_disambiguated_values(inputs: Inputs, id_kind: str, query: str) -> Relation:
    """Store `query`, which selects (rank, id, value), with values made unique in each version."""
    return inputs.create_table(
        f"steps.normalized_{id_kind}_values",
        f"""
        SELECT rank, source_id,
               base_value || '#'
                   || row_number() OVER (PARTITION BY rank, base_value ORDER BY source_id)
                   AS normalized_value
        FROM ({query}) AS t(rank, source_id, base_value)
        WHERE source_id IS NOT NULL""",
    )


def _build_column_values_sql(
    inputs: Inputs, table: str, id_column: str, expressions: str
) -> Relation:
    """Return a query that normalizes each id in `table` to the comma-separated `expressions`."""
    return f"""(
        SELECT rank, {id_column} AS source_id, min(({expressions}))::VARCHAR AS normalized_value
        FROM {inputs.get_staged_relation(table)}
        GROUP BY rank, source_id)"""


def _build_row_hashes_sql(
    inputs: Inputs, table: str, id_expression: str, references: dict[str, Relation]
) -> Relation:
    """Return a query for a hash of each row of `table`, with `id_expression` as its `source_id`.

    `references` has normalized values by id kind, which replace the row's ids in the hash.
    """
    joins: list[str] = []
    values = []
    excluded_columns = [id_expression, "fare_product_name"]
    for column in schema.TABLES[table].values():
        if column.id_kind not in references:
            continue
        alias = f"reference_{len(joins)}"
        joins.append(f"""
            LEFT JOIN {references[column.id_kind]} AS {alias}
                ON {alias}.rank = t.rank AND {alias}.source_id = t.{column.name}""")
        values.append(f"coalesce({alias}.normalized_value, t.{column.name})")
        excluded_columns.append(column.name)
    content_hash = inputs.build_content_hash_sql(
        table, without=excluded_columns, extra_sql=hash_values_sql(*values)
    )
    return f"""(
        SELECT t.rank, {id_expression}::VARCHAR AS source_id,
               {content_hash}::VARCHAR AS normalized_value
        FROM {inputs.get_staged_relation(table)} AS t {" ".join(joins)})"""


def _aggregate_row_hashes(inputs: Inputs, entity_name: str, row_hashes: Relation) -> Relation:
    """Create a table that normalizes each `source_id` to the combined hash of its rows."""
    return inputs.create_table(
        f"steps.normalized_{entity_name}_values",
        f"""
        SELECT rank, source_id, {hash_rows_sql("normalized_value")}::VARCHAR AS normalized_value
        FROM {row_hashes}
        WHERE source_id IS NOT NULL
        GROUP BY rank, source_id""",
    )


def _assign_fare_sets(
    inputs: Inputs, rules_sql: str, values_by_members: dict[Relation, Relation]
) -> Relation:
    """Return (rank, has_fares, fare_set), where versions with equal rules are in one fare set.

    If two of them put a common stop or route in different areas or networks, the versions with
    those rules are compared by all of their memberships too. `values_by_members` maps each result
    of `_create_members` to the normalized values of its areas or networks.
    """
    values_hash = hash_rows_sql("normalized_value")
    memberships_sql = " UNION ALL ".join(
        f"""
        SELECT rank, ({index}, member) AS member, {values_hash} AS groups_hash,
               count(normalized_value) > 0 AS has_groups
        FROM {members} LEFT JOIN {normalized_values} USING (rank, source_id)
        GROUP BY rank, member"""
        for index, (members, normalized_values) in enumerate(values_by_members.items())
    )
    ranks_with_priority = inputs.find_ranks_with_column("fare_leg_rules", "rule_priority")
    has_priority = build_in_sql("rank", ranks_with_priority)
    return inputs.create_table(
        "plan.fare_v2_sets",
        f"""
        WITH rule_hashes AS (
            SELECT rank, {hash_values_sql(values_hash, has_priority)} AS rules_hash
            FROM {_build_ranks_with_fares_sql(inputs)}
            LEFT JOIN ({rules_sql}) USING (rank)
            GROUP BY rank),
        memberships AS ({memberships_sql}),
        conflicting_rules AS (
            SELECT rules_hash FROM memberships JOIN rule_hashes USING (rank)
            GROUP BY rules_hash, member
            HAVING min(groups_hash) <> max(groups_hash)),
        member_hashes AS (
            SELECT rank, {hash_rows_sql("member", "groups_hash")} AS members_hash
            FROM memberships JOIN rule_hashes USING (rank)
            WHERE has_groups AND rules_hash IN (FROM conflicting_rules)
            GROUP BY rank)
        SELECT rank, rules_hash IS NOT NULL AS has_fares,
               if(has_fares, min(rank) OVER (PARTITION BY rules_hash, members_hash), 0) AS fare_set
        FROM summaries.feeds
        LEFT JOIN rule_hashes USING (rank)
        LEFT JOIN member_hashes USING (rank)""",
    )
