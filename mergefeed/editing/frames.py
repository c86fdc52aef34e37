"""Writes pandas DataFrames to the database."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .._support.formatting import format_count
from ..db import values
from ..db.sql import quote_name
from ..errors import DataError
from ..gtfs import schema
from . import batching
from .constraints import ConstraintGuard

if TYPE_CHECKING:
    from pandas import DataFrame

_FRAME_VIEW = "input_frame"


def insert_frame(guard: ConstraintGuard, table: str, frame: "DataFrame") -> None:
    """Insert the rows of `frame` into `table`."""
    with _register_frame(guard, table, frame) as expressions:
        batching.insert_rows(guard, table, expressions, _FRAME_VIEW)


def update_frame(
    guard: ConstraintGuard, table: str, frame: "DataFrame", key: Sequence[str]
) -> None:
    """Update the rows of `table` that match `frame` on `key`; if that is empty, the table's key."""
    if not key:
        columns = schema.get_columns(table, guard.layout.get(table, ()))
        key = [column.name for column in columns if column.is_key]
    if not key or not set(key) < set(frame.columns) or frame.duplicated(list(key)).any():
        raise DataError(
            f"cannot update {table}: the frame must have the key columns ({', '.join(key)}), "
            "no duplicate key, and at least one other column"
        )
    with _register_frame(guard, table, frame) as expressions:
        condition = batching.build_key_match_sql(
            {column: expressions.pop(column) for column in key}
        )
        unmatched_count = guard.store.count_rows(
            f"{_FRAME_VIEW} AS b ANTI JOIN {quote_name(table)} AS t ON {condition}"
        )
        if unmatched_count:
            raise DataError(
                f"{table} has no matching key ({', '.join(key)}) for "
                f"{format_count(unmatched_count, 'row')} of the frame"
            )
        batching.update_rows(guard, table, expressions, _FRAME_VIEW, condition)


@contextmanager
def _register_frame(
    guard: ConstraintGuard, table: str, frame: "DataFrame"
) -> Iterator[batching.ColumnExpressions]:
    """Register `frame` as a view. Yield expressions that convert its row `b` to `table`'s types."""
    guard.store.connection.register(_FRAME_VIEW, frame)
    try:
        frame_types = {row[0]: row[1] for row in guard.store.execute(f"DESCRIBE {_FRAME_VIEW}")}
        guard.ensure_columns(
            table, [*frame_types, *schema.get_essential_columns(table)], frame_types
        )
        expressions = {}
        for name, frame_type in frame_types.items():
            column = schema.get_column(table, name)
            expressions[name] = f"b.{quote_name(name)}"
            has_schema_type = column.is_standard or column.id_kind
            if has_schema_type and guard.layout[table].get(name) == column.sql_type:
                expressions[name] = values.build_convert_sql(column, expressions[name], frame_type)
        yield expressions
    finally:
        guard.store.connection.unregister(_FRAME_VIEW)
