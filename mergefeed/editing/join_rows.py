"""Merges rows that the user declares to be the same entity."""

from collections import defaultdict
from collections.abc import Mapping

from .._support.formatting import MAX_EXAMPLES
from ..db import id_map, integrity
from ..db.sql import quote_name, quote_names, quote_value
from ..db.store import Store
from ..errors import DataError
from ..gtfs import schema
from ..gtfs.schema import ANY_KIND, Column
from . import cascade
from .constraints import ConstraintGuard
from .effects import WriteEffects

_ID_PAIRS = "temp.joined_ids"  # (old, new)
# These rows belong to the entity that they reference. The target has its own, so they are
# deleted and not redirected.
_OWNED_REFERENCES = {
    ("stop_times", "trip_id"),
    ("frequencies", "trip_id"),
    ("translations", "record_id"),
}


def join_rows(guard: ConstraintGuard, table: str, target_by_dropped_id: Mapping[str, str]) -> None:
    """Redirect references from each dropped id to its target id, and delete the dropped rows."""
    id_column = schema.get_entity_column(table)
    if not id_column or not id_column.defines_id:
        raise DataError(f"cannot merge rows of {table}: the table defines no id column")
    id_kind = id_column.id_kind
    store = guard.store
    pairs = _resolve_chains(target_by_dropped_id)
    store.create_table(_ID_PAIRS, "old VARCHAR, new VARCHAR", pairs.items())
    _validate_pairs(store, table, id_column)
    references_by_table = defaultdict(list)
    for other_table, column in integrity.iter_id_columns(guard.layout):
        is_reference = column.is_reference and column.id_kind in (id_kind, ANY_KIND)
        if is_reference and (other_table, column.name) not in _OWNED_REFERENCES:
            references_by_table[other_table].append(column)
    written_tables = set(map(str.lower, references_by_table))
    with guard.track_write(WriteEffects(written_tables, inserts=True)):
        if table == "stops":
            _delete_obsolete_stop_links(store)
        for other_table, columns in references_by_table.items():
            _redirect_references(store, other_table, id_kind, columns)
        id_map.merge_ids(store, id_kind, _ID_PAIRS)
        for other_table, column in integrity.iter_id_columns(guard.layout):
            if column.is_key and column.defines_id and column.id_kind == id_kind:
                is_dropped = f"t.{column.name} IN (SELECT old FROM {_ID_PAIRS})"
                cascade.delete_rows(store, other_table, is_dropped)
    store.execute(f"DROP TABLE {_ID_PAIRS}")


def _resolve_chains(target_by_dropped_id: Mapping[str, str]) -> dict[str, str]:
    """Map each dropped id to its final target id, following ids that another pair drops."""
    pairs = {
        dropped: target for dropped, target in target_by_dropped_id.items() if dropped != target
    }
    for dropped in pairs:
        seen = {dropped}
        while pairs[dropped] in pairs:
            if pairs[dropped] in seen:
                raise DataError(f"cannot merge {dropped!r}: its keep/drop pairs form a cycle")
            seen.add(pairs[dropped])
            pairs[dropped] = pairs[pairs[dropped]]
    return pairs


def _validate_pairs(store: Store, table: str, id_column: Column) -> None:
    """Raise DataError if an id does not exist, or if two paired stops differ in location_type."""
    layout = store.read_layout()
    missing_ids = store.fetch_column(f"""
        SELECT unnest([old, new]) FROM {_ID_PAIRS}
        EXCEPT SELECT id FROM ({integrity.build_defined_ids_sql(layout, [id_column.id_kind])})
        ORDER BY 1 LIMIT {MAX_EXAMPLES}""")
    DataError.raise_if_any(
        f"cannot merge rows: {table} has no {id_column.name} {missing_id!r}"
        for missing_id in missing_ids
    )
    if "location_type" in layout.get(table, ()):
        mismatches = store.execute(f"""
            SELECT pair.old, pair.new FROM {_ID_PAIRS} AS pair
            JOIN stops AS dropped ON dropped.stop_id = pair.old
            JOIN stops AS target ON target.stop_id = pair.new
            WHERE coalesce(dropped.location_type::VARCHAR, '0')
                  <> coalesce(target.location_type::VARCHAR, '0')
            ORDER BY 1 LIMIT {MAX_EXAMPLES}""")
        DataError.raise_if_any(
            f"cannot merge stops: {old} and {new} differ in location_type"
            for old, new in mismatches
        )


def _delete_obsolete_stop_links(store: Store) -> None:
    """Delete the transfers and pathways that merging the stops invalidates.

    Those are the ones between two stops that are merged with each other, unless they are specific
    to a trip or route, and the pathways of a stop that is merged into another station.
    """
    layout = store.read_layout()
    for table in ("transfers", "pathways"):
        if layout.get(table, {}).keys() >= {"from_stop_id", "to_stop_id"}:
            scope_columns = [c for c in layout[table] if c.endswith(("_trip_id", "_route_id"))]
            from_target = _build_target_id_sql("t.from_stop_id")
            to_target = _build_target_id_sql("t.to_stop_id")
            conditions = ["t.from_stop_id <> t.to_stop_id", f"{from_target} = {to_target}"]
            if scope_columns:
                conditions.append(f"coalesce({quote_names(scope_columns, alias='t')}) IS NULL")
            cascade.delete_rows(store, table, " AND ".join(conditions))
    if "pathways" in layout and "parent_station" in layout["stops"]:
        moved_stops = f"""
            SELECT pair.old FROM {_ID_PAIRS} AS pair
            JOIN stops AS dropped ON dropped.stop_id = pair.old
            JOIN stops AS target ON target.stop_id = pair.new
            WHERE {_build_target_id_sql("dropped.parent_station")}
                  IS DISTINCT FROM {_build_target_id_sql("target.parent_station")}"""
        uses_moved_stop = f"t.from_stop_id IN ({moved_stops}) OR t.to_stop_id IN ({moved_stops})"
        cascade.delete_rows(store, "pathways", uses_moved_stop)


def _build_target_id_sql(id_sql: str) -> str:
    """Return an expression for the id that the expression `id_sql` has after the merge."""
    target_id = f"SELECT id_pair.new FROM {_ID_PAIRS} AS id_pair WHERE id_pair.old = {id_sql}"
    return f"coalesce(({target_id}), {id_sql})"


def _redirect_references(store: Store, table: str, id_kind: str, columns: list[Column]) -> None:
    """Replace the dropped ids in `columns` of `table` with their target ids.

    If that produces duplicate keys, the row that already referenced the target id is retained.
    """
    types = store.read_layout()[table]
    is_dropped = {
        column.name: f"""coalesce(
            t.{quote_name(column.name)} IN (SELECT old FROM {_ID_PAIRS})
            AND {integrity.build_id_kind_sql(column, types)} = {quote_value(id_kind)}, false)"""
        for column in columns
    }
    key = schema.get_key(table, types)
    changes_key = not is_dropped.keys().isdisjoint(key)
    if changes_key:
        store.execute(f"""
            CREATE OR REPLACE TEMP TABLE moved_rows AS
            SELECT t.rowid AS _row FROM {quote_name(table)} AS t
            WHERE {" OR ".join(is_dropped.values())}""")
    for name, condition in is_dropped.items():
        store.execute(f"""
            UPDATE {quote_name(table)} AS t SET {quote_name(name)} = pair.new
            FROM {_ID_PAIRS} AS pair
            WHERE t.{quote_name(name)} = pair.old AND {condition}""")
    if changes_key:
        store.execute(f"""
            DELETE FROM {quote_name(table)} WHERE rowid IN (
                SELECT t.rowid FROM {quote_name(table)} AS t
                LEFT JOIN moved_rows AS moved ON moved._row = t.rowid
                QUALIFY moved._row IS NOT NULL AND row_number() OVER (
                    PARTITION BY {quote_names(key, alias="t")}
                    ORDER BY moved._row NULLS FIRST) > 1);
            DROP TABLE moved_rows""")
