import random
from collections import Counter

from feeds import DEGREES_PER_METER
from hypothesis import given, settings, strategies as st

from mergefeed.geo import spatial_index
from mergefeed.geo.distance import compute_distance_m
from mergefeed.geo.pairing import pair_items_nearest_first, pair_nearest_first


def make_point(north_m, east_m=0):
    return 52 + north_m * DEGREES_PER_METER, 21 + east_m * DEGREES_PER_METER


def make_point_counts(rng, point_count, width_m, north_m=0):
    """Return random points in an area `width_m` wide. A quarter of them have a count of 2."""
    points = [
        make_point(north_m + rng.uniform(0, width_m), rng.uniform(0, width_m))
        for _ in range(point_count)
    ]
    return Counter(points + points[: point_count // 4])


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(0, 12), st.integers(0, 12))
def test_pairing_equals_brute_force_greedy_matching(seed, left_size, right_size):
    rng = random.Random(seed)
    left_counts = make_point_counts(rng, left_size, width_m=30)
    right_counts = make_point_counts(rng, right_size, width_m=30)
    actual = sorted(pair_nearest_first(left_counts, right_counts, 10))

    all_pairs = [(compute_distance_m(a, b), a, b) for a in left_counts for b in right_counts]
    expected = []
    for distance, left, right in sorted(all_pairs):
        while distance <= 10 and left_counts[left] and right_counts[right]:
            expected.append((left, right))
            left_counts[left] -= 1
            right_counts[right] -= 1
    assert actual == sorted(expected)


def test_pairing_of_dense_points_is_subquadratic(monkeypatch):
    compute_distance = spatial_index._Node.compute_distance
    call_count = 0

    def count_call(node, vector):
        nonlocal call_count
        call_count += 1
        return compute_distance(node, vector)

    monkeypatch.setattr(spatial_index._Node, "compute_distance", count_call)

    def count_distance_calls(point_count, width_m, offset_m):
        rng = random.Random(1)
        left_counts = make_point_counts(rng, point_count, width_m)
        right_counts = make_point_counts(rng, point_count, width_m, north_m=offset_m)
        initial_call_count = call_count
        pairs = list(pair_nearest_first(left_counts, right_counts, 10))
        assert len(pairs) == left_counts.total()
        return call_count - initial_call_count

    for width_m, offset_m in ((6, 0), (0.5, 5)):
        small_call_count = count_distance_calls(250, width_m, offset_m)
        assert count_distance_calls(1000, width_m, offset_m) < 8 * small_call_count


def test_items_at_same_point_are_paired_in_input_order():
    left = [(make_point(0), "a"), (make_point(0), "b"), (make_point(0), "c")]
    right = [(make_point(5), 1), (make_point(5), 2), (make_point(11), 3)]
    assert list(pair_items_nearest_first(left, right, 10)) == [("a", 1), ("b", 2)]
