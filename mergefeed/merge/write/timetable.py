"""Writes the timetable tables. Each entity is written from its canonical row."""

from ...db.sql import build_in_sql, quote_name, quote_value
from ...db.store import Store
from ...gtfs import schema
from ..inputs import Relation, build_empty_table_sql, quote_staged_name
from ..output import Output
from ..renaming import build_renamed_rows_sql
from .calendars import write_calendars

_ENTITY_TABLES = (
    "agency",
    "stops",
    "routes",
    "levels",
    "locations",
    "location_groups",
    "booking_rules",
)


def write_timetable(output: Output) -> None:
    output.store.execute("CREATE SCHEMA deferred")
    output.run_in_parallel(_write_trips, _defer_bulk_tables, _write_small_tables)


def _write_small_tables(output: Output) -> None:
    for table in filter(output.inputs.has_table, _ENTITY_TABLES):
        output.write_table(table, f"FROM {output.build_rows_sql(table)} WHERE is_canonical")
    if output.plan.services:
        write_calendars(output.inputs, output.plan.services.services)
        return
    for table in filter(output.inputs.has_table, ("calendar", "calendar_dates")):
        output.write_table(table, f"FROM {output.build_rows_sql(table)}")


def _write_trips(output: Output) -> None:
    trips, plan = output.build_rows_sql("trips"), output.plan
    if plan.services:
        planned = f"""(
            SELECT trips.* REPLACE (planned.service_id AS service_id)
            FROM staged.trips
            JOIN {plan.services.trip_services} AS planned USING (rank, trip_id))"""
        keep_planned_service = {"service_id": "t.service_id"}
        trips = build_renamed_rows_sql(
            output.inputs, "trips", plan.ids, replace=keep_planned_service, source=planned
        )
    output.write_table("trips", f"FROM {trips} WHERE is_canonical")


def add_original_trip_ids(output: Output) -> None:
    """With stable trip ids, store each source id in original_trip_id unless that is already set."""
    if output.settings.trip_ids == "stable" and output.inputs.has_table("trips", "trip_id"):
        output.store.execute(f"""
            ALTER TABLE trips ADD COLUMN IF NOT EXISTS original_trip_id VARCHAR;

            UPDATE trips SET original_trip_id = ids.source_id
            FROM {output.plan.ids["trip"]} AS ids
            WHERE ids.output_id = trips.trip_id AND ids.rank = ids.canonical_rank
              AND trips.original_trip_id IS NULL""")


def build_canonical_ids_sql(output: Output, id_kind: str) -> Relation:
    """Return a relation (rank, source_id, output_id) of the canonical rows of `id_kind`."""
    return f"""(
        SELECT rank, source_id, output_id FROM {output.plan.ids[id_kind]}
        WHERE canonical_rank = rank)"""


def build_changed_ids_sql(output: Output, id_kind: str) -> Relation:
    """Return a relation (rank, source_id, output_id) of the ids that the output renames."""
    return f"""(
        SELECT rank, source_id, min(output_id) AS output_id FROM {output.plan.ids[id_kind]}
        WHERE output_id <> source_id
        GROUP BY rank, source_id)"""


def find_ranks_with_exact_times(output: Output) -> list[int]:
    """Return the ranks of the feeds without timepoint values, if another feed has them.

    The times of these feeds are exact, which the output must then state with timepoint=1.
    """
    columns = output.inputs.layout.get("stop_times", {}).keys()
    if not {"timepoint", "arrival_time", "departure_time"} <= columns:
        return []
    query = "SELECT rank, bool_or(has_timepoints) FROM summaries.profiles GROUP BY rank"
    has_timepoints = dict(output.store.execute(query))
    if not any(has_timepoints.values()):
        return []
    return [rank for rank in has_timepoints if not has_timepoints[rank]]


def _defer_bulk_tables(output: Output) -> None:
    for table in filter(output.inputs.has_table, schema.BULK_TABLES):
        _defer_bulk_table(output, table)


def _defer_bulk_table(output: Output, table: str) -> None:
    """Register the query for stop_times or shapes. The merge itself never reads these tables."""
    inputs = output.inputs
    id_column = schema.get_column(table, schema.BULK_TABLES[table][0])
    canonical_ids = inputs.create_table(
        f"deferred.canonical_{table}", f"FROM {build_canonical_ids_sql(output, id_column.id_kind)}"
    )
    select_list, joins = _build_bulk_columns_sql(output, table)

    def build_rows_query(store: Store, requested_ids: Relation | None) -> str:
        selected_ids = canonical_ids
        if requested_ids:
            selected_ids = (
                f"(FROM {canonical_ids} WHERE output_id IN (SELECT id FROM {requested_ids}))"
            )
        queries = [build_empty_table_sql(table, inputs.layout[table])]
        # A version often contributes the trips of only a few routes. Filtering by id range lets the
        # scan skip the other rows.
        id_ranges = f"""
            SELECT rank, min(source_id), max(source_id) FROM {selected_ids} GROUP BY 1 ORDER BY 1"""
        for rank, min_id, max_id in store.execute(id_ranges):
            if table in inputs.layouts[rank]:
                in_range = (
                    f"t.{id_column.name} BETWEEN {quote_value(min_id)} AND {quote_value(max_id)}"
                )
                queries.append(f"{inputs.build_feed_rows_sql(rank, table)} WHERE {in_range}")
        # OFFSET 0 prevents DuckDB from renaming all rows before it filters out most of them.
        return f"""
            SELECT {select_list}
            FROM (SELECT t.* REPLACE (canonical_ids.output_id AS {id_column.name})
                  FROM ({" UNION ALL BY NAME ".join(queries)}) AS t
                  JOIN {selected_ids} AS canonical_ids
                      ON canonical_ids.rank = t.rank
                     AND canonical_ids.source_id = t.{id_column.name}
                  OFFSET 0) AS t
            {joins}"""

    inputs.store.defer_table(table, build_rows_query)


def _build_bulk_columns_sql(output: Output, table: str) -> tuple[str, str]:
    """Return the select list for the row `t` of a bulk table, and the joins that it needs."""
    inputs = output.inputs
    columns = inputs.get_columns(table)
    values = {column.name: f"t.{quote_staged_name(column)}" for column in columns}
    table_id_kind = schema.get_column(table, schema.BULK_TABLES[table][0]).id_kind
    joins: list[str] = []
    for column in columns:
        if column.id_kind == table_id_kind or column.id_kind not in output.plan.ids:
            continue
        alias, value = f"ids_{len(joins)}", values[column.name]
        changed_ids = build_changed_ids_sql(output, column.id_kind)
        if inputs.store.count_rows(changed_ids):
            changed_ids = inputs.create_table(f"deferred.{table}_{alias}", f"FROM {changed_ids}")
            join_condition = f"{alias}.rank = t.rank AND {alias}.source_id = {value}"
            joins.append(f"LEFT JOIN {changed_ids} AS {alias} ON {join_condition}")
            values[column.name] = f"coalesce({alias}.output_id, {value})"
    if table == "stop_times" and (exact_ranks := find_ranks_with_exact_times(output)):
        has_times = "t.arrival_time + t.departure_time IS NOT NULL"
        values["timepoint"] = (
            f"if({build_in_sql('t.rank', exact_ranks)} AND {has_times}, '1', t.timepoint)"
        )
    types = inputs.layout[table]
    expressions = (
        f"{value}::{types[name]} AS {quote_name(name)}" for name, value in values.items()
    )
    return ", ".join(expressions), " ".join(joins)
