"""Writes the id map together with the feed data that GTFS-Realtime translation needs.

It is a single DuckDB file, so that a reader without a lock never mixes two publications. It has:

ids (source, start_date, end_date, id_kind, source_id, output_id, is_added)
    See id_map.py.
trips (trip_id, route_id, service_id, departure, arrival, first_sequence, last_sequence, ...)
    Also has `days_earlier` and `seconds_later` from the id map. For a trip in frequencies.txt,
    `arrival` is that of its last departure.
leg_calls (trip_id, stop_sequence, stop_id)
    The stop times of the trips that a task has split into legs.
feed (feed_version, timezone)
calendar, calendar_dates
    Copies of the feed's tables.
"""

from pathlib import Path

from .. import integrity
from ..feed_metadata import read_feed_version, read_timezone
from ..store import Store


def write_realtime_map(store: Store, path: Path) -> None:
    """Write the DuckDB file `path`. `store` must have a summary."""
    layout = store.read_layout()
    trips = integrity.build_standard_table_sql(layout, "trips")
    frequencies = integrity.build_standard_table_sql(layout, "frequencies")
    with store.attach_new_database(path, "map"):
        store.execute(f"""
            CREATE TABLE map.ids AS
            SELECT source, start_date, end_date, id_kind, source_id, output_id, is_added
            FROM meta.id_map;

            CREATE TABLE map.trips AS
            WITH trip_ranges AS (
                SELECT trip_id, first_time, last_time, first_sequence, last_sequence
                FROM summary.trips),
            shifts AS (
                SELECT output_id AS trip_id, max(days_earlier) AS days_earlier,
                       max(seconds_later) AS seconds_later
                FROM meta.id_map
                WHERE seconds_later IS NOT NULL
                GROUP BY output_id),
            headways AS (
                SELECT trip_id, min(start_time) AS first_departure, max(end_time) AS last_departure
                FROM {frequencies}
                GROUP BY trip_id)
            SELECT trip_id, route_id, service_id,
                   coalesce(first_departure, first_time, 0) AS departure,
                   coalesce(last_departure + last_time - first_time, last_time, 0) AS arrival,
                   coalesce(first_sequence, 0) AS first_sequence,
                   coalesce(last_sequence, 0) AS last_sequence,
                   days_earlier, seconds_later
            FROM {trips}
            LEFT JOIN shifts USING (trip_id)
            LEFT JOIN trip_ranges USING (trip_id)
            LEFT JOIN headways USING (trip_id)""")
        leg_trip_ids = """
            SELECT output_id FROM meta.id_map
            SEMI JOIN (FROM meta.id_map WHERE id_kind = 'trip' AND is_added)
                USING (id_kind, source_id)"""
        store.execute(f"""
            CREATE TABLE map.leg_calls AS
            SELECT trip_id, stop_sequence, id AS stop_id
            FROM (FROM summary.trips WHERE trip_id IN ({leg_trip_ids}))
            JOIN summary.profiles USING (profile)
            JOIN summary.patterns USING (pattern)
            WHERE field = 'stop_id'""")
        for table in layout.keys() & {"calendar", "calendar_dates"}:
            store.execute(f"CREATE TABLE map.{table} AS FROM feed.{table}")
        store.execute(
            "CREATE TABLE map.feed AS SELECT ?::VARCHAR AS feed_version, ?::VARCHAR AS timezone",
            [read_feed_version(store, layout), read_timezone(store)],
        )
