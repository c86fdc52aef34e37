"""Compares the grid, in Python and in SQL, with a brute-force search."""

import random

import pytest

from mergefeed.db.store import Store
from mergefeed.geo.distance import build_cartesian_sql, compute_distance_m, convert_to_cartesian
from mergefeed.geo.spatial_index import GridIndex, filter_near_other_sources

CENTERS = {"mid_latitude": (52, 21), "antimeridian": (0, 180), "north_pole": (89.99, 0)}

with_each_center = pytest.mark.parametrize("center", CENTERS.values(), ids=CENTERS.keys())


def make_points(center, point_count=60):
    """Return random points within 0.01 degrees of `center`. The last two are equal."""
    rng = random.Random(1)
    points = []
    for _ in range(point_count):
        lat, lon = (degrees + rng.uniform(-0.01, 0.01) for degrees in center)
        points.append((lat, (lon + 180) % 360 - 180))
    return [*points, points[-1]]


def find_by_brute_force(points, query_point, max_distance_m):
    return [
        index
        for index, point in enumerate(points)
        if compute_distance_m(query_point, point) <= max_distance_m
    ]


@with_each_center
def test_sql_coordinates_equal_python_coordinates(center):
    columns = ", ".join(build_cartesian_sql(*map(str, center)))
    with Store() as store:
        (actual,) = store.execute(f"SELECT {columns}")
    assert actual == pytest.approx(convert_to_cartesian(center), abs=1e-6)


@with_each_center
@pytest.mark.parametrize("max_distance_m", [0, 150])
def test_grid_finds_exactly_the_items_within_max_distance(center, max_distance_m):
    points = make_points(center)
    grid = GridIndex(max_distance_m)
    for index, point in enumerate(points):
        grid.add(point, index)
    for point in points:
        actual = sorted(index for _, index in grid.find_nearby(point))
        assert actual == find_by_brute_force(points, point, max_distance_m)


@with_each_center
@pytest.mark.parametrize("max_distance_m", [0, 150])
def test_sql_filter_has_no_false_negatives(center, max_distance_m):
    points = make_points(center)
    rows = [(index, index % 2, point) for index, point in enumerate(points)]
    expected = {
        index
        for index, source, point in rows
        for neighbor in find_by_brute_force(points, point, max_distance_m)
        if neighbor % 2 != source
    }
    assert expected
    with Store() as store:
        assert expected <= set(filter_near_other_sources(store, rows, max_distance_m))


def test_sql_filter_discards_points_without_neighbor_from_other_source():
    rows = [("a", 1, (52, 21)), ("b", 1, (52, 21)), ("c", 1, (53, 21)), ("d", 2, (53, 21))]
    with Store() as store:
        assert filter_near_other_sources(store, rows, 100) == ["c", "d"]
