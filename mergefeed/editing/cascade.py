"""Cascades row deletions and id changes to the rows that reference them.

A statement can be arbitrary SQL, so its changes are found afterwards, by comparison with a snapshot
taken before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ..db import id_map, integrity
from ..db.sql import build_null_safe_equal_sql, quote_name, quote_names, quote_value
from ..db.store import Layout, Store
from ..gtfs import schema
from ..gtfs.schema import ANY_KIND, Column


class IdSnapshot:
    """A snapshot of the ids that a table defines, taken before a statement."""

    def __init__(self, store: Store, table: str) -> None:
        self._store = store
        self._table = table
        self._layout = store.read_layout()
        referenced_kinds = {
            column.id_kind
            for _, column in integrity.iter_id_columns(self._layout)
            if column.is_reference
        }
        self._columns = [
            column
            for column in schema.get_columns(table, self._layout.get(table, ()))
            if column.role == "defines"
            or (column.role == "names" and {column.id_kind, ANY_KIND} & referenced_kinds)
        ]
        self._snapshot_table = store.make_temp_table_name()
        if self._columns:
            names = quote_names(column.name for column in self._columns)
            store.execute(f"""
                CREATE TEMP TABLE {self._snapshot_table} AS
                SELECT rowid AS _row, {names} FROM {quote_name(table)}""")

    def cascade_changes(self, *, updated: bool, deleted: bool) -> None:
        """Update or delete the references to ids that the statement renamed or deleted."""
        for column in self._columns:
            if updated:
                self._cascade_renames(column)
            # An update can also delete a group: a zone ceases to exist with its last stop.
            if deleted or _is_group_column(column):
                self._cascade_deletes(column)
        self._store.execute(f"DROP TABLE IF EXISTS {self._snapshot_table}")

    def _build_existing_ids_sql(self, column: Column) -> str:
        if column.role == "defines":
            return f"SELECT {column.name} AS id FROM {self._table}"
        return f"SELECT id FROM ({integrity.build_defined_ids_sql(self._layout, [column.id_kind])})"

    def _cascade_renames(self, column: Column) -> None:
        changes = f"""
            SELECT before.{column.name} AS old, t.{column.name} AS new
            FROM {self._snapshot_table} AS before
            JOIN {self._table} AS t ON t.rowid = before._row"""
        conditions = ["old <> new"]
        if column.role == "names":
            # An id that several rows share counts as renamed only if no row still has it.
            existing_ids = f"FROM ({self._build_existing_ids_sql(column)}) WHERE id IS NOT NULL"
            conditions.append(f"old NOT IN ({existing_ids})")
        if _is_group_column(column):
            # A move to an existing group is no rename: the old group's rules must not apply there.
            conditions.append(f"new NOT IN (SELECT new FROM ({changes}) WHERE old = new)")
        renames = f"""
            SELECT old, min(new) AS new
            FROM ({changes}) AS changes
            WHERE {" AND ".join(conditions)}
            GROUP BY old
            HAVING count(DISTINCT changes.new) = 1"""
        with _materialize_query(self._store, renames) as renamed:
            if not renamed:
                return
            references = _find_referencing_columns(self._layout, column.id_kind)
            for table, reference, has_id_kind in references:
                if (table, reference) == (self._table, column):
                    continue
                name = quote_name(reference.name)
                self._store.execute(f"""
                    UPDATE {quote_name(table)} AS t SET {name} = renamed.new
                    FROM {renamed} AS renamed
                    WHERE t.{name} = renamed.old AND {has_id_kind}""")
            id_map.rename_ids(self._store, column.id_kind, renamed)

    def _cascade_deletes(self, column: Column) -> None:
        remaining = self._build_existing_ids_sql(column)
        if self._table == "calendar" and "calendar_dates" in self._layout:
            # A service without a calendar row still exists if it has added dates.
            remaining += " UNION ALL SELECT service_id FROM calendar_dates WHERE exception_type = 1"
        deleted_ids_sql = f"""
            SELECT DISTINCT before.{column.name} AS id
            FROM {self._snapshot_table} AS before
            ANTI JOIN ({remaining}) AS remaining ON remaining.id = before.{column.name}
            WHERE before.{column.name} IS NOT NULL"""
        with _materialize_query(self._store, deleted_ids_sql) as deleted_ids_table:
            if deleted_ids_table:
                cascade_deletion(self._store, column.id_kind, deleted_ids_table)


def _find_referencing_columns(layout: Layout, id_kind: str) -> Iterator[tuple[str, Column, str]]:
    """Yield the table and column of each possible reference to ids of `id_kind`.

    The third item is an SQL condition that the column holds that kind of id in the row `t`.
    """
    for table, column in integrity.iter_id_columns(layout):
        if column.id_kind in (id_kind, ANY_KIND) and column.role != "defines":
            id_kind_sql = integrity.build_id_kind_sql(column, layout[table])
            yield table, column, f"{id_kind_sql} = {quote_value(id_kind)}"


def cascade_deletion(store: Store, id_kind: str, deleted_ids_table: str) -> None:
    """Delete or set to NULL the references to the ids in `deleted_ids_table`."""
    for table, column, has_id_kind in _find_referencing_columns(store.read_layout(), id_kind):
        name = quote_name(column.name)
        is_affected = f"t.{name} IN (FROM {deleted_ids_table}) AND {has_id_kind}"
        if column.role == "needs" or (column.role == "names" and column.is_key):
            delete_rows(store, table, is_affected)
        else:
            store.execute(f"UPDATE {quote_name(table)} AS t SET {name} = NULL WHERE {is_affected}")
    id_map.delete_ids(store, id_kind, deleted_ids_table)


class ReferenceSnapshot:
    """A snapshot of a reference column, such as stop_times.stop_id, taken before an update."""

    def __init__(self, store: Store, table: str, column: Column) -> None:
        self._store = store
        self._table = table
        self._column = column
        self._snapshot_table = store.make_temp_table_name()
        store.execute(f"""
            CREATE TEMP TABLE {self._snapshot_table} AS
            SELECT rowid AS _row, {column.name} AS old FROM {table}""")

    def record_replacements(self) -> None:
        """Record in the id map each id whose references were all changed to the same new id."""
        new = f"t.{self._column.name}"
        replacements = f"""
            SELECT before.old, min({new}) AS new
            FROM {self._snapshot_table} AS before
            JOIN {self._table} AS t ON t.rowid = before._row
            GROUP BY before.old
            HAVING min({new}) = max({new}) AND min({new}) <> before.old"""
        with _materialize_query(self._store, replacements) as replaced:
            if replaced:
                id_map.record_survivors(self._store, self._column.id_kind, replaced)
        self._store.execute(f"DROP TABLE {self._snapshot_table}")


def _is_group_column(column: Column) -> bool:
    """Return whether `column` assigns rows to a group that no table defines, as zone_id does."""
    return column.role == "names" and not column.is_key


@contextmanager
def _materialize_query(store: Store, query: str) -> Iterator[str | None]:
    """Store the result of `query` in a temporary table. Yield its name, or None if it is empty."""
    table = store.make_temp_table_name()
    row_count = store.fetch_value(f"CREATE TEMP TABLE {table} AS {query}")
    yield table if row_count else None
    store.execute(f"DROP TABLE {table}")


def delete_rows(store: Store, table: str, where: str) -> None:
    """Delete the rows `t` of `table` that satisfy `where`, and cascade to their dependent rows."""
    if not store.execute(f"SELECT 1 FROM {quote_name(table)} AS t WHERE {where} LIMIT 1"):
        return
    if table == "fare_rules":
        _delete_fare_rules(store, where)
        return
    snapshot = IdSnapshot(store, table)
    store.execute(f"DELETE FROM {quote_name(table)} AS t WHERE {where}")
    snapshot.cascade_changes(updated=False, deleted=True)


def _delete_fare_rules(store: Store, where: str) -> None:
    """Delete the fare rules that satisfy `where`, without widening the scope of any fare."""
    layout = store.read_layout()
    with _materialize_query(store, f"FROM fare_rules AS t WHERE {where}") as deleted:
        store.execute(f"DELETE FROM fare_rules AS t WHERE {where}")
        if "contains_id" in layout["fare_rules"]:
            # All contains_id rows of a rule must match together, so a subset is a different rule.
            rule_columns = [column for column in layout["fare_rules"] if column != "contains_id"]
            store.execute(f"""
                DELETE FROM fare_rules AS t USING {deleted} AS deleted
                WHERE {build_null_safe_equal_sql(rule_columns, "t", "deleted")}
                  AND t.contains_id IS NOT NULL AND deleted.contains_id IS NOT NULL""")
        if "fare_attributes" in layout:
            # A fare with no rules left would apply everywhere.
            without_rules = f"SELECT fare_id FROM {deleted} ANTI JOIN fare_rules USING (fare_id)"
            delete_rows(store, "fare_attributes", f"t.fare_id IN ({without_rules})")
