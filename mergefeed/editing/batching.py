"""Combines many single-row writes into one statement, because DuckDB's cost per statement is high.

A batch's rows are staged in `temp.batch`. In the SQL of this module, the alias `b` is a staged row
and `t` is a row of the target table.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import compress
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ..db import values
from ..db.sql import quote_name, quote_names
from ..db.store import Parameters
from ..errors import DataError
from ..gtfs import schema
from .constraints import ConstraintGuard
from .effects import WriteEffects
from .statements import BatchableStatement

if TYPE_CHECKING:
    from .typed_rows import RowModel

BATCH_SIZE = 20_000
AMBIGUOUS_KEY_MESSAGE = (
    "several rows of {table} have the same key or an empty key; use SQL to change one of them"
)

ColumnExpressions = dict[str, str]  # an SQL expression by column name


class _BatchColumn(NamedTuple):
    """The values of one column of a batch."""

    name: str
    values: Sequence[Any]
    sql_type: str | None = None  # set if all values are known to have this type


class SqlBatch:
    """The parameter sets of consecutive executions of one statement."""

    def __init__(
        self, guard: ConstraintGuard, statement: BatchableStatement, require_match: bool
    ) -> None:
        self.table = statement.table
        self.rows: list[Sequence[Any]] = []
        self._guard = guard
        self._statement = statement
        self._require_match = require_match
        sets_id = any(schema.get_column(self.table, name).defines_id for name in statement.columns)
        # A cascade writes to other tables, so it must be ordered with their pending writes.
        self.cascades = statement.verb == "delete" or (statement.verb == "update" and sets_id)
        self._updates_where_columns = bool({*statement.columns} & {*statement.where_columns})
        self._affected_keys: set[tuple[str, ...]] = set()

    def try_add(
        self, statement: BatchableStatement, params: Sequence[Any], require_match: bool
    ) -> bool:
        """Append `params` to the batch, or return False if they need a new batch."""
        if statement is not self._statement and statement != self._statement:
            return False
        if require_match != self._require_match or len(self.rows) >= BATCH_SIZE:
            return False
        if self._updates_where_columns and not self._is_independent(params):
            return False
        self.rows.append(tuple(params))
        return True

    def _is_independent(self, params: Sequence[Any]) -> bool:
        """Return whether no earlier update in the batch affects the rows that `params` match."""
        columns, where_columns = self._statement.columns, self._statement.where_columns
        new_values = dict(zip(columns, map(str, params), strict=False))
        key_before = tuple(map(str, params[len(columns) :]))
        key_after = tuple(map(new_values.get, where_columns, key_before))
        if key_before in self._affected_keys:
            return False
        self._affected_keys |= {key_before, key_after}
        return True

    def flush(self) -> None:
        """Write the batch with one statement."""
        guard, table, statement, rows = self._guard, self.table, self._statement, self.rows
        key_start = len(statement.columns)  # the WHERE parameters follow the values
        if statement.verb == "update":  # the last update of each key wins
            rows = list({tuple(map(str, row[key_start:])): row for row in rows}.values())
        names = [*statement.columns, *statement.where_columns]
        staged = _stage_batch(guard, table, map(_BatchColumn, names, zip(*rows, strict=True)))
        expressions = dict(zip(statement.columns, staged[:key_start], strict=True))
        key = dict(zip(statement.where_columns, staged[key_start:], strict=True))
        condition = " AND ".join(f"t.{quote_name(name)} = {value}" for name, value in key.items())
        if self._require_match:
            _check_keys_exist(guard, table, key, condition, "rename")
        if statement.verb == "insert":
            insert_rows(guard, table, expressions, "temp.batch")
        elif statement.verb == "update":
            update_rows(guard, table, expressions, "temp.batch", condition)
        else:
            with guard.track_write(WriteEffects({table.lower()}, deletes=True)):
                guard.store.execute(
                    f"DELETE FROM {quote_name(table)} AS t USING temp.batch AS b WHERE {condition}"
                )


class RowBatch:
    """Typed rows of one class to insert or update. No row sets a field outside `fields`."""

    cascades = False

    def __init__(
        self, guard: ConstraintGuard, verb: str, model: "RowModel[Any]", fields: set[str]
    ) -> None:
        self.model = model
        self.table = model.table
        self.fields = (fields | model.always_set_fields | {*model.key}) or {*model.types}
        self.rows: list[tuple[Any, ...]] = []
        self._guard = guard
        self._verb = verb
        self._columns = [field for field in model.types if field in self.fields]
        # Repeat the first field, because itemgetter returns no tuple for a single item.
        self.get_values = itemgetter(*self._columns, self._columns[0])

    def flush(self) -> None:
        """Write the batch with one statement."""
        guard, table, model, rows = self._guard, self.table, self.model, self.rows
        if self._verb == "update":  # the last update of each key wins
            key_indexes = [self._columns.index(field) for field in model.key]
            rows = list({tuple(row[i] for i in key_indexes): row for row in rows}.values())
        guard.ensure_columns(table, self._columns, model.types)
        types = [model.types[column] for column in self._columns]
        batch_columns = map(_BatchColumn, self._columns, zip(*rows, strict=True), types)
        staged = _stage_batch(guard, table, batch_columns)
        expressions = dict(zip(self._columns, staged, strict=True))
        if self._verb == "update":
            self._update_rows(expressions)
        else:
            insert_rows(guard, table, expressions, "temp.batch")

    def _update_rows(self, expressions: ColumnExpressions) -> None:
        key = {column: expressions[column] for column in self.model.key}
        condition = build_key_match_sql(key)
        _check_keys_exist(self._guard, self.table, key, condition, "update")
        # Set only the columns that change: a write to an id column triggers the reference checks,
        # and most updates change no id.
        difference_tests = (
            f"bool_or(t.{quote_name(column)} IS DISTINCT FROM {expression})"
            for column, expression in expressions.items()
        )
        [(is_ambiguous, *change_flags)] = self._guard.store.execute(f"""
            SELECT count(*) > count(DISTINCT b.rowid), {", ".join(difference_tests)}
            FROM temp.batch AS b
            JOIN {quote_name(self.table)} AS t ON {condition}""")
        if is_ambiguous:
            raise DataError(AMBIGUOUS_KEY_MESSAGE.format(table=self.table))
        changed = dict(compress(expressions.items(), change_flags))
        if changed:
            update_rows(self._guard, self.table, changed, "temp.batch", condition)


class PendingBatches:
    """The unwritten batches, at most one per table."""

    def __init__(self) -> None:
        self.by_table: dict[str, SqlBatch | RowBatch] = {}
        self.by_operation: dict[tuple[str, type], RowBatch] = {}  # keyed by verb and row class

    def add_batch(self, batch: SqlBatch | RowBatch) -> None:
        """Add `batch`, flushing the pending batches first if they must precede it."""
        order_matters = batch.cascades or any(other.cascades for other in self.by_table.values())
        if order_matters or batch.table in self.by_table:
            self.flush()
        self.by_table[batch.table] = batch

    def flush(self) -> None:
        for batch in self.pop_all():
            batch.flush()

    def pop_all(self) -> Iterable[SqlBatch | RowBatch]:
        batches = self.by_table.values()
        self.by_table, self.by_operation = {}, {}
        return batches


def insert_rows(
    guard: ConstraintGuard, table: str, expressions: ColumnExpressions, source: str
) -> None:
    """Insert one row into `table` for each row `b` of `source`."""
    with guard.track_write(WriteEffects({table.lower()}, inserts=True)):
        guard.store.execute(f"""
            INSERT INTO {quote_name(table)} ({quote_names(expressions)})
            SELECT {", ".join(expressions.values())} FROM {source} AS b""")


def update_rows(
    guard: ConstraintGuard, table: str, expressions: ColumnExpressions, source: str, condition: str
) -> None:
    """Update each row `t` of `table` that joins a row `b` of `source` on `condition`."""
    assignments = ", ".join(
        f"{quote_name(column)} = {expression}" for column, expression in expressions.items()
    )
    write = WriteEffects(
        {table.lower()}, updates=True, updated_columns=set(map(str.lower, expressions))
    )
    with guard.track_write(write):
        guard.store.execute(f"""
            UPDATE {quote_name(table)} AS t SET {assignments}
            FROM {source} AS b
            WHERE {condition}""")


def build_key_match_sql(key: ColumnExpressions) -> str:
    """Return a null-safe condition that the row `t` has the values of `key`."""
    conditions = (
        f"t.{quote_name(column)} IS NOT DISTINCT FROM {expression}"
        for column, expression in key.items()
    )
    return " AND ".join(conditions) or "true"


def convert_parameters(params: Parameters) -> Parameters:
    """Convert each timedelta to integer seconds, the database's representation of times."""
    if isinstance(params, Mapping):
        return dict(zip(params, map(_convert_value, params.values()), strict=True))
    return list(map(_convert_value, params))


def _convert_value(value: object) -> object:
    return round(value.total_seconds()) if isinstance(value, timedelta) else value


def _check_keys_exist(
    guard: ConstraintGuard, table: str, key: ColumnExpressions, condition: str, verb: str
) -> None:
    """Raise DataError if a staged row matches no row of `table`. `verb` names the operation."""
    missing_key = guard.store.fetch_value(f"""
        SELECT min([{", ".join(f"{expression}::VARCHAR" for expression in key.values())}])
        FROM temp.batch AS b
        ANTI JOIN {quote_name(table)} AS t ON {condition}""")
    if missing_key is not None:
        raise DataError(f"{table} has no row with the key {missing_key} to {verb}")


def _stage_batch(guard: ConstraintGuard, table: str, batch: Iterable[_BatchColumn]) -> list[str]:
    """Fill `temp.batch`, and return an expression per column that has the type used in `table`."""
    table_types = {name.lower(): sql_type for name, sql_type in guard.layout[table].items()}
    definitions, staged_columns, expressions = [], [], []
    for index, (name, column_values, source_type) in enumerate(batch):
        column = schema.get_column(table, name)
        target_type = table_types[name.lower()]
        expression = f"b.c{index}"
        staged_type = expression_type = target_type
        if source_type == "INTERVAL":  # DuckDB ingests a float six times as fast as a timedelta
            column_values = [None if t is None else t.total_seconds() for t in column_values]
            expression = f"to_seconds({expression})"
            staged_type, expression_type = "DOUBLE", "INTERVAL"
        elif source_type == "BOOLEAN":
            staged_type = expression_type = "BOOLEAN"
        elif not source_type:
            column_values = list(map(_convert_value, column_values))
            if column.type in ("time", "date"):
                staged_type = expression_type = "VARCHAR"
        if expression_type != target_type:
            expression = values.build_convert_sql(column, expression, expression_type)
        definitions.append(f"c{index} {staged_type}")
        staged_columns.append(column_values)
        expressions.append(expression)
    rows = zip(*staged_columns, strict=True)
    guard.store.create_table("temp.batch", ", ".join(definitions), rows)
    return expressions
