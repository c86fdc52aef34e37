"""Reports impossible values in a loaded feed as warnings. The values are not changed."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._support.formatting import MAX_EXAMPLES, format_count
from ...gtfs import schema
from ..integrity import build_standard_table_sql
from ..store import Layout, Store


class _ValueCheck(NamedTuple):
    table: str
    entity_name: str  # what the warning counts, such as "stop"
    description: str  # follows the count in the warning
    query: str  # returns one text column, with a row for each affected entity


def find_impossible_values(store: Store) -> Iterator[str]:
    """Yield a warning, with a count and examples, for each check that fails."""
    layout = store.read_layout()
    checks = [check for check in _build_checks(layout) if check.table in layout]
    yield from filter(None, store.map_parallel(_run_check, checks))


def _run_check(store: Store, check: _ValueCheck) -> str | None:
    [(entity_count, examples)] = store.execute(
        f"SELECT count(*), min(example, {MAX_EXAMPLES}) FROM ({check.query}) AS t(example)"
    )
    if not entity_count:
        return None
    count_text = format_count(entity_count, check.entity_name)
    return f"{check.table}.txt: {count_text} {check.description} ({'; '.join(examples)})"


def _build_checks(layout: Layout) -> list[_ValueCheck]:
    stops, shapes, stop_times, calendar, frequencies = (
        build_standard_table_sql(layout, table)
        for table in ("stops", "shapes", "stop_times", "calendar", "frequencies")
    )
    empty_weekdays = ", ".join(f"if({day} IS NULL, '{day}', NULL)" for day in schema.WEEKDAYS)
    queries = {
        ("stops", "stop", "with coordinates out of range"): f"""
            SELECT stop_id || ' at ' || concat_ws(', ', stop_lat, stop_lon) FROM {stops}
            WHERE abs(stop_lat) > 90 OR abs(stop_lon) > 180""",
        ("stops", "stop", "with no position"): f"""
            SELECT stop_id FROM {stops}
            WHERE stop_lat + stop_lon IS NULL
              AND coalesce(location_type::VARCHAR, '0') IN ('0', '1', '2')""",
        ("stops", "stop", "served by a trip but located at 0,0"): f"""
            SELECT stop_id FROM {stops}
            WHERE stop_lat = 0 AND stop_lon = 0
              AND stop_id IN (SELECT stop_id FROM {stop_times})""",
        ("shapes", "shape", "with coordinates out of range"): f"""
            SELECT DISTINCT shape_id FROM {shapes}
            WHERE shape_pt_lat NOT BETWEEN -90 AND 90 OR shape_pt_lon NOT BETWEEN -180 AND 180""",
        ("stop_times", "trip", "with a stop time that has no stop or location id"): f"""
            SELECT DISTINCT trip_id FROM {stop_times}
            WHERE stop_id IS NULL AND location_id IS NULL AND location_group_id IS NULL""",
        ("stop_times", "trip", "with decreasing times"): build_decreasing_times_sql(stop_times),
        ("calendar", "service", "with an empty weekday, which counts as 0"): f"""
            SELECT service_id || ': ' || concat_ws(', ', {empty_weekdays}) FROM {calendar}
            WHERE {" + ".join(schema.WEEKDAYS)} IS NULL""",
        ("calendar", "service", "with an end_date before the start_date"): f"""
            SELECT service_id FROM {calendar} WHERE end_date < start_date""",
        ("frequencies", "trip", "with headway_secs <= 0 or an end_time before the start_time"): f"""
            SELECT DISTINCT trip_id FROM {frequencies}
            WHERE end_time < start_time OR try_cast(headway_secs AS BIGINT) <= 0""",
    }
    return [_ValueCheck(*labels, query) for labels, query in queries.items()]


def build_decreasing_times_sql(stop_times: str) -> str:
    """Return a query for the trips in the relation `stop_times` in which the time decreases.

    Sorting all stop times would be slow. Most trips have contiguous rows in stop_sequence order,
    and are excluded by comparing each row with the previous one. Only the others are sorted.
    """
    timed_rows = f"""
        SELECT trip_id, stop_sequence, coalesce(arrival_time, departure_time) AS arrival,
               coalesce(departure_time, arrival_time) AS departure
        FROM {stop_times}
        WHERE arrival IS NOT NULL"""
    return f"""
        WITH candidate_trips AS (
            SELECT trip_id
            FROM (SELECT trip_id,
                         coalesce(trip_id <> lag(trip_id) OVER (), true) AS starts_segment,
                         stop_sequence < lag(stop_sequence) OVER ()
                             OR arrival < lag(departure) OVER () AS is_out_of_order,
                         departure < arrival AS has_negative_dwell
                  FROM ({timed_rows}))
            WHERE starts_segment OR is_out_of_order OR has_negative_dwell
            GROUP BY trip_id
            HAVING count(*) > 1 OR bool_or(has_negative_dwell))
        SELECT DISTINCT trip_id FROM ({timed_rows}) SEMI JOIN candidate_trips USING (trip_id)
        QUALIFY departure < arrival
             OR arrival < lag(departure) OVER (PARTITION BY trip_id ORDER BY stop_sequence)"""
