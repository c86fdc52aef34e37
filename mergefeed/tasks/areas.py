"""Finds the trips that stop inside a bounding box or inside the polygons of a GeoJSON resource."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from ..errors import ConfigError, DataError
from .base import TaskRuntime

Ring = list[tuple[float, float]]  # (longitude, latitude) vertices


def validate_bounding_box(box: Sequence[float]) -> None:
    """Raise ConfigError unless `box` is a non-empty [west, south, east, north] in degrees."""
    if len(box) == 4:
        west, south, east, north = box
        is_longitude_invalid = max(abs(west), abs(east)) > 180 or west == east
        if -90 <= south < north <= 90 and not is_longitude_invalid:
            return
    raise ConfigError(f"area must be [west, south, east, north] in degrees, got {list(box)}")


def build_area_condition(r: TaskRuntime, area: Sequence[float] | str) -> str:
    """Return an SQL condition that is true if the trip `trip_id` has a stop time inside `area`.

    `area` is a bounding box or the name of a GeoJSON resource. A location group is inside if one
    of its stops is, and a Flex zone if one of its vertices is. Creates `temp.trips_in_area`.
    """
    zone_vertices = [
        (zone_id, *point)
        for zone_id, feature in r.db.execute("SELECT id, feature FROM locations")
        for polygon in _iter_polygons(json.loads(feature))
        for point in polygon[0]
    ]
    store = r.context.store
    store.create_table("temp.points", "id VARCHAR, lon DOUBLE, lat DOUBLE", zone_vertices)
    r.db.execute("""
        INSERT INTO temp.points SELECT stop_id, stop_lon, stop_lat FROM stops;
        INSERT INTO temp.points
        SELECT members.location_group_id, points.lon, points.lat
        FROM location_group_stops AS members JOIN temp.points ON points.id = members.stop_id""")
    if isinstance(area, str):
        inside_ids_sql = _build_points_in_polygons_sql(r, area)
    else:
        inside_ids_sql = _build_points_in_box_sql(area)
    r.db.execute(f"""
        CREATE OR REPLACE TEMP TABLE trips_in_area AS
        SELECT DISTINCT trip_id FROM stop_times
        WHERE coalesce(stop_id, location_id, location_group_id) IN ({inside_ids_sql});
        DROP TABLE temp.points""")
    return "trip_id IN (SELECT trip_id FROM trips_in_area)"


def _build_points_in_box_sql(box: Sequence[float]) -> str:
    """Return a query for the ids in `temp.points` that are inside the bounding box."""
    west, south, east, north = map(float, box)
    operator = "AND" if west < east else "OR"  # west > east crosses the antimeridian
    return f"""
        SELECT id FROM temp.points
        WHERE lat BETWEEN {south} AND {north} AND (lon >= {west} {operator} lon <= {east})"""


def _build_points_in_polygons_sql(r: TaskRuntime, resource_name: str) -> str:
    """Return a query for the ids in `temp.points` that are inside a polygon of the resource.

    Uses ray casting: a point is inside if an eastward ray crosses an odd number of edges.
    """
    edges = (
        (polygon_index, *lower, *upper)
        for polygon_index, polygon in enumerate(_read_polygons(r, resource_name))
        for ring in polygon
        for edge in pairwise([*ring, *ring[:1]])
        for lower, upper in [sorted(edge, key=lambda point: point[1])]
    )
    columns = "polygon INTEGER, low_lon DOUBLE, low_lat DOUBLE, high_lon DOUBLE, high_lat DOUBLE"
    r.context.store.create_table("temp.edges", columns, edges)
    return """
        SELECT id FROM temp.points
        JOIN temp.edges ON lat >= low_lat AND lat < high_lat
        WHERE lon < low_lon + (high_lon - low_lon) * (lat - low_lat) / (high_lat - low_lat)
        GROUP BY points.rowid, id, polygon
        HAVING count(*) % 2 = 1"""


def _read_polygons(r: TaskRuntime, resource_name: str) -> list[list[Ring]]:
    """Return the polygons of a GeoJSON resource. Raise DataError if it has none or is invalid."""
    try:
        polygons = list(_iter_polygons(r.resources[resource_name].json()))
    except (TypeError, ValueError, LookupError):
        polygons = []
    if not polygons:
        raise DataError(
            f"area must name a GeoJSON resource with a Polygon or a MultiPolygon, "
            f"got {resource_name!r}"
        )
    for lon, lat in (vertex for polygon in polygons for ring in polygon for vertex in ring):
        if abs(lon) > 180 or abs(lat) > 90:
            raise DataError(
                f"{resource_name}: coordinates must be [longitude, latitude] in degrees, "
                f"got [{lon}, {lat}]"
            )
    return polygons


def _iter_polygons(geojson: Any) -> Iterator[list[Ring]]:
    """Yield the rings of each polygon in a geometry, a feature or a collection of either."""
    if not isinstance(geojson, dict):
        return
    for child in (
        *geojson.get("features", ()),
        *geojson.get("geometries", ()),
        geojson.get("geometry"),
    ):
        yield from _iter_polygons(child)
    coordinates = geojson.get("coordinates", [])
    polygons_by_type = {"Polygon": [coordinates], "MultiPolygon": coordinates}
    for polygon in filter(None, polygons_by_type.get(geojson.get("type", ""), ())):
        yield [[(float(point[0]), float(point[1])) for point in ring] for ring in polygon]
