"""Tasks that derive trip_headsign and direction_id from the stop times.

Any table may have an unknown column with any name, so the SQL qualifies or selects its
columns explicitly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from .._support.formatting import format_count
from ..errors import DataError
from .base import BuiltInTask, TaskRuntime

_MAX_REPORTED_TRIPS = 100


@dataclass
class GenerateTripHeadsign(BuiltInTask):
    """Sets each empty trip_headsign to the name of the trip's last stop."""

    def execute(self, r: TaskRuntime) -> None:
        r.db.execute("""
            UPDATE trips SET trip_headsign = stops.stop_name
            FROM (SELECT trip_id, arg_max_null(stop_id, stop_sequence) AS stop_id
                  FROM stop_times GROUP BY trip_id) AS last_stop_times
            JOIN stops ON stops.stop_id = last_stop_times.stop_id
            WHERE trips.trip_id = last_stop_times.trip_id
              AND coalesce(trips.trip_headsign, '') = ''""")


@dataclass
class AssignDirections(BuiltInTask):
    """Sets direction_id to 0 on the trips that visit a pair of stops in the given order, else to 1.

    The first pair that a trip visits is used. A pair may contain station ids. Without pairs, each
    route's longest trip defines the outbound direction.
    """

    outbound_stop_pairs: Sequence[tuple[str, str]] = ()
    routes: Sequence[str] = ()  # route ids; default: all routes
    overwrite: bool = False

    def execute(self, r: TaskRuntime) -> None:
        pairs = ((pair_index, *pair) for pair_index, pair in enumerate(self.outbound_stop_pairs))
        columns = "pair_index INTEGER, first_id VARCHAR, second_id VARCHAR"
        r.context.finish_edits().create_table("temp.pairs", columns, pairs)
        r.db.execute(_SELECT_TRIPS_SQL, {"routes": list(self.routes)})
        r.db.execute(
            _DIRECTIONS_FROM_PAIRS_SQL
            if self.outbound_stop_pairs
            else _DIRECTIONS_FROM_LONGEST_TRIP_SQL
        )

        needs_direction_sql = "true" if self.overwrite else "selected_trips.direction_id IS NULL"
        unresolved_ids = r.db.execute(f"""
            SELECT trip_id FROM selected_trips ANTI JOIN directions USING (trip_id)
            WHERE {needs_direction_sql} ORDER BY trip_id""").column()
        if unresolved_ids and self.outbound_stop_pairs:
            problems = [
                f"trip {trip_id} visits no pair in outbound_stop_pairs"
                for trip_id in unresolved_ids[:_MAX_REPORTED_TRIPS]
            ]
            raise DataError(*problems)
        if unresolved_ids:
            trip_count = format_count(len(unresolved_ids), "trip")
            r.logger.warning(
                "cannot infer direction_id for %s (first: %s)", trip_count, unresolved_ids[0]
            )
        r.db.execute(f"""
            UPDATE trips SET direction_id = directions.direction
            FROM directions JOIN selected_trips USING (trip_id)
            WHERE trips.trip_id = directions.trip_id AND {needs_direction_sql};

            DROP TABLE pairs; DROP TABLE selected_trips; DROP TABLE directions""")


_SELECT_TRIPS_SQL = """
    CREATE OR REPLACE TEMP TABLE selected_trips AS
    SELECT trip_id, route_id, direction_id FROM trips
    WHERE len($routes::VARCHAR[]) = 0 OR route_id IN (SELECT unnest($routes::VARCHAR[]))"""

_DIRECTIONS_FROM_PAIRS_SQL = """
    CREATE OR REPLACE TEMP TABLE directions AS
    WITH stop_aliases AS (
        SELECT stop_id, unnest([stop_id, parent_station]) AS alias_id FROM stops),
    visits AS (
        SELECT trip_id, alias_id, min(stop_sequence) AS sequence
        FROM (SELECT trip_id, stop_id, stop_sequence FROM stop_times)
        SEMI JOIN selected_trips USING (trip_id)
        JOIN stop_aliases USING (stop_id)
        WHERE alias_id IN (SELECT unnest([first_id, second_id]) FROM pairs)
        GROUP BY ALL)
    SELECT first_visit.trip_id,
           arg_min((first_visit.sequence > second_visit.sequence)::INTEGER, pair_index) AS direction
    FROM pairs
    JOIN visits AS first_visit ON first_visit.alias_id = first_id
    JOIN visits AS second_visit
        ON second_visit.alias_id = second_id AND second_visit.trip_id = first_visit.trip_id
    GROUP BY ALL"""

# Opposite sides of a street are different stops with one name, so stops are compared by name.
_DIRECTIONS_FROM_LONGEST_TRIP_SQL = """
    CREATE OR REPLACE TEMP TABLE directions AS
    WITH visits AS (
        SELECT trip_id, route_id, direction_id, stop_name, min(stop_sequence) AS sequence
        FROM (SELECT trip_id, stop_id, stop_sequence FROM stop_times)
        JOIN selected_trips USING (trip_id)
        JOIN (SELECT stop_id, stop_name FROM stops) USING (stop_id)
        GROUP BY ALL),
    baseline_trips AS (
        SELECT route_id, trip_id, direction_id FROM visits
        GROUP BY route_id, trip_id, direction_id
        QUALIFY row_number() OVER (
            PARTITION BY route_id ORDER BY direction_id IS NULL, count(*) DESC, trip_id) = 1)
    SELECT visits.trip_id,
           covar_pop(visits.sequence, baseline.sequence) < 0 AS is_reversed,
           any_value(baseline.direction_id)::VARCHAR IS NOT DISTINCT FROM '1' AS is_inbound,
           (is_reversed <> is_inbound)::INTEGER AS direction
    FROM visits
    JOIN (FROM visits SEMI JOIN baseline_trips USING (trip_id)) AS baseline
        USING (route_id, stop_name)
    GROUP BY visits.trip_id
    HAVING covar_pop(visits.sequence, baseline.sequence) <> 0"""
