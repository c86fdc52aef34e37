"""Finds added, removed and edited rows in every table except those of trips and calendars."""

from collections.abc import Iterator
from dataclasses import replace
from math import isfinite

from ..db import values
from ..db.hashes import hash64_numbers_sql
from ..db.sql import quote_name
from ..geo.distance import compute_distance_m
from ..gtfs import schema
from ..merge.differences import Difference, RowChange
from ..merge.inputs import quote_staged_name
from .feed_pairs import FeedPairs, build_unmatched_rows_sql

# `trips.py` compares these tables, except feed_info, which is only metadata.
_EXCLUDED_TABLES = {
    "trips",
    "frequencies",
    "calendar",
    "calendar_dates",
    *schema.BULK_TABLES,
    "feed_info",
}
_FARE_TABLES = {
    "timeframes",
    "rider_categories",
    "areas",
    "stop_areas",
    "networks",
    "route_networks",
}
# Limits per table and kind of change. Further rows are only counted.
_MAX_LISTED_ROWS = 100_000
_MAX_REPORT_ROWS = 100
_COLUMNS_BY_CHANGE = {
    "moved": ("stop_lat", "stop_lon"),
    "renamed": ("stop_name", "route_short_name", "route_long_name"),
}


def list_compared_tables(pairs: FeedPairs) -> list[str]:
    return [
        table for table in schema.sort_tables(pairs.inputs.layout) if table not in _EXCLUDED_TABLES
    ]


def compare_rows(pairs: FeedPairs, differences: list[Difference]) -> None:
    """Add the changed rows and their counts to `differences`, which has one entry per pair."""
    max_rows = _MAX_LISTED_ROWS if pairs.list_all_changes else _MAX_REPORT_ROWS
    for table in list_compared_tables(pairs):
        if table in ("stops", "routes"):  # always listed in full, with edits split by kind
            for number, _, row in _find_changed_rows(pairs, table, max_rows=None):
                difference = differences[number]
                for change in _split_change(row, pairs.stop_distance_m):
                    _get_section(difference, table).append(change)
                    key = f"{table} {change.change}"
                    difference.counts[key] = difference.counts.get(key, 0) + 1
        else:
            for number, row_count, row in _find_changed_rows(pairs, table, max_rows):
                _get_section(differences[number], table).append(row)
                differences[number].counts[f"{table} {row.change}"] = row_count


def _get_section(difference: Difference, table: str) -> list[RowChange]:
    if table in _FARE_TABLES or (table.startswith("fare_") and table in schema.TABLES):
        return difference.fares
    sections = {
        "stops": difference.stops,
        "routes": difference.routes,
        "transfers": difference.transfers,
    }
    return sections.get(table, difference.other)


def _find_changed_rows(
    pairs: FeedPairs, table: str, max_rows: int | None
) -> Iterator[tuple[int, int, RowChange]]:
    """Yield (pair number, total rows with this kind of change, row) for each change in `table`.

    `max_rows` limits the rows per pair and kind of change.
    """
    inputs = pairs.inputs
    rows, expressions = pairs.build_normalized_sql(table)
    if not expressions:
        return
    key = [expressions[name] for name in schema.get_key(table, expressions)]
    if not key and table != "agency":  # a single agency needs no agency_id
        key = list(expressions.values())
    entity_column = schema.get_entity_column(table)
    entity_id = "NULL"
    if entity_column and entity_column.role == "defines":
        entity_id = f"t.{entity_column.name}"
    value_hashes = ", ".join(f"hash({expression})" for expression in expressions.values())
    hashed = inputs.create_table(
        f"steps.{quote_name(f'{table} hashed')}",
        f"""
        SELECT sides.*, t.source_row, {hash64_numbers_sql(*expressions.values())} AS content,
               {hash64_numbers_sql(*key)} AS key,
               {entity_id} AS id
        FROM {rows}""",
    )
    unmatched = inputs.create_table(
        f"steps.{quote_name(f'{table} unmatched')}",
        build_unmatched_rows_sql(hashed, order="id, source_row"),
    )
    if not inputs.store.count_rows(unmatched):
        return
    is_listed = "true" if max_rows is None else f"change_index <= {max_rows}"
    texts = ", ".join(
        _build_text_sql(table, column, inputs.layout[table]) for column in inputs.get_columns(table)
    )
    names = [column.name for column in inputs.get_columns(table)]
    for number, change, count, old, new, old_hashes, new_hashes in inputs.store.execute(f"""
        WITH numbered AS (
            SELECT *, row_number() OVER (PARTITION BY number, is_new, key
                                         ORDER BY id, content, source_row) AS occurrence
            FROM {unmatched}),
        changes AS MATERIALIZED (
            SELECT number, old.source_row AS old_row, new.source_row AS new_row,
                   CASE WHEN old.rank IS NULL THEN 'added'
                        WHEN new.rank IS NULL THEN 'removed' ELSE 'edited' END AS change,
                   count(*) OVER (PARTITION BY number, change) AS count,
                   row_number() OVER (PARTITION BY number, change
                                      ORDER BY coalesce(new.id, old.id), new_row, old_row)
                       AS change_index
            FROM (FROM numbered WHERE NOT is_new) AS old
            FULL JOIN (FROM numbered WHERE is_new) AS new USING (number, key, occurrence)
            QUALIFY {is_listed}),
        row_values AS MATERIALIZED (
            SELECT sides.number, sides.is_new, t.source_row, [{texts}] AS texts,
                   [{value_hashes}] AS value_hashes
            FROM {rows}
            SEMI JOIN (SELECT number, unnest([old_row, new_row]) AS row FROM changes) AS requested
                ON requested.number = sides.number AND requested.row = t.source_row)
        SELECT changes.number, change, count, old.texts, new.texts,
               old.value_hashes, new.value_hashes
        FROM changes
        LEFT JOIN (FROM row_values WHERE NOT is_new) AS old
            ON old.number = changes.number AND old.source_row = old_row
        LEFT JOIN (FROM row_values WHERE is_new) AS new
            ON new.number = changes.number AND new.source_row = new_row
        ORDER BY changes.number, change, change_index"""):
        hashes_by_column = zip(expressions, old_hashes or (), new_hashes or (), strict=False)
        changed_columns = [
            name for name, old_hash, new_hash in hashes_by_column if old_hash != new_hash
        ]
        old_row, new_row = _build_row_dict(names, old), _build_row_dict(names, new)
        yield number, count, RowChange(table, change, old_row, new_row, changed_columns)


def _build_text_sql(table: str, column: schema.Column, types: dict[str, str]) -> str:
    if not column.is_standard:
        return f"t.{quote_staged_name(column)}::VARCHAR"
    return f"({values.build_format_sql(table, column, types)})::VARCHAR"


def _build_row_dict(names: list[str], texts: list[str | None] | None) -> dict[str, str] | None:
    if texts is None:
        return None
    return {name: text for name, text in zip(names, texts, strict=True) if text}


def _split_change(row: RowChange, stop_distance_m: float) -> Iterator[RowChange]:
    """Split the edit of a stop or a route into "moved", "renamed" and the remaining columns."""
    old, new = row.old or {}, row.new or {}
    id_column = f"{row.table.removesuffix('s')}_id"
    row.old_id, row.new_id = old.get(id_column), new.get(id_column)
    latest = new or old
    row.name = next((latest[name] for name in _COLUMNS_BY_CHANGE["renamed"] if name in latest), "")
    if not old or not new:
        yield row
        return
    remaining_columns = list(row.columns)
    for change, names in _COLUMNS_BY_CHANGE.items():
        columns = [name for name in remaining_columns if name in names]
        remaining_columns = [name for name in remaining_columns if name not in names]
        distance_m = _compute_stop_shift_m(old, new) if columns and change == "moved" else None
        if columns and (distance_m is None or distance_m > stop_distance_m):
            yield replace(row, change=change, columns=columns, metres=distance_m)
    if remaining_columns:
        yield replace(row, columns=remaining_columns)


def _compute_stop_shift_m(old: dict[str, str], new: dict[str, str]) -> float | None:
    try:
        old_position, new_position = (
            (float(row["stop_lat"]), float(row["stop_lon"])) for row in (old, new)
        )
    except KeyError:
        return None
    distance_m = compute_distance_m(old_position, new_position)
    return round(distance_m, 1) if isfinite(distance_m) else None
