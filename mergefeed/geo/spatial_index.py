"""Spatial indexes, which find nearby points without comparing all pairs.

All of them work on earth-centered coordinates, where the Euclidean distance is a lower bound of
the geodesic distance.

`GridIndex`
    Radius queries on a set of points that grows. `filter_near_other_sources` evaluates the same
    grid in SQL, to discard most points of a large set before they reach Python.
`KdTree`
    Nearest-neighbor queries on a set of points that shrinks. A grid would take quadratic time
    for these when many points share a cell.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import dist, floor, inf
from operator import itemgetter
from typing import TYPE_CHECKING, Generic, TypeVar

from .distance import Point, Vector, build_cartesian_sql, compute_distance_m, convert_to_cartesian

if TYPE_CHECKING:
    from ..db.store import Store

T = TypeVar("T")

_DISTANCE_DECIMALS = 6  # `KdTree` treats distances that agree to a micrometer as equal
_DISTANCE_TOLERANCE_M = 10**-_DISTANCE_DECIMALS


def _compute_cell_size_m(max_distance_m: float) -> float:
    """Return a cell edge length with which a query's radius overlaps at most 2 x 2 x 2 cells.

    The extra centimeter absorbs rounding errors, and keeps the size positive for a radius of 0.
    """
    return 2 * max_distance_m + 0.01


class GridIndex(Generic[T]):
    """A uniform grid of cubic cells that finds all items within `max_distance_m` of a point."""

    def __init__(self, max_distance_m: float) -> None:
        self._max_distance_m = max_distance_m
        self._cell_size_m = _compute_cell_size_m(max_distance_m)
        self._cells: dict[tuple[int, ...], list[tuple[Vector, Point, T]]] = defaultdict(list)

    def add(self, point: Point, item: T) -> None:
        """Insert `item` at `point`."""
        x, y, z = vector = convert_to_cartesian(point)
        size = self._cell_size_m
        self._cells[floor(x / size), floor(y / size), floor(z / size)].append((vector, point, item))

    def find_nearby(self, point: Point) -> Iterator[tuple[float, T]]:
        """Yield (geodesic distance, item) for each item within `max_distance_m` of `point`."""
        vector = convert_to_cartesian(point)
        first_cell = [floor(coordinate / self._cell_size_m - 0.5) for coordinate in vector]
        cell_keys = product(*[(index, index + 1) for index in first_cell])
        for cell in filter(None, map(self._cells.get, cell_keys)):
            for item_vector, item_point, item in cell:
                # The Euclidean distance is a lower bound, and much cheaper to compute.
                if dist(vector, item_vector) > self._max_distance_m + 0.001:
                    continue
                distance = compute_distance_m(point, item_point)
                if distance <= self._max_distance_m:
                    yield distance, item


def filter_near_other_sources(
    store: "Store", points: Sequence[tuple[T, object, Point]], max_distance_m: float
) -> list[T]:
    """Return the items that may lie within `max_distance_m` of a point of a different source.

    `points` has (item, source, point) tuples, whose order the result keeps. There are no false
    negatives. There are false positives, so the caller must compute the exact distances.
    """
    table = store.make_temp_table_name()
    columns = "point_index INTEGER, source VARCHAR, lat DOUBLE, lon DOUBLE"
    rows = ((index, str(source), *point) for index, (_, source, point) in enumerate(points))
    store.create_table(table, columns, rows)
    x, y, z = build_cartesian_sql("lat", "lon")
    scale = 1 / _compute_cell_size_m(max_distance_m)
    point_indexes = store.fetch_column(f"""
        WITH points AS (
            SELECT point_index, source, {x} * {scale} AS x, {y} * {scale} AS y, {z} * {scale} AS z
            FROM {table}),
        cells AS (
            SELECT floor(x) AS x, floor(y) AS y, floor(z) AS z,
                   min(source) AS min_source, max(source) AS max_source
            FROM points
            GROUP BY ALL),
        offsets(delta) AS (VALUES (-0.5::DOUBLE), (0.5))
        SELECT DISTINCT point_index
        FROM (SELECT point_index, source, floor(x + dx.delta) AS x, floor(y + dy.delta) AS y,
                     floor(z + dz.delta) AS z
              FROM points, offsets AS dx, offsets AS dy, offsets AS dz)
        JOIN cells USING (x, y, z)
        WHERE source <> min_source OR source <> max_source""")
    store.execute(f"DROP TABLE {table}")
    return [points[index][0] for index in sorted(point_indexes)]


class KdTree:
    """A k-d tree of distinct points that supports nearest-neighbor queries and removal."""

    def __init__(self, points: Iterable[Point]) -> None:
        self._leaves = {point: _Node.from_point(point) for point in points}
        self._root = _Node.from_leaves(list(self._leaves.values())) if self._leaves else None

    def remove(self, point: Point) -> None:
        """Exclude `point`, which must be in the tree, from later queries."""
        self._leaves[point].remove()

    def find_nearest(self, point: Point, max_distance_m: float) -> Point | None:
        """Return the point nearest to `point`, or None if there is none within `max_distance_m`.

        Distances are Euclidean. Of equally near points, the one that sorts first is returned.
        """
        vector = convert_to_cartesian(point)
        min_distance, nearest = max_distance_m + _DISTANCE_TOLERANCE_M, None
        stack = [(0.0, self._root)] if self._root else []
        while stack:
            lower_bound, node = stack.pop()
            if lower_bound > min_distance + _DISTANCE_TOLERANCE_M:
                continue
            if node.children:
                children = [(child.compute_distance(vector), child) for child in node.children]
                stack += sorted(children, key=itemgetter(0), reverse=True)
            elif node.point:
                distance = round(node.compute_distance(vector), _DISTANCE_DECIMALS)
                if (distance, node.point) < (min_distance, nearest or (inf, inf)):
                    min_distance, nearest = distance, node.point
        return nearest


class _Node:
    """A node of a `KdTree`, with the bounding box of the points that remain in its subtree."""

    def __init__(self, point: Point | None, children: list["_Node"]) -> None:
        self.point = point
        self.children = children
        self.parent: _Node | None = None
        self.box_min: Vector = ()
        self.box_max: Vector = ()

    @classmethod
    def from_point(cls, point: Point) -> "_Node":
        """Create a leaf."""
        leaf = cls(point, [])
        leaf.box_min = leaf.box_max = convert_to_cartesian(point)
        return leaf

    @classmethod
    def from_leaves(cls, leaves: list["_Node"]) -> "_Node":
        """Build a subtree by splitting `leaves` at the median of their longest axis."""
        if len(leaves) == 1:
            return leaves[0]
        node = cls(None, leaves)
        node._update_bounding_box()
        split_axis = max(range(3), key=lambda axis: node.box_max[axis] - node.box_min[axis])
        leaves.sort(key=lambda leaf: leaf.box_min[split_axis])
        middle = len(leaves) // 2
        node.children = [cls.from_leaves(leaves[:middle]), cls.from_leaves(leaves[middle:])]
        for child in node.children:
            child.parent = node
        return node

    def _update_bounding_box(self) -> None:
        minima = zip(*(child.box_min for child in self.children), strict=True)
        maxima = zip(*(child.box_max for child in self.children), strict=True)
        self.box_min = tuple(map(min, minima))
        self.box_max = tuple(map(max, maxima))

    def compute_distance(self, vector: Vector) -> float:
        """Return the Euclidean distance from `vector` to the bounding box."""
        clamped = map(min, map(max, vector, self.box_min), self.box_max)
        return dist(vector, tuple(clamped))

    def remove(self) -> None:
        """Remove this leaf and the ancestors that become empty, and shrink the others' boxes."""
        self.point = None
        node = self
        while node.parent:
            if not node.point and not node.children:
                node.parent.children.remove(node)
            node = node.parent
            if node.children:
                node._update_bounding_box()
