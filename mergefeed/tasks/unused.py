"""Tasks that remove unusable trips and unused entities."""

from dataclasses import dataclass

from .._support.formatting import format_count
from ..errors import ConfigError
from .base import BuiltInTask, TaskRuntime

_MAX_REPORTED_TRIPS = 50
_EARTH_RADIUS_KM = 6371
# In km/h: a speed between two stops that no vehicle of the route_type reaches (air, rail, other).
_DEFAULT_MAX_SPEED_SQL = """
    CASE WHEN route_type BETWEEN 1100 AND 1199 THEN 1500
         WHEN route_type = 2 OR route_type BETWEEN 100 AND 199 THEN 500
         ELSE 200 END"""


@dataclass
class RemoveUnusedEntities(BuiltInTask):
    """Removes trips without dates or with too few stop times, then the entities no trip uses."""

    def execute(self, r: TaskRuntime) -> None:
        from ..db import calendars
        from ..transforms.unused import delete_ids, remove_unused

        store = r.context.finish_edits()
        services = calendars.read_services(store)
        empty_service_ids = [
            service_id for service_id, service in services.items() if not service.days
        ]
        delete_ids(r.db, "trips", "service_id", empty_service_ids)
        r.db.execute("""
            DELETE FROM trips WHERE trip_id NOT IN (
                SELECT trip_id FROM stop_times GROUP BY trip_id
                HAVING count(*) > 1 OR count(start_pickup_drop_off_window) > 0)""")
        remove_unused(r.db, store, retained_ids={})


@dataclass
class RemoveImpossibleTrips(BuiltInTask):
    """Removes trips with impossible stops, times or speeds, and the entities only they used."""

    max_speed_kmh: float | None = None  # default: depends on route_type

    def __post_init__(self) -> None:
        if self.max_speed_kmh is not None and not self.max_speed_kmh > 0:
            raise ConfigError(f"max_speed_kmh must be greater than 0, got {self.max_speed_kmh}")

    def execute(self, r: TaskRuntime) -> None:
        from ..db import integrity
        from ..db.load import value_checks
        from ..transforms.unused import remove_trips

        store = r.context.finish_edits()
        layout = store.read_layout()
        stop_times, stops, trips, routes = (
            integrity.build_standard_table_sql(layout, table)
            for table in ("stop_times", "stops", "trips", "routes")
        )
        defined_ids = integrity.build_defined_ids_sql(layout, ["stop", "area"])
        speed_limits = f"""(
            SELECT trip_id, {float(self.max_speed_kmh or 0) or _DEFAULT_MAX_SPEED_SQL} AS max_speed
            FROM {trips}
            JOIN (SELECT route_id, try_cast(route_type AS INTEGER) AS route_type FROM {routes})
                USING (route_id))"""
        query_by_problem = {
            "a stop time at a stop that does not exist": f"""
                SELECT trip_id FROM {stop_times}
                WHERE coalesce(stop_id, location_id, location_group_id, '') NOT IN (
                    SELECT id FROM ({defined_ids}) WHERE id IS NOT NULL)""",
            "a stop whose coordinates are 0,0, out of range or missing": f"""
                SELECT trip_id FROM {stop_times} JOIN {stops} USING (stop_id)
                WHERE NOT coalesce(abs(stop_lat) <= 90 AND abs(stop_lon) <= 180
                                   AND (stop_lat, stop_lon) <> (0, 0), false)""",
            "decreasing stop times": value_checks.build_decreasing_times_sql(stop_times),
            "a speed above the limit (max_speed_kmh)": _build_excessive_speed_sql(
                stop_times, stops, speed_limits
            ),
        }
        removed_ids: set[str] = set()
        for problem, query in query_by_problem.items():
            trip_ids = store.fetch_column(f"SELECT trip_id FROM {trips} WHERE trip_id IN ({query})")
            if new_ids := sorted(set(trip_ids) - removed_ids):
                examples = ", ".join(new_ids[:_MAX_REPORTED_TRIPS])
                r.logger.warning(
                    "removed %s with %s: %s", format_count(len(new_ids), "trip"), problem, examples
                )
            removed_ids.update(trip_ids)
        remove_trips(r.db, store, removed_ids)


def _build_excessive_speed_sql(stop_times: str, stops: str, speed_limits: str) -> str:
    """Return a query for the trips that exceed their `max_speed` between two timed stops.

    The arguments are SQL table expressions. Timetables round to the minute, so 60 seconds are
    added to each segment's duration.
    """
    return f"""
        WITH positions AS (
            SELECT stop_id, cos(radians(stop_lat)) * cos(radians(stop_lon)) AS x,
                   cos(radians(stop_lat)) * sin(radians(stop_lon)) AS y, sin(radians(stop_lat)) AS z
            FROM {stops}),
        segments AS (
            SELECT trip_id, stop_id, lag(stop_id) OVER by_sequence AS previous_id,
                   arrival - lag(departure) OVER by_sequence + 60 AS seconds
            FROM (SELECT trip_id, stop_id, stop_sequence,
                         coalesce(arrival_time, departure_time) AS arrival,
                         coalesce(departure_time, arrival_time) AS departure
                  FROM {stop_times} WHERE arrival IS NOT NULL)
            WINDOW by_sequence AS (PARTITION BY trip_id ORDER BY stop_sequence))
        SELECT trip_id FROM segments
        JOIN positions AS to_stop USING (stop_id)
        JOIN positions AS from_stop ON from_stop.stop_id = previous_id
        JOIN {speed_limits} USING (trip_id)
        WHERE sqrt((to_stop.x - from_stop.x) ** 2 + (to_stop.y - from_stop.y) ** 2
                   + (to_stop.z - from_stop.z) ** 2)
              * {_EARTH_RADIUS_KM} > max_speed * seconds / 3600"""
