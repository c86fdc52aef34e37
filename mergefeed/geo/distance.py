"""Distances and coordinates on the WGS 84 ellipsoid."""

from functools import cache
from math import cos, radians, sin, sqrt
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyproj import Geod

Point = tuple[float, float]  # latitude and longitude, in degrees
Vector = tuple[float, ...]  # earth-centered x, y and z, in meters

_EQUATORIAL_RADIUS_M = 6_378_137
_FLATTENING = 1 / 298.257223563
_ECCENTRICITY_SQUARED = 0.00669437999014


@cache
def _get_ellipsoid() -> "Geod":
    from pyproj import Geod

    return Geod(a=_EQUATORIAL_RADIUS_M, f=_FLATTENING)


def compute_distance_m(start: Point, end: Point) -> float:
    """Return the geodesic distance between two points, in meters."""
    if start == end:
        return 0.0
    _, _, distance = _get_ellipsoid().inv(start[1], start[0], end[1], end[0])
    return float(distance)


def convert_to_cartesian(point: Point) -> Vector:
    """Return a point's earth-centered coordinates.

    Unlike latitude and longitude, they are continuous at the poles and at the antimeridian.
    """
    lat, lon = radians(point[0]), radians(point[1])
    normal_radius = _EQUATORIAL_RADIUS_M / sqrt(1 - _ECCENTRICITY_SQUARED * sin(lat) ** 2)
    axis_distance = normal_radius * cos(lat)
    z = normal_radius * (1 - _ECCENTRICITY_SQUARED) * sin(lat)
    return axis_distance * cos(lon), axis_distance * sin(lon), z


def build_cartesian_sql(lat_column: str, lon_column: str) -> tuple[str, str, str]:
    """Return SQL expressions for the x, y and z that `convert_to_cartesian` computes."""
    lat, lon = f"radians({lat_column})", f"radians({lon_column})"
    eccentricity_squared = f"{_ECCENTRICITY_SQUARED}::DOUBLE"
    normal_radius = f"{_EQUATORIAL_RADIUS_M} / sqrt(1 - {eccentricity_squared} * sin({lat}) ** 2)"
    return (
        f"({normal_radius} * cos({lat}) * cos({lon}))",
        f"({normal_radius} * cos({lat}) * sin({lon}))",
        f"({normal_radius} * (1 - {eccentricity_squared}) * sin({lat}))",
    )
