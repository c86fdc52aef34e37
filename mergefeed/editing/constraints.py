"""Enforces constraints on a task's writes: cascades changes, and rejects new violations."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from .._support.formatting import MAX_EXAMPLES, format_count
from ..db import id_map, integrity, values
from ..db.load.csv_loader import RESERVED_COLUMNS
from ..db.sql import quote_name
from ..db.store import Layout, Store
from ..errors import DataError
from ..gtfs import schema
from ..gtfs.schema import Column
from .cascade import IdSnapshot, ReferenceSnapshot
from .effects import WriteEffects


class ConstraintGuard:
    """Wraps every write of a task, and validates the result when the task ends.

    The database holds only the tables and columns that the feed has. A task may use any that the
    GTFS reference defines, so those are *provisional*: created on first use, and dropped at the end
    of the task if they are still empty.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self._layout: Layout | None = None
        self._provisional_columns: dict[str, set[str]] = {}  # by table
        self._provisional_tables: set[str] = set()
        self._tables_to_check: set[str] = set()
        # The tables that had duplicate keys before the task wrote to them.
        self._tables_with_input_duplicates: set[str] = set()

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._layout = self.store.read_layout()
        return self._layout

    def ensure_columns(
        self, table: str, names: Iterable[str], types: Mapping[str, str] | None = None
    ) -> None:
        """Create `table` and its columns `names` if they are missing.

        `types` gives the SQL types of non-standard columns; the default is VARCHAR.
        """
        existing_names = {name.lower() for name in self.layout.get(table, ())}
        columns = schema.get_columns(table, dict.fromkeys(names))
        missing = [column for column in columns if column.name.lower() not in existing_names]
        if not missing:
            return
        custom_types = types or {}
        definitions = []
        for column in missing:
            custom_type = custom_types.get(column.name, "VARCHAR")
            sql_type = column.sql_type if column.is_standard else custom_type
            definitions.append(f"{quote_name(column.name)} {sql_type}")
        provisional = [column for column in missing if column.is_standard]
        quoted_table = quote_name(table)
        if existing_names:
            additions = (f"ALTER TABLE {quoted_table} ADD {column}" for column in definitions)
            self.store.execute(";".join(additions))
        else:
            self.store.execute(f"CREATE TABLE {quoted_table} ({', '.join(definitions)})")
            self._provisional_tables.add(table)
            provisional = [column for column in provisional if not column.is_required]
        provisional_names = self._provisional_columns.setdefault(table, set())
        provisional_names.update(column.name for column in provisional)
        self._layout = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Roll the block back if it raises. A nested block is part of the outer transaction."""
        if self.store.in_transaction:
            yield
            return
        self.store.execute("BEGIN")
        self.store.in_transaction = True
        tables_to_check = set(self._tables_to_check)
        try:
            yield
            # The SELECT raises in an aborted transaction, which COMMIT would silently roll back.
            self.store.execute("SELECT 1; COMMIT")
        except BaseException:
            self.store.execute("ROLLBACK")
            self._tables_to_check = tables_to_check
            self._layout = None
            raise
        finally:
            self.store.in_transaction = False

    @contextmanager
    def track_write(self, write: WriteEffects) -> Iterator[None]:
        """Wrap a write in a transaction, and cascade its id changes and deletions."""
        written_columns = {
            table: [c for c in schema.get_columns(table, types) if write.may_change_column(c.name)]
            for table, types in self.layout.items()
            if table.lower() in write.tables
        }
        with self.transaction():
            constrained_tables = {
                table
                for table, columns in written_columns.items()
                if any(map(_has_constraints, columns))
            }
            needs_check = constrained_tables or (write.changes_schema and write.tables)
            if needs_check and not self._tables_to_check:
                # The task's first relevant write: record the references that already dangle.
                dangling = integrity.build_dangling_references_sql(self.layout)
                self.store.execute(f"CREATE OR REPLACE TEMP TABLE dangling_before AS {dangling}")
            self._tables_with_input_duplicates.update(
                filter(self._has_allowed_duplicates, constrained_tables - self._tables_to_check)
            )
            self._tables_to_check |= constrained_tables
            id_snapshots, reference_snapshots = self._create_snapshots(write, written_columns)
            yield
            for reference_snapshot in reference_snapshots:
                reference_snapshot.record_replacements()
            for id_snapshot in id_snapshots:
                id_snapshot.cascade_changes(updated=write.updates, deleted=write.deletes)
            if write.changes_schema:
                self._layout = None
                self._tables_to_check |= {t for t in self.layout if t.lower() in write.tables}

    def _has_allowed_duplicates(self, table: str) -> bool:
        """Return whether `table` has duplicate keys, and is one in which an input may have them."""
        key = schema.get_key(table, self.layout[table])
        if not key or not schema.allows_duplicate_keys(table):
            return False
        return integrity.has_duplicates(self.store, quote_name(table), table, key)

    def _create_snapshots(
        self, write: WriteEffects, written_columns: Mapping[str, list[Column]]
    ) -> tuple[list[IdSnapshot], list[ReferenceSnapshot]]:
        id_snapshots, reference_snapshots = [], []
        for table, columns in written_columns.items():
            if (write.updates or write.deletes) and any(column.defines_id for column in columns):
                id_snapshots.append(IdSnapshot(self.store, table))
            if not write.updates:
                continue
            for column in columns:
                if (table, column.name) in id_map.MAIN_REFERENCES and id_map.has_id_map(self.store):
                    reference_snapshots.append(ReferenceSnapshot(self.store, table, column))
        return id_snapshots, reference_snapshots

    def finish_task(self) -> None:
        """Drop the empty provisional columns, and raise DataError if the task left violations."""
        self._drop_empty_provisional_columns()
        changed_tables, self._tables_to_check = self._tables_to_check, set()
        if not changed_tables:
            return
        tables = schema.sort_tables(changed_tables & self.layout.keys())
        for table in tables:
            self._normalize_columns(table)
        violations = [message for table in tables for message in self._find_violations(table)]
        violations += self._find_new_dangling_references(changed_tables)
        DataError.raise_if_any(violations)

    def _drop_empty_provisional_columns(self) -> None:
        for table, provisional_names in self._provisional_columns.items():
            if table not in self.layout:
                continue
            names = sorted(provisional_names & self.layout[table].keys())
            counts = ", ".join(["count(*)", *(f"count({quote_name(name)})" for name in names)])
            query = f"SELECT {counts} FROM {quote_name(table)}"
            [(row_count, *value_counts)] = self.store.execute(query)
            empty = [name for name, count in zip(names, value_counts, strict=True) if not count]
            if not row_count and table in self._provisional_tables:
                self.store.execute(f"DROP TABLE {quote_name(table)}")
            elif 0 < len(empty) < len(self.layout[table]):
                drops = (
                    f"ALTER TABLE {quote_name(table)} DROP {quote_name(name)}" for name in empty
                )
                self.store.execute(";".join(drops))
        self._provisional_columns, self._provisional_tables = {}, set()
        self._layout = None

    def _normalize_columns(self, table: str) -> None:
        """Convert GTFS columns to their standard type and letter case, in a task-created table."""
        for name, sql_type in self.layout[table].items():
            column = schema.get_column(table, name.lower())
            if column.is_standard and name != column.name:
                self.store.execute(
                    f"ALTER TABLE {quote_name(table)} RENAME {quote_name(name)} TO {column.name}"
                )
            is_valid_as_text = sql_type == "VARCHAR" and not values.requires_typed_values(
                table, column
            )
            has_schema_type = column.is_standard or column.id_kind
            if has_schema_type and sql_type != column.sql_type and not is_valid_as_text:
                self.store.execute(f"""
                    ALTER TABLE {quote_name(table)} ALTER {quote_name(name)} TYPE {column.sql_type}
                    USING {values.build_convert_sql(column, quote_name(name), sql_type)}""")
        self._layout = None

    def _find_violations(self, table: str) -> Iterator[str]:
        """Yield messages for reserved names, empty values, negative times and duplicate keys."""
        types = self.layout[table]
        for name in types:
            if name.lower() in RESERVED_COLUMNS:
                yield f"{table}: the column name {name} is reserved; rename the column"
        for name in schema.get_essential_columns(table):
            value = f"nullif({name}, '')" if types.get(name) == "VARCHAR" else name
            is_empty = f"{value} IS NULL" if name in types else "true"
            if count := self.store.count_rows(f"{table} WHERE {is_empty}"):
                row_count = format_count(count, "row")
                yield f"{table}: the required column {name} is empty in {row_count}"
        time_columns = [
            column.name for column in schema.get_columns(table, types) if column.type == "time"
        ]
        for name in time_columns:
            if count := self.store.count_rows(f"{table} WHERE {name} < 0"):
                yield f"{table}: {name} is negative in {format_count(count, 'row')}"
        key = schema.get_key(table, types)
        must_be_unique = key and table not in self._tables_with_input_duplicates
        if must_be_unique and integrity.has_duplicates(self.store, quote_name(table), table, key):
            duplicates_sql = integrity.build_duplicate_keys_sql(quote_name(table), table, key)
            for row in self.store.execute(f"{duplicates_sql} ORDER BY ALL LIMIT {MAX_EXAMPLES}"):
                key_parts = [
                    f"{name} {str(value)!r}"
                    for name, value in zip(key, row, strict=True)
                    if value is not None
                ]
                yield f"{table}: duplicate key {', '.join(key_parts) or '(empty)'}"

    def _find_new_dangling_references(self, changed_tables: set[str]) -> Iterator[str]:
        """Yield a message per column with dangling references that the task introduced."""
        has_dropped_table = bool(changed_tables - self.layout.keys())
        dangling = integrity.build_dangling_references_sql(
            self.layout, None if has_dropped_table else changed_tables
        )
        for field, count, examples in self.store.execute(f"""
            SELECT field, sum(rows), min(id, {MAX_EXAMPLES})
            FROM ({dangling})
            ANTI JOIN temp.dangling_before USING (id_kind, id)
            WHERE known
            GROUP BY field
            ORDER BY field"""):
            ids = ", ".join(map(repr, examples))
            row_count = format_count(count, "row")
            yield f"{field}: dangling references in {row_count} (undefined ids: {ids})"


def _has_constraints(column: Column) -> bool:
    """Return whether any constraint depends on the values of `column`."""
    return bool(column.id_kind or column.is_key or column.is_required or column.type == "time")
