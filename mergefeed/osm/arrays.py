"""Vectorized operations for arrays that are too large for a Python loop."""

import numpy as np

from .elements import FloatArray, IntArray

# On a sphere with the earth's mean radius. Shapes use this planar approximation because it
# vectorizes; `geo` computes distances on the ellipsoid.
METERS_PER_DEGREE = 111_195


def compute_offsets_m(start: FloatArray, end: FloatArray) -> FloatArray:
    """Return the north and east offsets in meters from each `start` point to its `end` point."""
    degrees = end - start
    degrees[:, 1] -= 360 * (degrees[:, 1] / 360).round()
    degrees[:, 1] *= np.cos(np.radians(start[:, 0]))
    return degrees * METERS_PER_DEGREE


def compute_distances_m(start: FloatArray, end: FloatArray) -> FloatArray:
    """Return the distance from each `start` point to its `end` point, which must be nearby."""
    return np.asarray(np.hypot(*compute_offsets_m(start, end).T))


def expand_ranges(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return every pair (i, offset) with 0 <= offset < counts[i], as two arrays."""
    range_index = np.repeat(np.arange(len(counts)), counts)
    range_starts = counts.cumsum() - counts
    return range_index, np.arange(len(range_index)) - range_starts[range_index]


def find_equal_pairs(left: IntArray, right: IntArray) -> tuple[IntArray, IntArray]:
    """Return every pair (i, j) with left[i] == right[j], as two arrays sorted by i."""
    order = np.argsort(right, kind="stable")
    low, high = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    left_index, offset = expand_ranges(high - low)
    return left_index, order[low[left_index] + offset]
