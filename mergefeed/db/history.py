"""The history tables that database outputs have in addition to GTFS's. See docs/history.md.

A merge stores `STORED_TABLES` in the schema `meta`, which is never exported as GTFS files.
The other tables are derived at each export, so that they reflect changes made by later tasks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from ..errors import DataError
from ..gtfs.days import Days, Span, add_days
from . import calendars, id_map
from .store import Store

STORED_TABLES = {
    "history_versions": """
        source VARCHAR, version VARCHAR, start_date DATE, end_date DATE, feed_version VARCHAR,
        is_leading BOOLEAN""",
    "history_labels": """
        source VARCHAR, version VARCHAR, "table" VARCHAR, source_id VARCHAR, lineage VARCHAR,
        name VARCHAR, long_name VARCHAR, lat DOUBLE, lon DOUBLE""",
    "history_changes": """
        source VARCHAR, date DATE, old_version VARCHAR, new_version VARCHAR, "table" VARCHAR,
        change VARCHAR, lineage VARCHAR, old_id VARCHAR, new_id VARCHAR, name VARCHAR,
        count BIGINT, metres DOUBLE""",
}
TABLES = (*STORED_TABLES, "history_ids", "history_service_dates")
_MAX_OPEN_WINDOW_DAYS = 3 * 366  # how far history_service_dates extends an open-ended window


def create_tables(store: Store) -> None:
    for table, column_definitions in STORED_TABLES.items():
        store.execute(f"CREATE TABLE meta.{table} ({column_definitions})")


def has_history(store: Store) -> bool:
    return store.has_table("history_versions", "meta")


@contextmanager
def expose_tables(store: Store) -> Iterator[None]:
    """Create the history tables in the schema `main` until exit, if a merge recorded history."""
    if not has_history(store):
        yield
        return
    DataError.raise_if_any(
        f"the feed's {table}.txt conflicts with the history table {table}; "
        "set history = false, or rename the file"
        for table in filter(store.has_table, TABLES)
    )
    queries = {table: f"FROM meta.{table}" for table in STORED_TABLES}
    queries["history_ids"] = _build_ids_sql()
    queries["history_service_dates"] = _prepare_service_dates_query(store)
    for table, query in queries.items():
        store.execute(f"CREATE TABLE feed.main.{table} AS FROM ({query}) ORDER BY ALL")
    yield
    store.execute(";".join(f"DROP TABLE feed.main.{table}" for table in TABLES))


def _build_ids_sql() -> str:
    return f"""
        SELECT map.*, lineage
        FROM ({id_map.PUBLISHED_ROWS_SQL}) AS map
        LEFT JOIN meta.history_labels AS labels
            ON labels.source IS NOT DISTINCT FROM map.source AND labels.version = map.version
           AND labels."table" = map."table" AND labels.source_id = map.source_id"""


def _prepare_service_dates_query(store: Store) -> str:
    """Return a query for each date of each service with trips, and the version active on it.

    Creates the table `temp.weekly_ranges`, which the query reads.
    """
    services = calendars.read_services(store)
    days_by_source: dict[str | None, dict[str, Days]] = {}
    for source, service_id in store.execute("""
        SELECT DISTINCT source, trips.service_id
        FROM trips
        JOIN meta.id_map ON id_kind = 'trip' AND output_id = trips.trip_id"""):
        if service_id in services:
            days_by_source.setdefault(source, {})[service_id] = services[service_id].days
    rows = []
    windows_query = "SELECT source, version, start_date, end_date FROM meta.history_versions"
    for source, version, start, end in store.execute(windows_query):
        days_by_service = days_by_source.get(source, {})
        window_days = _clamp_window(Span(start, end), Days.union(set(days_by_service.values())))
        for service_id, days in days_by_service.items():
            weekly_ranges = (days & window_days).get_weekly_ranges()
            rows += [(source, version, service_id, first, last) for first, last in weekly_ranges]
    columns = "source VARCHAR, version VARCHAR, service_id VARCHAR, first DATE, last DATE"
    store.create_table("temp.weekly_ranges", columns, rows)
    return """
        SELECT source, version, service_id,
               unnest(generate_series(first, last, INTERVAL 7 DAYS))::DATE AS date
        FROM temp.weekly_ranges"""


def _clamp_window(window: Span, service_days: Days) -> Days:
    """Return the days of `window` with open ends bounded, as a calendar may span 1900 to 9999."""
    service_days &= window.to_days()
    if not service_days:
        return service_days
    earliest_start = add_days(window.end or date.min, -_MAX_OPEN_WINDOW_DAYS)
    start = window.start or max(service_days.first, earliest_start)
    end = window.end or add_days(max(start, service_days.first), _MAX_OPEN_WINDOW_DAYS)
    return Span(start, end).to_days()
