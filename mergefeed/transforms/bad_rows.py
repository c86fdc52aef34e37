"""Deletes the rows that depend on invalid rows which the loader dropped."""

from collections.abc import Collection, Iterator, Mapping

from .._support.formatting import MAX_EXAMPLES, format_count
from ..db import integrity
from ..db.store import Store
from ..editing import cascade
from ..gtfs import schema


def remove_dependent_rows(
    store: Store, dropped_ids: Mapping[str, Collection[str]]
) -> Iterator[str]:
    """Delete the rows that depend on dropped rows, and yield a warning if trips were deleted.

    `dropped_ids` holds, by table, the entity ids of the dropped rows. A trip that lost a stop time
    is deleted entirely, because its remaining stop times may not describe the real service.
    """
    if not any(dropped_ids.values()):
        return
    rows = ((table, entity_id) for table, ids in dropped_ids.items() for entity_id in ids)
    store.create_table("temp.dropped", "table_name VARCHAR, id VARCHAR", rows)
    store.execute("CREATE OR REPLACE TEMP TABLE trips_before AS SELECT trip_id FROM trips")
    for table in schema.sort_tables(table for table, ids in dropped_ids.items() if ids):
        ids_sql = f"SELECT id FROM temp.dropped WHERE table_name = '{table}'"
        _cascade_dropped_ids(store, table, ids_sql)
    [(trip_count, examples)] = store.execute(f"""
        SELECT count(*), min(trip_id, {MAX_EXAMPLES})
        FROM trips_before ANTI JOIN trips USING (trip_id)""")
    store.execute("DROP TABLE temp.dropped; DROP TABLE trips_before")
    if trip_count:
        trips = format_count(trip_count, "trip")
        yield f"dropped {trips} that depended on a bad row ({'; '.join(examples)})"


def _cascade_dropped_ids(store: Store, table: str, ids_sql: str) -> None:
    """Delete the dependents of the rows dropped from `table`. `ids_sql` selects their ids."""
    if table == "stop_times":
        cascade.delete_rows(store, "trips", f"t.trip_id IN ({ids_sql})")
    elif table == "frequencies":  # a trip with no frequency left would run exactly once
        without_frequencies = f"{ids_sql} EXCEPT SELECT trip_id FROM {table}"
        cascade.delete_rows(store, "trips", f"t.trip_id IN ({without_frequencies})")
    elif table == "fare_rules":  # a fare with no rule left would apply everywhere
        if store.has_table("fare_attributes"):
            without_rules = f"{ids_sql} EXCEPT SELECT fare_id FROM {table}"
            cascade.delete_rows(store, "fare_attributes", f"t.fare_id IN ({without_rules})")
    elif id_column := schema.get_entity_column(table):
        existing_ids = integrity.build_defined_ids_sql(store.read_layout(), [id_column.id_kind])
        store.execute(f"""
            CREATE TEMP TABLE removed_ids AS {ids_sql} EXCEPT SELECT id FROM ({existing_ids})""")
        if id_column.id_kind == "stop":
            _delete_trips_at_removed_stops(store)
        cascade.cascade_deletion(store, id_column.id_kind, "temp.removed_ids")
        store.execute("DROP TABLE temp.removed_ids")


def _delete_trips_at_removed_stops(store: Store) -> None:
    """Delete the trips that serve a stop or location group in `temp.removed_ids`.

    The platforms of a removed station are kept, with their parent_station cleared.
    """
    layout = store.read_layout()
    affected_trips = f"""
        SELECT trip_id FROM {integrity.build_standard_table_sql(layout, "stop_times")}
        WHERE coalesce(stop_id, location_group_id) IN (FROM temp.removed_ids)"""
    cascade.delete_rows(store, "trips", f"t.trip_id IN ({affected_trips})")
    if "parent_station" in layout.get("stops", ()):
        store.execute(f"""
            UPDATE stops SET parent_station = NULL
            WHERE parent_station IN (FROM temp.removed_ids) AND stop_id IN (
                SELECT stop_id FROM {integrity.build_standard_table_sql(layout, "stops")}
                WHERE coalesce(location_type::VARCHAR, '0') = '0')""")
