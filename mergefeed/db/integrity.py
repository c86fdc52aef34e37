"""Builds integrity queries from the schema: defined ids, dangling references, duplicate keys."""

from collections.abc import Collection, Iterator, Mapping

from ..gtfs import schema
from ..gtfs.schema import ANY_KIND, Column
from .sql import quote_name, quote_names, quote_value
from .store import Layout, Store

# Maps (table, column) to a pre-aggregated relation to query instead of the table. It has that
# column, and `_rows`: the number of table rows that each of its rows represents.
Substitutes = Mapping[tuple[str, str], str]

# The first branch of a UNION ALL, which defines its column names and types.
_EMPTY_IDS_SQL = "SELECT NULL::VARCHAR AS id_kind, NULL::VARCHAR AS id WHERE false"
_EMPTY_REFERENCES_SQL = """
    SELECT NULL::VARCHAR AS id_kind, NULL::VARCHAR AS id, '' AS field, true AS known, 0 AS rows"""


def build_standard_table_sql(layout: Layout, table: str) -> str:
    """Return a subquery for `table` with exactly the columns that the GTFS reference defines.

    A missing column is NULL, and a missing table has no rows. Non-standard columns are omitted,
    because in a join their names could collide with another table's.
    """
    existing_columns = layout.get(table, {})
    select_list = ", ".join(
        name if name in existing_columns else f"NULL::{column.sql_type} AS {name}"
        for name, column in schema.TABLES[table].items()
    )
    source = f"FROM {table}" if existing_columns else "WHERE false"
    return f"(SELECT {select_list} {source})"


def build_id_kind_sql(column: Column, column_names: Collection[str]) -> str:
    """Return SQL for the id kind of `column` in the table alias `t`, or NULL if it has none.

    `column_names` lists the columns of the table.
    """
    if column.id_kind != ANY_KIND:
        return quote_value(column.id_kind)
    if "table_name" not in column_names:
        return "NULL::VARCHAR"
    id_kinds = schema.TRANSLATION_ID_KINDS[column.name]
    cases = " ".join(f"WHEN '{table}' THEN '{id_kind}'" for table, id_kind in id_kinds.items())
    return f"CASE t.table_name {cases} END"


def iter_id_columns(layout: Layout) -> Iterator[tuple[str, Column]]:
    """Yield (table, column) for each column that contains ids."""
    for table in schema.sort_tables(layout):
        for column in schema.get_columns(table, layout[table]):
            if column.id_kind:
                yield table, column


def build_defined_ids_sql(
    layout: Layout, id_kinds: Collection[str] | None = None, substitutes: Substitutes | None = None
) -> str:
    """Return a query for every defined (id_kind, id), restricted to `id_kinds` if given."""
    substitutes = substitutes or {}
    queries = [
        f"""SELECT DISTINCT {quote_value(column.id_kind)}, {quote_name(column.name)}
            FROM {substitutes.get((table, column.name), f"main.{quote_name(table)}")}"""
        for table, column in iter_id_columns(layout)
        if column.defines_id and (id_kinds is None or column.id_kind in id_kinds)
    ]
    return " UNION ALL ".join([_EMPTY_IDS_SQL, *queries])


def build_dangling_references_sql(
    layout: Layout, tables: Collection[str] | None = None, substitutes: Substitutes | None = None
) -> str:
    """Return a query for the ids that are referenced but not defined.

    Its columns are `id_kind`, `id`, `field` (the referencing table.column), `known` (whether that
    column is standard) and `rows` (the row count). If `tables` is given, only references from or
    to those tables are checked.
    """
    id_columns = list(iter_id_columns(layout))
    references = [(table, column) for table, column in id_columns if column.is_reference]
    if tables is not None:
        defined_kinds = {c.id_kind for table, c in id_columns if c.defines_id and table in tables}
        references = [
            (table, column)
            for table, column in references
            if table in tables or column.id_kind in (*defined_kinds, ANY_KIND)
        ]
    count_queries = [
        _build_reference_counts_sql(table, column, layout, substitutes or {})
        for table, column in references
    ]
    id_kinds = {column.id_kind for _, column in references}
    target_kinds = None if ANY_KIND in id_kinds else id_kinds
    return f"""
        FROM ({" UNION ALL ".join([_EMPTY_REFERENCES_SQL, *count_queries])}) AS referenced
        ANTI JOIN ({build_defined_ids_sql(layout, target_kinds, substitutes)}) USING (id_kind, id)
        WHERE id_kind IS NOT NULL AND id <> ''"""


def _build_reference_counts_sql(
    table: str, column: Column, layout: Layout, substitutes: Substitutes
) -> str:
    substitute = substitutes.get((table, column.name))
    group_by = "1, 2" if column.id_kind == ANY_KIND else "2"  # grouping by a constant is slower
    return f"""
        SELECT {build_id_kind_sql(column, layout[table])}, t.{quote_name(column.name)}::VARCHAR,
               {quote_value(f"{table}.{column.name}")}, {column.is_standard},
               {"sum(_rows)::BIGINT" if substitute else "count(*)"}
        FROM {substitute or quote_name(table)} AS t
        GROUP BY {group_by}"""


def build_duplicate_keys_sql(relation: str, table: str, key: list[str]) -> str:
    """Return a query for the duplicate values of `key` in `relation`, which has rows of `table`."""
    # attribution_id is optional, so rows without it are not duplicates of each other.
    has_key = "attribution_id IS NOT NULL" if table == "attributions" else "true"
    return f"""
        SELECT {quote_names(key)} FROM {relation} WHERE {has_key}
        GROUP BY ALL HAVING count(*) > 1"""


def has_duplicates(store: Store, relation: str, table: str, columns: list[str]) -> bool:
    """Return whether `relation`, which has rows of `table`, has two rows equal in `columns`."""
    group_by, distinct_count = quote_names(columns), "1"
    if tuple(columns) == schema.BULK_TABLES.get(table):
        # A bitmask of 64 sequence numbers needs about one group per trip instead of one per row.
        id_column, sequence_column = columns
        group_by = f"{id_column}, {sequence_column} >> 6"
        distinct_count = f"bit_count(bit_or(1::UBIGINT << ({sequence_column} & 63)::UBIGINT))"
    rows = store.execute(
        f"SELECT 1 FROM {relation} GROUP BY {group_by} HAVING count(*) > {distinct_count} LIMIT 1"
    )
    return bool(rows)
