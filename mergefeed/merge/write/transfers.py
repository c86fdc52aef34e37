"""Writes transfers.txt, with added links that let a journey continue across a switch."""

from ...gtfs import schema
from ..match.transfers import TRANSFER_TIME_TOLERANCE_S, build_stop_transfers_sql
from ..output import Output
from .passthrough import copy_rows

_KEY_COLUMNS = [column.name for column in schema.TABLES["transfers"].values() if column.is_key]


def write_transfers(output: Output) -> None:
    """Write each version's rules for entities that the leading version lacks, then the links."""
    inputs = output.inputs
    links = [] if output.plan.split_stops is None else _create_link_tables(output)
    for table in links:
        for column in (*_KEY_COLUMNS, "transfer_type", "min_transfer_time"):
            if inputs.store.count_rows(f"{table} WHERE {column} IS NOT NULL"):
                inputs.declare_columns("transfers", column)
    copy_rows(output, "transfers", "references_non_leading")
    for table in links:
        _insert_links(output, table)


def _create_link_tables(output: Output) -> list[str]:
    queries = {"steps.split_stop_links": _build_split_stop_links_sql(output)}
    if output.inputs.has_table("transfers", "to_trip_id"):
        queries["steps.in_seat_links"] = _build_in_seat_links_sql(output)
    tables = [output.inputs.create_table(table, query) for table, query in queries.items()]
    return list(filter(output.store.count_rows, tables))


def _insert_links(output: Output, links: str) -> None:
    """Insert the rows of the table `links` whose key is not yet in the output."""
    columns = [
        column.name for column in output.inputs.get_columns("transfers") if column.is_standard
    ]
    key = [column for column in _KEY_COLUMNS if column in columns]
    same_key = " AND ".join(f"links.{name} IS NOT DISTINCT FROM written.{name}" for name in key)
    output.store.execute(f"""
        INSERT INTO transfers BY NAME
        SELECT {", ".join(columns)} FROM {links} AS links
        ANTI JOIN (SELECT {", ".join(key)} FROM transfers) AS written ON {same_key}
        QUALIFY row_number() OVER (
            PARTITION BY {", ".join(key)} ORDER BY transfer_type DESC, min_transfer_time) = 1""")


def _build_split_stop_links_sql(output: Output) -> str:
    """Return a query for transfers in both directions between the two halves of each split stop.

    The transfers inherit the same-stop rules on which both versions agree.
    """
    return f"""
        WITH linked_stops AS (FROM {output.plan.split_stops} WHERE is_linked),
        directed_links AS (
            SELECT stop_id, old_rank AS from_rank, old_id AS from_stop_id,
                   new_rank AS to_rank, new_id AS to_stop_id
            FROM linked_stops
            UNION
            SELECT stop_id, new_rank, new_id, old_rank, old_id FROM linked_stops),
        same_stop_rules AS ({_build_same_stop_rules_sql(output)}),
        inherited AS (
            SELECT from_stop_id, to_stop_id, from_rule.from_route AS from_route_id,
                   to_rule.to_route AS to_route_id, from_rule.type AS transfer_type,
                   greatest(from_rule.min_transfer_time, to_rule.min_transfer_time)
                       AS min_transfer_time
            FROM directed_links
            JOIN same_stop_rules AS from_rule
                ON from_rule.rank = from_rank AND from_rule.stop_id = directed_links.stop_id
            JOIN same_stop_rules AS to_rule
                ON to_rule.rank = to_rank AND to_rule.stop_id = directed_links.stop_id
            WHERE from_rule.routes = to_rule.routes AND from_rule.type = to_rule.type
              AND abs(from_rule.seconds - to_rule.seconds) <= {TRANSFER_TIME_TOLERANCE_S})
        SELECT *, NULL AS from_trip_id, NULL AS to_trip_id FROM inherited
        UNION ALL BY NAME
        SELECT from_stop_id, to_stop_id, '0' AS transfer_type FROM directed_links
        ANTI JOIN (FROM inherited WHERE from_route_id IS NULL AND to_route_id IS NULL)
            USING (from_stop_id, to_stop_id)"""


def _build_same_stop_rules_sql(output: Output) -> str:
    """Return a query for the transfer rules within each split stop, including its station's.

    The enclosing query must define `linked_stops`.
    """
    route_ids = output.plan.ids["route"]
    return f"""
        SELECT stops.rank, stops.stop_id, type, seconds, min_transfer_time,
               (coalesce(from_route_id, ''), coalesce(to_route_id, '')) AS routes,
               from_route.output_id AS from_route, to_route.output_id AS to_route
        FROM (SELECT rank, stop_id, parent_station,
                     unnest([stop_id, parent_station]) AS rule_stop_id
              FROM staged.stops SEMI JOIN linked_stops USING (stop_id)) AS stops
        JOIN {build_stop_transfers_sql(output.inputs)} AS t
            ON t.rank = stops.rank AND from_stop_id = rule_stop_id
           AND to_stop_id IN (stops.stop_id, parent_station)
        LEFT JOIN {route_ids} AS from_route
            ON from_route.rank = t.rank AND from_route.source_id = from_route_id
        LEFT JOIN {route_ids} AS to_route
            ON to_route.rank = t.rank AND to_route.source_id = to_route_id
        WHERE (from_route_id IS NULL) = (from_route.output_id IS NULL)
          AND (to_route_id IS NULL) = (to_route.output_id IS NULL)
        QUALIFY row_number() OVER (
            PARTITION BY stops.rank, stops.stop_id, from_route_id, to_route_id
            ORDER BY (from_stop_id = stops.stop_id)::INTEGER
                     + (to_stop_id = stops.stop_id)::INTEGER DESC, t.source_row) = 1"""


def _build_in_seat_links_sql(output: Output) -> str:
    """Return a query that links a trip of the old version to its continuation in the new version.

    If the continuation departs at an earlier time of day, it runs on the next service day.
    """
    overnight = """
        SELECT t.rank, source_row, (from_trip_id, to_trip_id) AS trips
        FROM staged.transfers AS t
        JOIN summaries.trips AS from_trip
            ON from_trip.rank = t.rank AND from_trip.trip_id = from_trip_id
        JOIN summaries.trips AS to_trip ON to_trip.rank = t.rank AND to_trip.trip_id = to_trip_id
        WHERE transfer_type::VARCHAR IN ('4', '5') AND to_trip.departure < from_trip.departure"""
    return f"""
        WITH links AS (
            SELECT t.*, overnight.trips FROM {output.build_rows_sql("transfers")} AS t
            JOIN ({overnight}) AS overnight USING (rank, source_row))
        SELECT old.from_stop_id, old.from_route_id, old.from_trip_id,
               new.to_stop_id, new.to_route_id, new.to_trip_id,
               old.transfer_type, old.min_transfer_time
        FROM summaries.switches
        JOIN links AS old ON old.rank = old_rank
        JOIN links AS new ON new.rank = new_rank AND new.trips = old.trips
        WHERE old.from_trip_id <> new.from_trip_id AND old.to_trip_id <> new.to_trip_id"""
