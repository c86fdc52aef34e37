"""Truncates a feed's calendars to a date range, in place."""

from ..db import calendars
from ..db.sql import build_in_sql, quote_name, quote_value
from ..db.store import Store
from ..editing import cascade
from ..gtfs import schema
from ..gtfs.days import Span

_CALENDAR_TABLES = ("calendar", "calendar_dates")


def truncate_calendars(store: Store, span: Span) -> None:
    """Remove the service dates outside `span`, and the trips that have no date in it."""
    layout = store.read_layout()
    days = span.to_days()
    services = calendars.read_services(store)
    inactive = [
        (service_id,) for service_id, service in services.items() if not service.days & days
    ]
    store.create_table("temp.inactive_services", "service_id VARCHAR", inactive)
    is_inactive = "t.service_id IN (FROM temp.inactive_services)"
    if "trips" in layout:
        _record_released_ids(store)
        cascade.delete_rows(store, "trips", is_inactive)

    protected_ids = calendars.find_protected_services(store)
    if "trips" in layout:
        _move_trips_to_service_copies(store, protected_ids & services.keys(), set(services))
    is_unprotected = f"NOT {build_in_sql('t.service_id', sorted(protected_ids))}"
    for table in _CALENDAR_TABLES:
        if table in layout:
            cascade.delete_rows(store, table, f"{is_unprotected} AND {is_inactive}")
    store.execute("DROP TABLE temp.inactive_services")
    if not days:
        return
    start, end = f"DATE '{days.first}'", f"DATE '{days.last}'"
    if "calendar_dates" in layout:
        store.execute(f"""
            DELETE FROM calendar_dates AS t
            WHERE {is_unprotected} AND date NOT BETWEEN {start} AND {end}""")
    if "calendar" in layout:
        store.execute(f"""
            DELETE FROM calendar AS t
            WHERE {is_unprotected} AND (start_date > {end} OR end_date < {start});

            UPDATE calendar AS t
            SET start_date = greatest(start_date, {start}), end_date = least(end_date, {end})
            WHERE {is_unprotected}""")


def _move_trips_to_service_copies(
    store: Store, protected_ids: set[str], used_ids: set[str]
) -> None:
    """Move the trips of each protected service to a copy of the service that can be truncated."""
    tables = [table for table in _CALENDAR_TABLES if store.has_table(table)]
    trip_service_ids = store.fetch_column("SELECT DISTINCT service_id FROM trips")
    for service_id in sorted(protected_ids.intersection(trip_service_ids)):
        copy_id = service_id
        while copy_id in used_ids:
            copy_id += "~trips"
        used_ids.add(copy_id)
        for table in tables:
            query = f"SELECT * REPLACE (? AS service_id) FROM {table} WHERE service_id = ?"
            store.execute(f"INSERT INTO {table} {query}", [copy_id, service_id])
        store.execute("UPDATE trips SET service_id = ? WHERE service_id = ?", [copy_id, service_id])


def _record_released_ids(store: Store) -> None:
    """Record in `meta.released` the ids that inactive trips reference, before their deletion.

    A later merge omits the stops, routes and shapes that only such trips used.
    """
    layout = store.read_layout()
    inactive_trips = "SELECT trip_id FROM trips SEMI JOIN temp.inactive_services USING (service_id)"
    store.execute("CREATE TABLE IF NOT EXISTS meta.released (id_kind VARCHAR, id VARCHAR)")
    for table in {"trips", "stop_times"} & layout.keys():
        for column in schema.get_columns(table, layout[table]):
            if column.is_reference and column.id_kind not in ("trip", "service"):
                store.execute(f"""
                    INSERT INTO meta.released
                    SELECT DISTINCT {quote_value(column.id_kind)}, {quote_name(column.name)}
                    FROM {table}
                    WHERE trip_id IN ({inactive_trips})""")
