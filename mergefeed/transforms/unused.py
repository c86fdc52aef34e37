"""Finds and deletes the entities that no trip uses. All tasks share this definition of unused."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from ..db import calendars
from ..db.store import Store
from ..db.unused import find_unused_stops
from ..editing.database import Database
from ..gtfs.schema import PLATFORM, STATION

# Draft versions of GTFS-Flex store a location or location group id in stop_id.
_USED_LOCATIONS_SQL = (
    "SELECT DISTINCT unnest([stop_id, location_id, location_group_id]) FROM stop_times"
)
_USED_BOOKING_RULES_SQL = """
    SELECT DISTINCT unnest([pickup_booking_rule_id, drop_off_booking_rule_id]) FROM stop_times"""
# A route without an agency_id belongs to the feed's only agency.
_USED_AGENCIES_SQL = "SELECT coalesce(routes.agency_id, agency.agency_id) FROM routes, agency"


class _UnusedIds(NamedTuple):
    table: str
    column: str
    ids: Collection[str]


class _Stop(NamedTuple):
    stop_id: str
    parent_id: str | None
    location_type: int


def remove_unused(db: Database, store: Store, retained_ids: Mapping[str, Collection[str]]) -> None:
    """Delete the entities that no trip uses, except `retained_ids`, which is keyed by table."""
    for table, column, ids in _find_unused(db, store):
        delete_ids(db, table, column, set(ids).difference(retained_ids.get(table, ())))


@contextmanager
def remove_newly_unused(db: Database, store: Store) -> Iterator[None]:
    """Delete the entities that become unused in the block. Keep those that were unused before."""
    unused_before = {unused.table: unused.ids for unused in _find_unused(db, store)}
    yield
    remove_unused(db, store, unused_before)


def remove_trips(db: Database, store: Store, trip_ids: Collection[str]) -> None:
    """Delete the trips in `trip_ids`, and the entities that only they used."""
    if trip_ids:
        with remove_newly_unused(db, store):
            delete_ids(db, "trips", "trip_id", trip_ids)


def delete_ids(db: Database, table: str, column: str, ids: Collection[str]) -> None:
    """Delete the rows of `table` whose `column` is in `ids`, and their dependent rows."""
    if ids:
        condition = f"{column} IN (SELECT unnest(?::VARCHAR[]))"
        db.execute(f"DELETE FROM {table} WHERE {condition}", [sorted(ids)])


def _find_unused(db: Database, store: Store) -> Iterator[_UnusedIds]:
    """Yield each table's unused ids. Deleting them can make rows of later tables unused."""
    layout = store.read_layout()

    def find_unreferenced(table: str, column: str, used_ids_sql: str) -> Iterator[_UnusedIds]:
        if table in layout:
            used_ids = f"FROM ({used_ids_sql}) AS used_ids(id) WHERE id IS NOT NULL"
            query = f"SELECT DISTINCT {column} FROM {table} WHERE {column} NOT IN ({used_ids})"
            yield _UnusedIds(table, column, list(filter(None, db.execute(query).column())))

    yield from find_unreferenced("location_groups", "location_group_id", _USED_LOCATIONS_SQL)
    yield from find_unreferenced("locations", "id", _USED_LOCATIONS_SQL)
    yield _UnusedIds("stops", "stop_id", _find_unused_stop_ids(db))
    yield from find_unreferenced("routes", "route_id", "SELECT route_id FROM trips")
    yield from find_unreferenced("shapes", "shape_id", "SELECT shape_id FROM trips")
    yield from find_unreferenced("levels", "level_id", "SELECT level_id FROM stops")
    yield from find_unreferenced("booking_rules", "booking_rule_id", _USED_BOOKING_RULES_SQL)
    yield from find_unreferenced("agency", "agency_id", _USED_AGENCIES_SQL)
    protected_ids = calendars.find_protected_services(store)
    for table in ("calendar", "calendar_dates"):
        for unused in find_unreferenced(table, "service_id", "SELECT service_id FROM trips"):
            yield unused._replace(ids=set(unused.ids) - protected_ids)


def _find_unused_stop_ids(db: Database) -> set[str]:
    rows = db.execute("""
        SELECT stop_id, parent_station, coalesce(try_cast(location_type AS INTEGER), 0)
        FROM stops""")
    stops = {row[0]: _Stop(*row) for row in rows}
    served_ids = db.execute("""
        SELECT stop_id FROM stop_times UNION SELECT stop_id FROM location_group_stops""").column()
    pathway_ids = db.execute("SELECT unnest([from_stop_id, to_stop_id]) FROM pathways").column()
    candidate_ids = {
        stop.stop_id for stop in stops.values() if stop.location_type in (PLATFORM, STATION)
    }
    unused_ids = find_unused_stops(stops, candidate_ids.difference(served_ids), pathway_ids)
    # GTFS forbids a stop time at a station, but such a station must still be kept.
    served_parent_ids = {stops[stop_id].parent_id for stop_id in served_ids if stop_id in stops}
    return unused_ids.difference(served_ids, served_parent_ids)
