"""The database API for tasks, available as `r.db`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ..db.sql import quote_name, quote_names
from ..db.store import Parameters
from ..errors import DataError
from ..gtfs import schema
from . import frames, join_rows
from .batching import AMBIGUOUS_KEY_MESSAGE, BATCH_SIZE, RowBatch
from .session import EditSession

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..rows import Row, StopTime, Trip
    from .typed_rows import R, RowModel


class QueryResult(list[Any]):
    """The rows of a query, as tuples."""

    def one(self) -> Any:
        """Return the only row. Raise DataError unless there is exactly one."""
        if len(self) != 1:
            raise DataError(f"the query returned {len(self)} rows, expected exactly 1")
        return self[0]

    def value(self) -> Any:
        """Return the first value of the only row."""
        return self.one()[0]

    def column(self) -> list[Any]:
        """Return the first value of each row."""
        return [row[0] for row in self]


class Database:
    """Reads and writes a feed's tables through SQL, typed rows or data frames."""

    def __init__(self, session: EditSession) -> None:
        self._session = session

    # SQL

    def execute(self, sql: str, params: Parameters = ()) -> QueryResult:
        """Execute one statement, or several without parameters, and return the last result."""
        return QueryResult(self._session.execute(sql, params))

    def execute_many(self, sql: str, params: Iterable[Parameters]) -> None:
        """Execute one statement once for each parameter set in `params`."""
        for parameter_set in params:
            self._session.execute(sql, parameter_set)

    def transaction(self) -> AbstractContextManager[None]:
        """Roll back the block's changes if it raises. The task can catch the error and continue."""
        return self._session.transaction()

    def rename(self, table: str, old: str, new: str) -> None:
        """Change the id `old` in `table` to `new`, and update every reference to it."""
        columns = schema.TABLES.get(table, {}).values()
        id_column = next((c.name for c in columns if c.defines_id and c.is_key), None)
        if not id_column:
            raise DataError(f"cannot rename {old!r} in {table}: the table defines no id column")
        sql = f"UPDATE {table} SET {id_column} = ? WHERE {id_column} = ?"
        self._session.try_batch(sql, [new, old], require_match=True)

    def merge(self, table: str, keep: str, drop: str | Iterable[str]) -> None:
        """Redirect all references from the ids in `drop` to `keep`, and delete the dropped rows."""
        self._session.flush()
        dropped_ids = [drop] if isinstance(drop, str) else drop
        join_rows.join_rows(self._session.guard, table, dict.fromkeys(dropped_ids, keep))

    # Typed rows

    def insert(self, row: "Row") -> None:
        self._add_to_batch("insert", row)

    def update(self, row: "Row") -> None:
        """Overwrite the stored row that has the same key as `row`."""
        _get_row_model(type(row)).check_key_unchanged(row)
        self._add_to_batch("update", row)

    def insert_many(self, rows: Iterable["Row"]) -> None:
        for row in rows:
            self.insert(row)

    def update_many(self, rows: Iterable["Row"]) -> None:
        for row in rows:
            self.update(row)

    def delete(self, row: "Row") -> None:
        """Delete the stored row that has the same key as `row`, and its dependent rows."""
        model = _get_row_model(type(row))
        model.check_key_unchanged(row)
        key = model.get_key(row)
        from_clause = f"FROM {quote_name(model.table)} WHERE {model.build_key_condition_sql(key)}"
        may_be_ambiguous = None in key or not key
        if may_be_ambiguous and self.execute(f"SELECT count(*) {from_clause}", key).value() > 1:
            raise DataError(AMBIGUOUS_KEY_MESSAGE.format(table=model.table))
        self.execute(f"DELETE {from_clause}", key)

    def get(self, cls: "type[R]", *key: object) -> "R | None":
        """Return the row of class `cls` with the given `key`, or None."""
        model = _get_row_model(cls)
        where = model.build_key_condition_sql(key)
        if not (model.key_is_text and all(type(part) is str for part in key)):
            return next(self.all(cls, where, model.validate_key(key)), None)
        cached = self._session.row_cache.get_rows(model, lambda: self.all(cls))
        if cached is None:
            return next(self.all(cls, where, key), None)
        values = cached.get(key)
        return model.construct_row(values.copy(), values) if values else None

    def all(self, cls: "type[R]", where: str = "true", params: Parameters = ()) -> "Iterator[R]":
        """Iterate over a snapshot of the rows in key order. The loop may modify the table."""
        model, session = _get_row_model(cls), self._session
        if model.table not in schema.TABLES:
            session.pending.flush()  # a pending batch may create the table
            if model.table not in session.guard.layout:
                return iter(())
        # `SELECT *` would add every standard column to the table as a provisional column.
        probe_sql = f"SELECT 1 FROM {quote_name(model.table)} WHERE {where}"
        with session.track_statement(probe_sql, params) as (probe_sql, params, _):
            types = session.guard.layout[model.table]
            fields, select_list = model.build_select_list(types)
            key_columns = [field for field in model.key if field in types]
            order_by = quote_names(key_columns, alias="t") or "t.rowid"
            filtered_rows = f"SELECT rowid, * {probe_sql.removeprefix('SELECT 1')}"
            query = f"SELECT {select_list} FROM ({filtered_rows}) AS t ORDER BY {order_by}"
            rows = session.store.stream_rows(query, params)
        dicts = model.convert_to_dicts(fields, rows)
        return (model.construct_row(values, fields) for values in dicts)

    def trips_with_stop_times(
        self, where: str = "true", params: Parameters = ()
    ) -> "Iterator[tuple[Trip, list[StopTime]]]":
        """Yield each trip that satisfies `where` with its ordered stop times, in one pass."""
        from ..rows import StopTime, Trip

        trips = self.all(Trip, where, params)
        trip_filter = f"trip_id IN (SELECT trip_id FROM trips WHERE {where})"
        groups = groupby(self.all(StopTime, trip_filter, params), attrgetter("trip_id"))
        group = next(groups, None)
        for trip in trips:
            stop_times = []
            if group and group[0] == trip.trip_id:
                stop_times = list(group[1])
                group = next(groups, None)
            yield trip, stop_times

    def _add_to_batch(self, verb: str, row: "Row") -> None:
        session = self._session
        batch = session.pending.by_operation.get((verb, type(row)))
        if not batch:
            batch = self._open_batch(verb, row, set())
        elif len(batch.rows) >= BATCH_SIZE or not row.model_fields_set <= batch.fields:
            batch = self._open_batch(verb, row, batch.fields)
        batch.rows.append(batch.get_values(row.__dict__))
        batch.model.mark_unchanged(row, ())
        if session.row_cache.by_model:
            session.row_cache.record_write(batch.model, row)

    def _open_batch(self, verb: str, row: "Row", fields: set[str]) -> RowBatch:
        model, session = _get_row_model(type(row)), self._session
        if model.table in session.pending.by_table:
            session.pending.flush()  # the pending batch may add columns
        if verb == "update":
            model.require_key()
            # Include every existing column, so that an unset field clears its column.
            fields = fields.union(session.guard.layout.get(model.table, ()))
        batch = RowBatch(session.guard, verb, model, fields | row.model_fields_set)
        session.pending.add_batch(batch)
        session.pending.by_operation[verb, type(row)] = batch
        return batch

    # Data frames

    def frame(self, sql: str, params: Parameters = ()) -> "DataFrame":
        """Return the result of the query `sql`, or a whole table if `sql` is a table name."""
        if sql.isidentifier():
            sql = f"SELECT * FROM {quote_name(sql)}"
        connection = self._session.store.connection
        with self._session.track_statement(sql, params) as (sql, params, effects):
            if effects.write:
                raise DataError("frame() is read-only; use execute() to modify the database")
            return connection.execute(sql, params).df()

    def insert_frame(self, table: str, frame: "DataFrame") -> None:
        """Insert the rows of `frame`, creating the table and any missing columns."""
        self._session.flush()
        frames.insert_frame(self._session.guard, table, frame)

    def update_frame(self, table: str, frame: "DataFrame", key: Sequence[str] = ()) -> None:
        """Update the rows that match `frame` on `key`, which defaults to the table's key."""
        self._session.flush()
        key_columns = [key] if isinstance(key, str) else key
        frames.update_frame(self._session.guard, table, frame, key_columns)


@cache
def _get_row_model(cls: type) -> "RowModel[Any]":
    from .typed_rows import RowModel  # import pydantic only if a task uses typed rows

    return RowModel(cls)
