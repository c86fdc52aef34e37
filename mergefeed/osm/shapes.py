"""Generates a shape for each stop pattern, and writes it to the database."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import shapely

from .._support import threads
from .._support.formatting import format_count
from ..db.store import Store
from ..editing.database import Database
from .arrays import METERS_PER_DEGREE, compute_distances_m
from .elements import FloatArray, IntArray
from .graph import Graph
from .profiles import get_profile_name

StopPattern = tuple[int, list[int]]  # the pattern id, and the indexes of its stops


def generate_shapes(
    db: Database,
    store: Store,
    load_graph: Callable[[str], Graph],
    max_snap_m: float,
    tolerance_m: float,
    logger: logging.Logger,
) -> None:
    """Generate a shape for each trip in the temporary table `selected_trips`.

    `load_graph` returns the graph for a profile name.
    """
    # Read the map and import scipy while the database finds the stop patterns.
    route_types = db.execute("SELECT DISTINCT route_type FROM selected_trips").column()
    profiles = sorted(set(filter(None, map(get_profile_name, route_types))))
    graph_futures = {
        profile: threads.start_daemon(partial(load_graph, profile)) for profile in profiles
    }
    patterns_future = threads.start_daemon(partial(_find_stop_patterns, db))
    from .routing import route_legs

    patterns_by_profile = patterns_future.result()
    stops = db.execute("SELECT stop_id, stop_lat, stop_lon FROM indexed_stops ORDER BY stop_index")
    stop_ids = stops.column()
    positions = np.array([stop[1:] for stop in stops]).reshape(-1, 2)
    existing_shape_ids = set(db.execute("SELECT DISTINCT shape_id FROM shapes").column())
    columns = "pattern_id BIGINT, shape_id VARCHAR, stop_distances DOUBLE[]"
    store.create_table("temp.pattern_shapes", columns, ())
    columns = "shape_id VARCHAR, lat DOUBLE[], lon DOUBLE[], distance DOUBLE[]"
    store.create_table("temp.shape_points", columns, ())
    for profile in profiles:
        graph = graph_futures.pop(profile).result()
        patterns = patterns_by_profile[profile]
        if not patterns:
            continue
        legs = sorted({leg for _, stop_indexes in patterns for leg in pairwise(stop_indexes)})
        used_stops, reindexed_legs = np.unique(legs, return_inverse=True)
        lines = route_legs(graph, positions[used_stops], reindexed_legs.reshape(-1, 2), max_snap_m)
        if unrouted_legs := [legs[index] for index in np.flatnonzero(~lines.is_routed)]:
            logger.warning(
                "%d of %d %s legs are straight lines, because they have no route or only an"
                " excessive detour: %s",
                len(unrouted_legs),
                len(legs),
                profile,
                ", ".join(
                    f"{stop_ids[start]} to {stop_ids[end]}" for start, end in unrouted_legs[:5]
                ),
            )
        simplified_lines = _simplify_lines(lines.points, lines.point_leg, tolerance_m)
        line_by_leg = dict(zip(legs, simplified_lines, strict=True))
        pattern_rows, points_by_shape = [], {}
        for pattern_id, stop_indexes in patterns:
            shape_id = _make_shape_id(profile, [stop_ids[index] for index in stop_indexes])
            while shape_id in existing_shape_ids:
                shape_id += "_"
            leg_lines = [line_by_leg[leg] for leg in pairwise(stop_indexes)]
            line, distances, stop_distances = _concatenate_lines(leg_lines)
            if len(line) > 1:
                pattern_rows.append((pattern_id, shape_id, stop_distances))
                points_by_shape[shape_id] = shape_id, *line.T.tolist(), distances.tolist()
        store.insert_rows("temp.pattern_shapes", pattern_rows)
        store.insert_rows("temp.shape_points", points_by_shape.values())
    skipped_trip_ids = db.execute("""
        SELECT trip_id FROM selected_trips
        EXCEPT SELECT trip_id FROM trip_patterns JOIN pattern_shapes USING (pattern_id)
        ORDER BY 1""").column()
    _write_shapes(db)
    if skipped_trip_ids:
        logger.warning(
            "No shape for %s, such as %s: check route_type, stop_lat and stop_lon",
            format_count(len(skipped_trip_ids), "trip"),
            skipped_trip_ids[0],
        )


def _make_shape_id(profile: str, stop_ids: list[str]) -> str:
    """Derive a shape_id from `stop_ids`, so that it is stable across versions."""
    digest = hashlib.sha256(repr(stop_ids).encode()).hexdigest()
    return f"{profile}_{digest[:16]}"


def _find_stop_patterns(db: Database) -> dict[str | None, list[StopPattern]]:
    """Return the stop patterns by profile. Create `indexed_stops` and `trip_patterns`."""
    db.execute("""
        CREATE OR REPLACE TEMP TABLE indexed_stops AS
        SELECT row_number() OVER (ORDER BY stop_id) - 1 AS stop_index, stop_id, stop_lat, stop_lon
        FROM stops
        WHERE abs(stop_lat) <= 90 AND abs(stop_lon) <= 180 AND (stop_lat, stop_lon) <> (0, 0);

        CREATE OR REPLACE TEMP TABLE trip_patterns AS
        SELECT trip_id, route_type, stop_indexes,
               dense_rank() OVER (ORDER BY route_type, stop_indexes) AS pattern_id
        FROM (SELECT trip.trip_id, any_value(trip.route_type) AS route_type,
                     list(stop.stop_index ORDER BY stop_time.stop_sequence) AS stop_indexes
              FROM selected_trips AS trip
              JOIN stop_times AS stop_time ON stop_time.trip_id = trip.trip_id
              LEFT JOIN indexed_stops AS stop ON stop.stop_id = stop_time.stop_id
              GROUP BY trip.trip_id
              HAVING count(stop.stop_index) = count(*)
                 AND min(stop.stop_index) < max(stop.stop_index))""")
    patterns_by_profile = defaultdict(list)
    query = "SELECT DISTINCT pattern_id, route_type, stop_indexes FROM trip_patterns ORDER BY 1"
    for pattern_id, route_type, stop_indexes in db.execute(query):
        patterns_by_profile[get_profile_name(route_type)].append((pattern_id, stop_indexes))
    return patterns_by_profile


def _simplify_lines(
    points: FloatArray, point_leg: IntArray, tolerance_m: float
) -> list[FloatArray]:
    """Return each leg's polyline, simplified to within `tolerance_m`."""
    # A degree of longitude is at most as long as one of latitude, so a tolerance in degrees of
    # latitude is never exceeded.
    lines = shapely.linestrings(points, indices=point_leg)
    simplified = shapely.simplify(lines, tolerance_m / METERS_PER_DEGREE, preserve_topology=False)
    points = shapely.get_coordinates(simplified).round(6)
    ends = shapely.get_num_points(simplified).cumsum().tolist()
    return [points[start:end] for start, end in pairwise([0, *ends])]


def _concatenate_lines(
    lines: Sequence[FloatArray],
) -> tuple[FloatArray, FloatArray, list[float | None]]:
    """Return one polyline, and the cumulative distances in meters of its points and its stops."""
    line = np.concatenate(lines)
    distances = np.concatenate([[0], compute_distances_m(line[:-1], line[1:]).cumsum()]).round(2)
    leg_ends = np.cumsum([*map(len, lines)]) - 1
    stop_distances: list[float | None] = [0.0]
    for previous, current in pairwise([0.0, *distances[leg_ends].tolist()]):
        # GTFS requires increasing distances, so a stop at its predecessor's position gets none.
        stop_distances.append(current if current > previous else None)
    is_distinct = np.concatenate([[True], np.diff(distances) > 0])
    return line[is_distinct], distances[is_distinct], stop_distances


def _write_shapes(db: Database) -> None:
    """Copy the generated shapes into the feed, and drop the temporary tables."""
    db.execute("""
        INSERT INTO shapes
            (shape_id, shape_pt_lat, shape_pt_lon, shape_pt_sequence, shape_dist_traveled)
        SELECT shape_id, unnest(lat), unnest(lon), unnest(range(len(lat))), unnest(distance)
        FROM shape_points;

        UPDATE trips SET shape_id = pattern_shapes.shape_id
        FROM trip_patterns JOIN pattern_shapes USING (pattern_id)
        WHERE trips.trip_id = trip_patterns.trip_id;

        UPDATE stop_times SET shape_dist_traveled = measured.distance
        FROM (SELECT stop_time.rowid AS row_id,
                     pattern_shapes.stop_distances[row_number() OVER trip_order] AS distance
              FROM stop_times AS stop_time
              JOIN trip_patterns ON trip_patterns.trip_id = stop_time.trip_id
              JOIN pattern_shapes ON pattern_shapes.pattern_id = trip_patterns.pattern_id
              WINDOW trip_order AS (
                  PARTITION BY stop_time.trip_id ORDER BY stop_time.stop_sequence)) AS measured
        WHERE stop_times.rowid = measured.row_id;

        DELETE FROM shapes WHERE shape_id IN (
            SELECT shape_id FROM selected_trips EXCEPT SELECT shape_id FROM trips);

        DROP TABLE selected_trips; DROP TABLE indexed_stops; DROP TABLE trip_patterns;
        DROP TABLE pattern_shapes; DROP TABLE shape_points""")
