"""Rewrites the feed-wide rows of each source, so that they apply only to that source."""

from ...db.sql import build_null_safe_equal_sql, quote_value
from ...gtfs import schema
from ..inputs import Inputs, quote_staged_name
from ..wildcards import expand_fares_v2_wildcards, expand_wildcards
from . import translations


def scope_to_sources(inputs: Inputs) -> None:
    if inputs.has_table("fare_leg_rules"):
        inputs.declare_columns("networks", "network_id")
        expand_fares_v2_wildcards(inputs, shares_stops=False)
    if inputs.has_table("attributions"):
        _scope_attributions(inputs)
    if inputs.has_table("translations"):
        _scope_translations(inputs)
    if inputs.has_table("feed_info", "feed_lang"):
        languages = "SELECT DISTINCT lower(split_part(feed_lang, '-', 1)) FROM staged.feed_info"
        if len(list(filter(None, inputs.store.fetch_column(languages)))) > 1:
            inputs.store.execute("UPDATE staged.feed_info SET feed_lang = 'mul'")


def _scope_attributions(inputs: Inputs) -> None:
    """Replace each attribution without a target with one row per agency of its source."""
    agencies = "SELECT rank, agency_id FROM staged.agency"
    expand_wildcards(
        inputs, "attributions", "agency_id", agencies, "route_id IS NULL AND trip_id IS NULL"
    )
    inputs.store.execute("""
        UPDATE staged.attributions AS t SET attribution_id = attribution_id || ':' || agency_id
        WHERE agency_id > (SELECT min(agency_id) FROM staged.attributions AS copies
                           WHERE copies.rank = t.rank AND copies.source_row = t.source_row)""")


def _scope_translations(inputs: Inputs) -> None:
    translations.convert_to_new_layout(inputs)
    inputs.store.execute("""
        DELETE FROM staged.translations
        WHERE table_name = 'feed_info' AND rank > (SELECT min(rank) FROM staged.translations)""")
    for table, field in inputs.store.execute("""
        SELECT DISTINCT table_name, field_name FROM staged.translations
        WHERE field_value IS NOT NULL
        ORDER BY ALL"""):
        key = [column.name for column in schema.TABLES.get(table, {}).values() if column.is_key]
        if 0 < len(key) <= 2 and all(inputs.has_table(table, column) for column in (field, *key)):
            _convert_to_record_ids(inputs, table, field, key)


def _convert_to_record_ids(inputs: Inputs, table: str, field: str, key: list[str]) -> None:
    """Convert translations by field_value to record ids, where another source has the same text.

    `key` lists the primary key columns of `table`.
    """
    store = inputs.store
    field_values = translations.build_field_values_sql(inputs, [(table, field)])
    ambiguous_rows = f"""
        FROM staged.translations AS t
        WHERE table_name = {quote_value(table)} AND field_name = {quote_value(field)}
          AND field_value IN (SELECT field_value FROM {field_values} AS texts
                              WHERE texts.rank <> t.rank)"""
    store.execute(f"""
        CREATE OR REPLACE TABLE steps.shared_texts AS {ambiguous_rows};
        DELETE {ambiguous_rows}""")
    field_column = quote_staged_name(schema.get_column(table, field))
    record_columns = ["record_id", "record_sub_id"][: len(key)]
    record_id = f"record.{key[0]}"
    sub_id = f"record.{key[1]}::VARCHAR" if key[1:] else "NULL"
    same_field = build_null_safe_equal_sql(
        ["rank", "table_name", "field_name", "language"], "existing", "t"
    )
    for rank in store.fetch_column("SELECT DISTINCT rank FROM steps.shared_texts"):
        if field not in inputs.layouts[rank].get(table, ()):
            continue
        records = f"FROM staged.{table} WHERE rank = {rank}"
        if table in schema.BULK_TABLES:
            records = inputs.build_feed_rows_sql(rank, table)
        inputs.declare_columns("translations", *record_columns)
        store.execute(f"""
            INSERT INTO staged.translations
            SELECT t.* REPLACE (
                {record_id} AS record_id, {sub_id} AS record_sub_id, NULL AS field_value)
            FROM steps.shared_texts AS t
            JOIN ({records}) AS record
                ON t.rank = {rank}
               AND record.{field_column}::VARCHAR = field_value
            WHERE {record_id} IS NOT NULL AND NOT EXISTS (
                FROM staged.translations AS existing
                WHERE {same_field} AND existing.record_id = {record_id}
                  AND existing.record_sub_id IS NOT DISTINCT FROM {sub_id})""")
