"""Resolves rows with duplicate keys, depending on whether a trip uses them.

*Duplicate* rows have equal values. *Conflicting* rows have the same key and different values.
"""

from collections.abc import Iterator, Mapping

from ..._support.formatting import MAX_EXAMPLES
from ...gtfs import schema
from .. import integrity, values
from ..sql import build_null_safe_equal_sql, quote_name, quote_names, quote_value
from .csv_loader import CsvLoader


def drop_duplicate_rows(loader: CsvLoader, key: list[str]) -> bool:
    """Keep the first of each set of equal rows, and return whether conflicting rows remain."""
    store, target_table = loader.store, loader.target_table
    columns = key or list(loader.column_indexes)
    if not integrity.has_duplicates(store, target_table, loader.table, columns):
        return False
    normalized_values = ", ".join(
        values.build_normalize_sql(column, quote_name(column.name)) for column in loader.columns
    )
    _keep_first_rows(loader, _build_conflicts_sql(loader, columns), normalized_values)
    return bool(key) and integrity.has_duplicates(store, target_table, loader.table, key)


def resolve_conflicts(loader: CsvLoader, loaders: Mapping[str, CsvLoader]) -> None:
    """Resolve or reject the conflicting rows of `loader`. `loaders` has every table of the feed."""
    key = schema.get_key(loader.table, loader.column_indexes)
    conflicts = _build_conflicts_sql(loader, key)
    if loader.table == "shapes":
        _renumber_points(loader, key)
    elif schema.allows_duplicate_keys(loader.table):
        _add_warning(loader, key, conflicts, "kept all {} with duplicate keys")
    else:
        unused_rows = f"(FROM {conflicts} WHERE NOT {_build_is_used_sql(loader, loaders)})"
        template = "{} conflict, but no trip uses them; kept the first row of each key"
        _add_warning(loader, key, unused_rows, template)
        _keep_first_rows(loader, unused_rows, quote_names(key))
        if loader.diagnostics.drops_bad_rows:
            _resolve_label_conflicts(loader, key)
        reject_conflicts(loader, key)


def reject_conflicts(loader: CsvLoader, key: list[str]) -> None:
    """Raise an error for the conflicting rows, or drop them all, since none is known correct."""
    store, diagnostics = loader.store, loader.diagnostics
    conflicts = _build_conflicts_sql(loader, key)
    row_count = store.count_rows(conflicts)
    if not row_count:
        return
    if not diagnostics.drops_bad_rows:
        key_count = store.count_rows(f"({_build_duplicate_keys_sql(loader, key)})")
        diagnostics.add_bad_rows("key", _describe_conflicts(loader, key), key_count)
        diagnostics.raise_unless_dropped()
    example_keys = _format_example_keys(loader, key, conflicts)
    examples = (f"{key_text} has conflicting rows" for key_text in example_keys)
    diagnostics.add_bad_rows("key", examples, row_count)
    loader.drop_rows(f"rowid IN (SELECT _row FROM {conflicts})")


def _build_duplicate_keys_sql(loader: CsvLoader, key: list[str]) -> str:
    return integrity.build_duplicate_keys_sql(loader.target_table, loader.table, key)


def _build_conflicts_sql(loader: CsvLoader, key: list[str]) -> str:
    """Return a subquery for the rows whose `key` is not unique, with their rowid as `_row`."""
    return f"""(
        SELECT t.rowid AS _row, t.* FROM {loader.target_table} AS t
        SEMI JOIN ({_build_duplicate_keys_sql(loader, key)}) AS duplicate_keys
            ON {build_null_safe_equal_sql(key, "t", "duplicate_keys")})"""


def _keep_first_rows(loader: CsvLoader, relation: str, partition_by: str) -> None:
    """Delete the rows of `relation` from the target table, except the first of each partition."""
    loader.store.execute(f"""
        DELETE FROM {loader.target_table} WHERE rowid IN (
            SELECT _row FROM {relation}
            QUALIFY _row > min(_row) OVER (PARTITION BY {partition_by}))""")


def _format_example_keys(loader: CsvLoader, key: list[str], relation: str) -> list[str]:
    """Return the first few keys in `relation`, formatted like "trip_id T, stop_sequence 1"."""
    key_parts = []
    for column in schema.get_columns(loader.table, key):
        text = values.build_format_sql(loader.table, column, loader.types)
        key_parts.append(f"{quote_value(column.name + ' ')} || ({text})::VARCHAR")
    return loader.store.fetch_column(f"""
        SELECT concat_ws(', ', {", ".join(key_parts)}) FROM {relation} AS t
        GROUP BY ALL
        ORDER BY ALL
        LIMIT {MAX_EXAMPLES}""")


def _add_warning(loader: CsvLoader, key: list[str], relation: str, template: str) -> None:
    examples = _format_example_keys(loader, key, relation)
    loader.diagnostics.add_warning(template, examples, loader.store.count_rows(relation))


def _build_is_used_sql(loader: CsvLoader, loaders: Mapping[str, CsvLoader]) -> str:
    """Return a condition that some trip depends on a row of the table of `loader`."""
    entity_column = loader.entity_column
    if not entity_column:
        return "false"
    if entity_column.id_kind in ("trip", "agency"):
        return "true"
    used_id_queries = [
        f"SELECT {quote_name(column.name)} FROM {loaders[table].target_table}"
        for table in ("trips", "stop_times")
        if table in loaders
        for column in loaders[table].columns
        if column.is_reference and column.id_kind == entity_column.id_kind
    ]
    if not used_id_queries:
        return "false"
    if entity_column.name == "stop_id" and "parent_station" in loader.column_indexes:
        served_stop_ids = " UNION ".join(used_id_queries)
        used_id_queries.append(
            f"SELECT parent_station FROM {loader.target_table} WHERE stop_id IN ({served_stop_ids})"
        )
    return f"coalesce({entity_column.name} IN ({' UNION '.join(used_id_queries)}), false)"


def _resolve_label_conflicts(loader: CsvLoader, key: list[str]) -> None:
    """Keep the first of the rows that differ only in text columns, so that their trips remain."""
    non_text_values = ", ".join(
        values.build_normalize_sql(column, quote_name(column.name))
        for column in loader.columns
        if column.type != "text"
    )
    label_conflicts = f"""(
        FROM {_build_conflicts_sql(loader, key)}
        QUALIFY count(DISTINCT row({non_text_values}))
            OVER (PARTITION BY {quote_names(key)}) = 1)"""
    template = "{} conflict only in text columns; kept the first row of each key"
    _add_warning(loader, key, label_conflicts, template)
    _keep_first_rows(loader, label_conflicts, quote_names(key))


def _renumber_points(loader: CsvLoader, key: list[str]) -> None:
    """Increment duplicate shape_pt_sequence values until they are unique, in file order."""
    loader.reload_in_file_order()
    drop_duplicate_rows(loader, key)
    conflicts = _build_conflicts_sql(loader, key)
    _add_warning(loader, key, conflicts, "renumbered {} with a duplicate shape_pt_sequence")
    loader.store.execute(f"""
        UPDATE {loader.target_table} AS t SET shape_pt_sequence = renumbered.sequence
        FROM (SELECT _row, ordinal + max(shape_pt_sequence - ordinal) OVER (
                         PARTITION BY shape_id ORDER BY ordinal) AS sequence
              FROM (SELECT rowid AS _row, shape_id, shape_pt_sequence, row_number() OVER (
                               PARTITION BY shape_id ORDER BY shape_pt_sequence, rowid) AS ordinal
                    FROM {loader.target_table}
                    WHERE shape_id IN (SELECT shape_id FROM {conflicts})))
            AS renumbered
        WHERE t.rowid = renumbered._row""")


def _describe_conflicts(loader: CsvLoader, key: list[str]) -> Iterator[str]:
    """Yield the line numbers and the differing values for the first few conflicting keys."""
    names = [column.name for column in loader.columns]
    typed_key = ", ".join(
        f"{loader.build_typed_value_sql(column)} AS {quote_name(column.name)}"
        for column in loader.columns
        if column.name in key
    )
    example_keys = f"{_build_duplicate_keys_sql(loader, key)} ORDER BY ALL LIMIT {MAX_EXAMPLES}"
    # Each group is a list of (row number, field texts).
    groups = loader.store.fetch_column(f"""
        SELECT list((_row, _v) ORDER BY _row)[:50]
        FROM (SELECT _row, [{quote_names(names)}] AS _v, {typed_key}
              FROM {loader.build_text_rows_sql(numbered=True)}) AS t
        SEMI JOIN ({example_keys}) AS duplicate_keys
               ON {build_null_safe_equal_sql(key, "t", "duplicate_keys")}
        GROUP BY {quote_names(key)}
        ORDER BY min(_row)""")
    # From each group: its first row, and the first row with different text.
    pairs = [(rows[0], next(row for row in rows if row[1] != rows[0][1])) for rows in groups]
    line_numbers = loader.file.find_line_numbers({number for pair in pairs for number, _ in pair})
    for (first_number, first_texts), (second_number, second_texts) in pairs:
        fields = list(zip(names, first_texts, second_texts, strict=True))
        key_text = ", ".join(f"{name} {text!r}" for name, text, _ in fields if name in key and text)
        differences = [
            f"{name} {first or ''!r} and {second or ''!r}"
            for name, first, second in fields
            if first != second
        ]
        yield (
            f"lines {line_numbers[first_number]} and {line_numbers[second_number]}: "
            f"{key_text or f'an empty {key[0]}'} has conflicting rows: {', '.join(differences[:3])}"
        )
