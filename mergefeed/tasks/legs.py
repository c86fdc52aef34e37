"""Splits rail trips into train legs and replacement bus legs."""

from dataclasses import dataclass

from .base import BuiltInTask, TaskRuntime


@dataclass
class SplitTripLegs(BuiltInTask):
    """Creates one trip per train or bus leg, with timed transfers between consecutive legs.

    `bus` is an SQL condition on a stop time: true if the trip departs from that stop by bus. The
    first leg keeps the trip's id, and the others get `{id}_2` and so on. Bus legs use a copy of
    the route, whose id ends in `route_suffix`.
    """

    bus: str = "platform = 'BUS'"
    route_suffix: str = "_BUS"

    def execute(self, r: TaskRuntime) -> None:
        has_platforms = "platform" in r.context.finish_edits().read_layout().get("stop_times", ())
        if self.bus == SplitTripLegs.bus and not has_platforms:
            r.logger.info("stop_times has no column platform, so no trip is split")
            return
        r.db.execute(_CREATE_SEGMENTS_SQL.format(bus=self.bus))
        r.db.execute(_CREATE_LEGS_SQL, [self.route_suffix])
        r.db.execute(_ADD_BUS_ROUTES_SQL)
        r.db.execute(_ADD_TRIPS_SQL)
        r.db.execute(_COPY_DEPENDENT_ROWS_SQL)
        r.db.execute(_MOVE_TRANSFERS_SQL)
        r.db.execute(_SPLIT_STOP_TIMES_SQL)
        _add_to_id_map(r)
        r.db.execute("""
            DROP TABLE rail_segments; DROP TABLE legs;
            DROP TABLE bus_routes; DROP TABLE original_stop_times""")


def _add_to_id_map(r: TaskRuntime) -> None:
    """Add the new trip and route ids in `temp.legs` to the id map."""
    from ..db import id_map

    for id_kind in ("trip", "route"):
        id_pairs_sql = f"""(
            SELECT DISTINCT old_{id_kind} AS old, new_{id_kind} AS new FROM temp.legs
            WHERE old <> new)"""
        id_map.add_derived_ids(r.context.store, id_kind, id_pairs_sql)


# A segment is the part of a rail trip between two consecutive stop times.
_CREATE_SEGMENTS_SQL = """
    CREATE OR REPLACE TEMP TABLE rail_segments AS
    WITH rail_trips AS (
        SELECT trips.trip_id FROM trips JOIN routes USING (route_id)
        WHERE try_cast(routes.route_type AS INTEGER) = 2
           OR try_cast(routes.route_type AS INTEGER) BETWEEN 100 AND 199),
    rail_stop_times AS (
        SELECT trip_id, stop_id, stop_sequence, departure_time, coalesce({bus}, false) AS is_bus
        FROM stop_times SEMI JOIN rail_trips USING (trip_id))
    SELECT *,
           lead(stop_sequence) OVER (PARTITION BY trip_id ORDER BY stop_sequence) AS next_sequence
    FROM rail_stop_times
    QUALIFY next_sequence IS NOT NULL"""

_CREATE_LEGS_SQL = """
    CREATE OR REPLACE TEMP TABLE legs AS
    WITH marked AS (
        SELECT *,
               is_bus IS DISTINCT FROM lag(is_bus) OVER (trip ORDER BY stop_sequence) AS starts_leg
        FROM rail_segments WINDOW trip AS (PARTITION BY trip_id) QUALIFY bool_or(is_bus) OVER trip),
    numbered AS (
        SELECT *, sum(starts_leg::INTEGER) OVER (trip ORDER BY stop_sequence) AS number,
               min(departure_time) OVER trip AS trip_departure
        FROM marked WINDOW trip AS (PARTITION BY trip_id))
    SELECT trip_id AS old_trip, number, is_bus,
           if(number = 1, trip_id, trip_id || '_' || number) AS new_trip,
           route_id AS old_route,
           if(is_bus, route_id || ?, route_id) AS new_route,
           min(stop_sequence) AS first_sequence,
           max(next_sequence) AS last_sequence,
           arg_min(stop_id, stop_sequence) AS first_stop,
           min(departure_time) - min(trip_departure) AS start_offset
    FROM numbered
    JOIN (SELECT trip_id, route_id FROM trips) USING (trip_id)
    GROUP BY trip_id, number, is_bus, route_id"""

_ADD_BUS_ROUTES_SQL = """
    CREATE OR REPLACE TEMP TABLE bus_routes AS
    SELECT DISTINCT old_route, new_route FROM legs
    WHERE is_bus AND new_route NOT IN (SELECT route_id FROM routes);

    INSERT INTO routes
    SELECT t.* REPLACE (bus.new_route AS route_id, 3 AS route_type)
    FROM routes AS t JOIN bus_routes AS bus ON t.route_id = bus.old_route;

    INSERT INTO route_networks
    SELECT t.* REPLACE (bus.new_route AS route_id)
    FROM route_networks AS t JOIN bus_routes AS bus ON t.route_id = bus.old_route;

    INSERT INTO fare_rules
    SELECT t.* REPLACE (bus.new_route AS route_id)
    FROM fare_rules AS t JOIN bus_routes AS bus ON t.route_id = bus.old_route"""

_ADD_TRIPS_SQL = """
    INSERT INTO trips
    SELECT t.* REPLACE (leg.new_trip AS trip_id)
    FROM trips AS t JOIN legs AS leg ON t.trip_id = leg.old_trip AND leg.number > 1;

    -- The train's shape and block do not apply to a bus leg.
    UPDATE trips SET route_id = leg.new_route, shape_id = NULL, block_id = NULL
    FROM legs AS leg WHERE trips.trip_id = leg.new_trip AND leg.is_bus;

    CREATE OR REPLACE TEMP TABLE original_stop_times AS
    FROM stop_times WHERE trip_id IN (SELECT old_trip FROM legs)"""

_COPY_DEPENDENT_ROWS_SQL = """
    INSERT INTO frequencies
    SELECT t.* REPLACE (leg.new_trip AS trip_id,
                        t.start_time + leg.start_offset AS start_time,
                        t.end_time + leg.start_offset AS end_time)
    FROM frequencies AS t JOIN legs AS leg ON t.trip_id = leg.old_trip AND leg.number > 1;

    INSERT INTO attributions
    SELECT t.* REPLACE (leg.new_trip AS trip_id,
                        t.attribution_id || '_' || leg.number AS attribution_id)
    FROM attributions AS t JOIN legs AS leg ON t.trip_id = leg.old_trip AND leg.number > 1;

    INSERT INTO translations
    SELECT t.* REPLACE (leg.new_trip AS record_id)
    FROM translations AS t JOIN legs AS leg ON t.record_id = leg.old_trip AND leg.number > 1
    WHERE t.table_name = 'trips'
       OR t.table_name = 'stop_times' AND try_cast(t.record_sub_id AS BIGINT)
          BETWEEN leg.first_sequence AND leg.last_sequence;

    DELETE FROM translations AS t USING legs AS leg
    WHERE t.table_name = 'stop_times' AND t.record_id = leg.new_trip AND leg.number = 1
      AND try_cast(t.record_sub_id AS BIGINT) > leg.last_sequence"""

# A transfer moves to the leg that serves its stop. If there is none, from_trip_id becomes the last
# leg and to_trip_id the first.
_MOVE_TRANSFERS_SQL = """
    UPDATE transfers
    SET from_trip_id = reassigned.new_trip,
        from_route_id = if(transfers.from_route_id IS NULL, NULL, reassigned.new_route)
    FROM (SELECT t.rowid AS _row, leg.new_trip, leg.new_route
          FROM transfers AS t
          JOIN legs AS leg ON t.from_trip_id = leg.old_trip
          LEFT JOIN original_stop_times AS st
                 ON st.trip_id = leg.old_trip AND st.stop_id = t.from_stop_id
                AND st.stop_sequence BETWEEN leg.first_sequence + 1 AND leg.last_sequence
          QUALIFY row_number() OVER (
              PARTITION BY t.rowid ORDER BY st.stop_id IS NULL, leg.number DESC) = 1) AS reassigned
    WHERE transfers.rowid = reassigned._row;

    UPDATE transfers
    SET to_trip_id = reassigned.new_trip,
        to_route_id = if(transfers.to_route_id IS NULL, NULL, reassigned.new_route)
    FROM (SELECT t.rowid AS _row, leg.new_trip, leg.new_route
          FROM transfers AS t
          JOIN legs AS leg ON t.to_trip_id = leg.old_trip
          LEFT JOIN original_stop_times AS st
                 ON st.trip_id = leg.old_trip AND st.stop_id = t.to_stop_id
                AND st.stop_sequence BETWEEN leg.first_sequence AND leg.last_sequence - 1
          QUALIFY row_number() OVER (
              PARTITION BY t.rowid ORDER BY st.stop_id IS NULL, leg.number) = 1) AS reassigned
    WHERE transfers.rowid = reassigned._row;

    INSERT INTO transfers (from_stop_id, to_stop_id, from_trip_id, to_trip_id, transfer_type)
    SELECT next_leg.first_stop, next_leg.first_stop, leg.new_trip, next_leg.new_trip, 1
    FROM legs AS leg
    JOIN legs AS next_leg
        ON next_leg.old_trip = leg.old_trip AND next_leg.number = leg.number + 1"""

# At the stop between two legs, the earlier leg gets the arrival time and the later the departure.
_SPLIT_STOP_TIMES_SQL = """
    DELETE FROM stop_times WHERE trip_id IN (SELECT old_trip FROM legs);

    INSERT INTO stop_times
    SELECT t.* REPLACE (
        leg.new_trip AS trip_id,
        if(t.stop_sequence = leg.first_sequence AND leg.number > 1,
           t.departure_time, t.arrival_time) AS arrival_time,
        if(t.stop_sequence = next_leg.first_sequence,
           t.arrival_time, t.departure_time) AS departure_time,
        if(leg.is_bus, NULL, t.shape_dist_traveled) AS shape_dist_traveled)
    FROM original_stop_times AS t
    JOIN legs AS leg ON t.trip_id = leg.old_trip
     AND t.stop_sequence BETWEEN leg.first_sequence AND leg.last_sequence
    LEFT JOIN legs AS next_leg
        ON next_leg.old_trip = leg.old_trip AND next_leg.number = leg.number + 1"""
