"""The identity merge: a single version whose window removes nothing is copied unchanged."""

from collections.abc import Iterable
from functools import partial

from ...db import summary
from ...db.sql import quote_name, quote_names, quote_value
from ...db.store import Store
from ...gtfs import schema
from ..inputs import Inputs, Relation
from ..output import Output
from ..plan import Ids
from . import feed_info, files


def build_unchanged_ids(inputs: Inputs, id_kinds: Iterable[str]) -> Ids:
    """Return id relations that map each id to itself. They are queries, since few are ever read."""
    return {
        id_kind: f"""(
            SELECT rank, source_id, rank AS canonical_rank, source_id AS canonical_id,
                   source_id AS output_id, is_dangling
            FROM (SELECT *, false AS is_dangling FROM {inputs.build_defined_ids_sql(id_kind)}
                  UNION
                  SELECT rank, id, true FROM summaries.dangling
                  WHERE id_kind = {quote_value(id_kind)}))"""
        for id_kind in id_kinds
    }


def copy_feed(output: Output) -> None:
    """Copy the version's tables and summary to the output."""
    inputs, store = output.inputs, output.store
    for table in inputs.layout.keys() - {"feed_info"}:
        if table in schema.BULK_TABLES:
            columns = quote_names(column.name for column in inputs.get_columns(table))
            store.defer_table(table, partial(_build_bulk_rows_sql, table, columns))
        else:
            output.write_table(table, f"FROM staged.{quote_name(table)}")
    feed_info.write_for_versions(output)
    files.write_for_versions(output)
    summary.copy_summary(store, "v0")


def _build_bulk_rows_sql(table: str, columns: str, _: Store, requested_ids: Relation | None) -> str:
    id_column = schema.BULK_TABLES[table][0]
    is_requested = f"{id_column} IN (SELECT id FROM {requested_ids})" if requested_ids else "true"
    return f"SELECT {columns} FROM v0.{table} WHERE {is_requested}"
