"""Derives each trip's id from its content, so that an id is the same trip in every publication.

A trip's *digest* is computed from its own version alone, so it does not depend on which other
versions are merged or on which one is leading. It covers what usually prevents two trips from
matching, such as their stops' transfers and their route's fares: two trips of one output need
different ids, and each must keep its id after the other is gone. It excludes labels, and the ids
of stops, routes and shapes.

Published ids depend on this file. Any change to what is hashed, or how, changes all of them.
"""

from collections.abc import Collection
from dataclasses import dataclass

from ...db import integrity, values
from ...db.sql import quote_name, quote_value
from ...db.store import Layout
from ...gtfs import schema
from ...gtfs.schema import Column
from ..inputs import Inputs, Relation
from ..settings import MergeSettings

_DIGEST_LENGTH = 12  # the number of hexadecimal digits in an id
_GRID_CELLS_PER_DEGREE = 20_000  # stop coordinates are rounded to about 5 m
# A column of shapes.txt with this name shadows the alias, so renaming it can change digests.
_POINT_INDEX_ALIAS = "place"


def compute_trip_digests(inputs: Inputs, settings: MergeSettings) -> Relation:
    """Return a table with (rank, trip_id, digest) for all trips."""
    columns = "rank INTEGER, trip_id VARCHAR, digest VARCHAR"
    digests = inputs.create_table_from_rows("steps.trip_digests", columns, [])
    for rank, layout in enumerate(inputs.layouts):
        version = _Version(rank, layout, has_exact_fares=settings.fares == "exact")
        digests_sql = _build_trip_digests_sql(version)
        inputs.store.execute(f"INSERT INTO {digests} SELECT {rank}, * FROM ({digests_sql})")
    return digests


def apply_stable_ids(
    inputs: Inputs, trip_ids: Relation, digests: Relation, settings: MergeSettings
) -> None:
    """Set the `output_id` in the plan's table `trip_ids` to each trip's stable id.

    Duplicates within a version get the suffix `_2`, `_3` and so on. If two match groups have the
    same id, because they differ only in what no digest covers, the later gets `~<version name>`.
    """
    id_prefix = "canonical_id || '_' || " if settings.join_trips == "id" else ""
    inputs.store.execute(f"""
        UPDATE {trip_ids} AS ids SET output_id = stable_ids.output_id
        FROM (
            WITH members AS (
                SELECT canonical_rank, canonical_id, position, name,
                       {id_prefix} left(digest, {_DIGEST_LENGTH}) AS stable_id,
                       row_number() OVER (PARTITION BY rank, stable_id ORDER BY source_id)
                           AS ordinal
                FROM {trip_ids}
                JOIN (SELECT rank, trip_id AS source_id, digest FROM {digests})
                    USING (rank, source_id)
                JOIN summaries.feeds USING (rank)),
            match_groups AS (
                SELECT canonical_rank, canonical_id, position, name,
                       stable_id || if(ordinal = 1, '', '_' || ordinal) AS preferred_id
                FROM members
                QUALIFY position = min(position) OVER (PARTITION BY canonical_rank, canonical_id))
            SELECT canonical_rank, canonical_id,
                   if(position = min(position) OVER (PARTITION BY preferred_id),
                      preferred_id, preferred_id || '~' || name) AS output_id
            FROM match_groups) AS stable_ids
        WHERE ids.canonical_rank = stable_ids.canonical_rank
          AND ids.canonical_id = stable_ids.canonical_id
          AND NOT ids.is_dangling""")


@dataclass(frozen=True)
class _Version:
    """Builds SQL over the attached database of one version."""

    rank: int
    layout: Layout
    has_exact_fares: bool

    def build_table_sql(self, table: str) -> Relation:
        """Return a query for `table` with all standard columns, even if the version lacks it."""
        column_types = self.layout.get(table, {})
        expressions = []
        for column in schema.get_columns(table, {**schema.TABLES[table], **column_types}):
            name = quote_name(column.name)
            is_present = column.name in column_types
            expressions.append(name if is_present else f"NULL::{column.sql_type} AS {name}")
        source_clause = f"FROM v{self.rank}.{table}" if column_types else "WHERE false"
        return f"(SELECT {', '.join(expressions)} {source_clause})"

    def build_row_text_sql(self, table: str, without: Collection[str] = ()) -> str:
        """Return SQL that serializes the row `t`, except its ids and the columns in `without`."""
        column_names = [
            column.name
            for column in schema.get_columns(table, self.layout.get(table, ()))
            if column.role in ("", "names") and column.name not in without
        ]
        return self.build_columns_text_sql(table, column_names)

    def build_columns_text_sql(self, table: str, column_names: Collection[str]) -> str:
        """Return SQL that serializes `column_names` of the row `t` as `name=value` fields.

        An empty value gives the same text as a missing column.
        """
        present_names = [name for name in column_names if name in self.layout.get(table, ())]
        fields = []
        for name in sorted(present_names, key=str.lower):
            label = quote_value(f"{name.lower()}=")
            fields.append(f"{label} || {_build_value_text_sql(schema.get_column(table, name))}")
        return _build_concat_sql("''", *fields)


def _build_value_text_sql(column: Column) -> str:
    """Return SQL for a normalized value as text that does not depend on float formatting."""
    value = values.build_normalize_sql(column, f"t.{quote_name(column.name)}")
    if column.sql_type == "DOUBLE":
        millionths = f"try_cast(round(try_cast({value} AS DOUBLE) * 1e6) AS BIGINT)"
        return f"coalesce({millionths}::VARCHAR, {value}::VARCHAR)"
    return f"nullif({value}::VARCHAR, '')"


def _build_concat_sql(*expressions: str) -> str:
    """Return SQL that joins the non-NULL `expressions` with the ASCII unit separator."""
    return f"concat_ws(chr(31), {', '.join(expressions)})"


def _build_hash_sql(*expressions: str) -> str:
    """Return SQL for 60 bits of an MD5 hash. A sum of these is independent of the row order."""
    return f"('0x' || left(md5({_build_concat_sql(*expressions)}), 15))::BIGINT"


def _build_trip_digests_sql(version: _Version) -> str:
    """Return a query for one version's (trip_id, digest)."""
    stop_time_hash = _build_hash_sql(
        version.build_row_text_sql("stop_times"),
        version.build_columns_text_sql("stop_times", ["location_id", "location_group_id"]),
        "stops.digest",
    )
    shape_point_hash = _build_hash_sql(
        _POINT_INDEX_ALIAS,
        version.build_row_text_sql("shapes", without=["shape_id", "shape_pt_sequence"]),
    )
    components = ("trip_stop_times", "routes", "shapes", "dependent_rows")
    component_digests = (f"coalesce({component}.digest, 0)" for component in components)
    trip_text = _build_concat_sql(version.build_row_text_sql("trips"), *component_digests)
    return f"""
        WITH stops AS ({_build_stop_digests_sql(version)}),
        routes AS ({_build_route_digests_sql(version)}),
        dependent_rows AS ({_build_dependent_digests_sql(version)}),
        trip_stop_times AS (
            SELECT t.trip_id, sum({stop_time_hash}) AS digest
            FROM {version.build_table_sql("stop_times")} AS t
            LEFT JOIN stops USING (stop_id)
            GROUP BY t.trip_id),
        shapes AS (
            SELECT shape_id, sum({shape_point_hash}) AS digest
            FROM (SELECT *, rank() OVER (PARTITION BY shape_id ORDER BY shape_pt_sequence)
                                AS {_POINT_INDEX_ALIAS}
                  FROM {version.build_table_sql("shapes")}) AS t
            GROUP BY shape_id)
        SELECT t.trip_id, md5({trip_text})
        FROM {version.build_table_sql("trips")} AS t
        LEFT JOIN trip_stop_times ON trip_stop_times.trip_id = t.trip_id
        LEFT JOIN routes ON routes.route_id = t.route_id
        LEFT JOIN shapes ON shapes.shape_id = t.shape_id
        LEFT JOIN dependent_rows ON dependent_rows.trip_id = t.trip_id"""


def _build_stop_digests_sql(version: _Version) -> str:
    """Return a query for (stop_id, digest).

    The digest covers the position, attributes and transfers of the stop and of its parent station,
    and the station's pathways.
    """
    attribute_columns = ["location_type", "platform_code", "wheelchair_boarding", "stop_access"]
    if version.has_exact_fares and "fare_rules" in version.layout:
        attribute_columns.append("zone_id")
    attributes_text = version.build_columns_text_sql("stops", attribute_columns)
    lat, lon = (
        f"try_cast(round(try_cast({column} AS DOUBLE) * {_GRID_CELLS_PER_DEGREE}) AS BIGINT)"
        for column in ("stop_lat", "stop_lon")
    )
    return f"""
        WITH base_keys AS (
            SELECT stop_id, parent_station,
                   {_build_concat_sql(lat, lon, attributes_text)} AS stop_key
            FROM {version.build_table_sql("stops")} AS t),
        -- Platforms often share a position, and then only their ids distinguish them.
        stop_keys AS (
            SELECT * REPLACE (stop_key || if(count(*) OVER (PARTITION BY stop_key) > 1, stop_id, '')
                              AS stop_key)
            FROM base_keys),
        edges AS (
            SELECT from_stop_id, to_stop_id, {version.build_row_text_sql("transfers")} AS text,
                   false AS is_pathway
            FROM {version.build_table_sql("transfers")} AS t
            WHERE from_trip_id IS NULL AND to_trip_id IS NULL
            UNION ALL
            SELECT from_stop_id, to_stop_id, {version.build_row_text_sql("pathways")}, true
            FROM {version.build_table_sql("pathways")} AS t),
        row_digests AS (
            SELECT stop_id, {_build_hash_sql("stop_key")} AS digest FROM stop_keys
            UNION ALL
            SELECT unnest(if(is_pathway, [from_stop.parent_station], [from_stop_id, to_stop_id])),
                   {_build_hash_sql("text", "from_stop.stop_key", "to_stop.stop_key")}
            FROM edges
            JOIN stop_keys AS from_stop ON from_stop.stop_id = from_stop_id
            JOIN stop_keys AS to_stop ON to_stop.stop_id = to_stop_id),
        totals AS (SELECT stop_id, sum(digest) AS digest FROM row_digests GROUP BY stop_id)
        SELECT stop_keys.stop_id, {_build_hash_sql("totals.digest", "station.digest")} AS digest
        FROM stop_keys
        JOIN totals USING (stop_id)
        LEFT JOIN totals AS station ON station.stop_id = stop_keys.parent_station"""


def _build_route_digests_sql(version: _Version) -> str:
    """Return a query for (route_id, digest) of the columns that matching compares and Fares v1."""
    attribute_columns = ["route_type", "continuous_pickup", "continuous_drop_off", "cemv_support"]
    route_hash = _build_hash_sql(
        "coalesce(route_short_name, route_long_name)",
        version.build_columns_text_sql("routes", attribute_columns),
        "route_fares.digest",
        "routeless_fares.digest",
    )
    zone_columns = ["origin_id", "destination_id", "contains_id"]
    zones_text = version.build_columns_text_sql("fare_rules", zone_columns)
    return f"""
        WITH fares AS (
            SELECT t.route_id, sum({_build_hash_sql("fare.text", zones_text)}) AS digest
            FROM (SELECT fare_id, {version.build_row_text_sql("fare_attributes")} AS text
                  FROM {version.build_table_sql("fare_attributes")} AS t) AS fare
            LEFT JOIN {version.build_table_sql("fare_rules")} AS t USING (fare_id)
            WHERE {version.has_exact_fares}
            GROUP BY t.route_id)
        SELECT t.route_id, {route_hash} AS digest
        FROM {version.build_table_sql("routes")} AS t
        LEFT JOIN fares AS route_fares ON route_fares.route_id = t.route_id
        LEFT JOIN (FROM fares WHERE route_id IS NULL) AS routeless_fares ON true"""


def _build_dependent_digests_sql(version: _Version) -> str:
    """Return a query for (trip_id, digest) of the rows that depend on a trip, like frequencies."""
    queries = ["SELECT '' AS trip_id, 0 AS digest WHERE false"]
    for table, column in integrity.iter_id_columns(version.layout):
        if column.is_standard and column.role == "needs" and table != "stop_times":
            id_kind = integrity.build_id_kind_sql(column, version.layout[table])
            field = quote_value(f"{table}.{column.name}")
            row_hash = _build_hash_sql(field, version.build_row_text_sql(table))
            queries.append(f"""
                SELECT t.{column.name}, {row_hash} FROM {version.build_table_sql(table)} AS t
                WHERE {id_kind} = 'trip'""")
    return f"SELECT trip_id, sum(digest) AS digest FROM ({' UNION ALL '.join(queries)}) GROUP BY 1"
