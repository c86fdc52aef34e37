"""Writes the tables without dates, such as rows that are attached to stops, routes and trips.

All rows of the leading version are written. Other versions add only rows about entities that the
leading version lacks.
"""

from ...db import values
from ...db.sql import build_null_safe_equal_sql, quote_name, quote_value
from ...gtfs import schema
from ..inputs import Relation, quote_staged_name
from ..match.pathways import build_attribution_hash_sql
from ..output import Output


def copy_rows(
    output: Output,
    table: str,
    condition: str = "references_same_feed",
    rows: Relation | None = None,
) -> None:
    """Write the leading feed's rows and those that meet the SQL `condition`, and note the rest.

    If several feeds have rows with the same key, the lowest rank wins. `rows` is read instead of
    the renamed staged table.
    """
    inputs = output.inputs
    if not inputs.get_columns(table):
        return
    rows = inputs.create_table(
        f"steps.{quote_name(f'rows of {table}')}", f"FROM {rows or output.build_rows_sql(table)}"
    )
    key_names = schema.get_key(table, inputs.layout[table])
    key = schema.get_columns(table, key_names) or inputs.get_columns(table)
    output.write_table(
        table,
        f"""
        FROM (SELECT *, rank = 0 OR {condition} AS is_retained FROM {rows} AS t)
        WHERE is_retained
        QUALIFY rank = min(rank) OVER (PARTITION BY {", ".join(map(quote_staged_name, key))})""",
    )
    _note_omitted_rows(output, table, rows)


def copy_all_rows(output: Output, table: str) -> None:
    copy_rows(output, table, "true")


def copy_rows_by_first_column(output: Output, table: str) -> None:
    """Copy a table that has no dedicated writer. Its first column is taken as the entity id."""
    first_name = next(iter(output.inputs.layout[table]), None)
    if first_name is None:
        return
    entity_id = quote_staged_name(schema.get_column(table, first_name))
    copy_rows(
        output, table, f"references_same_feed OR rank = min(rank) OVER (PARTITION BY {entity_id})"
    )


def build_is_canonical_sql(ids: Relation, column: str) -> str:
    """Return the SQL condition that the id in `column` has its canonical row in this row's feed."""
    return f"coalesce((rank, {column}) IN (SELECT (canonical_rank, output_id) FROM {ids}), false)"


def write_for_versions(output: Output) -> None:
    copy_rows(output, "frequencies")
    copy_rows(
        output,
        "location_group_stops",
        build_is_canonical_sql(output.plan.ids["stop"], "location_group_id"),
    )
    if output.inputs.has_table("pathways"):
        output.write_table(
            "pathways",
            f"FROM {output.build_rows_sql('pathways')} WHERE rank = 0 OR references_same_feed",
        )
    if output.inputs.has_table("attributions"):
        content = build_attribution_hash_sql(output.inputs)
        output.write_table(
            "attributions",
            f"""
            FROM {output.build_rows_sql("attributions")} AS t
            QUALIFY if(attribution_id IS NULL, rank = min(rank) OVER (PARTITION BY {content}),
                       is_canonical)""",
        )


def _note_omitted_rows(output: Output, table: str, rows: Relation) -> None:
    """Note the `rows` of non-leading feeds that the output omits or has with other values."""
    inputs = output.inputs
    columns = inputs.get_columns(table)
    if len(inputs.feeds) == 1:
        return
    input_values, output_values = [], []
    for column in columns:
        name = quote_name(column.name)
        staged_name = quote_staged_name(column)
        input_values.append(f"{values.build_normalize_sql(column, staged_name)} AS {name}")
        output_values.append(f"{values.build_normalize_sql(column, name)} AS {name}")
    example_fields = ", ".join(
        f"{quote_value(column.name + '=')} || "
        f"{values.build_format_sql(table, column, inputs.layout[table])}"
        for column in columns
    )
    output.notes.add_query_note(
        output.store,
        "not carried",
        f"{table}: {{count row}} of other versions omitted or replaced by the leading version's",
        f"""
        SELECT feeds.name || ': ' || left(concat_ws(', ', {example_fields}), 200)
        FROM (SELECT rank AS "+rank", {", ".join(input_values)}
              FROM {rows} AS r WHERE r.rank > 0) AS t
        ANTI JOIN (SELECT {", ".join(output_values)} FROM {quote_name(table)}) AS written
            ON {build_null_safe_equal_sql((column.name for column in columns), "t", "written")}
        JOIN summaries.feeds ON feeds.rank = t."+rank"
        """,
        warning=False,
    )
