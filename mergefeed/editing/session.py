"""Executes SQL for a task's `Database`, and holds its pending writes and cached rows."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from ..db import values
from ..db.sql import quote_value
from ..db.store import Parameters, Store
from ..errors import DataError
from ..gtfs import schema
from ..reads import SYSTEM_DATE, Dependencies
from . import file_reads, statements
from .batching import PendingBatches, SqlBatch, convert_parameters
from .constraints import ConstraintGuard
from .effects import StatementEffects, find_effects
from .row_cache import RowCache
from .statements import Statement

_DEFINITION_KEYWORDS = {"prepare", "macro", "function", "view", "trigger", "variable"}


class EditSession:
    """Batches single-row writes, and flushes them before any read that could observe them."""

    def __init__(self, store: Store, dependencies: Dependencies, workspace: Path) -> None:
        self.store = store
        self.guard = ConstraintGuard(store)
        self.pending = PendingBatches()
        self.row_cache = RowCache()
        self._dependencies = dependencies
        self._workspace = workspace
        self._sql_with_ensured_columns: set[str] = set()
        self._effects_by_sql: dict[str, StatementEffects] = {}
        self._created_tables: set[str | None] = set()  # the task defined their columns
        # The definitions of views, macros and prepared statements. Their effects occur later, in
        # the statements that use them.
        self._definitions: list[Statement] = []
        seconds_sql = values.build_convert_sql(schema.Column("seconds()", "time"), "t", "VARCHAR")
        store.execute(f"""
            CREATE OR REPLACE TEMP MACRO seconds(t) AS {seconds_sql};
            CREATE OR REPLACE TEMP MACRO clock(s) AS to_seconds(s)::VARCHAR;
            SET file_search_path = {quote_value(workspace)}""")

    def execute(self, sql: str, params: Parameters) -> list[Any]:
        """Execute or batch `sql`, and return the rows of its last statement."""
        if self.try_batch(sql, params):
            return []
        parts = self.store.connection.extract_statements(sql)
        if len(parts) > 1:
            if params:
                raise DataError(f"params requires a single SQL statement, got {len(parts)}")
            return [self.execute(part.query, ()) for part in parts][-1]
        if not parts:
            return []
        if parts[0].type == duckdb.StatementType.TRANSACTION:
            raise DataError(
                "BEGIN, COMMIT and ROLLBACK are not supported; use `with db.transaction():`"
            )
        statement = statements.parse_statement(sql)
        if statement.first_words in (("create", "index"), ("drop", "index")):
            return []  # DuckDB needs no index, and an index would block ALTER TABLE
        with self.track_statement(sql, params) as (sql, params, effects):
            rows = self.store.execute(sql, params)
        return [] if effects.write and "returning" not in statement.words else rows

    @contextmanager
    def track_statement(
        self, sql: str, params: Parameters
    ) -> Iterator[tuple[str, Parameters, StatementEffects]]:
        """Wrap one statement: record its dependencies, and cascade its writes.

        Yields the SQL and parameters to execute instead of `sql` and `params`, and their effects.
        """
        self.pending.flush()
        self._ensure_columns(sql)
        statement = statements.parse_statement(sql)
        reachable_statements = [statement, *self._definitions]
        words = frozenset().union(*(part.words for part in reachable_statements))
        if sql not in self._effects_by_sql:
            self._effects_by_sql[sql] = find_effects(self.store, sql, words)
        effects = self._effects_by_sql[sql]
        may_define = statement.first_words[0] in ("prepare", "create", "set")
        is_definition = may_define and bool(statement.words & _DEFINITION_KEYWORDS)
        if is_definition:
            self._definitions.append(statement)
            self._effects_by_sql.clear()
        if effects.reads_date:
            self._dependencies.record_external(SYSTEM_DATE)
        for operation in effects.nondeterministic_operations:
            self._dependencies.untracked.add(f"a task's SQL uses the non-deterministic {operation}")

        params = convert_parameters(params)
        with ExitStack() as stack:
            if effects.write:
                self.row_cache.clear()
                stack.enter_context(self.guard.track_write(effects.write))
            if effects.may_read_files or is_definition:
                sql = file_reads.resolve_shadowed_paths(sql, statement, self._workspace)
                string_values = [
                    token.value for part in reachable_statements for token in part.tokens
                ]
                string_values += map(
                    str, params.values() if isinstance(params, Mapping) else params
                )
                file_tracking = file_reads.track_file_access(
                    self.store, self._dependencies, words, string_values, self._workspace
                )
                stack.enter_context(file_tracking)
            yield sql, params, effects
        if effects.write and effects.write.changes_schema:
            self._clear_statement_caches()

    def try_batch(self, sql: str, params: Parameters, *, require_match: bool = False) -> bool:
        """Add a statement to a batch, or return False if it must be executed separately.

        With `require_match`, flushing raises DataError if no row satisfies the WHERE clause.
        """
        batchable = statements.parse_statement(sql).batchable
        if not batchable or isinstance(params, Mapping):
            return False
        if len(params) != len(batchable.columns) + len(batchable.where_columns):
            return False
        batch = self.pending.by_table.get(batchable.table)
        if not (isinstance(batch, SqlBatch) and batch.try_add(batchable, params, require_match)):
            self._ensure_columns(sql)
            existing_columns = {
                column.lower() for column in self.guard.layout.get(batchable.table, ())
            }
            if not existing_columns >= {*batchable.columns, *batchable.where_columns}:
                return False  # a temporary table, or an error that DuckDB will report
            batch = SqlBatch(self.guard, batchable, require_match)
            self.pending.add_batch(batch)
            batch.try_add(batchable, params, require_match)
        if self.row_cache.by_model:
            self.row_cache.clear()
        return True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Roll back the block if it raises, discarding its pending writes and cached state."""
        self.pending.flush()
        try:
            with self.guard.transaction():
                yield
                self.pending.flush()
        except BaseException:
            self.pending.pop_all()
            self.row_cache.clear()
            self._clear_statement_caches()
            raise

    def flush(self) -> None:
        """Write the pending batches and clear the row cache, before direct use of the store."""
        self.pending.flush()
        self.row_cache.clear()

    def finish_task(self) -> None:
        """Flush, drop empty provisional columns, and raise DataError on constraint violations."""
        self.flush()
        self._clear_statement_caches()
        self._created_tables.clear()
        self.guard.finish_task()

    def _clear_statement_caches(self) -> None:
        self._sql_with_ensured_columns.clear()
        self._effects_by_sql.clear()

    def _ensure_columns(self, sql: str) -> None:
        """Create the standard GTFS tables and columns that `sql` mentions, if they are missing."""
        if sql in self._sql_with_ensured_columns:
            return
        statement = statements.parse_statement(sql)
        self._created_tables.add(statement.created_table)
        for table in sorted(statement.words & schema.TABLES.keys() - {statement.created_table}):
            columns = list(schema.TABLES[table])
            if table in self.guard.layout:
                if "alter" in statement.words:
                    continue  # the statement may add one of the columns itself
                if not statement.uses_all_columns or table in self._created_tables:
                    columns = [column for column in columns if column in statement.words]
            self.guard.ensure_columns(table, columns)
        self._sql_with_ensured_columns.add(sql)
