"""The reader's element types, and the filter that selects elements."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[Any]  # integers or booleans


class Node(NamedTuple):
    id: int
    tags: dict[str, str]
    lat: float
    lon: float


class Way(NamedTuple):
    id: int
    tags: dict[str, str]
    nodes: IntArray
    # One row of latitude and longitude per node. NaN without Select(locations=True), or if
    # the file lacks the node.
    points: FloatArray


class Member(NamedTuple):
    type: str  # "n", "w" or "r"
    id: int
    role: str


class Relation(NamedTuple):
    id: int
    tags: dict[str, str]
    members: list[Member]


Batch = list[Node | Way | Relation]


@dataclass(frozen=True)
class Select:
    """A filter for elements. An element must satisfy every condition that is set."""

    types: Collection[str] = ("node", "way", "relation")
    keys: Collection[str] = ()  # the element must have at least one of these keys
    tags: Collection[tuple[str, str]] = ()  # the element must have at least one of these tags
    locations: bool = False  # whether to fill Way.points
