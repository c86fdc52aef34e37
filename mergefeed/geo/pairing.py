"""Greedy one-to-one matching of two sets of points, the nearest pair first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from .distance import Point, compute_distance_m
from .spatial_index import KdTree

L = TypeVar("L")
R = TypeVar("R")
T = TypeVar("T")


def pair_items_nearest_first(
    left: Sequence[tuple[Point, L]], right: Sequence[tuple[Point, R]], max_distance_m: float
) -> Iterator[tuple[L, R]]:
    """Yield (left item, right item) for each pair that `pair_nearest_first` finds.

    `left` and `right` have (point, item) tuples. Items at the same point are paired in input
    order, and cost one search together.
    """
    left_stacks, right_stacks = _group_by_point(left), _group_by_point(right)
    left_counts = {point: len(stack) for point, stack in left_stacks.items()}
    right_counts = {point: len(stack) for point, stack in right_stacks.items()}
    for left_point, right_point in pair_nearest_first(left_counts, right_counts, max_distance_m):
        yield left_stacks[left_point].pop(), right_stacks[right_point].pop()


def _group_by_point(items: Sequence[tuple[Point, T]]) -> dict[Point, list[T]]:
    """Return a stack of the items at each point, with the first item on top."""
    stacks = defaultdict(list)
    for point, item in reversed(items):
        stacks[point].append(item)
    return stacks


def pair_nearest_first(
    left_counts: Mapping[Point, int], right_counts: Mapping[Point, int], max_distance_m: float
) -> Iterator[tuple[Point, Point]]:
    """Yield (left point, right point) for each pair, given the number of items at each point.

    The result equals that of repeatedly taking the nearest unmatched pair within `max_distance_m`.
    It uses the nearest-neighbor chain algorithm, which avoids comparing all pairs: two points that
    are each other's nearest neighbor are always paired, and every chain of nearest neighbors ends
    at two such points. The pairs are not yielded in order of distance.
    """
    left, right = _UnmatchedPoints(left_counts), _UnmatchedPoints(right_counts)
    for start in sorted(left_counts):
        # Left and right points alternate, and each is the nearest neighbor of its predecessor.
        chain: list[Point] = []
        while chain or left.counts[start]:
            chain = chain or [start]
            last = chain[-1]
            side, opposite_side = (left, right) if len(chain) % 2 else (right, left)
            nearest = opposite_side.tree.find_nearest(last, max_distance_m)
            if nearest is None:
                side.remove(chain.pop(), side.counts[last])
            elif len(chain) == 1 or nearest != chain[-2]:
                chain.append(nearest)
            else:
                del chain[-2:]
                pair_count = min(side.counts[last], opposite_side.counts[nearest])
                side.remove(last, pair_count)
                opposite_side.remove(nearest, pair_count)
                # The tree's Euclidean distance is slightly shorter than the geodesic distance.
                if compute_distance_m(last, nearest) <= max_distance_m:
                    pair = (last, nearest) if side is left else (nearest, last)
                    yield from [pair] * pair_count


class _UnmatchedPoints:
    """The points of one side that still have unmatched items, with the number of those."""

    def __init__(self, counts: Mapping[Point, int]) -> None:
        self.counts = Counter(counts)
        self.tree = KdTree(counts)

    def remove(self, point: Point, item_count: int) -> None:
        self.counts[point] -= item_count
        if not self.counts[point]:
            self.tree.remove(point)
