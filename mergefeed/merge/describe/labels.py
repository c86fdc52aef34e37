"""Lists the labels that the output replaces with those of a version nearer to the leading one."""

from ..._support.formatting import MAX_EXAMPLES, format_count
from ...db import values
from ...db.sql import quote_value
from ..findings import Note, ReplacedLabel
from ..inputs import quote_staged_name
from ..output import Output

_ID_KINDS = {"agency": "agency", "routes": "route", "stops": "stop"}
_POSITION_COLUMNS = ("stop_lat", "stop_lon")  # reported separately, as stop shifts


def describe_labels(output: Output) -> None:
    if len(output.inputs.feeds) == 1:
        return
    labels = output.notes.findings.labels
    for table, id_kind in _ID_KINDS.items():
        labels += _find_replaced_labels(output, table, id_kind)
    if labels:
        message = (
            f"{format_count(len(labels), 'label')} replaced: names, colors or other values differ "
            "between versions, and the output uses the version nearest to the leading one"
        )
        examples = [
            f"{label.version}: {label.column} of {label.id}, {label.was!r} is now {label.now!r}"
            for label in labels[:MAX_EXAMPLES]
        ]
        output.notes.add_note(Note("labels", message, len(labels), examples, warning=False))


def _find_replaced_labels(output: Output, table: str, id_kind: str) -> list[ReplacedLabel]:
    inputs = output.inputs
    columns = [
        column
        for column in inputs.get_columns(table)
        if not column.id_kind and column.name not in _POSITION_COLUMNS
    ]
    if not columns:
        return []
    conditions, labels = [], []
    for column in columns:
        old_value = f"original.{quote_staged_name(column)}"
        new_value = f"canonical.{quote_staged_name(column)}"
        old_normalized = values.build_normalize_sql(column, old_value)
        new_normalized = values.build_normalize_sql(column, new_value)
        is_different = f"{old_normalized} IS DISTINCT FROM {new_normalized}"
        conditions.append(is_different)
        labels.append(
            f"{{field: {quote_value(column.name)}, old_value: {old_value}::VARCHAR,"
            f" new_value: {new_value}::VARCHAR, is_different: {is_different}}}"
        )
    rows = output.store.execute(f"""
        WITH labels AS (
            SELECT ids.rank, output_id, unnest([{", ".join(labels)}], recursive := true)
            FROM {output.plan.ids[id_kind]} AS ids
            JOIN staged.{table} AS original
                ON original.rank = ids.rank AND original.{id_kind}_id = source_id
            JOIN staged.{table} AS canonical
                ON canonical.rank = canonical_rank AND canonical.{id_kind}_id = canonical_id
            WHERE ids.rank <> canonical_rank AND ({" OR ".join(conditions)}))
        SELECT output_id, field, arg_min(name, rank), old_value, new_value
        FROM labels JOIN summaries.feeds USING (rank)
        WHERE is_different
        GROUP BY ALL
        ORDER BY output_id, field, min(rank)""")
    return [ReplacedLabel(table, *row) for row in rows]
